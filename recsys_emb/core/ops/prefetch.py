"""Asking for a table's row ahead of its use, so that a kernel waits for many cache misses at once."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recsys_emb.core.ops import jit

AHEAD = 8  # rows
VALUES_PER_LINE = 16


@jit.kernel
def prefetch_ahead(table: np.ndarray, rows: np.ndarray, place: int) -> None:
    row = rows[min(place + AHEAD, len(rows) - 1)]
    for column in range(0, table.shape[1], VALUES_PER_LINE):
        _prefetch(table, row, column)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing: Any, table: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, values[1:])
        number, address = ir.IntType(32), builder.bitcast(pointer, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, into every cache, as data

    return types.void(table, types.intp, types.intp), generate
