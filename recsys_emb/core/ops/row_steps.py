"""Optimisers' steps on a coalesced gradient, which touch only its rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.prefetch import prefetch_ahead
from recsys_emb.core.ops.rows import RowGradient

# On less, a second thread only competes with torch's, which spin for a while after their work.
VALUES_PER_THREAD = 2**20
FIRST_DECAY, SECOND_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-8


def add_to_rows(table: Tensor, gradient: RowGradient, factor: float) -> None:
    if jit.fused(table):
        _add(gradient.rows.contiguous().numpy(), gradient.values.contiguous().numpy(), factor, table.numpy())
    else:
        table.index_add_(0, gradient.rows, gradient.values, alpha=factor)


def adagrad_rows(table: Tensor, sums: Tensor, gradient: RowGradient, rate: float, epsilon: float) -> None:
    """One step of Adagrad with one running sum a row."""
    (rows, values), dim = gradient, table.shape[1]
    if jit.fused(table):
        jit.run(_adagrad, len(rows), VALUES_PER_THREAD // dim + 1, rows, values, rate, epsilon, sums, table)
        return
    sums.index_add_(0, rows, torch.linalg.vector_norm(values, dim=1).square_(), alpha=1 / dim)
    table.index_add_(0, rows, values / sums.index_select(0, rows).sqrt_().add_(epsilon)[:, None], alpha=-rate)


def adam_rows(table: Tensor, means: Tensor, squares: Tensor, gradient: RowGradient, rate: float) -> None:
    """One step of Adam, at a `rate` that is already corrected for the bias of early steps."""
    rows, values = gradient
    if jit.fused(table):
        jit.run(_adam, len(rows), VALUES_PER_THREAD // table.shape[1] + 1, *gradient, rate, means, squares, table)
        return
    is_first = pad(rows[1:] != rows[:-1], (1, 0), value=True)[: len(rows), None]
    for moments, target, decay in ((means, values, FIRST_DECAY), (squares, values.square(), SECOND_DECAY)):
        moments.index_add_(0, rows, (target - moments.index_select(0, rows)).mul_(is_first), alpha=1 - decay)
    change = means.index_select(0, rows).div_(squares.index_select(0, rows).sqrt_().add_(ADAM_EPSILON))
    table.index_add_(0, rows, change.mul_(is_first), alpha=-rate)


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
    dim, by_row = table.shape[1], sums.reshape(-1, 1)
    for place in range(start, stop):
        prefetch_ahead(by_row, rows, place)
        prefetch_ahead(table, rows, place)
        row, square = np.uint64(rows[place]), np.float32(0)
        for j in range(dim):
            square += values[place, j] * values[place, j]
        sums[row] += square / np.float32(dim)
        scale = np.float32(rate) / (np.sqrt(sums[row]) + np.float32(epsilon))
        for j in range(dim):
            table[row, j] -= scale * values[place, j]


@jit.kernel
def _adam(
    start: int,
    stop: int,
    rows: np.ndarray,
    values: np.ndarray,
    rate: float,
    means: np.ndarray,
    squares: np.ndarray,
    table: np.ndarray,
) -> None:
    first, second = np.float32(1 - FIRST_DECAY), np.float32(1 - SECOND_DECAY)
    scale, epsilon = np.float32(rate), np.float32(ADAM_EPSILON)
    for place in range(start, stop):
        prefetch_ahead(means, rows, place)
        prefetch_ahead(squares, rows, place)
        prefetch_ahead(table, rows, place)
        row = np.uint64(rows[place])
        for j in range(table.shape[1]):
            mean = means[row, j] + first * (values[place, j] - means[row, j])
            square = squares[row, j] + second * (values[place, j] * values[place, j] - squares[row, j])
            means[row, j], squares[row, j] = mean, square
            table[row, j] -= scale * mean / (np.sqrt(square) + epsilon)
