"""The histories that scorers learn from and answer for, and what can be measured of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops.bags import Bags
from recsys_emb.events.log import DAY, heavy_user_limit

RECENT_SHARES = (0.3, 0.1, 0.03, 0.01)  # of all events; the ages that hold them are the half-lives to try
PRIOR_COUNT = 5  # an item with fewer users, or rows, is taken to be much like any other
AGE_SAMPLE = 2**20  # events, which are enough to find those ages to two digits


@dataclass(frozen=True)
class Sequences(Bags):
    """One bag for each user: the item of each of their rows, oldest first. The weight is 1 for the goal, or else 0."""

    times: Tensor
    types: Tensor


@dataclass(frozen=True)
class Histories(Bags):
    """One bag for each user: their items, once each and oldest first. The weights are strengths, negative for a no.

    Ages are measured from the data, never from the clock.
    """

    times: Tensor  # of the pair's latest row, in microseconds
    counts: Tensor  # of the pair's rows that were not returned
    is_seen: Tensor  # whether the item is done with, and not just viewed or in a cart
    is_liked: Tensor  # False for a middling rating too, though that has some strength
    features: Bags | None = None  # of the users, one bag for each history
    sequences: Sequences | None = None  # if any pair is repeated, or rows have types
    baskets: "Histories | None" = None  # in a request: of each history, what is being done now

    def positives(self) -> Self:
        """Drop the dislikes, and the items of zero strength, which were seen but show no interest."""
        return self.where(self.weights > 0)

    def dislikes(self) -> Bags:
        """Their weights are above zero."""
        return Bags(self.offsets, self.indices, -self.weights).where(self.weights < 0)

    def banned(self, repeats: bool) -> Bags:
        """What a list must not hold."""
        if repeats:
            return Bags.empty(len(self), self.offsets.device)
        return Bags(self.offsets, self.indices, self.weights).where(self.is_seen)

    def rows(self) -> Sequences:
        """The rows behind these entries."""
        if self.sequences is None:
            ones = torch.ones_like(self.weights)
            return Sequences(self.offsets, self.indices, ones, self.times, torch.zeros_like(ones, dtype=torch.int16))
        return self.sequences.where(self.find(self.sequences) >= 0)

    def in_order(self) -> Bags:
        """List an item wherever it came, not only at its latest. Repeats count less, so that a loop does not rule."""
        if self.sequences is None or not len(self.indices):
            return Bags(self.offsets, self.indices, self.weights)
        entries = self.find(self.sequences)
        weights = (self.weights * self.counts.rsqrt())[entries]
        return Bags(self.sequences.offsets, self.sequences.indices, weights).where(entries >= 0)

    def with_features(self, features: Bags | None) -> Self:
        """Attach the users' features. Any further users that they describe get empty histories."""
        if features is None:
            return self
        count = max(len(self), len(features))  # anonymous sessions lie past the users
        sequences = None if self.sequences is None else self.sequences.extended(count)
        return replace(self.extended(count), features=features.extended(count), sequences=sequences)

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
            weights = self.weights.double().clamp_(min=0)
        else:
            weights = self._ages().div_(-half_life).exp2_().mul_(self.weights.clamp(min=0))
            # A burst that is small beside all the data can still be most of the last days.
            owners = self.owners
            factors = _heavy_user_factors(owners.bincount(weights, len(self)).cpu().numpy())
            weights *= torch.from_numpy(factors).to(weights.device)[owners]
        return self.indices.bincount(weights, item_count).float()

    def half_lives(self) -> list[float]:
        """Half-lives in days that suit the pace of the data, longest first."""
        stride = len(self.times) // AGE_SAMPLE + 1
        ages = self._ages(stride)[self.is_typical()[::stride]].cpu().numpy()
        ages = ages[ages > 0] if ages.any() else np.ones(1)
        ranks = [int(share * len(ages)) for share in RECENT_SHARES]
        # torch's kthvalue is quadratic on a long history.
        return [round_to_two_digits(age) for age in np.partition(ages, ranks)[ranks]]

    def default_half_life(self) -> float:
        return self.half_lives()[1]

    def latest_time(self) -> Tensor:
        """What time it is now. A heavy user's later events do not make all the others old."""
        return (
            self.times.where(self.is_typical(), self.times.min()).max() if len(self.times) else self.times.new_zeros(())
        )

    def _ages(self, stride: int = 1) -> Tensor:
        """In days, before the `latest_time`."""
        return (self.latest_time() - self.times[::stride]).double().div_(DAY).clamp_(min=0)

    def is_typical(self) -> Tensor:
        """By entry, whether its user is not a heavy one."""
        totals = pad(self.counts.cumsum(0, dtype=torch.float64), (1, 0))[self.offsets].diff()
        is_typical = totals <= heavy_user_limit(totals.cpu().numpy())
        return self.by_entry(is_typical)

    def _below_last(self, values: Tensor) -> Tensor:
        """How far each entry's value lies below that of its history's last entry."""
        return values[self.offsets[1:][self.owners] - 1] - values

    def _select_side_bags(self, select: Callable[[Bags], Bags]) -> Self:
        selected: Any = {name: select(bags) for name, bags in vars(self).items() if isinstance(bags, Bags)}
        return replace(self, **selected) if selected else self


def _heavy_user_factors(totals: np.ndarray) -> np.ndarray:
    """By user, the factor that brings a heavy one's total down to the limit. It is 1 for all the others."""
    limit = heavy_user_limit(totals)
    return limit / totals.clip(min=limit)


def relative_rates(totals: Tensor, counts: Tensor) -> Tensor:
    """By item, `totals` ÷ `counts` relative to that of all items. With few counts it is shrunk towards 1."""
    overall = (totals.sum() + 1) / (counts.sum() + 1)
    return (totals / overall + PRIOR_COUNT) / (counts + PRIOR_COUNT)


def round_to_two_digits(value: Tensor | float) -> float:
    """For a setting that a summary will show."""
    return float(f"{float(value):.2g}")
