"""Sparse matrices held as bags: their product, and pruning, summing and replacing their rows."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ops.dense import top_k

_MAGNITUDE = np.int32(0x7FFFFFFF)  # without its sign, a float's bits sort as its size does
PRODUCT_CHUNK_VALUES = 2**24  # limits the torch form of the product, where an entry expands to a row of the table


def add_sparse_product(
    out: Tensor,
    bags: Bags,
    table: Bags,
    factors: Tensor | None = None,
    norm_factors: Tensor | None = None,
    row_factors: Tensor | None = None,
) -> None:
    """`out += bags @ table`, with the product's columns multiplied by `factors`.

    With `norm_factors` too, each row is divided by the length that it would have with those factors instead. With
    `row_factors` too, it is then multiplied by its own.
    """
    if jit.use_kernel(out):
        given = [out.new_zeros(0) if each is None else each for each in (factors, norm_factors, row_factors)]
        chunk = min(16, len(bags) // 8 + 1)  # so that a few bags are shared among the threads too
        jit.run(_product_kernel, len(bags), chunk, *_csr(bags), *_csr(table), *given, out)
        return
    product = out if factors is None else torch.zeros_like(out)
    step = max(1, PRODUCT_CHUNK_VALUES // max(1, int(table.lengths.max())))
    for owners, indices, weights in zip(
        bags.owners.split(step), bags.indices.split(step), bags.weights.split(step), strict=True
    ):
        rows = table.take(indices)
        entry = rows.owners
        product.index_put_((owners[entry], rows.indices), rows.weights * weights[entry], accumulate=True)
    if factors is not None:
        lengths = out.new_zeros(1, 1) if norm_factors is None else (product * norm_factors).norm(dim=1, keepdim=True)
        product *= factors / torch.where(lengths > 0, lengths, 1)
        out += product if row_factors is None else product * row_factors[:, None]


def _csr(bags: Bags) -> tuple[Tensor, Tensor, Tensor]:
    return bags.offsets, bags.indices, bags.weights


@jit.kernel
def _product_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    factors: np.ndarray,
    norm_factors: np.ndarray,
    row_factors: np.ndarray,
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
        for column in range(len(norm_factors)):
            square += (scratch[column] * norm_factors[column]) ** 2
        scale = np.float32(1 / np.sqrt(square) if square > 0 else 1)
        if len(row_factors):
            scale *= row_factors[bag]
        for column in range(len(scratch)):
            target[column] += scale * factors[column] * scratch[column]
            scratch[column] = 0


def sparse_product_at(
    entries: Bags,
    width: int,
    bags: Bags,
    table: Bags,
    factors: Tensor | None,
    norm_factors: Tensor | None,
    row_factors: Tensor | None,
) -> Tensor:
    """Just these cells of what `add_sparse_product` adds, on the CPU. Only the rows of the `bags` are read."""
    cells = torch.empty_like(entries.weights)
    by_column = cells[:0] if norm_factors is None else norm_factors
    inputs = *_csr(bags), *_csr(table), by_column, width, entries.offsets, entries.indices.long()
    jit.run(_product_at_kernel, len(bags), 256, *inputs, cells)
    if row_factors is not None:
        cells *= row_factors[entries.owners]
    return cells if factors is None else cells * factors[entries.indices]


@jit.kernel
def _product_at_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    table_offsets: np.ndarray,
    table_indices: np.ndarray,
    table_weights: np.ndarray,
    norm_factors: np.ndarray,
    width: int,
    wanted_offsets: np.ndarray,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    product, touched = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
    is_touched = np.zeros(width, np.bool_)
    for bag in range(start, stop):
        count = 0
        for entry in range(offsets[bag], offsets[bag + 1]):
            row, weight = indices[entry], weights[entry]
            for cell in range(np.uint64(table_offsets[row]), np.uint64(table_offsets[row + 1])):
                column = np.uint64(table_indices[cell])
                product[column] += weight * table_weights[cell]
                touched[count] = column
                count += not is_touched[column]  # only a new column is kept, with no branch
                is_touched[column] = True
        square = np.float32(0)
        for index in touched[: count if len(norm_factors) else 0]:
            square += (product[index] * norm_factors[index]) ** 2
        scale = np.float32(1 / np.sqrt(square) if square > 0 else 1)
        for entry in range(wanted_offsets[bag], wanted_offsets[bag + 1]):
            out[entry] = scale * product[wanted[entry]]
        for index in touched[:count]:
            product[index], is_touched[index] = 0, False


def prune_rows(cells: Tensor, k: int, floors: Tensor) -> Bags:
    """Keep each row's k cells of largest magnitude above its floor, as bags in no set order.

    Of equal magnitudes, the lower column is kept. `top_k` would do, but for a k of hundreds it spends most of its time
    on an order that nobody needs.
    """
    k = min(k, cells.shape[1])
    if jit.use_kernel(cells):
        columns, values = torch.from_numpy(np.full((len(cells), k), -1)), jit.empty(len(cells), k)
        bits = (tensor.view(torch.int32) for tensor in (cells, floors, values))
        jit.run(_prune_kernel, len(cells), 16, *bits, columns)
    else:
        allowed = torch.ones(cells.shape[1], dtype=torch.bool, device=cells.device)
        columns, sizes = top_k(cells.abs(), k, allowed, Bags.empty(len(cells), cells.device))
        values = cells.gather(1, columns)
        columns = columns.masked_fill(sizes <= floors[:, None], -1)
    slots = Bags(offsets_from_lengths(columns.new_full((len(cells),), k)), columns.flatten(), values.flatten())
    return slots.where(slots.indices >= 0)


@jit.kernel
def _prune_kernel(
    start: int, stop: int, bits: np.ndarray, floors: np.ndarray, values: np.ndarray, columns: np.ndarray
) -> None:
    k, width = columns.shape[1], bits.shape[1]
    maxima = np.empty(min(4 * k, width), np.int32)
    sizes, candidates = np.empty(width, np.int32), np.empty(width, np.int64)
    for row in range(start, stop):
        # The k-th largest of the maxima of 4k groups is a threshold that little more than k cells pass.
        line = bits[row]
        maxima[:] = 0
        for first in range(0, width, len(maxima)):
            run = line[first : first + len(maxima)]
            for i in range(len(run)):
                maxima[i] = max(maxima[i], np.int32(run[i] & _MAGNITUDE))
        threshold = max(_kth_largest(maxima, k), floors[row] + 1)
        count = 0
        for column in range(width):
            if line[column] & _MAGNITUDE >= threshold:
                sizes[count], candidates[count] = line[column] & _MAGNITUDE, column
                count += 1
        threshold = _kth_largest(sizes[:count], k)
        ties = k - _count_at_least(sizes[:count], threshold + 1)  # how many cells at the threshold there is room for
        kept = 0
        for i in range(count):
            if sizes[i] > threshold or (sizes[i] == threshold and ties > 0):
                ties -= sizes[i] == threshold
                columns[row, kept], values[row, kept] = candidates[i], line[candidates[i]]
                kept += 1


@jit.kernel
def _kth_largest(sizes: np.ndarray, k: int) -> int:
    """The k-th largest, found a bit at a time."""
    threshold = 0
    for bit in range(30, -1, -1):
        if _count_at_least(sizes, threshold | 1 << bit) >= k:
            threshold |= 1 << bit
    return threshold


@jit.kernel
def _count_at_least(sizes: np.ndarray, threshold: int) -> int:
    count, least = np.int32(0), np.int32(threshold)
    for i in range(len(sizes)):
        count = np.int32(count + (sizes[i] >= least))
    return int(count)


def largest_totals(bags: Bags, width: int, k: int) -> Bags:
    """Each bag's k indices of largest total weight, and any that tie with the last, in no set order.

    Weights must not be negative. An index whose total is zero is left out.
    """
    if not jit.use_kernel(bags.weights):
        return _totals_by_sorting(bags, width, k)
    indices, totals = torch.from_numpy(np.empty(len(bags.indices), np.int64)), jit.empty(len(bags.indices))
    ends = bags.offsets[1:].clone()
    jit.run(_totals_kernel, len(bags), 256, *_csr(bags), width, k, indices, totals, ends)
    # Each bag's result lies at the front of its old span, and a gap follows it.
    edges = torch.stack([bags.offsets[:-1], ends], 1).flatten()
    return Bags(edges, indices, totals).take(2 * torch.arange(len(bags)))


def _totals_by_sorting(bags: Bags, width: int, k: int) -> Bags:
    pairs, inverse = (bags.owners * width + bags.indices).unique(return_inverse=True)
    totals, order = bags.weights.new_zeros(len(pairs)).index_add_(0, inverse, bags.weights).sort(descending=True)
    ranked = Bags.from_pairs(pairs[order] // width, pairs[order] % width, len(bags), totals)
    thresholds = ranked.weights[(ranked.offsets[:-1] + ranked.lengths.clamp(max=k) - 1)[ranked.owners]]
    return ranked.where((ranked.weights >= thresholds) & (ranked.weights > 0))


@jit.kernel
def _totals_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    width: int,
    k: int,
    found: np.ndarray,
    totals: np.ndarray,
    ends: np.ndarray,
) -> None:
    sums = np.zeros(width, np.float32)
    for bag in range(start, stop):
        first = last = offsets[bag]
        for entry in range(first, offsets[bag + 1]):
            found[last] = indices[entry]
            last += (sums[indices[entry]] == 0) & (weights[entry] > 0)  # only a new index is kept, with no branch
            sums[indices[entry]] += weights[entry]
        for i in range(first, last):
            totals[i], sums[found[i]] = sums[found[i]], 0
        threshold = np.partition(totals[first:last], last - first - k)[last - first - k] if last - first > k else 0
        ends[bag] = first
        for i in range(first, last):
            found[ends[bag]], totals[ends[bag]] = found[i], totals[i]
            ends[bag] += totals[i] >= threshold


def replace_rows_and_columns(table: Bags, stale: Tensor, fresh: Bags) -> Bags:
    """Drop the cells of `table` whose row or column is set in the mask `stale`, and add the cells of `fresh`.

    `fresh` has a bag for each row of the result, which may outnumber the table's. The indices of both are int32.
    """
    if jit.use_kernel(table.weights):
        capacity = len(table.indices) + len(fresh.indices)
        offsets = torch.zeros_like(fresh.offsets)
        indices, weights = jit.empty(capacity).view(torch.int32), jit.empty(capacity)
        arrays = (tensor.numpy() for tensor in (*_csr(table), *_csr(fresh)))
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
