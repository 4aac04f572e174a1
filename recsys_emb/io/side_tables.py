"""Tables of features: one row for each item or user, or the table that `embed` is given."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.cells import NUMBER, distinct_text, is_blank, parse_ids, parse_numbers
from recsys_emb.io.columns import by_usual_name
from recsys_emb.io.header import USUAL_NAMES, is_number_or_date, normalize_name
from recsys_emb.io.id_lists import FittedColumns, named_column
from recsys_emb.io.table import Source, Table, read_table
from recsys_emb.io.times import parse_times

_DATE = (
    r"(\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4}"
    r"|\d\d?/\d\d?/\d\d)([ T]?\d\d?[:時].*)?"
)
_WITH_UNIT = rf"^(?P<before>[$¥€£\\]?) ?(?P<number>{NUMBER}) ?(?P<after>[^\d\s|]{{0,4}})$"  # \ is Shift-JIS's ¥
# These count only among numbers: as text, NA may be Namibia.
_GAPS = ("na", "n/a", "nan", "null", "none", "-", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
_INFINITIES = {name: float(name) for name in ("inf", "-inf", "infinity", "-infinity")}
_CODE = r"0\d+|\d{16,}"  # a number would lose its zeros, or its last digits
NEARLY_ALL = 0.9
_BARE_NAMES = ("id", "code", "コード")  # in such a table, the ID needs no noun


def as_measure(table: Table, cells: pd.Series) -> pd.Series:
    """`cells` as they are, unless all that are filled are dates, or all are numbers with the same unit."""
    if pd.api.types.infer_dtype(cells) != "string" or (filled := cells[~is_blank(cells)]).empty:
        return cells
    places, text = distinct_text(filled)
    try:
        if text.str.fullmatch(_DATE).all():
            return parse_times(table, filled, None).values.reindex(cells.index)
        if text.str.fullmatch(_WITH_UNIT).all():
            pieces = text.str.extract(_WITH_UNIT).fillna("")
            units = set(pieces["before"] + pieces["after"])
            if len(units) == 1 and units != {""}:
                numbers = pd.Series(pieces["number"].to_numpy()[places], filled.index, name=cells.name)
                return parse_numbers(table, numbers, "").reindex(cells.index)
    except DataError:
        warnings.warn(
            f"{table.origin}, {table.label(cells.name)}: cells such as {text.iloc[0]!r} have no one sure reading, so "
            "the column is text. Write dates as 2024-03-04, and numbers with no thousands separator.",
            stacklevel=1,
        )
    return cells


def infer_numbers(table: Table, cells: pd.Series) -> pd.Series:
    """A text file's column as numbers, if that is what it holds."""
    if not table.is_text:
        return cells
    filled = cells.dropna()
    places, text = distinct_text(filled)
    is_number = text.str.fullmatch(NUMBER)
    if text.str.fullmatch(_CODE).any() or (len(text) and not is_number.any()):
        return cells
    lowered = text.str.lower()
    if (is_text := ~is_number & ~lowered.isin([*_GAPS, *_INFINITIES])).any():
        if is_number.mean() > NEARLY_ALL:
            stray = pd.Series(is_text.to_numpy(bool)[places], filled.index)
            warnings.warn(str(table.bad_cell(filled, stray, "is not a number, so the column is text.")), stacklevel=1)
        return cells
    infinities = pd.Series(lowered.map(_INFINITIES).to_numpy(float)[places], filled.index).dropna()
    numbers = parse_numbers(table, filled[is_number.to_numpy(bool)[places]], "Mend it, or leave it blank.")
    numbers = numbers.reindex(cells.index).fillna(infinities)
    is_whole = len(filled) and infinities.empty and ids.is_integer(ids.as_integers_if_plain(pd.Index(text[is_number])))
    return numbers.astype("Int64") if is_whole else numbers


def read_features(source: Source, names: Collection[str], codes: Collection[str], **reading: Any) -> pd.DataFrame:
    """Columns that are among `names` get that spelling, and those among `codes` stay text whatever they hold."""
    table = read_table(source, names, **reading)
    if table.header is None and len(table.cells):
        table = _headed(table, names)
    if table.cells.empty:
        raise DataError(f"{table.origin} has no rows.")
    header = [name or f"x{place}" for place, name in enumerate(table.header or ())]
    absent = {normalize_name(name): name for name in names if name not in header and normalize_name(name)}
    columns = pd.Index([name if name in names else absent.get(normalize_name(name), name) for name in header])
    if columns.has_duplicates:
        raise DataError(f"{table.origin} has more than one column {columns[columns.duplicated()][0]!r}. Rename one.")
    cells = {
        name: table.cells[place] if name in codes else infer_numbers(table, table.cells[place])
        for place, name in enumerate(columns)
    }
    return pd.DataFrame(cells).reset_index(drop=True)


