"""The logistic loss of many (query, row) pairs, without a copy of the row for each pair."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, softplus

from recsys_emb.core.ops import jit


def pair_loss(queries: Tensor, table: Tensor, rows: Tensor, signs: Tensor) -> Tensor:
    """The sum over pairs of -log sigmoid(±query · row). `rows` and `signs` are (queries, pairs).

    The sign of `signs` marks a pair as positive or negative, and its magnitude is the pair's weight.
    """
    if jit.use_kernel(queries) and jit.use_kernel(table):
        return _PairLoss.apply(queries, table, rows.contiguous(), signs.contiguous())
    scores = (embedding(rows, table) @ queries[:, :, None])[:, :, 0]
    return (softplus(-signs.sign() * scores) * signs.abs()).sum()


class _PairLoss(torch.autograd.Function):
    """The gradients are found along with the loss, while each pair's vectors are at hand."""

    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> Tensor:
        arrays = [tensor.detach().numpy() for tensor in tensors]
        context.gradients = np.zeros_like(arrays[0]), np.zeros_like(arrays[1])
        return tensors[0].new_tensor(_loss_and_gradients(*arrays, *context.gradients))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        query_gradient, table_gradient = (torch.from_numpy(array) * gradients[0] for array in context.gradients)
        return query_gradient, table_gradient, None, None


@jit.kernel
def _loss_and_gradients(
    queries: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    signs: np.ndarray,
    query_gradient: np.ndarray,
    table_gradient: np.ndarray,
) -> float:
    total, one, dim = 0.0, np.float32(1), table.shape[1]
    for query in range(len(queries)):
        for pair in range(rows.shape[1]):
            sign, row = signs[query, pair], np.uint64(rows[query, pair])
            if sign == 0:
                continue
            score = np.float32(0)
            for j in range(dim):
                score += queries[query, j] * table[row, j]
            margin = score if sign > 0 else -score
            exponential = math.exp(-abs(margin))  # at most 1, so it cannot overflow
            total += abs(sign) * (math.log(one + exponential) + (0 if margin > 0 else -margin))
            slope = -sign * (exponential if margin > 0 else one) / (one + exponential)
            for j in range(dim):
                query_gradient[query, j] += slope * table[row, j]
            for j in range(dim):
                table_gradient[row, j] += slope * queries[query, j]
    return total
