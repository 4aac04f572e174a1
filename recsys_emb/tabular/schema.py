"""The schema: what `fit` learned of each column, so that any other table can be encoded the same way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from recsys_emb import checks, memory
from recsys_emb.core.devices import move
from recsys_emb.core.initializers import suggest_dim
from recsys_emb.errors import SettingError
from recsys_emb.features.category_tower import CategoryCells
from recsys_emb.features.cells import in_column
from recsys_emb.features.fields import CategoryField, NumberField
from recsys_emb.features.vectors import TextFunction, VectorField
from recsys_emb.io.measures import WrittenForm
from recsys_emb.io.model_file import State
from recsys_emb.tabular.columns import DATE_PARTS, MEASURES, ColumnTypes, TypedColumns
from recsys_emb.tabular.config import TableConfig
from recsys_emb.tabular.crosses import FeatureCrosses

WORDY_WIDTH = 8  # under dim="auto", of a column that has subwords
MAX_WIDTH_FOR_CLASSES = 32  # under dim="auto", a column has a dimension for each class, up to this many
MIN_PREDICTOR_WIDTH = 8  # under dim="auto"
UNSUPERVISED_WIDTHS = (2, 4, 8, 16)  # under dim="auto": the first whose square is twice the number of values
TEXT_MODEL_WIDTH = 32  # under dim="auto"
MAX_CROSSED_CELL_SIZE = 1.05  # a column is crossed only if its cells hold no more values than this, on average
INFERENCE_BATCH_SIZE = 2048


@dataclass(frozen=True)
class Schema:
    """The types of a table's columns, and the field that was fitted to each."""

    types: ColumnTypes
    categories: Mapping[str, CategoryField]
    widths: dict[str, int]  # of the categorical columns
    numbers: Mapping[str, NumberField]
    arrays: Mapping[str, VectorField]
    crosses: FeatureCrosses

    @classmethod
    def fit(
        cls,
        types: ColumnTypes,
        columns: TypedColumns,
        groups: Tensor,
        config: TableConfig,
        outputs: int,
        to_predict: bool,
    ) -> Self:
        """`groups` has the number of each row's group. A schema `to_predict` with has crosses and wider vectors.

        With no target, there are no `outputs`.
        """
        min_width = MIN_PREDICTOR_WIDTH if to_predict else 0
        categories, widths, arrays = {}, {}, {}
        for name, cells in columns.values.items():
            dim = config.dim_of(name)
            with in_column(name):
                if name in config.text_models:
                    model = config.text_models[name]
                    categories[name] = CategoryField.fit_with_text_model(*cells, groups, model, dim or TEXT_MODEL_WIDTH)
                else:
                    categories[name] = CategoryField.fit(*cells, groups, config.vectors.get(name))
            widths[name] = _choose_width(name, categories[name], dim, outputs, min_width)
        for name, vectors in columns.vectors.items():
            arrays[name] = VectorField.fit(vectors, config.dims.get(name))
        vector_entries = sum(len(values) * widths[name] for name, (values, _) in columns.values.items())
        memory.require(8 * vector_entries, "This fit", "Lower dim.")
        value_rows = {
            name: categories[name].first_rows(values, bags)
            for name, (values, bags) in columns.values.items()
            if to_predict and len(bags.indices) <= MAX_CROSSED_CELL_SIZE * len(bags)
        }
        numbers = {name: NumberField.fit(cells) for name, cells in columns.numbers.items()}
        return cls(types, categories, widths, numbers, arrays, FeatureCrosses.fit(value_rows, groups, outputs))

    @property
    def names(self) -> list[str]:
        return self.types.names

    @cached_property
    def groups(self) -> dict[int, list[str]]:
        """The categorical columns by their width. Those of one width share a tower, which saves much time."""
        widths = sorted(set(self.widths.values()))
        return {width: [name for name in self.widths if self.widths[name] == width] for width in widths}

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each column lies in the towers' joined vector."""
        slices, start = {}, 0
        for width, names in self.groups.items():
            for name in names:
                slices[name] = slice(start, start + width)
                start += width
        return slices

    def encode(self, columns: TypedColumns, training: bool = False) -> "EncodedTable":
        cells = []
        for width, names in self.groups.items():
            fields = [self.categories[name] for name in names]
            cells.append(CategoryCells.from_columns(fields, [columns.values[name] for name in names], width, training))
        numbers = torch.empty(columns.size, len(self.numbers), 3)
        for position, (name, field) in enumerate(self.numbers.items()):
            numbers[:, position] = field.transform(columns.numbers[name])
        vectors = [self.project(name, columns.vectors[name]) for name in self.arrays]
        joined = torch.from_numpy(np.hstack([np.zeros((columns.size, 0)), *vectors])).nan_to_num().clamp(-1e3, 1e3)
        value_rows = {name: self.categories[name].first_rows(*columns.values[name]) for name in self.crosses.sources}
        return EncodedTable(cells, numbers, joined.float(), *self.crosses.transform(value_rows, columns.size, training))

    def project(self, name: str, vectors: np.ndarray) -> np.ndarray:
        """A column of arrays as a network sees it, but with NaN where there is none."""
        if np.isnan(vectors).all():  # and so of no known width
            return np.full((len(vectors), self.arrays[name].components), np.nan)
        with in_column(name):
            return self.arrays[name].projection.transform(vectors)

    def text_functions(self) -> list[TextFunction]:
        """The text models that a state cannot hold."""
        models = [field.text_encoder.model for field in self.categories.values() if field.text_encoder]
        return [model for model in models if not isinstance(model, str)]

    def example_table(self) -> pd.DataFrame:
        """Two rows to try a model on: each column's last value, and gaps."""
        last = {name: field.encoder.categories[-1:].tolist() for name, field in self.categories.items()}
        return pd.DataFrame({name: [*last.get(name, ()), None, None][:2] for name in self.names}, dtype=object)

    def state(self) -> State:
        columns: State = {}
        types = self.types
        for position, name in enumerate([*types.names, *types.date_parts]):
            column: State = {"name": name}
            if name in self.categories:
                column |= {"width": self.widths[name], "category": self.categories[name].state()}
            if name in self.numbers:
                column |= {"measure": types.measures[name], "number": self.numbers[name].state()}
            if name in types.forms:
                column["form"] = list(types.forms[name])
            if name in types.date_parts:
                column["part"] = list(types.date_parts[name])
            if name in self.arrays:
                column["array"] = self.arrays[name].state()
            columns[str(position)] = column  # a name could be anything, and a state's keys name its tensors
        return {"columns": columns, "pairs": self.crosses.state()}

    @classmethod
    def from_state(cls, state: State, functions: Iterator[TextFunction]) -> Self:
        columns = {str(column["name"]): _from_version_1(column) for column in state["columns"].values()}

        def having(key: str) -> dict[str, Any]:
            return {name: column[key] for name, column in columns.items() if key in column}

        parts = {name: (date, checks.one_of("part", part, DATE_PARTS)) for name, (date, part) in having("part").items()}
        types = ColumnTypes(
            [name for name in columns if name not in parts],
            [name for name in having("category") if name not in parts],
            {name: checks.one_of("measure", measure, MEASURES) for name, measure in having("measure").items()},
            {name: WrittenForm(*form) for name, form in having("form").items()},
            parts,
            list(having("array")),
        )
        order = [each for name in types.names for each in (name, *types.parts_of(name)) if "category" in columns[each]]
        return cls(
            types,
            {name: CategoryField.from_state(columns[name]["category"], functions) for name in order},
            {name: columns[name]["width"] for name in order},
            {name: NumberField(**field) for name, field in having("number").items()},
            {name: VectorField.from_state(field) for name, field in having("array").items()},
            FeatureCrosses.from_state(state["pairs"]),
        )


