"""How ratings, amounts and types of event become strengths. An ordinary like is about 1, and a dislike below zero."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.events.event_types import EventTypes, Stage, type_name
from recsys_emb.events.log import EventLog, heavy_user_limit
from recsys_emb.io.feedback import MAX_LEVELS

STRONGEST_LIKE, UNRATED = 1.5, 1.0
WEAKEST_AMOUNT, STRONGEST_AMOUNT = 0.3, 3.0
ALWAYS_LIKED = 0.8  # of the highest rating: 4 stars of 5
DISLIKED = 0.4  # of the way up the scale: 2 stars of 5 are below that

# Where the search starts. The goal is worth 1, whatever its stage.
USUAL_WORTHS = {
    Stage.DISLIKE: -1.0,
    Stage.REMOVAL: -0.3,
    Stage.IMPRESSION: 0.02,
    Stage.UNKNOWN: 0.25,
    Stage.VIEW: 0.25,
    Stage.CLICK: 0.25,
    Stage.PLAY: 0.5,
    Stage.FAVOURITE: 0.5,
    Stage.CART: 0.5,
    Stage.CHECKOUT: 0.75,
    Stage.PURCHASE: 1.0,
}
WORTHS = (1.5, 1.0, 0.75, 0.5, 0.25, 0.1, 0.02)
MAX_SEARCHED_TYPES, MIN_SEARCHED_SHARE = 4, 0.01  # the commonest types, if they have such a share of the rows
WORTH_OF = "worth of "  # and a type's name: its key among the settings of a search


@dataclass(frozen=True)
class RatingScale:
    """Likes rise from 1 with their percentile. Middling ratings fall away as a square, and the lowest are dislikes."""

    levels: np.ndarray  # the distinct ratings, ascending
    liked: float
    likes_below: np.ndarray  # by level, the share of all likes that are lower
    low_rating: float
    bottom: float  # of the scale, though nobody may have given it
    disliked: float  # ratings below this are

    @classmethod
    def fit(cls, ratings: np.ndarray, liked: float, low_rating: float, group: ProcessGroup = ONE_PROCESS) -> Self:
        levels, counts = _value_counts(ratings, group)
        if not len(levels):
            levels, counts = np.array([liked]), np.ones(1, int)
        likes = counts * (levels >= liked)
        bottom = min(levels[0], 1 if levels[-1] > 2 else 0)
        # What most rows have is no dislike: such a 1 stands for a view. Zero and less always say no.
        median = levels[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        disliked = min(liked, bottom + DISLIKED * (levels[-1] - bottom), median if median > 0 else np.inf)
        return cls(levels, liked, (np.cumsum(likes) - likes) / max(1, likes.sum()), low_rating, bottom, disliked)

    def strengths(self, ratings: np.ndarray) -> np.ndarray:
        """NaN is an item that was seen but not rated."""
        codes, ratings = pd.factorize(ratings, use_na_sentinel=False)  # there are few distinct ones
        like = 1 + (STRONGEST_LIKE - 1) * np.interp(ratings, self.levels, self.likes_below)
        least_like = next(iter(self.levels[self.levels >= self.liked]), self.liked)
        low = self.low_rating * (ratings.clip(0, max(0, least_like)) / max(least_like, 1e-300)) ** 2
        dislike = -(((self.disliked - ratings) / max(self.disliked - self.bottom, 1e-9)).clip(0, 1) ** 2)
        cases = np.isnan(ratings), ratings >= self.liked, ratings < self.disliked
        return np.select(cases, (UNRATED, like, dislike), low)[codes]


def checked_worths(name: str, worths: object) -> dict[str, float]:
    if not isinstance(worths, Mapping):
        raise SettingError(f"{name} must map types of event to numbers, as in {{'view': 0.1}}, not {worths!r:.60}.")
    return {type_name(key): checks.finite_number(f"The worth of {key!r}", worth) for key, worth in worths.items()}


SETTING_CHECKS = {
    "low_rating": checks.non_negative_number,
    "use_amounts": checks.flag,
    "amount_power": checks.positive_number,
    "worths": checked_worths,
}


@dataclass(frozen=True)
class Feedback:
    """The settings by which ratings, amounts and types of event count. The search chooses them."""

    low_rating: float = 0.25  # the most that a rating below a like counts for
    use_amounts: bool = True  # if not, each row counts 1
    amount_power: float = 1.0
    worths: tuple[tuple[str, float], ...] = ()  # of the types whose worth is not the usual one

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return replace(cls(**state), worths=tuple(map(tuple, state.get("worths", ()))))

    def worth(self, name: str, types: EventTypes) -> float:
        return 1.0 if types.is_goal(name) else dict(self.worths).get(name, USUAL_WORTHS[types.stage(name)])

    def settings(self, types: EventTypes) -> dict[str, Any]:
        """As a search names them."""
        own = {"low_rating": self.low_rating, "amount_power": self.amount_power}
        return own | {WORTH_OF + name: self.worth(name, types) for name in types.names}

    def changed(self, change: Mapping[str, Any]) -> Self:
        worths = {key.removeprefix(WORTH_OF): value for key, value in change.items() if key.startswith(WORTH_OF)}
        others = {key: value for key, value in change.items() if not key.startswith(WORTH_OF)}
        return replace(self, worths=tuple(sorted((dict(self.worths) | worths).items())), **others)

    def search_space(self, events: EventLog, has_repeats: bool) -> dict[str, tuple]:
        """The values to try for ratings and amounts, where those can make a difference to these rows."""
        space: dict[str, tuple] = {}
        if events.ratings is not None and ((events.ratings < events.liked) & (events.ratings > 0)).any():
            space["low_rating"] = (0.75, 0.5, 0.25, 0.0)
        if (has_repeats and events.ratings is None) or (events.amounts_vary and self.use_amounts):
            space["amount_power"] = (2.0, 1.0, 0.5, 0.25)
        return space


def worth_search_space(events: EventLog) -> dict[str, tuple]:
    """The values to try for the commonest types that are neither the goal nor a no."""
    if events.types is None:
        return {}
    types = events.event_types
    shares = np.bincount(events.types, minlength=len(types.names)) / len(events) * (~types.goals & (types.stages >= 0))
    codes = np.argsort(-shares, kind="stable")[:MAX_SEARCHED_TYPES]
    return {WORTH_OF + types.names[code]: WORTHS for code in codes if shares[code] >= MIN_SEARCHED_SHARE}


@dataclass(frozen=True)
class Scales:
    """What a whole log says is much or little. A few rows, such as a basket's, are measured against the model's."""

    feedback: Feedback
    ratings: RatingScale | None
    median_amount: float
    amount_scatter: float  # the standard deviation of the logarithms
    most_rows: float  # that one user may count for

    @classmethod
    def fit(cls, events: EventLog, latest: np.ndarray, feedback: Feedback, group: ProcessGroup) -> Self:
        """`events` are netted, and `latest` has each pair's last row. Each process of the `group` has some users."""
        rows_by_user = np.bincount(events.users)
        most_rows = heavy_user_limit(np.concatenate(group.all_gather_objects(rows_by_user)))
        is_typical = (rows_by_user <= most_rows)[events.users]
        rating_scale = None
        if events.ratings is not None and events.liked is not None:
            ratings = events.ratings[latest[is_typical[latest]]]
            rating_scale = RatingScale.fit(ratings, events.liked, feedback.low_rating, group)
        if events.amounts is None or not feedback.use_amounts:
            return cls(feedback, rating_scale, 1.0, 0.0, most_rows)
        amounts, counts = _value_counts(events.amounts[is_typical & (events.amounts > 0) & events.is_goal], group)
        if not len(amounts):
            return cls(feedback, rating_scale, 1.0, 0.0, most_rows)
        middle = np.searchsorted(counts.cumsum(), [(counts.sum() - 1) // 2, counts.sum() // 2], side="right")
        deviations = np.log(amounts) - np.average(np.log(amounts), weights=counts)
        scatter = np.average(deviations**2, weights=counts) ** 0.5
        return cls(feedback, rating_scale, float(amounts[middle].mean()), float(scatter), most_rows)

    def amount_strengths(self, totals: np.ndarray) -> np.ndarray:
        """1 for a pair whose total is a typical row's amount, then rising with its logarithm.

        The more the rows' amounts scatter, the less a large one says, so that bulk orders do not rule.
        """
        return _log_strengths(
            totals.clip(0) / self.median_amount, self.feedback.amount_power / (1 + self.amount_scatter)
        )

    def count_strengths(self, counts: np.ndarray) -> np.ndarray:
        return _log_strengths(counts, self.feedback.amount_power)


def _value_counts(values: np.ndarray, group: ProcessGroup) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of all processes, ascending and without NaN, and how often each occurs."""
    own = np.unique(values[~np.isnan(values)], return_counts=True)
    levels, counts = map(np.concatenate, zip(*group.all_gather_objects(own), strict=True))
    levels, codes = np.unique(levels, return_inverse=True)
    return levels, np.bincount(codes, counts).astype(np.int64)


def _log_strengths(ratios: np.ndarray, power: float) -> np.ndarray:
    return np.log2(1 + ratios.astype(np.float64) ** power).clip(WEAKEST_AMOUNT, STRONGEST_AMOUNT)


def like_threshold(events: EventLog, liked: float | None) -> float | None:
    """The least rating that is a like, or None without ratings.

    Unless `liked` is given it is the mean, within what the scale allows: 4 stars of 5 are a like, and 2 are not.
    """
    if events.ratings is None:
        return None
    is_rated = ~np.isnan(events.ratings)
    ratings = events.ratings[is_rated]
    highest = float(ratings.max(initial=-np.inf))
    if liked is None and highest > 0:
        typical = ratings[events.is_typical[is_rated]]
        mean = float((typical if len(typical) else ratings).mean())
        if mean <= 0:
            return float(ratings[ratings > 0].min())
        is_of_stars = highest in (5, 10) and 3 < len(np.unique(ratings)) <= MAX_LEVELS
        return min(max(mean, highest / 2) if is_of_stars else mean, ALWAYS_LIKED * highest)
    if liked is None or liked > highest:
        raise DataError(
            f"No rating counts as a like: the highest is {highest:g}. Set {option('liked')} to the least "
            "rating that is one, or ignore the ratings with rating=False (--rating none)."
        )
    return liked
