"""The best k columns of each row of scores."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import ROWS_PER_THREAD, DotTable
from recsys_emb.core.ops.tiles import LANES, ROWS, lanes_above, tile

STRIDE = 64


def top_k(scores: Tensor, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf) -> tuple[Tensor, Tensor]:
    """The columns and scores of the best k, best first; of equal scores, the lower column comes first.

    A candidate is `allowed` (a mask of columns), not `banned` for its row, and scores above `floor`.
    Where candidates run out, the column is -1. `scores` is overwritten.
    """
    if jit.fused(scores):
        columns, best = _blank(len(scores), k, floor)
        jit.run(_scan, len(scores), 16, scores, allowed, banned.offsets, banned.indices, columns, best)
        return columns, best
    scores[banned.owners, banned.indices] = -np.inf
    scores.masked_fill_(~allowed, -np.inf)
    # torch.topk orders ties as it likes, so rank integers that hold the score's bits above the column.
    bits = (scores + 0.0).view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long() << 32
    columns = keys.sub_(torch.arange(scores.shape[1], device=scores.device)).topk(k).indices
    best = scores.gather(1, columns)
    return columns.masked_fill(best <= floor, -1), best.clamp(min=floor)


def top_k_of_product(
    left: Tensor, table: DotTable, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf
) -> tuple[Tensor, Tensor]:
    """As `top_k(table.dot(left), ...)`, on the CPU. No score leaves the cache, where a block's would fill memory."""
    # The kernel checks no bounds.
    assert table.panels is not None and table.table.shape == (len(allowed), left.shape[1]) and len(banned) == len(left)
    columns, best = _blank(len(left), k, floor)
    ascending = banned.transpose(len(allowed)).transpose(len(banned))
    filters = allowed, ascending.offsets, ascending.indices
    jit.run(_scan_tiles, len(left), ROWS_PER_THREAD, left.contiguous(), table.panels, *filters, columns, best)
    return columns, best


def _blank(count: int, k: int, floor: float) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.full((count, k), -1)), torch.from_numpy(np.full((count, k), floor, np.float32))


@jit.kernel
def _scan(
    start: int,
    stop: int,
    scores: np.ndarray,
    allowed: np.ndarray,
    banned_offsets: np.ndarray,
    banned: np.ndarray,
    columns: np.ndarray,
    best: np.ndarray,
) -> None:
    k, width = best.shape[1], scores.shape[1]
    for row in range(start, stop):
        line, heap, names = scores[row], best[row], columns[row]
        for entry in range(banned_offsets[row], banned_offsets[row + 1]):
            line[banned[entry]] = -np.inf
        bar = heap[0]
        for first in range(0, width, STRIDE):
            if first + STRIDE <= width:
                # Most runs hold nothing above the k-th score, and this test is a few vector instructions.
                above = np.int32(0)
                for step in range(STRIDE):
                    above = np.int32(above + (line[np.uint64(first + step)] > bar))
                if above == 0:
                    continue
            for column in range(np.uint64(first), np.uint64(min(first + STRIDE, width))):
                if line[column] > bar and allowed[column]:
                    _replace_worst(heap, names, k, line[column], np.int64(column))
                    bar = heap[0]
        _put_in_order(heap, names)


@jit.kernel
def _scan_tiles(
    start: int,
    stop: int,
    left: np.ndarray,
    panels: np.ndarray,
    allowed: np.ndarray,
    banned_offsets: np.ndarray,
    banned: np.ndarray,
    columns: np.ndarray,
    best: np.ndarray,
) -> None:
    """Each row's `banned` must ascend, so that a cursor can keep pace with the columns."""
    count, k = stop - start, best.shape[1]
    queries = np.zeros((count + -count % ROWS, left.shape[1]), np.float32)
    bars = np.full(len(queries), np.inf, np.float32)
    queries[:count], bars[:count] = left[start:stop], best[start:stop, 0]
    cursors, cells = banned_offsets[start:stop].copy(), np.empty((ROWS, LANES), np.float32)
    for panel in range(len(panels)):
        for top in range(0, count, ROWS):
            tile(queries, top, panels, panel, cells, 0, 0)
            for down in range(ROWS):
                place = np.uint64(top + down)
                lanes = lanes_above(cells, down, bars[place])
                while lanes:
                    lane, row = trailing_zeros(lanes), start + top + down
                    lanes &= lanes - 1
                    column, end = panel * LANES + lane, banned_offsets[row + 1]
                    if column >= len(allowed) or not allowed[column] or cells[down, lane] <= bars[place]:
                        continue
                    while cursors[place] < end and banned[cursors[place]] < column:
                        cursors[place] += 1
                    if cursors[place] == end or banned[cursors[place]] != column:
                        _replace_worst(best[row], columns[row], k, cells[down, lane], column)
                        bars[place] = best[row, 0]
    for row in range(start, stop):
        _put_in_order(best[row], columns[row])


@jit.kernel
def _put_in_order(heap: np.ndarray, names: np.ndarray) -> None:
    for size in range(len(heap) - 1, 0, -1):
        score, name = heap[size], names[size]
        heap[size], names[size] = heap[0], names[0]
        _replace_worst(heap, names, size, score, name)


@jit.kernel
def _replace_worst(heap: np.ndarray, names: np.ndarray, size: int, score: float, name: int) -> None:
    """Put an entry in place of the root of a heap that keeps its worst entry there."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _worse(heap[child + 1], names[child + 1], heap[child], names[child])
        if not _worse(heap[child], names[child], score, name):
            break
        heap[place], names[place] = heap[child], names[child]
        place = child
    heap[place], names[place] = score, name


@jit.kernel
def _worse(score: float, name: int, other_score: float, other_name: int) -> bool:
    return (score < other_score) | ((score == other_score) & (name > other_name))
