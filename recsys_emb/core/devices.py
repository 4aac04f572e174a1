"""Choosing the device, and moving batches to it."""

from collections.abc import Mapping
from typing import Any

import torch

from recsys_emb import memory
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import SettingError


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
