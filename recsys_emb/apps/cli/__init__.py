"""The `recsys-emb` command."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from recsys_emb.io.paths import remove_unfinished

_SHOW_CURSOR = b"\x1b[?25h\n"  # a progress bar hides it


@contextmanager
def stopping_quietly() -> Iterator[None]:
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, _stop))
        yield


def _stop(number: int, frame: Any) -> None:
    """No exception is raised: libraries swallow it or turn it into one of their own, and the compiler may crash."""
    try:
        remove_unfinished()
        if sys.stderr.isatty():
            os.write(sys.stderr.fileno(), _SHOW_CURSOR)
    finally:
        os._exit(128 + number)


def main(arguments: list[str] | None = None) -> None:
    with stopping_quietly():
        from recsys_emb.apps.cli.commands import run  # only now, so that an early Ctrl-C is quiet too

        sys.exit(run(arguments or sys.argv[1:] or ["--help"]))
