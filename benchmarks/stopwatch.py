"""Timing."""

import statistics
import time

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
