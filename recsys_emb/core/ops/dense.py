"""Dense scores: single cells of a product, boosts, and the best k columns of each row."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags

ROWS_PER_THREAD = 192  # queries. With no more than these, laying a table out in tiles takes longer than it saves
MIN_TILED_SCORES = 2**24  # for fewer, the tiles are not worth compiling
STRIDE = 64  # scores that a scan tests at once
FEW_VALUES, CHUNK_VALUES = 2**17, 2**22  # of the rows that torch gathers: in place of a kernel, and at once


def use_tiles(queries: Tensor, width: int) -> bool:
    """Whether to multiply by `tiles.py` rather than by torch."""
    return len(queries) > ROWS_PER_THREAD and len(queries) * width >= MIN_TILED_SCORES and jit.use_kernel(queries)


def product_at(queries: Tensor, table: Tensor, entries: Bags) -> Tensor:
    """Just these cells of `queries @ table.T`. `entries` has a bag of columns for each query."""
    rows, (count, dim) = entries.indices.long(), table.shape
    if len(rows) * dim <= FEW_VALUES or not jit.use_kernel(entries.weights):
        step = CHUNK_VALUES // dim
        chunks = zip(entries.owners.split(step), rows.split(step), strict=True)
        return torch.cat([(queries[owners] * table[items]).sum(1) for owners, items in chunks])
    if table.stride(1) != 1:
        table = table.contiguous()
    # The table may be some columns of a wider one, so the kernel is given all its memory and the step between rows.
    numbers = table.as_strided([(count - 1) * table.stride(0) + dim], [1])
    cells = torch.empty_like(entries.weights)
    inputs = queries.contiguous(), numbers, table.stride(0), entries.offsets, rows.contiguous()
    jit.run(_multiply_pairs, len(queries), 64, *inputs, cells)
    return cells


@jit.kernel
def _multiply_pairs(
    start: int,
    stop: int,
    queries: np.ndarray,
    numbers: np.ndarray,
    step: int,
    offsets: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    for query in range(start, stop):
        for entry in range(offsets[query], offsets[query + 1]):
            first, total = np.uint64(rows[entry] * step), np.float32(0)
            for j in range(np.uint64(queries.shape[1])):
                total += queries[query, j] * numbers[first + j]
            out[entry] = total


def strike_out(scores: Tensor, banned: Bags) -> None:
    """Give each row's `banned` columns the score -inf."""
    scores[banned.owners, banned.indices] = -np.inf


def boost_columns(scores: Tensor, factors: Tensor) -> None:
    """As `boosted`, in place, with a factor for each column."""
    if jit.use_kernel(scores):
        jit.run(_boost, len(scores), 16, scores, factors, 1 / factors)
    else:
        scores.copy_(boosted(scores, factors))


def boosted(scores: Tensor, factors: Tensor) -> Tensor:
    """A factor over 1 raises any score but zero: a positive one is multiplied by it, and a negative one divided.

    >>> boosted(torch.tensor([3.0, -3.0]), torch.tensor([2.0, 2.0])).tolist()
    [6.0, -1.5]
    """
    return scores * torch.where(scores > 0, factors, 1 / factors)


@jit.kernel
def _boost(start: int, stop: int, scores: np.ndarray, factors: np.ndarray, inverses: np.ndarray) -> None:
    for row in range(start, stop):
        line = scores[row]
        for column in range(np.uint64(len(line))):
            score, factor, inverse = line[column], factors[column], inverses[column]
            line[column] = score * (factor if score > 0 else inverse)


def top_k(scores: Tensor, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf) -> tuple[Tensor, Tensor]:
    """The columns and scores of the best k, best first; of equal scores, the lower column comes first.

    A candidate is `allowed` (a mask of columns), not `banned` for its row, and scores above `floor`.
    Where candidates run out, the column is -1. `scores` is overwritten.
    """
    strike_out(scores, banned)
    if jit.use_kernel(scores):
        columns, best = empty_heaps(len(scores), k, floor)
        jit.run(_scan, len(scores), 16, scores, allowed, columns, best)
        return columns, best
    scores.masked_fill_(~allowed, -np.inf)
    # torch.topk orders ties as it likes, so rank integers that hold the score's bits above the column.
    bits = (scores + 0.0).view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long() << 32
    columns = keys.sub_(torch.arange(scores.shape[1], device=scores.device)).topk(k).indices
    best = scores.gather(1, columns)
    return columns.masked_fill(best <= floor, -1), best.clamp(min=floor)


def empty_heaps(count: int, k: int, floor: float) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.full((count, k), -1)), torch.from_numpy(np.full((count, k), floor, np.float32))


@jit.kernel
def _scan(
    start: int, stop: int, scores: np.ndarray, allowed: np.ndarray, columns: np.ndarray, best: np.ndarray
) -> None:
    for row in range(start, stop):
        scan_row(scores[row], allowed, best[row], columns[row])


@jit.inline
def scan_row(line: np.ndarray, allowed: np.ndarray, heap: np.ndarray, heap_columns: np.ndarray) -> None:
    """Fill the heap, which starts with a floor and the column -1 throughout, with the line's best. Then sort it."""
    k, width, threshold = len(heap), len(line), heap[0]
    for first in range(0, width, STRIDE):
        if first + STRIDE <= width:
            # Most runs hold nothing above the k-th score, and this test is a few vector instructions.
            above = np.int32(0)
            for step in range(STRIDE):
                above = np.int32(above + (line[np.uint64(first + step)] > threshold))
            if above == 0:
                continue
        for column in range(np.uint64(first), np.uint64(min(first + STRIDE, width))):
            if line[column] > threshold and allowed[column]:
                replace_worst(heap, heap_columns, k, line[column], np.int64(column))
                threshold = heap[0]
    sort_heap(heap, heap_columns)


@jit.inline
def sort_heap(heap: np.ndarray, heap_columns: np.ndarray) -> None:
    for size in range(len(heap) - 1, 0, -1):
        score, column = heap[size], heap_columns[size]
        heap[size], heap_columns[size] = heap[0], heap_columns[0]
        replace_worst(heap, heap_columns, size, score, column)


@jit.helper
def replace_worst(heap: np.ndarray, heap_columns: np.ndarray, size: int, score: float, column: int) -> None:
    """Put an entry in place of the root of a heap that keeps its worst entry there."""
    position = 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size:
            child += is_worse(heap[child + 1], heap_columns[child + 1], heap[child], heap_columns[child])
        if not is_worse(heap[child], heap_columns[child], score, column):
            break
        heap[position], heap_columns[position] = heap[child], heap_columns[child]
        position = child
    heap[position], heap_columns[position] = score, column


@jit.inline
def is_worse(score: float, column: int, other_score: float, other_column: int) -> bool:
    return (score < other_score) | ((score == other_score) & (column > other_column))
