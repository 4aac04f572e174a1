"""Sparse gradients as row indices and values, and optimisers' steps that touch only those rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.jit import prefetch_ahead

# On less, a second thread only competes with torch's, which spin for a while after their work.
VALUES_PER_THREAD = 2**20
ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON = 0.9, 0.999, 1e-8


class RowGradient(NamedTuple):
    """`values[n]` is a gradient of the table's row `rows[n]`."""

    rows: Tensor
    values: Tensor


def unique_with_inverse(indices: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct values of a vector of indices, and the position of each index among them.

    To learn how many there are, the host would have to wait for a GPU. So there the values are only sorted, and
    no position points to a repeat.
    """
    if jit.use_kernel(indices):
        rows, positions = _hash_unique(indices.numpy())
        return torch.from_numpy(rows), torch.from_numpy(positions)
    rows = indices.sort().values
    return rows, torch.searchsorted(rows, indices)


def coalesce(pieces: list[RowGradient]) -> RowGradient:
    """Add the pieces up, so that a row's whole gradient is in one place. Any repeats follow it, with zeros."""
    rows, positions = unique_with_inverse(torch.cat([piece.rows for piece in pieces]))
    total = pieces[0].values.new_empty(len(rows), pieces[0].values.shape[1])
    by_piece = zip(pieces, positions.split([len(piece.rows) for piece in pieces]), strict=True)
    if jit.use_kernel(total):
        filled = 0
        for piece, targets in by_piece:
            filled = _accumulate(targets.numpy(), piece.values.contiguous().numpy(), filled, total.numpy())
        return RowGradient(rows, total)
    total.zero_()
    for piece, targets in by_piece:
        total.index_add_(0, targets, piece.values)
    return RowGradient(rows, total)


@jit.kernel
def _hash_unique(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`unique_with_inverse` by a hash table that is sized for the batch, however large the embedding table is."""
    bits = int(np.log2(len(indices) + 1)) + 2
    slots = np.full(1 << bits, -1, np.int32)
    rows, positions, count = np.empty_like(indices), np.empty_like(indices), 0
    for entry, index in enumerate(indices):
        slot = np.int64((np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and rows[slots[slot]] != index:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], rows[count] = count, index
            count += 1
        positions[entry] = slots[slot]
    return rows[:count], positions


@jit.kernel
def _accumulate(positions: np.ndarray, values: np.ndarray, filled: int, total: np.ndarray) -> int:
    """Add `values` into `total`, of which `filled` rows are in use, and return how many are in use afterwards.

    `_hash_unique` numbers rows as they first come, so the next unused row is assigned and need not be zeroed first.
    """
    for entry in range(len(positions)):
        row = np.uint64(positions[entry])
        if positions[entry] == filled:
            filled += 1
            for j in range(total.shape[1]):
                total[row, j] = values[entry, j]
        else:
            for j in range(total.shape[1]):
                total[row, j] += values[entry, j]
    return filled


def touched_rows(table: Tensor, rows: Tensor) -> RowGradient:
    """The table's vectors at the rows of a coalesced gradient, with zeros for a repeat as that has."""
    return RowGradient(rows, table.index_select(0, rows).mul_(_is_first(rows)))


def _is_first(rows: Tensor) -> Tensor:
    return pad(rows[1:] != rows[:-1], (1, 0), value=True)[: len(rows), None]


def add_to_rows(table: Tensor, gradient: RowGradient, factor: float) -> None:
    if jit.use_kernel(table):
        _add_kernel(gradient.rows.contiguous().numpy(), gradient.values.contiguous().numpy(), factor, table.numpy())
    else:
        table.index_add_(0, gradient.rows, gradient.values, alpha=factor)


def adagrad_rows(table: Tensor, sums: Tensor, gradient: RowGradient, rate: float, epsilon: float) -> None:
    """One step of Adagrad with one running sum a row."""
    rows, values = gradient
    dim = table.shape[1]
    if jit.use_kernel(table):
        jit.run(_adagrad_kernel, len(rows), VALUES_PER_THREAD // dim + 1, rows, values, rate, epsilon, sums, table)
        return
    sums.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1, dtype=sums.dtype).square_(), alpha=1 / dim)
    change = values / sums.index_select(0, rows).sqrt_().add_(epsilon)[:, None]
    table.index_add_(0, rows, change.to(table.dtype), alpha=-rate)


def adam_rows(table: Tensor, means: Tensor, squares: Tensor, gradient: RowGradient, rate: float) -> None:
    """One step of Adam, at a `rate` that is already corrected for the bias of early steps."""
    rows, values = gradient
    if jit.use_kernel(table):
        chunk = VALUES_PER_THREAD // table.shape[1] + 1
        jit.run(_adam_kernel, len(rows), chunk, rows, values, rate, means, squares, table)
        return
    # A coalesced gradient may repeat a row, and only its first occurrence may move the moments.
    is_first, values = _is_first(rows), values.to(means.dtype)
    for moments, target, decay in ((means, values, ADAM_BETA1), (squares, values.square(), ADAM_BETA2)):
        moments.index_add_(0, rows, (target - moments.index_select(0, rows)).mul_(is_first), alpha=1 - decay)
    change = means.index_select(0, rows).div_(squares.index_select(0, rows).sqrt_().add_(ADAM_EPSILON))
    table.index_add_(0, rows, change.mul_(is_first).to(table.dtype), alpha=-rate)


@jit.kernel
def _add_kernel(rows: np.ndarray, values: np.ndarray, factor: float, table: np.ndarray) -> None:
    scale = np.float32(factor)
    for entry in range(len(rows)):
        row = np.uint64(rows[entry])
        for j in range(table.shape[1]):
            table[row, j] += scale * values[entry, j]


@jit.kernel
def _adagrad_kernel(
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
    sums_column = sums.reshape(-1, 1)
    for entry in range(start, stop):
        prefetch_ahead(sums_column, rows, entry)
        prefetch_ahead(table, rows, entry)
        row, square = np.uint64(rows[entry]), np.float32(0)
        for j in range(dim):
            square += values[entry, j] * values[entry, j]
        sums[row] += square / np.float32(dim)
        scale = np.float32(rate) / (np.sqrt(sums[row]) + np.float32(epsilon))
        for j in range(dim):
            table[row, j] -= scale * values[entry, j]


@jit.kernel
def _adam_kernel(
    start: int,
    stop: int,
    rows: np.ndarray,
    values: np.ndarray,
    rate: float,
    means: np.ndarray,
    squares: np.ndarray,
    table: np.ndarray,
) -> None:
    first, second = np.float32(1 - ADAM_BETA1), np.float32(1 - ADAM_BETA2)
    scale, epsilon = np.float32(rate), np.float32(ADAM_EPSILON)
    for entry in range(start, stop):
        prefetch_ahead(means, rows, entry)
        prefetch_ahead(squares, rows, entry)
        prefetch_ahead(table, rows, entry)
        row = np.uint64(rows[entry])
        for j in range(table.shape[1]):
            mean = means[row, j] + first * (values[entry, j] - means[row, j])
            square = squares[row, j] + second * (values[entry, j] * values[entry, j] - squares[row, j])
            means[row, j], squares[row, j] = mean, square
            table[row, j] -= scale * mean / (np.sqrt(square) + epsilon)
