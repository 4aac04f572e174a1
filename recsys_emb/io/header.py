"""Every guess about a table's header.

`find_header` looks for the header among a file's first rows. Where it finds none, `is_first_row_header` takes a
second look with whole columns in hand. What to do when that too is unsure is left to each kind of table.
"""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from statistics import mode

import pandas as pd

from recsys_emb.io.column_names import ALL_USUAL_NAMES, normalize_name, plain_name

Row = Sequence[str]
SAMPLE_ROWS = 200
SAMPLE_CELLS = 50_000
MAX_PREAMBLE_ROWS = 10  # rows that look like data, but may stand above a header
MIN_ROWS = 50  # in fewer, a pattern in a column could be chance
_RARE = 0.01  # as a share of the rows
_NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d.,:/ TZ+年月日-]*")


@dataclass(frozen=True)
class HeaderGuess:
    """Where a file's header ends and its data begin."""

    names: list[str] | None  # None if there is no header
    data_start: int  # the position of the first row of data
    known_names: int = 0  # how many of the names are usual ones, or were given by the caller


def find_header(
    rows: Sequence[Row], given_names: Collection[str], has_header: bool | None = None, known_ids: Container[str] = ()
) -> HeaderGuess:
    """Find the header in a sample. A row is skipped only if it is a title, a header, or above a header of known names.

    A list of one column has no header if its first cell is among `known_ids`, though that be a word such as `book`.
    """
    profile = _RowProfile(rows)
    known = ALL_USUAL_NAMES | {normalize_name(name) for name in given_names}
    guess = None if has_header is False else _find_by_names(rows, known, profile)
    guess = guess or _find_by_shape(rows, known, profile, has_header)
    if guess.names and guess.names[0] in known_ids:
        position = rows.index(guess.names)
        if all(_extent(row) <= 1 for row in rows[position:]):
            return HeaderGuess(None, position)
    return guess


def is_first_row_header(
    cells: pd.DataFrame, *, are_ids: bool, given_names: Collection[str] = (), known_ids: Container[str] = ()
) -> bool | None:
    """Whether the first row of these columns is a header after all; None if nothing shows either way.

    The signs are those of words over words: values recur and IDs often have digits, while names do neither.
    """
    first = cells.iloc[0].fillna("").astype(str).tolist()
    if not set(map(normalize_name, given_names)).isdisjoint(map(normalize_name, first)):
        return True
    value_kinds = ("number", "code") if are_ids else ("number",)
    rest = cells.iloc[1:]
    if any(_kind(cell) in value_kinds or cell in known_ids for cell in first) or rest.eq(cells.iloc[0]).any(axis=None):
        return False
    if all(rest[column].fillna("").astype(str).str.contains(r"\d").all() for column in rest):
        return True
    recurs = rest.apply(pd.Series.duplicated, keep=False).any(axis=1)
    return True if (~recurs).mean() < _RARE and len(cells) >= MIN_ROWS else None


def _find_by_names(rows: Sequence[Row], known: frozenset[str], profile: "_RowProfile") -> HeaderGuess | None:
    """The first row that has enough `known` names, and does not stand among the data."""
    data_rows = 0
    for position, row in enumerate(rows):
        known_names = _count_known(row, known)
        numbers = sum(map(_is_number_or_date, row))
        is_data = profile.is_data(row)
        is_among_data = (is_data and numbers) or (data_rows > MAX_PREAMBLE_ROWS and len(row) <= profile.length)
        heads_list = not (profile.is_wide or data_rows or profile.fits(row))  # there one name must do
        if known_names >= (1 if heads_list else 2) and numbers < sum(map(bool, row)) and not is_among_data:
            below = rows[position + 1] if position + 1 < len(rows) else []
            is_twice = _count_known(below, known) == _extent(row) and not profile.fits(below)  # as in two languages
            return HeaderGuess(list(row), position + (2 if is_twice else 1), known_names)
        if is_data and numbers > 1:
            break
        data_rows += is_data
    return None


def _find_by_shape(
    rows: Sequence[Row], known: frozenset[str], profile: "_RowProfile", has_header: bool | None
) -> HeaderGuess:
    """Skip any titles. The next row is a header if it has a known name, or words that stand over numbers or codes."""
    for position, row in enumerate(rows):
        if not any(row) or profile.is_title(row) or (has_header is not False and profile.names_groups(rows[position:])):
            continue
        known_names = _count_known(row, known)
        if has_header is None and not any(map(_is_number_or_date, row)):
            has_header = known_names > 0 or _stands_over_codes(rows[position:])
        return HeaderGuess(list(row), position + 1, known_names) if has_header else HeaderGuess(None, position)
    return HeaderGuess(None, len(rows))


