"""Gibbs sampling of a factorisation, after Salakhutdinov and Mnih (2008), Rendle (2012) and Simm et al. (2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.core.ops.bags import Bags, bag_sums, group_by_key
from recsys_emb.core.ops.solvers import Ridge, sample_posterior
from recsys_emb.display import progress_bar
from recsys_emb.features.column_bags import ColumnBags, concat_columns
from recsys_emb.recommend.data import DAY

STEPS = 5  # of conjugate gradients; each sweep goes on from the last
FIRST_PRECISION, FIRST_BAG_PRECISION = 3.0, 100.0
PRIOR_COUNT, PRIOR_SQUARES, PRIOR_BAG_SQUARES = 2, 0.005, 0.002  # made-up values, which keep a precision finite
STEADINESS = {"user": 15, "item": 40}  # ratings that each is taken to have with just the usual error
LEAST_ERROR = 1e-3  # squared, in the ratings' variance
MINUTE = DAY // (24 * 60)
# Each of a user's lengths comes twice, the second shifted by half, so that no boundary parts two close ratings.
KINDS = [
    *(("user", length, shift) for length in (10 * MINUTE, DAY, 30 * DAY) for shift in (0, length // 2)),
    ("item", 90 * DAY, 0),
]
FIRST_PERIOD_PRECISION, MOST_PRECISION = 100.0, 1e4
FEWEST_SWEEPS, MOST_SWEEPS, MOST_SWEEPS_UP_TO = 60, 200, 200_000
RUNS = 4
OTHER = {"user": "item", "item": "user"}
ROWS_AT_ONCE = 2**16


class Rng:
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


class Factors:
    """A row is a bias and then a vector. It lies round the sum of a bag: its features, and what it rated or who did.

    How far it may stray from that, and how large each kind of bag may be, is drawn for every dimension. That is all the
    regularisation there is, so nothing needs tuning.
    """

    def __init__(
        self, own: Tensor, other: Tensor, columns: Sequence[ColumnBags], row_count: int, dim: int, rng: Rng
    ) -> None:
        """`own` and `other` are each rating's rows. Rows past the last of `own` are cold."""
        device, count = own.device, int(own.max()) + 1
        offsets, self._order = group_by_key(own, count)
        self._rated = Bags(offsets, other[self._order], torch.ones(len(own), device=device))
        lengths = self._rated.lengths
        choices = replace(self._rated, weights=lengths[self._rated.owners].rsqrt()).to(torch.device("cpu"))
        blocks = [*columns, ColumnBags("", "", choices, int(other.max()) + 1)]
        bags, width = concat_columns([replace(each, bags=each.bags.span(0, count)) for each in blocks], count)
        self._ridge, self._features = Ridge(bags.to(device), width), concat_columns(columns, row_count)[0].to(device)
        self._sizes = np.array([each.width for each in blocks])
        self._blocks = torch.from_numpy(np.repeat(np.arange(len(blocks)), self._sizes)).to(device)
        self._active, self._active_count, self._rng = (lengths > 0)[:, None], int((lengths > 0).sum()), rng
        self._precisions = torch.full((1 + dim,), FIRST_PRECISION, device=device)
        self._bag_precisions = torch.full((len(blocks), 1 + dim), FIRST_BAG_PRECISION, device=device)
        self._means, self._bag_tables = Average(), Average()
        self.rows = 0.05 * rng.normal(count, 1 + dim)
        self._bag_table = self.rows.new_zeros(width, 1 + dim)
        self._priors = torch.zeros_like(self.rows)

    def draw(self, ratings: Tensor, precisions: Tensor, others: Tensor) -> None:
        """Given each rating and its precision, and the other half's rows."""
        rated, slopes = replace(self._rated, weights=precisions[self._order]), others.clone()
        slopes[:, 0] = 1
        targets, noise = ratings[self._order] - others[:, 0][rated.indices], self._rng.normal(*self.rows.shape)
        means, self.rows = sample_posterior(rated, targets, slopes, self._priors, self._precisions, noise)
        self._draw_priors()
        self._means.add(means)
        self._bag_tables.add(self._bag_table)

    def take_average(self) -> Tensor:
        """With the unknown row, and the cold ones. New IDs are like rare ones, but for what their features say."""
        means, shares = self._means.take(), self._active[:, 0] / self._rated.lengths.clamp(min=1)
        shares, said = shares / shares.sum(), bag_sums(self._bag_tables.take(), self._features)
        described = (self._features.lengths > 0)[:, None]
        table = shares @ means + described * (said - shares @ said[: len(means)])
        table[UNKNOWN + 1 : len(means)] = means[UNKNOWN + 1 :]
        return table

    def _draw_priors(self) -> None:
        rng, spread = self._rng, self._precisions.rsqrt()
        strays = (self.rows - self._priors) * self._active
        # Solving with noise added to both the targets and the prior draws from the posterior.
        by_row = self._bag_precisions[self._blocks]
        prior = rng.normal(*by_row.shape) * by_row.rsqrt() - self._bag_table
        targets = (strays + rng.normal(*strays.shape) * spread) * self._active
        change = self._ridge.solve(targets, by_row / self._precisions, STEPS, prior)
        self._bag_table = self._bag_table + change
        moved = bag_sums(change, self._ridge.bags)
        strays -= moved * self._active
        shift = strays.sum(0) / self._active_count + rng.normal(len(spread)) * spread / self._active_count**0.5
        self._priors = self._priors + moved + shift
        squares = ((strays - shift) * self._active).square().sum(0)
        self._precisions = rng.precision(PRIOR_COUNT + self._active_count, PRIOR_SQUARES + squares)
        squares = torch.zeros_like(self._bag_precisions).index_add_(0, self._blocks, self._bag_table.square())
        self._bag_precisions = rng.precision(PRIOR_COUNT + self._sizes[:, None], PRIOR_BAG_SQUARES + squares)


