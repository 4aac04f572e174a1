"""Bringing the ranks' gradients to their mean, with dense collectives alone: NCCL has no sparse all-reduce."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.gradients import SparseTable
from recsys_emb.core.ops.rows import RowGradient, coalesce
from recsys_emb.core.ranks import Ranks


def exchanged(
    ranks: Ranks, tables: Mapping[str, SparseTable], dense: Sequence[Tensor], own: Mapping[str, RowGradient] | None
) -> dict[str, RowGradient] | None:
    """The mean gradient of each table that any rank used. Those of the `dense` weights are replaced in place.

    `own` is None on a rank that has run out of batches, and so is the result once all have.
    """
    lengths = [len(own[name].rows) if own and name in own else 0 for name in tables]
    header = torch.tensor([own is not None, *lengths, *(weight.grad is not None for weight in dense)], device="cpu")
    working, *columns = ranks.gathered(header.long()).T.tolist()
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
        pieces = ranks.add_up_(flat).div_(sum(working)).split([weight.numel() for weight in used])
        for weight, piece in zip(used, pieces, strict=True):
            weight.grad = piece.view_as(weight).to(weight.dtype)
    return means


def _sum_by_row(ranks: Ranks, own: RowGradient, lengths: Sequence[int]) -> RowGradient:
    """All add the pieces up in one order, so their tables stay the same to the last bit."""
    spare = max(lengths) - len(own.rows)
    rows, values = ranks.gathered(pad(own.rows, (0, spare))), ranks.gathered(pad(own.values, (0, 0, 0, spare)))
    return coalesce([RowGradient(rows[rank, :length], values[rank, :length]) for rank, length in enumerate(lengths)])
