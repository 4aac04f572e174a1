"""Data-parallel training: the process group, sharding the batches, and averaging the gradients."""

import atexit
import importlib
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import chain, islice
from operator import length_hint
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous
from torch.nn.functional import pad
from torch.utils.data import DistributedSampler

from recsys_emb.core.ops.row_updates import RowGradient, coalesce
from recsys_emb.core.optim import SparseTable
from recsys_emb.environment import torchrun_env
from recsys_emb.errors import TrainingError

T = TypeVar("T")
TIMEOUT = timedelta(days=7)  # the other ranks wait while the first reads, searches or validates
BROADCAST_CHUNK_BYTES = 2**28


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
        torch.save(value if self.is_main else None, stream)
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
        with _reporting_lost_contact():
            dist.all_reduce(tensor, group=_group_for(tensor))
        return tensor


def join_process_group(distributed: bool) -> ProcessGroup:
    """Join the processes that torchrun started, or those of a process group that the caller has set up."""
    if not distributed or not dist.is_available():
        return ProcessGroup()
    if not dist.is_initialized() and torchrun_env().processes > 1:
        _init_default_group()
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return ProcessGroup()
    _cpu_group(dist.group.WORLD)  # every rank must create it at the same point
    return ProcessGroup(dist.get_rank(), dist.get_world_size())


def shard_batches(batches: Iterable[Any], ranks: ProcessGroup, epoch: int) -> Iterator[Any]:
    """This rank's share of an epoch's batches: every nth one, unless a `DistributedSampler` has sharded them already.

    A batch that is a function is called, so that each rank makes only its own.
    """
    if (sampler := _distributed_sampler(batches)) is not None:
        sampler.set_epoch(epoch)
        ranks = ProcessGroup()
    stream = iter(batches)
    first = list(islice(stream, 1))  # drawn at once, so that a shuffle happens while all ranks have the same seed
    own = islice(chain(first, stream), ranks.rank, None, ranks.size)
    return (batch() if callable(batch) else batch for batch in own)


def count_steps(batches: Iterable[Any], ranks: ProcessGroup) -> int:
    """The steps that the ranks take together through an epoch's batches, or 1 if those have no length."""
    sharers = ranks.size if _distributed_sampler(batches) is None else 1
    return max(1, math.ceil(length_hint(batches) / sharers))


def _distributed_sampler(batches: Iterable[Any]) -> DistributedSampler | None:
    sampler = getattr(getattr(batches, "batch_sampler", None), "sampler", getattr(batches, "sampler", None))
    return sampler if isinstance(sampler, DistributedSampler) else None


def average_gradients(
    ranks: ProcessGroup,
    tables: Mapping[str, SparseTable],
    dense: Sequence[Tensor],
    own: Mapping[str, RowGradient] | None,
) -> dict[str, RowGradient] | None:
    """The mean gradient of each table that any rank used. Those of the `dense` weights are replaced in place.

    `own` is None on a rank that has run out of batches, and so is the result once all have.
    """
    # First the ranks tell each other whether they had a batch, how many rows of each table it used, and which weights.
    gradients = own or {}
    row_counts = [len(gradients[name].rows) if name in gradients else 0 for name in tables]
    header = torch.tensor([own is not None, *row_counts, *(weight.grad is not None for weight in dense)], device="cpu")
    had_batch, *by_parameter = ranks.all_gather(header.long()).T.tolist()
    active_ranks = sum(had_batch)
    if not active_ranks:
        return None
    means = {}
    for (name, table), lengths in zip(tables.items(), by_parameter[: len(tables)], strict=True):
        if any(lengths):
            empty = RowGradient(table.weight.new_empty(0, dtype=torch.int64), table.weight.detach()[:0])
            means[name] = _sum_by_row(ranks, gradients.get(name, empty), lengths)
            means[name].values.div_(active_ranks)
    used = [weight for weight, has_grad in zip(dense, by_parameter[len(tables) :], strict=True) if any(has_grad)]
    if used:
        grads = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in used]
        flat = ranks.all_reduce_(torch.cat([grad.flatten() for grad in grads])).div_(active_ranks)
        for weight, piece in zip(used, flat.split([weight.numel() for weight in used]), strict=True):
            weight.grad = piece.view_as(weight).to(weight.dtype)
    return means


def _sum_by_row(ranks: ProcessGroup, own: RowGradient, lengths: Sequence[int]) -> RowGradient:
    """Sum the ranks' gradients of one table. All add in the same order, so their tables stay equal to the last bit."""
    padding = max(lengths) - len(own.rows)
    rows = ranks.all_gather(pad(own.rows, (0, padding)))
    values = ranks.all_gather(pad(own.values, (0, 0, 0, padding)))
    return coalesce([RowGradient(rows[rank, :length], values[rank, :length]) for rank, length in enumerate(lengths)])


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
        # torchrun's store outlives a restart, and still holds the addresses of the processes that died.
        store = dist.PrefixStore(f"recsys_emb/{torchrun_env().restarts}", store)  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=rank, world_size=count)
    atexit.register(_destroy_groups)


def _destroy_groups() -> None:
    """Free the groups, which joins gloo's threads. One that releases a tensor as Python exits aborts the process."""
    _cpu_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _reporting_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        detail = re.sub(r"^\[.*?\] ", "", str(error))  # without the file and line in gloo's source
        raise TrainingError(
            "Contact with another process is lost; if it failed, its own message says why. Start again to go on from "
            f"a checkpoint, or let torchrun do so with --max-restarts. ({detail:.120})"
        ) from error
