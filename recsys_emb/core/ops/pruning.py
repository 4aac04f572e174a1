"""The k cells of each row that are farthest from zero."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, running_total
from recsys_emb.core.ops.top_k import top_k

_MAGNITUDE = np.int32(0x7FFFFFFF)  # without its sign, a float's bits sort as its size does


def prune(cells: Tensor, k: int, floors: Tensor) -> Bags:
    """As bags, in no set order, of the cells larger than their row's floor. Of equal sizes, the lower column is kept.

    `top_k` would do, but for a k of hundreds it spends most of its time on an order that nobody needs.
    """
    k = min(k, cells.shape[1])
    if jit.fused(cells):
        columns, values = torch.from_numpy(np.full((len(cells), k), -1)), jit.empty(len(cells), k)
        bits = (each.view(torch.int32) for each in (cells, floors, values))
        jit.run(_select, len(cells), 16, *bits, columns)
    else:
        every = torch.ones(cells.shape[1], dtype=torch.bool, device=cells.device)
        columns, sizes = top_k(cells.abs(), k, every, Bags.empty(len(cells), cells.device))
        values, columns = cells.gather(1, columns), columns.masked_fill(sizes <= floors[:, None], -1)
    slots = Bags(running_total(columns.new_full((len(cells),), k)), columns.flatten(), values.flatten())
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
