"""Lists of items or users, and of (user, item) pairs, ranked or not."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.cells import is_blank, parse_numbers
from recsys_emb.io.columns import by_usual_name
from recsys_emb.io.frames import is_frame
from recsys_emb.io.header import normalize_name
from recsys_emb.io.table import Source, Table, read_table
from recsys_emb.io.times import parse_event_times

FittedColumns = Mapping[str, str | int]  # what the interactions called each role
Known = Mapping[str, pd.Index]  # the fitted IDs of each role
_PLAIN: FittedColumns = {"user": "user_id", "item": "item_id"}


def read_pairs_at_times(
    source: Source, fitted: FittedColumns, known: Known, time_format: str | None, time_style: str | None
) -> pd.DataFrame:
    """As `read_pairs`, with a `timestamp` if the fitted data had times and the table has too. A blank one is NaT."""
    table = _read(source, fitted)
    pairs = _pairs(table, fitted, known)
    if "time" not in fitted:
        return pairs
    by_position = fitted["time"] if isinstance(fitted["time"], int) else 3
    column = named_column(table, "time", fitted) if table.header else by_position
    if column is None or column >= table.width or (blank := is_blank(table.cells[column])).all():
        return pairs
    return pairs.assign(timestamp=parse_event_times(table, table.cells[column][~blank], time_format, time_style).values)


def read_pairs(source: Source, fitted: FittedColumns, known: Known) -> pd.DataFrame:
    """`user_id` and `item_id` for every row, blank or not: the columns so named, or else the first two."""
    return _pairs(_read(source, fitted), fitted, known)


def read_truth(source: Source) -> pd.DataFrame:
    """`user_id` and `item_id`, none of them blank."""
    return _whole_pairs(_read(source, _PLAIN))


def read_lists(source: Source) -> pd.DataFrame:
    """`user_id` and `item_id`, best first: by `rank` if there is one, else by `score`, else as they stand."""
    table = _read(source, _PLAIN)
    pairs, names = _whole_pairs(table), [normalize_name(name) for name in table.header or ()]
    keys = []
    for name, sign in (("rank", 1), ("score", -1)):
        if name in names and len(pairs):
            cells = _filled(table, table.cells[names.index(name)])
            keys.append(sign * parse_numbers(table, cells, "Mend it, or leave the row out.").to_numpy())
    return pairs.iloc[np.lexsort(keys[::-1])] if keys else pairs


def read_ids(source: Source, role: str, fitted: FittedColumns, known: pd.Index) -> pd.Series:
    """The `item` or `user` column of a table, or else its first. `known` are the fitted IDs of that role."""
    table = _read_list(source, fitted, known)
    if role == "user" and table.header and table.width > 1 and named_column(table, role, fitted) is None:
        raise DataError(f"{table.origin} has no column that is plainly of users. Call it 'user_id'.")
    return _ids(table, role, fitted, known)


def read_items_or_pairs(source: Source, fitted: FittedColumns, known: Known) -> pd.Series | pd.DataFrame:
    """Items, if the table has one column, or starts with its item column and names no user; else pairs."""
    table = _read_list(source, fitted, known["item"])
    if table.width < 2 or (named_column(table, "item", fitted) == 0 and named_column(table, "user", fitted) is None):
        return _ids(table, "item", fitted, known["item"])
    return _pairs(table, fitted, known)


def _read(source: Source, fitted: FittedColumns, spaces: bool = True) -> Table:
    return read_table(source, [name for name in fitted.values() if isinstance(name, str)], spaces=spaces)


def _read_list(source: Source, fitted: FittedColumns, known: pd.Index) -> Table:
    """Where IDs hold spaces, a line such as `Green tea` is one of them and not two cells."""
    spaces = is_frame(source) or ids.is_integer(known) or not known.str.contains(" ").any()
    return _read(source, fitted, spaces)


def _ids(table: Table, role: str, fitted: FittedColumns, known: pd.Index) -> pd.Series:
    cells = table.cells.get(named_column(table, role, fitted) or 0, ids.as_column([]))
    cells = cells[~is_blank(cells)]
    if table.is_text and table.width == 1 and table.header and table.header[0] in known:
        return ids.as_column([*table.header, *cells])  # what looked like a header is the first ID
    return ids.in_form_of(cells, known)


def named_column(table: Table, role: str, fitted: FittedColumns) -> int | None:
    """The one that is called what the fitted data called this role, or else has a usual name for it."""
    for name in (fitted[role], f"{role}_id"):
        if table.header and name in table.header:
            return table.header.index(str(name))
    return by_usual_name(table, role, set())


def _pair_columns(table: Table, fitted: FittedColumns) -> dict[str, pd.Series]:
    user, item = named_column(table, "user", fitted), named_column(table, "item", fitted)
    if user is None and item is None and table.width >= 2:
        user, item = 0, 1
    if user is None or item is None:
        raise DataError(f"{table.origin} must hold (user, item) pairs. Call two columns 'user_id' and 'item_id'.")
    return {"user_id": table.cells[user], "item_id": table.cells[item]}


def _pairs(table: Table, fitted: FittedColumns, known: Known) -> pd.DataFrame:
    columns = _pair_columns(table, fitted).items()
    found = {name: ids.in_form_of(cells, known[name.removesuffix("_id")]) for name, cells in columns}
    return pd.DataFrame(found).set_axis(table.cells.index)


def _whole_pairs(table: Table) -> pd.DataFrame:
    return pd.DataFrame({name: _filled(table, cells) for name, cells in _pair_columns(table, _PLAIN).items()})


def _filled(table: Table, cells: pd.Series) -> pd.Series:
    if is_blank(cells).any():
        raise table.bad_cell(cells, is_blank(cells), "is blank or NaN. Mend it, or leave the row out.")
    return cells
