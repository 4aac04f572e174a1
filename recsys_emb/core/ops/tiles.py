"""The product of many queries with a dense table, on the CPU, a tile of registers at a time.

It pays in two ways beside torch's own. Fused with the top-k, it writes no score to memory. And on AMD processors it is
faster even alone. `benchmarks/speed.py product` measures both. Importing this module imports numba.
"""

import math
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import ROWS_PER_THREAD, empty_heaps, replace_worst, sort_heap

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# A tile of ROWS x LANES sums stays in registers: 24 of the 32 with AVX-512 or NEON, 12 of the 16 with AVX2.
ROWS = 6
LANES = 64 if "+avx512f" in _FEATURES else 16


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
    jit.run(_multiply, len(queries), rows_per_thread, _whole_tiles(queries), panels, out)


def _whole_tiles(queries: Tensor) -> Tensor:
    """With rows of zeros, up to a multiple of ROWS."""
    return torch.nn.functional.pad(queries, (0, 0, 0, -len(queries) % ROWS))


def top_k_of_product(
    queries: Tensor, table: Tensor, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf
) -> tuple[Tensor, Tensor]:
    """As `top_k(queries @ table.T, ...)`, on the CPU. The best are picked from each tile while it is in the cache."""
    assert table.shape == (len(allowed), queries.shape[1]) and len(banned) == len(queries)  # the kernel checks none
    columns, best = empty_heaps(len(queries), k, floor)
    ascending = banned.transpose(len(allowed)).transpose(len(banned))
    filters = allowed, ascending.offsets, ascending.indices
    state = ascending.offsets[:-1].clone(), best[:, 0].clone(), columns, best
    jit.run(_scan_tiles, len(queries), ROWS_PER_THREAD, _whole_tiles(queries), pack_panels(table), *filters, *state)
    return columns, best


@jit.kernel
def _multiply(start: int, stop: int, padded: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    count = stop - start
    edge = np.empty((ROWS, LANES), np.float32)  # for a tile that reaches past `out`
    for panel in range(len(panels)):
        column = panel * LANES
        width = min(LANES, out.shape[1] - column)
        for top in range(0, count, ROWS):
            if top + ROWS <= count and width == LANES:
                _multiply_tile(padded, start + top, panels, panel, out, start + top, column)
                continue
            _multiply_tile(padded, start + top, panels, panel, edge, 0, 0)
            for down in range(min(ROWS, count - top)):
                for across in range(width):
                    out[start + top + down, column + across] = edge[down, across]


@jit.kernel
def _scan_tiles(
    start: int,
    stop: int,
    queries: np.ndarray,
    panels: np.ndarray,
    allowed: np.ndarray,
    banned_offsets: np.ndarray,
    banned: np.ndarray,
    cursors: np.ndarray,
    thresholds: np.ndarray,
    columns: np.ndarray,
    best: np.ndarray,
) -> None:
    """Each row's `banned` must ascend, so that a cursor can keep pace with the columns."""
    k, cells = best.shape[1], np.empty((ROWS, LANES), np.float32)
    for panel in range(len(panels)):
        for top in range(start, stop, ROWS):
            _multiply_tile(queries, top, panels, panel, cells, 0, 0)
            for down in range(min(ROWS, stop - top)):
                row = np.uint64(top + down)
                lanes = _lanes_above(cells, down, thresholds[row])
                while lanes:
                    lane = trailing_zeros(lanes)
                    lanes &= lanes - 1
                    column, end = panel * LANES + lane, banned_offsets[top + down + 1]
                    if column >= len(allowed) or not allowed[column] or cells[down, lane] <= thresholds[row]:
                        continue
                    while cursors[row] < end and banned[cursors[row]] < column:
                        cursors[row] += 1
                    if cursors[row] == end or banned[cursors[row]] != column:
                        replace_worst(best[row], columns[row], k, cells[down, lane], column)
                        thresholds[row] = best[row, 0]
    for line in range(start, stop):
        sort_heap(best[line], columns[line])


@jit.intrinsic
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


@jit.intrinsic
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
