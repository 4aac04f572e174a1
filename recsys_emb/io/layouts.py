"""Baskets, lists and wide matrices, turned into a row for each event."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, option
from recsys_emb.io.cells import is_blank, is_gap, parse_numbers
from recsys_emb.io.column_names import ALL_USUAL_NAMES, USUAL_NAMES, plain_name
from recsys_emb.io.feedback import find_rating_outliers, find_unrated, parse_opinions
from recsys_emb.io.frames import reader_of
from recsys_emb.io.table import Medium, Table

LAYOUTS = ("rows", "baskets", "lists", "wide")
LAYOUT_REMEDY = (
    f"If a row holds many items, name the {option('layout')}: 'baskets' for items alone, 'lists' for a user and then "
    "items, or 'wide' for a matrix of users by items."
)
_USER_NAMES = set[str]().union(*USUAL_NAMES["user"])
_ID_NAMES = {"", "id", "index", "name", "unnamed0", "rowlabels", "行ラベル"}  # of a first column
_LIST_NAMES = ALL_USUAL_NAMES | {"id", "basket", "order", "transaction", "history", "sequence", "session"}
_TOTAL_NAMES = {"total", "grandtotal", "sum", "all", "合計", "総計", "計"}  # of a pivot table's last row and column
_INNER_SEPARATORS = ("|", ";", ",", "、", " ")


def holds_lists(cells: pd.Series) -> bool:
    first = next(iter(cells.dropna()), None) if cells.dtype == object else None
    return isinstance(first, list | tuple | np.ndarray)


def explode_lists(table: Table, item: int) -> Table:
    """A row for each entry of the lists in the `item` column. Other columns of lists as long go along with it."""
    lengths = _lengths(table.column(item))
    rows = np.repeat(np.arange(len(table)), lengths.clip(lower=1))
    repeated = table.take(rows)

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        columns = repeated.read(positions, count)
        for number, position in enumerate(positions):
            if holds_lists(columns[number]) and _lengths(table.column(position)).equals(lengths):
                columns[number] = table.column(position).explode(ignore_index=True).iloc[:count]
        return columns

    return replace(repeated, read=read)


def _lengths(cells: pd.Series) -> pd.Series:
    return cells.map(lambda cell: len(cell) if pd.api.types.is_list_like(cell) else 0)


def from_lists(table: Table, has_users: bool, header: bool | None, first_user: int) -> Table:
    """The (user, item) pairs of baskets, or of lists that start with their user. Others count from `first_user`."""
    if table.is_text:
        table = _without_header(_without_notes(table), header)
    named = _find_named_user(table)
    users = None if named is None else table.column(named)
    if users is None and has_users and table.labels is not None and table.labels.name:
        users = pd.Series(table.labels)
    columns = [table.column(position) for position in range(table.width) if position != named]
    starts_with_user = has_users and users is None
    if lists := [cells for cells in columns[starts_with_user:] if holds_lists(cells)]:  # the others say something else
        columns = [*columns[:starts_with_user], lists[0]]
    cells = pd.concat([column.explode().astype(object) for column in columns]).sort_index(kind="stable")
    is_first = ~cells.index.duplicated()
    firsts, rest = cells[is_first], cells[~is_first & ~is_blank(cells)]
    if _are_counts(firsts, rest):
        cells = rest
    elif starts_with_user:
        users, cells = firsts, rest
    if users is None or not has_users:
        users = pd.Series(np.arange(len(table)) + first_user)
    items = _split_single_cells(cells[~is_blank(cells)])
    return _from_events(table, items.index.to_numpy(), {"user": users[items.index], "item": items})


def _find_named_user(table: Table) -> int | None:
    names = [plain_name(name) for name in table.header or ()]
    return next((at for at, name in enumerate(names) if name in _USER_NAMES or (at == 0 and name in _ID_NAMES)), None)


def _without_notes(table: Table) -> Table:
    """Drop comments and Excel's `sep=` from the top. A title cannot be told from a basket of one item."""
    is_note = table.column(0).map(lambda row: row[0].startswith(("# ", "sep="))).to_numpy(bool)
    return table.take(np.flatnonzero(~np.logical_and.accumulate(is_note)))


def _without_header(table: Table, header: bool | None) -> Table:
    """Drop a first row of names such as `item1,item2`, which occur nowhere else, and any copies of it."""
    rows = table.column(0)
    if header is False or rows.empty:
        return table
    names = set(filter(None, rows[0]))
    is_copy = rows.map(rows[0].__eq__).to_numpy(bool)
    stems = (re.sub(r"s?\d*$", "", plain_name(name)) for name in names)
    is_named = all(stem in _LIST_NAMES for stem in stems) or (plain_name(rows[0][0]) in USUAL_NAMES["user"][0])
    if header or (is_named and len(rows) > 1 and all(map(names.isdisjoint, rows[~is_copy]))):
        return table.take(np.flatnonzero(~is_copy))
    return table


def _are_counts(firsts: pd.Series, rest: pd.Series) -> bool:
    """Whether each row starts with the number of its other cells, as CiteULike's and Jester's do."""
    counts = np.bincount(rest.index, minlength=len(firsts))
    return len(firsts) > 2 and bool((pd.to_numeric(firsts, errors="coerce").to_numpy(np.float64) == counts).all())


