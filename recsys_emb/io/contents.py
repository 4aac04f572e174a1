"""What the cells of a log's column show of its meaning: their kind, and whether they go with the user or the item."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recsys_emb.ids import ID_ROLES
from recsys_emb.io.cells import NUMBER, factorize_text, is_blank, is_gap, with_minus_signs
from recsys_emb.io.feedback import parse_opinions
from recsys_emb.io.table import Table
from recsys_emb.io.times import look_like_times

_MIN_REPEATS = 3  # rows whose user or item came before; fewer show nothing
_MIN_USERS = 10  # so many rows, each of another user, are not a log


@dataclass(frozen=True)
class Contents:
    """Questions about a table's columns. Those about a column's kind read only its first cells."""

    table: Table
    id_columns: Mapping[str, int]  # by role. In a log with no users, the sessions stand in for them

    def sample(self, position: int) -> pd.Series:
        return filled_sample(self.table, position)

    def holds_times(self, position: int) -> bool:
        return look_like_times(self.sample(position))

    def holds_numbers(self, position: int) -> bool:
        """Whether nearly all cells are numbers, or words such as `like` and `False` that stand for them."""
        cells = self.sample(position)
        if cells.empty or cells.dtype.kind != "O":
            return not cells.empty and cells.dtype.kind in "biuf"
        codes, text = factorize_text(cells)
        is_number = with_minus_signs(text).str.fullmatch(NUMBER).to_numpy(bool)[codes]
        return bool(is_number.mean() > 0.9) or parse_opinions(cells) is not None

    def numbers(self, position: int) -> pd.Series:
        """The column as rough numbers, to judge it by. Cells that are none are left out."""
        cells = self.table.column(position).dropna()
        if cells.dtype.kind in "biuf":
            return cells.astype(np.float64)
        codes, text = factorize_text(cells)
        numbers = pd.to_numeric(
            text.str.replace(r",(\d{3})\b", r"\1", regex=True).str.replace(",", "."), errors="coerce"
        )
        return pd.Series(numbers.to_numpy(np.float64, na_value=np.nan)[codes], cells.index).dropna()

    def agreement(self, position: int, role: str) -> float:
        """Of the rows whose user or item came before, the share with the cell that it had first. NaN if few did."""
        values, keys = _codes(self.table.column(position)), self._id_codes[role]
        values, keys = (codes[(values >= 0) & (keys >= 0)] for codes in (values, keys))
        first = np.zeros(keys.max(initial=0) + 1, np.int64)
        first[keys[::-1]] = values[::-1]
        distinct = np.count_nonzero(np.bincount(keys))
        if len(keys) - distinct < _MIN_REPEATS:
            return np.nan
        return float((first[keys] == values).sum() - distinct) / (len(keys) - distinct)

    def describes(self, position: int, role: str) -> bool:
        """Whether the column clearly has one value for each user, or for each item."""
        return self.agreement(position, role) >= 0.99

    def describes_either(self, position: int) -> bool:
        return any(self.describes(position, role) for role in ID_ROLES)

    def describes_pair(self, position: int) -> bool:
        """Whether the column clearly varies both within users and within items."""
        return all(self.agreement(position, role) < 0.95 for role in ID_ROLES)

    def count_distinct(self, position: int) -> int:
        return int(_codes(self.table.column(position)).max(initial=-1)) + 1

    def has_one_row_per_user(self) -> bool:
        """Whether no user recurs, as in a file of lists or a wide matrix."""
        return len(self.table) >= _MIN_USERS and self.count_distinct(self.id_columns["user"]) == len(self.table)

    def rises_within_users(self, position: int) -> bool:
        """Whether each user's numbers never fall, as steps and the numbers of rows or orders do not."""
        numbers = self.numbers(position)
        return not (numbers.groupby(self._id_codes["user"][numbers.index]).diff() < 0).any()

    @cached_property
    def _id_codes(self) -> dict[str, np.ndarray]:
        return {role: _codes(self.table.column(position)) for role, position in self.id_columns.items()}


def filled_sample(table: Table, position: int) -> pd.Series:
    """The first cells of a column that are not gaps; none if it has none."""
    cells = table.head(position)
    if len(cells) < len(table) and is_blank(cells).all():
        cells = table.column(position).dropna().iloc[: len(cells)]
    return cells[~is_gap(cells)]


def _codes(cells: pd.Series) -> np.ndarray:
    """A number for each distinct cell, and -1 for a missing one."""
    try:
        return pd.factorize(cells)[0]
    except (TypeError, NotImplementedError):  # lists cannot be hashed
        return pd.factorize(cells.map(str))[0]
