"""Which column of a table plays which role: as given, or by its name, its words and its cells."""

from collections.abc import Callable, Collection, Iterator, Mapping
from numbers import Integral

import numpy as np

from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.events.event_types import MAX_TYPES, Stage, type_name, usual_stage
from recsys_emb.ids import ID_ROLES
from recsys_emb.io import column_names as names
from recsys_emb.io.cells import is_blank
from recsys_emb.io.column_names import ends_with, has_word, normalize_name, plain_name
from recsys_emb.io.contents import Contents, filled_sample
from recsys_emb.io.event_times import are_clocks
from recsys_emb.io.feedback import parse_event_types
from recsys_emb.io.headerless import check_first_columns, find_by_position, is_about_item
from recsys_emb.io.layouts import LAYOUT_REMEDY
from recsys_emb.io.table import Table

Column = str | int | None  # a name, a position, False for none, or None to have it found
# Every role, with the name of its column once it is read.
ROLE_COLUMNS = {
    "user": "user_id",
    "item": "item_id",
    "rating": "rating",
    "weight": "weight",
    "time": "timestamp",
    "event": "event_type",
    "session": "session",
}
MAX_INSPECTED = 30  # of the columns whose names say nothing, the first so many are looked into
MIN_USER_SHARE = 0.02  # of the number of sessions. A column with fewer values, such as a country, is not of users
_NOT_FEEDBACK = names.CODE_WORDS | names.MONEY_WORDS | names.CONTEXT_WORDS | names.OTHER_MEANINGS


def find_id_columns(table: Table, given: Mapping[str, Column]) -> dict[str, int]:
    """The position of each role that is `given`, and those of the item and of the user or else the session."""
    found = {role: _locate(table, role, column) for role, column in given.items() if is_given(column)}
    for role, position in found.items():
        if others := [other for other in found if other != role and found[other] == position]:
            raise SettingError(f"The {table.label(position)} cannot be both the {role} and the {others[0]}.")
    for place, role in enumerate(ID_ROLES):
        if given[role] is None:
            guess = _find_ids(table, role, found.values()) if table.header else place
            if guess is not None and guess < table.width and guess not in found.values():
                found[role] = guess
    if given.get("session", False) is None and (session := find_session_column(table, found.values())) is not None:
        found["session"] = session
    for role in ID_ROLES:
        if role == "user" and "session" in found and "item" in found and role not in found:
            if given["user"] is None:
                check_has_no_users(table, found)
        elif role not in found:
            if table.width == 1 and table.is_text and table.head(0).str.contains(r"[ \t,;|]").mean() > 0.5:
                raise DataError(f"{table.origin} has rows of many lengths. {LAYOUT_REMEDY}")
            remedy = describe_choices(table, role) + ("" if "item" in found else f" {LAYOUT_REMEDY}")
            raise DataError(f"{table.origin} has no column with a usual name for the {role}. {remedy}")
    return found


def find_other_columns(contents: Contents, given: Mapping[str, Column], found: dict[str, int]) -> dict[str, int]:
    """The position of every role that the table has, of which some are `found` already."""
    table, found = contents.table, dict(found)
    if given["item"] is None and "user" in found:
        _refuse_lists_in_cells(contents)

    def find_events(by_cells: bool) -> None:
        if given["event"] is None and "event" not in found:
            position = find_event_column(contents, found.values(), by_cells)
            if position is not None:
                found["event"] = position

    find_events(by_cells=table.header is None)
    if table.header is None:
        check_first_columns(contents, given)
        found |= find_by_position(contents, given, found)
    else:
        wanted = [role for role in ("rating", "weight", "time") if given[role] is None]
        for find in (_find_by_whole_name, _find_by_words):
            for role in wanted:
                if role not in found and (position := find(contents, role, found)) is not None:
                    found[role] = position
        find_events(by_cells="rating" not in found)
        if {"rating", "weight"} <= set(wanted) - set(found):
            _ask_about_numbers(contents, found.values())
    return {role: found[role] for role in given if role in found}


def find_item_names(contents: Contents, taken: Collection[int]) -> int | None:
    """The column of a log that has the items' names. A `name` may be a customer's, and a `title` a review's."""
    table = contents.table

    def names_items(position: int) -> bool:
        if contents.sample(position).empty or contents.holds_numbers(position):
            return False
        if table.header and plain_name(table.header[position]) in names.ITEM_NAMES:
            return True
        is_varied = 2 * contents.count_distinct(position) > contents.count_distinct(contents.id_columns["item"])
        return is_varied and contents.agreement(position, "item") > 0.7 and not contents.describes(position, "user")

    if table.header is None:
        return 2 if table.width > 2 and 2 not in taken and is_about_item(contents, 2) and names_items(2) else None
    tiers = [names.ITEM_NAMES, *names.USUAL_NAMES["name"]]
    return next((at for tier in tiers for at in _named(table, tier, taken) if names_items(at)), None)


