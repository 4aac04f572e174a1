"""Many vectors against one table: `left @ table.T`.

The CPU kernel stands in for BLAS for two reasons. It adds each dot product up in one fixed order, so a
score is the same to the last bit whether its user is asked for alone or in a batch. And it runs on the
threads of the other kernels, with the widest vectors that the processor has, whoever made it.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic
from torch import Tensor

from recsys_emb.core.ops import jit

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# A tile of ROWS x LANES sums stays in registers: 24 of the 32 with AVX-512 or NEON, 12 of the 16 with AVX2.
ROWS = 6
LANES = 64 if "+avx512f" in _FEATURES else 16
ROWS_PER_THREAD = 32 * ROWS
VALUES_PER_THREAD = 2**19  # of the table; on less, waking a thread takes longer than it saves


class DotTable:
    """A table laid out once, to be multiplied many times."""

    def __init__(self, table: Tensor) -> None:
        self.table = table.contiguous()
        self._panels = _as_panels(self.table) if jit.fused(self.table) else None

    def dot(self, left: Tensor, out: Tensor | None = None) -> Tensor:
        """Each row of `left` against each row of the table. `out` may not be `left`."""
        if self._panels is None:
            return torch.mm(left, self.table.T, out=out)
        if out is None:
            out = jit.empty(len(left), len(self.table))
        # The kernel checks no bounds.
        assert left.shape[1] == self.table.shape[1] and out.shape == (len(left), len(self.table))
        assert out.is_contiguous() and left.dtype == out.dtype == torch.float32
        # The table is cut too, so that even a single row is work for every thread.
        stretches = self._panels.numel() // VALUES_PER_THREAD + 1
        jit.run(
            _multiply, -(-len(left) // ROWS_PER_THREAD) * stretches, 1, stretches, left.contiguous(), self._panels, out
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
                _tile(left, row, panels, panel, out, row, column)
                continue
            if row < whole:
                _tile(left, row, panels, panel, edge, 0, 0)
            else:
                _tile(last_rows, 0, panels, panel, edge, 0, 0)
            for down in range(min(ROWS, stop - row)):
                for across in range(width):
                    out[row + down, column + across] = edge[down, across]


@intrinsic  # type: ignore[untyped-decorator]
def _tile(typing: Any, left: Any, row: Any, panels: Any, panel: Any, out: Any, top: Any, column: Any) -> Any:
    """`out[top:, column:][:ROWS, :LANES] = left[row:][:ROWS] @ panels[panel]`.

    Written in LLVM's vector type, because numba's own loops keep no tile in registers.
    """
    signature = types.void(left, types.intp, panels, types.intp, out, types.intp, types.intp)
    lanes = ir.VectorType(ir.FloatType(), LANES)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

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
                single = builder.insert_element(ir.Constant(lanes, None), factor, ir.IntType(32)(0))
                spread = builder.shuffle_vector(single, single, first_lane)
                builder.store(builder.call(multiply_add, [spread, across, builder.load(total)]), total)
        for down, total in enumerate(sums):
            target = pointer(4, builder.add(top, top.type(down)), column)
            builder.store(builder.load(total), builder.bitcast(target, lanes.as_pointer()), align=4)

    return signature, generate
