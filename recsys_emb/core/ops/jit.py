"""Compiling CPU kernels, and running them on every core.

Kernels index with `np.uint64` in their inner loops: that spares the test for a negative index, which would
keep the loop from vectorising.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from recsys_emb.core.ops import jit

# Sums may be reordered so that they vectorise. Infinities keep their meaning: they mark filtered items.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
AHEAD = 8  # rows
VALUES_PER_LINE = 16


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # there is nowhere to write the cache
        return numba.njit(**_OPTIONS)(function)


def use_kernel(tensor: torch.Tensor) -> bool:
    """Whether work on this tensor goes to a kernel rather than to torch."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64) and tensor.is_contiguous()


def empty(*shape: int) -> torch.Tensor:
    """Memory for a kernel's result, from the start of a cache line. NumPy asks for huge pages, which saves faults."""
    size = math.prod(shape)
    spare = np.empty(size + 16, np.float32)
    return torch.from_numpy(spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape))


def aligned(blank: torch.Tensor) -> torch.Tensor:
    """In place of a tensor that is yet to be filled. On huge pages, a large table's rows are found sooner."""
    return empty(*blank.shape) if use_kernel(blank) else blank


def run(function: Callable[..., None], count: int, chunk: int, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` over `range(count)` in chunks, on torch's number of threads.

    numba's own `parallel=True` is avoided: it resets torch's thread count and kills forked children.
    """
    arrays = [each.detach().numpy() if isinstance(each, torch.Tensor) else each for each in arguments]
    starts = iter(range(0, count, chunk))

    def work() -> None:
        for start in starts:
            function(start, min(start + chunk, count), *arrays)

    threads = torch.get_num_threads()
    helpers = [_pool(os.getpid(), threads).submit(work) for _ in range(1, min(threads, -(-count // chunk)))]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads - 1)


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
