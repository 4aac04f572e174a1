"""Data-parallel training: the process group, sharding the batches, and averaging the gradients."""

import atexit
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import chain, islice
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
LONGEST_WAIT = timedelta(days=7)  # the others wait while the first reads, searches or validates
BYTES_AT_ONCE = 2**28


@dataclass(frozen=True)
class ProcessGroup:
    """Every rank must make the same calls, in the same order. By default there is one, which needs nobody."""

    rank: int = 0
    size: int = 1
    host_group: Any = None  # for tensors on the CPU; a GPU's go through the default group

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: T, device: torch.device) -> T:
        """The first rank's `value`. The others get its tensors on their `device`."""
        if self.size == 1:
            return value
        stream = io.BytesIO()
        torch.save(value if self.is_main else None, stream)
        size = int(self.all_gather(torch.tensor(stream.tell()))[0])
        stream.seek(size - 1)
        stream.write(b"" if self.is_main else b"\0")
        with _reporting_lost_contact():
            for piece in torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)[:size].split(BYTES_AT_ONCE):
                dist.broadcast(piece, 0, self.host_group)
        stream.seek(0)
        return value if self.is_main else torch.load(stream, device, weights_only=False)

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, stacked. They must have one shape."""
        if self.host_group is None:
            return tensor[None]
        every = tensor.new_empty(self.size, *tensor.shape)
        with _reporting_lost_contact():
            dist.all_gather(list(every), tensor, self._group(tensor))
        return every

    def all_reduce_(self, tensor: Tensor) -> Tensor:
        with _reporting_lost_contact():
            dist.all_reduce(tensor, group=self._group(tensor))
        return tensor

    def _group(self, tensor: Tensor) -> Any:
        return self.host_group if tensor.is_cpu else None


def join_process_group(distributed: bool) -> ProcessGroup:
    """Those that torchrun started, or those of a process group that the caller has set up."""
    if not distributed or not dist.is_available():
        return ProcessGroup()
    if not dist.is_initialized() and torchrun_env().processes > 1:
        _start_group()
    return _ranks_of(dist.group.WORLD) if dist.is_initialized() and dist.get_world_size() > 1 else ProcessGroup()


@cache
def _ranks_of(world: Any) -> ProcessGroup:
    with _reporting_lost_contact():
        return ProcessGroup(world.rank(), world.size(), dist.new_group(backend="gloo", timeout=LONGEST_WAIT))


def _start_group() -> None:
    # NCCL needs a card for each process.
    backend = (
        "nccl" if dist.is_nccl_available() and torch.cuda.device_count() >= torchrun_env().local_processes else "gloo"
    )
    with _reporting_lost_contact():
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
def _reporting_lost_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        detail = re.sub(r"^\[.*?\] ", "", str(error))  # less the place in gloo's source
        raise TrainingError(
            "Contact with another process is lost; if it failed, its own message says why. Start again to go on from "
            f"a checkpoint, or let torchrun do so with --max-restarts. ({detail:.120})"
        ) from error


def shard_batches(batches: Iterable[Any], ranks: ProcessGroup, epoch: int) -> Iterator[Any]:
    """The ranks take turns, unless a `DistributedSampler` has dealt already. A batch that is a function is called.

    The first is drawn at once, so that a shuffle happens while all the ranks' generators are still alike.
    """
    sampler = getattr(getattr(batches, "batch_sampler", None), "sampler", getattr(batches, "sampler", None))
    if isinstance(sampler, DistributedSampler):
        sampler.set_epoch(epoch)
        ranks = ProcessGroup()
    stream = iter(batches)
    own = islice(chain(list(islice(stream, 1)), stream), ranks.rank, None, ranks.size)
    return (batch() if callable(batch) else batch for batch in own)


def average_gradients(
    ranks: ProcessGroup,
    tables: Mapping[str, SparseTable],
    dense: Sequence[Tensor],
    own: Mapping[str, RowGradient] | None,
) -> dict[str, RowGradient] | None:
    """The mean gradient of each table that any rank used. Those of the `dense` weights are replaced in place.

    `own` is None on a rank that has run out of batches, and so is the result once all have.
    """
    lengths = [len(own[name].rows) if own and name in own else 0 for name in tables]
    header = torch.tensor([own is not None, *lengths, *(weight.grad is not None for weight in dense)], device="cpu")
    working, *columns = ranks.all_gather(header.long()).T.tolist()
    if not any(working):
        return None
    means = {}
    for (name, table), lengths in zip(tables.items(), columns, strict=False):
        if any(lengths):
            nothing = RowGradient(table.weight.new_empty(0, dtype=torch.int64), table.weight.detach()[:0])
            means[name] = _sum_by_row(ranks, (own or {}).get(name, nothing), lengths)
            means[name].values.div_(sum(working))
    if used := [weight for weight, users in zip(dense, columns[len(tables) :], strict=True) if any(users)]:
        flat = torch.cat([(torch.zeros_like(each) if each.grad is None else each.grad).flatten() for each in used])
        pieces = ranks.all_reduce_(flat).div_(sum(working)).split([weight.numel() for weight in used])
        for weight, piece in zip(used, pieces, strict=True):
            weight.grad = piece.view_as(weight).to(weight.dtype)
    return means


def _sum_by_row(ranks: ProcessGroup, own: RowGradient, lengths: Sequence[int]) -> RowGradient:
    """All add the pieces up in one order, so their tables stay the same to the last bit."""
    spare = max(lengths) - len(own.rows)
    rows, values = ranks.all_gather(pad(own.rows, (0, spare))), ranks.all_gather(pad(own.values, (0, 0, 0, spare)))
    return coalesce([RowGradient(rows[rank, :length], values[rank, :length]) for rank, length in enumerate(lengths)])
