"""Sparse matrices held as bags: their product, and pruning, summing and replacing their rows."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ops.dense import top_k

_MAGNITUDE = np.int32(0x7FFFFFFF)  # without its sign, a float's bits sort as its size does


def add_sparse_product(
    out: Tensor, bags: Bags, table: Bags, factors: Tensor | None = None, gauge: Tensor | None = None
) -> None:
    """`out += bags @ table`, with the product's columns multiplied by `factors`.

    With a `gauge` too, each row is divided by the length that it would have with those factors instead.
    """
    if jit.use_kernel(out):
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


def prune_rows(cells: Tensor, k: int, floors: Tensor) -> Bags:
    """As bags, in no set order, of the cells larger than their row's floor. Of equal sizes, the lower column is kept.

    `top_k` would do, but for a k of hundreds it spends most of its time on an order that nobody needs.
    """
    k = min(k, cells.shape[1])
    if jit.use_kernel(cells):
        columns, values = torch.from_numpy(np.full((len(cells), k), -1)), jit.empty(len(cells), k)
        bits = (each.view(torch.int32) for each in (cells, floors, values))
        jit.run(_select, len(cells), 16, *bits, columns)
    else:
        every = torch.ones(cells.shape[1], dtype=torch.bool, device=cells.device)
        columns, sizes = top_k(cells.abs(), k, every, Bags.empty(len(cells), cells.device))
        values, columns = cells.gather(1, columns), columns.masked_fill(sizes <= floors[:, None], -1)
    slots = Bags(offsets_from_lengths(columns.new_full((len(cells),), k)), columns.flatten(), values.flatten())
    return slots.where(slots.indices >= 0)


@jit.kernel
def _select(
    start: int, stop: int, bits: np.ndarray, floors: np.ndarray, values: np.ndarray, columns: np.ndarray
) -> None:
    k, width = columns.shape[1], bits.shape[1]
    peaks, sizes, places = np.empty(min(4 * k, width), np.int32), np.empty(width, np.int32), np.empty(width, np.int64)
    for row in range(start, stop):
        # The k-th largest of the peaks of 4k groups is a bar that little more than k cells pass.
        line, peaks[:] = bits[row], 0
        for first in range(0, width, len(peaks)):
            run = line[first : first + len(peaks)]
            for place in range(len(run)):
                peaks[place] = max(peaks[place], np.int32(run[place] & _MAGNITUDE))
        bar, count = max(_bar(peaks, k), floors[row] + 1), 0
        for column in range(width):
            if line[column] & _MAGNITUDE >= bar:
                sizes[count], places[count] = line[column] & _MAGNITUDE, column
                count += 1
        bar = _bar(sizes[:count], k)
        kept, ties = 0, k - _reaching(sizes[:count], bar + 1)
        for place in range(count):
            if sizes[place] > bar or (sizes[place] == bar and ties > 0):
                ties -= sizes[place] == bar
                columns[row, kept], values[row, kept] = places[place], line[places[place]]
                kept += 1


@jit.kernel
def _bar(sizes: np.ndarray, k: int) -> int:
    """The k-th largest, found a bit at a time."""
    bar = 0
    for bit in range(30, -1, -1):
        if _reaching(sizes, bar | 1 << bit) >= k:
            bar |= 1 << bit
    return bar


@jit.kernel
def _reaching(sizes: np.ndarray, bar: int) -> int:
    count, least = np.int32(0), np.int32(bar)
    for place in range(len(sizes)):
        count = np.int32(count + (sizes[place] >= least))
    return int(count)


def largest_totals(bags: Bags, width: int, k: int) -> Bags:
    """Each bag's k indices of largest total weight, and any that tie with the last, in no set order.

    Weights must not be negative. An index whose total is zero is left out.
    """
    if not jit.use_kernel(bags.weights):
        return _by_sorting(bags, width, k)
    indices, totals = torch.from_numpy(np.empty(len(bags.indices), np.int64)), jit.empty(len(bags.indices))
    ends = bags.offsets[1:].clone()
    jit.run(_tally, len(bags), 256, bags.offsets, bags.indices, bags.weights, width, k, indices, totals, ends)
    # Each bag's result lies at the front of its old place, and a gap follows it.
    edges = torch.stack([bags.offsets[:-1], ends], 1).flatten()
    return Bags(edges, indices, totals).take(2 * torch.arange(len(bags)))


def _by_sorting(bags: Bags, width: int, k: int) -> Bags:
    pairs, places = (bags.owners * width + bags.indices).unique(return_inverse=True)
    totals, order = bags.weights.new_zeros(len(pairs)).index_add_(0, places, bags.weights).sort(descending=True)
    ranked = Bags.from_pairs(pairs[order] // width, pairs[order] % width, len(bags), totals)
    bars = ranked.weights[(ranked.offsets[:-1] + ranked.lengths.clamp(max=k) - 1)[ranked.owners]]
    return ranked.where((ranked.weights >= bars) & (ranked.weights > 0))


@jit.kernel
def _tally(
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
            last += (sums[indices[entry]] == 0) & (weights[entry] > 0)
            sums[indices[entry]] += weights[entry]
        for place in range(first, last):
            totals[place], sums[found[place]] = sums[found[place]], 0
        bar = np.partition(totals[first:last], last - first - k)[last - first - k] if last - first > k else 0
        ends[bag] = first
        for place in range(first, last):
            found[ends[bag]], totals[ends[bag]] = found[place], totals[place]
            ends[bag] += totals[place] >= bar


def replace_rows_and_columns(table: Bags, stale: Tensor, fresh: Bags) -> Bags:
    """`table` without the cells whose row or column is `stale`, a mask, and with those of `fresh`.

    That has a bag for each row of the result, of which there may be more. Its indices are int32, as are the table's.
    """
    if jit.use_kernel(table.weights):
        room = len(table.indices) + len(fresh.indices)
        offsets, indices, weights = torch.zeros_like(fresh.offsets), jit.empty(room).view(torch.int32), jit.empty(room)
        arrays = (each.numpy() for bags in (table, fresh) for each in (bags.offsets, bags.indices, bags.weights))
        _splice(*arrays, stale.numpy(), offsets.numpy(), indices.numpy(), weights.numpy())
        return Bags(offsets, indices[: offsets[-1]], weights[: offsets[-1]])
    kept = table.where(~stale[table.owners] & ~stale[table.indices])
    lengths = torch.cat([kept.lengths, kept.lengths.new_zeros(len(fresh) - len(kept))])
    result = Bags(offsets_from_lengths(lengths), kept.indices.long(), kept.weights).joined(fresh)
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
