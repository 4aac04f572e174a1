"""One small Bayesian linear regression for each bag, by Cholesky's method."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags

NUMBERS_AT_ONCE = 2**25


def posterior(
    bags: Bags, targets: Tensor, table: Tensor, priors: Tensor, precisions: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """For each bag, the mean of x and one draw of it, made from its row of standard normal `noise`.

    An entry's target is x · its row of `table`, with an error whose precision is the entry's weight. Beforehand, x lies
    round the bag's row of `priors`, with these `precisions`.
    """
    if jit.fused(table):
        means, draws = jit.empty(*priors.shape), jit.empty(*priors.shape)
        by_entry = bags.offsets, bags.indices, bags.weights, targets
        jit.run(_solve, len(bags), 64, *by_entry, table, priors.contiguous(), precisions, noise, means, draws)
        return means, draws
    step = max(1, NUMBERS_AT_ONCE // len(precisions) ** 2)
    solved = []
    for start in range(0, len(bags), step):
        stop = min(start + step, len(bags))
        mine = targets[int(bags.offsets[start]) : int(bags.offsets[stop])]
        solved.append(
            _together(bags.span(start, stop), mine, table, priors[start:stop], precisions, noise[start:stop], step)
        )
    means, draws = map(torch.cat, zip(*solved, strict=True))
    return means, draws


def _together(
    bags: Bags, targets: Tensor, table: Tensor, priors: Tensor, precisions: Tensor, noise: Tensor, step: int
) -> tuple[Tensor, Tensor]:
    grams, sums = precisions.diag().double().repeat(len(bags), 1, 1), (priors * precisions).double()
    by_entry = (each.split(step) for each in (bags.owners, bags.indices, bags.weights, targets))
    for owners, indices, weights, wanted in zip(*by_entry, strict=True):
        rows = table[indices].double()
        weighted = rows * weights[:, None]
        grams.index_add_(0, owners, weighted[:, :, None] * rows[:, None])
        sums.index_add_(0, owners, weighted * wanted[:, None])
    lower = torch.linalg.cholesky(grams)
    half = torch.linalg.solve_triangular(lower, sums[:, :, None], upper=False)
    both = torch.linalg.solve_triangular(lower.mT, torch.cat([half, half + noise[:, :, None]], 2), upper=True).float()
    return both[:, :, 0], both[:, :, 1]


@jit.kernel
def _solve(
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
