"""A categorical column: its values, how often each occurs, and what else is known of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import PADDING, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features.given_values import GivenValues
from recsys_emb.features.spelling import Spelling
from recsys_emb.io.model_file import State

MISSING = PADDING  # a column has no padding, so that row serves its empty cells


class Values(NamedTuple):
    """What is known of each of some values."""

    rows: Tensor
    counts: Tensor  # of the other training rows that hold it
    spellings: Bags
    given: Tensor  # its pretrained vector, or zeros

    def take(self, places: Tensor) -> "Values":
        return Values(self.rows[places], self.counts[places], self.spellings.take(places), self.given[places])


@dataclass(frozen=True)
class CategoryField:
    encoder: CategoryEncoder
    counts: Tensor  # by row
    spelling: Spelling | None
    given: GivenValues | None

    @classmethod
    def fit(cls, values: pd.Index, cells: Bags, vectors: Any = None) -> Self:
        """`values` and `cells` are what `as_values` gives."""
        encoder = CategoryEncoder()
        rows = torch.from_numpy(encoder.fit_transform(values))
        counts = rows[cells.indices].bincount(minlength=len(encoder))
        counts[MISSING] = (cells.lengths == 0).sum()
        given = None if vectors is None else GivenValues.of(vectors, encoder)
        return cls(encoder, counts, Spelling.fit(encoder.categories), given)

    def describe(self, values: pd.Index, width: int, training: bool) -> Values:
        """These values, and then the missing one. A training row does not count itself, as a new row cannot."""
        rows = self._rows(values)
        spellings = self.spelling.bags([*values, ""]) if self.spelling else Bags.empty(len(rows), rows.device)
        given = torch.zeros(len(rows), width)
        if self.given:
            given[:-1] = self.given.look_up(values)
        return Values(rows, (self.counts[rows] - int(training)).clamp(min=0).float(), spellings, given)

    def first_rows(self, values: pd.Index, cells: Bags) -> Tensor:
        """The table row of each cell's first value."""
        cells = filled(cells, len(values))
        return self._rows(values)[cells.indices[cells.offsets[:-1]]]

    def state(self) -> State:
        return {
            "values": self.encoder.categories,
            "counts": self.counts,
            "spelling": self.spelling and self.spelling.state(),
            "given": self.given and self.given.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            CategoryEncoder.from_categories(state["values"]),
            torch.from_numpy(state["counts"]),
            state["spelling"] and Spelling.from_state(state["spelling"]),
            state["given"] and GivenValues.from_state(state["given"]),
        )

    def _rows(self, values: pd.Index) -> Tensor:
        """MISSING comes last. A value is also found as another dtype spells it: `1`, `1.0` and `True` are one."""
        rows = self.encoder.transform(values)
        unknown = np.flatnonzero(rows == UNKNOWN)
        if len(unknown):
            rows[unknown] = self._plain_rows.reindex(_plain(values[unknown]), fill_value=UNKNOWN)
        return torch.from_numpy(np.append(rows, MISSING))

    @cached_property
    def _plain_rows(self) -> pd.Series:
        rows = pd.Series(self.encoder.transform(self.encoder.categories), _plain(self.encoder.categories))
        return rows[~rows.index.duplicated()]


def averaged(cells: Bags) -> Bags:
    return replace(cells, weights=1 / cells.lengths[cells.owners])


def filled(cells: Bags, value_count: int) -> Bags:
    """With each empty cell given the place after the last value."""
    empty = (cells.lengths == 0).nonzero()[:, 0]
    return cells.joined(Bags.from_pairs(empty, torch.full_like(empty, value_count), len(cells)))


def _plain(values: pd.Index) -> pd.Index:
    text = values.astype(str).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.str.replace("(?i)^true$", "1", regex=True).str.replace("(?i)^false$", "0", regex=True)
