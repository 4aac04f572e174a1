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

    A pair is wanted where its sign is positive and unwanted where it is negative. The size is the pair's weight.
    """
    if jit.use_kernel(queries) and jit.use_kernel(table):
        return _PairLoss.apply(queries, table, rows.contiguous(), signs.contiguous())
    scores = (embedding(rows, table) @ queries[:, :, None])[:, :, 0]
    return (softplus(-signs.sign() * scores) * signs.abs()).sum()


class _PairLoss(torch.autograd.Function):
    """The gradients are found along with the loss, while each pair's vectors are at hand."""

    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> Tensor:
        arrays = [each.detach().numpy() for each in tensors]
        context.gradients = np.zeros_like(arrays[0]), np.zeros_like(arrays[1])
        return tensors[0].new_tensor(_loss_and_gradients(*arrays, *context.gradients))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(torch.from_numpy(each) * gradients[0] for each in context.gradients), None, None


@jit.kernel
def _loss_and_gradients(
    queries: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    signs: np.ndarray,
    by_query: np.ndarray,
    by_row: np.ndarray,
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
            small = math.exp(-abs(margin))
            total += abs(sign) * (math.log(one + small) + (0 if margin > 0 else -margin))
            slope = -sign * (small if margin > 0 else one) / (one + small)
            for j in range(dim):
                by_query[query, j] += slope * table[row, j]
            for j in range(dim):
                by_row[row, j] += slope * queries[query, j]
    return total
