"""Bags against a sparse table, added into dense rows."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags


def add_sparse_product(
    out: Tensor, bags: Bags, table: Bags, factors: Tensor | None = None, gauge: Tensor | None = None
) -> None:
    """`out += bags @ table`, with the product's columns multiplied by `factors`.

    With a `gauge` too, each row is divided by the length that it would have with those factors instead.
    """
    if jit.fused(out):
        left, right = ((each.offsets, each.indices, each.weights) for each in (bags, table))
        by_column = (out.new_zeros(0) if each is None else each for each in (factors, gauge))
        chunk = min(16, len(bags) // 8 + 1)  # so that a few bags are shared among the threads too
        jit.run(_add_rows, len(bags), chunk, *left, *right, *by_column, out)
        return
    product = out if factors is None else torch.zeros_like(out)
    # Every entry expands to a whole row of the table, so the entries go a bounded number at a time.
    step = max(1, 2**24 // max(1, int(table.lengths.max())))
    for owners, indices, weights in zip(
        bags.owners.split(step), bags.indices.split(step), bags.weights.split(step), strict=True
    ):
        rows = table.take(indices)
        entry = rows.owners
        product.index_put_((owners[entry], rows.indices), rows.weights * weights[entry], accumulate=True)
    if factors is not None:
        lengths = out.new_zeros(1, 1) if gauge is None else (product * gauge).norm(dim=1, keepdim=True)
        out += product * factors / torch.where(lengths > 0, lengths, 1)


@jit.kernel
def _add_rows(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    factors: np.ndarray,
    gauge: np.ndarray,
    out: np.ndarray,
) -> None:
    scratch = np.zeros_like(factors)
    for bag in range(start, stop):
        target = out[bag]
        product = scratch if len(factors) else target
        for entry in range(offsets[bag], offsets[bag + 1]):
            row, weight = indices[entry], weights[entry]
            for cell in range(np.uint64(table_offsets[row]), np.uint64(table_offsets[row + 1])):
                product[np.uint64(table_indices[cell])] += weight * table_weights[cell]
        square = np.float32(0)
        for column in range(len(gauge)):
            square += (scratch[column] * gauge[column]) ** 2
        scale = np.float32(1 / np.sqrt(square) if square > 0 else 1)
        for column in range(len(scratch)):
            target[column] += scale * factors[column] * scratch[column]
            scratch[column] = 0
