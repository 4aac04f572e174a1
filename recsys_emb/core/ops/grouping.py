"""Sorting by a small integer key."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit


def group(keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`(offsets, order)`, where `order[offsets[k]:offsets[k + 1]]` are the positions of key k, ascending."""
    if jit.fused(keys):
        offsets, order = _counting_sort(keys.numpy(), count)
        return torch.from_numpy(offsets), torch.from_numpy(order)
    ordered, order = keys.sort(stable=True)
    return torch.searchsorted(ordered, torch.arange(count + 1, device=keys.device)), order


@jit.kernel
def _counting_sort(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(count + 1, np.int64)
    for key in keys:
        if not 0 <= key < count:
            raise IndexError("a key is out of range")
        offsets[key + 1] += 1
    offsets = np.cumsum(offsets)
    free = offsets.copy()
    order = np.empty(len(keys), np.int64)
    for position, key in enumerate(keys):
        order[free[key]] = position
        free[key] += 1
    return offsets, order
