"""Local SGD (Stich, 2019): each process takes some steps alone, on data of its own, and then they pool what changed.

To send the gradients of every step takes about as long as a two-tower step itself.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import length_hint

import torch
from torch import Tensor

from recsys_emb.core.data_parallel import shard_batches
from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops.row_updates import RowGradient
from recsys_emb.core.trainer import Trainer

MAX_LOCAL_STEPS = int(os.environ.get("K", 32))
MIN_ROUNDS = int(os.environ.get("ROUNDS", 8))  # of an epoch


class LocalSGDTrainer(Trainer):
    """A Trainer with Adagrad for its tables, whose processes are each given their own batches, with a length."""

    def _own_batches(self, batches: Iterable[object]) -> tuple[Iterator[object], int]:
        step_count = max(self._ranks.all_gather_objects(length_hint(batches)))
        self._local_steps = min(MAX_LOCAL_STEPS, max(1, step_count // MIN_ROUNDS))
        return shard_batches(batches, ONE_PROCESS, len(self.history)), max(1, step_count)

    def _run_steps(self, batches: Iterator[object]) -> list[Tensor]:
        states = self._optimizer.state_dict()["tables"]
        self._tables = {
            name: _SharedTable(table.weight.detach(), states[name]["sums"])
            for name, table in self._optimizer.tables.items()
        }
        weights = [weight.detach() for weight in self._optimizer.dense]
        losses: list[Tensor] = []
        while True:
            starts = [weight.clone() for weight in weights]
            latest = [self.step(batch) for batch in islice(batches, self._local_steps)]
            active_ranks = self._ranks.total(bool(latest))
            if not active_ranks:
                return losses
            losses += latest
            for table in self._tables.values():
                table.pool_changes(self._ranks)
            if weights:
                changes = [(weight - start).flatten() for weight, start in zip(weights, starts, strict=True)]
                pooled = self._ranks.all_reduce_(torch.cat(changes)) / active_ranks ** float(os.environ.get("DP", 0.5))
                pieces = pooled.split([weight.numel() for weight in weights])
                for weight, start, change in zip(weights, starts, pieces, strict=True):
                    torch.add(start, change.view_as(start), out=weight)

    def _apply_gradients(self, own: dict[str, RowGradient] | None) -> bool:
        assert own is not None
        self._update(own)
        return True


class _SharedTable:
    """A table and Adagrad's sums, with copies of both from when all processes last had the same."""

    def __init__(self, table: Tensor, sums: Tensor) -> None:
        self._table, self._sums = table, sums
        self._common_table, self._common_sums = table.clone(), sums.clone()

    def pool_changes(self, ranks: ProcessGroup) -> None:
        """Only the rows that some process changed are sent."""
        added = self._sums - self._common_sums
        counts = ranks.all_reduce_((added > 0).float())
        rows = counts.nonzero()[:, 0]
        start = self._common_table.index_select(0, rows)
        change = self._table.index_select(0, rows).sub_(start)
        mode = os.environ.get("MODE", "sum")
        squares = ranks.all_reduce_(change.norm(dim=1).square())
        ranks.all_reduce_(change)
        if mode == "sqrt":
            change *= counts[rows, None].rsqrt()
        if mode == "mean":
            change /= counts[rows, None]
        if mode == "ada":
            change *= (squares / change.norm(dim=1).square().clamp(min=1e-30)).clamp(max=1)[:, None]
        if mode == "adah":
            change *= (squares / change.norm(dim=1).square().clamp(min=1e-30)).clamp(max=1).sqrt()[:, None]
        start += change
        self._table.index_copy_(0, rows, start)
        self._common_table.index_copy_(0, rows, start)
        self._sums.copy_(self._common_sums.add_(ranks.all_reduce_(added)))
