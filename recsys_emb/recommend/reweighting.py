"""Which events of a history, which items of the catalogue and which users a scorer counts for more.

A summary calls this emphasis. It applies to any scorer after it is fitted, so a change to it needs no fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.recommend.histories import Histories, round_to_two_digits
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings
from recsys_emb.recommend.statistics import ITEM_STATISTICS, TIMED, USER_STATISTICS, Statistics, user_statistics
from recsys_emb.validation.baskets import ORDERS, VISITS

LEARNED = (*ITEM_STATISTICS, *USER_STATISTICS)  # by gradient descent; the other settings are searched
OF_EVENTS = ("fade_visits", "fade_days", "rarity", "browsing")  # the settings that weigh a history
NEUTRAL: Settings = {
    "fade_visits": None,
    "fade_days": None,
    "rarity": 0.0,
    "browsing": 1.0,
    "trend_days": None,
    **dict.fromkeys(LEARNED, 0.0),
}
MAX_COEFFICIENT = 5.0  # either way. Learned ones are seldom past 1, and far larger ones overflow


def _coefficient(name: str, value: object) -> float:
    number = checks.finite_number(name, value)
    if abs(number) > MAX_COEFFICIENT:
        raise SettingError(f"{name} must be from {-MAX_COEFFICIENT:g} to {MAX_COEFFICIENT:g}, not {value!r}.")
    return number


SETTING_CHECKS = dict.fromkeys(("rarity", *LEARNED), _coefficient)
SETTING_CHECKS |= dict.fromkeys(("fade_visits", "trend_days", "fade_days", "browsing"), checks.positive_number)
MAX_SPREADS = 2.5  # standard deviations from the mean, at which a user's statistics are clipped


@dataclass(frozen=True)
class Reweighting:
    """An event counts half once it lies `fade_visits` visits, or `fade_days` days, before its user's last.

    It is also divided by its item's popularity to the power `rarity`, and multiplied by `browsing` if its item has not
    had the goal.

    The log of an item's factor is linear in its statistics, and each has a setting for its coefficient. Their period
    is `trend_days`. The log of a user's factor, on the scorer's weight in a blend, is likewise linear in theirs.
    """

    settings: Settings
    sources: Tensor  # by item: its factor as a source, in a history
    targets: Tensor  # by item: its factor as a target, on its score
    cold: Tensor  # by item: whether it has features but no events
    popularity: Tensor | None = None  # this and the next are what users' factors need, if there are any
    user_moments: Tensor | None = None

    @classmethod
    def fit(cls, statistics: Statistics, given: Settings, scorer: Scorer) -> Self:
        settings = {**NEUTRAL, **given, **{name: NEUTRAL[name] for name in unused_settings(scorer)}}
        if any(settings[name] for name in TIMED):
            settings["trend_days"] = settings["trend_days"] or statistics.default_period
        popularity = statistics.column("popularity")
        logs = torch.zeros_like(popularity)
        for name in ITEM_STATISTICS:
            if settings[name]:
                logs += settings[name] * statistics.column(name, settings["trend_days"])
        sources, targets = (-settings["rarity"] * popularity).exp(), (scorer.reweighting_power * logs).exp()
        if any(settings[name] for name in USER_STATISTICS):
            return cls(settings, sources, targets, statistics.cold, popularity, statistics.user_moments)
        return cls(settings, sources, targets, statistics.cold)

    def apply(self, histories: Histories) -> Histories:
        if all(self.settings[name] == NEUTRAL[name] for name in OF_EVENTS):
            return histories
        weights = histories.weights * self.sources[histories.indices]
        if self.settings["browsing"] != 1:
            weights = torch.where(histories.is_seen, weights, weights * self.settings["browsing"])
        # A hyperbola, unlike a half-life, leaves the distant past some say.
        if visits := self.settings["fade_visits"]:
            weights /= 1 + histories.visits_before_last() / visits
        if days := self.settings["fade_days"]:
            weights /= 1 + histories.days_before_last() / days
        return replace(histories, weights=weights)

    def user_factors(self, shown: "ShownHistories") -> Tensor:
        """By history, what the scorer's weight is multiplied by."""
        if self.popularity is None or self.user_moments is None:
            return shown.likes.weights.new_ones(len(shown.likes))
        coefficients = torch.tensor([self.settings[name] for name in USER_STATISTICS]).to(self.targets)
        return (shown.users(self.popularity, self.user_moments) * coefficients).sum(1).exp()


class ShownHistories:
    """Histories in the forms that scorers take. Each is made once for all the scorers that were fitted together."""

    def __init__(self, histories: Histories) -> None:
        self.likes = histories.positives()
        dislikes = None if self.likes is histories else histories.dislikes()
        self.dislikes = dislikes if dislikes is not None and dislikes.indices.numel() else None
        self._users: Tensor | None = None

    def users(self, popularity: Tensor, moments: Tensor) -> Tensor:
        """Their statistics, standardised and clipped. An empty history counts as the mean user's."""
        if self._users is None:
            mean, spread = moments
            table = (user_statistics(self.likes, popularity) - mean) / spread
            self._users = table.clamp(-MAX_SPREADS, MAX_SPREADS) * (self.likes.lengths > 0)[:, None]
        return self._users


def unused_settings(scorer: Scorer) -> set[str]:
    """Those that stay neutral for this scorer."""
    return {*scorer.ignored_reweighting, *(() if scorer.reweighting_power else (*ITEM_STATISTICS, "trend_days"))}


def default_reweighting(histories: Histories, split: str) -> Settings:
    """Where the search starts."""
    return {"fade_visits": 10.0} if _has_order(histories, split) else {}


def reweighting_search_space(histories: Histories, split: str) -> SearchSpace:
    """In the order to try them, which matters when trials run out."""
    space: dict[str, Sequence[float | None]] = {}
    if not histories.is_seen.all():
        space["browsing"] = (2.0, 1.0, 0.5, 0.25)
    if _has_order(histories, split):
        space["fade_visits"] = (None, 30.0, 10.0, 3.0, 1.0, 0.3)
    space["rarity"] = (0.5, 0.2, 0.0, -0.2, -0.5)
    if histories.is_timed and split not in (VISITS, ORDERS):
        mean_age = float(histories.days_before_last().mean())
        space["fade_days"] = (None, *(round_to_two_digits(mean_age / 5**step) for step in range(4) if mean_age))
    return space


def _has_order(histories: Histories, split: str) -> bool:
    return split == VISITS or (histories.is_timed and split != ORDERS)
