"""One small least-squares problem for each bag, by conjugate gradients."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bag_sums import bag_sums
from recsys_emb.core.ops.bags import Bags

ENTRIES_AT_ONCE = 2**19
_TINY = 1e-30


class Solved(NamedTuple):
    x: Tensor
    gains: Tensor  # by how much each x lowers its bag's sum of squares, from that of zeros


def solve_bags(bags: Bags, table: Tensor, tolerance: float, steps: int, sides: Tensor | None = None) -> Solved:
    """For each bag, the x of (I + Σ (c - 1) y yᵀ) x = Σ c y, or = its row of `sides`.

    The sums run over the bag's entries: y is the entry's row of `table` and c its weight. A bag stops once
    its residual has shrunk by the factor `tolerance`, or after `steps`.
    """
    if jit.fused(table):
        result = Solved(jit.empty(len(bags), table.shape[1]), jit.empty(len(bags)))
        given = bags.offsets, bags.indices, bags.weights, table, table[:0] if sides is None else sides
        jit.run(_solve, len(bags), 128, *given, tolerance, steps, *result)
        return result
    runs = bags.runs(ENTRIES_AT_ONCE)  # since each entry expands to a vector
    sides = bag_sums(table, bags) if sides is None else sides
    solved = [_solve_together(bags.span(a, b), table, sides[a:b], tolerance, steps) for a, b in runs]
    return Solved(*map(torch.cat, zip((table[:0], table[:0, 0]), *solved, strict=True)))


def _solve_together(bags: Bags, table: Tensor, sides: Tensor, tolerance: float, steps: int) -> Solved:
    owners, rows = bags.owners, table[bags.indices]
    x, residual, direction = torch.zeros_like(sides), sides.clone(), sides.clone()
    square = residual.square().sum(1, keepdim=True)
    goal = square * tolerance**2 + _TINY
    for _ in range(steps):
        active = square > goal
        if not active.any():
            break
        factors = (bags.weights - 1) * (rows * direction[owners]).sum(1)
        image = direction.index_add(0, owners, rows * factors[:, None])
        rate = torch.where(active, square / (direction * image).sum(1, keepdim=True), 0)
        x.addcmul_(rate, direction)
        residual.addcmul_(rate, image, value=-1)
        previous, square = square, residual.square().sum(1, keepdim=True)
        direction = residual + torch.where(active, square / previous, 0) * direction
    return Solved(x, (x * sides).sum(1))


@jit.kernel
def _solve(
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
) -> None:
    dim = table.shape[1]
    residual, direction, image = np.empty(dim, np.float32), np.empty(dim, np.float32), np.empty(dim, np.float32)
    for bag in range(start, stop):
        first, last = offsets[bag], offsets[bag + 1]
        for j in range(dim):
            x[bag, j] = residual[j] = 0
        if len(sides):
            residual[:] = sides[bag]
        else:
            for entry in range(first, last):
                row, weight = np.uint64(indices[entry]), weights[entry]
                for j in range(dim):
                    residual[j] += weight * table[row, j]
        square = gains[bag] = np.float32(0)
        for j in range(dim):
            direction[j] = residual[j]
            square += residual[j] * residual[j]
        goal = square * tolerance**2 + _TINY
        for _ in range(steps):
            if square <= goal:
                break
            _apply(first, last, indices, weights, table, direction, image)
            curvature = np.float32(0)
            for j in range(dim):
                curvature += direction[j] * image[j]
            if curvature <= 0:  # only by rounding, once the answer is reached
                break
            rate, previous, square = square / curvature, square, np.float32(0)
            gains[bag] += rate * previous
            for j in range(dim):
                x[bag, j] += rate * direction[j]
                residual[j] -= rate * image[j]
                square += residual[j] * residual[j]
            carry = square / previous
            for j in range(dim):
                direction[j] = residual[j] + carry * direction[j]


@jit.kernel
def _apply(
    first: int,
    last: int,
    indices: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    vector: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out = vector + Σ (c - 1) (y·vector) y`."""
    dim, one = table.shape[1], np.float32(1)
    for j in range(dim):
        out[j] = vector[j]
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
