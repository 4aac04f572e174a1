"""The items that a wanted one must beat in training."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from recsys_emb.recommend.parts.job import Job


class Rivals:
    """They are drawn by the square root of their popularity. `corrections`, added to scores, undo that."""

    def __init__(self, events: Tensor, job: Job) -> None:
        chances = events.bincount(minlength=job.item_count).double().clamp(min=1).sqrt()
        if job.cold is not None:
            chances *= ~job.cold[: job.item_count]
        self.corrections = -(chances / chances.mean()).log().float()
        self._cumulative = chances.cumsum(0) / chances.sum()
        self._ranks = job.crew.ranks.size

    def seeds(self) -> Iterator[int]:
        """One for each batch of an epoch. The ranks' batches of one step get the same, as one process's batch would."""
        first = int(torch.randint(2**31, ()))
        return (first + place // self._ranks for place in itertools.count())

    def drawn(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """The distinct items among so many draws, and their corrections."""
        generator = torch.Generator(self._cumulative.device).manual_seed(seed)
        uniform = torch.rand(count, generator=generator, dtype=torch.float64, device=generator.device)
        items, repeats = torch.searchsorted(self._cumulative[:-1], uniform).unique(return_counts=True)
        return items, self.corrections[items] + repeats.log()
