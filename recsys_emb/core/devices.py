"""Devices: choosing one, minding its memory, seeding its generators, and building a network only if it fits."""

import inspect
import math
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from recsys_emb import memory
from recsys_emb.display import format_count, warn
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError, TooLargeError

M = TypeVar("M", bound=nn.Module)
C = TypeVar("C", bound=type)
TRAINING_COPIES = 3  # training holds the weights, the best weights so far, and the optimiser's state or the result
GPU_ROWS = 200_000  # of a log or a table: from so many, `auto` fits on a GPU
LARGE_FILE_BYTES = 20_000_000  # of a model file: from this size, `auto` loads it on a GPU
GPU_BUFFER_BYTES = 1_500_000_000  # the most that work in chunks takes: a block of scores, and the keys that rank it
_USE_THE_CPU = 'Or use the CPU: device="cpu" (--device cpu).'


def resolve_device(device: str | torch.device, is_large: bool = True) -> torch.device:
    """The device of this name. `auto` is a GPU only if the work `is_large`, and there is one that works."""
    name = str(device)
    if name == "cpu" or (name == "auto" and not (is_large and torch.cuda.is_available())):
        return torch.device("cpu")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = ["cuda", *(f"cuda:{index}" for index in range(count))] if count else []
    if name not in ("auto", *gpus):
        cause = ""
        if name.startswith("cuda") and not count:
            cause = ": torch finds no GPU, or no driver for it" if torch.version.cuda else ": this torch is a CPU build"
        choices = ", ".join(["auto", "cpu", *gpus])
        raise SettingError(f"The device {name!r} is not available{cause}. Choose from: {choices}.")
    try:
        return _working_gpu("cuda" if name == "auto" else name, count)
    except SettingError as error:
        if name != "auto":
            raise SettingError(f"{error} {_USE_THE_CPU}") from None
        warn(f"The CPU is used. {error}")
        return torch.device("cpu")


def device_for_file(device: str | torch.device, path: Path) -> torch.device:
    """Where to load this model file."""
    return resolve_device(device, is_large=path.stat().st_size >= LARGE_FILE_BYTES)


def _working_gpu(name: str, count: int) -> torch.device:
    """Under torchrun, `cuda` is the process's own card."""
    gpu, env = torch.device(name), torchrun_env()
    if env.local_processes > 1 and gpu.index is None:
        if count < env.local_processes:
            raise SettingError(
                f"{env.local_processes} processes would share {format_count(count, 'GPU')}, which is slower than one "
                f"on each. Give torchrun --nproc-per-node {count}."
            )
        gpu = torch.device("cuda", env.local_rank)
    try:
        if env.local_processes > 1:
            torch.cuda.set_device(gpu)  # or NCCL, and torch's own code, would take memory on the first card
        torch.ones(1, device=gpu).add_(1).item()
    except RuntimeError as error:  # such as a card that is too old for this build, or is full
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SettingError(
            f"torch {torch.__version__} cannot run on {gpu} ({cause:.200}). Free the card, or install a build of "
            "torch that supports it."
        ) from None
    return gpu


def require_memory(size: float, task: str, remedy: str, device: torch.device) -> None:
    """Raise `TooLargeError` unless `size` bytes are free on the `device`, and on a GPU its buffers too."""
    if device.type != "cuda":
        memory.require(size, task, remedy)
    elif size > memory.SURELY_FREE:
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + unused
        task = f"{task} on {torch.cuda.get_device_name(device)}"
        memory.require(size + GPU_BUFFER_BYTES, task, f"{remedy} {_USE_THE_CPU}", free)


def reports_full_gpu(cls: C) -> C:
    """A class decorator. If a GPU runs out of memory in one of its public methods, that raises `TooLargeError`."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod):
            setattr(cls, name, classmethod(_reporting_full_gpu(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, _reporting_full_gpu(member))
    return cls


def _reporting_full_gpu(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(results: Iterator[Any]) -> Iterator[Any]:
        with _full_gpu_as_error():
            yield from results

    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with _full_gpu_as_error():
            result = method(*arguments, **keywords)
        return guarded(result) if inspect.isgenerator(result) else result

    return call


@contextmanager
def _full_gpu_as_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # The driver and CUDA's libraries take memory beside torch's allocator, and fail in words of their own.
        if not re.search(r"CUDA (error: )?out of memory|CU\w+_STATUS_ALLOC_FAILED", str(error)):
            raise
        traceback.clear_frames(error.__traceback__)  # a notebook keeps the last error, and so would keep its tensors
        raise TooLargeError(
            f"{torch.cuda.get_device_name()} ran out of memory. Lower dim, or do less at a time. {_USE_THE_CPU}"
        ) from error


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

    def check(count: int) -> None:
        require_memory(TRAINING_COPIES * 4 * count, "This fit", "Lower dim.", device)

    with _AllocationCounter(check):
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
