"""Which events of a history, and which items of the catalogue, count for more.

These settings apply to any part after it is fitted, so a trial of them costs one scoring and no fit.
"""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from recsys_emb.recommend.data import (
    USUAL,
    Histories,
    days_before_last,
    half_lives,
    is_timed,
    later_visits,
    recent_popularity,
    rounded,
)
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings

NEUTRAL: Settings = {
    "fade_visits": None,
    "trend": 0.0,
    "trend_days": None,
    "fade_days": None,
    "popularity": 0.0,
    "rarity": 0.0,
}
POWERS = {"popularity": (-0.3, -0.15, 0.0, 0.15, 0.35, 0.7), "rarity": (0.5, 0.2, 0.0, -0.2, -0.5)}
TREND_PRIOR = 1.0  # recent events; an item with no more than these is taken to be neither rising nor falling


@dataclass(frozen=True)
class Reweighting:
    """An event counts half once it lies `fade_visits` visits, or `fade_days` days, before its user's last.

    It is also divided by its item's popularity to the power `rarity`. A score is multiplied by the item's
    popularity to the power `popularity`, and by its recent share over its overall share to the power `trend`.
    """

    settings: Settings
    sources: Tensor  # by item: what it counts for in a history
    targets: Tensor  # by item: what its score is multiplied by
    cold: Tensor  # by item: whether features alone speak for it

    @classmethod
    def fit(cls, histories: Histories, given: Settings, scorer: Scorer, cold: Tensor | None = None) -> Self:
        cold = histories.indices.new_zeros(scorer.item_count).bool() if cold is None else cold
        settings, item_count = {**NEUTRAL, **given, **{name: NEUTRAL[name] for name in scorer.ignores}}, len(cold)
        totals = histories.indices.bincount(histories.weights.double(), item_count).float()
        # Relative to the item of an ordinary event, so that weights and scores keep their size.
        relative = (totals + 1) / ((totals @ (totals + 1).log()) / totals.sum().clamp(min=1e-30)).exp()
        targets = relative ** settings["popularity"]
        if settings["trend"]:
            recent = recent_popularity(histories, settings["trend_days"], item_count)
            expected = totals * (recent.sum() / totals.sum())
            targets *= ((recent + TREND_PRIOR) / (expected + TREND_PRIOR)) ** settings["trend"]
        return cls(settings, relative ** -settings["rarity"], targets**scorer.leverage, cold)

    def of(self, histories: Histories) -> Histories:
        weights = histories.weights * self.sources[histories.indices]
        # A hyperbola, unlike a half-life, leaves the distant past some say.
        if visits := self.settings["fade_visits"]:
            weights /= 1 + later_visits(histories) / visits
        if days := self.settings["fade_days"]:
            weights /= 1 + days_before_last(histories) / days
        return replace(histories, weights=weights)

    def telling(self, search_space: SearchSpace) -> SearchSpace:
        """Without those that would change nothing."""
        return {name: ladder for name, ladder in search_space.items() if name != "trend_days" or self.settings["trend"]}


def first_guess(histories: Histories) -> Settings:
    if not is_timed(histories):
        return {}
    return {"fade_visits": 10.0, "trend": 0.25, "trend_days": half_lives(histories)[USUAL]}


def reweighting_search_space(histories: Histories, powers_first: bool) -> SearchSpace:
    """In the order to try them, which matters when trials run out."""
    if not is_timed(histories):
        return POWERS
    usual_age = float(days_before_last(histories).mean())
    by_time = {
        "fade_visits": (None, 30.0, 10.0, 3.0, 1.0, 0.3),
        "trend": (0.0, 0.25, 0.5, 1.0, 1.5),
        "trend_days": half_lives(histories),
    }
    by_days = {"fade_days": (None, *(rounded(usual_age / 5**step) for step in range(4) if usual_age))}
    return {**(POWERS if powers_first else {}), **by_time, **POWERS, **by_days}
