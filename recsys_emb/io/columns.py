"""Which column of a table plays which role, and sanity checks of that guess."""

import warnings
from collections.abc import Mapping
from numbers import Integral

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.header import MIN_ROWS, PEOPLE, USUAL_NAMES, is_first_row_header, normalize_name, plain_name
from recsys_emb.io.table import Table

Column = str | int | None  # a name, a position, False for none, or None to have it found
# Every role, with the name of its column once it is read.
ROLE_COLUMNS = {"user": "user_id", "item": "item_id", "rating": "rating", "weight": "weight", "time": "timestamp"}
_HEADERLESS_ORDER = [role for role in ROLE_COLUMNS if role != "weight"]
_MAX_RATING = 100  # above this, an unnamed column may hold amounts
_MIN_TIME = 1e6  # above this, it holds times


def find_columns(table: Table, given: Mapping[str, Column]) -> dict[str, int]:
    """The position of each role in `given` that the table has. A user and an item are required."""
    found = {role: _locate(table, role, column) for role, column in given.items() if is_given(column)}
    for role, position in found.items():
        if others := [other for other in found if other != role and found[other] == position]:
            raise SettingError(f"The {table.label(position)} cannot be both the {role} and the {others[0]}.")
    for role, column in given.items():
        if column is None:
            guess = find_by_usual_name(table, role, set(found.values())) if table.header else _by_position(table, role)
            if guess is not None and guess not in found.values():
                found[role] = guess
    for role in ids.ID_ROLES:
        if role not in found:
            remedy = describe_choices(table, role)
            raise DataError(f"{table.origin} has no column with a usual name for the {role}. {remedy}")
    return {role: found[role] for role in given if role in found}


def find_by_usual_name(table: Table, role: str, taken: set[int]) -> int | None:
    """The column, not yet `taken`, that has the surest of the role's usual names. A tie is an error."""
    names = {position: plain_name(name) for position, name in enumerate(table.header or ()) if position not in taken}
    for usual in USUAL_NAMES[role]:
        matches = [position for position, name in names.items() if name in usual]
        if len(matches) == 1 and role == "user":  # `customer` may name the `customer_id`, but `user` is someone else
            people = (position for position, name in names.items() if name in PEOPLE)
            matches += [position for position in people if not names[matches[0]].startswith(names[position])]
        if len(matches) > 1 and role != "name":
            tied = " and ".join(map(table.label, matches))
            raise DataError(f"{table.origin}: {tied} could each be the {role}. Choose with {option(role)}.")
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
        matches = [position for position, name in enumerate(header) if name == column]
        if not matches and normalize_name(column):
            matches = [at for at, name in enumerate(header) if normalize_name(name) == normalize_name(column)]
    else:
        matches = [int(column)] if 0 <= int(column) < table.width else []
    if len(matches) != 1:
        problem = "more than one column" if matches else "no column"
        raise DataError(f"{table.origin} has {problem} {column!r}. {describe_choices(table, role)}")
    return matches[0]


def describe_choices(table: Table, role: str) -> str:
    """The remedy for a role whose column was not found."""
    if table.width == 1 and table.medium == "text":
        return f"It reads as one column: if it has more, name their separator with {option('sep')}."
    if not table.header:
        return f"It has no header: give {option(role)} a position from 0 to {table.width - 1}."
    names = ", ".join(repr(name[:40]) for name in table.header[:30])
    more = ", ..." if table.width > 30 else ""
    hint = " If that row is data, pass header=False (--no-header)." if table.is_text else ""
    return f"Give {option(role)} one of {names}{more}, or a position from 0.{hint}"


def check_guesses(table: Table, frame: pd.DataFrame, guessed: Mapping[str, int]) -> None:
    """Raise or warn if a column that was `guessed` from its position alone does not look like its role."""
    if "rating" in guessed:
        _check_ratings(table, frame["rating"], guessed["rating"])
    if "user" in guessed and table.is_text and table.width > 2 and _are_row_numbers(frame["user_id"]):
        raise DataError(
            f"{table.origin}: column 0 could be the user, or just number the rows. Say which columns are meant "
            f"with {option('user')} and {option('item')}, as positions from 0."
        )


def warn_of_missed_header(table: Table, frame: pd.DataFrame) -> None:
    """Warn if the first row of interactions looks like a header. A guess never costs a row, so it stays data."""
    pairs = frame[["user_id", "item_id"]]
    if len(frame) >= MIN_ROWS and frame.index[0] == table.cells.index[0] and is_first_row_header(pairs, are_ids=True):
        user, item = map(str, pairs.iloc[0])
        warnings.warn(
            f"{table.origin}, {table.row_name(frame.index[0])} is read as data, though {user[:80]!r} and {item[:80]!r} "
            f"occur nowhere else. If they are the names of columns, give them to {option('user')} and "
            f"{option('item')}. If not, pass header=False (--no-header).",
            stacklevel=1,
        )


def warn_of_float_ids(table: Table, frame: pd.DataFrame, positions: Mapping[str, int]) -> None:
    for role in ids.ID_ROLES:
        column = frame[ROLE_COLUMNS[role]]
        if table.medium == "text" and ids.has_points(column):
            first = column.iloc[0]
            warnings.warn(
                f"{table.origin}, {table.label(positions[role])}: the IDs end in .0, as pandas saves integers with a "
                f"gap. They stay as written, so ask for {first!r} and not {first[:-2]}, or save the column as Int64.",
                stacklevel=1,
            )


def _are_row_numbers(users: pd.Series) -> bool:
    if len(users) < MIN_ROWS or not ids.is_integer(users):
        return False
    return users.iloc[0] <= 1 and bool((np.diff(users) == np.diff(users.index)).all())


def _check_ratings(table: Table, ratings: pd.Series, position: int) -> None:
    cells = table.cells[position]
    if ratings.min() > _MIN_TIME:
        problem = f"is too large for a rating. If the column holds times, pass time={position} (--time {position})."
        raise table.bad_cell(cells, ratings > _MIN_TIME, problem)
    if ratings.max() > _MAX_RATING:
        problem = (
            f"is large for a rating, but is read as one. If the column holds amounts, such as plays, pass "
            f"weight={position} (--weight {position}). If not, pass rating={position}."
        )
        warnings.warn(str(table.bad_cell(cells, ratings > _MAX_RATING, problem)), stacklevel=1)
