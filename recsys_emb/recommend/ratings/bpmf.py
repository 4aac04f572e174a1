"""Bayesian probabilistic matrix factorisation (BPMF), fitted by Gibbs sampling, with side features and time biases.

Salakhutdinov and Mnih (2008), "Bayesian probabilistic matrix factorization using Markov chain Monte Carlo". As in
Rendle (2012), "Factorization machines with libFM", each dimension has its own precision. Features set the means of the
priors as in Simm et al. (2017), "Macau: scalable Bayesian factorization with high-dimensional side information using
MCMC". Throughout, a role is "user" or "item", and a precision is one over a variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags, bag_sums, group_by_key
from recsys_emb.core.ops.solvers import Ridge, sample_posterior
from recsys_emb.display import progress_bar
from recsys_emb.events.log import DAY
from recsys_emb.features.column_bags import ColumnBags, concat_columns

MIN_SWEEPS, MAX_SWEEPS = 60, 200
MAX_SWEEPS_UP_TO = 200_000  # ratings
BLOCKS = 4  # of sweeps after the burn-in, each of which is averaged and kept
RIDGE_STEPS = 5  # of conjugate gradients; each sweep goes on from the last one's solution
PREDICT_CHUNK_PAIRS = 2**16

INITIAL_PRECISION, INITIAL_LINK_PRECISION, INITIAL_PERIOD_PRECISION = 3.0, 100.0, 100.0
MAX_PERIOD_PRECISION = 1e4
# The Gamma priors of the precisions, as pseudo-observations and their sums of squares. They keep a precision finite.
PRIOR_COUNT, PRIOR_SQUARES, PRIOR_LINK_SQUARES = 2, 0.005, 0.002
NOISE_PRIOR_COUNTS = {"user": 15, "item": 40}  # pseudo-ratings that each has, with just the usual error
MIN_SQUARED_ERROR = 1e-3  # as a share of the ratings' variance

MINUTE = DAY // (24 * 60)
# (role, length, shift). A user's come twice, once shifted by half, so that no boundary parts two close ratings.
PERIOD_KINDS = [
    *(("user", length, shift) for length in (10 * MINUTE, DAY, 30 * DAY) for shift in (0, length // 2)),
    ("item", 90 * DAY, 0),
]
OTHER_ROLE = {"user": "item", "item": "user"}


class Entities(NamedTuple):
    """What the sampler is told about the users, or about the items."""

    rows: np.ndarray  # each rating's user or item
    row_count: int  # the cold ones included, which have features but no rating
    columns: Sequence[ColumnBags] = ()  # the features


@dataclass(frozen=True)
class PeriodBiases:
    """The fitted biases of one kind of period, such as a user's day. The fields are keys of the model file."""

    role: str
    length: int
    shift: int
    keys: np.ndarray  # from `_period_keys`, ascending
    biases: np.ndarray  # by key
    usual: np.ndarray  # by user or item: the mean bias of its ratings, for a pair with no time

    def at(self, rows: np.ndarray, times: np.ndarray, has_time: np.ndarray) -> np.ndarray:
        """The bias of each user or item at its time; zero in a period that had no rating."""
        keys = _period_keys(rows, times, self.length, self.shift)
        positions = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(has_time, self.biases[positions] * (self.keys[positions] == keys), self.usual[rows])

    def keep_rows(self, kept: np.ndarray) -> "PeriodBiases":
        """For a table that keeps only the users or items in this mask."""
        rows = (self.keys + 2**31) >> 32  # a period before 1970 is negative
        keys = self.keys - ((~kept).cumsum()[rows] << 32)
        return replace(self, keys=keys[kept[rows]], biases=self.biases[kept[rows]], usual=self.usual[kept])


