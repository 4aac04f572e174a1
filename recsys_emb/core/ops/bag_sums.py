"""The weighted sum of each bag's rows, with a backward pass that need not sort the indices as torch's does."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags


def bag_sums(table: Tensor, bags: Bags) -> Tensor:
    """The weights get no gradient."""
    return _BagSums.apply(table, bags) if jit.fused(table) else _sums(table, bags)


def _sums(table: Tensor, bags: Bags) -> Tensor:
    return functional.embedding_bag(bags.indices, table, bags.offsets[:-1], mode="sum", per_sample_weights=bags.weights)


class _BagSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, bags: Bags) -> Tensor:
        context.bags, context.shape = bags, table.shape
        return _sums(table.detach(), bags)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        bags, total = context.bags, np.zeros(context.shape, np.float32)
        _spread(*(each.contiguous().numpy() for each in (bags.offsets, bags.indices, bags.weights, *gradients)), total)
        return torch.from_numpy(total), None


@jit.kernel
def _spread(
    offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray, by_bag: np.ndarray, total: np.ndarray
) -> None:
    for bag in range(len(by_bag)):
        for entry in range(offsets[bag], offsets[bag + 1]):
            row, weight = np.uint64(indices[entry]), weights[entry]
            for j in range(total.shape[1]):
                total[row, j] += weight * by_bag[bag, j]
