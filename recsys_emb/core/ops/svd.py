"""Truncated SVD of a sparse matrix, by randomised subspace iteration (Halko, Martinsson and Tropp, 2011)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.dense import DotTable

ITERATIONS = 5
NEW_SIZE = 0.3  # of an ordinary value


class WarmStart(NamedTuple):
    """The `patterns` of much the same matrix, with zeros for its new columns, and the `share` of the work to redo."""

    patterns: Tensor
    share: float


def randomized_svd(
    rows: Bags, columns: Bags, rank: int, seed: int, earlier: WarmStart | None = None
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


def procrustes_rotation(rows: Tensor, onto: Tensor) -> Tensor:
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


def degree_normalize(histories: Bags, item_count: int, item_power: float, user_power: float) -> tuple[Bags, Tensor]:
    """The matrix, at the overall size that it had, and what each item was multiplied by."""
    by_item = (histories.indices.bincount(histories.weights, item_count).float() + 1) ** -item_power
    by_user = (histories.lengths + 1.0) ** -user_power
    weights = histories.weights * by_item[histories.indices] * by_user[histories.owners]
    return Bags(histories.offsets, histories.indices, weights * (histories.weights.norm() / weights.norm())), by_item


def item_singular_vectors(
    histories: Bags, item_count: int, count: int, seed: int, earlier: WarmStart | None = None
) -> Tensor:
    """Each item's place among the strongest patterns of that matrix; `count` of them, even if it has fewer."""
    matrix, _ = degree_normalize(histories, item_count, 0.3, 0.3)
    _, patterns = randomized_svd(matrix, matrix.transpose(item_count), count, seed, earlier)
    return pad(patterns, (0, count - patterns.shape[1]))
