"""Building a network whose sizes come from a user or a file, and so may be far too large."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from recsys_emb import memory
from recsys_emb.core.devices import free_memory
from recsys_emb.core.seeding import seeded

M = TypeVar("M", bound=nn.Module)
TRAINING_COPIES = 3  # of the weights: themselves, the best so far, and the optimiser's state or the result


def for_training(build: Callable[[], M], device: torch.device) -> M:
    """It stops before the tensor that would leave no room to train."""
    free = free_memory(device)
    with _Counting(lambda count: memory.require(TRAINING_COPIES * 4 * count, "This fit", "Lower dim.", free)):
        return build()


def for_weights(build: Callable[[], M], weights: Mapping[str, Any]) -> M:
    """It stops once it is plainly larger than these `weights`, and draws none of the caller's random numbers."""
    most = 2 * sum(math.prod(each.shape) for each in weights.values())

    def check(count: int) -> None:
        if count > most:
            raise ValueError("the network is larger than its weights")

    with seeded([0], torch.device("cpu")), _Counting(check):
        return build()


def restored(build: Callable[[], M], saved: Mapping[str, np.ndarray]) -> M:
    if not all(np.isfinite(array).all() for array in saved.values()):
        raise ValueError("a weight is not finite")
    network = for_weights(build, saved)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in saved.items()})
    return network


class _Counting(TorchFunctionMode):
    """Before each new tensor, `check` gets the count of numbers so far. The meta device would take seconds to load."""

    def __init__(self, check: Callable[[int], None]) -> None:
        super().__init__()
        self._check, self._count = check, 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and function in (torch.empty, torch.zeros, torch.ones, torch.randn):
            self._count += math.prod(args[0] if isinstance(args[0], tuple | list) else args)
            self._check(self._count)
        return function(*args, **(kwargs or {}))
