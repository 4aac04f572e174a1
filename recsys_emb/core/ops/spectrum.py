"""The strongest patterns of a sparse matrix, by randomised subspace iteration (Halko, Martinsson and Tropp, 2011)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.ops.bag_sums import bag_sums
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import DotTable

ITERATIONS = 5
NEW_SIZE = 0.3  # of an ordinary value


class Earlier(NamedTuple):
    """The `patterns` of much the same matrix, with zeros for its new columns, and the `share` of the work to redo."""

    patterns: Tensor
    share: float


def leading_patterns(
    rows: Bags, columns: Bags, rank: int, seed: int, earlier: Earlier | None = None
) -> tuple[Tensor, Tensor]:
    """For the matrix Z that has these `rows` and `columns`: the largest eigenvalues of ZZᵀ, ascending, and ZᵀU.

    U holds their eigenvectors. The result is exact once `rank` reaches either side of Z.
    """
    rank, device = min(rank, len(rows), len(columns)), rows.weights.device

    def noise(count: int) -> Tensor:
        return torch.randn(count, rank, generator=torch.Generator().manual_seed(seed)).to(device)

    if earlier is None or earlier.patterns.shape[1] != rank:
        patterns, iterations, basis = noise(len(columns)), ITERATIONS, _basis
    else:
        patterns, iterations, basis = earlier.patterns.clone(), math.ceil(earlier.share * ITERATIONS), _quick_basis
        new = ~patterns.any(1)  # left at zero, columns that share no row with the others would never be found
        patterns[new] = noise(int(new.sum())) * (NEW_SIZE * patterns.square().mean().sqrt())
    for _ in range(iterations):
        patterns = bag_sums(basis(bag_sums(patterns, rows)), columns)
    values, axes = torch.linalg.eigh((patterns.T @ patterns).double())
    return values.clamp(min=0).float(), patterns @ axes.float()


def rotation(rows: Tensor, onto: Tensor) -> Tensor:
    """The orthogonal matrix R that brings `rows @ R` nearest to `onto`."""
    left, _, right = torch.linalg.svd(rows.T @ onto)
    return left @ right


def _basis(vectors: Tensor) -> Tensor:
    return torch.linalg.qr(vectors).Q.contiguous()


def _quick_basis(vectors: Tensor) -> Tensor:
    """For columns that are nearly orthogonal already, where Cholesky's factor loses no precision."""
    vectors = normalize(vectors, dim=0)
    eye = torch.eye(vectors.shape[1], dtype=torch.float64, device=vectors.device)
    factor = torch.linalg.cholesky((vectors.T @ vectors).double() + 1e-3 * eye)  # columns may be zero, or alike
    return DotTable(torch.linalg.solve_triangular(factor, eye, upper=False).float()).dot(vectors)
