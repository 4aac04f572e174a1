"""Business rules applied to a model: what they allow, cap, boost and pin, by the rows of its items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.ops.bags import Bags
from recsys_emb.display import warn
from recsys_emb.errors import SettingError, UnknownIdError, option
from recsys_emb.features.tokenizers import normalize_text
from recsys_emb.io.times import parse_period
from recsys_emb.recommend.caps import Caps
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.item_table import FLAG, KINDS, NUMBER, TEXT, TIME, ItemColumns, convert, describe_misfit
from recsys_emb.recommend.lookup import describe_unknown_items, find_excluded, find_items
from recsys_emb.recommend.rule_syntax import GivenRules, PlainRules, checked_rules

MAX_CHECKED = 20  # values of a saved condition, that are looked at for a slip
MAX_FACTOR = 1e9  # either way, so that no score overflows


@dataclass(frozen=True)
class Rules:
    """The rules of one request, by the rows of a model's items. Each member is None where there is no such rule."""

    allowed: Tensor | None = None  # by item
    caps: Caps | None = None
    boosts: Tensor | None = None  # by item
    pins: Tensor | None = None  # items, in order
    cooldown_start: int | None = None  # a time

    @classmethod
    def resolve(cls, dataset: Dataset, saved: PlainRules, given: GivenRules) -> Self:
        """The conditions and caps that are `given` add to those `saved`, and the others replace theirs.

        False drops what is saved, of one rule or of all. A saved pin is passed over once its item has gone.
        """
        if given is False or (given is None and not saved):
            return cls()
        own = {} if given is None else checked_rules(given)
        saved = {key: rule for key, rule in saved.items() if own.get(key) is not False}
        conditions = [*saved.get("where", {}).items(), *(own.get("where") or {}).items()]
        limits = [*saved.get("cap", {}).items(), *(own.get("cap") or {}).items()]
        boost, pin, cooldown = ((saved | own).get(key, False) for key in ("boost", "pin", "cooldown"))
        return cls(
            _allowed(dataset, conditions) if conditions else None,
            _caps(dataset.item_columns, limits) if limits else None,
            None if boost is False else _boosts(dataset, boost),
            None if pin is False else _pins(dataset, pin, must_be_known="pin" in own),
            None if cooldown is False else _cooldown_start(dataset, cooldown),
        )

    def to(self, device: torch.device) -> Self:
        moved: Any = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **moved) if moved else self

    def with_cooldown(self, banned: Bags, histories: Histories) -> Bags:
        """Add what each history has had too lately. A view does not count."""
        if self.cooldown_start is None:
            return banned
        rows = histories.rows() if histories.sequences is None else histories.sequences
        recent = Bags(rows.offsets, rows.indices, rows.weights).where(
            (rows.weights > 0) & (rows.times >= self.cooldown_start)
        )
        return banned.joined(recent) if len(banned.indices) else recent


def check_saved_rules(dataset: Dataset, rules: PlainRules, are_new: bool) -> None:
    """Refuse rules that every request would fail on. Only if they `are_new` must their pins be known."""
    Rules.resolve(dataset, rules, rules if are_new else None)
    if not are_new:
        return
    for column, condition in rules.get("where", {}).items():
        for value in (condition.get("not", []) if isinstance(condition, Mapping) else condition)[:MAX_CHECKED]:
            if isinstance(value, str) and not _allowed(dataset, [(column, [value])]).any():
                warn(f"The rule 'where' has {value!r:.60} for {column!r}, which no item has yet.")


def _allowed(dataset: Dataset, conditions: Sequence[tuple[str, Any]]) -> Tensor:
    allowed = np.ones(len(dataset.tables["item"]), bool)
    for column, condition in conditions:
        tests = condition if isinstance(condition, Mapping) else {"in": condition}
        for test, value in tests.items():
            if dataset.item_columns.is_id(column):
                allowed &= _test_ids(dataset, test, value)
            else:
                name = dataset.item_columns.find(column, "The rule 'where'")
                allowed &= _test_cells(dataset.item_columns, name, test, value)
    return torch.from_numpy(allowed)


def _test_ids(dataset: Dataset, test: str, listed: Any) -> np.ndarray:
    place, items = "The rule 'where'", dataset.tables["item"]
    if test in ("min", "max"):
        raise SettingError(f"{place} has {test!r} for the items' IDs, which have no order. List them.")
    is_listed = np.zeros(len(items), bool)
    is_listed[find_excluded(listed, items, place) if test == "not" else find_items(listed, items, place)] = True
    is_listed[:RESERVED] = False
    return ~is_listed if test == "not" else is_listed


