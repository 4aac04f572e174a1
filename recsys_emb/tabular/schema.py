"""What `fit` found each column to be, and reading other tables the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from recsys_emb.core.layers import suggest_dim
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import SettingError
from recsys_emb.features.category_tower import Cells
from recsys_emb.features.cells import as_numbers, as_values, in_column, measure_of
from recsys_emb.features.fields import CategoryField, NumberField
from recsys_emb.io.model_file import State
from recsys_emb.tabular.config import Options

MOST_COLUMNS = 12
MOST_ENTRIES = 8_000_000  # rows x pairs x outputs
ROWS_AT_ONCE = 2048
WORDY_WIDTH = 8
WIDEST_FOR_CLASSES = 32
MOST_VALUES_TO_PAIR = 1.05  # a cell, on average


@dataclass(frozen=True)
class Pairs:
    """Each of `columns` is paired with the others and with itself. Every pair of values seen has a table row."""

    columns: list[str]
    encoder: CategoryEncoder
    counts: Tensor

    @classmethod
    def fit(cls, singles: Mapping[str, Tensor], row_count: int, outputs: int) -> Self:
        """`singles` are the columns' own table rows. Those with the most repeated values are paired first."""
        repeated = {name: int((rows.bincount() > 1).sum()) for name, rows in singles.items()}
        ranked = sorted(filter(repeated.get, singles), key=lambda name: -repeated[name])[:MOST_COLUMNS]
        while comb(len(ranked) + 1, 2) * row_count * outputs > MOST_ENTRIES:
            ranked.pop()
        encoder = CategoryEncoder()
        rows = torch.from_numpy(encoder.fit_transform(_keys(ranked, singles)))
        return cls(ranked, encoder, rows.bincount(minlength=len(encoder)).int())

    def __len__(self) -> int:
        return comb(len(self.columns) + 1, 2)

    def read(self, singles: Mapping[str, Tensor], row_count: int, training: bool) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(self.encoder.transform(_keys(self.columns, singles))).view(len(self), row_count).T
        return rows.contiguous(), (self.counts[rows] - int(training)).contiguous()

    def state(self) -> State:
        return {"columns": self.columns, "keys": self.encoder.categories.astype("int64"), "counts": self.counts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["columns"], CategoryEncoder.from_categories(state["keys"]), torch.from_numpy(state["counts"]))


def _keys(columns: list[str], singles: Mapping[str, Tensor]) -> np.ndarray:
    """Pair after pair. No column has 2²⁸ values, since it is paired only in a table of fewer rows."""
    pairs = enumerate(combinations_with_replacement(columns, 2))
    keys = [(pair << 56) + (singles[first] << 28) + singles[second] for pair, (first, second) in pairs]
    return torch.cat([torch.zeros(0, dtype=torch.int64), *keys]).numpy()


class Rows(NamedTuple):
    cells: Sequence[Cells]  # for each width, the categorical columns that have it
    readings: Tensor  # by row and numeric column
    pairs: Tensor  # by row and pair of columns: the table row of the two values together
    pair_counts: Tensor  # and the number of other training rows that hold them

    @property
    def size(self) -> int:
        return len(self.readings)

    def take(self, rows: Tensor) -> "Rows":
        return Rows(
            [each.take(rows) for each in self.cells], self.readings[rows], self.pairs[rows], self.pair_counts[rows]
        )

    @torch.no_grad()
    def answers(self, module: nn.Module, members: Tensor | None = None) -> Tensor:
        """`module` answers by member and row. Each row gets the answer of its one of `members`, or their mean."""
        device = next(module.parameters(), self.readings).device
        table, answers = move(self, device), []
        for rows in torch.arange(self.size, device=device).split(ROWS_AT_ONCE):
            each = module(table.take(rows))
            answers.append(each.mean(0) if members is None else each[members[rows], rows - rows[:1]])
        return torch.cat(answers).cpu()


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
