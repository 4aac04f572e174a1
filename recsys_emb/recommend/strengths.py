"""How ratings and amounts become strengths. An ordinary liked event has a strength of about 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys_emb.errors import DataError, option
from recsys_emb.events.log import EventLog

STRONGEST_LIKE, UNRATED = 1.5, 1.0
WEAKEST_AMOUNT, STRONGEST_AMOUNT = 0.3, 3.0


@dataclass(frozen=True)
class RatingScale:
    """Likes rise from 1 with their percentile. Other ratings fall away as a square, to nothing at zero."""

    levels: np.ndarray  # the distinct ratings, ascending
    liked: float
    likes_below: np.ndarray  # by level, the share of all likes that are lower
    low_rating: float

    @classmethod
    def fit(cls, ratings: np.ndarray, liked: float, low_rating: float) -> Self:
        levels, counts = np.unique(ratings[~np.isnan(ratings)], return_counts=True)
        if not len(levels):
            levels, counts = np.array([liked]), np.ones(1, int)
        likes = counts * (levels >= liked)
        return cls(levels, liked, (np.cumsum(likes) - likes) / max(1, likes.sum()), low_rating)

    def strengths(self, ratings: np.ndarray) -> np.ndarray:
        """NaN is an item that was seen but not rated."""
        like = 1 + (STRONGEST_LIKE - 1) * np.interp(ratings, self.levels, self.likes_below)
        least_like = next(iter(self.levels[self.levels >= self.liked]), self.liked)
        low = self.low_rating * (ratings.clip(0, max(0, least_like)) / max(least_like, 1e-300)) ** 2
        return np.where(np.isnan(ratings), UNRATED, np.where(ratings >= self.liked, like, low))


@dataclass(frozen=True)
class Feedback:
    """The settings of that, which the search chooses."""

    low_rating: float = 0.25  # the most that a rating below a like counts for
    use_amounts: bool = True  # if not, each row counts 1
    amount_power: float = 1.0

    def rating_scale(self, events: EventLog, rows: np.ndarray | None = None) -> RatingScale | None:
        """The scale of each pair's standing rating. `rows` are the pairs' latest, if those are at hand."""
        if events.ratings is None or events.liked is None:
            return None
        rows = events.latest_of_pairs(np.arange(len(events))) if rows is None else rows
        return RatingScale.fit(events.ratings[rows[events.is_typical[rows]]], events.liked, self.low_rating)

    def amount_strengths(self, totals: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """1 for a pair whose total is a typical row's amount, then rising with its logarithm.

        The more the rows' `amounts` scatter, the less a large one says, so that bulk orders do not rule.
        """
        power = self.amount_power / (1 + np.log(amounts).std())
        return np.log2(1 + (totals.clip(0) / np.median(amounts)) ** power).clip(WEAKEST_AMOUNT, STRONGEST_AMOUNT)

    def search_space(self, events: EventLog, has_repeats: bool) -> dict[str, tuple]:
        """The values to try for those settings that can make a difference to these rows."""
        space: dict[str, tuple] = {}
        if events.ratings is not None and ((events.ratings < events.liked) & (events.ratings > 0)).any():
            space["low_rating"] = (0.75, 0.5, 0.25, 0.0)
        if (has_repeats and events.ratings is None) or (events.amounts_vary and self.use_amounts):
            space["amount_power"] = (2.0, 1.0, 0.5, 0.25)
        return space


def like_threshold(events: EventLog, liked: float | None) -> float | None:
    """The least rating that is a like: `liked`, or else the mean, but never zero or less. None without ratings."""
    if events.ratings is None:
        return None
    is_rated = ~np.isnan(events.ratings)
    ratings = events.ratings[is_rated]
    highest = float(ratings.max(initial=-np.inf))
    if liked is None and highest > 0:
        typical = ratings[events.is_typical[is_rated]]
        mean = float((typical if len(typical) else ratings).mean())
        return min(mean, highest) if mean > 0 else float(ratings[ratings > 0].min())  # rounding can lift a mean
    if liked is None or liked > highest:
        raise DataError(
            f"No rating counts as a like: the highest is {highest:g}. Set {option('liked')} to the least "
            "rating that is one, or ignore the ratings with rating=False (--rating none)."
        )
    return liked