def find_session_column(table: Table, taken: Collection[int]) -> int | None:
    named = (position for tier in names.SESSION_NAMES for position in _named(table, tier, taken))
    found = next((position for position in named if not filled_sample(table, position).empty), None)
    if found is not None:
        return found

    def numbers_orders(position: int) -> bool:
        """Shopify calls `#1001` the name of an order."""
        cells = filled_sample(table, position).astype(str)
        return not cells.empty and bool(cells.str.fullmatch(r"#\w*\d+").all())

    return next(filter(numbers_orders, _named(table, {"name"}, taken)), None)


def find_event_column(contents: Contents, taken: Collection[int], by_cells: bool) -> int | None:
    """The column of event types: by its name, or else `by_cells` such as `view` and `purchase`."""
    table = contents.table

    def stages_by_row(position: int) -> np.ndarray:
        """Of a column with too many values, only the first cells are judged."""
        is_few = contents.count_distinct(position) <= MAX_TYPES
        types = parse_event_types(table.column(position) if is_few else contents.sample(position)).cat
        return np.array(list(map(usual_stage, types.categories)))[types.codes]

    def may_hold_types(position: int) -> bool:
        """A column called `Action` may be a genre, and one called `event` a concert."""
        if contents.sample(position).empty:
            return False
        if (stages_by_row(position) != Stage.UNKNOWN).mean() > 0.5:
            return True
        return contents.count_distinct(position) <= MAX_TYPES and not contents.describes_either(position)

    def holds_types(position: int) -> bool:
        cells = contents.sample(position)
        if cells.dtype.kind != "O" or cells.empty or contents.holds_numbers(position):  # likes alone are ratings
            return False
        if all(usual_stage(type_name(cell)) == Stage.UNKNOWN for cell in cells.iloc[:20]):
            return False
        if contents.count_distinct(position) > MAX_TYPES:  # such as comments
            return False
        stages = stages_by_row(position)
        known = stages[stages != Stage.UNKNOWN]
        return len(known) > 0.9 * len(stages) and len(set(known)) > 1 and not contents.describes_either(position)

    named = find_by_usual_name(table, "event", taken, may_hold_types)
    if named is not None or not by_cells:
        return named
    others = [position for position in range(min(table.width, MAX_INSPECTED)) if position not in taken]
    return next(filter(holds_types, others), None)


def check_has_no_users(table: Table, found: Mapping[str, int]) -> None:
    """Before a log is read as sessions alone, make sure that its users do not just have an unusual name."""
    contents = Contents(table, {"user": found["session"], "item": found["item"]})
    sessions = contents.count_distinct(found["session"])
    problem = f"{table.origin} has no column with a usual name for the user"
    if sessions == len(table) > 1:
        raise DataError(f"{problem}, and no session has two rows. {describe_choices(table, 'user')}")
    for position, name in list(_unused(table, found.values()))[:MAX_INSPECTED]:
        if has_word(name, names.MONEY_WORDS | names.CONTEXT_WORDS) or contents.holds_times(position):
            continue
        is_fine_grained = max(1, MIN_USER_SHARE * sessions) < contents.count_distinct(position) < sessions
        if is_fine_grained and contents.describes(position, "user"):
            raise DataError(
                f"{problem}, but its {table.label(position)} could be one. Name it with {option('user')}, or pass "
                "user=False (--user none) to learn from the sessions alone."
            )


def find_by_usual_name(
    table: Table, role: str, taken: Collection[int], fits: Callable[[int], bool] = lambda position: True
) -> int | None:
    """The column, not yet `taken`, that has the surest of the role's usual names and `fits`. A tie is an error."""
    for usual in names.USUAL_NAMES[role]:
        matches = list(filter(fits, _named(table, usual, taken)))
        if len(matches) == 1 and role == "user":  # `customer` may name the `customer_id`, but `user` is someone else
            headers = [plain_name(name) for name in table.header or ()]
            own = headers[matches[0]]
            people = filter(fits, _named(table, names.PEOPLE, taken))
            matches += [position for position in people if not own.startswith(headers[position])]
        if matches:
            return matches[0] if role == "name" else _only_one(table, role, matches)
    return None


def find_by_ending(table: Table, role: str, taken: Collection[int], fits: Callable[[int], bool]) -> int | None:
    """As `find_by_usual_name`, by the last words of the names."""
    for endings in names.ENDINGS[role]:
        named = [
            position
            for position, name in _unused(table, taken)
            if ends_with(name, endings) and not has_word(name, names.OTHER_MEANINGS)
        ]
        if matches := list(filter(fits, named[:MAX_INSPECTED])):
            return _only_one(table, role, matches)
    return None


def is_given(column: Column) -> bool:
    return column is not None and column is not False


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
    listed = ", ".join(repr(name[:40]) for name in table.header[:30])
    more = ", ..." if table.width > 30 else ""
    hint = " If that row is data, pass header=False (--no-header)." if table.is_text else ""
    return f"Give {option(role)} one of {listed}{more}, or a position from 0.{hint}"


