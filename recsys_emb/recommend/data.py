"""The event log, the strengths that ratings and amounts give, and the histories that scorers learn from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.errors import DataError, option

DAY = 86_400_000_000  # microseconds
RECENT_SHARES = (0.3, 0.1, 0.03, 0.01)
ENOUGH_AGES = 2**20  # to find those shares to two digits
USUAL = 1  # the place of the default among them
HIGHEST_RATING = 1.5
SMALLEST_AMOUNT, LARGEST_AMOUNT = 0.3, 3.0


@dataclass(frozen=True)
class Histories(Bags):
    """Each user's items, once each and oldest first. The weights are strengths."""

    times: Tensor  # of the pair's latest row, in microseconds
    counts: Tensor  # of the pair's rows
    features: Bags | None = None  # of the users, one bag for each history
    steps: Bags | None = None  # if any pair is repeated: the item of each of a user's rows, oldest first

    @classmethod
    def of_baskets(cls, steps: Bags) -> Self:
        """From each basket's items in order, on the CPU. Each counts once, and is a visit of its own."""
        pairs = pd.Index(steps.owners.numpy() << 32 | steps.indices.numpy())
        latest = steps.where(torch.from_numpy(~pairs.duplicated(keep="last")))
        places = torch.arange(len(latest.indices)) - latest.offsets[latest.owners]
        return cls(latest.offsets, latest.indices, latest.weights, places, latest.weights, steps=steps)

    def interests(self) -> Self:
        """Without the items that were seen but say nothing of interest."""
        return self.where(self.weights > 0)

    def in_order(self) -> Bags:
        """With an item wherever it came, and not only at its latest. So that a loop does not rule, each counts less."""
        if self.steps is None or not len(self.indices):
            return Bags(self.offsets, self.indices, self.weights)
        width = int(self.steps.indices.max()) + 1
        pairs, entries = (self.owners * width + self.indices).sort()
        wanted = self.steps.owners * width + self.steps.indices
        places = torch.searchsorted(pairs[:-1], wanted)
        weights = (self.weights * self.counts.rsqrt())[entries[places]]
        return replace(self.steps, weights=weights).where(pairs[places] == wanted)

    def described(self, features: Bags | None) -> Self:
        """With these features of its users. Any further users that they describe get empty histories."""
        if features is None:
            return self
        steps = None if self.steps is None else self.steps.extended(len(features))
        return replace(self.extended(len(features)), features=features, steps=steps)

    def take(self, rows: Tensor) -> Self:
        return self._with_bags(super().take(rows), lambda bags: bags.take(rows))

    def span(self, start: int, stop: int) -> Self:
        return self._with_bags(super().span(start, stop), lambda bags: bags.span(start, stop))

    def _with_bags(self, chosen: Self, choose: Callable[[Bags], Bags]) -> Self:
        if self.features is self.steps is None:
            return chosen
        features, steps = (None if bags is None else choose(bags) for bags in (self.features, self.steps))
        return replace(chosen, features=features, steps=steps)


def is_timed(histories: Histories) -> bool:
    return bool((histories.times != histories.times[:1]).any())


def later_visits(histories: Histories) -> Tensor:
    """How many later times each entry's history holds. The lines of one order share a time, so they fade alike."""
    visits = (histories.times.diff(prepend=histories.times[:1]) != 0).cumsum(0)
    return _below_last(histories, visits).float()


def days_before_last(histories: Histories) -> Tensor:
    """From each entry to the last of its own history."""
    return _below_last(histories, histories.times).float() / DAY


def recent_popularity(histories: Histories, half_life: float, item_count: int) -> Tensor:
    """Each item's total strength, halved for every `half_life` days before the latest event of all."""
    faded = _days_old(histories).div_(-half_life).exp2_().mul_(histories.weights)
    return histories.indices.bincount(faded, item_count).float()


