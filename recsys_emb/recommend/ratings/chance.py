"""The random draws of one fit."""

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