def _find_ids(table: Table, role: str, taken: Collection[int]) -> int | None:
    """A column of IDs. An export may have two, such as GA4's, of which one is filled only for those who log in."""

    def is_filled(position: int) -> bool:
        return not filled_sample(table, position).empty

    def is_mostly_filled(position: int) -> bool:
        return is_blank(table.column(position)).mean() < 0.5

    named = find_by_usual_name(table, role, taken, is_filled)
    if named is None:
        by_ending = find_by_ending(table, role, taken, is_filled)
        return find_by_usual_name(table, role, taken) if by_ending is None else by_ending
    if is_blank(table.head(named)).any() and not is_mostly_filled(named):
        fuller = find_by_ending(table, role, [*taken, named], is_mostly_filled)
        return named if fuller is None else _only_one(table, role, [named, fuller])
    return named


def _find_by_whole_name(contents: Contents, role: str, found: Mapping[str, int]) -> int | None:
    header = contents.table.header or []

    def fits(position: int) -> bool:
        cells = contents.sample(position)
        if cells.empty:
            contents.table.column(position)  # which raises if it only looks empty, as formulas with no values do
            return False
        if plain_name(header[position]) == "点数":  # a score, but on a receipt the number of units
            return (role == "weight") == (contents.numbers(position).mode() == 1).any()
        return not (role == "time" and are_clocks(cells))

    return find_by_usual_name(contents.table, role, found.values(), fits)


def _find_by_words(contents: Contents, role: str, found: Mapping[str, int]) -> int | None:
    """A column whose name only hints at the role, and whose cells suit it and belong to the event."""
    table, taken = contents.table, found.values()

    def fits(position: int) -> bool:
        if role == "time":
            return contents.holds_times(position) and not contents.describes_either(position)
        if not contents.holds_numbers(position) or contents.describes_either(position):
            return False
        return role == "rating" or (contents.numbers(position) > 0).mean() > 0.5

    if role == "rating" and (named := list(filter(contents.holds_numbers, _named(table, names.FEEDBACK_NAMES, taken)))):
        return _only_one(table, role, named)
    position = find_by_ending(table, role, taken, fits)
    if position is not None or role != "time":
        return position
    other_words = names.CODE_WORDS | names.MONEY_WORDS | names.OTHER_MEANINGS
    unnamed = [position for position, name in _unused(table, taken) if not has_word(name, other_words)]
    matches = list(filter(fits, unnamed[:MAX_INSPECTED]))
    return _only_one(table, role, matches) if matches else None


def _ask_about_numbers(contents: Contents, taken: Collection[int]) -> None:
    """Refuse to pass over numbers that may be the only feedback: a dislike would be learned as a like."""
    table = contents.table
    unknown = [(position, name) for position, name in _unused(table, taken) if not has_word(name, _NOT_FEEDBACK)]
    for position, name in unknown[:MAX_INSPECTED]:
        if not (name and contents.holds_numbers(position)) or contents.holds_times(position):
            continue
        if table.medium == "sheet" and set(contents.sample(position)) == {"0"}:  # formulas that were never computed
            continue
        is_counter = contents.count_distinct(position) > 10 and contents.rises_within_users(position)
        if not is_counter and contents.describes_pair(position):
            name = name[:80]
            raise DataError(
                f"{table.origin}: {table.label(position)} has a number for each pair of a user and an item. If it is "
                f"an opinion, pass rating={name!r} (--rating); if an amount, weight={name!r} (--weight); if neither, "
                "rating=False (--rating none)."
            )


def _refuse_lists_in_cells(contents: Contents) -> None:
    """One row for each user, with cells such as `tea|pot` or `3 7 9`, is a file of lists."""
    cells = contents.sample(contents.id_columns["item"])
    if cells.dtype.kind != "O" or cells.empty:
        return
    is_list = cells.astype(str).str.contains(r"[|;,]|\d \d")
    if is_list.mean() >= 0.5 and contents.has_one_row_per_user():
        problem = (
            f"looks like a list of items. {LAYOUT_REMEDY} If it is one item, name its column with {option('item')}."
        )
        raise contents.table.bad_cell(cells, is_list, problem)


def _unused(table: Table, taken: Collection[int]) -> Iterator[tuple[int, str]]:
    return ((position, name) for position, name in enumerate(table.header or ()) if position not in taken)


def _named(table: Table, usual: Collection[str], taken: Collection[int]) -> list[int]:
    return [position for position, name in _unused(table, taken) if plain_name(name) in usual]


def _only_one(table: Table, role: str, matches: list[int]) -> int:
    if len(matches) > 1:
        tied = " and ".join(map(table.label, matches[:5]))
        raise DataError(f"{table.origin}: {tied} could each be the {role}. Choose with {option(role)}.")
    return matches[0]