def half_lives(histories: Histories) -> list[float]:
    """Days that hold the latest 30%, 10%, ... of events: a half-life suits the pace of the data, not the calendar."""
    ages = _days_old(histories, every=len(histories.times) // ENOUGH_AGES + 1).cpu().numpy()
    ages = ages[ages > 0] if ages.any() else np.ones(1)
    places = [int(share * len(ages)) for share in RECENT_SHARES]
    return list(map(rounded, np.partition(ages, places)[places]))  # torch's kthvalue is quadratic on a long history


def rounded(days: Tensor | float) -> float:
    return float(f"{float(days):.2g}")


def _days_old(histories: Histories, every: int = 1) -> Tensor:
    times = histories.times
    return (times.max() - times[::every] if len(times) else times).double().div_(DAY)


def _below_last(histories: Histories, values: Tensor) -> Tensor:
    return values[histories.offsets[1:][histories.owners] - 1] - values


@dataclass(frozen=True)
class Feedback:
    """`low_rating` is the most that a rating below a like counts for. Without `use_amounts`, each row counts 1."""

    low_rating: float = 0.25
    use_amounts: bool = True
    amount_power: float = 1.0

    def of_ratings(self, ratings: np.ndarray, liked: float) -> np.ndarray:
        """Likes rise from 1 with their percentile. Other ratings fall away as a square, to nothing at zero."""
        codes, levels = pd.factorize(ratings, sort=True)
        counts = np.bincount(codes)
        below, is_liked = np.cumsum(counts) - counts, levels >= liked
        lows = counts[~is_liked].sum()
        like = 1 + (HIGHEST_RATING - 1) * (below - lows) / max(1, len(ratings) - lows)
        least_like = levels[is_liked].min(initial=np.inf)
        low = self.low_rating * (levels.clip(0, max(0, least_like)) / max(least_like, 1e-300)) ** 2
        return np.where(is_liked, like, low)[codes]

    def of_amounts(self, totals: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """1 for a pair whose total is a typical row's amount, then rising with its logarithm.

        The more the rows' `amounts` scatter, the less a large one says, so that bulk orders do not rule.
        """
        power = self.amount_power / (1 + np.log(amounts).std())
        return np.log2(1 + (totals / np.median(amounts)) ** power).clip(SMALLEST_AMOUNT, LARGEST_AMOUNT)


def liked_from(ratings: np.ndarray, liked: float | None) -> float:
    """The least rating that is a like: `liked`, or else the mean, but never zero or less."""
    highest = float(ratings.max())
    if liked is None and highest > 0:
        mean = min(float(ratings.mean()), highest)  # rounding can lift the mean of equal ratings above them
        return mean if mean > 0 else float(ratings[ratings > 0].min())
    if liked is None or liked > highest:
        raise DataError(
            f"No rating counts as a like: the highest is {highest:g}. Set {option('liked')} to the least "
            "rating that is one, or ignore the ratings with rating=False (--rating none)."
        )
    return liked


@dataclass(frozen=True)
class EventLog:
    """Every row that was fitted or added, in file order, with users and items as table rows."""

    user_count: int
    item_count: int
    liked: float | None
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None
    amounts: np.ndarray | None
    times: np.ndarray | None

    @classmethod
    def of(cls, frame: pd.DataFrame, users: CategoryEncoder, items: CategoryEncoder, liked: float | None) -> Self:
        """This fits the encoders."""
        user_rows, item_rows = users.fit_transform(frame["user_id"]), items.fit_transform(frame["item_id"])
        return cls.of_rows(frame, user_rows, item_rows, liked)

    @classmethod
    def of_rows(cls, frame: pd.DataFrame, users: np.ndarray, items: np.ndarray, liked: float | None) -> Self:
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

    def where(self, keep: np.ndarray) -> Self:
        return replace(self, **{name: rows[keep] for name, rows in self._columns().items()})

    def joined(self, later: Self) -> Self:
        """Its rows, and then the `later` ones."""
        columns: Any = {name: np.concatenate([rows, getattr(later, name)]) for name, rows in self._columns().items()}
        user_count = max(self.user_count, int(later.users.max(initial=0)) + 1)
        item_count = max(self.item_count, int(later.items.max(initial=0)) + 1)
        return replace(self, user_count=user_count, item_count=item_count, **columns)

    def holds(self, other: Self) -> np.ndarray:
        """For each timed row of `other`, whether one of its own is the same in every column."""
        assert self.times is not None and other.times is not None
        near = self.where(self.times >= other.times.min())
        keys = [pd.MultiIndex.from_arrays([getattr(log, name) for name in self._columns()]) for log in (other, near)]
        return keys[0].isin(keys[1]) if len(near) else np.zeros(len(other), bool)

    def of_users(self, kept: np.ndarray) -> Self:
        """Without the users who are not `kept`, a mask of rows. The others close up."""
        log = self.where(kept[self.users])
        return replace(log, users=(kept.cumsum() - 1)[log.users], user_count=int(kept[: self.user_count].sum()))

    def likes(self) -> Self:
        return self if self.ratings is None else self.where(self.ratings >= self.liked)

    def histories(self, feedback: Feedback) -> Histories:
        """Repeated pairs are merged: amounts add up (a row with none counts 1) and the latest rating stands."""
        starts, order = (tensor.numpy() for tensor in self._by_user_and_time())
        amounts = np.ones(len(order)) if self.amounts is None else self.amounts
        offsets, rows, totals, counts = _merge_repeats(starts, order, self.items, amounts, self.item_count)
        strengths = np.ones(len(rows), np.float32)
        if self.ratings is not None and self.liked is not None:
            strengths *= feedback.of_ratings(self.ratings[rows], self.liked)
        if len(rows) and self.amounts is not None and feedback.use_amounts:
            strengths *= feedback.of_amounts(totals, amounts)
        elif self.ratings is None and len(rows) < len(order):
            strengths *= feedback.of_amounts(counts, np.ones(1))
        times = np.zeros(len(rows), np.int64) if self.times is None else self.times[rows]
        merged = Histories(*map(torch.from_numpy, (offsets, self.items[rows], strengths, times, counts)))  # type: ignore[arg-type]
        if len(rows) == len(order):
            return merged
        steps = Bags(torch.from_numpy(starts), torch.from_numpy(self.items[order]), torch.ones(len(order)))
        return replace(merged, steps=steps)

    @property
    def is_timed(self) -> bool:
        return self.times is not None and bool((self.times != self.times[:1]).any())

    @property
    def amounts_vary(self) -> bool:
        return self.amounts is not None and bool(self.amounts.min() < self.amounts.max())

    def feedback_search_space(self, histories: Histories, feedback: Feedback) -> dict[str, tuple]:
        """The numbers of `feedback` that can make a difference to these rows."""
        search_space: dict[str, tuple] = {}
        if self.ratings is not None and ((self.ratings < self.liked) & (self.ratings > 0)).any():
            search_space["low_rating"] = (0.75, 0.5, 0.25, 0.0)
        repeated = self.ratings is None and len(histories.indices) < len(self.items)
        if repeated or (self.amounts_vary and feedback.use_amounts):
            search_space["amount_power"] = (2.0, 1.0, 0.5, 0.25)
        return search_space

    def _columns(self) -> dict[str, Any]:
        return {name: rows for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}

    def _by_user_and_time(self) -> tuple[Tensor, Tensor]:
        users = torch.from_numpy(self.users)
        if self.times is None or (self.times[:-1] <= self.times[1:]).all():
            return group_by_key(users, self.user_count)
        by_time = torch.from_numpy(self.times).argsort(stable=True)
        offsets, order = group_by_key(users[by_time], self.user_count)
        return offsets, by_time[order]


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
