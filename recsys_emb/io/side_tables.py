"""Tables of features: one row for each item or user, or the table that `embed` is given."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, option
from recsys_emb.io.cells import (
    is_blank,
    is_gap,
    is_missing_id,
    parse_ids,
)
from recsys_emb.io.column_names import ENDINGS, USUAL_NAMES, ends_with, normalize_name, plain_name
from recsys_emb.io.columns import find_by_ending, find_by_usual_name
from recsys_emb.io.header import is_first_row_header
from recsys_emb.io.id_lists import FittedColumns, find_named_column
from recsys_emb.io.measures import infer_measures, infer_numbers, without_totals
from recsys_emb.io.sources import Source, read_table
from recsys_emb.io.summary import DataSummary
from recsys_emb.io.table import Table

_BARE_ID_NAMES = ("id", "code", "コード")  # in a table of items or users, the ID needs no noun


@dataclass(frozen=True)
class SideTable:
    """A table with one row for each item or user, and the IDs of those rows."""

    table: Table
    id_column: int
    ids: pd.Index
    _parsed: dict[int, pd.Series] = field(default_factory=dict, repr=False)  # by position, so as to warn only once

    def where(self, keep: np.ndarray) -> "SideTable":
        return self if keep.all() else SideTable(self.table.take(np.flatnonzero(keep)), self.id_column, self.ids[keep])

    def names(self) -> pd.Series | None:
        """The column of names, if there is one, indexed by ID. A blank name is empty text."""
        column = find_by_usual_name(self.table, "name", {self.id_column}) if self.table.header else 1
        if column is None or column >= self.table.width:
            return None
        cells = self.table.column(column)
        return pd.Series(cells.astype(str).mask(is_blank(cells), "").to_numpy(), self.ids)

    def features(self) -> pd.DataFrame:
        """Every column but the IDs, indexed by ID."""
        return self._frame(self._positions(), as_text=False)

    def parsed_where_sure(self) -> pd.DataFrame:
        """As `features`, but a column whose numbers have no one sure reading stays as it was written."""
        columns = {}
        for label, position in self._positions().items():
            try:
                columns[label] = self._parse(position)
            except DataError:
                columns[label] = self.table.cells[position]
        return pd.DataFrame(columns, self.table.cells.index).set_axis(self.ids)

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
        cells = self.table.cells
        columns = {label: cells[at] if as_text else self._parse(at) for label, at in positions.items()}
        return pd.DataFrame(columns, cells.index).set_axis(self.ids)

    def _parse(self, position: int) -> pd.Series:
        if position not in self._parsed:
            self._parsed[position] = infer_measures(self.table, infer_numbers(self.table, self.table.cells[position]))
        return self._parsed[position]


def read_side_table(source: Source, role: str, data: DataSummary, known: pd.Index) -> SideTable:
    """Read the table of a `role`, `item` or `user`. `data` and `known` are the interactions' summary and IDs."""
    id_names = set(_BARE_ID_NAMES).union(*USUAL_NAMES[role])
    if isinstance(data.columns.get(role), str):
        id_names.add(normalize_name(data.columns[role]))
    table = read_table(source, id_names, is_log=False)
    if not len(table) or not table.width:
        raise DataError(f"{table.origin} has no rows.")
    if table.header is None and table.is_text:
        first = table.first_row()[0]
        known_ids = [first] if _count_known(pd.Index([first]), known) else []
        has_header = is_first_row_header(table.cells[[0]], are_ids=True, known_ids=known_ids)
        if has_header is None:  # a header of unusual names must not become an item that could be recommended
            raise DataError(
                f"{table.origin}, {table.row_name(0)}: {first[:80]!r} could be a column's name or a new {role}. Give "
                f"the table a header that calls its first column '{role}_id'."
            )
        if has_header:
            table = table.promote_first_row()
    table = without_totals(table)
    column = _find_id_column(table, role, data.columns, id_names)
    if column is None:
        table, column = _first_column_or_index(table, role, known)
    _check_same_id(table, column, role, data, known)
    is_missing = is_missing_id(table.column(column), known)
    if is_missing.any():
        lacks_id = is_missing & ~table.cells.apply(is_gap).all(axis=1)
        if lacks_id.any():
            problem = f"is blank. Give the {role} its ID, or leave the row out."
            raise table.bad_cell(table.column(column), lacks_id, problem)
        table = table.take(np.flatnonzero(~is_missing))
    found = parse_ids(table, table.column(column), known)
    if found.duplicated().any():
        problem = f"is listed twice. Keep one row for each {role}; a cell can hold a list, as in a|b|c."
        raise table.bad_cell(table.column(column), found.duplicated(), problem)
    return SideTable(table, column, pd.Index(found))


