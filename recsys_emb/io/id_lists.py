"""Lists of items or users, and of (user, item) pairs, ranked or not."""

from collections.abc import Container, Mapping

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.cells import factorize_text, is_blank, is_missing_id, parse_ids, parse_numbers
from recsys_emb.io.column_names import normalize_name
from recsys_emb.io.columns import MAX_INSPECTED, ROLE_COLUMNS, find_by_usual_name
from recsys_emb.io.event_times import parse_event_times
from recsys_emb.io.frames import is_frame
from recsys_emb.io.sources import Source, read_table
from recsys_emb.io.table import Table

FittedColumns = Mapping[str, str | int]  # what the fitted interactions called each role
KnownIds = Mapping[str, pd.Index]  # the fitted IDs of each role
MIN_SWAPPED, MIN_SWAPPED_NAMED = 10, 30  # distinct users, and items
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


def read_ids_or_pairs(
    source: Source, role: str, fitted: FittedColumns, known: KnownIds, prefers_pairs: bool = False
) -> pd.Series | pd.DataFrame:
    """Read a list of the `item`s or `user`s of a table or, if it has both, its pairs.

    Columns without names go by which IDs they hold. If those could be either, that is an error unless `prefers_pairs`.
    """
    table, other = _read_list(source, fitted, known[role]), "user" if role == "item" else "item"
    if not len(table):
        return ids.as_column([])
    own, paired = (find_named_column(table, name, fitted) for name in (role, other))
    if table.width > 1 and paired is not None:
        return _pairs(table, fitted, known)
    if paired is not None:
        raise DataError(f"{table.origin} lists {other}s, where {role}s or (user, item) pairs are needed.")
    if own is None and table.width > 1 and _are_unnamed_pairs(table, role, known, prefers_pairs):
        return _pairs(table, fitted, known)
    if own is None:
        _check_first_column(table, role, known[role])
    # Small integers, such as a count in stock, pass for IDs. But then no row of the list comes twice.
    elif table.column(own).dropna().duplicated().any() or not ids.is_integer(known[other]):
        others = (position for position in range(min(table.width, MAX_INSPECTED)) if position != own)
        if any(_holds(table, position, known[other]) for position in others):
            raise _list_or_pairs_error(table, role)
    cells = table.column(own or 0)
    return parse_ids(table, cells[~is_missing_id(cells, known[role])], known[role])


def _are_unnamed_pairs(table: Table, role: str, known: KnownIds, prefers_pairs: bool) -> bool:
    if _needs_name(table, role) or not _holds(table, 1, known["item"]):
        return False
    if not _holds(table, 0, known["user"]):  # though they may be users whom the model does not know
        return prefers_pairs and not _holds(table, 0, known["item"])
    may_be_list = _holds(table, 0, known["item"]) if role == "item" else ids.is_integer(known["item"])
    if may_be_list and not prefers_pairs and not table.column(0).duplicated().any():
        raise _list_or_pairs_error(table, role)
    return True


def _check_first_column(table: Table, role: str, known: pd.Index) -> None:
    """With no name to go by, a list is the first column. It must not be a mask, row numbers, or one ID of several."""
    if len(table) == 1 and table.width > 1 and table.header is None and _holds(table, 1, known):
        raise DataError(f"{table.origin} has one line of several IDs. Give each a line of its own.")
    is_foreign = (table.header is not None or table.width > 1) and _known_share(table.column(0), known) == 0
    if _needs_name(table, role) or (is_foreign and role == "item"):
        raise DataError(f"{table.origin} has no column that is plainly of {role}s. Call it '{role}_id'.")


def check_not_swapped(pairs: pd.DataFrame, known: KnownIds, origin: str, is_named: bool) -> None:
    """Refuse pairs whose users are the model's items, and whose items are its users."""
    users, items = pairs["user_id"], pairs["item_id"]
    # Integers may be both by chance, so there it takes many of them, and more where the columns have names.
    are_integers = all(map(ids.is_integer, known.values()))
    fewest = MIN_SWAPPED_NAMED if is_named else MIN_SWAPPED
    if len(pairs) < (fewest if are_integers else 1) or (
        are_integers and min(users.nunique(), items.nunique()) < fewest
    ):
        return
    # `_known_share` rewrites every known ID, so a plain comparison goes first. It rules out nearly all tables.
    if known["item"].astype(str).isin(users.drop_duplicates().astype(str)).sum() < users.nunique() / 2:
        return
    if _known_share(users, known["item"]) <= 0.9 or _known_share(items, known["user"]) <= 0.9:
        return
    if min(_known_share(users, known["user"]), _known_share(items, known["item"])) < 0.5:
        raise DataError(f"{origin} has the model's items for its users, and its users for its items. Swap the columns.")


def find_named_column(table: Table, role: str, fitted: FittedColumns) -> int | None:
    """The column that is called what the fitted data called this role, or else has a usual name for it."""
    for name in (fitted.get(role), f"{role}_id"):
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


def _needs_name(table: Table, role: str) -> bool:
    """Whether the first of several columns is an unsafe guess: for users, who may be erased, or if it is an index."""
    return table.header is not None and table.width > 1 and (role == "user" or not table.header[0])


def _holds(table: Table, position: int, known: pd.Index) -> bool:
    return _known_share(table.head(position), known) >= 0.5


def _known_share(cells: pd.Series, known: pd.Index) -> float:
    """The share of the distinct cells that are among these IDs, whatever their leading zeros."""
    if ids.is_integer(cells) and ids.is_integer(known):
        found = pd.Index(cells.unique()).isin(known)
    else:
        text = ids.without_zeros(ids.normalize(pd.Index(factorize_text(cells.dropna())[1], dtype=str)))
        found = text.isin(ids.without_zeros(known.astype(str)))
    return float(found.mean()) if len(found) else 0.0


def _list_or_pairs_error(table: Table, role: str) -> DataError:
    return DataError(
        f"{table.origin} could list {role}s, or (user, item) pairs. For pairs, call two columns 'user_id' and "
        f"'item_id'. For a list, keep only the column of {role}s."
    )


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
    frame = pd.DataFrame(pairs)
    check_not_swapped(frame, known, table.origin, is_named=find_named_column(table, "user", fitted) is not None)
    return frame


def _pairs_without_blanks(table: Table) -> pd.DataFrame:
    columns = _pair_columns(table, _PAIR_COLUMNS).items()
    return pd.DataFrame({f"{role}_id": parse_ids(table, _refuse_blanks(table, cells)) for role, cells in columns})


def _refuse_blanks(table: Table, cells: pd.Series) -> pd.Series:
    if is_blank(cells).any():
        raise table.bad_cell(cells, is_blank(cells), "is blank or NaN. Mend it, or leave the row out.")
    return cells
