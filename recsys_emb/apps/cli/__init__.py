"""The entry point of the `recsys-emb` command, and its handling of Ctrl-C and SIGTERM."""

import atexit
import gc
import os
import signal
import sys
import threading
from contextlib import ExitStack
from types import FrameType

from recsys_emb.io.paths import remove_unfinished

OBJECTS_BETWEEN_COLLECTIONS = 100_000
# How long OpenMP's idle threads busy-wait before they sleep. At its default of 300,000, two commands on the same cores
# each take over ten times as long. At 300, a fit that has the cores to itself is a third slower.
OPENMP_SPINS = 1000
_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it


def main(arguments: list[str] | None = None) -> None:
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(OPENMP_SPINS))  # it is read when torch is imported
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) != signal.SIG_IGN:
                previous_handler = signal.signal(number, _exit_quietly)
                stack.callback(signal.signal, number, previous_handler)
        # Importing makes a million objects that all live to the end. To search them for garbage is a fifth of its time.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        from recsys_emb.apps.cli.commands import run  # after the handlers, so that an early Ctrl-C is quiet too

        sys.exit(run(arguments or sys.argv[1:] or ["--help"]))


def _exit_quietly(number: int, frame: FrameType | None) -> None:
    """Exit with no exception: libraries swallow one or turn it into their own, and numba's compiler may crash."""
    try:
        remove_unfinished()
        if sys.stderr.isatty():
            os.write(sys.stderr.fileno(), _SHOW_CURSOR)
    finally:
        os._exit(128 + number)
