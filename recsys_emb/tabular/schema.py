"""The schema: what `fit` found each column to be, so that any other table can be encoded the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from recsys_emb import checks, memory
from recsys_emb.core.devices import move
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.initializers import suggest_dim
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import SettingError
from recsys_emb.features.category_tower import CategoryCells
from recsys_emb.features.cells import as_numbers, as_values, in_column, measure_of
from recsys_emb.features.fields import CategoryField, NumberField
from recsys_emb.io.cells import infer_plain_numbers
from recsys_emb.io.model_file import State
from recsys_emb.tabular.config import TableConfig

WORDY_WIDTH = 8  # under dim="auto", of a column that has subwords
MAX_WIDTH_FOR_CLASSES = 32  # under dim="auto", a column has a dimension for each class, up to this many
MAX_CROSSED_COLUMNS = 12
MAX_CROSS_ENTRIES = 8_000_000  # rows x pairs of columns x outputs
MAX_CROSSED_CELL_SIZE = 1.05  # a column is crossed only if its cells hold no more values than this, on average
INFERENCE_BATCH_SIZE = 2048


@dataclass(frozen=True)
class Schema:
    """A table's columns. Each is categorical, or numeric, or neither and left alone."""

    names: list[str]
    categories: Mapping[str, CategoryField]
    widths: Mapping[str, int]  # of the categorical columns
    numbers: Mapping[str, NumberField]
    measures: Mapping[str, str]  # of the numeric columns, as `measure_of` gives them
    crosses: "FeatureCrosses"

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, config: TableConfig, outputs: int, min_width: int, cross: bool
    ) -> tuple[Self, "EncodedTable"]:
        """The schema, and the table encoded for training."""
        categories, widths, numbers, measures, cells = {}, {}, {}, {}, {}
        for name, column in frame.items():
            with in_column(name):
                if name in config.dims:
                    cells[name] = as_values(column)
                    categories[name] = CategoryField.fit(*cells[name], config.vectors.get(name))
                    widths[name] = _choose_width(name, categories[name], config.dims[name], outputs, min_width)
                elif measure_of(infer_plain_numbers(column)) or pd.api.types.is_bool_dtype(column):
                    measures[name] = measure_of(column) or "number"
                    numbers[name] = NumberField.fit(as_numbers(column, measures[name]))
        vector_entries = sum(len(values) * widths[name] for name, (values, _) in cells.items())
        memory.require(8 * vector_entries, "This fit", "Lower dim.")
        value_rows = {
            name: categories[name].first_rows(values, bags)
            for name, (values, bags) in cells.items()
            if cross and len(bags.indices) <= MAX_CROSSED_CELL_SIZE * len(bags)
        }
        crosses = FeatureCrosses.fit(value_rows, len(frame), outputs)
        schema = cls(list(frame), categories, widths, numbers, measures, crosses)
        return schema, schema._encode(frame, cells, training=True)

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

    def encode(self, frame: pd.DataFrame) -> "EncodedTable":
        cells = {}
        for name in self.categories:
            with in_column(name):
                cells[name] = as_values(frame[name])
        return self._encode(frame, cells, training=False)

    def read_numbers(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        with in_column(name):
            return as_numbers(frame[name], self.measures[name])

    def example_table(self) -> pd.DataFrame:
        """Two rows to try a model on: each column's last value, and gaps."""
        last = {name: field.encoder.categories[-1:].tolist() for name, field in self.categories.items()}
        return pd.DataFrame({name: [*last.get(name, ()), None, None][:2] for name in self.names}, dtype=object)

    def state(self) -> State:
        columns: State = {}
        for position, name in enumerate(self.names):
            column: State = {"name": name}
            if name in self.categories:
                column |= {"width": self.widths[name], "field": self.categories[name].state()}
            elif name in self.numbers:
                column |= {"measure": self.measures[name], "field": self.numbers[name].state()}
            columns[str(position)] = column  # a name could be anything, and a state's keys name its tensors
        return {"columns": columns, "pairs": self.crosses.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        columns = {str(column["name"]): column for column in state["columns"].values()}
        widths = {name: column["width"] for name, column in columns.items() if "width" in column}
        measures = {name: column["measure"] for name, column in columns.items() if "measure" in column}
        for measure in measures.values():
            checks.one_of("measure", measure, ("number", "moment", "span"))
        categories = {name: CategoryField.from_state(columns[name]["field"]) for name in widths}
        numbers = {name: NumberField(**columns[name]["field"]) for name in measures}
        return cls(list(columns), categories, widths, numbers, measures, FeatureCrosses.from_state(state["pairs"]))

    def _encode(
        self, frame: pd.DataFrame, cells: Mapping[str, tuple[pd.Index, Bags]], training: bool
    ) -> "EncodedTable":
        groups = []
        for width, names in self.groups.items():
            fields = [self.categories[name] for name in names]
            groups.append(CategoryCells.from_columns(fields, [cells[name] for name in names], width, training))
        numbers = torch.empty(len(frame), len(self.numbers), 3)
        for column, (name, field) in enumerate(self.numbers.items()):
            numbers[:, column] = field.transform(self.read_numbers(frame, name))
        value_rows = {name: self.categories[name].first_rows(*cells[name]) for name in self.crosses.columns}
        return EncodedTable(groups, numbers, *self.crosses.transform(value_rows, len(frame), training))


class EncodedTable(NamedTuple):
    """Rows of a table, as a network takes them."""

    cells: Sequence[CategoryCells]  # for each width, the categorical columns that have it
    numbers: Tensor  # by row and numeric column, what `NumberField.transform` gives
    crosses: Tensor  # by row and pair of columns, the table row of the two values together
    cross_counts: Tensor  # and the number of other training rows that hold both

    @property
    def size(self) -> int:
        return len(self.numbers)

    def take(self, rows: Tensor) -> "EncodedTable":
        cells = [group.take(rows) for group in self.cells]
        return EncodedTable(cells, self.numbers[rows], self.crosses[rows], self.cross_counts[rows])

    @torch.no_grad()
    def apply(self, ensemble: nn.Module, members: Tensor | None = None) -> Tensor:
        """Each row's output, on the CPU: the mean over the ensemble, or that of the row's one of `members`."""
        device = next(ensemble.parameters(), self.numbers).device
        table, results = move(self, device), []
        for rows in torch.arange(self.size, device=device).split(INFERENCE_BATCH_SIZE):
            outputs = ensemble(table.take(rows))
            results.append(outputs.mean(0) if members is None else outputs[members[rows], rows - rows[:1]])
        return torch.cat(results).cpu()


@dataclass(frozen=True)
class FeatureCrosses:
    """Each of `columns` is paired with the others and with itself. Every pair of values seen has a table row."""

    columns: list[str]
    encoder: CategoryEncoder
    counts: Tensor  # by table row

    @classmethod
    def fit(cls, value_rows: Mapping[str, Tensor], row_count: int, outputs: int) -> Self:
        """`value_rows` has each cell's table row, by column. Columns with the most repeated values go first."""
        repeated = {name: int((rows.bincount() > 1).sum()) for name, rows in value_rows.items()}
        columns = [name for name in value_rows if repeated[name]]
        columns = sorted(columns, key=lambda name: -repeated[name])[:MAX_CROSSED_COLUMNS]
        while comb(len(columns) + 1, 2) * row_count * outputs > MAX_CROSS_ENTRIES:
            columns.pop()
        encoder = CategoryEncoder()
        rows = torch.from_numpy(encoder.fit_transform(_cross_keys(columns, value_rows)))
        return cls(columns, encoder, rows.bincount(minlength=len(encoder)).int())

    def __len__(self) -> int:
        """The number of pairs of columns."""
        return comb(len(self.columns) + 1, 2)

    def transform(self, value_rows: Mapping[str, Tensor], row_count: int, training: bool) -> tuple[Tensor, Tensor]:
        """The `crosses` and `cross_counts` of an `EncodedTable`."""
        keys = _cross_keys(self.columns, value_rows)
        rows = torch.from_numpy(self.encoder.transform(keys)).view(len(self), row_count).T
        return rows.contiguous(), (self.counts[rows] - int(training)).contiguous()

    def state(self) -> State:
        return {"columns": self.columns, "keys": self.encoder.categories.astype("int64"), "counts": self.counts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["columns"], CategoryEncoder.from_categories(state["keys"]), torch.from_numpy(state["counts"]))


def _cross_keys(columns: list[str], value_rows: Mapping[str, Tensor]) -> np.ndarray:
    """An integer for each row, pair after pair. No column has 2²⁸ values: it is crossed only in a shorter table."""
    pairs = enumerate(combinations_with_replacement(columns, 2))
    keys = [(pair << 56) + (value_rows[first] << 28) + value_rows[second] for pair, (first, second) in pairs]
    return torch.cat([torch.zeros(0, dtype=torch.int64), *keys]).numpy()


def _choose_width(name: str, field: CategoryField, dim: int | None, outputs: int, min_width: int) -> int:
    if field.pretrained is not None:
        width = field.pretrained.dim
        if dim not in (None, width):
            raise SettingError(f"dim is {dim} for {name!r}, but its vectors are {width} wide. Leave it out.")
        return width
    count = max(1, len(field.encoder.categories))
    for_classes = min(outputs, count, MAX_WIDTH_FOR_CLASSES)
    for_subwords = min(count, WORDY_WIDTH) if field.subwords else 0
    return dim or max(suggest_dim(count), for_classes, for_subwords, min_width)