def read_features(
    source: Source, names: Collection[str], codes: Collection[str], decimal: str | None = None, **options: Any
) -> pd.DataFrame:
    """Read a table that needs a header, with the `options` of `read_table`.

    Columns that are among `names` get that spelling, and those among `codes` stay text whatever they hold.
    """
    table = replace(read_table(source, names, **options), decimal=decimal)
    if table.header is None and len(table):
        if is_first_row_header(table.cells, are_ids=False, given_names=names) is False:
            raise DataError(
                f"{table.origin}, {table.row_name(0)}: this looks like data, not a header. Put a "
                "row of column names above it or, if it is one, pass --header."
            )
        table = table.promote_first_row()
    if table.cells.empty:
        raise DataError(f"{table.origin} has no rows.")
    table = without_totals(table)
    header = [name or f"x{position}" for position, name in enumerate(table.header or ())]
    absent = {normalize_name(name): name for name in names if name not in header and normalize_name(name)}
    columns = pd.Index([name if name in names else absent.get(normalize_name(name), name) for name in header])
    _check_distinct(table, columns)
    cells = {
        name: table.cells[position] if name in codes else infer_numbers(table, table.cells[position])
        for position, name in enumerate(columns)
    }
    return pd.DataFrame(cells)


def _find_id_column(table: Table, role: str, fitted: FittedColumns, id_names: set[str]) -> int | None:
    names = [plain_name(name) for name in table.header or ()]
    if not names:
        return None
    if names[0] in id_names and normalize_name(fitted.get(role)) not in names:
        return 0
    named = find_named_column(table, role, fitted)
    if named is None:
        named = next((position for position, name in enumerate(names) if name in id_names), None)
    return find_by_ending(table, role, (), lambda at: table.column(at).is_unique) if named is None else named


def _first_column_or_index(table: Table, role: str, known: pd.Index) -> tuple[Table, int]:
    """Where no name shows the IDs, they are in the first column, unless pandas' index has more of the known ones."""
    if table.labels is None:
        return table, 0
    first = table.column(0)
    in_first = 0 if first.astype(str).duplicated().any() else _count_known(pd.Index(first.astype(str)), known)
    in_index = _count_known(table.labels.astype(str), known)
    if not in_index or in_first > in_index or first.astype(str).tolist() == table.labels.astype(str).tolist():
        return table, 0
    if in_first:
        raise DataError(
            f"{table.origin}: its index and {table.label(0)} could each hold the IDs. Call the right one '{role}_id'."
        )
    if table.header and table.labels.name in table.header:  # Parquet holds it as a column
        return table, table.header.index(table.labels.name)
    return table.with_column(f"{role}_id", table.labels), table.width


def _count_known(text: pd.Index, known: pd.Index) -> int:
    found = ids.match_zeros(ids.normalize(text.dropna()), known)
    return int(found.astype(str).isin(known.astype(str)).sum())


def _check_same_id(table: Table, column: int, role: str, data: DataSummary, known: pd.Index) -> None:
    """Refuse a table whose IDs are those of another column of the log, as Amazon's `parent_asin` is beside `asin`."""
    name = table.header[column] if table.header else ""
    if name not in data.unused or not ends_with(name, ENDINGS[role][0]):
        return
    if _count_known(pd.Index(table.column(column).astype(str)), known) < min(len(table), len(known)):
        raise DataError(
            f"{table.origin} goes by {name!r}, but the {role}s in the data are its {data.columns.get(role)!r}. To join "
            f"them by {name!r}, which both have, fit with {option(role)} set to that."
        )


def _check_distinct(table: Table, names: pd.Index) -> None:
    if names.has_duplicates:
        raise DataError(f"{table.origin} has more than one column {names[names.duplicated()][0]!r}. Rename one.")
