"""The columns of a log with no header: user, item, feedback and time, by their order and their cells."""

from collections.abc import Mapping

import pandas as pd

from recsys_emb.display import warn
from recsys_emb.errors import DataError, option
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.contents import Contents
from recsys_emb.io.feedback import MAX_LEVELS, look_like_amounts
from recsys_emb.io.header import MIN_ROWS, is_first_row_header
from recsys_emb.io.layouts import LAYOUT_REMEDY
from recsys_emb.io.table import Table

_MAX_COLUMNS = 12  # that are looked at
_LARGE = 1e4  # numbers that are all above this are no ratings or counts


def find_by_position(contents: Contents, given: Mapping[str, object], found: Mapping[str, int]) -> dict[str, int]:
    """The roles that were not `given`, among the columns after the first two. `found` has the places of the others."""
    table, guessed = contents.table, {}
    placed = {position for role, position in found.items() if role not in ("rating", "weight")}
    rest = [position for position in range(2, min(table.width, _MAX_COLUMNS)) if position not in placed]
    rest = [position for position in rest if position in found.values() or len(contents.sample(position))]
    times = [position for position in rest if position not in found.values() and contents.holds_times(position)]
    times += [position for position in (0, 1) if position not in found.values() and _holds_dates(contents, position)]
    if times and given["time"] is None:
        guessed["time"] = times[0]
    elif "time" not in found and not times and all(given[role] is None for role in given):
        _refuse_other_layouts(contents)
    rest = [position for position in rest if position not in times and not is_about_item(contents, position)]
    if rest and rest[0] not in found.values() and given["rating"] is None:
        is_amount = contents.holds_numbers(rest[0]) and look_like_amounts(contents.numbers(rest[0]))
        guessed["weight" if is_amount and given["weight"] is None else "rating"] = rest[0]
    unclaimed = [position for position in rest if position not in {*found.values(), *guessed.values()}]
    if 3 in unclaimed and given["time"] is None and not times:
        guessed |= _fourth_column(contents, is_feedback=rest[0] == 3 and given["weight"] is None)
    return guessed


def is_about_item(contents: Contents, position: int) -> bool:
    """Whether a column has each item's name or code. Ratings may go with the item too, but are small numbers."""
    if contents.holds_numbers(position) and not contents.numbers(position).median() > _LARGE:
        return False
    return contents.agreement(position, "item") > 0.9


def _fourth_column(contents: Contents, is_feedback: bool) -> dict[str, int]:
    """The place of the times, where it holds none that are plain. Small numbers are steps only if they rise."""
    if not contents.holds_numbers(3) or contents.rises_within_users(3) or contents.numbers(3).min() > _LARGE:
        return {"time": 3}
    if is_feedback and look_like_amounts(contents.numbers(3)):
        return {"weight": 3}
    raise DataError(
        f"{contents.table.origin}: column 3 could hold amounts, or times that count from another start than 1970. Say "
        f"which with weight=3 (--weight 3) or time=3 (--time 3), or ignore it with time=False (--time none). "
        f"{LAYOUT_REMEDY}"
    )


def _refuse_other_layouts(contents: Contents) -> None:
    """A table with no times that has many columns, or a new user in every row, is seldom a log."""
    table = contents.table
    has_new_users = contents.has_one_row_per_user()
    if table.width > 4 or (table.width > 2 and has_new_users and table.is_text):
        doubt = "could be the user, or just number the rows" if has_new_users else "may not be the user"
        raise DataError(
            f"{table.origin} has {table.width} columns and no header, and column 0 {doubt}. {LAYOUT_REMEDY} If not, "
            f"give {option('user')} and {option('item')} as positions from 0."
        )


def check_first_columns(contents: Contents, given: Mapping[str, object]) -> None:
    """Refuse to take dates, or a key that numbers the rows, for the users or the items."""
    for role, position in contents.id_columns.items():
        if given[role] is None and _holds_dates(contents, position):
            doubt = f"column {position} holds dates, which are no {role}s"
        elif given[role] is None and position == 0 and _starts_with_row_numbers(contents):
            doubt = "column 0 could be the user, or just number the rows"
        else:
            continue
        raise DataError(
            f"{contents.table.origin}: {doubt}. Say which columns are meant with {option('user')} and "
            f"{option('item')}, as positions from 0. {LAYOUT_REMEDY}"
        )


def _holds_dates(contents: Contents, position: int) -> bool:
    """Whether a column has dates that are written out, or as in 20240304. Other numbers may well be IDs."""
    if not contents.holds_times(position):
        return False
    return not contents.holds_numbers(position) or 1.9e7 < contents.numbers(position).median() < 2.1e7


def _starts_with_row_numbers(contents: Contents) -> bool:
    """Whether the first column is an auto-increment key. It may skip numbers only if the third column has IDs too."""
    table = contents.table
    if not table.is_text or table.width < 3 or len(table) < MIN_ROWS or contents.count_distinct(0) < len(table):
        return False
    numbers = contents.numbers(0)
    if len(numbers) < len(table) or not numbers.is_monotonic_increasing:
        return False
    has_third_id = contents.count_distinct(2) > MAX_LEVELS and not contents.holds_times(2)
    return has_third_id or (numbers.iloc[0] <= 1 and numbers.iloc[-1] - numbers.iloc[0] == len(table) - 1)


def warn_of_missed_header(table: Table, frame: pd.DataFrame) -> None:
    """Warn if the first row of interactions looks like a header. A guess never costs a row, so it stays data."""
    pairs = frame[[f"{role}_id" for role in ID_ROLES]]
    if (
        len(frame) >= MIN_ROWS
        and frame.index[0] == 0
        and not pairs["user_id"].hasnans
        and is_first_row_header(pairs, are_ids=True)
    ):
        user, item = map(str, pairs.iloc[0])
        warn(
            f"{table.origin}, {table.row_name(0)} is read as data, though {user[:80]!r} and {item[:80]!r} "
            f"occur nowhere else. If they are the names of columns, give them to {option('user')} and "
            f"{option('item')}. If not, pass header=False (--no-header)."
        )
