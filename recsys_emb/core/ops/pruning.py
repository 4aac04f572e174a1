"""Making a sparse table small: keeping the largest cells of each row, and replacing some of its rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ops.dense import top_k
from recsys_emb.core.ops.sparse import (
    PRODUCT_CHUNK_VALUES,
    TOUCHED_ZERO,
    SparseTerm,
    add_and_list_rows,
    add_rows,
    csr,
    run_with_scratch,
)

_MAGNITUDE = np.int32(0x7FFFFFFF)  # without its sign, a float's bits sort as its size does
_TOUCHED_ZERO_BITS = TOUCHED_ZERO.view(np.int32)


def prune_rows(cells: Tensor, k: Tensor, floors: Tensor) -> Bags:
    """Keep each row's k cells of largest magnitude above its floor, as bags in no set order. Each row has its own k.

    Of equal magnitudes, the lower column is kept. `top_k` would do, but for a k of hundreds it spends most of its time
    on an order that nobody needs.
    """
    k = k.clamp(max=cells.shape[1])
    if jit.use_kernel(cells):
        slots, every_column = _empty_slots(k), np.arange(cells.shape[1], dtype=np.int32)
        bits = (tensor.view(torch.int32) for tensor in (cells, floors, slots.weights))

        def prune(*arguments: Any) -> None:
            _prune_kernel(*arguments, np.empty((3, cells.shape[1]), np.int32))

        jit.run(prune, len(cells), 16, *bits, slots.offsets, slots.indices, every_column)
        return slots.where(slots.indices >= 0)
    allowed = torch.ones(cells.shape[1], dtype=torch.bool, device=cells.device)
    columns, sizes = top_k(cells.abs(), int(k.max()), allowed, Bags.empty(len(cells), cells.device))
    slots = replace(Bags.from_matrix(columns), weights=cells.gather(1, columns).flatten())
    return slots.where((sizes > floors[:, None]).flatten() & (slots.positions < k[slots.owners]))


def _empty_slots(lengths: Tensor) -> Bags:
    offsets = offsets_from_lengths(lengths)
    return Bags(offsets, torch.from_numpy(np.full(int(offsets[-1]), -1)), jit.empty(int(offsets[-1])))


def pruned_product(bags: Bags, table: Bags, width: int, k: int | Tensor) -> Bags:
    """As `prune_rows` of `bags @ table`, which is `width` wide. It costs only by the cells that it reads."""
    term = SparseTerm(bags, table)
    work = term.work()
    lengths = work.clamp(max=width).clamp(max=k)
    if not jit.use_kernel(bags.weights):
        bounds = Bags(offsets_from_lengths(work), work, work).chunk_bounds(PRODUCT_CHUNK_VALUES)
        chunks = [_prune_by_sorting(bags.span(start, stop), table, lengths[start:stop]) for start, stop in bounds]
        return Bags.concat([Bags.empty(0, work.device), *chunks])
    slots = _empty_slots(lengths)
    results = slots.offsets, slots.weights.view(torch.int32), slots.indices
    longest = min(width, int(work.max())) if len(work) else 0

    def prune(*arguments: Any) -> None:
        _pruned_product_kernel(*arguments, arguments[-2].view(np.int32), np.empty((4, longest), np.int32))

    run_with_scratch(prune, len(bags), width, *term.matrices(), work, *results)
    return slots.where(slots.indices >= 0)


def _prune_by_sorting(bags: Bags, table: Bags, k: Tensor) -> Bags:
    rows = table.take(bags.indices)
    cells = Bags(rows.offsets[bags.offsets], rows.indices, rows.weights * bags.weights[rows.owners])
    pairs, inverse = cells.pairs.unique(return_inverse=True)
    totals = cells.weights.new_zeros(len(pairs)).index_add_(0, inverse, cells.weights)
    order = (-totals.abs()).argsort(stable=True)
    ranked = Bags.from_pairs(pairs[order] >> 32, pairs[order] & 0xFFFFFFFF, len(bags), totals[order])
    return ranked.where((ranked.positions < k[ranked.owners]) & (ranked.weights != 0))


@jit.kernel
def _prune_kernel(
    start: int,
    stop: int,
    bits: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    columns: np.ndarray,
    every_column: np.ndarray,
    scratch: np.ndarray,
) -> None:
    for row in range(start, stop):
        begin, end = slots[row], slots[row + 1]
        _prune_row(bits[row], every_column, floors[row], values[begin:end], columns[begin:end], scratch)


@jit.kernel
def _pruned_product_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    work: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    product: np.ndarray,
    touched: np.ndarray,
    bits: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`bits` is the `product` as integers."""
    width, line = len(product), scratch[3]
    for bag in range(start, stop):
        first, last = offsets[bag], offsets[bag + 1]
        if work[bag] < width:
            count = add_and_list_rows(
                first, last, indices, weights, table_offsets, table_indices, table_weights, product, touched
            )
            for position in range(count):
                column = np.uint64(touched[position])
                line[position], bits[column] = bits[column], 0
        else:  # it is quicker to read the whole row
            add_rows(first, last, indices, weights, table_offsets, table_indices, table_weights, product)
            count = width
            for position in range(width):
                line[position], bits[position], touched[position] = bits[position], 0, position
        begin, end = slots[bag], slots[bag + 1]
        _prune_row(line[:count], touched, _TOUCHED_ZERO_BITS, values[begin:end], columns[begin:end], scratch)