class Noise:
    """Some users rate erratically and some items divide opinion, so each has a factor on its ratings' precision."""

    def __init__(self, rows: Mapping[str, Tensor], rng: Rng) -> None:
        self._rows, self._rng = rows, rng
        self._counts = {name: each.bincount().cpu().numpy() for name, each in rows.items()}
        self._factors = {name: torch.ones(len(each), device=rng.device) for name, each in self._counts.items()}
        self.precisions = torch.full((len(rows["user"]),), 2.0, device=rng.device)

    def draw(self, errors: Tensor) -> None:
        squares = errors.square() + LEAST_ERROR
        for name, rows in self._rows.items():
            before = self._factors[name]
            sums = torch.zeros_like(before).index_add_(0, rows, self.precisions * squares) / before
            self._factors[name] = self._rng.precision(STEADINESS[name] + self._counts[name], STEADINESS[name] + sums)
            self.precisions = self.precisions * (self._factors[name] / before)[rows]
        self.precisions = self.precisions * self._rng.precision(2 + len(errors), 1 + self.precisions @ squares)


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
    def __init__(self, kind: tuple[str, int, int], owners: np.ndarray, times: np.ndarray, rng: Rng) -> None:
        self._kind, self._owners, self._rng = kind, owners, rng
        self._keys, places = np.unique(period_keys(owners, times, *kind[1:]), return_inverse=True)
        self._places = torch.from_numpy(places).to(rng.device)
        self.role, self.average = kind[0], Average()
        self._biases = torch.zeros(len(self._keys), device=rng.device)
        self._precision = self._biases.new_full((), FIRST_PERIOD_PRECISION)

    def draw(self, errors: Tensor, precisions: Tensor) -> Tensor:
        """Given what the whole model leaves of each rating. It gives the change to each prediction."""
        evidence = torch.zeros_like(self._biases).index_add_(0, self._places, precisions)
        sums = (evidence * self._biases).index_add_(0, self._places, precisions * errors)
        totals = evidence + self._precision
        before, means = self._biases, sums / totals
        self.average.add(means)
        self._biases = means + self._rng.normal(len(totals)) * totals.rsqrt()
        # MacKay's update. Most periods hold a rating or two, and there a draw would take thousands of sweeps to settle.
        self._precision = ((evidence / totals).sum() / means.square().sum()).clamp(max=MOST_PRECISION)
        return (self._biases - before)[self._places]

    def fitted(self, means: Tensor, owner_count: int) -> Periods:
        by_rating, counts = means[self._places].cpu().numpy(), np.bincount(self._owners, minlength=owner_count)
        usual = np.bincount(self._owners, by_rating, owner_count) / counts.clip(min=1)
        return Periods(*self._kind, self._keys, means.cpu().numpy(), usual.astype(np.float32))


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
class BPMFSampler:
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
    def __init__(self, sampler: BPMFSampler, roles: Mapping[str, Role]) -> None:
        rng, times = Rng(sampler.seed, sampler.ratings.device), sampler.times
        rows = {name: torch.from_numpy(role.rows).to(rng.device) for name, role in roles.items()}
        self.halves = {
            name: Factors(rows[name], rows[OTHER[name]], role.columns, role.row_count, sampler.dim, rng)
            for name, role in roles.items()
        }
        self.periods = [] if times is None else [PeriodSampler(kind, roles[kind[0]].rows, times, rng) for kind in KINDS]
        self._rows, self._noise = rows, Noise(rows, rng)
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
