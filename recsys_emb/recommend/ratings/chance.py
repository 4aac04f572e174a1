"""The random draws of one fit, and their averages."""

import numpy as np
import torch
from torch import Tensor


class Chance:
    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self._normal, self._gamma = torch.Generator(device).manual_seed(seed), np.random.default_rng(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._normal, device=self.device)

    def precision(self, count: np.ndarray | float, squares: Tensor) -> Tensor:
        """A draw of the precision of `count` normal values that have this sum of `squares`."""
        draws = self._gamma.chisquare(count, squares.shape)
        return torch.from_numpy(np.asarray(draws, np.float32)).to(self.device) / squares


class Average:
    def __init__(self) -> None:
        self._total: Tensor | None = None
        self._count = 0

    def add(self, values: Tensor) -> None:
        self._total, self._count = values.clone() if self._total is None else self._total.add_(values), self._count + 1

    def take(self) -> Tensor:
        """Of all that was added since the last time."""
        assert self._total is not None
        average, self._total, self._count = self._total / self._count, None, 0
        return average
