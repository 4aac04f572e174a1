"""Moods: a bias for each user, or item, in each period of time."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recsys_emb.recommend.ratings.chance import Average, Chance
from recsys_emb.recommend.recency import DAY

MINUTE = DAY // (24 * 60)
# Each of a user's lengths comes twice, the second shifted by half, so that no boundary parts two close ratings.
KINDS = [
    *(("user", length, shift) for length in (10 * MINUTE, DAY, 30 * DAY) for shift in (0, length // 2)),
    ("item", 90 * DAY, 0),
]
FIRST_PRECISION, MOST_PRECISION = 100.0, 1e4


def period_keys(owners: np.ndarray, times: np.ndarray, length: int, shift: int) -> np.ndarray:
    return (owners << 32) + (times + shift) // length


@dataclass(frozen=True)
class Periods:
    """The fitted biases of one kind of period."""

    role: str
    length: int
    shift: int
    keys: np.ndarray  # ascending
    biases: np.ndarray  # by key
    usual: np.ndarray  # by owner: the mean over its ratings, for a question with no time

    def at(self, owners: np.ndarray, times: np.ndarray, timed: np.ndarray) -> np.ndarray:
        keys = period_keys(owners, times, self.length, self.shift)
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(timed, self.biases[places] * (self.keys[places] == keys), self.usual[owners])


class PeriodSampler:
    def __init__(self, kind: tuple[str, int, int], owners: np.ndarray, times: np.ndarray, chance: Chance) -> None:
        self._kind, self._owners, self._chance = kind, owners, chance
        self._keys, places = np.unique(period_keys(owners, times, *kind[1:]), return_inverse=True)
        self._places = torch.from_numpy(places).to(chance.device)
        self.role, self.average = kind[0], Average()
        self._biases = torch.zeros(len(self._keys), device=chance.device)
        self._precision = self._biases.new_full((), FIRST_PRECISION)

    def draw(self, errors: Tensor, precisions: Tensor) -> Tensor:
        """Given what the whole model leaves of each rating. It gives the change to each prediction."""
        evidence = torch.zeros_like(self._biases).index_add_(0, self._places, precisions)
        sums = (evidence * self._biases).index_add_(0, self._places, precisions * errors)
        totals = evidence + self._precision
        before, means = self._biases, sums / totals
        self.average.add(means)
        self._biases = means + self._chance.normal(len(totals)) * totals.rsqrt()
        # MacKay's update. Most periods hold a rating or two, and there a draw would take thousands of sweeps to settle.
        self._precision = ((evidence / totals).sum() / means.square().sum()).clamp(max=MOST_PRECISION)
        return (self._biases - before)[self._places]

    def fitted(self, means: Tensor, owner_count: int) -> Periods:
        by_rating, counts = means[self._places].cpu().numpy(), np.bincount(self._owners, minlength=owner_count)
        usual = np.bincount(self._owners, by_rating, owner_count) / counts.clip(min=1)
        return Periods(*self._kind, self._keys, means.cpu().numpy(), usual.astype(np.float32))
