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
TRAINING_COPIES = 3  # training holds the weights, the best weights so far, and the optimiser's state or the result


def resolve_device(device: str | torch.device) -> torch.device:
    """The device of this name. `auto` is CUDA if there is one, and under torchrun each process takes its own GPU."""
    name = str(device)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    available = ["cpu"]
    if gpus:
        available += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    if name in ("auto", "cuda") and gpus and torchrun_env().processes > 1:
        return torch.device("cuda", torchrun_env().local_rank % gpus)
    if name == "auto":
        return torch.device("cuda" if gpus else "cpu")
    if name not in available:
        raise SettingError(f"The device {name!r} is not available. Choose from: auto, {', '.join(available)}.")
    return torch.device(name)


def free_memory(device: torch.device) -> float:
    """The free bytes on a device. On a GPU, they include what torch has reserved but does not use."""
    if device.type != "cuda":
        return memory.available()
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def move(batch: Any, device: torch.device) -> Any:
    """Move everything in `batch` that has a `.to` method, however it is nested in tuples, lists and dicts."""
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
    """Seed the global generators, which dropout, shuffling and torch's layers draw on, and restore them afterwards."""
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
    """Call `build`, but raise before it allocates a tensor that would leave too little memory to train."""
    free = free_memory(device)
    with _AllocationCounter(lambda count: memory.require(TRAINING_COPIES * 4 * count, "This fit", "Lower dim.", free)):
        return build()


def build_for_weights(build: Callable[[], M], weights: Mapping[str, np.ndarray | torch.Tensor]) -> M:
    """Call `build`, but raise once it plainly outgrows these saved `weights`. The global generators are untouched."""
    limit = 2 * sum(math.prod(weight.shape) for weight in weights.values())

    def check(count: int) -> None:
        if count > limit:
            raise ValueError("the network is larger than its weights")

    with seeded([0], torch.device("cpu")), _AllocationCounter(check):
        return build()


def load_network(build: Callable[[], M], saved: Mapping[str, np.ndarray]) -> M:
    """Build a network and load weights from a model file into it."""
    if not all(np.isfinite(array).all() for array in saved.values()):
        raise ValueError("a weight is not finite")
    network = build_for_weights(build, saved)
    load_weights(network, {name: torch.from_numpy(array) for name, array in saved.items()})
    return network


def load_weights(module: nn.Module, weights: Mapping[str, torch.Tensor], assign: bool = False) -> None:
    """As `load_state_dict`, but wrong shapes raise `ValueError`, so that they can be told from a device's failure."""
    wanted = {name: tensor.shape for name, tensor in module.state_dict().items()}
    if wanted != {name: tensor.shape for name, tensor in weights.items()}:
        raise ValueError("the weights do not fit the network")
    module.load_state_dict(weights, assign=assign)


class _AllocationCounter(TorchFunctionMode):
    """Calls `check` with the running count of values before each allocation. The meta device takes seconds to load."""

    def __init__(self, check: Callable[[int], None]) -> None:
        super().__init__()
        self._check = check
        self._count = 0

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and function in (torch.empty, torch.zeros, torch.ones, torch.randn):
            self._count += math.prod(args[0] if isinstance(args[0], tuple | list) else args)
            self._check(self._count)
        return function(*args, **(kwargs or {}))
