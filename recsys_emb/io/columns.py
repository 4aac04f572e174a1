"""Which column of a table plays which role, and sanity checks of that guess."""

import warnings
from collections.abc import Mapping
from numbers import Integral

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.header import PEOPLE, USUAL_NAMES, normalize_name, plain_name
from recsys_emb.io.table import Table

Column = str | int | None  # a name, a position, False for none, or None to have it found
_HEADERLESS_ORDER = ("user", "item", "rating", "time")
FEWEST_ROWS = 50  # in fewer, these signs could be chance
RARE = 0.01
LARGEST_RATING, SMALLEST_TIME = 100, 1e6


def find_columns(table: Table, given: Mapping[str, Column]) -> dict[str, int]:
    """The position of each role in `given` that the table has. A user and an item are required."""
    found = {role: _locate(table, role, column) for role, column in given.items() if is_given(column)}
    for role, position in found.items():
        if others := [other for other in found if other != role and found[other] == position]:
            raise SettingError(f"The {table.label(position)} cannot be both the {role} and the {others[0]}.")
    for role in (role for role, column in given.items() if column is None):
        guess = by_usual_name(table, role, set(found.values())) if table.header else _by_position(table, role)
        if guess is not None and guess not in found.values():
            found[role] = guess
    for role in ("user", "item"):
        if role not in found:
            raise DataError(f"{table.origin} has no column with a usual name for the {role}. {choices(table, role)}")
    return {role: found[role] for role in given if role in found}


def by_usual_name(table: Table, role: str, taken: set[int]) -> int | None:
    names = {position: plain_name(name) for position, name in enumerate(table.header or ()) if position not in taken}
    for usual in USUAL_NAMES[role]:
        matches = [position for position, name in names.items() if name in usual]
        if len(matches) == 1 and role == "user":  # `customer` may name the `customer_id`, but `user` is someone else
            people = (position for position, name in names.items() if name in PEOPLE)
            matches += [position for position in people if not names[matches[0]].startswith(names[position])]
        if len(matches) > 1 and role != "name":
            rivals = " and ".join(map(table.label, matches))
            raise DataError(f"{table.origin}: {rivals} could each be the {role}. Choose with {option(role)}.")
        if matches:
            return matches[0]
    return None


def is_given(column: Column) -> bool:
    return column is not None and column is not False


def _by_position(table: Table, role: str) -> int | None:
    return _HEADERLESS_ORDER.index(role) if role in _HEADERLESS_ORDER[: table.width] else None


def _locate(table: Table, role: str, column: Column) -> int:
    if isinstance(column, bool) or not isinstance(column, str | Integral):
        raise SettingError(f"{role} must be a column's name, its position from 0, or False, not {column!r}.")
    if isinstance(column, str):
        header = table.header or []
        matches = [position for position, name in enumerate(header) if name == column] or [
            position for position, name in enumerate(header) if normalize_name(name) == normalize_name(column) != ""
        ]
    else:
        matches = [int(column)] if 0 <= int(column) < table.width else []
    if len(matches) != 1:
        problem = "more than one column" if matches else "no column"
        raise DataError(f"{table.origin} has {problem} {column!r}. {choices(table, role)}")
    return matches[0]


def choices(table: Table, role: str) -> str:
    if table.width == 1 and table.medium == "text":
        return f"It reads as one column: if it has more, name their separator with {option('sep')}."
    if not table.header:
        return f"It has no header: give {option(role)} a position from 0 to {table.width - 1}."
    names = ", ".join(repr(name[:40]) for name in table.header[:30]) + ", ..." * (table.width > 30)
    doubt = " If that row is data, pass header=False (--no-header)." * table.is_text
    return f"Give {option(role)} one of {names}, or a position from 0.{doubt}"


def check_guesses(table: Table, frame: pd.DataFrame, guessed: Mapping[str, int]) -> None:
    """`guessed` has the place of each role that nothing but position has settled."""
    if "rating" in guessed:
        _check_ratings(table, frame["rating"], guessed["rating"])
    users = frame["user_id"]
    if "user" in guessed and table.is_text and table.width > 2 and _counts_rows(users):
        raise DataError(
            f"{table.origin}: column 0 could be the user, or just number the rows. Say which columns are meant "
            f"with {option('user')} and {option('item')}, as positions from 0."
        )


def check_first_row(table: Table, frame: pd.DataFrame) -> None:
    """Words over words cannot be told from data, but for this: IDs recur, and the names of columns do not."""
    pair = frame[["user_id", "item_id"]]
    user, item = map(str, pair.iloc[0])
    if len(frame) < FEWEST_ROWS or frame.index[0] != table.cells.index[0] or any(map(str.isdigit, user + item)):
        return
    alone = ~pair["user_id"].duplicated(keep=False) & ~pair["item_id"].duplicated(keep=False)
    if alone.iloc[0] and alone.iloc[1:].mean() < RARE:
        warnings.warn(
            f"{table.origin}, {table.row_name(frame.index[0])} is read as data, though {user[:80]!r} and {item[:80]!r} "
            f"occur nowhere else. If they are the names of columns, give them to {option('user')} and "
            f"{option('item')}. If not, pass header=False (--no-header).",
            stacklevel=1,
        )


def check_points(table: Table, frame: pd.DataFrame, places: Mapping[str, int]) -> None:
    for role in ("user", "item") if table.medium == "text" else ():
        if ids.has_points(frame[f"{role}_id"]):
            first = frame[f"{role}_id"].iloc[0]
            warnings.warn(
                f"{table.origin}, {table.label(places[role])}: the IDs end in .0, as pandas saves integers with a gap. "
                f"They stay as written, so ask for {first!r} and not {first[:-2]}, or save the column as Int64.",
                stacklevel=1,
            )


def _counts_rows(users: pd.Series) -> bool:
    if len(users) < FEWEST_ROWS or not ids.is_integer(users):
        return False
    return users.iloc[0] <= 1 and bool((np.diff(users) == np.diff(users.index)).all())


def _check_ratings(table: Table, ratings: pd.Series, place: int) -> None:
    cells = table.cells[place]
    if ratings.min() > SMALLEST_TIME:
        problem = f"is too large for a rating. If the column holds times, pass time={place} (--time {place})."
        raise table.bad_cell(cells, ratings > SMALLEST_TIME, problem)
    if ratings.max() > LARGEST_RATING:
        problem = (
            f"is large for a rating, but is read as one. If the column holds amounts, such as plays, pass "
            f"weight={place} (--weight {place}). If not, pass rating={place}."
        )
        warnings.warn(str(table.bad_cell(cells, ratings > LARGEST_RATING, problem)), stacklevel=1)
