"""The histories that scorers learn from. Their strengths, order and counts are derived from the events here alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.events.log import DAY, EventLog, heavy_user_limit, pair_keys
from recsys_emb.recommend.strengths import Feedback

RECENT_SHARES = (0.3, 0.1, 0.03, 0.01)  # of all events; the ages that hold them are the half-lives to try
AGE_SAMPLE = 2**20  # events, which are enough to find those ages to two digits


@dataclass(frozen=True)
class Histories(Bags):
    """One bag for each user: their items, once each and oldest first. The weights are strengths.

    Ages are measured from the data, never from the clock.
    """

    times: Tensor  # of the pair's latest row, in microseconds; in a basket, its position
    counts: Tensor  # of the pair's rows that were not returned
    features: Bags | None = None  # of the users, one bag for each history
    sequences: Bags | None = None  # if any pair is repeated: the item of each of a user's rows, oldest first

    @classmethod
    def from_events(cls, events: EventLog, feedback: Feedback) -> Self:
        """Merge each pair's rows, on the CPU. Amounts add up, less returns, and the latest rating stands.

        A pair that was returned whole is seen, and has no strength.
        """
        events = events.netted()
        starts, order = _sort_by_user_and_time(events)
        amounts = np.ones(len(order)) if events.amounts is None else events.amounts
        offsets, rows, totals, counts = _merge_repeats(starts, order, events.items, amounts, events.item_count)
        has_repeats = len(rows) < len(order)
        strengths = (totals > 0).astype(np.float32)
        if events.ratings is not None and has_repeats:
            events = replace(events, ratings=events.standing_ratings(order))
        if events.ratings is not None and (scale := feedback.rating_scale(events, rows)):
            strengths *= scale.strengths(events.ratings[rows])
        if events.amounts is not None and feedback.use_amounts:
            strengths *= feedback.amount_strengths(totals, events.typical_amounts)
        elif events.ratings is None and has_repeats:
            strengths *= feedback.amount_strengths(counts, np.ones(1))
        if (factors := _heavy_user_factors(np.diff(starts))).min(initial=1) < 1:
            strengths *= factors.repeat(np.diff(offsets))
        times = np.zeros(len(rows), np.int64) if events.times is None else events.times[rows]
        columns = offsets, events.items[rows], strengths, times, counts * (totals > 0)
        histories = cls(*map(torch.from_numpy, columns))  # type: ignore[arg-type]
        if not has_repeats:
            return histories
        sequences = Bags(torch.from_numpy(starts), torch.from_numpy(events.items[order]), torch.ones(len(order)))
        return replace(histories, sequences=sequences)

    @classmethod
    def from_baskets(cls, baskets: Bags) -> Self:
        """From each basket's items in order, on the CPU. Each item counts once, and is a visit of its own."""
        pairs = pd.Index(pair_keys(baskets.owners.numpy(), baskets.indices.numpy()))
        latest = baskets.where(torch.from_numpy(~pairs.duplicated(keep="last")))
        positions = torch.arange(len(latest.indices)) - latest.offsets[latest.owners]
        return cls(**vars(latest), times=positions, counts=torch.ones(len(positions)), sequences=baskets)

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
        """Each item's total strength, halved for every `half_life` days before the latest event."""
        if half_life is None:
            weights = self.weights.double()
        else:
            weights = self._ages().div_(-half_life).exp2_().mul_(self.weights)
            # A burst that is small beside all the data can still be most of the last days.
            owners = self.owners
            factors = _heavy_user_factors(owners.bincount(weights, len(self)).cpu().numpy())
            weights *= torch.from_numpy(factors).to(weights.device)[owners]
        return self.indices.bincount(weights, item_count).float()

    def half_lives(self) -> list[float]:
        """Half-lives in days that suit the pace of the data, longest first."""
        stride = len(self.times) // AGE_SAMPLE + 1
        ages = self._ages(stride)[self._is_typical()[::stride]].cpu().numpy()
        ages = ages[ages > 0] if ages.any() else np.ones(1)
        ranks = [int(share * len(ages)) for share in RECENT_SHARES]
        # torch's kthvalue is quadratic on a long history.
        return [round_to_two_digits(age) for age in np.partition(ages, ranks)[ranks]]

    def default_half_life(self) -> float:
        return self.half_lives()[1]

    def _ages(self, stride: int = 1) -> Tensor:
        """In days, before the latest event. A heavy user's later ones do not make all the others old."""
        ages = self.times[self._is_typical()].max() - self.times[::stride] if len(self.times) else self.times
        return ages.double().div_(DAY).clamp_(min=0)

    def _is_typical(self) -> Tensor:
        """By entry, whether its user is not a heavy one."""
        totals = pad(self.counts.cumsum(0, dtype=torch.float64), (1, 0))[self.offsets].diff()
        is_typical = totals <= heavy_user_limit(totals.cpu().numpy())
        return is_typical.repeat_interleave(self.lengths, output_size=len(self.indices))

    def _below_last(self, values: Tensor) -> Tensor:
        """How far each entry's value lies below that of its history's last entry."""
        return values[self.offsets[1:][self.owners] - 1] - values

    def _select_side_bags(self, select: Callable[[Bags], Bags]) -> Self:
        if self.features is None and self.sequences is None:
            return self
        features = None if self.features is None else select(self.features)
        sequences = None if self.sequences is None else select(self.sequences)
        return replace(self, features=features, sequences=sequences)


def _sort_by_user_and_time(events: EventLog) -> tuple[np.ndarray, np.ndarray]:
    """Where each user's rows start, and the rows in that order."""
    users = torch.from_numpy(events.users)
    if events.times is None or (events.times[:-1] <= events.times[1:]).all():
        starts, order = group_by_key(users, events.user_count)
        return starts.numpy(), order.numpy()
    by_time = torch.from_numpy(events.times).argsort(stable=True)
    starts, order = group_by_key(users[by_time], events.user_count)
    return starts.numpy(), by_time[order].numpy()


def _heavy_user_factors(totals: np.ndarray) -> np.ndarray:
    """By user, the factor that brings a heavy one's total down to the limit. It is 1 for all the others."""
    limit = heavy_user_limit(totals)
    return limit / totals.clip(min=limit)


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