@dataclass(frozen=True)
class BPMFSampler:
    """Runs the Gibbs sampler on one set of ratings, and averages its sweeps."""

    ratings: Tensor  # of mean 0 and variance 1
    times: np.ndarray | None
    dim: int
    seed: int
    progress: bool | None

    def sample(
        self, entities: Mapping[str, Entities], blocks: int = BLOCKS
    ) -> tuple[dict[str, Tensor], list[PeriodBiases]]:
        """Return each role's table, and the biases of periods.

        The conditional means are averaged over a block of sweeps. That is far less noisy than averaging the draws'
        predictions, and leaves little to keep. The vectors slowly rotate, so several blocks are kept side by side.
        One more block comes first, as the burn-in.
        """
        chain = _Chain(self, entities)
        block_sweeps = _sweep_count(entities) // (1 + BLOCKS)
        block_tables, block_biases = [], []
        with progress_bar("Sampling", block_sweeps * (1 + blocks), self.progress) as advance:
            for _ in range(1 + blocks):
                for _ in range(block_sweeps):
                    chain.sweep()
                    advance("")
                block_tables.append({role: sampler.take_mean() for role, sampler in chain.factors.items()})
                block_biases.append([period.mean.take() for period in chain.periods])
        tables = {role: _concat_blocks([block[role] for block in block_tables[1:]]) for role in entities}
        periods = [
            period.result(torch.stack(biases).mean(0), entities[period.role].row_count)
            for period, biases in zip(chain.periods, zip(*block_biases[1:], strict=True), strict=True)
        ]
        return tables, periods


def predict_pairs(users: Tensor, items: Tensor, user_rows: Tensor, item_rows: Tensor) -> Tensor:
    """For each pair, both biases (column 0 of the tables) plus the dot product of the vectors."""
    chunks = []
    for user_chunk, item_chunk in zip(
        user_rows.split(PREDICT_CHUNK_PAIRS), item_rows.split(PREDICT_CHUNK_PAIRS), strict=True
    ):
        user, item = users.index_select(0, user_chunk), items.index_select(0, item_chunk)
        chunks.append(user[:, 0] + item[:, 0] + (user[:, 1:] * item[:, 1:]).sum(1))
    return torch.cat(chunks)


class _Chain:
    """The state of the Markov chain. A sweep draws each part of it once, given the others."""

    def __init__(self, sampler: BPMFSampler, entities: Mapping[str, Entities]) -> None:
        rng = _Rng(sampler.seed, sampler.ratings.device)
        self._rows = {role: torch.from_numpy(entities[role].rows).to(rng.device) for role in entities}
        self.factors = {
            role: _FactorSampler(self._rows[role], self._rows[OTHER_ROLE[role]], entities[role], sampler.dim, rng)
            for role in entities
        }
        self.periods = []
        if sampler.times is not None:
            self.periods = [_PeriodSampler(kind, entities[kind[0]].rows, sampler.times, rng) for kind in PERIOD_KINDS]
        self._noise = _NoiseSampler(self._rows, rng)
        self._targets = sampler.ratings.clone()  # the ratings less the biases of their periods

    def sweep(self) -> None:
        precisions = self._noise.precisions
        for role, sampler in self.factors.items():
            sampler.draw(self._targets, precisions, self.factors[OTHER_ROLE[role]].table)
        users, items = self.factors["user"].table, self.factors["item"].table
        predicted = predict_pairs(users, items, self._rows["user"], self._rows["item"])
        for period in self.periods:
            self._targets -= period.draw(self._targets - predicted, precisions)
        self._noise.draw(self._targets - predicted)


