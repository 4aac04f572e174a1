"""Gibbs sampling of a factorisation, after Salakhutdinov and Mnih (2008), Rendle (2012) and Simm et al. (2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.display import progress_bar
from recsys_emb.features.column_bags import ColumnBags
from recsys_emb.recommend.ratings.chance import Chance
from recsys_emb.recommend.ratings.factors import Factors
from recsys_emb.recommend.ratings.noise import Noise
from recsys_emb.recommend.ratings.periods import KINDS, Periods, PeriodSampler

FEWEST_SWEEPS, MOST_SWEEPS, MOST_SWEEPS_UP_TO = 60, 200, 200_000
RUNS = 4
OTHER = {"user": "item", "item": "user"}
ROWS_AT_ONCE = 2**16


class Role(NamedTuple):
    """Users, or items."""

    rows: np.ndarray  # by rating
    row_count: int  # with the cold ones
    columns: Sequence[ColumnBags] = ()


def predictions(users: Tensor, items: Tensor, user_rows: Tensor, item_rows: Tensor) -> Tensor:
    """Both biases, and the dot product of the vectors."""
    found = []
    for mine, theirs in zip(user_rows.split(ROWS_AT_ONCE), item_rows.split(ROWS_AT_ONCE), strict=True):
        left, right = users.index_select(0, mine), items.index_select(0, theirs)
        found.append(left[:, 0] + right[:, 0] + (left[:, 1:] * right[:, 1:]).sum(1))
    return torch.cat(found)


def sweep_count(roles: Mapping[str, Role]) -> int:
    """Fewer for large data, where the posterior is narrow and a sweep is dear."""
    size = len(roles["user"].rows) + sum(len(each.bags.indices) for role in roles.values() for each in role.columns) / 8
    return int(np.clip(MOST_SWEEPS * (MOST_SWEEPS_UP_TO / size) ** 0.5, FEWEST_SWEEPS, MOST_SWEEPS))


@dataclass(frozen=True)
class Sampler:
    ratings: Tensor  # of mean 0 and variance 1
    times: np.ndarray | None
    dim: int
    seed: int
    progress: bool | None

    def sample(self, roles: Mapping[str, Role], runs: int = RUNS) -> tuple[dict[str, Tensor], list[Periods]]:
        """Each role's table, and the biases of periods.

        Each half's conditional means are averaged over a run of sweeps. That is far less noisy than averaging the
        draws' predictions, and leaves little to keep. The vectors slowly turn, so several runs are kept side by side,
        after one in which the sampler settles.
        """
        chain, sweeps = _Chain(self, roles), sweep_count(roles) // (1 + RUNS)
        tables, biases = [], []
        with progress_bar("Sampling", sweeps * (1 + runs), self.progress) as advance:
            for _ in range(1 + runs):
                for _ in range(sweeps):
                    chain.sweep()
                    advance("")
                tables.append({name: half.take_average() for name, half in chain.halves.items()})
                biases.append([period.average.take() for period in chain.periods])
        means = (torch.stack(each).mean(0) for each in zip(*biases[1:], strict=True))
        return (
            {name: _side_by_side(torch.stack([run[name] for run in tables[1:]], 1)) for name in roles},
            [each.fitted(mean, roles[each.role].row_count) for each, mean in zip(chain.periods, means, strict=True)],
        )


class _Chain:
    def __init__(self, sampler: Sampler, roles: Mapping[str, Role]) -> None:
        chance, times = Chance(sampler.seed, sampler.ratings.device), sampler.times
        rows = {name: torch.from_numpy(role.rows).to(chance.device) for name, role in roles.items()}
        self.halves = {
            name: Factors(rows[name], rows[OTHER[name]], role.columns, role.row_count, sampler.dim, chance)
            for name, role in roles.items()
        }
        self.periods = (
            [] if times is None else [PeriodSampler(kind, roles[kind[0]].rows, times, chance) for kind in KINDS]
        )
        self._rows, self._noise = rows, Noise(rows, chance)
        self._timeless = sampler.ratings.clone()  # without the biases of periods

    def sweep(self) -> None:
        precisions = self._noise.precisions
        for name, half in self.halves.items():
            half.draw(self._timeless, precisions, self.halves[OTHER[name]].rows)
        found = predictions(self.halves["user"].rows, self.halves["item"].rows, self._rows["user"], self._rows["item"])
        for period in self.periods:
            self._timeless -= period.draw(self._timeless - found, precisions)
        self._noise.draw(self._timeless - found)


def _side_by_side(runs: Tensor) -> Tensor:
    """From (row, run, dimension), one table that predicts the mean of the runs' predictions."""
    return torch.cat([runs[:, :, :1].mean(1), runs[:, :, 1:].flatten(1) / runs.shape[1] ** 0.5], 1)
