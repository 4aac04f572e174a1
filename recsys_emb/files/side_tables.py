"""A table with one row for each item, or for each user: IDs, names and features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError
from recsys_emb.files.columns import by_usual_name
from recsys_emb.files.feature_tables import typed
from recsys_emb.files.id_columns import is_blank, parse_ids
from recsys_emb.files.id_lists import FittedColumns, named_column
from recsys_emb.files.measures import as_measure
from recsys_emb.files.tables import Source, Table, read_table
from recsys_emb.files.vocabulary import USUAL_NAMES, spelling

_BARE_NAMES = ("id", "code", "コード")  # in such a table, the ID needs no noun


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
        by_spelling = {spelling(label): place for place, label in own.items() if spelling(label)}
        exact = {label: place for place, label in own.items()}
        places = {label: exact.get(label, by_spelling.get(spelling(label), -1)) for label in labels}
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
            columns = {label: as_measure(table, typed(table, cells)) for label, cells in columns.items()}
        return pd.DataFrame(columns, table.cells.index).set_axis(self.ids)


def read_side_table(
    source: Source, role: str, fitted: FittedColumns, is_known: Callable[[Any], np.ndarray]
) -> SideTable:
    """`role` is `item` or `user`, and `is_known` says which IDs occur in the interactions."""
    id_names = {spelling(fitted[role])} if isinstance(fitted[role], str) else set()
    id_names = id_names.union(_BARE_NAMES, *USUAL_NAMES[role])
    if isinstance(source, pd.DataFrame) and spelling(source.index.name) in id_names - set(map(spelling, source)):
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
    names = [spelling(name) for name in table.header or ()]
    if not names or (names[0] in id_names and spelling(fitted[role]) not in names):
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