class _FactorSampler:
    """Draws one role's table, in which a row is a bias and then a vector.

    A row's prior mean is the sum of a bag of rows of the link matrix: those of its features, and of what it rated or
    who rated it. The precision around that mean, and that of each group of links, is drawn for every dimension. That
    is all the regularisation there is, so nothing needs tuning.
    """

    def __init__(self, own: Tensor, other: Tensor, entities: Entities, dim: int, rng: "_Rng") -> None:
        """`own` and `other` are each rating's rows in this role and the other. Rows past the last of `own` are cold."""
        self._rng = rng
        device = own.device
        count = int(own.max()) + 1
        offsets, self._order = group_by_key(own, count)
        self._rated = Bags(offsets, other[self._order], torch.ones(len(own), device=device))
        lengths = self._rated.lengths
        self._active = (lengths > 0)[:, None]
        self._active_count = int(self._active.sum())

        implicit = replace(self._rated, weights=lengths[self._rated.owners].rsqrt()).to(torch.device("cpu"))
        groups = [*entities.columns, ColumnBags("", "", implicit, int(other.max()) + 1)]
        bags, width = concat_columns([replace(group, bags=group.bags.span(0, count)) for group in groups], count)
        self._ridge = Ridge(bags.to(device), width)
        self._features = concat_columns(entities.columns, entities.row_count)[0].to(device)
        self._group_sizes = np.array([group.width for group in groups])
        self._link_groups = torch.from_numpy(np.repeat(np.arange(len(groups)), self._group_sizes)).to(device)

        self.table = 0.05 * rng.normal(count, 1 + dim)
        self._priors = torch.zeros_like(self.table)
        self._precisions = torch.full((1 + dim,), INITIAL_PRECISION, device=device)
        self._links = self.table.new_zeros(width, 1 + dim)
        self._link_precisions = torch.full((len(groups), 1 + dim), INITIAL_LINK_PRECISION, device=device)
        self._mean_table, self._mean_links = _RunningMean(), _RunningMean()

    def draw(self, ratings: Tensor, precisions: Tensor, other_table: Tensor) -> None:
        """Draw the table and then its prior, given each rating and its precision, and the other role's table."""
        rated = replace(self._rated, weights=precisions[self._order])
        design = other_table.clone()
        design[:, 0] = 1  # the coefficient of this role's bias
        targets = ratings[self._order] - other_table[:, 0][rated.indices]
        noise = self._rng.normal(*self.table.shape)
        means, self.table = sample_posterior(rated, targets, design, self._priors, self._precisions, noise)
        self._draw_priors()
        self._mean_table.add(means)
        self._mean_links.add(self._links)

    def take_mean(self) -> Tensor:
        """The mean table since the last call. The unknown and cold rows are like rare ones, moved by their features."""
        means = self._mean_table.take()
        rarity = self._active[:, 0] / self._rated.lengths.clamp(min=1)
        rarity = rarity / rarity.sum()
        from_features = bag_sums(self._mean_links.take(), self._features)
        has_features = (self._features.lengths > 0)[:, None]
        table = rarity @ means + has_features * (from_features - rarity @ from_features[: len(means)])
        table[: len(means)] = torch.where(self._active, means, table[: len(means)])
        return table

    def _draw_priors(self) -> None:
        rng = self._rng
        std = self._precisions.rsqrt()
        residuals = (self.table - self._priors) * self._active

        # The links. Solving with noise added to both the targets and the prior draws from the posterior.
        link_precisions = self._link_precisions[self._link_groups]
        prior = rng.normal(*link_precisions.shape) * link_precisions.rsqrt() - self._links
        targets = (residuals + rng.normal(*residuals.shape) * std) * self._active
        link_change = self._ridge.solve(targets, link_precisions / self._precisions, RIDGE_STEPS, prior)
        self._links = self._links + link_change
        prior_change = bag_sums(link_change, self._ridge.bags)
        residuals -= prior_change * self._active

        # The mean that all rows share, and then the precisions.
        shift = residuals.sum(0) / self._active_count + rng.normal(len(std)) * std / self._active_count**0.5
        self._priors = self._priors + prior_change + shift
        squares = ((residuals - shift) * self._active).square().sum(0)
        self._precisions = rng.precision(PRIOR_COUNT + self._active_count, PRIOR_SQUARES + squares)
        squares = torch.zeros_like(self._link_precisions).index_add_(0, self._link_groups, self._links.square())
        self._link_precisions = rng.precision(PRIOR_COUNT + self._group_sizes[:, None], PRIOR_LINK_SQUARES + squares)


class _NoiseSampler:
    """Draws each rating's precision. Erratic users and divisive items each have a scale of their own on it."""

    def __init__(self, rows: Mapping[str, Tensor], rng: "_Rng") -> None:
        self._rows, self._rng = rows, rng
        self._counts = {role: rows[role].bincount().cpu().numpy() for role in rows}
        self._scales = {role: torch.ones(len(self._counts[role]), device=rng.device) for role in rows}
        self.precisions = torch.full((len(rows["user"]),), 2.0, device=rng.device)

    def draw(self, errors: Tensor) -> None:
        squares = errors.square() + MIN_SQUARED_ERROR
        for role, rows in self._rows.items():
            before, prior_count = self._scales[role], NOISE_PRIOR_COUNTS[role]
            sums = torch.zeros_like(before).index_add_(0, rows, self.precisions * squares) / before
            self._scales[role] = self._rng.precision(prior_count + self._counts[role], prior_count + sums)
            self.precisions = self.precisions * (self._scales[role] / before)[rows]
        self.precisions = self.precisions * self._rng.precision(2 + len(errors), 1 + self.precisions @ squares)


