"""Time and memory."""

import ctypes
import gc
import re
import statistics
import time
from itertools import pairwise
from pathlib import Path

import torch


def timed(function):
    """Its seconds, until a GPU too has finished, and its result."""
    time.sleep(0.3)  # lets the spinning threads of whatever ran last go to sleep
    start = time.perf_counter()
    result = function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def race(*functions, rounds=5):
    """The median seconds of each, run by turns so that they meet the same noise."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_memory(function):
    """The most megabytes that the process held during the call, above what it held before. It needs Linux."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call would reuse, unseen, what an earlier one freed
    Path("/proc/self/clear_refs").write_text("5")
    before = highest_memory()
    function()
    return highest_memory() - before


def highest_memory():
    """In megabytes."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def median_wait(ask, users):
    """In milliseconds."""
    moments = [time.perf_counter()]
    for user in users:
        ask(user)
        moments.append(time.perf_counter())
    return 1000 * statistics.median(later - earlier for earlier, later in pairwise(moments))
