"""Refusing work that cannot fit in memory, before the system ends the process without a word."""

import math
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from recsys_emb.errors import TooLargeError

SURELY_FREE = 2**26  # bytes; it is not worth asking about fewer
# psutil reports the host's memory and misses a container's limit, so that is read from cgroups (v2, then v1).
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require(size: float, task: str, remedy: str, free: float | None = None) -> None:
    """Raise `TooLargeError` if the `task` needs more bytes (`size`) than are `free`, by default `available()`."""
    if size <= SURELY_FREE:
        return
    free = available() if free is None else free
    if size > free:
        raise TooLargeError(
            f"{task} needs at least {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. {remedy}"
        )


def available() -> float:
    """The free memory in bytes, within any limit on this process or its container. Infinite where it is not sure."""
    if sys.platform != "linux":  # macOS and Windows compress memory and add swap as it is needed
        return math.inf
    try:
        return max(0, min(_limits()))
    except (OSError, RuntimeError, psutil.Error):  # as where /proc is hidden
        return math.inf


def _limits() -> list[int]:
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available + psutil.swap_memory().free]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            room.append(int(Path(limit).read_text()) - used.rss)
    address_space = process.rlimit(psutil.RLIMIT_AS)[0]
    if address_space != psutil.RLIM_INFINITY:
        room.append(address_space - used.vms)
    return room
