"""What can be counted of items and of users: all that the item factor and the ranker know of them, besides scores.

Each is known when a list is asked for, and "now" is the end of the data for everyone. None tells when a user was last
there: where each user's latest rows are held out, that gives away the era of the answer, which no real request does.
"""

from functools import cached_property

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.solvers import Ridge
from recsys_emb.events.log import DAY
from recsys_emb.recommend.histories import Histories, relative_rates
from recsys_emb.recommend.scorers.context import FitContext

# The half-life of each trend, in periods.
TRENDS = {"fastest_trend": 0.1, "fast_trend": 0.3, "trend": 1.0, "slow_trend": 3.0}
TIMELESS = ("popularity", "few_users", "strength", "conversion", "repeat_rate", "keen_users", "feature_conversion")
TIMED = (*TRENDS, "age", "idleness", "lateness", "feature_trend")
ITEM_STATISTICS = (*TIMELESS, *TIMED)
PAIR_STATISTICS = 7
USER_STATISTICS = ("by_history_length", "by_popular_taste", "by_repeat_share", "by_like_share")

TREND_PRIOR = 1.0  # recent events; an item with no more than these is taken to be neither rising nor falling
PRIOR_USERS = 3  # ordinary ones, who are added to an item's in a mean over them
LEAST_AGE = 0.05  # in periods: anything more recent is about as new
FEATURE_PENALTY, FEATURE_STEPS = 4.0, 10


class Statistics:
    """Those of these histories, each worked out when it is first asked for. Most are logs, and 0 for a usual item."""

    def __init__(self, histories: Histories, context: FitContext) -> None:
        self.histories, self._features = histories, context.item_features
        self.cold = histories.indices.new_zeros(context.item_count).bool() if context.cold is None else context.cold
        self._columns: dict[tuple[str, float | None], Tensor] = {}

    def item_table(self, period: float | None) -> Tensor:
        """A column for each of `ITEM_STATISTICS`."""
        return torch.stack([self.column(name, period) for name in ITEM_STATISTICS], 1)

    def column(self, name: str, period: float | None = None) -> Tensor:
        """By item. Time is counted in periods of so many days; with none, what depends on it is zero."""
        key = name, period if name in TIMED else None
        if key not in self._columns:
            self._columns[key] = self._timed(name, period) if name in TIMED else self._timeless(name)
        return self._columns[key]

    @cached_property
    def default_period(self) -> float | None:
        return self.histories.default_half_life() if self.histories.is_timed else None

    @cached_property
    def totals(self) -> Tensor:
        """Each item's total strength."""
        return self.histories.popularity(len(self.cold))

    @cached_property
    def user_moments(self) -> Tensor:
        """The mean and the spread of each of `USER_STATISTICS`."""
        table = user_statistics(self._likes, self.column("popularity"))[self._likes.lengths > 0]
        mean = table.sum(0) / max(1, len(table))
        return torch.stack([mean, (table - mean).norm(dim=0) / max(1, len(table)) ** 0.5 + 0.05])

    def _timeless(self, name: str) -> Tensor:
        if name == "popularity":  # relative to the item of an ordinary event, so that scores keep their size
            logs = (self.totals + 1).log()
            return logs - self.totals @ logs / self.totals.sum().clamp(min=1e-30)
        likes = self._likes
        if name == "few_users":
            return 1 / (1 + self._users)
        if name in ("strength", "conversion"):  # of all who met it, dislikes included
            amounts = likes.weights if name == "strength" else likes.is_liked & likes.is_seen
            return relative_rates(self._sums(amounts), self._typical.indices.bincount(minlength=len(self.cold))).log()
        if name == "repeat_rate":
            repeaters = self._sums(likes.counts > 1)
            return relative_rates(repeaters, self._users).log() * repeaters.any()
        if name == "keen_users":
            return self._centred_means(likes.lengths.log()[likes.owners])
        return self._predicted(self.column("conversion"))

    def _timed(self, name: str, period: float | None) -> Tensor:
        likes = self._likes
        if period is None:
            return torch.zeros_like(self.totals)
        if name in TRENDS:
            recent = self.histories.popularity(len(self.cold), TRENDS[name] * period)
            expected = self.totals * (recent.sum() / self.totals.sum().clamp(min=1e-30))
            return ((recent + TREND_PRIOR) / (expected + TREND_PRIOR)).log()
        if name in ("age", "idleness"):  # since its first row, and since its last
            rows = likes.rows()
            ages = ((self.histories.latest_time() - rows.times) / DAY / period).float().clamp(min=0)
            ends = torch.zeros_like(self.totals)
            ends.scatter_reduce_(0, rows.indices, ages, "amax" if name == "age" else "amin", include_self=False)
            return self._centred_means(((ends + LEAST_AGE).log() / 2)[likes.indices], prior=0)
        if name == "lateness":  # how far on in their histories people come to it
            return self._centred_means(-5 * (likes.distance_from_end + 0.5) / likes.lengths[likes.owners])
        return self._predicted(self.column("trend", period))

    @cached_property
    def _typical(self) -> Histories:
        """Without heavy users, one of whom could make every item look fresh."""
        return self.histories.where(self.histories.is_typical())

    @cached_property
    def _likes(self) -> Histories:
        return self._typical.positives()

    @cached_property
    def _users(self) -> Tensor:
        return self._likes.indices.bincount(minlength=len(self.cold)).float()

    def _sums(self, values: Tensor) -> Tensor:
        return self._likes.indices.bincount(values.double(), len(self.cold)).float()

    def _centred_means(self, values: Tensor, prior: int = PRIOR_USERS) -> Tensor:
        """By item, how far the `values` of its entries lie above those of all."""
        return self._sums(values - values.mean()) / (self._users + prior).clamp(min=1)

    def _predicted(self, column: Tensor) -> Tensor:
        """What each item's features say of the column: how the items of its kind do."""
        if self._features is None or not self._features.informative:
            return torch.zeros_like(column)
        bags = self._features.bags
        ridge = Ridge(bags.where(self._users[bags.owners] > 0), self._features.width)
        return bag_sums(ridge.solve(column[:, None], FEATURE_PENALTY, FEATURE_STEPS), bags)[:, 0]


def user_statistics(likes: Histories, popularity: Tensor) -> Tensor:
    """A column for each of `USER_STATISTICS`: the log of the length, and three means over the history."""
    by_entry = torch.stack([popularity[likes.indices], likes.counts > 1, likes.is_liked & likes.is_seen], 1)
    lengths = likes.lengths.clamp(min=1)[:, None]
    sums = by_entry.new_zeros(len(likes), by_entry.shape[1]).index_add_(0, likes.owners, by_entry)
    return torch.cat([lengths.log(), sums / lengths], 1)


def pair_statistics(histories: Histories, candidates: Bags) -> Tensor:
    """By candidate: what its history has done with it, and whether that was in the basket, and how large that is."""
    table = torch.zeros(len(candidates.indices), PAIR_STATISTICS, device=candidates.indices.device)
    if len(histories.indices):
        columns = (
            torch.ones_like(histories.weights),
            histories.weights,
            histories.is_seen,
            histories.counts.log1p(),
            histories.visits_before_last().log1p(),
        )
        entries = histories.find(candidates)
        table[:, :5] = torch.stack(columns, 1)[entries] * (entries >= 0)[:, None]
    if histories.baskets is not None:
        table[:, 5] = histories.baskets.find(candidates) >= 0
        table[:, 6] = histories.baskets.lengths.log1p()[candidates.owners]
    return table
