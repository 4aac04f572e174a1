"""Compiling CPU kernels, and running them on every core.

Kernels index with `np.uint64` in their inner loops: that spares the test for a negative index, which would
keep the loop from vectorising.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

# Sums may be reordered so that they vectorise. Infinities keep their meaning: they mark filtered items.
# So no loop may both sum floats and write an array. LLVM vectorises such a loop only if the arrays lie far enough apart
# in memory, and the order of the sum would change from one call to the next.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
PREFETCH_DISTANCE = 8  # in rows
FLOATS_PER_CACHE_LINE = 16


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorator that compiles a function with numba on its first call."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # there is nowhere to write the cache
        compiled._cache = _OptionalCache(function)  # as `cache=True` would
    return compiled


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """numba's cache of compiled kernels, which only saves time. So a damaged entry or a full disk is just a miss."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def use_kernel(tensor: torch.Tensor) -> bool:
    """Whether work on this tensor goes to a kernel rather than to torch."""
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64) and tensor.is_contiguous()


def empty(*shape: int) -> torch.Tensor:
    """An unfilled float32 tensor that starts on a cache line. NumPy asks for huge pages, which saves page faults."""
    size = math.prod(shape)
    buffer = np.empty(size + FLOATS_PER_CACHE_LINE, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return torch.from_numpy(buffer[start : start + size].reshape(shape))


def aligned(blank: torch.Tensor) -> torch.Tensor:
    """Swap an unfilled CPU tensor for one from `empty`: on huge pages, a large table's rows are found sooner."""
    return empty(*blank.shape) if use_kernel(blank) else blank


def run(function: Callable[..., None], count: int, chunk: int, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` over `range(count)` in chunks, on torch's number of threads.

    numba's own `parallel=True` is avoided: it resets torch's thread count and kills forked children.
    """
    arrays = [value.detach().numpy() if isinstance(value, torch.Tensor) else value for value in arguments]
    starts = iter(range(0, count, chunk))

    def work() -> None:
        for start in starts:
            function(start, min(start + chunk, count), *arrays)

    threads = torch.get_num_threads()
    workers = min(threads, math.ceil(count / chunk))
    futures = [_pool(os.getpid(), threads).submit(work) for _ in range(workers - 1)]
    try:
        work()  # this thread is one of the workers
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """The thread pool. Each process has its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads - 1)


@kernel
def prefetch_ahead(table: np.ndarray, rows: np.ndarray, position: int) -> None:
    """Start loading the row of `table` that a loop over `rows`, at this position, will soon need."""
    row = rows[min(position + PREFETCH_DISTANCE, len(rows) - 1)]
    for column in range(0, table.shape[1], FLOATS_PER_CACHE_LINE):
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