def _count_known(row: Row, known: frozenset[str]) -> int:
    return sum(not known.isdisjoint({normalize_name(cell), plain_name(cell)} - {""}) for cell in set(row))


def _stands_over_codes(rows: Sequence[Row]) -> bool:
    """Whether a name of the first row stands over nothing but numbers or dates, or all its words over codes."""
    over_codes = []
    for name, *cells in zip_longest(*rows):
        kinds_below = set(map(_kind, filter(None, cells)))
        if name and not name[0].isdigit() and kinds_below:
            if kinds_below == {"number"}:
                return True
            over_codes.append(_kind(name) == "word" and "word" not in kinds_below)
    return len(rows) > 3 and len(over_codes) == _extent(rows[0]) > 1 and all(over_codes)


class _RowProfile:
    """What most rows of a sample are like. A tie goes to the later rows, which are the more likely to be data."""

    def __init__(self, rows: Sequence[Row]) -> None:
        rows = [row for row in reversed(rows) if any(row)] or [[]]
        self.extent, self.length = mode(map(_extent, rows)), mode(map(len, rows))
        self.is_wide = 2 * sum(sum(map(bool, row)) > 1 for row in rows) >= len(rows)  # most fill two cells or more
        self.kinds = [mode([*map(_kind, filter(None, column)), ""]) for column in zip_longest(*rows)]

    def fits(self, row: Row) -> bool:
        """Whether each filled cell is of the usual kind for its column."""
        return all(_kind(cell) == kind for cell, kind in zip(row, self.kinds, strict=False) if cell)

    def is_data(self, row: Row) -> bool:
        return self.extent <= _extent(row) <= self.length and self.fits(row)

    def names_groups(self, rows: Sequence[Row]) -> bool:
        """Whether the first row only names groups of columns, as merged cells do, and the second names each."""
        if len(rows) < 3 or any(map(_is_number_or_date, [*rows[0], *rows[1]])) or "number" not in self.kinds:
            return False
        return not all(rows[0][1 : self.extent]) and sum(map(bool, rows[1])) >= self.extent and not self.fits(rows[0])

    def is_title(self, row: Row) -> bool:
        cells = [cell for cell in row if cell]
        if not self.is_wide or any(map(_is_number_or_date, cells)):
            return False
        is_prose = any(" " in cell or cell[0] == "#" for cell in cells)
        if self.extent == 2 and not row[0] and not is_prose:  # as pandas heads one column and its index
            return False
        if len(cells) == 1:
            return is_prose or _kind(cells[0]) == "word" or not self.fits(row)
        # R writes a header that is one cell short, and that is no title.
        is_short = len(row) < (self.extent if is_prose else self.extent - 1)
        return (is_short or _extent(row) > self.length) and not self.fits(row)


def take_sample(rows: Iterable[list[str]]) -> list[list[str]]:
    """The first rows; fewer if they are very wide."""
    sample = []
    cells = 0
    for row in rows:
        sample.append(row)
        cells += len(row)
        if len(sample) == SAMPLE_ROWS or cells > SAMPLE_CELLS:
            break
    return sample


def are_alike(rows: Sequence[Row], others: Sequence[Row]) -> bool:
    """Whether two samples have the same kind of cell in each column, and not only words."""
    kinds = _RowProfile(rows).kinds
    return kinds == _RowProfile(others).kinds and set(kinds) != {"word"}


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it. Trailing separators may come and go."""
    commonest = Counter(map(len, rows)).most_common(1) + Counter(map(_extent, rows)).most_common(1)
    width, count = max(commonest, key=lambda pair: pair[1], default=(0, 0))
    return width, count / max(1, len(rows))


def data_width(rows: Sequence[Row], header: Row | None) -> int:
    """How many cells each of these rows of data should have."""
    shortest = min(map(len, rows), default=0)
    if header is not None:
        return max(_extent(header), min(len(header), shortest))
    return max(mode(reversed([0, *map(_extent, rows)])), shortest)


def _is_number_or_date(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None


def _kind(cell: str) -> str:
    if _is_number_or_date(cell):
        return "number"
    return "code" if re.search(r"\d", cell) else "word"


def _extent(row: Row) -> int:
    """A row's width, without the blank cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)
