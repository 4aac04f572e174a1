"""What the benchmarks share: the frozen splits of the reference data, and a stopwatch."""

import os
import runpy
import time
from pathlib import Path
from types import SimpleNamespace

FOLDER = Path(os.environ.get("RECSYS_EMB_REFERENCE", Path(__file__).resolve().parents[2] / "shared"))
splits = SimpleNamespace(**runpy.run_path(str(FOLDER / "splits.py")))


def timed(function):
    time.sleep(0.3)  # lets the spinning threads of whatever ran last go to sleep
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result