class _PeriodSampler:
    """Draws the biases of one of the `PERIOD_KINDS`."""

    def __init__(self, kind: tuple[str, int, int], rows: np.ndarray, times: np.ndarray, rng: "_Rng") -> None:
        self.role, self._length, self._shift = kind
        self._rows, self._rng = rows, rng
        self._keys, periods = np.unique(_period_keys(rows, times, self._length, self._shift), return_inverse=True)
        self._periods = torch.from_numpy(periods).to(rng.device)  # by rating
        self._biases = torch.zeros(len(self._keys), device=rng.device)
        self._precision = self._biases.new_full((), INITIAL_PERIOD_PRECISION)
        self.mean = _RunningMean()

    def draw(self, errors: Tensor, precisions: Tensor) -> Tensor:
        """Draw the biases, given the whole model's error on each rating, and return the change to each prediction."""
        before = self._biases
        evidence = torch.zeros_like(before).index_add_(0, self._periods, precisions)
        sums = (evidence * before).index_add_(0, self._periods, precisions * errors)
        totals = evidence + self._precision
        means = sums / totals
        self.mean.add(means)
        self._biases = means + self._rng.normal(len(totals)) * totals.rsqrt()
        # MacKay's update. Most periods hold a rating or two, and there a draw would take thousands of sweeps to settle.
        self._precision = ((evidence / totals).sum() / means.square().sum()).clamp(max=MAX_PERIOD_PRECISION)
        return (self._biases - before)[self._periods]

    def result(self, biases: Tensor, row_count: int) -> PeriodBiases:
        sums = np.bincount(self._rows, biases[self._periods].cpu().numpy(), row_count)
        usual = (sums / np.bincount(self._rows, minlength=row_count).clip(min=1)).astype(np.float32)
        return PeriodBiases(self.role, self._length, self._shift, self._keys, biases.cpu().numpy(), usual)


class _Rng:
    """The sampler's own random numbers, so that the global generators are left alone."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self._torch = torch.Generator(device).manual_seed(seed)
        self._numpy = np.random.default_rng(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._torch, device=self.device)

    def precision(self, count: np.ndarray | float, squares: Tensor) -> Tensor:
        """Draw the precision of `count` normal values that have this sum of `squares`."""
        draws = self._numpy.chisquare(count, squares.shape)
        return torch.from_numpy(np.asarray(draws, np.float32)).to(self.device) / squares


class _RunningMean:
    def __init__(self) -> None:
        self._total: Tensor | None = None
        self._count = 0

    def add(self, values: Tensor) -> None:
        self._total = values.clone() if self._total is None else self._total.add_(values)
        self._count += 1

    def take(self) -> Tensor:
        """Return the mean, and start afresh."""
        assert self._total is not None
        mean = self._total / self._count
        self._total, self._count = None, 0
        return mean


def _period_keys(rows: np.ndarray, times: np.ndarray, length: int, shift: int) -> np.ndarray:
    """One integer for each (user or item, period)."""
    return (rows << 32) + (times + shift) // length


def _sweep_count(entities: Mapping[str, Entities]) -> int:
    """Large data gets fewer sweeps, since its posterior is narrow and a sweep is costly."""
    feature_entries = sum(len(column.bags.indices) for role in entities for column in entities[role].columns)
    size = len(entities["user"].rows) + feature_entries / 8
    return int(np.clip(MAX_SWEEPS * (MAX_SWEEPS_UP_TO / size) ** 0.5, MIN_SWEEPS, MAX_SWEEPS))


def _concat_blocks(tables: list[Tensor]) -> Tensor:
    """Join the blocks' tables into one that predicts the mean of their predictions."""
    stacked = torch.stack(tables, 1)
    return torch.cat([stacked[:, :, :1].mean(1), stacked[:, :, 1:].flatten(1) / len(tables) ** 0.5], 1)