def _split_single_cells(items: pd.Series) -> pd.Series:
    """Where no row has more than one cell of items, that cell is the list, as in `tea|pot` or `[1, 2]`."""
    if items.index.has_duplicates or pd.api.types.infer_dtype(items) != "string":
        return items
    text = items.str.replace(r"^[\[{](.*)[\]}]$", r"\1", regex=True)
    sep = next((sep for sep in _INNER_SEPARATORS if text.str.contains(sep, regex=False).any()), _INNER_SEPARATORS[0])
    items = text.str.split(sep, regex=False).explode().str.strip().str.replace(r"^['\"](.*)['\"]$", r"\1", regex=True)
    return items[items != ""]


def from_wide(table: Table, header: bool | None, unrated: float | None, first_user: int) -> Table:
    """The user, item and value of each cell of a matrix that is not empty."""
    if table.header is None and table.is_text and header is None and _are_item_ids(table.first_row()):
        table = table.promote_first_row()
    while table.is_text and table.header and table.width > 2 and len(table) and len({*table.header[1:], ""}) <= 2:
        table = table.promote_first_row()  # a pivot table names its values above the row of items
    positions = list(range(table.width))
    user = _find_user_column(table)
    if user is not None:
        positions.remove(user)
    for end in {*positions[:1], *positions[-1:]}:
        if table.header and plain_name(table.header[end]) in _TOTAL_NAMES:
            positions.remove(end)
    row_names = table.labels if user is None else table.column(user).array
    if row_names is not None and len(table) and plain_name(str(row_names[-1])) in _TOTAL_NAMES:
        table = table.take(np.arange(len(table) - 1))
    if not positions or not len(table):
        raise DataError(f"{table.origin} has no cells of users by items.")
    columns = [_parse_values(table, table.cells[position]) for position in positions]
    matrix = np.column_stack(columns)
    if user is None and _are_counts(pd.Series(matrix[:, 0]), _filled_cells(matrix[:, 1:], unrated)[0]):
        matrix, positions = matrix[:, 1:], positions[1:]
    values, places = _filled_cells(matrix, unrated)
    if user is not None:
        users = table.cells[user]
    else:
        users = pd.Series(np.arange(len(table)) + first_user if table.labels is None else table.labels)
    items = pd.Series([table.header[position] for position in positions] if table.header else range(len(positions)))
    if table.medium == "memory" and table.header:  # the names of columns have lost their type
        items = pd.Series(ids.as_integers_if_plain(pd.Index(items)))
    events = {"user": users[values.index], "item": items[places]}
    if (values != 1).any():
        events["value"] = values
    return _from_events(table, values.index.to_numpy(), events)


def _are_item_ids(row: list[str]) -> bool:
    """Whether a first row with numbers in it is a header: ratings would repeat, have gaps or be fractions."""
    names = row[1:]
    if not all(names) or len(set(names)) < len(names) or any(re.fullmatch(r"-?\d+[.,]\d+", name) for name in names):
        return False
    return not all(name.isdigit() for name in row) or len(row) > 10


def _find_user_column(table: Table) -> int | None:
    """The column that is named for users, or else the first, if its cells all differ and none is a fraction."""
    if (named := _find_named_user(table)) is not None or table.labels is not None or not table.width:
        return named
    first = table.column(0).astype(str)
    return 0 if first.is_unique and not first.str.fullmatch(r"-?\d+[.,]\d*[1-9]").any() else None


def _parse_values(table: Table, cells: pd.Series) -> np.ndarray:
    filled = cells[~is_gap(cells)]
    values = parse_opinions(filled)
    if values is None or values.isna().any():
        values = parse_numbers(table, filled, "A wide matrix holds one column of users, and then only numbers.")
    return values.reindex(cells.index).to_numpy(np.float64)


def _filled_cells(matrix: np.ndarray, unrated: float | None) -> tuple[pd.Series, np.ndarray]:
    """The values that are events, indexed by row, and their columns.

    Empty cells are blank, or more often marked: with a number such as 99 or -1, or else with zeros.
    """
    is_filled = ~np.isnan(matrix)
    if unrated is not None and unrated is not False:
        is_filled &= matrix != unrated
    elif unrated is None and is_filled.mean() > 0.5:
        values = pd.Series(matrix[is_filled])
        is_empty = find_rating_outliers(values) & values.duplicated(keep=False)
        if not is_empty.any():
            is_empty = values == (0 if values.min() >= 0 else find_unrated(values))
        if is_empty.sum() > (~is_filled).sum():
            is_filled[is_filled.copy()] = ~is_empty.to_numpy()
    rows, columns = is_filled.nonzero()
    return pd.Series(matrix[rows, columns], rows), columns


def _from_events(table: Table, rows: np.ndarray, columns: dict[str, pd.Series]) -> Table:
    """A table of events, each of which came from one of the `rows` of another."""
    frame = pd.DataFrame({name: cells.reset_index(drop=True) for name, cells in columns.items()})
    medium: Medium = "memory" if table.medium == "memory" else "typed file"
    events = replace(table.take(rows), medium=medium, header=list(frame), width=frame.shape[1], labels=None)
    return replace(events, read=reader_of(frame))
