"""The items that a wanted one must beat in training."""

import torch
from torch import Tensor

from recsys_emb.recommend.parts.base import Job


class Rivals:
    """They are drawn by the square root of their popularity. `corrections`, added to scores, undo that."""

    def __init__(self, events: Tensor, job: Job) -> None:
        chances = events.bincount(minlength=job.item_count).double().clamp(min=1).sqrt()
        if job.cold is not None:
            chances *= ~job.cold[: job.item_count]
        self.corrections = -(chances / chances.mean()).log().float()
        self._cumulative = chances.cumsum(0) / chances.sum()

    def drawn(self, count: int) -> tuple[Tensor, Tensor]:
        """The distinct items among so many draws, and their corrections."""
        uniform = torch.rand(count, dtype=torch.float64, device=self._cumulative.device)
        items, repeats = torch.searchsorted(self._cumulative[:-1], uniform).unique(return_counts=True)
        return items, self.corrections[items] + repeats.log()
