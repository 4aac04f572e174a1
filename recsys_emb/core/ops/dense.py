"""Dense scores for a batch of queries, and the best k columns of each row of scores.

torch's own product serves a few queries, and any GPU. For a large batch on the CPU, a tiled kernel pays in two ways.
Fused with the top-k, it writes no score to memory. And on AMD processors it is faster than torch's even alone.
`benchmarks/speed.py product` measures both.
"""

import math
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# A tile of ROWS x LANES sums stays in registers: 24 of the 32 with AVX-512 or NEON, 12 of the 16 with AVX2.
ROWS = 6
LANES = 64 if "+avx512f" in _FEATURES else 16
ROWS_PER_THREAD = 32 * ROWS  # queries. With no more than these, laying the table out takes longer than it saves
STRIDE = 64  # scores that a scan tests at once


def use_tiles(queries: Tensor) -> bool:
    return len(queries) > ROWS_PER_THREAD and jit.use_kernel(queries)


def pack_panels(table: Tensor) -> Tensor:
    """Lay a table out for the tiled kernel, by (panel, dimension, lane): LANES rows side by side, padded with zeros."""
    count, dim = table.shape
    full, rest = divmod(count, LANES)
    panels = jit.empty(math.ceil(count / LANES), dim, LANES)
    # In two steps, since padding the table first would copy it once more.
    panels[:full] = table[: full * LANES].reshape(full, LANES, dim).transpose(1, 2)
    panels[full:] = torch.nn.functional.pad(table[full * LANES :].T, (0, LANES - rest))
    return panels


def tiled_product(queries: Tensor, panels: Tensor, out: Tensor) -> None:
    """`out = queries @ table.T`, from the table's panels."""
    # The kernel checks no bounds.
    assert queries.shape == (len(out), panels.shape[1]) and out.shape[1] <= LANES * len(panels)
    rows_per_thread = min(ROWS_PER_THREAD, ROWS * math.ceil(len(queries) / ROWS / torch.get_num_threads()))
    jit.run(_multiply, len(queries), rows_per_thread, queries, panels, out)


def product_at(queries: Tensor, table: Tensor, entries: Bags) -> Tensor:
    """Just these cells of `queries @ table.T`, on the CPU. `entries` has a bag of columns for each query."""
    rows, positions = entries.indices.unique(return_inverse=True)
    cells = torch.empty_like(entries.weights)
    inputs = queries.contiguous(), table[rows].contiguous(), entries.offsets, positions
    jit.run(_multiply_pairs, len(queries), 256, *inputs, cells)
    return cells