def _headed(table: Table, names: Collection[str]) -> Table:
    """Where nothing marked a header, the first row is one unless it looks like the others."""
    first, rest = table.cells.iloc[0], table.cells.iloc[1:]
    header = first.fillna("").astype(str).tolist()
    is_named = not set(map(normalize_name, names)).isdisjoint(map(normalize_name, header))
    if not is_named and (any(map(is_number_or_date, header)) or rest.eq(first).any(axis=None)):
        place = f"{table.origin}, {table.row_name(table.cells.index[0])}"
        raise DataError(
            f"{place}: this looks like data, not a header. Put a row of column names above it or, if it is one, "
            "pass --header."
        )
    return replace(table, header=header, cells=rest)


@dataclass(frozen=True)
class SideTable:
    table: Table
    id_column: int
    ids: pd.Index

    def names(self) -> pd.Series | None:
        """Indexed by ID, with "" where there is none."""
        table = self.table
        column = by_usual_name(table, "name", {self.id_column}) if table.header else 1
        if column is None or column >= table.width:
            return None
        cells = table.cells[column]
        return pd.Series(cells.astype(str).mask(is_blank(cells), "").to_numpy(), self.ids)

    def features(self) -> pd.DataFrame:
        """All the other columns, indexed by ID."""
        return self._frame({label: place for place, label in self._labels().items()}, as_text=False)

    def columns(self, labels: Sequence[str], as_text: bool) -> pd.DataFrame | None:
        """Those that `features` gave these `labels` in an earlier table; None if any is missing.

        A few rows of text may look like numbers, so `as_text` leaves them as they are.
        """
        own = self._labels()
        by_spelling = {normalize_name(label): place for place, label in own.items() if normalize_name(label)}
        exact = {label: place for place, label in own.items()}
        places = {label: exact.get(label, by_spelling.get(normalize_name(label), -1)) for label in labels}
        return None if -1 in places.values() else self._frame(places, as_text)

    def _labels(self) -> dict[int, str]:
        header = self.table.header or [""] * self.table.width
        labels = {place: name or f"column {place}" for place, name in enumerate(header) if place != self.id_column}
        if (twice := pd.Index(labels.values())).has_duplicates:
            raise DataError(
                f"{self.table.origin} has more than one column {twice[twice.duplicated()][0]!r}. Rename one."
            )
        return labels

    def _frame(self, places: Mapping[str, int], as_text: bool) -> pd.DataFrame:
        table = self.table
        columns = {label: table.cells[place] for label, place in places.items()}
        if not as_text:
            columns = {label: as_measure(table, infer_numbers(table, cells)) for label, cells in columns.items()}
        return pd.DataFrame(columns, table.cells.index).set_axis(self.ids)


def read_side_table(
    source: Source, role: str, fitted: FittedColumns, is_known: Callable[[Any], np.ndarray]
) -> SideTable:
    """`role` is `item` or `user`, and `is_known` says which IDs occur in the interactions."""
    id_names = {normalize_name(fitted[role])} if isinstance(fitted[role], str) else set()
    id_names = id_names.union(_BARE_NAMES, *USUAL_NAMES[role])
    if isinstance(source, pd.DataFrame) and normalize_name(source.index.name) in id_names - set(
        map(normalize_name, source)
    ):
        source = source.reset_index()
    table = read_table(source, id_names)
    if table.cells.empty:
        raise DataError(f"{table.origin} has no rows.")
    if table.header is None and table.is_text:
        table = _headed_if_need_be(table, role, is_known)
    column = _id_column(table, role, fitted, id_names)
    blank = is_blank(table.cells[column])
    if (orphans := blank & ~table.cells.apply(is_blank).all(axis=1) if blank.any() else blank).any():
        raise table.bad_cell(table.cells[column], orphans, f"is blank. Give the {role} its ID, or leave the row out.")
    table = replace(table, cells=table.cells[~blank])
    found = parse_ids(table, table.cells[column])
    if found.duplicated().any():
        problem = f"is listed twice. Keep one row for each {role}; a cell can hold a list, as in a|b|c."
        raise table.bad_cell(table.cells[column], found.duplicated(), problem)
    return SideTable(table, column, pd.Index(found))


def _id_column(table: Table, role: str, fitted: FittedColumns, id_names: set[str]) -> int:
    names = [normalize_name(name) for name in table.header or ()]
    if not names or (names[0] in id_names and normalize_name(fitted[role]) not in names):
        return 0
    named = named_column(table, role, fitted)
    return next((place for place, name in enumerate(names) if name in id_names), 0) if named is None else named


def _headed_if_need_be(table: Table, role: str, is_known: Callable[[Any], np.ndarray]) -> Table:
    """A header of unusual names must not become an item that could be recommended."""
    first = table.cells[0].fillna("")
    has_digit = first.str.contains(r"\d").to_numpy(bool)
    if has_digit[0] or is_known(first[:1])[0]:
        return table
    if not has_digit[1:].all():
        raise DataError(
            f"{table.origin}, {table.row_name(first.index[0])}: {first.iloc[0][:80]!r} could be a column's name or "
            f"a new {role}. Give the table a header that calls its first column '{role}_id'."
        )
    return replace(table, header=table.cells.iloc[0].fillna("").tolist(), cells=table.cells.iloc[1:])
