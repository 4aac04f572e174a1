"""What parts learn from, and answer for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags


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
