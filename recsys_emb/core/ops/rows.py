"""The gradient of some rows of a table, and the steps that touch only those rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit


class RowGradient(NamedTuple):
    """`values[n]` is a gradient of the table's row `rows[n]`."""

    rows: Tensor
    values: Tensor


def distinct(indices: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values of a vector of indices, and the position of each index among them."""
    if jit.fused(indices):
        rows, positions = _distinct(indices.numpy())
        return torch.from_numpy(rows), torch.from_numpy(positions)
    return torch.unique(indices, return_inverse=True)


def coalesce(pieces: list[RowGradient]) -> RowGradient:
    """Add the pieces up, so that each row occurs once."""
    rows, positions = distinct(torch.cat([piece.rows for piece in pieces]))
    total = pieces[0].values.new_zeros(len(rows), pieces[0].values.shape[1])
    for piece, targets in zip(pieces, positions.split([len(piece.rows) for piece in pieces]), strict=True):
        add_to_rows(total, RowGradient(targets, piece.values), 1.0)
    return RowGradient(rows, total)


def add_to_rows(table: Tensor, gradient: RowGradient, factor: float) -> None:
    if jit.fused(table):
        # On one thread, since a row may repeat.
        _add(gradient.rows.contiguous().numpy(), gradient.values.contiguous().numpy(), factor, table.numpy())
    else:
        table.index_add_(0, gradient.rows, gradient.values, alpha=factor)


def adagrad_rows(table: Tensor, sums: Tensor, gradient: RowGradient, rate: float, epsilon: float) -> None:
    """One step of Adagrad with one running sum a row. No row may repeat."""
    rows, values = gradient
    if jit.fused(table):
        jit.run(_adagrad, len(rows), 2**18 // table.shape[1] + 1, rows, values, rate, epsilon, sums, table)
        return
    sums.index_add_(0, rows, values.square().mean(1))
    table.index_add_(0, rows, values * (-rate / (sums[rows].sqrt() + epsilon))[:, None])


@jit.kernel
def _distinct(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By a hash table as large as the batch needs, whatever the size of the embedding table."""
    bits = int(np.log2(len(indices) + 1)) + 2
    slots = np.full(1 << bits, -1, np.int32)
    rows, positions, count = np.empty_like(indices), np.empty_like(indices), 0
    for place, index in enumerate(indices):
        slot = np.int64((np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and rows[slots[slot]] != index:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], rows[count] = count, index
            count += 1
        positions[place] = slots[slot]
    return rows[:count], positions


@jit.kernel
def _add(rows: np.ndarray, values: np.ndarray, factor: float, table: np.ndarray) -> None:
    scale = np.float32(factor)
    for place in range(len(rows)):
        row = np.uint64(rows[place])
        for j in range(table.shape[1]):
            table[row, j] += scale * values[place, j]


@jit.kernel
def _adagrad(
    start: int,
    stop: int,
    rows: np.ndarray,
    values: np.ndarray,
    rate: float,
    epsilon: float,
    sums: np.ndarray,
    table: np.ndarray,
) -> None:
    dim = table.shape[1]
    # Short loops apart from each other, so that the cache misses of a large table overlap.
    scales = np.empty(stop - start, np.float32)
    for place in range(start, stop):
        square = np.float32(0)
        for j in range(dim):
            square += values[place, j] * values[place, j]
        scales[place - start] = square / dim
    for place in range(start, stop):
        sums[rows[place]] += scales[place - start]
        scales[place - start] = rate / (np.sqrt(sums[rows[place]]) + epsilon)
    for place in range(start, stop):
        row, scale = np.uint64(rows[place]), scales[place - start]
        for j in range(dim):
            table[row, j] -= scale * values[place, j]
