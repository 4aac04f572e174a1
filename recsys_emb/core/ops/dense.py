"""Dense scores: queries times a table, and the best k columns of each row."""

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
ROWS_PER_THREAD = 32 * ROWS
VALUES_PER_THREAD = 2**19  # of the table; on less, waking a thread takes longer than it saves
STRIDE = 64


@intrinsic  # type: ignore[untyped-decorator]
def tile(typing: Any, left: Any, row: Any, panels: Any, panel: Any, out: Any, top: Any, column: Any) -> Any:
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
                spread = _in_every_lane(builder, factor)
                builder.store(builder.call(multiply_add, [spread, across, builder.load(total)]), total)
        for down, total in enumerate(sums):
            target = pointer(4, builder.add(top, top.type(down)), column)
            builder.store(builder.load(total), builder.bitcast(target, lanes.as_pointer()), align=4)

    return signature, generate


@intrinsic  # type: ignore[untyped-decorator]
def lanes_above(typing: Any, cells: Any, row: Any, bar: Any) -> Any:
    """Bit n says whether `cells[row, n] > bar`."""
    lanes = ir.VectorType(ir.FloatType(), LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cells, row, bar = values
        array = context.make_array(signature.args[0])(context, builder, cells)
        source = cgutils.get_item_pointer(context, builder, signature.args[0], array, [row, row.type(0)])
        found = builder.load(builder.bitcast(source, lanes.as_pointer()), align=4)
        above = builder.fcmp_ordered(">", found, _in_every_lane(builder, bar))
        return builder.zext(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(cells, types.intp, types.float32), generate


def _in_every_lane(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


class DotTable:
    """A table laid out once, to be multiplied many times."""

    def __init__(self, table: Tensor) -> None:
        self.table = table.contiguous()
        self.panels = _as_panels(self.table) if jit.use_kernel(self.table) else None

    def dot(self, left: Tensor, out: Tensor | None = None) -> Tensor:
        """Each row of `left` against each row of the table. `out` may not be `left`."""
        if self.panels is None:
            return torch.mm(left, self.table.T, out=out)
        if out is None:
            out = jit.empty(len(left), len(self.table))
        # The kernel checks no bounds.
        assert left.shape[1] == self.table.shape[1] and out.shape == (len(left), len(self.table))
        assert out.is_contiguous() and left.dtype == out.dtype == torch.float32
        # The table is cut too, so that even a single row is work for every thread.
        stretches = self.panels.numel() // VALUES_PER_THREAD + 1
        jit.run(
            _multiply, -(-len(left) // ROWS_PER_THREAD) * stretches, 1, stretches, left.contiguous(), self.panels, out
        )
        return out


def _as_panels(table: Tensor) -> Tensor:
    """(panel, dimension, lane): LANES rows of the table side by side, padded with zeros."""
    padded = torch.nn.functional.pad(table, (0, 0, 0, -len(table) % LANES))
    panels = padded.view(-1, LANES, table.shape[1]).transpose(1, 2)
    return jit.empty(*panels.shape).copy_(panels)


@jit.kernel
def _multiply(task: int, _: int, stretches: int, left: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    start, stretch = task // stretches * ROWS_PER_THREAD, task % stretches
    stop = min(start + ROWS_PER_THREAD, len(left))
    whole = stop - (stop - start) % ROWS
    last_rows = np.zeros((ROWS, left.shape[1]), np.float32)
    last_rows[: stop - whole] = left[whole:stop]
    edge = np.empty((ROWS, LANES), np.float32)
    for panel in range(len(panels) * stretch // stretches, len(panels) * (stretch + 1) // stretches):
        column = panel * LANES
        width = min(LANES, out.shape[1] - column)
        for row in range(start, stop, ROWS):
            if row < whole and width == LANES:
                tile(left, row, panels, panel, out, row, column)
                continue
            if row < whole:
                tile(left, row, panels, panel, edge, 0, 0)
            else:
                tile(last_rows, 0, panels, panel, edge, 0, 0)
            for down in range(min(ROWS, stop - row)):
                for across in range(width):
                    out[row + down, column + across] = edge[down, across]


def top_k(scores: Tensor, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf) -> tuple[Tensor, Tensor]:
    """The columns and scores of the best k, best first; of equal scores, the lower column comes first.

    A candidate is `allowed` (a mask of columns), not `banned` for its row, and scores above `floor`.
    Where candidates run out, the column is -1. `scores` is overwritten.
    """
    if jit.use_kernel(scores):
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
