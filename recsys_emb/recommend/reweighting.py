"""Which events of a history, and which items of the catalogue, count for more. A summary calls this emphasis.

These settings apply to any scorer after it is fitted, so a trial of them costs one scoring and no fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.recommend.histories import Histories, relative_rates, round_to_two_digits
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.validation.baskets import ORDERS, VISITS

NEUTRAL: Settings = {
    "fade_visits": None,
    "trend": 0.0,
    "trend_days": None,
    "fade_days": None,
    "popularity": 0.0,
    "rarity": 0.0,
    "browsing": 1.0,
    "conversion": 0.0,
}
SETTING_CHECKS = dict.fromkeys(("trend", "popularity", "rarity", "conversion"), checks.finite_number)
SETTING_CHECKS |= dict.fromkeys(("fade_visits", "trend_days", "fade_days", "browsing"), checks.positive_number)
POWERS = {"popularity": (-0.3, -0.15, 0.0, 0.15, 0.35, 0.7), "rarity": (0.5, 0.2, 0.0, -0.2, -0.5)}
BY_TYPE = {"conversion": (0.0, 0.25, 0.5, 1.0), "browsing": (2.0, 1.0, 0.5, 0.25)}
TREND_PRIOR = 1.0  # recent events; an item with no more than these is taken to be neither rising nor falling


@dataclass(frozen=True)
class Reweighting:
    """An event counts half once it lies `fade_visits` visits, or `fade_days` days, before its user's last.

    It is also divided by its item's popularity to the power `rarity`. A score is multiplied by the item's
    popularity to the power `popularity`, and by its recent share over its overall share to the power `trend`.

    With types of event, an item that has not had the goal is multiplied by `browsing` in a history, and a score by the
    item's relative share of users who reach the goal, to the power `conversion`.
    """

    settings: Settings
    sources: Tensor  # by item: its factor as a source, in a history
    targets: Tensor  # by item: its factor as a target, on its score
    cold: Tensor  # by item: whether it has features but no events

    @classmethod
    def fit(cls, histories: Histories, given: Settings, scorer: Scorer, context: FitContext) -> Self:
        cold = histories.indices.new_zeros(context.item_count).bool() if context.cold is None else context.cold
        settings = {**NEUTRAL, **given, **{name: NEUTRAL[name] for name in scorer.ignored_reweighting}}
        totals = histories.popularity(len(cold))
        # Relative to the item of an ordinary event, so that weights and scores keep their size.
        relative = (totals + 1) / ((totals @ (totals + 1).log()) / totals.sum().clamp(min=1e-30)).exp()
        targets = relative ** settings["popularity"]
        if settings["trend"]:
            settings["trend_days"] = settings["trend_days"] or histories.default_half_life()
            recent = histories.popularity(len(cold), settings["trend_days"])
            expected = totals * (recent.sum() / totals.sum().clamp(min=1e-30))
            targets *= ((recent + TREND_PRIOR) / (expected + TREND_PRIOR)) ** settings["trend"]
        if settings["conversion"]:
            targets *= _conversion_rates(histories.positives(), len(cold)) ** settings["conversion"]
        return cls(settings, relative ** -settings["rarity"], targets**scorer.reweighting_power, cold)

    def apply(self, histories: Histories) -> Histories:
        weights = histories.weights * self.sources[histories.indices]
        if self.settings["browsing"] != 1:
            weights = torch.where(histories.is_seen, weights, weights * self.settings["browsing"])
        # A hyperbola, unlike a half-life, leaves the distant past some say.
        if visits := self.settings["fade_visits"]:
            weights /= 1 + histories.visits_before_last() / visits
        if days := self.settings["fade_days"]:
            weights /= 1 + histories.days_before_last() / days
        return replace(histories, weights=weights)

    def drop_inactive(self, space: SearchSpace) -> SearchSpace:
        """Drop the settings from the search space that cannot affect scores."""
        return {name: values for name, values in space.items() if name != "trend_days" or self.settings["trend"]}


def _conversion_rates(positives: Histories, item_count: int) -> Tensor:
    users = positives.indices.bincount(minlength=item_count)
    buyers = positives.indices[positives.is_seen].bincount(minlength=item_count)
    return relative_rates(buyers, users)


def default_reweighting(histories: Histories, split: str) -> Settings:
    """Where the search starts."""
    settings = {} if histories.is_seen.all() else {"conversion": 0.5}
    if _has_order(histories, split):
        settings["fade_visits"] = 10.0
    if histories.is_timed:
        settings |= {"trend": 0.25, "trend_days": histories.default_half_life()}
    return settings


def reweighting_search_space(histories: Histories, split: str, powers_first: bool) -> SearchSpace:
    """In the order to try them, which matters when trials run out."""
    by_time: dict[str, Sequence[float | None]] = {}
    if _has_order(histories, split):
        by_time["fade_visits"] = (None, 30.0, 10.0, 3.0, 1.0, 0.3)
    if histories.is_timed:
        by_time |= {"trend": (0.0, 0.25, 0.5, 1.0, 1.5), "trend_days": histories.half_lives()}
    space = {**POWERS, **by_time} if powers_first else {**by_time, **POWERS}
    if not histories.is_seen.all():
        space = {**BY_TYPE, **space}
    if not histories.is_timed or split in (VISITS, ORDERS):
        return space
    mean_age = float(histories.days_before_last().mean())
    days = [round_to_two_digits(mean_age / 5**step) for step in range(4)] if mean_age else []
    return {**space, "fade_days": (None, *days)}


def _has_order(histories: Histories, split: str) -> bool:
    return split == VISITS or (histories.is_timed and split != ORDERS)
