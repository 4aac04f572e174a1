"""What `fit` found each column to be, and reading other tables the same way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch

from recsys_emb import checks, memory
from recsys_emb.core.layers import suggest_dim
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import SettingError
from recsys_emb.features.category_tower import Cells
from recsys_emb.features.cells import as_numbers, as_values, in_column, measure_of
from recsys_emb.features.fields import CategoryField, NumberField
from recsys_emb.io.model_file import State
from recsys_emb.tabular.options import Options
from recsys_emb.tabular.pairs import Pairs
from recsys_emb.tabular.rows import Rows

WORDY_WIDTH = 8
WIDEST_FOR_CLASSES = 32
MOST_VALUES_TO_PAIR = 1.05  # a cell, on average


@dataclass(frozen=True)
class Schema:
    """A column is categorical, or numeric, or neither and left alone."""

    names: list[str]
    categories: Mapping[str, CategoryField]
    widths: Mapping[str, int]
    numbers: Mapping[str, NumberField]
    measures: Mapping[str, str]
    pairs: Pairs

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, options: Options, outputs: int, least_width: int, paired: bool
    ) -> tuple[Self, Rows]:
        """With the table's rows, read for training."""
        categories, widths, numbers, measures, cells = {}, {}, {}, {}, {}
        for name, column in frame.items():
            with in_column(name):
                if name in options.dims:
                    cells[name] = as_values(column)
                    categories[name] = CategoryField.fit(*cells[name], options.vectors.get(name))
                    widths[name] = _width(name, categories[name], options.dims[name], outputs, least_width)
                elif measure := measure_of(column) or ("number" if pd.api.types.is_bool_dtype(column) else None):
                    numbers[name], measures[name] = NumberField.fit(as_numbers(column, measure)), measure
        described = sum(len(values) * widths[name] for name, (values, _) in cells.items())
        memory.require(8 * described, "This fit", "Lower dim.")
        schema = cls(list(frame), categories, widths, numbers, measures, Pairs.fit({}, 0, 0))
        if paired:
            single = [name for name, (_, bags) in cells.items() if len(bags.indices) <= MOST_VALUES_TO_PAIR * len(bags)]
            singles = {name: categories[name].first_rows(*cells[name]) for name in single}
            schema = replace(schema, pairs=Pairs.fit(singles, len(frame), outputs))
        return schema, schema._rows(frame, cells, training=True)

    @cached_property
    def groups(self) -> dict[int, list[str]]:
        """The categorical columns by their width. Those of one width share a tower, which saves much time."""
        widths = sorted(set(self.widths.values()))
        return {width: [name for name in self.widths if self.widths[name] == width] for width in widths}

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each column lies in the towers' joined vector."""
        spans, start = {}, 0
        for width, names in self.groups.items():
            for name in names:
                spans[name], start = slice(start, start + width), start + width
        return spans

    def read(self, frame: pd.DataFrame) -> Rows:
        cells = {}
        for name in self.categories:
            with in_column(name):
                cells[name] = as_values(frame[name])
        return self._rows(frame, cells, training=False)

    def read_numbers(self, frame: pd.DataFrame, name: str) -> np.ndarray:
        with in_column(name):
            return as_numbers(frame[name], self.measures[name])

    def example(self) -> pd.DataFrame:
        """A row of each column's last value, and one of gaps."""
        last = {name: field.encoder.categories[-1:].tolist() for name, field in self.categories.items()}
        return pd.DataFrame({name: [*last.get(name, ()), None, None][:2] for name in self.names}, dtype=object)

    def state(self) -> State:
        """By position, since a column's name could be anything, and a state's keys name its tensors."""
        columns: State = {str(place): {"name": name} for place, name in enumerate(self.names)}
        for column in columns.values():
            if (name := column["name"]) in self.categories:
                column |= {"width": self.widths[name], "field": self.categories[name].state()}
            elif name in self.numbers:
                column |= {"measure": self.measures[name], "field": self.numbers[name].state()}
        return {"columns": columns, "pairs": self.pairs.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        columns = {str(column["name"]): column for column in state["columns"].values()}
        widths = {name: column["width"] for name, column in columns.items() if "width" in column}
        measures = {name: column["measure"] for name, column in columns.items() if "measure" in column}
        for measure in measures.values():
            checks.one_of("measure", measure, ("number", "moment", "span"))
        categories = {name: CategoryField.from_state(columns[name]["field"]) for name in widths}
        numbers = {name: NumberField(**columns[name]["field"]) for name in measures}
        return cls(list(columns), categories, widths, numbers, measures, Pairs.from_state(state["pairs"]))

    def _rows(self, frame: pd.DataFrame, cells: Mapping[str, tuple[pd.Index, Bags]], training: bool) -> Rows:
        groups = [
            Cells.of([self.categories[name] for name in names], [cells[name] for name in names], width, training)
            for width, names in self.groups.items()
        ]
        readings = torch.empty(len(frame), len(self.numbers), 3)
        for place, (name, field) in enumerate(self.numbers.items()):
            readings[:, place] = field.read(self.read_numbers(frame, name))
        singles = {name: self.categories[name].first_rows(*cells[name]) for name in self.pairs.columns}
        return Rows(groups, readings, *self.pairs.read(singles, len(frame), training))


def _width(name: str, field: CategoryField, dim: int | None, outputs: int, least: int) -> int:
    if field.given is not None:
        if dim not in (None, field.given.width):
            raise SettingError(
                f"dim is {dim} for {name!r}, but its vectors are {field.given.width} wide. Leave it out."
            )
        return field.given.width
    count = max(1, len(field.encoder.categories))
    for_classes = min(outputs, count, WIDEST_FOR_CLASSES)
    return dim or max(suggest_dim(count), for_classes, min(count, WORDY_WIDTH) if field.spelling else 0, least)
