"""Truncated SVD of a sparse matrix by randomised subspace iteration, and the item vectors that come from it.

Halko, Martinsson and Tropp (2011), "Finding structure with randomness".
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops.bags import Bags, bag_sums

ITERATIONS = 5
TALL = 100  # rows for each column, from which a QR is slow
NEW_COLUMN_SCALE = 0.3  # the random start of a new column in a warm start, relative to a typical value


class WarmStart(NamedTuple):
    """The result of an SVD of a similar matrix, to start from."""

    vectors: Tensor  # its ZᵀU, with zeros for the columns that are new
    share: float  # of the iterations of a cold start, to run again


def randomized_svd(
    rows: Bags, columns: Bags, rank: int, seed: int, earlier: WarmStart | None = None, group: ProcessGroup = ONE_PROCESS
) -> tuple[Tensor, Tensor]:
    """For the matrix Z that has these `rows` and `columns`: the largest eigenvalues of ZZᵀ, ascending, and ZᵀU.

    U holds their eigenvectors. The result is exact once `rank` reaches either side of Z. Each process of a `group`
    has some of the rows.
    """
    height = int(group.total(len(rows)))
    rank, device = min(rank, height, len(columns)), rows.weights.device

    def noise(count: int) -> Tensor:
        return torch.randn(count, rank, generator=torch.Generator().manual_seed(seed)).to(device)

    if earlier is None or earlier.vectors.shape[1] != rank:
        vectors = noise(len(columns))
        # The early rounds need only keep the columns apart.
        steps = [_cholesky_qr if height > TALL * rank else _householder_qr] * (ITERATIONS - 1) + [_householder_qr]
    else:
        vectors = earlier.vectors.clone()
        steps = [_cholesky_qr] * math.ceil(earlier.share * ITERATIONS)
        new = ~vectors.any(1)  # left at zero, columns that share no row with the others would never be found
        vectors[new] = noise(int(new.sum())) * (NEW_COLUMN_SCALE * vectors.square().mean().sqrt())
    for orthonormalize in steps:
        vectors = group.all_reduce_(bag_sums(orthonormalize(bag_sums(vectors, rows), group), columns))
    values, axes = torch.linalg.eigh((vectors.T @ vectors).double())
    axes = group.broadcast(axes, device)  # on another machine, they might have other signs
    return values.clamp(min=0).float(), vectors @ axes.float()


def procrustes_rotation(rows: Tensor, onto: Tensor) -> Tensor:
    """The orthogonal matrix R that brings `rows @ R` nearest to `onto`."""
    left, _, right = torch.linalg.svd(rows.T @ onto)
    return left @ right


def degree_normalize(
    histories: Bags, item_count: int, item_power: float, user_power: float, group: ProcessGroup = ONE_PROCESS
) -> tuple[Bags, Tensor]:
    """Divide each entry by these powers of its item's and its user's degree, and restore the matrix's norm.

    Returns that matrix, and each item's factor.
    """
    by_item = (group.all_reduce_(histories.indices.bincount(histories.weights, item_count).float()) + 1) ** -item_power
    by_user = (histories.lengths + 1.0) ** -user_power
    weights = histories.weights * by_item[histories.indices] * by_user[histories.owners]
    before, after = group.all_gather(torch.stack([histories.weights.norm(), weights.norm()])).norm(dim=0)
    return Bags(histories.offsets, histories.indices, weights * (before / after)), by_item


def item_singular_vectors(
    histories: Bags,
    item_count: int,
    count: int,
    seed: int,
    earlier: WarmStart | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> Tensor:
    """Item vectors from the SVD of the degree-normalised histories, padded with zeros to a width of `count`."""
    matrix, _ = degree_normalize(histories, item_count, 0.3, 0.3, group)
    _, vectors = randomized_svd(matrix, matrix.transpose(item_count), count, seed, earlier, group)
    return pad(vectors, (0, count - vectors.shape[1]))


def _householder_qr(vectors: Tensor, group: ProcessGroup) -> Tensor:
    """Several processes each factor their own rows, and then the stack of their Rs (Demmel et al., 2012)."""
    if group.size == 1:
        return torch.linalg.qr(vectors).Q.contiguous()
    height, width = vectors.shape
    own, factor = torch.linalg.qr(vectors if height >= width else pad(vectors, (0, 0, 0, width - height)))
    joint = torch.linalg.qr(group.all_gather(factor.contiguous()).flatten(0, 1)).Q
    return own[:height] @ group.broadcast(joint, vectors.device).split(width)[group.rank]


def _cholesky_qr(vectors: Tensor, group: ProcessGroup) -> Tensor:
    """A faster Q for columns that are nearly orthogonal already, where Cholesky's factor loses no precision."""
    gram = group.all_reduce_(vectors.T @ vectors).double()
    scales = gram.diagonal().clamp(min=1e-24).rsqrt()  # which give the columns unit length
    eye = torch.eye(vectors.shape[1], dtype=torch.float64, device=vectors.device)
    factor = torch.linalg.cholesky(gram * scales * scales[:, None] + 1e-3 * eye)  # columns may be zero, or alike
    return vectors @ (torch.linalg.solve_triangular(factor, eye, upper=False) * scales).float().T
