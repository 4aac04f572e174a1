"""Pairs of columns, whose values together can mean what neither does alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.io.model_file import State

MOST_COLUMNS = 12
MOST_ENTRIES = 8_000_000  # rows x pairs x outputs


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
