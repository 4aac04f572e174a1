"""Which column of a table plays which role."""

from collections.abc import Mapping
from numbers import Integral

from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.files.tables import Table
from recsys_emb.files.vocabulary import PEOPLE, USUAL_NAMES, plain_name, spelling

Column = str | int | None  # a name, a position, False for none, or None to have it found
_HEADERLESS_ORDER = ("user", "item", "rating", "time")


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
            position for position, name in enumerate(header) if spelling(name) == spelling(column) != ""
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
