"""Least squares over bags: weighted problems for ALS, ridge regression, and Bayesian linear regression."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, bag_sums, offsets_from_lengths
from recsys_emb.core.ops.dense import product_at

_EPSILON = 1e-30  # keeps conjugate gradients from dividing by a residual of zero
SOLVE_CHUNK_VALUES, GPU_SOLVE_CHUNK_VALUES = 2**20, 2**25  # of the bags' vectors, where they take steps together
POSTERIOR_CHUNK_VALUES = 2**25  # limits the torch form of `sample_posterior`, where each run becomes a matrix
CACHED_VALUES = 2**17  # of a table, in a core's own cache
RUN_LENGTH = 32  # a run is so many entries of one bag, whose outer products are summed in single precision


class Solution(NamedTuple):
    x: Tensor
    gains: Tensor  # by how much each x lowers its bag's sum of squares, from that of zeros


def solve_bags(
    bags: Bags,
    table: Tensor,
    tolerance: float,
    steps: int,
    sides: Tensor | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> Solution:
    """For each bag, solve (I + Σ (c - 1) y yᵀ) x = Σ c y by conjugate gradients.

    The sums run over the bag's entries: y is the entry's row of `table` and c its weight. `sides`, if given, are the
    right-hand sides instead. A bag stops once its residual has shrunk by the factor `tolerance`, or after `steps`.
    Each process of a `group` has some entries of every bag, and the rows for those. All get the whole solution.
    """
    if jit.use_kernel(table) and group.size == 1:
        result = Solution(jit.empty(len(bags), table.shape[1]), jit.empty(len(bags)))
        inputs = bags.offsets, bags.indices, bags.weights, table, table[:0] if sides is None else sides

        def solve(*arguments: Any) -> None:
            _conjugate_gradient_kernel(*arguments, *np.empty((3, table.shape[1]), np.float32))

        jit.run(solve, len(bags), 128, *inputs, tolerance, steps, *result)
        return result
    result = Solution(table.new_empty(len(bags), table.shape[1]), table.new_empty(len(bags)))
    step = max(1, (SOLVE_CHUNK_VALUES if table.is_cpu else GPU_SOLVE_CHUNK_VALUES) // table.shape[1])
    for start in range(0, len(bags), step):
        rows, chunk = slice(start, start + step), bags.span(start, start + step)
        wanted = group.all_reduce_(bag_sums(table, chunk)) if sides is None else sides[rows]
        result.x[rows] = _solve_together(chunk, table, wanted, tolerance, steps, group)
        result.gains[rows] = (result.x[rows] * wanted).sum(1)
    return result


def _solve_together(
    bags: Bags, table: Tensor, sides: Tensor, tolerance: float, steps: int, group: ProcessGroup
) -> Tensor:
    """All the bags take each step at once, as a GPU needs, and as do processes that must add up their products."""
    solved, unfinished = torch.zeros_like(sides), torch.arange(len(sides), device=sides.device)
    residual, direction = sides.clone(), sides.clone()
    square = residual.square().sum(1, keepdim=True)
    threshold = square * tolerance**2 + _EPSILON
    for _ in range(steps):
        # The ranks vote, since their machines may round differently.
        kept = group.all_reduce_((square > threshold).int())[:, 0].nonzero()[:, 0]
        if not len(kept):
            break
        if len(kept) < len(unfinished):
            state = unfinished, residual, direction, square, threshold
            unfinished, residual, direction, square, threshold = (each.index_select(0, kept) for each in state)
        product = group.all_reduce_(_weighted_products(bags, unfinished, table, direction)).add_(direction)
        curvature = torch.linalg.vecdot(direction, product)[:, None]
        rate = torch.where(curvature > 0, square / curvature, 0)
        solved.index_add_(0, unfinished, rate * direction)
        residual.addcmul_(rate, product, value=-1)
        previous, square = square, residual.norm(dim=1, keepdim=True).square()
        direction.mul_(square / (previous + _EPSILON)).add_(residual)
    return solved


def _weighted_products(bags: Bags, chosen: Tensor, table: Tensor, vectors: Tensor) -> Tensor:
    """For each of the `chosen` bags and its vector, Σ (c - 1) (y·vector) y."""
    if jit.use_kernel(table):
        out = torch.zeros_like(vectors)
        chunk = len(chosen) if torch.get_num_threads() == 1 else 128  # the more bags at once, the more reuse of rows
        inputs = chosen, bags.offsets, bags.indices, bags.weights, table, vectors
        jit.run(_products_kernel, len(chosen), chunk, *inputs, out)
        return out
    bags = bags if len(chosen) == len(bags) else bags.take(chosen)
    factors = (bags.weights - 1) * product_at(vectors, table, bags)
    return bag_sums(table, Bags(bags.offsets, bags.indices, factors))


@jit.kernel
def _products_kernel(
    start: int,
    stop: int,
    chosen: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Long bags, whose indices ascend, go through the table together a block at a time, while that is in the cache."""
    cursors, entries = np.empty(stop - start, np.int64), 0
    for row in range(start, stop):
        cursors[row - start] = offsets[chosen[row]]
        entries += offsets[chosen[row] + 1] - offsets[chosen[row]]
    blocks = max(1, min(table.size // CACHED_VALUES, entries // (8 * (stop - start))))
    for block in range(1, blocks + 1):
        limit = len(table) * block // blocks
        for row in range(start, stop):
            first = last = cursors[row - start]
            end = offsets[chosen[row] + 1]
            while last < end and indices[last] < limit:
                last += 1
            _add_products(first, last, indices, weights, table, vectors[row], out[row])
            cursors[row - start] = last


@jit.kernel
def _conjugate_gradient_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    sides: np.ndarray,
    tolerance: float,
    steps: int,
    x: np.ndarray,
    gains: np.ndarray,
    residual: np.ndarray,
    direction: np.ndarray,
    product: np.ndarray,
) -> None:
    dim = table.shape[1]
    for bag in range(start, stop):
        first, last = offsets[bag], offsets[bag + 1]
        for j in range(dim):
            x[bag, j] = residual[j] = 0
        if len(sides):
            for j in range(dim):
                residual[j] = sides[bag, j]
        else:
            for entry in range(first, last):
                row, weight = np.uint64(indices[entry]), weights[entry]
                for j in range(dim):
                    residual[j] += weight * table[row, j]
        gains[bag] = 0
        for j in range(dim):
            direction[j] = residual[j]
        square = _dot(residual, residual)
        threshold = square * tolerance**2 + _EPSILON
        for _ in range(steps):
            if square <= threshold:
                break
            for j in range(dim):
                product[j] = direction[j]
            _add_products(first, last, indices, weights, table, direction, product)
            curvature = _dot(direction, product)
            if curvature <= 0:  # only by rounding, once the answer is reached
                break
            rate = square / curvature
            gains[bag] += rate * square
            for j in range(dim):
                x[bag, j] += rate * direction[j]
                residual[j] -= rate * product[j]
            previous, square = square, _dot(residual, residual)
            beta = square / previous
            for j in range(dim):
                direction[j] = residual[j] + beta * direction[j]


@jit.helper
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@jit.inline
def _add_products(
    first: int,
    last: int,
    indices: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    vector: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out += Σ (c - 1) (y·vector) y`."""
    dim, one = table.shape[1], np.float32(1)
    # Four rows at once: their cache misses overlap, and `vector` and `out` are read once for the four.
    for entry in range(first, last, 4):
        eb, ec, ed = min(entry + 1, last - 1), min(entry + 2, last - 1), min(entry + 3, last - 1)
        a, b = np.uint64(indices[entry]), np.uint64(indices[eb])
        c, d = np.uint64(indices[ec]), np.uint64(indices[ed])
        fa = fb = fc = fd = np.float32(0)
        for j in range(dim):
            fa += table[a, j] * vector[j]
            fb += table[b, j] * vector[j]
            fc += table[c, j] * vector[j]
            fd += table[d, j] * vector[j]
        fa *= weights[entry] - one
        fb *= (weights[eb] - one) * (entry + 1 < last)
        fc *= (weights[ec] - one) * (entry + 2 < last)
        fd *= (weights[ed] - one) * (entry + 3 < last)
        for j in range(dim):
            out[j] += fa * table[a, j] + fb * table[b, j] + fc * table[c, j] + fd * table[d, j]


class Ridge:
    """Ridge regression on one sparse design matrix, `bags` of indices below `width`, for any number of targets."""

    def __init__(self, bags: Bags, width: int) -> None:
        self.bags = bags
        self._transposed = bags.transpose(width)
        self._column_squares = bags.indices.bincount(bags.weights.square(), width).float()[:, None]

    def solve(self, targets: Tensor, penalty: Tensor | float, steps: int, prior: Tensor | float = 0.0) -> Tensor:
        """The table that minimises |its bags' sums - targets|² + penalty |table - prior|², by conjugate gradients.

        Each column is a problem of its own, and may have its own penalty.

        >>> ridge = Ridge(Bags.singles(torch.tensor([0, 0, 1])), 2)
        >>> ridge.solve(torch.tensor([[1.0], [5.0], [4.0]]), penalty=1, steps=2).tolist()
        [[2.0], [2.0]]
        """
        residual = bag_sums(targets.contiguous(), self._transposed) + penalty * prior
        scales = 1 / (self._column_squares + penalty)  # the Jacobi preconditioner
        table, direction = torch.zeros_like(residual), residual * scales
        size = (residual * direction).sum(0)
        for _ in range(steps):
            product = bag_sums(bag_sums(direction, self.bags), self._transposed) + penalty * direction
            rate = size / ((direction * product).sum(0) + _EPSILON)
            table.addcmul_(rate, direction)
            scaled = residual.addcmul_(rate, product, value=-1) * scales
            previous, size = size, (residual * scaled).sum(0)
            direction = scaled.addcmul_(size / (previous + _EPSILON), direction)
        return table


def sample_posterior(
    bags: Bags, targets: Tensor, table: Tensor, priors: Tensor, precisions: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Bayesian linear regression for each bag: the posterior mean of x, and one draw from standard normal `noise`.

    An entry's target is x · its row of `table`, plus an error whose precision is the entry's weight. The prior of x is
    normal, with the bag's row of `priors` as its mean and these `precisions`.
    """
    if jit.use_kernel(table):
        means, draws = jit.empty(*priors.shape), jit.empty(*priors.shape)
        inputs = bags.offsets, bags.indices, bags.weights, targets, table, priors.contiguous(), precisions, noise
        jit.run(_posterior_kernel, len(bags), 64, *inputs, means, draws)
        return means, draws
    step = max(1, POSTERIOR_CHUNK_VALUES // (len(precisions) * max(len(precisions), RUN_LENGTH)))
    chunks = []
    for start in range(0, len(bags), step):
        stop = min(start + step, len(bags))
        entries = slice(int(bags.offsets[start]), int(bags.offsets[stop]))
        chunk = bags.span(start, stop), targets[entries], table, priors[start:stop], precisions, noise[start:stop]
        chunks.append(_posterior_in_torch(*chunk, step))
    means, draws = map(torch.cat, zip(*chunks, strict=True))
    return means, draws


def _posterior_in_torch(
    bags: Bags, targets: Tensor, table: Tensor, priors: Tensor, precisions: Tensor, noise: Tensor, step: int
) -> tuple[Tensor, Tensor]:
    """Most GPUs are slow at double precision, so only the sums of whole runs, and the solve, use it."""
    dim, run_counts = len(precisions), (bags.lengths + RUN_LENGTH - 1) // RUN_LENGTH
    owners = torch.arange(len(bags), device=table.device).repeat_interleave(run_counts)
    ordinals = torch.arange(len(owners), device=table.device) - offsets_from_lengths(run_counts)[owners]
    starts, ends = bags.offsets[owners] + RUN_LENGTH * ordinals, bags.offsets[owners + 1]
    totals = table.new_zeros(len(bags), dim, dim + 1, dtype=torch.float64)
    for first in range(0, len(owners), step):
        runs = slice(first, first + step)
        entries = starts[runs, None] + torch.arange(RUN_LENGTH, device=table.device)
        is_real, entries = entries < ends[runs, None], entries.clamp(max=len(targets) - 1)
        rows = table[bags.indices[entries]]
        weighted = rows * (bags.weights[entries] * is_real)[..., None]
        totals.index_add_(0, owners[runs], (weighted.mT @ torch.cat([rows, targets[entries, None]], 2)).double())
    grams, sums = totals[..., :dim] + precisions.diag(), totals[..., dim] + priors * precisions
    lower = torch.linalg.cholesky(grams)
    half = torch.linalg.solve_triangular(lower, sums[:, :, None], upper=False)
    both = torch.linalg.solve_triangular(lower.mT, torch.cat([half, half + noise[:, :, None]], 2), upper=True).float()
    return both[:, :, 0], both[:, :, 1]


@jit.kernel
def _posterior_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    table: np.ndarray,
    priors: np.ndarray,
    precisions: np.ndarray,
    noise: np.ndarray,
    means: np.ndarray,
    draws: np.ndarray,
) -> None:
    dim = table.shape[1]
    gram, sums = np.empty((dim, dim)), np.empty(dim)
    for bag in range(start, stop):
        gram[:] = 0
        for i in range(dim):
            gram[i, i], sums[i] = precisions[i], precisions[i] * priors[bag, i]
        for entry in range(offsets[bag], offsets[bag + 1]):
            row = table[np.uint64(indices[entry])]
            for i in range(dim):
                factor = np.float64(weights[entry]) * row[i]
                sums[i] += factor * targets[entry]
                for j in range(dim):
                    gram[i, j] += factor * row[j]
        # The upper triangle becomes U, where UᵀU is the Gram matrix, and `sums` becomes U⁻ᵀ sums.
        for i in range(dim):
            scale = 1 / np.sqrt(gram[i, i])
            sums[i] *= scale
            for j in range(dim):
                gram[i, j] *= scale
            for below in range(i + 1, dim):
                factor = gram[i, below]
                sums[below] -= factor * sums[i]
                for j in range(dim):
                    gram[below, j] -= factor * gram[i, j]
        for i in range(dim - 1, -1, -1):
            mean, draw = sums[i], sums[i] + noise[bag, i]
            for j in range(np.uint64(i + 1), np.uint64(dim)):
                mean, draw = mean - gram[i, j] * means[bag, j], draw - gram[i, j] * draws[bag, j]
            means[bag, i], draws[bag, i] = mean / gram[i, i], draw / gram[i, i]
