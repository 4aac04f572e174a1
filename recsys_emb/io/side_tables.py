"""Tables of features: one row for each item or user, or the table that `embed` is given."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.cells import NUMBER, factorize_text, is_blank, parse_ids, parse_numbers
from recsys_emb.io.columns import find_by_usual_name
from recsys_emb.io.header import USUAL_NAMES, is_first_row_header, normalize_name
from recsys_emb.io.id_lists import FittedColumns, find_named_column
from recsys_emb.io.table import Source, Table, read_table
from recsys_emb.io.times import parse_times

_BARE_ID_NAMES = ("id", "code", "コード")  # in a table of items or users, the ID needs no noun
_DATE = (
    r"(\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4}"
    r"|\d\d?/\d\d?/\d\d)([ T]?\d\d?[:時].*)?"
)
_WITH_UNIT = rf"^(?P<before>[$¥€£\\]?) ?(?P<number>{NUMBER}) ?(?P<after>[^\d\s|]{{0,4}})$"  # \ is Shift-JIS's ¥
# These count only among numbers: as text, NA may be Namibia.
_GAPS = ("na", "n/a", "nan", "null", "none", "-", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
_INFINITIES = {name: float(name) for name in ("inf", "-inf", "infinity", "-infinity")}
_CODE = r"0\d+|\d{16,}"  # a number would lose its zeros, or its last digits
_NEARLY_ALL = 0.9  # if this share of a column's values are numbers, the rest get a warning


@dataclass(frozen=True)
class SideTable:
    """A table with one row for each item or user, and the IDs of those rows."""

    table: Table
    id_column: int
    ids: pd.Index

    def names(self) -> pd.Series | None:
        """The column of names, if there is one, indexed by ID. A blank name is empty text."""
        column = find_by_usual_name(self.table, "name", {self.id_column}) if self.table.header else 1
        if column is None or column >= self.table.width:
            return None
        cells = self.table.cells[column]
        return pd.Series(cells.astype(str).mask(is_blank(cells), "").to_numpy(), self.ids)

    def features(self) -> pd.DataFrame:
        """Every column but the IDs, indexed by ID."""
        return self._frame(self._positions(), as_text=False)

    def columns(self, labels: Sequence[str], as_text: bool) -> pd.DataFrame | None:
        """The columns to which `features` gave these `labels` in an earlier table; None if any is missing.

        A few rows of text may look like numbers, so `as_text` leaves them as they are.
        """
        exact = self._positions()
        by_spelling = {normalize_name(label): position for label, position in exact.items() if normalize_name(label)}
        positions = {label: exact.get(label, by_spelling.get(normalize_name(label), -1)) for label in labels}
        return None if -1 in positions.values() else self._frame(positions, as_text)

    def _positions(self) -> dict[str, int]:
        """The position of each column but the IDs, by its label."""
        header = self.table.header or [""] * self.table.width
        positions = [position for position in range(len(header)) if position != self.id_column]
        labels = [header[position] or f"column {position}" for position in positions]
        _check_distinct(self.table, pd.Index(labels))
        return dict(zip(labels, positions, strict=True))

    def _frame(self, positions: Mapping[str, int], as_text: bool) -> pd.DataFrame:
        table = self.table
        columns = {label: table.cells[position] for label, position in positions.items()}
        if not as_text:
            columns = {label: _infer_measures(table, _infer_numbers(table, cells)) for label, cells in columns.items()}
        return pd.DataFrame(columns, table.cells.index).set_axis(self.ids)


def read_side_table(
    source: Source, role: str, fitted: FittedColumns, is_known: Callable[[pd.Series], np.ndarray]
) -> SideTable:
    """Read the table of a `role`, `item` or `user`. `is_known` says which IDs occur in the interactions."""
    id_names = set(_BARE_ID_NAMES).union(*USUAL_NAMES[role])
    if isinstance(fitted[role], str):
        id_names.add(normalize_name(fitted[role]))
    if isinstance(source, pd.DataFrame):
        index_name = normalize_name(source.index.name)
        if index_name in id_names and index_name not in map(normalize_name, source):
            source = source.reset_index()
    table = read_table(source, id_names)
    if table.cells.empty:
        raise DataError(f"{table.origin} has no rows.")
    if table.header is None and table.is_text:
        first = table.cells[0].iloc[:1].fillna("")
        has_header = is_first_row_header(table.cells[[0]], are_ids=True, known_ids=first[is_known(first)].tolist())
        if has_header is None:  # a header of unusual names must not become an item that could be recommended
            raise DataError(
                f"{table.origin}, {table.row_name(first.index[0])}: {first.iloc[0][:80]!r} could be a column's name or "
                f"a new {role}. Give the table a header that calls its first column '{role}_id'."
            )
        if has_header:
            table = table.promote_first_row()
    column = _find_id_column(table, role, fitted, id_names)
    blank = is_blank(table.cells[column])
    if blank.any():
        lacks_id = blank & ~table.cells.apply(is_blank).all(axis=1)
        if lacks_id.any():
            problem = f"is blank. Give the {role} its ID, or leave the row out."
            raise table.bad_cell(table.cells[column], lacks_id, problem)
        table = replace(table, cells=table.cells[~blank])
    found = parse_ids(table, table.cells[column])
    if found.duplicated().any():
        problem = f"is listed twice. Keep one row for each {role}; a cell can hold a list, as in a|b|c."
        raise table.bad_cell(table.cells[column], found.duplicated(), problem)
    return SideTable(table, column, pd.Index(found))


def read_features(source: Source, names: Collection[str], codes: Collection[str], **options: Any) -> pd.DataFrame:
    """Read a table that needs a header, with the `options` of `read_table`.

    Columns that are among `names` get that spelling, and those among `codes` stay text whatever they hold.
    """
    table = read_table(source, names, **options)
    if table.header is None and len(table.cells):
        if is_first_row_header(table.cells, are_ids=False, given_names=names) is False:
            raise DataError(
                f"{table.origin}, {table.row_name(table.cells.index[0])}: this looks like data, not a header. Put a "
                "row of column names above it or, if it is one, pass --header."
            )
        table = table.promote_first_row()
    if table.cells.empty:
        raise DataError(f"{table.origin} has no rows.")
    header = [name or f"x{position}" for position, name in enumerate(table.header or ())]
    absent = {normalize_name(name): name for name in names if name not in header and normalize_name(name)}
    columns = pd.Index([name if name in names else absent.get(normalize_name(name), name) for name in header])
    _check_distinct(table, columns)
    cells = {
        name: table.cells[position] if name in codes else _infer_numbers(table, table.cells[position])
        for position, name in enumerate(columns)
    }
    return pd.DataFrame(cells).reset_index(drop=True)


def _find_id_column(table: Table, role: str, fitted: FittedColumns, id_names: set[str]) -> int:
    names = [normalize_name(name) for name in table.header or ()]
    if not names or (names[0] in id_names and normalize_name(fitted[role]) not in names):
        return 0
    named = find_named_column(table, role, fitted)
    if named is not None:
        return named
    return next((position for position, name in enumerate(names) if name in id_names), 0)


def _check_distinct(table: Table, names: pd.Index) -> None:
    if names.has_duplicates:
        raise DataError(f"{table.origin} has more than one column {names[names.duplicated()][0]!r}. Rename one.")


def _infer_numbers(table: Table, cells: pd.Series) -> pd.Series:
    """A text file's column as numbers, if that is what it holds."""
    if not table.is_text:
        return cells
    filled = cells.dropna()
    codes, text = factorize_text(filled)
    is_number = text.str.fullmatch(NUMBER)
    if text.str.fullmatch(_CODE).any() or (len(text) and not is_number.any()):
        return cells
    lowered = text.str.lower()
    is_text = ~is_number & ~lowered.isin([*_GAPS, *_INFINITIES])
    if is_text.any():
        if is_number.mean() > _NEARLY_ALL:
            stray = pd.Series(is_text.to_numpy(bool)[codes], filled.index)
            warnings.warn(str(table.bad_cell(filled, stray, "is not a number, so the column is text.")), stacklevel=1)
        return cells
    infinities = pd.Series(lowered.map(_INFINITIES).to_numpy(float)[codes], filled.index).dropna()
    numbers = parse_numbers(table, filled[is_number.to_numpy(bool)[codes]], "Mend it, or leave it blank.")
    numbers = numbers.reindex(cells.index).fillna(infinities)
    is_whole = len(filled) and infinities.empty and ids.is_integer(ids.as_integers_if_plain(pd.Index(text[is_number])))
    return numbers.astype("Int64") if is_whole else numbers


def _infer_measures(table: Table, cells: pd.Series) -> pd.Series:
    """A column of text as dates if every filled cell is one, or as numbers if all have the same unit."""
    if pd.api.types.infer_dtype(cells) != "string" or is_blank(cells).all():
        return cells
    filled = cells[~is_blank(cells)]
    codes, text = factorize_text(filled)
    try:
        if text.str.fullmatch(_DATE).all():
            return parse_times(table, filled, None).values.reindex(cells.index)
        if text.str.fullmatch(_WITH_UNIT).all():
            pieces = text.str.extract(_WITH_UNIT).fillna("")
            units = set(pieces["before"] + pieces["after"])
            if len(units) == 1 and units != {""}:
                numbers = pd.Series(pieces["number"].to_numpy()[codes], filled.index, name=cells.name)
                return parse_numbers(table, numbers, "").reindex(cells.index)
    except DataError:
        warnings.warn(
            f"{table.origin}, {table.label(cells.name)}: cells such as {text.iloc[0]!r} have no one sure reading, so "
            "the column is text. Write dates as 2024-03-04, and numbers with no thousands separator.",
            stacklevel=1,
        )
    return cells