def _test_cells(columns: ItemColumns, name: str, test: str, value: Any) -> np.ndarray:
    """By item. A blank cell is no value and lies in no range."""
    if test in ("min", "max"):
        kind = TIME if isinstance(value, str) and convert(pd.Series([value]), NUMBER) is None else NUMBER
        cells, bound = _comparable(columns, name, [value], kind)
        if test == "max" and kind == TIME and bound[0] == bound[0].normalize():
            cells = cells.dt.normalize()  # a date means all of that day
        return np.asarray((cells >= bound[0]) if test == "min" else (cells <= bound[0]), bool)
    cells, listed = columns.cells(name), [each for each in value if each is not None]
    kind = FLAG if any(isinstance(each, bool) for each in listed) else str(cells.dtype)
    if kind == TEXT and columns.converted(name, FLAG) is not None and convert(pd.Series(listed), FLAG) is not None:
        kind = FLAG  # so that なし still matches once a stock file writes False
    if kind == TEXT:
        values, bags = columns.values(name)
        wanted = [
            normalize_text(str(each).removesuffix(".0") if isinstance(each, float) else str(each)) for each in listed
        ]
        is_listed = bags.where(torch.from_numpy(values.isin(wanted))[bags.indices]).lengths.numpy() > 0
    else:
        converted, given = _comparable(columns, name, listed, kind)
        is_listed = converted.isin(given).to_numpy(bool)
    if None in value:
        is_listed = is_listed | cells.isna().to_numpy()
    return ~is_listed if test == "not" else is_listed


def _comparable(columns: ItemColumns, name: str, values: list[Any], kind: str) -> tuple[pd.Series, pd.Series]:
    """A column and a rule's values, both as this kind."""
    converted, given = columns.converted(name, kind), convert(pd.Series(values), kind)
    cells = columns.cells(name)
    asked = f"The rule 'where' has {', '.join(map(repr, values[:3])):.80} for {name!r}"
    if given is None or given.hasnans:
        raise SettingError(
            f"{asked}, which holds {KINDS[str(cells.dtype)]}. Write a number with no unit or separator, a date as "
            "'2025-10-01', and a range as {'min': 1, 'max': 9}."
        )
    if converted is None:
        raise SettingError(
            f"{asked}, which holds {KINDS[str(cells.dtype)]} and not {KINDS[kind]}: it has "
            f"{describe_misfit(cells, kind)}. Mend the column, or give a value of its kind."
        )
    return converted, given


def _caps(columns: ItemColumns, limits: Sequence[tuple[str, int]]) -> Caps:
    least: dict[str, int] = {}
    for column, limit in limits:
        name = columns.find(column, "The rule 'cap'")
        least[name] = min(limit, least.get(name, limit))
    return Caps.of([(columns.values(name)[1], limit) for name, limit in least.items()])


def _boosts(dataset: Dataset, column: str) -> Tensor:
    name = dataset.item_columns.find(column, "The rule 'boost'")
    cells, numbers = dataset.item_columns.cells(name), dataset.item_columns.converted(name, NUMBER)
    if numbers is None or (cells.dtype == FLAG and cells.notna().any()):
        held = f"{KINDS[str(cells.dtype)]}, such as {describe_misfit(cells, NUMBER)}"
        raise SettingError(f"The rule 'boost' takes factors, and {name!r} holds {held}.")
    factors = numbers.fillna(1).to_numpy(np.float64)
    if (wrong := np.flatnonzero((factors < 0) | np.isinf(factors))).size:
        item = dataset.known_ids["item"].tolist()[wrong[0] - RESERVED]
        raise SettingError(
            f"The rule 'boost' takes factors from 0 up, where 1 changes nothing, and {name!r} has "
            f"{factors[wrong[0]]:g} for the item {item!r}."
        )
    return torch.from_numpy(factors.clip(1 / MAX_FACTOR, MAX_FACTOR)).float()


def _pins(dataset: Dataset, listed: list[Any], must_be_known: bool) -> Tensor:
    rows = find_items(listed, dataset.tables["item"], "The rule 'pin'")
    if must_be_known and (rows == UNKNOWN).any():
        unknown = [item for item, row in zip(listed, rows, strict=True) if row == UNKNOWN]
        raise UnknownIdError(f"The rule 'pin': {describe_unknown_items(unknown, dataset)}")
    return torch.tensor(pd.unique(rows[rows != UNKNOWN]), dtype=torch.int64)


def _cooldown_start(dataset: Dataset, given: str) -> int:
    """It is counted back from the model's latest row, and not from the clock."""
    if dataset.events.times is None:
        raise SettingError(f"The rule 'cooldown' needs times, and the rows had none. Fit with {option('time')}.")
    period = parse_period(given)
    assert period is not None
    return int(dataset.end_time - 1 - period // pd.Timedelta(microseconds=1))
