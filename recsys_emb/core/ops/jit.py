"""Compiling CPU kernels, and running them on every core.

Kernels index with `np.uint64` in their inner loops: that spares the test for a negative index, which would
keep the loop from vectorising. They also keep to plain loops, since a newcomer waits for them to compile: assigning
one array to a slice of another, or `np.partition`, takes numba some seconds. Even `np.empty` takes it a
while, so those that a first fit needs are handed their scratch space.
"""

import ctypes
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np
import torch

PREFETCH_DISTANCE = 8  # in rows
FLOATS_PER_CACHE_LINE, HUGE_PAGE_FLOATS = 16, 2**19
_USES_KERNELS = ContextVar("uses_kernels", default=True)
_COMPILER_LOCK = threading.RLock()
_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()  # in a forked child, OpenMP would wait for threads that are gone


class Kernel:
    """A function that numba compiles on its first call. Until then numba, which is slow to import, is left alone."""

    def __init__(self, kind: str, function: Any) -> None:
        self._kind, self._function = kind, function
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.compiled)(*arguments)

    @property
    def compiled(self) -> Any:
        from recsys_emb.core.ops.compiler import compile_lazily

        with _COMPILER_LOCK:
            if self._compiled is None:
                self._compiled = compile_lazily(self._kind, self._linked())
        return self._compiled

    def _linked(self) -> FunctionType:
        """A copy of the function that sees the compiled form of each kernel that it calls."""
        code, names = self._function.__code__, self._function.__globals__
        called = {name: names[name].compiled for name in code.co_names if isinstance(names.get(name), Kernel)}
        return FunctionType(code, names | called, closure=self._function.__closure__)


# Decorators. A `helper` is called only by kernels, and so compiles sooner; an `inline` one is not even compiled alone,
# which suits those that are short or called from one place. An `intrinsic` writes LLVM's own code.
kernel, helper, inline, intrinsic = (partial(Kernel, kind) for kind in ("kernel", "helper", "inline", "intrinsic"))


def use_kernel(tensor: torch.Tensor) -> bool:
    """Whether work on this tensor goes to a kernel rather than to torch."""
    is_suited = tensor.is_cpu and tensor.dtype in (torch.float32, torch.int64) and tensor.is_contiguous()
    return is_suited and _USES_KERNELS.get()


@contextmanager
def torch_only() -> Iterator[None]:
    """Within it, this thread leaves all that it can to torch. For a little work, that beats starting numba."""
    token = _USES_KERNELS.set(False)
    try:
        yield
    finally:
        _USES_KERNELS.reset(token)


def empty(*shape: int) -> torch.Tensor:
    """An unfilled float32 tensor that starts on a cache line. NumPy asks for huge pages, which saves page faults."""
    size = math.prod(shape)
    if size < HUGE_PAGE_FLOATS:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    buffer = np.empty(size + FLOATS_PER_CACHE_LINE, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return torch.from_numpy(buffer[start : start + size].reshape(shape))


def aligned(blank: torch.Tensor) -> torch.Tensor:
    """Swap an unfilled CPU tensor for one from `empty`: on huge pages, a large table's rows are found sooner."""
    return empty(*blank.shape) if blank.numel() >= HUGE_PAGE_FLOATS and use_kernel(blank) else blank


def run(function: Callable[..., None], count: int, chunk: int, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` over `range(count)` in chunks, on torch's number of threads.

    numba's own `parallel=True` is avoided: it resets torch's thread count and kills forked children.
    """
    arrays = [_as_array(value) if isinstance(value, torch.Tensor) else value for value in arguments]
    if 0 < count <= chunk:
        function(0, count, *arrays)
        return
    starts, errors = iter(range(0, count, chunk)), list[BaseException]()

    def work() -> None:
        try:
            for start in starts:
                function(start, min(start + chunk, count), *arrays)
        except BaseException as error:  # Ctrl-C too. The other threads then find nothing left to do
            errors.append(error)
            deque(starts, maxlen=0)

    threads = torch.get_num_threads()
    if threads == 1 or not count:
        work()
    elif (openmp := _openmp()) is not None and os.getpid() == _FIRST_PROCESS:
        openmp(_TASK(lambda _: work()), None, threads, 0)
    else:
        futures = [_pool(os.getpid(), threads).submit(work) for _ in range(threads - 1)]
        work()  # this thread is one of the workers
        wait([future for future in futures if not future.cancel()])
    if errors:
        raise errors[0]


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().numpy() if tensor.requires_grad else tensor.numpy()


@cache
def _openmp() -> Callable[..., None] | None:
    """The call that runs a function on torch's own threads, where those are GNU OpenMP's, as on Linux.

    After each of torch's operations they spin for some milliseconds, and other threads would wait for a core.
    """
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = [_TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """The threads elsewhere. Each process has its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads - 1)


@helper
def prefetch_ahead(table: np.ndarray, rows: np.ndarray, position: int) -> None:
    """Start loading the row of `table` that a loop over `rows`, at this position, will soon need."""
    row = rows[min(position + PREFETCH_DISTANCE, len(rows) - 1)]
    for column in range(0, table.shape[1], FLOATS_PER_CACHE_LINE):
        _prefetch(table, row, column)


@intrinsic
def _prefetch(typing: Any, table: Any, row: Any, column: Any) -> Any:
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, values[1:])
        number, address = ir.IntType(32), builder.bitcast(pointer, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, into every cache, as data

    return types.void(table, types.intp, types.intp), generate
