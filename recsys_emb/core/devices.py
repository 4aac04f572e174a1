"""Devices: choosing one, seeding its generators, and building a network only if it fits in memory."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from recsys_emb import memory
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError

M = TypeVar("M", bound=nn.Module)
TRAINING_COPIES = 3  # of the weights: themselves, the best so far, and the optimiser's state or the result


def resolve_device(device: str | torch.device) -> torch.device:
    """`auto` is CUDA when there is one, otherwise the CPU. Under torchrun, each process takes a card of its own."""
    name = str(device)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name in ("auto", "cuda") and gpus and torchrun_env().processes > 1:
        return torch.device("cuda", torchrun_env().local_rank % gpus)
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if name not in present:
        raise SettingError(f"The device {name!r} is not available. Choose from: auto, {', '.join(present)}.")
    return torch.device(name)


def free_memory(device: torch.device) -> int:
    """In bytes. On a GPU, that includes what torch holds but does not use."""
    if device.type != "cuda":
        return memory.available()
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def move(batch: Any, device: torch.device) -> Any:
    """`batch` with whatever has a `.to` moved, however it is nested in tuples, lists and dicts."""
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {name: move(value, device) for name, value in batch.items()}
    if isinstance(batch, tuple | list):
        rebuild = getattr(batch, "_make", type(batch))  # a named tuple is built another way
        return rebuild(move(value, device) for value in batch)
    return batch


@contextmanager
def seeded(entropy: Sequence[int], device: torch.device) -> Iterator[None]:
    """Dropout, shuffling and torch's own layers draw on the global generators: seed them, then restore."""
    with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
        reseed(entropy, device)
        yield


def reseed(entropy: Sequence[int], device: torch.device) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def build_for_training(build: Callable[[], M], device: torch.device) -> M:
    """It stops before the tensor that would leave no room to train."""
    free = free_memory(device)
    with _AllocationCounter(lambda count: memory.require(TRAINING_COPIES * 4 * count, "This fit", "Lower dim.", free)):
        return build()


def build_for_weights(build: Callable[[], M], weights: Mapping[str, Any]) -> M:
    """It stops once it is plainly larger than these `weights`, and draws none of the caller's random numbers."""
    most = 2 * sum(math.prod(each.shape) for each in weights.values())

    def check(count: int) -> None:
        if count > most:
            raise ValueError("the network is larger than its weights")

    with seeded([0], torch.device("cpu")), _AllocationCounter(check):
        return build()


def load_network(build: Callable[[], M], saved: Mapping[str, np.ndarray]) -> M:
    if not all(np.isfinite(array).all() for array in saved.values()):
        raise ValueError("a weight is not finite")
    network = build_for_weights(build, saved)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in saved.items()})
    return network


class _AllocationCounter(TorchFunctionMode):
    """Before each new tensor, `check` gets the count of numbers so far. The meta device would take seconds to load."""

    def __init__(self, check: Callable[[int], None]) -> None:
        super().__init__()
        self._check, self._count = check, 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and function in (torch.empty, torch.zeros, torch.ones, torch.randn):
            self._count += math.prod(args[0] if isinstance(args[0], tuple | list) else args)
            self._check(self._count)
        return function(*args, **(kwargs or {}))
