"""A square sparse table in which some rows, and the same columns, are renewed."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, running_total


def spliced(table: Bags, stale: Tensor, fresh: Bags) -> Bags:
    """`table` without the cells whose row or column is `stale`, a mask, and with those of `fresh`.

    That has a bag for each row of the result, of which there may be more. Its indices are int32, as are the table's.
    """
    if jit.fused(table.weights):
        room = len(table.indices) + len(fresh.indices)
        offsets, indices, weights = torch.zeros_like(fresh.offsets), jit.empty(room).view(torch.int32), jit.empty(room)
        arrays = (each.numpy() for bags in (table, fresh) for each in (bags.offsets, bags.indices, bags.weights))
        _splice(*arrays, stale.numpy(), offsets.numpy(), indices.numpy(), weights.numpy())
        return Bags(offsets, indices[: offsets[-1]], weights[: offsets[-1]])
    kept = table.where(~stale[table.owners] & ~stale[table.indices])
    lengths = torch.cat([kept.lengths, kept.lengths.new_zeros(len(fresh) - len(kept))])
    result = Bags(running_total(lengths), kept.indices.long(), kept.weights).joined(fresh)
    return Bags(result.offsets, result.indices.to(table.indices.dtype), result.weights)


@jit.kernel
def _splice(
    old_offsets: np.ndarray,
    old_indices: np.ndarray,
    old_weights: np.ndarray,
    new_offsets: np.ndarray,
    new_indices: np.ndarray,
    new_weights: np.ndarray,
    stale: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
) -> None:
    end = 0
    for row in range(len(offsets) - 1):
        if row < len(old_offsets) - 1 and not stale[row]:
            for cell in range(np.uint64(old_offsets[row]), np.uint64(old_offsets[row + 1])):
                indices[np.uint64(end)], weights[np.uint64(end)] = old_indices[cell], old_weights[cell]
                end += not stale[np.uint64(old_indices[cell])]
        for cell in range(new_offsets[row], new_offsets[row + 1]):
            indices[end], weights[end] = new_indices[cell], new_weights[cell]
            end += 1
        offsets[row + 1] = end
