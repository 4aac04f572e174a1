"""Lists of items or users, and of (user, item) pairs, ranked or not."""

from collections.abc import Container, Mapping
from functools import partial

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.cells import is_blank, is_missing_id, parse_ids, parse_numbers
from recsys_emb.io.column_names import normalize_name
from recsys_emb.io.columns import ROLE_COLUMNS, find_by_usual_name
from recsys_emb.io.event_times import parse_event_times
from recsys_emb.io.frames import is_frame
from recsys_emb.io.sources import Source, read_table
from recsys_emb.io.table import Table

FittedColumns = Mapping[str, str | int]  # what the fitted interactions called each role
KnownIds = Mapping[str, pd.Index]  # the fitted IDs of each role
_PAIR_COLUMNS = {role: ROLE_COLUMNS[role] for role in ids.ID_ROLES}


def read_pairs_at_times(
    source: Source, fitted: FittedColumns, known: KnownIds, time_format: str | None, time_style: str | None
) -> pd.DataFrame:
    """As `read_pairs`, with a `timestamp` if the fitted data had times and the table has too. A blank one is NaT."""
    table = _read(source, fitted)
    pairs = _pairs(table, fitted, known)
    if "time" not in fitted:
        return pairs
    by_position = fitted["time"] if isinstance(fitted["time"], int) else 3
    column = find_named_column(table, "time", fitted) if table.header else by_position
    if column is None or column >= table.width:
        return pairs
    return pairs.assign(timestamp=parse_event_times(table, table.column(column), time_format, time_style).values)


def read_pairs(source: Source, fitted: FittedColumns, known: KnownIds) -> pd.DataFrame:
    """Read `user_id` and `item_id` for every row, blank or not: the columns so named, or else the first two."""
    return _pairs(_read(source, fitted), fitted, known)


def read_truth(source: Source) -> pd.DataFrame:
    """Read `user_id` and `item_id`, none of them blank."""
    return _pairs_without_blanks(_read(source, _PAIR_COLUMNS))


def read_lists(source: Source) -> pd.DataFrame:
    """Read `user_id` and `item_id`, best first: by `rank` if there is one, else by `score`, else as they stand."""
    table = _read(source, _PAIR_COLUMNS)
    pairs = _pairs_without_blanks(table)
    names = [normalize_name(name) for name in table.header or ()]
    keys = []
    for name, sign in (("rank", 1), ("score", -1)):
        if name in names and len(pairs):
            cells = _refuse_blanks(table, table.column(names.index(name)))
            keys.append(sign * parse_numbers(table, cells, "Mend it, or leave the row out.").to_numpy())
    return pairs.iloc[np.lexsort(keys[::-1])] if keys else pairs


def read_ids(source: Source, role: str, fitted: FittedColumns, known: pd.Index) -> pd.Series:
    """Read the `item` or `user` column of a table, or else its first. `known` are the fitted IDs of that role."""
    table = _read_list(source, fitted, known)
    if role == "user" and table.header and table.width > 1 and find_named_column(table, role, fitted) is None:
        raise DataError(f"{table.origin} has no column that is plainly of users. Call it 'user_id'.")
    return _ids(table, role, fitted, known)


def read_items_or_pairs(source: Source, fitted: FittedColumns, known: KnownIds) -> pd.Series | pd.DataFrame:
    """Read items, if the table has one column, or starts with its item column and names no user; else pairs."""
    table = _read_list(source, fitted, known["item"])
    column_of = partial(find_named_column, table, fitted=fitted)
    if table.width < 2 or (column_of("item") == 0 and column_of("user") is None):
        return _ids(table, "item", fitted, known["item"])
    return _pairs(table, fitted, known)


def find_named_column(table: Table, role: str, fitted: FittedColumns) -> int | None:
    """The column that is called what the fitted data called this role, or else has a usual name for it."""
    for name in (fitted[role], f"{role}_id"):
        if table.header and name in table.header:
            return table.header.index(str(name))
    return find_by_usual_name(table, role, set())


def _read(source: Source, fitted: FittedColumns, allow_space: bool = True, known_ids: Container[str] = ()) -> Table:
    names = [name for name in fitted.values() if isinstance(name, str)]
    return read_table(source, names, allow_space=allow_space, known_ids=known_ids)


def _read_list(source: Source, fitted: FittedColumns, known: pd.Index) -> Table:
    # Where IDs hold spaces, a line such as `Green tea` is one of them and not two cells.
    allow_space = is_frame(source) or ids.is_integer(known) or not known.str.contains(" ").any()
    return _read(source, fitted, allow_space, known)


def _ids(table: Table, role: str, fitted: FittedColumns, known: pd.Index) -> pd.Series:
    if not len(table):
        return ids.as_column([])
    cells = table.column(find_named_column(table, role, fitted) or 0)
    return parse_ids(table, cells[~is_missing_id(cells, known)], known)


def _pair_columns(table: Table, fitted: FittedColumns) -> dict[str, pd.Series]:
    user, item = find_named_column(table, "user", fitted), find_named_column(table, "item", fitted)
    if user is None and item is None and table.width >= 2:
        user, item = 0, 1
    if user is None or item is None:
        raise DataError(f"{table.origin} must hold (user, item) pairs. Call two columns 'user_id' and 'item_id'.")
    return {"user": table.column(user), "item": table.column(item)}


def _pairs(table: Table, fitted: FittedColumns, known: KnownIds) -> pd.DataFrame:
    pairs = {}
    for role, cells in _pair_columns(table, fitted).items():
        is_missing = is_missing_id(cells, known[role])
        found = parse_ids(table, cells[~is_missing], known[role])
        pairs[f"{role}_id"] = found.astype(object).reindex(cells.index) if is_missing.any() else found
    return pd.DataFrame(pairs)


def _pairs_without_blanks(table: Table) -> pd.DataFrame:
    columns = _pair_columns(table, _PAIR_COLUMNS).items()
    return pd.DataFrame({f"{role}_id": parse_ids(table, _refuse_blanks(table, cells)) for role, cells in columns})


def _refuse_blanks(table: Table, cells: pd.Series) -> pd.Series:
    if is_blank(cells).any():
        raise table.bad_cell(cells, is_blank(cells), "is blank or NaN. Mend it, or leave the row out.")
    return cells
