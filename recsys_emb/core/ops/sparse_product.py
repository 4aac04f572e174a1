"""Bags against a sparse table, added into dense rows."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags


def add_sparse_product(
    out: Tensor, bags: Bags, table: Bags, length: float | None = None, factors: Tensor | None = None
) -> None:
    """`out += bags @ table`. The product's columns are first multiplied by `factors`, and its rows set to `length`."""
    if length and factors is None:
        factors = out.new_ones(out.shape[1])
    if jit.fused(out):
        left, right = ((each.offsets, each.indices, each.weights) for each in (bags, table))
        jit.run(_add_rows, len(bags), 16, *left, *right, length or 0.0, out[0, :0] if factors is None else factors, out)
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
        product *= factors
        out += length * torch.nn.functional.normalize(product, eps=1e-30) if length else product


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
    length: float,
    factors: np.ndarray,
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
        for column in range(len(scratch)):
            scratch[column] *= factors[column]
            square += scratch[column] * scratch[column]
        scale = np.float32(length / np.sqrt(square) if length and square > 0 else 1)
        for column in range(len(scratch)):
            target[column] += scale * scratch[column]
            scratch[column] = 0
