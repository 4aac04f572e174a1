"""A numeric column as a network can use it, whatever its scale and skew."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.io.model_file import State

KNOTS = 256
PLAIN_TERMS, WAVES = 3, 14
TERM_COUNT = PLAIN_TERMS + WAVES
_LARGEST = 1e150  # its square is finite


@dataclass(frozen=True)
class NumberField:
    mean: float
    spread: float
    knots: np.ndarray  # quantiles, with the share of the rows below each in `ranks`
    ranks: np.ndarray

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Self:
        known = np.sort(numbers[np.abs(numbers) < _LARGEST])
        if not len(known) or known[0] == known[-1]:
            return cls(0.0, _LARGEST**2, np.zeros(1), np.full(1, 0.5))
        knots = np.unique(known[np.linspace(0, len(known) - 1, KNOTS).astype(int)])
        ranks = (known.searchsorted(knots, "left") + known.searchsorted(knots, "right")) / (2 * len(known))
        return cls(float(known.mean()), float(known.std()) or 1.0, knots, ranks)

    def read(self, numbers: np.ndarray) -> Tensor:
        """For each number: whether it is missing, its standard score with the tails drawn in, and its rank."""
        missing = np.isnan(numbers)
        numbers = np.where(missing, self.mean, numbers).clip(-_LARGEST, _LARGEST)
        scores = 4 * np.arcsinh(((numbers - self.mean) / self.spread / 4).clip(-100, 100))
        return torch.from_numpy(np.stack([missing, scores, np.interp(numbers, self.knots, self.ranks)], 1)).float()

    def state(self) -> State:
        return dict(vars(self))


def terms(readings: Tensor) -> Tensor:
    """Three plain terms, then waves of the rank. Quick waves are faint, so that a smooth curve is learned first."""
    missing, scores, ranks = readings.split(1, -1)
    frequencies = torch.arange(2, 2 + WAVES, device=readings.device)
    waves = (torch.pi * frequencies * ranks).cos() * (2 / frequencies)
    return torch.cat([missing, scores, 3.4 * (ranks - 0.5), waves], -1)