@jit.kernel
def _multiply_pairs(
    start: int,
    stop: int,
    queries: np.ndarray,
    table: np.ndarray,
    offsets: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    for query in range(start, stop):
        for entry in range(offsets[query], offsets[query + 1]):
            row, total = np.uint64(rows[entry]), np.float32(0)
            for j in range(table.shape[1]):
                total += queries[query, j] * table[row, j]
            out[entry] = total


def strike_out(scores: Tensor, banned: Bags) -> None:
    """Give each row's `banned` columns the score -inf."""
    if jit.use_kernel(scores):
        _strike_out(scores.numpy(), banned.offsets.numpy(), banned.indices.numpy())
    else:
        scores[banned.owners, banned.indices] = -np.inf


@jit.kernel
def _strike_out(scores: np.ndarray, offsets: np.ndarray, banned: np.ndarray) -> None:
    for row in range(len(scores)):
        for entry in range(offsets[row], offsets[row + 1]):
            scores[row, banned[entry]] = -np.inf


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
        columns, best = _empty_heaps(len(scores), k, floor)
        jit.run(_scan, len(scores), 16, scores, allowed, columns, best)
        return columns, best
    scores.masked_fill_(~allowed, -np.inf)
    # torch.topk orders ties as it likes, so rank integers that hold the score's bits above the column.
    bits = (scores + 0.0).view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long() << 32
    columns = keys.sub_(torch.arange(scores.shape[1], device=scores.device)).topk(k).indices
    best = scores.gather(1, columns)
    return columns.masked_fill(best <= floor, -1), best.clamp(min=floor)


def top_k_of_product(
    queries: Tensor, table: Tensor, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf
) -> tuple[Tensor, Tensor]:
    """As `top_k(queries @ table.T, ...)`, on the CPU. The best are picked from each tile while it is in the cache."""
    assert table.shape == (len(allowed), queries.shape[1]) and len(banned) == len(queries)  # the kernel checks none
    columns, best = _empty_heaps(len(queries), k, floor)
    ascending = banned.transpose(len(allowed)).transpose(len(banned))
    filters = allowed, ascending.offsets, ascending.indices
    jit.run(_scan_tiles, len(queries), ROWS_PER_THREAD, queries, pack_panels(table), *filters, columns, best)
    return columns, best


def _empty_heaps(count: int, k: int, floor: float) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(np.full((count, k), -1)), torch.from_numpy(np.full((count, k), floor, np.float32))


@jit.kernel
def _multiply(start: int, stop: int, queries: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    count = stop - start
    padded = np.zeros((count + -count % ROWS, queries.shape[1]), np.float32)
    padded[:count] = queries[start:stop]
    edge = np.empty((ROWS, LANES), np.float32)  # for a tile that reaches past `out`
    for panel in range(len(panels)):
        column = panel * LANES
        width = min(LANES, out.shape[1] - column)
        for top in range(0, count, ROWS):
            if top + ROWS <= count and width == LANES:
                _multiply_tile(padded, top, panels, panel, out, start + top, column)
                continue
            _multiply_tile(padded, top, panels, panel, edge, 0, 0)
            for down in range(min(ROWS, count - top)):
                for across in range(width):
                    out[start + top + down, column + across] = edge[down, across]


@jit.kernel
def _scan(
    start: int, stop: int, scores: np.ndarray, allowed: np.ndarray, columns: np.ndarray, best: np.ndarray
) -> None:
    for row in range(start, stop):
        scan_row(scores[row], allowed, best[row], columns[row])


@jit.kernel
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
                _replace_worst(heap, heap_columns, k, line[column], np.int64(column))
                threshold = heap[0]
    _sort_heap(heap, heap_columns)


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
    thresholds = np.full(len(queries), np.inf, np.float32)
    queries[:count], thresholds[:count] = left[start:stop], best[start:stop, 0]
    cursors, cells = banned_offsets[start:stop].copy(), np.empty((ROWS, LANES), np.float32)
    for panel in range(len(panels)):
        for top in range(0, count, ROWS):
            _multiply_tile(queries, top, panels, panel, cells, 0, 0)
            for down in range(ROWS):
                position = np.uint64(top + down)
                lanes = _lanes_above(cells, down, thresholds[position])
                while lanes:
                    lane, row = trailing_zeros(lanes), start + top + down
                    lanes &= lanes - 1
                    column, end = panel * LANES + lane, banned_offsets[row + 1]
                    if column >= len(allowed) or not allowed[column] or cells[down, lane] <= thresholds[position]:
                        continue
                    while cursors[position] < end and banned[cursors[position]] < column:
                        cursors[position] += 1
                    if cursors[position] == end or banned[cursors[position]] != column:
                        _replace_worst(best[row], columns[row], k, cells[down, lane], column)
                        thresholds[position] = best[row, 0]
    for row in range(start, stop):
        _sort_heap(best[row], columns[row])


@jit.kernel
def _sort_heap(heap: np.ndarray, heap_columns: np.ndarray) -> None:
    for size in range(len(heap) - 1, 0, -1):
        score, column = heap[size], heap_columns[size]
        heap[size], heap_columns[size] = heap[0], heap_columns[0]
        _replace_worst(heap, heap_columns, size, score, column)


@jit.kernel
def _replace_worst(heap: np.ndarray, heap_columns: np.ndarray, size: int, score: float, column: int) -> None:
    """Put an entry in place of the root of a heap that keeps its worst entry there."""
    position = 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        if child + 1 < size:
            child += _worse(heap[child + 1], heap_columns[child + 1], heap[child], heap_columns[child])
        if not _worse(heap[child], heap_columns[child], score, column):
            break
        heap[position], heap_columns[position] = heap[child], heap_columns[child]
        position = child
    heap[position], heap_columns[position] = score, column


@jit.kernel
def _worse(score: float, column: int, other_score: float, other_column: int) -> bool:
    return (score < other_score) | ((score == other_score) & (column > other_column))


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_tile(typing: Any, left: Any, row: Any, panels: Any, panel: Any, out: Any, top: Any, column: Any) -> Any:
    """`out[top:, column:][:ROWS, :LANES] = left[row:][:ROWS] @ panels[panel]`.

    Written in LLVM's vector type, because numba's own loops keep no tile in registers.
    """
    signature = types.void(left, types.intp, panels, types.intp, out, types.intp, types.intp)
    lanes = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, values[position])

        def pointer(position: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[position], array(position), index)

        _, row, _, panel, _, top, column = values
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(lanes, [lanes] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        sums = [cgutils.alloca_once_value(builder, ir.Constant(lanes, None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, builder.extract_value(array(0).shape, 1)) as loop:
            source = builder.bitcast(pointer(2, panel, loop.index, row.type(0)), lanes.as_pointer())
            across = builder.load(source, align=4)
            for down, total in enumerate(sums):
                factor = builder.load(pointer(0, builder.add(row, row.type(down)), loop.index))
                spread = _broadcast(builder, factor)
                builder.store(builder.call(multiply_add, [spread, across, builder.load(total)]), total)
        for down, total in enumerate(sums):
            target = pointer(4, builder.add(top, top.type(down)), column)
            builder.store(builder.load(total), builder.bitcast(target, lanes.as_pointer()), align=4)

    return signature, generate


@intrinsic  # type: ignore[untyped-decorator]
def _lanes_above(typing: Any, cells: Any, row: Any, threshold: Any) -> Any:
    """Bit n says whether `cells[row, n] > bar`."""
    lanes = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cells, row, threshold = values
        array = context.make_array(signature.args[0])(context, builder, cells)
        source = cgutils.get_item_pointer(context, builder, signature.args[0], array, [row, row.type(0)])
        found = builder.load(builder.bitcast(source, lanes.as_pointer()), align=4)
        above = builder.fcmp_ordered(">", found, _broadcast(builder, threshold))
        return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(cells, types.intp, types.float32), generate


def _broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))
