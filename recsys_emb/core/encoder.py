"""Raw IDs, categories or words to table rows, and back."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recsys_emb import checks, ids
from recsys_emb.errors import DataError
from recsys_emb.ids import Id

PADDING, UNKNOWN = 0, 1
RESERVED = 2  # the number of rows before that of the first value
# pandas fills an index's hash table on first use, and other threads can see it half full.
_LOOKUP_LOCK = threading.Lock()


class CategoryEncoder:
    """Gives each distinct value a table row from 2 upward. Row 0 is padding and row 1 is unknown.

    Values are matched as text: `42` and `"42"` are one, `"007"` and `"7"` are two. Missing values are unknown.
    The order of the data does not matter. Before a fit, the other methods raise `NotFittedError`.

    Args:
        min_count: A value seen fewer times than this is unknown.
        by_frequency: Whether rows go commonest first, rather than in the order of the values.

    Attributes:
        categories: The known values, in row order.

    >>> encoder = CategoryEncoder().fit(["犬", "猫", "犬"])
    >>> encoder.transform(["猫", "鳥"]).tolist(), len(encoder)
    ([3, 1], 4)
    """

    def __init__(self, min_count: int = 1, *, by_frequency: bool = False) -> None:
        self.min_count = checks.whole_number("min_count", min_count)
        self.by_frequency = by_frequency
        self._categories: pd.Index | None = None
        self._text: pd.Index | None = None  # the categories as text, kept for their hash table

    @classmethod
    def from_categories(cls, categories: Iterable[Id]) -> Self:
        """Make a fitted encoder from its values in row order.

        Args:
            categories: The values of rows 2, 3 and so on.

        Returns:
            A new encoder.

        Raises:
            DataError: A value is missing or repeated.

        >>> CategoryEncoder.from_categories(["tea", "pot"]).row("pot")
        3
        """
        codes, distinct = ids.factorize(categories)
        if len(codes) != len(distinct):
            code = codes[np.flatnonzero(codes != np.arange(len(codes)))[0]]
            fault = "One is missing" if code < 0 else f"{distinct.tolist()[code]!r} is there twice"
            raise DataError(f"Each row needs a key of its own. {fault}.")
        return cls()._set_categories(distinct)

    @property
    def categories(self) -> pd.Index:
        """The known values in row order: int64 if all are integers, otherwise text."""
        return checks.fitted(self, self._categories)

    def __len__(self) -> int:
        """The number of rows that a table needs, the two reserved ones included."""
        return RESERVED + len(self.categories)

    def fit(self, values: Iterable[Id | None]) -> Self:
        """Give rows to the distinct values, in place of any earlier ones.

        Args:
            values: A list, array or Series, which may have repeats.

        Returns:
            This encoder.

        >>> CategoryEncoder(min_count=2).fit(["tea", "pot", "tea"]).categories.tolist()
        ['tea']
        """
        self.fit_transform(values)
        return self

    def fit_transform(self, values: Iterable[Id | None]) -> np.ndarray:
        """Fit, and look the same values up.

        Args:
            values: A list, array or Series, which may have repeats.

        Returns:
            The row of each value, as int64.

        >>> CategoryEncoder().fit_transform(["tea", "pot", "tea"]).tolist()
        [3, 2, 3]
        """
        codes, distinct = ids.factorize(values)
        self._set_categories(self._frequent_values(codes, distinct))
        return self._rows(distinct)[codes]

    def extend(self, values: Iterable[Id | None]) -> Self:
        """Add rows for new values. No existing row moves.

        Args:
            values: Those that are new, and occur here `min_count` times, get a row.

        Returns:
            This encoder.

        >>> CategoryEncoder().fit(["tea"]).extend(["pot", "tea"]).categories.tolist()
        ['tea', 'pot']
        """
        frequent = self._frequent_values(*ids.factorize(values))
        known = self.categories
        new = frequent[self._rows(frequent)[:-1] == UNKNOWN]
        if new.empty:
            return self
        if known.empty:
            return self._set_categories(new)
        if ids.is_integer(known) and not ids.is_integer(new):
            new = ids.as_integers_if_plain(new)
        if ids.is_integer(known) != ids.is_integer(new):
            known, new = known.astype(str), new.astype(str)
        return self._set_categories(known.append(new))

    def transform(self, values: Iterable[Id | None]) -> np.ndarray:
        """Look values up.

        Args:
            values: A list, array or Series.

        Returns:
            The row of each value, as int64; 1 for an unknown one.

        >>> CategoryEncoder().fit([10, 20]).transform([20, "10", 30]).tolist()
        [3, 2, 1]
        """
        codes, distinct = ids.factorize(values)
        return self._rows(distinct)[codes]

    def row(self, value: Id | None) -> int:
        """Look one value up, faster than `transform` does.

        Args:
            value: An ID, category or word.

        Returns:
            Its row; 1 if it is unknown.

        >>> CategoryEncoder().fit([10, 20]).row(20)
        3
        """
        is_integer = type(value) in (int, np.int64) and ids.is_integer(self.categories)
        if not is_integer and not isinstance(value, str):
            return int(self.transform([value])[0])
        with _LOOKUP_LOCK:
            known = self.categories if is_integer else self._as_text()
            return known.get_loc(value) + RESERVED if value in known else UNKNOWN

    def inverse_transform(self, rows: ArrayLike) -> np.ndarray:
        """Turn rows back into values.

        Args:
            rows: Row numbers, in any shape.

        Returns:
            The value of each row, in its fitted form; None for rows 0 and 1.

        Raises:
            DataError: A row is outside the encoder.

        >>> CategoryEncoder().fit(["pot", "tea"]).inverse_transform([3, 1]).tolist()
        ['tea', None]
        """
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

    def _set_categories(self, categories: pd.Index) -> Self:
        self._categories = categories
        self._text = None
        return self

    def _as_text(self) -> pd.Index:
        if self._text is None:
            self._text = self.categories.astype(str).astype(object)
        return self._text

    def _frequent_values(self, codes: np.ndarray, distinct: pd.Index) -> pd.Index:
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
        with _LOOKUP_LOCK:
            positions = np.append(known.get_indexer(distinct), -1)
        return np.where(positions < 0, UNKNOWN, positions + RESERVED)


class IdEncoder(CategoryEncoder):
    """The encoder of users or items. An ID that is not found as it is written is looked for in its normal form.

    >>> IdEncoder().fit([7, 8]).transform([" 8", "7.0", "07"]).tolist()
    [3, 2, 1]
    """

    def row(self, value: Id | None) -> int:
        row = super().row(value)
        return int(self.transform([value])[0]) if row == UNKNOWN else row

    def _set_categories(self, categories: pd.Index) -> Self:
        self._normalized: tuple[CategoryEncoder, np.ndarray] | None = None
        return super()._set_categories(categories)

    def _rows(self, distinct: pd.Index) -> np.ndarray:
        rows = super()._rows(distinct)
        unknown = np.flatnonzero(rows[:-1] == UNKNOWN)
        if len(unknown) and not (ids.is_integer(distinct) and ids.is_integer(self.categories)):
            encoder, own_rows = self._normal_forms()
            rows[unknown] = own_rows[encoder.transform(ids.normalize(distinct[unknown]))]
        return rows

    def _normal_forms(self) -> tuple[CategoryEncoder, np.ndarray]:
        """An encoder of the normal forms, and our row for each of its own. A saved model may hold IDs like `7.0`."""
        if self._normalized is None:
            forms = ids.normalize(self.categories)
            is_first = ~forms.duplicated()
            own_rows = np.flatnonzero(np.pad(is_first, (RESERVED, 0), constant_values=True))
            self._normalized = CategoryEncoder()._set_categories(forms[is_first]), own_rows
        return self._normalized
