"""The processes that train together, and the few things that they ask of `torch.distributed`."""

import atexit
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from recsys_emb.environment import torchrun_env
from recsys_emb.errors import TrainingError

T = TypeVar("T")
LONGEST_WAIT = timedelta(days=7)  # the others wait while the first reads, searches or validates
BYTES_AT_ONCE = 2**28


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls, in the same order. By default there is one, which needs nobody."""

    own: int = 0
    count: int = 1
    host_group: Any = None  # for tensors on the CPU; a GPU's go through the default group

    @property
    def leads(self) -> bool:
        return self.own == 0

    def shared(self, value: T, device: torch.device) -> T:
        """The first rank's `value`. The others get its tensors on their `device`."""
        if self.count == 1:
            return value
        stream = io.BytesIO()
        torch.save(value if self.leads else None, stream)
        size = int(self.gathered(torch.tensor(stream.tell()))[0])
        stream.seek(size - 1)
        stream.write(b"" if self.leads else b"\0")
        with _in_contact():
            for piece in torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)[:size].split(BYTES_AT_ONCE):
                dist.broadcast(piece, 0, self.host_group)
        stream.seek(0)
        return value if self.leads else torch.load(stream, device, weights_only=False)

    def gathered(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, stacked. They must have one shape."""
        if self.host_group is None:
            return tensor[None]
        every = tensor.new_empty(self.count, *tensor.shape)
        with _in_contact():
            dist.all_gather(list(every), tensor, self._group(tensor))
        return every

    def add_up_(self, tensor: Tensor) -> Tensor:
        with _in_contact():
            dist.all_reduce(tensor, group=self._group(tensor))
        return tensor

    def _group(self, tensor: Tensor) -> Any:
        return self.host_group if tensor.is_cpu else None


def joined(distributed: bool) -> Ranks:
    """Those that torchrun started, or those of a process group that the caller has set up."""
    if not distributed or not dist.is_available():
        return Ranks()
    if not dist.is_initialized() and torchrun_env().processes > 1:
        _start_group()
    return _ranks_of(dist.group.WORLD) if dist.is_initialized() and dist.get_world_size() > 1 else Ranks()


@cache
def _ranks_of(world: Any) -> Ranks:
    with _in_contact():
        return Ranks(world.rank(), world.size(), dist.new_group(backend="gloo", timeout=LONGEST_WAIT))


def _start_group() -> None:
    # NCCL needs a card for each process.
    backend = (
        "nccl" if dist.is_nccl_available() and torch.cuda.device_count() >= torchrun_env().local_processes else "gloo"
    )
    with _in_contact():
        store, rank, count = next(rendezvous("env://"))
        # torchrun's store outlives a restart, and still holds the addresses of the processes that died.
        store = dist.PrefixStore(f"recsys_emb/{torchrun_env().restarts}", store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=rank, world_size=count)
    atexit.register(_leave)


def _leave() -> None:
    _ranks_of.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        detail = re.sub(r"^\[.*?\] ", "", str(error))  # less the place in gloo's source
        raise TrainingError(
            "Contact with another process is lost; if it failed, its own message says why. Start again to go on from "
            f"a checkpoint, or let torchrun do so with --max-restarts. ({detail:.120})"
        ) from error
