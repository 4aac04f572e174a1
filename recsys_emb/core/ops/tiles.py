"""A small tile of a matrix product, in the processor's widest vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

# A tile of ROWS x LANES sums stays in registers: 24 of the 32 with AVX-512 or NEON, 12 of the 16 with AVX2.
ROWS = 6
LANES = 64 if "+avx512f" in _FEATURES else 16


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
