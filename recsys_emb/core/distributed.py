"""The processes of a torchrun job: how they meet, and what they send each other."""

import atexit
import gc
import importlib
import io
import re
import time
import uuid
from collections.abc import Iterator, Sequence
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
from recsys_emb.errors import SettingError, TrainingError

T = TypeVar("T")
TIMEOUT = timedelta(days=7)  # the other ranks wait while the first reads, searches or validates
BROADCAST_CHUNK_BYTES = 2**28
MEETING_SECONDS = 1800  # that the first process waits for the others to start


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train together, and their collectives. The default is a single process.

    Every rank must make the same calls, in the same order.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: T, device: torch.device) -> T:
        """Return the first rank's `value` on every rank. The others get its tensors on their `device`."""
        if self.size == 1:
            return value
        stream = io.BytesIO()
        torch.save(value if self.is_main else None, stream, pickle_protocol=5)
        size = int(self.all_gather(torch.tensor(stream.tell()))[0])
        if not self.is_main:
            stream = io.BytesIO(bytes(size))
        with _reporting_lost_contact():
            for piece in torch.frombuffer(stream.getbuffer(), dtype=torch.uint8).split(BROADCAST_CHUNK_BYTES):
                dist.broadcast(piece, 0, _group_for(piece))
        stream.seek(0)
        return value if self.is_main else torch.load(stream, device, weights_only=False)

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, stacked. They must have one shape."""
        if self.size == 1:
            return tensor[None]
        gathered = tensor.new_empty(self.size, *tensor.shape)
        with _reporting_lost_contact():
            dist.all_gather(list(gathered), tensor, _group_for(tensor))
        return gathered

    def all_reduce_(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous tensor by the sum of every rank's."""
        if self.size > 1:
            with _reporting_lost_contact():
                dist.all_reduce(tensor, group=_group_for(tensor))
        return tensor

    def total(self, number: Tensor | float) -> float:
        """The sum of every rank's number."""
        return sum(self.all_gather_objects(float(number)))

    def all_to_all(self, tensor: Tensor, lengths: Sequence[int]) -> Tensor:
        """Cut a tensor into pieces of these `lengths`, one for each rank. Return those for this rank, joined."""
        if self.size == 1:
            return tensor
        incoming = self.all_gather(torch.tensor(lengths, device="cpu"))[:, self.rank].tolist()
        received = tensor.new_empty(sum(incoming), *tensor.shape[1:])
        with _reporting_lost_contact():
            # As bytes, since neither gloo nor NCCL has every type.
            target, source = (_as_bytes(each) for each in (received, tensor))
            dist.all_to_all_single(target, source, incoming, list(lengths), _group_for(tensor))
        return received

    def gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, joined, on the first rank. The others get an empty one."""
        return self.all_to_all(tensor, [len(tensor)] + [0] * (self.size - 1))

    def split_evenly(self, count: int) -> list[int]:
        """How many of so many rows go to each rank."""
        return [len(range(rank, count, self.size)) for rank in range(self.size)]

    def own_rows(self, count: int) -> slice:
        """The rows that `split_evenly` gives this rank."""
        lengths = self.split_evenly(count)
        return slice(sum(lengths[: self.rank]), sum(lengths[: self.rank + 1]))

    def reduce_scatter(self, tensor: Tensor) -> Tensor:
        """The `own_rows` of the sum of every rank's tensor."""
        lengths = self.split_evenly(len(tensor))
        return self.all_to_all(tensor, lengths).view(self.size, lengths[self.rank], *tensor.shape[1:]).sum(0)

    def all_gather_objects(self, value: T) -> list[T]:
        """Every rank's value. It is pickled, and must hold nothing of a GPU's, as for the next two."""
        values = [value] * self.size
        if self.size > 1:
            with _reporting_lost_contact():
                dist.all_gather_object(values, value, _cpu_group(dist.group.WORLD))
        return values

    def gather_objects(self, value: T) -> list[T]:
        """Every rank's value on the first rank. The others get just their own."""
        values = [value] * (self.size if self.is_main else 1)
        with _reporting_lost_contact():
            dist.gather_object(value, values if self.is_main else None, 0, _cpu_group(dist.group.WORLD))
        return values

    def scatter_objects(self, values: Sequence[T]) -> T:
        """Each rank gets its own of the first rank's `values`."""
        own: list[Any] = [None]
        with _reporting_lost_contact():
            given = [None, *values[1:]] if self.is_main else None
            dist.scatter_object_list(own, given, 0, _cpu_group(dist.group.WORLD))
        return values[0] if self.is_main else own[0]

    def require_own_devices(self, device: torch.device) -> None:
        """Raise unless all ranks use CPUs, or each has a GPU to itself."""
        if self.size == 1:
            return
        cards = self.all_gather_objects(_card_id(device))
        if None in cards and any(cards):
            raise SettingError(
                f"Process {cards.index(None)} is on a CPU, and others are on GPUs. Give all of them the same device."
            )
        if any(cards) and len(set(cards)) < len(cards):
            raise SettingError(
                'Several processes would share one GPU, which is slower than one alone. Pass device="cuda" '
                "(--device cuda) with no number, and each takes its own."
            )


