"""The strongest patterns of a sparse matrix, by randomised subspace iteration (Halko, Martinsson and Tropp, 2011)."""

import torch
from torch import Tensor

from recsys_emb.core.ops.bag_sums import bag_sums
from recsys_emb.core.ops.bags import Bags

ITERATIONS = 5


def leading_patterns(
    rows: Bags, columns: Bags, rank: int, seed: int, earlier: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For the matrix Z that has these `rows` and `columns`: the largest eigenvalues of ZZᵀ, ascending, and ZᵀU.

    U holds their eigenvectors. The result is exact once `rank` reaches either side of Z. From the `earlier`
    patterns of much the same matrix, one iteration is enough.
    """
    rank = min(rank, len(rows), len(columns))
    if earlier is not None and earlier.shape[1] == rank:
        patterns, iterations = earlier, 1
    else:
        patterns = torch.randn(len(columns), rank, generator=torch.Generator().manual_seed(seed))
        patterns, iterations = patterns.to(rows.weights.device), ITERATIONS
    for _ in range(iterations):
        patterns = bag_sums(torch.linalg.qr(bag_sums(patterns, rows)).Q.contiguous(), columns)
    values, rotation = torch.linalg.eigh((patterns.T @ patterns).double())
    return values.clamp(min=0).float(), patterns @ rotation.float()


def rotation(rows: Tensor, onto: Tensor) -> Tensor:
    """The orthogonal matrix R that brings `rows @ R` nearest to `onto`."""
    left, _, right = torch.linalg.svd(rows.T @ onto)
    return left @ right
