"""Gibbs sampling of a factorisation, after Salakhutdinov and Mnih (2008), Rendle (2012) and Simm et al. (2017)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.progress import progress_bar
from recsys_emb.features.column_bags import ColumnBags
from recsys_emb.recommend.ratings.chance import Chance
from recsys_emb.recommend.ratings.factors import Factors
from recsys_emb.recommend.ratings.periods import KINDS, Periods, PeriodSampler

FEWEST_SWEEPS, MOST_SWEEPS, MOST_SWEEPS_UP_TO = 60, 200, 200_000
BURN_IN = 0.2
STEADINESS = {"user": 10, "item": 30}  # ratings that each is taken to have with just the usual error
LEAST_ERROR = 1e-3  # squared, in the ratings' variance
ROWS_AT_ONCE = 2**16


class Role(NamedTuple):
    """Users, or items."""

    rows: np.ndarray  # by rating
    row_count: int  # with the cold ones
    columns: Sequence[ColumnBags]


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


def sample(
    ratings: Tensor,
    roles: Mapping[str, Role],
    times: np.ndarray | None,
    dim: int,
    chance: Chance,
    progress: bool | None,
) -> tuple[dict[str, Tensor], list[Periods]]:
    """Each role's table, and the biases of periods, for ratings of mean 0 and variance 1.

    They are averages of each draw's mean. That is far less noisy than averaging the draws' predictions, and leaves
    one small table to keep.
    """
    rows = {name: torch.from_numpy(role.rows).to(chance.device) for name, role in roles.items()}
    pairs = list(zip(rows, reversed(rows), strict=True))
    halves = {a: Factors(rows[a], rows[b], roles[a].columns, roles[a].row_count, dim, chance) for a, b in pairs}
    periods = [] if times is None else [PeriodSampler(kind, roles[kind[0]].rows, times, chance) for kind in KINDS]
    noise, moods, sweeps = _Noise(rows, chance), torch.zeros_like(ratings), sweep_count(roles)
    averages: dict[object, Tensor] = {}
    with progress_bar("Sampling", sweeps, progress) as advance:
        for kept in range(1 - int(BURN_IN * sweeps), 1 + sweeps - int(BURN_IN * sweeps)):
            for own, other in pairs:
                halves[own].draw(ratings - moods, noise.precisions, halves[other].rows)
            left = ratings - predictions(halves["user"].rows, halves["item"].rows, rows["user"], rows["item"])
            for period in periods:
                moods += period.draw(left - moods, noise.precisions)
            noise.draw(left - moods)
            latest: dict[object, Tensor] = {period: period.means for period in periods}
            for name, half in halves.items():
                latest |= {half: half.means, name: half.bag_table}
            averages = {key: averages[key].lerp(new, 1 / kept) if kept > 1 else new for key, new in latest.items()}
            advance("")
    tables = {name: half.completed(averages[half], averages[name]) for name, half in halves.items()}
    return tables, [
        each.fitted(averages[each], roles[kind[0]].row_count) for each, kind in zip(periods, KINDS, strict=False)
    ]


class _Noise:
    """Some users rate erratically and some items divide opinion, so each has a factor on its ratings' precision."""

    def __init__(self, rows: Mapping[str, Tensor], chance: Chance) -> None:
        self._rows, self._chance = rows, chance
        self._counts = {name: each.bincount().cpu().numpy() for name, each in rows.items()}
        self._factors = {name: torch.ones(len(each), device=chance.device) for name, each in self._counts.items()}
        self.precisions = torch.full((len(rows["user"]),), 2.0, device=chance.device)

    def draw(self, errors: Tensor) -> None:
        squares = errors.square() + LEAST_ERROR
        for name, rows in self._rows.items():
            before = self._factors[name]
            sums = torch.zeros_like(before).index_add_(0, rows, self.precisions * squares) / before
            self._factors[name] = self._chance.precision(STEADINESS[name] + self._counts[name], STEADINESS[name] + sums)
            self.precisions = self.precisions * (self._factors[name] / before)[rows]
        self.precisions = self.precisions * self._chance.precision(2 + len(errors), 1 + self.precisions @ squares)
