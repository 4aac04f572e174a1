"""The rows of an update, read as those of the fit were."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.files.columns import Column, by_usual_name, choices, find_columns, is_given
from recsys_emb.files.interactions import FIELDS, Form, Interactions, check_keywords, parse_interactions
from recsys_emb.files.tables import Source, Table, read_table
from recsys_emb.files.vocabulary import spelling


def read_later_rows(
    data: Source | Interactions | None, keywords: Mapping[str, Any], fitted: Form, optional: bool
) -> Interactions | None:
    """They have the roles that the fit had, though they may lack times. `keywords` say where this file differs.

    If they are `optional`, no rows give None and not an error.
    """
    check_keywords(data, keywords)
    rows = data if isinstance(data, Interactions | None) else _read(data, keywords, fitted, optional)
    if rows is None:
        return None
    for role in (role for role in fitted.places if FIELDS[role] not in rows.frame):
        if role != "time":
            raise DataError(
                f"The model was fitted with {role}s{_as_named(fitted, role)}, but these rows have none. "
                f"Add that column, or name it with {option(role)}."
            )
        if keywords.get("time") is not False:
            warnings.warn(
                f"The model was fitted with times{_as_named(fitted, role)}, but these rows have none. They get its "
                f"latest time, and would count twice if sent twice. Name their column with {option('time')}.",
                stacklevel=4,
            )
    return rows


def _read(source: Source, keywords: Mapping[str, Any], fitted: Form, optional: bool) -> Interactions | None:
    given = {role: keywords.get(role) for role in FIELDS}
    for role in (role for role, column in given.items() if is_given(column) and role not in fitted.places):
        raise SettingError(f"The model was fitted without {role}s. Leave out {option(role)}, or fit it again.")
    names = [column for column in (*given.values(), *_names(fitted).values()) if isinstance(column, str)]
    reading = {name: then if keywords.get(name) is None else keywords[name] for name, then in fitted.given.items()}
    table = read_table(source, names, **reading)
    if len(table.cells) == 0:
        if optional:
            return None
        raise DataError(f"{table.origin} has no rows of data.")
    given = {role: _place(table, role, fitted) if column is None else column for role, column in given.items()}
    for role in (role for role in ("user", "item") if given[role] is False):
        raise DataError(f"{table.origin} lacks the {role}s' column{_as_named(fitted, role)}. {choices(table, role)}")
    form = replace(fitted, places=find_columns(table, given), given=reading)
    return parse_interactions(table, form, keywords.get("time_format"))


def _place(table: Table, role: str, fitted: Form) -> Column:
    """By the fit's name for it, or else by a usual name that the fit did not pass over, or else by position."""
    if role not in fitted.places:
        return False
    if table.header is not None:
        names = [spelling(name) for name in table.header]
        if (name := _names(fitted).get(role)) and (name in table.header or "" != spelling(name) in names):
            return name
        seen = set(map(spelling, fitted.header or ()))
        usual = by_usual_name(table, role, {place for place, name in enumerate(names) if name in seen})
        if usual is not None or (fitted.header and all(fitted.header)):
            return False if usual is None else usual
    if table.width == fitted.width:
        return fitted.places[role]
    # With fewer or more columns than the fit had, only the first two are sure.
    return fitted.places[role] if role in ("user", "item") and fitted.places[role] < 2 <= table.width else False


def _names(fitted: Form) -> dict[str, str]:
    return {role: fitted.header[place] for role, place in fitted.places.items() if fitted.header}


def _as_named(fitted: Form, role: str) -> str:
    return f" ({_names(fitted)[role]!r})" if fitted.header else f" (column {fitted.places[role]})"