ONE_PROCESS = ProcessGroup()


def join_process_group(distributed: bool) -> ProcessGroup:
    """Join the processes that torchrun started, or those of a process group that the caller has set up."""
    if not distributed or not dist.is_available():
        return ONE_PROCESS
    if not dist.is_initialized() and torchrun_env().processes > 1:
        _init_default_group()
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return ONE_PROCESS
    _cpu_group(dist.group.WORLD)  # every rank must create it at the same point
    return ProcessGroup(dist.get_rank(), dist.get_world_size())


def _card_id(device: torch.device) -> str | None:
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None


def _as_bytes(tensor: Tensor) -> Tensor:
    """A row of bytes for each of its rows."""
    return tensor.contiguous().view(len(tensor), tensor.shape[1:].numel()).view(torch.uint8)


def _group_for(tensor: Tensor) -> "dist.ProcessGroup | None":
    """The group that carries this tensor. A GPU's go through the default group, which torch calls None."""
    return _cpu_group(dist.group.WORLD) if tensor.is_cpu else None


@cache
def _cpu_group(world: object) -> "dist.ProcessGroup":
    """A gloo group beside each default group. Only this cache may hold it, so that `_destroy_groups` frees it."""
    with _reporting_lost_contact():
        return dist.new_group(backend="gloo", timeout=TIMEOUT)


def _init_default_group() -> None:
    # Torch's optimisers import this module. If the default group existed by then, its default arguments would hold it.
    importlib.import_module("torch.distributed.nn")
    has_gpu_each = torch.cuda.device_count() >= torchrun_env().local_processes
    backend = "nccl" if dist.is_nccl_available() and has_gpu_each else "gloo"
    with _reporting_lost_contact():
        store, rank, count = next(rendezvous("env://"))
        store = dist.PrefixStore(_agree_on_prefix(store, rank, count), store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=rank, world_size=count)
    atexit.register(_destroy_groups)


def _agree_on_prefix(store: Any, rank: int, count: int) -> str:
    """A prefix for keys that no earlier attempt has used.

    torchrun's store outlives a restart, and still holds the addresses of the processes that died. Its count of restarts
    is no help, as each machine keeps its own. So each rank posts a random token, and the first answers every token
    that it finds, old ones too, until all have confirmed.
    """
    token = f"recsys_emb/{uuid.uuid4().hex}"
    if rank:
        store.set(f"recsys_emb/token/{rank}", token)
        prefix = store.get(token).decode()
        store.add(f"{prefix}/confirmed", 1)
        return prefix
    deadline = time.monotonic() + MEETING_SECONDS
    while store.add(f"{token}/confirmed", 0) < count - 1:
        if time.monotonic() > deadline:
            raise RuntimeError("it did not start in time")
        for other in range(1, count):
            store.set(store.get(f"recsys_emb/token/{other}").decode(), token)
        time.sleep(0.02)
    return token


def _destroy_groups() -> None:
    """Free the groups, which joins gloo's threads. One that releases a tensor as Python exits aborts the process."""
    gc.collect()  # a cycle, such as an error's traceback, may hold a group
    _cpu_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _reporting_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Its first sentence, without the file and line in gloo's source.
        detail = re.sub(r"^\[.*?\] ", "", str(error)).partition(". ")[0]
        raise TrainingError(
            "Contact with another process is lost; if it failed, its own message says why. Start again to go on from "
            f"a checkpoint, or let torchrun do so with --max-restarts. ({detail:.120})"
        ) from error
