"""Feature crosses: the values of two categorical columns, or of them all, taken together as one."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.features.fields import count_outside_group
from recsys_emb.io.model_file import State
from recsys_emb.validation.folds import combine_hashes

MAX_CROSSED_COLUMNS = 12
MAX_CROSS_ENTRIES = 8_000_000  # rows x pairs of columns x outputs
MIN_REPEATED_SHARE = 0.01  # of the rows, for the cross of all columns to be kept


@dataclass(frozen=True)
class FeatureCrosses:
    """Each of `columns` is paired with the others and with itself. Every combination of values seen has a table row."""

    columns: list[str]
    whole_row: list[str]  # the columns of one more cross, if there is one
    encoder: CategoryEncoder
    counts: Tensor  # by table row
    training_counts: Tensor  # as a training row sees them; only `fit` needs these

    @classmethod
    def fit(cls, value_rows: Mapping[str, Tensor], groups: Tensor, outputs: int) -> Self:
        """`value_rows` has each cell's table row, by column. Columns with the most repeated values go first."""
        repeated = {name: int((rows.bincount() > 1).sum()) for name, rows in value_rows.items()}
        whole_row = [name for name in value_rows if repeated[name]]
        columns = sorted(whole_row, key=lambda name: -repeated[name])[:MAX_CROSSED_COLUMNS]
        while comb(len(columns) + 1, 2) * len(groups) * outputs > MAX_CROSS_ENTRIES:
            columns.pop()
        if len(whole_row) < 3 or not columns or _repeated_share(whole_row, value_rows) < MIN_REPEATED_SHARE:
            whole_row = []
        encoder = CategoryEncoder()
        rows = torch.from_numpy(encoder.fit_transform(_keys(columns, whole_row, value_rows)))
        counts = rows.bincount(minlength=len(encoder)).int()
        shared = groups.bincount()[groups] > 1
        of_shared = rows.view(-1, len(groups))[:, shared]
        training_counts = count_outside_group(counts, of_shared.flatten(), groups[shared].repeat(len(of_shared)))
        return cls(columns, whole_row, encoder, counts, training_counts)

    def __len__(self) -> int:
        """The number of crosses that a row has."""
        return comb(len(self.columns) + 1, 2) + bool(self.whole_row)

    @property
    def sources(self) -> list[str]:
        return self.whole_row or self.columns

    def transform(self, value_rows: Mapping[str, Tensor], row_count: int, training: bool) -> tuple[Tensor, Tensor]:
        """The `crosses` and `cross_counts` of an `EncodedTable`."""
        rows = torch.from_numpy(self.encoder.transform(_keys(self.columns, self.whole_row, value_rows)))
        rows = rows.view(len(self), row_count).T.contiguous()
        return rows, (self.training_counts if training else self.counts)[rows].float()

    def state(self) -> State:
        keys = self.encoder.categories.astype("int64")
        return {"columns": self.columns, "whole_row": self.whole_row, "keys": keys, "counts": self.counts}

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoder, counts = CategoryEncoder.from_categories(state["keys"]), torch.from_numpy(state["counts"])
        return cls(state["columns"], state.get("whole_row", []), encoder, counts, counts)


def _keys(columns: list[str], whole_row: list[str], value_rows: Mapping[str, Tensor]) -> np.ndarray:
    """An integer for each row, cross after cross. No column has 2²⁸ values: it is crossed only in a shorter table."""
    pairs = enumerate(combinations_with_replacement(columns, 2))
    keys = [((pair << 56) + (value_rows[first] << 28) + value_rows[second]).numpy() for pair, (first, second) in pairs]
    if whole_row:
        keys.append(_row_keys(whole_row, value_rows))
    return np.concatenate([np.zeros(0, np.int64), *keys])


def _row_keys(columns: list[str], value_rows: Mapping[str, Tensor]) -> np.ndarray:
    """Hashes, which are negative so as to be no pair's key."""
    return combine_hashes(torch.stack([value_rows[name] for name in columns], 1).numpy()) | -(2**63)


def _repeated_share(columns: list[str], value_rows: Mapping[str, Tensor]) -> float:
    return float(pd.Series(_row_keys(columns, value_rows)).duplicated().mean())
