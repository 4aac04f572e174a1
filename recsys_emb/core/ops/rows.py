"""The gradient of some rows of a table."""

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
    """The distinct values of a vector of indices, and the position of each index among them.

    To learn how many there are, the host would have to wait for a GPU. So there the values are only sorted, and
    no position points to a repeat.
    """
    if jit.fused(indices):
        rows, positions = _distinct(indices.numpy())
        return torch.from_numpy(rows), torch.from_numpy(positions)
    rows = indices.sort().values
    return rows, torch.searchsorted(rows, indices)


def coalesce(pieces: list[RowGradient]) -> RowGradient:
    """Add the pieces up, so that a row's whole gradient is in one place. Any repeats follow it, with zeros."""
    rows, positions = distinct(torch.cat([piece.rows for piece in pieces]))
    total = pieces[0].values.new_empty(len(rows), pieces[0].values.shape[1])
    by_piece, filled = zip(pieces, positions.split([len(piece.rows) for piece in pieces]), strict=True), 0
    if jit.fused(total):
        for piece, targets in by_piece:
            filled = _gather_up(targets.numpy(), piece.values.contiguous().numpy(), filled, total.numpy())
        return RowGradient(rows, total)
    total.zero_()
    for piece, targets in by_piece:
        total.index_add_(0, targets, piece.values)
    return RowGradient(rows, total)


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
def _gather_up(positions: np.ndarray, values: np.ndarray, filled: int, total: np.ndarray) -> int:
    """`_distinct` numbers rows as they first come, so a row past the `filled` ones is new, and needs no zeros."""
    for place in range(len(positions)):
        row = np.uint64(positions[place])
        if positions[place] == filled:
            filled += 1
            for j in range(total.shape[1]):
                total[row, j] = values[place, j]
        else:
            for j in range(total.shape[1]):
                total[row, j] += values[place, j]
    return filled
