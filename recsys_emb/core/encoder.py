"""Raw IDs, categories or words to table rows, and back."""

import threading
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb import checks, ids
from recsys_emb.errors import DataError

PADDING, UNKNOWN = 0, 1
RESERVED = 2
_LOOKUP = threading.Lock()  # pandas fills an index's hash table on first use, and other threads can see it half full


class CategoryEncoder:
    """Gives each distinct value a row from 2 upward. Row 0 is padding and row 1 is unknown.

    Values are matched as text: `42` and `"42"` are one, `"007"` and `"7"` are two. Missing values, and
    those seen fewer than `min_count` times, are unknown. Rows go in the order of the values or, with
    `by_frequency`, commonest first; the order of the data does not matter.

    >>> encoder = CategoryEncoder().fit(["犬", "猫", "犬"])
    >>> encoder.transform(["猫", "鳥"]).tolist()
    [3, 1]
    >>> encoder.extend(["鳥"]).inverse_transform([3, 4]).tolist()
    ['猫', '鳥']
    >>> len(encoder)
    5
    """

    def __init__(self, min_count: int = 1, *, by_frequency: bool = False) -> None:
        self.min_count = checks.whole_number("min_count", min_count)
        self.by_frequency = by_frequency
        self._categories: pd.Index | None = None
        self._text: pd.Index | None = None

    @classmethod
    def from_categories(cls, categories: Any) -> Self:
        """An encoder whose rows 2, 3, ... are these distinct values, in this order."""
        codes, distinct = ids.factorize(categories)
        if len(codes) != len(distinct):
            code = codes[np.flatnonzero(codes != np.arange(len(codes)))[0]]
            fault = "One is missing" if code < 0 else f"{distinct.tolist()[code]!r} is there twice"
            raise DataError(f"Each row needs a key of its own. {fault}.")
        return cls()._adopt(distinct)

    @property
    def categories(self) -> pd.Index:
        """The known values in row order: int64 if all are integers, otherwise text."""
        return checks.fitted(self, self._categories)

    def __len__(self) -> int:
        """The number of rows that a table needs, the two reserved ones included."""
        return RESERVED + len(self.categories)

    def fit(self, values: Any) -> Self:
        self.fit_transform(values)
        return self

    def fit_transform(self, values: Any) -> np.ndarray:
        codes, distinct = ids.factorize(values)
        self._adopt(self._admitted(codes, distinct))
        return self._rows(distinct)[codes]

    def extend(self, values: Any) -> Self:
        """Give rows to new values that occur `min_count` times in `values`. No existing row moves."""
        admitted = self._admitted(*ids.factorize(values))
        known, new = self.categories, admitted[self._rows(admitted)[:-1] == UNKNOWN]
        if new.empty:
            return self
        if known.empty:
            return self._adopt(new)
        if ids.is_integer(known) and not ids.is_integer(new):
            new = ids.as_integers_if_plain(new)
        if ids.is_integer(known) != ids.is_integer(new):
            known, new = known.astype(str), new.astype(str)
        return self._adopt(known.append(new))

    def transform(self, values: Any) -> np.ndarray:
        """The row of each value, as int64."""
        codes, distinct = ids.factorize(values)
        return self._rows(distinct)[codes]

    def row(self, value: Any) -> int:
        """The row of one value. It is looked up directly if it can be, without the arrays that `transform` makes."""
        is_integer = type(value) in (int, np.int64) and ids.is_integer(self.categories)
        if not is_integer and not isinstance(value, str):
            return int(self.transform([value])[0])
        with _LOOKUP:
            known = self.categories if is_integer else self._as_text()
            return known.get_loc(value) + RESERVED if value in known else UNKNOWN

    def inverse_transform(self, rows: Any) -> np.ndarray:
        """The value of each row, in its fitted form. The reserved rows give None."""
        rows = np.asarray(rows, dtype=np.int64)
        outside = (rows < 0) | (rows >= len(self))
        if outside.any():
            raise DataError(f"Row {rows[outside][0]} is outside this encoder's {len(self)} rows.")
        known = rows >= RESERVED
        values = self.categories.take(rows[known] - RESERVED).to_numpy()
        if known.all():
            return values.reshape(rows.shape)
        padded = np.full(rows.shape, None)
        padded[known] = values
        return padded

    def _adopt(self, categories: pd.Index) -> Self:
        self._categories, self._text = categories, None
        return self

    def _as_text(self) -> pd.Index:
        if self._text is None:  # kept, for its hash table
            self._text = self.categories.astype(str).astype(object)
        return self._text

    def _admitted(self, codes: np.ndarray, distinct: pd.Index) -> pd.Index:
        """The values that are common enough for a row, in row order."""
        counts = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:]
        order = distinct.argsort()
        if not ids.is_integer(distinct):  # shortest first, so that "9" and "10" sort as 9 and 10 do
            order = order[np.argsort(distinct.str.len().to_numpy()[order], kind="stable")]
        if self.by_frequency:
            order = order[np.argsort(-counts[order], kind="stable")]
        return distinct[order[counts[order] >= self.min_count]]

    def _rows(self, distinct: pd.Index) -> np.ndarray:
        """The row of each distinct value, then one more for the code -1 of a missing value."""
        known = self.categories
        if not (ids.is_integer(known) and ids.is_integer(distinct)):
            known, distinct = self._as_text(), distinct.astype(str).astype(object)
        with _LOOKUP:
            positions = np.append(known.get_indexer(distinct), -1)
        return np.where(positions < 0, UNKNOWN, positions + RESERVED)
