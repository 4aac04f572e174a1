"""The event log, the strengths that ratings and amounts give, and the histories that scorers learn from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.errors import DataError, option
from recsys_emb.validation.metrics import pair_keys
from recsys_emb.validation.splits import carry_ratings

DAY = 86_400_000_000  # microseconds
STRONGEST_LIKE, UNRATED = 1.5, 1.0
WEAKEST_AMOUNT, STRONGEST_AMOUNT = 0.3, 3.0
RECENT_SHARES = (0.3, 0.1, 0.03, 0.01)  # of all events; the ages that hold them are the half-lives to try
AGE_SAMPLE = 2**20  # events, which are enough to find those ages to two digits


@dataclass(frozen=True)
class Histories(Bags):
    """One bag for each user: their items, once each and oldest first. The weights are strengths.

    Ages are measured from the data, never from the clock.
    """

    times: Tensor  # of the pair's latest row, in microseconds; in a basket, its position
    counts: Tensor  # of the pair's rows
    features: Bags | None = None  # of the users, one bag for each history
    sequences: Bags | None = None  # if any pair is repeated: the item of each of a user's rows, oldest first

    @classmethod
    def from_baskets(cls, baskets: Bags) -> Self:
        """From each basket's items in order, on the CPU. Each item counts once, and is a visit of its own."""
        pairs = pd.Index(pair_keys(baskets.owners.numpy(), baskets.indices.numpy()))
        latest = baskets.where(torch.from_numpy(~pairs.duplicated(keep="last")))
        positions = torch.arange(len(latest.indices)) - latest.offsets[latest.owners]
        return cls(**vars(latest), times=positions, counts=latest.weights, sequences=baskets)

    def positives(self) -> Self:
        """Drop the items of zero strength, which were seen but show no interest."""
        return self.where(self.weights > 0)

    def in_order(self) -> Bags:
        """List an item wherever it came, not only at its latest. Repeats count less, so that a loop does not rule."""
        if self.sequences is None or not len(self.indices):
            return Bags(self.offsets, self.indices, self.weights)
        width = int(self.sequences.indices.max()) + 1
        pairs, entries = (self.owners * width + self.indices).sort()
        wanted = self.sequences.owners * width + self.sequences.indices
        positions = torch.searchsorted(pairs[:-1], wanted)
        weights = (self.weights * self.counts.rsqrt())[entries[positions]]
        return replace(self.sequences, weights=weights).where(pairs[positions] == wanted)

    def with_features(self, features: Bags | None) -> Self:
        """Attach the users' features. Any further users that they describe get empty histories."""
        if features is None:
            return self
        sequences = None if self.sequences is None else self.sequences.extended(len(features))
        return replace(self.extended(len(features)), features=features, sequences=sequences)

    def take(self, rows: Tensor) -> Self:
        return super().take(rows)._select_side_bags(lambda bags: bags.take(rows))

    def span(self, start: int, stop: int) -> Self:
        return super().span(start, stop)._select_side_bags(lambda bags: bags.span(start, stop))

    @property
    def is_timed(self) -> bool:
        return bool((self.times != self.times[:1]).any())

    def visits_before_last(self) -> Tensor:
        """How many later times each entry's history holds. The lines of one order share a time, so they fade alike."""
        visits = (self.times.diff(prepend=self.times[:1]) != 0).cumsum(0)
        return self._below_last(visits).float()

    def days_before_last(self) -> Tensor:
        """The days from each entry to the last of its own history."""
        return self._below_last(self.times).float() / DAY

    def popularity(self, item_count: int, half_life: float | None = None) -> Tensor:
        """Each item's total strength, halved for every `half_life` days before the latest event of all."""
        if half_life is None:
            weights = self.weights.double()
        else:
            weights = self._ages().div_(-half_life).exp2_().mul_(self.weights)
        return self.indices.bincount(weights, item_count).float()

    def half_lives(self) -> list[float]:
        """Half-lives in days that suit the pace of the data, longest first."""
        ages = self._ages(stride=len(self.times) // AGE_SAMPLE + 1).cpu().numpy()
        ages = ages[ages > 0] if ages.any() else np.ones(1)
        ranks = [int(share * len(ages)) for share in RECENT_SHARES]
        # torch's kthvalue is quadratic on a long history.
        return [round_to_two_digits(age) for age in np.partition(ages, ranks)[ranks]]

    def default_half_life(self) -> float:
        return self.half_lives()[1]

    def _ages(self, stride: int = 1) -> Tensor:
        """In days, before the latest event of all."""
        ages = self.times.max() - self.times[::stride] if len(self.times) else self.times
        return ages.double().div_(DAY)

    def _below_last(self, values: Tensor) -> Tensor:
        """How far each entry's value lies below that of its history's last entry."""
        return values[self.offsets[1:][self.owners] - 1] - values

    def _select_side_bags(self, select: Callable[[Bags], Bags]) -> Self:
        if self.features is None and self.sequences is None:
            return self
        features = None if self.features is None else select(self.features)
        sequences = None if self.sequences is None else select(self.sequences)
        return replace(self, features=features, sequences=sequences)


@dataclass(frozen=True)
class Feedback:
    """How ratings and amounts become strengths. An ordinary liked event has a strength of about 1."""

    low_rating: float = 0.25  # the most that a rating below a like counts for
    use_amounts: bool = True  # if not, each row counts 1
    amount_power: float = 1.0

    def rating_strengths(self, ratings: np.ndarray, liked: float) -> np.ndarray:
        """Likes rise from 1 with their percentile. Other ratings fall away as a square, to nothing at zero.

        NaN is an item that was seen but not rated.
        """
        is_rated = ~np.isnan(ratings)
        if not is_rated.all():
            strengths = np.full(len(ratings), UNRATED)
            strengths[is_rated] = self.rating_strengths(ratings[is_rated], liked)
            return strengths
        codes, levels = pd.factorize(ratings, sort=True)
        counts = np.bincount(codes)
        below = np.cumsum(counts) - counts
        is_liked = levels >= liked
        lows = counts[~is_liked].sum()
        like = 1 + (STRONGEST_LIKE - 1) * (below - lows) / max(1, len(ratings) - lows)
        least_like = levels[is_liked].min(initial=np.inf)
        low = self.low_rating * (levels.clip(0, max(0, least_like)) / max(least_like, 1e-300)) ** 2
        return np.where(is_liked, like, low)[codes]

    def amount_strengths(self, totals: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """1 for a pair whose total is a typical row's amount, then rising with its logarithm.

        The more the rows' `amounts` scatter, the less a large one says, so that bulk orders do not rule.
        """
        power = self.amount_power / (1 + np.log(amounts).std())
        return np.log2(1 + (totals / np.median(amounts)) ** power).clip(WEAKEST_AMOUNT, STRONGEST_AMOUNT)


@dataclass(frozen=True)
class EventLog:
    """Every row that was fitted or added, in file order, with users and items as table rows."""

    user_count: int
    item_count: int
    liked: float | None  # the least rating that is a like
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None  # NaN where the item was seen but not rated
    amounts: np.ndarray | None
    times: np.ndarray | None  # in microseconds

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, users: np.ndarray, items: np.ndarray, liked: float | None) -> Self:
        """`frame` is that of `Interactions`, and `users` and `items` are its IDs, encoded."""

        def column(name: str, dtype: str) -> np.ndarray | None:
            return frame[name].to_numpy(dtype, copy=True) if name in frame else None

        times = column("timestamp", "datetime64[us]")
        return cls(
            user_count=int(users.max()) + 1,
            item_count=int(items.max()) + 1,
            liked=liked,
            users=users,
            items=items,
            ratings=column("rating", "float64"),
            amounts=column("weight", "float64"),
            times=None if times is None else times.view(np.int64),
        )

    def __len__(self) -> int:
        return len(self.users)

    @property
    def is_timed(self) -> bool:
        return self.times is not None and bool((self.times != self.times[:1]).any())

    @property
    def amounts_vary(self) -> bool:
        return self.amounts is not None and bool(self.amounts.min() < self.amounts.max())

    def where(self, keep: np.ndarray) -> Self:
        return replace(self, **{name: rows[keep] for name, rows in self._columns().items()})

    def append(self, later: Self) -> Self:
        """A new log of these rows and then the `later` ones."""
        columns: Any = {name: np.concatenate([rows, getattr(later, name)]) for name, rows in self._columns().items()}
        user_count = max(self.user_count, int(later.users.max(initial=0)) + 1)
        item_count = max(self.item_count, int(later.items.max(initial=0)) + 1)
        return replace(self, user_count=user_count, item_count=item_count, **columns)

    def contains(self, other: Self) -> np.ndarray:
        """For each row of `other`, whether one of this log's is the same in every column. Both must have times."""
        assert self.times is not None and other.times is not None
        recent = self.where(self.times >= other.times.min())
        if not len(recent):
            return np.zeros(len(other), bool)
        theirs = pd.MultiIndex.from_arrays([getattr(other, name) for name in self._columns()])
        return theirs.isin(pd.MultiIndex.from_arrays(list(recent._columns().values())))

    def keep_users(self, kept: np.ndarray) -> Self:
        """Drop the users who are not `kept`, a mask of table rows, and renumber the others."""
        log = self.where(kept[self.users])
        return replace(log, users=(kept.cumsum() - 1)[log.users], user_count=int(kept[: self.user_count].sum()))

    def histories(self, feedback: Feedback) -> Histories:
        """Repeated pairs are merged: amounts add up (a row with none counts 1) and the latest rating stands."""
        starts, order = (tensor.numpy() for tensor in self._sort_by_user_and_time())
        amounts = np.ones(len(order)) if self.amounts is None else self.amounts
        offsets, rows, totals, counts = _merge_repeats(starts, order, self.items, amounts, self.item_count)
        has_repeats = len(rows) < len(order)
        strengths = np.ones(len(rows), np.float32)
        if self.ratings is not None and self.liked is not None:
            ratings = carry_ratings(self.users, self.items, self.ratings, order) if has_repeats else self.ratings
            strengths *= feedback.rating_strengths(ratings[rows], self.liked)
        if len(rows) and self.amounts is not None and feedback.use_amounts:
            strengths *= feedback.amount_strengths(totals, amounts)
        elif self.ratings is None and has_repeats:
            strengths *= feedback.amount_strengths(counts, np.ones(1))
        times = np.zeros(len(rows), np.int64) if self.times is None else self.times[rows]
        histories = Histories(*map(torch.from_numpy, (offsets, self.items[rows], strengths, times, counts)))  # type: ignore[arg-type]
        if not has_repeats:
            return histories
        sequences = Bags(torch.from_numpy(starts), torch.from_numpy(self.items[order]), torch.ones(len(order)))
        return replace(histories, sequences=sequences)

    def feedback_search_space(self, histories: Histories, feedback: Feedback) -> dict[str, tuple]:
        """The values to try for those settings of `feedback` that can make a difference to these rows."""
        space: dict[str, tuple] = {}
        if self.ratings is not None and ((self.ratings < self.liked) & (self.ratings > 0)).any():
            space["low_rating"] = (0.75, 0.5, 0.25, 0.0)
        has_repeats = self.ratings is None and len(histories.indices) < len(self.items)
        if has_repeats or (self.amounts_vary and feedback.use_amounts):
            space["amount_power"] = (2.0, 1.0, 0.5, 0.25)
        return space

    def _columns(self) -> dict[str, Any]:
        return {name: rows for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}

    def _sort_by_user_and_time(self) -> tuple[Tensor, Tensor]:
        """Where each user's rows start, and the rows in that order."""
        users = torch.from_numpy(self.users)
        if self.times is None or (self.times[:-1] <= self.times[1:]).all():
            return group_by_key(users, self.user_count)
        by_time = torch.from_numpy(self.times).argsort(stable=True)
        offsets, order = group_by_key(users[by_time], self.user_count)
        return offsets, by_time[order]


def like_threshold(frame: pd.DataFrame, liked: float | None) -> float | None:
    """The least rating that is a like: `liked`, or else the mean, but never zero or less. None without ratings."""
    if "rating" not in frame:
        return None
    ratings = frame["rating"].dropna().to_numpy("float64")
    highest = float(ratings.max(initial=-np.inf))
    if liked is None and highest > 0:
        mean = min(float(ratings.mean()), highest)  # rounding can lift the mean of equal ratings above them
        return mean if mean > 0 else float(ratings[ratings > 0].min())
    if liked is None or liked > highest:
        raise DataError(
            f"No rating counts as a like: the highest is {highest:g}. Set {option('liked')} to the least "
            "rating that is one, or ignore the ratings with rating=False (--rating none)."
        )
    return liked


def round_to_two_digits(value: Tensor | float) -> float:
    """For a setting that a summary will show."""
    return float(f"{float(value):.2g}")


@jit.kernel
def _merge_repeats(
    offsets: np.ndarray, order: np.ndarray, items: np.ndarray, amounts: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The new offsets, and for each pair its latest row, its total amount and its number of rows."""
    latest, total, count = np.empty(item_count, np.int64), np.zeros(item_count), np.zeros(item_count, np.float32)
    merged, rows = np.zeros_like(offsets), np.empty_like(order)
    totals, counts, pairs = np.empty(len(order)), np.empty(len(order), np.float32), 0
    for user in range(len(offsets) - 1):
        for row in order[offsets[user] : offsets[user + 1]]:
            latest[items[row]] = row
            total[items[row]] += amounts[row]
            count[items[row]] += 1
        for row in order[offsets[user] : offsets[user + 1]]:
            item = items[row]
            if latest[item] == row:
                rows[pairs], totals[pairs], counts[pairs] = row, total[item], count[item]
                total[item] = count[item] = 0
                pairs += 1
        merged[user + 1] = pairs
    return merged, rows[:pairs], totals[:pairs], counts[:pairs]