def _from_version_1(column: State) -> State:
    """A column had one `field`, and a numeric one that was blank in `fit` was stored as a constant one is."""
    if "field" not in column:
        return column
    if "width" in column:
        return column | {"category": column["field"]}
    is_blank = column["measure"] == "number" and len(column["field"]["knots"]) == 1
    return column | {"number": column["field"], "measure": "blank" if is_blank else column["measure"]}


class EncodedTable(NamedTuple):
    """Rows of a table, as a network takes them."""

    cells: Sequence[CategoryCells]  # for each width, the categorical columns that have it
    numbers: Tensor  # by row and numeric column, what `NumberField.transform` gives
    vectors: Tensor  # the columns of arrays, side by side
    crosses: Tensor  # by row and pair of columns, the table row of the two values together
    cross_counts: Tensor  # and the number of other training rows that hold both

    @property
    def size(self) -> int:
        return len(self.numbers)

    def take(self, rows: Tensor) -> "EncodedTable":
        cells = [group.take(rows) for group in self.cells]
        return EncodedTable(cells, self.numbers[rows], self.vectors[rows], self.crosses[rows], self.cross_counts[rows])

    @torch.no_grad()
    def apply(self, ensemble: nn.Module, serving: int, members: Tensor | None = None) -> Tensor:
        """Each row's output, on the CPU: that of its one of `members` or, for -1, the mean of the first `serving`."""
        device = next(ensemble.parameters(), self.numbers).device
        table, results = move(self, device), []
        members = (torch.full((self.size,), -1) if members is None else members).to(device)
        for rows in torch.arange(self.size, device=device).split(INFERENCE_BATCH_SIZE):
            outputs = ensemble(table.take(rows))
            mean = sum(outputs[1:serving], outputs[0]) / serving  # in one order, whatever the size of the batch
            results.append(torch.cat([outputs, mean[None]])[members[rows], rows - rows[:1]])
        return torch.cat(results).cpu()


def _choose_width(name: str, field: CategoryField, dim: int | None, outputs: int, min_width: int) -> int:
    if field.pretrained is not None:
        width = field.pretrained.dim
        if dim not in (None, width):
            raise SettingError(f"dim is {dim} for {name!r}, but its vectors are {width} wide. Leave it out.")
        return width
    count = max(1, len(field.encoder.categories))
    if not outputs:  # nothing says which few things about a value will matter
        width = next((each for each in UNSUPERVISED_WIDTHS if each**2 >= 2 * count), UNSUPERVISED_WIDTHS[-1])
        return dim or (2 * width if field.subwords else width)
    for_classes = min(outputs, count, MAX_WIDTH_FOR_CLASSES)
    for_subwords = min(count, WORDY_WIDTH) if field.subwords else 0
    return dim or max(suggest_dim(count), for_classes, for_subwords, min_width)
