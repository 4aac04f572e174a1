"""Business rules as plain data, from Python, a file or a request. Nothing in them is evaluated as code."""

import datetime
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.limits import MAX_LINE_BYTES
from recsys_emb.io.paths import readable
from recsys_emb.io.times import parse_period

GivenRules: TypeAlias = Mapping[str, Any] | os.PathLike | Literal[False] | None
PlainRules: TypeAlias = dict[str, Any]  # checked, and such as JSON can hold

MAX_PINS = 1000
TESTS = ("min", "max", "not")


def checked_rules(given: object) -> PlainRules:
    """Check all that can be checked without a model. A key that is None is left out.

    >>> checked_rules({"where": {"shelf": ("tea",)}, "pin": "A12", "boost": None})
    {'where': {'shelf': ['tea']}, 'pin': ['A12']}
    """
    if isinstance(given, os.PathLike):
        with readable(given).open("rb") as file:
            given = parse_json(file.read(MAX_LINE_BYTES + 1), os.fspath(given))
    if not isinstance(given, Mapping):
        raise SettingError(
            f"rules must be a dict such as {{'where': {{'in_stock': True}}}}, or a pathlib.Path of one as JSON, not "
            f"{given!r:.80}."
        )
    for key in given:
        checks.one_of("rule", key, _CHECKS)
    return {key: rule if rule is False else _CHECKS[key](rule) for key, rule in given.items() if rule is not None}


def rules_to_save(given: GivenRules) -> PlainRules:
    rules = {} if given is None or given is False else checked_rules(given)
    return {key: rule for key, rule in rules.items() if rule is not False}


def parse_json(text: str | bytes, origin: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = pd.Index([key for key, _ in pairs])
        if keys.has_duplicates:  # the first would be lost in silence
            raise SettingError(
                f"In the rules of {origin}, {keys[keys.duplicated()][0]!r:.60} is there twice. Join the two."
            )
        return dict(pairs)

    if len(text) > MAX_LINE_BYTES:
        raise DataError(f"{origin} is past the limit of {MAX_LINE_BYTES:,} bytes for rules. Use a column of the items.")
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except SettingError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"Cannot read the rules in {origin}: {error}. They must be JSON, in UTF-8.") from None


def _by_column(rule: str, given: object, example: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(column, str) for column in given):
        raise SettingError(f"The rule {rule!r} must be a dict by column, such as {example}, not {given!r:.80}.")
    return given


def _check_where(given: object) -> PlainRules:
    checked: PlainRules = {}
    for column, condition in _by_column("where", given, "{'in_stock': True}").items():
        place = f"The rule 'where' for {column!r:.80}"
        if not isinstance(condition, Mapping):
            checked[column] = _plain_values(place, condition)
            continue
        if not condition or not set(condition) <= set(TESTS):
            raise SettingError(f"{place} has {dict(condition)!r:.80}. Its tests can be {', '.join(map(repr, TESTS))}.")
        checked[column] = {
            test: _plain_values(place, value) if test == "not" else _plain_value(f"{place}, in {test!r},", value)
            for test, value in condition.items()
        }
        ends = [checked[column].get(test) for test in ("min", "max")]
        if all(isinstance(end, int | float) for end in ends) and ends[0] > ends[1]:
            raise SettingError(f"{place} has a 'min' above its 'max', which no item could meet.")
    return checked


def _plain_values(place: str, given: Any) -> list[Any]:
    """One value or many. None stands for a blank cell."""
    values = given if pd.api.types.is_list_like(given) and not isinstance(given, Mapping) else [given]
    return [None if value is None else _plain_value(place, value) for value in values]


def _plain_value(place: str, value: Any) -> str | float:
    if isinstance(value, datetime.date | np.datetime64) and not pd.isna(value):
        return str(pd.Timestamp(value).isoformat())
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, str | int | float) or (isinstance(value, float) and not np.isfinite(value)):
        raise SettingError(f"{place} has {value!r:.80}, where it takes text, a number, a date, True or False.")
    return value


def _check_cap(given: object) -> PlainRules:
    limits = _by_column("cap", given, "{'category': 2}").items()
    return {
        column: checks.whole_number(f"The rule 'cap' for {column!r:.80}", limit, most=checks.MAX_K)
        for column, limit in limits
    }


def _check_boost(given: object) -> str:
    if not isinstance(given, str):
        raise SettingError(f"The rule 'boost' must be the name of a column of factors, not {given!r:.80}.")
    return given


def _check_pin(given: object) -> list[Any]:
    items = _plain_values("The rule 'pin'", given)
    if isinstance(given, set | frozenset) or any(item is None or item is True for item in items):
        raise SettingError(f"The rule 'pin' must be a list of item IDs, in order, not {given!r:.80}.")
    if len(items) > MAX_PINS:
        raise SettingError(f"The rule 'pin' has {len(items):,} items, and the limit is {MAX_PINS:,}.")
    return items


def _check_cooldown(given: object) -> str:
    period = parse_period(given)
    if period is None:
        raise SettingError(f"The rule 'cooldown' must be a period such as '12h', '14d' or '4w', not {given!r:.80}.")
    return given if isinstance(given, str) else f"{period / pd.Timedelta(hours=1):f}h"


_CHECKS: dict[str, Callable[[object], Any]] = {
    "where": _check_where,
    "cap": _check_cap,
    "boost": _check_boost,
    "pin": _check_pin,
    "cooldown": _check_cooldown,
}