@jit.helper
def _prune_row(
    line: np.ndarray, ids: np.ndarray, floor: int, values: np.ndarray, columns: np.ndarray, scratch: np.ndarray
) -> None:
    """Fill `values` and `columns` with the largest of a line of floats' bits, whose columns are `ids`."""
    k, width, threshold = len(values), len(line), floor + 1
    sizes, positions, spare = scratch[0], scratch[1], scratch[2]
    if width > 4 * k:
        # The k-th largest of the maxima of 2k groups is a threshold that not many more than k cells pass.
        for group in range(2 * k):
            spare[group] = 0
        for first in range(0, width, 2 * k):
            for group in range(np.uint64(min(2 * k, width - first))):
                spare[group] = max(spare[group], np.int32(line[np.uint64(first) + group] & _MAGNITUDE))
        threshold = max(_kth_largest(spare, 2 * k, k), threshold)
    count = np.int64(0)
    for position in range(width):
        size = line[position] & _MAGNITUDE
        sizes[np.uint64(count)], positions[np.uint64(count)] = size, position
        count += size >= threshold  # with no branch
    last_tie = np.int64(_MAGNITUDE)  # the highest column that is kept at the threshold
    if count > k:
        threshold = _kth_largest(sizes, count, k)
        room, ties = k, np.int64(0)
        for i in range(count):
            room -= sizes[i] > threshold
            spare[np.uint64(ties)] = _MAGNITUDE - ids[positions[i]]
            ties += sizes[i] == threshold
        if ties > room:
            last_tie = _MAGNITUDE - _kth_largest(spare, ties, room)
    kept = 0
    for i in range(count):
        column = ids[positions[i]]
        if sizes[i] > threshold or (sizes[i] == threshold and column <= last_tie):
            columns[kept], values[kept] = column, line[positions[i]]
            kept += 1


@jit.helper
def _kth_largest(sizes: np.ndarray, count: int, k: int) -> int:
    """The k-th largest of the first `count`, found a bit at a time. Or a number that just k of them reach."""
    threshold = 0
    for bit in range(30, -1, -1):
        reaching, least = np.int32(0), np.int32(threshold | 1 << bit)
        for i in range(count):
            reaching = np.int32(reaching + (sizes[i] >= least))
        if reaching >= k:
            threshold |= 1 << bit
        if reaching == k:
            break
    return threshold


def replace_rows_and_columns(table: Bags, stale: Tensor, fresh: Bags) -> Bags:
    """Drop the cells of `table` whose row or column is set in the mask `stale`, and add the cells of `fresh`.

    `fresh` has a bag for each row of the result, which may outnumber the table's. The indices of both are int32.
    """
    if jit.use_kernel(table.weights):
        capacity = len(table.indices) + len(fresh.indices)
        offsets = torch.zeros_like(fresh.offsets)
        indices, weights = jit.empty(capacity).view(torch.int32), jit.empty(capacity)
        arrays = (tensor.numpy() for tensor in (*csr(table), *csr(fresh)))
        _replace_kernel(*arrays, stale.numpy(), offsets.numpy(), indices.numpy(), weights.numpy())
        return Bags(offsets, indices[: offsets[-1]], weights[: offsets[-1]])
    kept = table.where(~stale[table.owners] & ~stale[table.indices])
    lengths = torch.cat([kept.lengths, kept.lengths.new_zeros(len(fresh) - len(kept))])
    result = Bags(offsets_from_lengths(lengths), kept.indices.long(), kept.weights).joined(fresh)
    return Bags(result.offsets, result.indices.to(table.indices.dtype), result.weights)


@jit.kernel
def _replace_kernel(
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
