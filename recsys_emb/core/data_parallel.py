"""The steps that a Trainer's processes take together: sharding the batches, and averaging the gradients."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.data import DistributedSampler

from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops.row_updates import RowGradient, coalesce
from recsys_emb.core.optim import SparseTable


def shard_batches(batches: Iterable[Any], ranks: ProcessGroup, epoch: int) -> Iterator[Any]:
    """This rank's share of an epoch's batches: every nth one, unless a `DistributedSampler` has sharded them already.

    A batch that is a function is called, so that each rank makes only its own.
    """
    if (sampler := _distributed_sampler(batches)) is not None:
        sampler.set_epoch(epoch)
        ranks = ONE_PROCESS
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
