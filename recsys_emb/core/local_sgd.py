"""Local SGD (Stich, 2019): each process takes some steps alone, on data of its own, and then they pool what changed.

To send the gradients of every step takes about as long as a two-tower step itself.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from operator import length_hint

import torch
from torch import Tensor

from recsys_emb.core.data_parallel import shard_batches
from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops.row_updates import RowGradient
from recsys_emb.core.trainer import Trainer

MAX_LOCAL_STEPS = 32  # between two exchanges
MIN_ROUNDS = 8  # exchanges in an epoch
# The changes to a row are summed. Where more processes than this changed it, the sum is scaled down so as not to
# overshoot.
MAX_ADDED = 8


class LocalSGDTrainer(Trainer):
    """A Trainer with Adagrad for its tables, whose processes are each given their own batches, with a length."""

    def _own_batches(self, batches: Iterable[object]) -> tuple[Iterator[object], int]:
        step_count = max(self._ranks.all_gather_objects(length_hint(batches)))
        self._local_steps = min(MAX_LOCAL_STEPS, max(1, step_count // MIN_ROUNDS))
        return shard_batches(batches, ONE_PROCESS, len(self.history)), max(1, step_count)

    def _run_steps(self, batches: Iterator[object]) -> list[Tensor]:
        states = self._optimizer.state_dict()["tables"]
        tables = [
            _SharedTable(table.weight.detach(), states[name]["sums"]) for name, table in self._optimizer.tables.items()
        ]
        losses: list[Tensor] = []
        while True:
            latest = [self.step(batch) for batch in islice(batches, self._local_steps)]
            active_ranks = self._ranks.total(bool(latest))
            if not active_ranks:
                return losses
            losses += latest
            for table in tables:
                table.add_changes(self._ranks)
            self._average_dense(share=bool(latest) / active_ranks)

    def _average_dense(self, share: float) -> None:
        """Every step changes these weights, so to add the changes would overshoot."""
        weights = [weight.detach() for weight in self._optimizer.dense]
        if weights:
            means = self._ranks.all_reduce_(torch.cat([weight.flatten() for weight in weights]).mul_(share))
            for weight, mean in zip(weights, means.split([weight.numel() for weight in weights]), strict=True):
                weight.copy_(mean.view_as(weight))

    def _apply_gradients(self, own: dict[str, RowGradient] | None) -> bool:
        assert own is not None
        self._update(own)
        return True


class _SharedTable:
    """A table and Adagrad's sums, with copies of both from when all processes last had the same."""

    def __init__(self, table: Tensor, sums: Tensor) -> None:
        self._table, self._sums = table, sums
        self._common_table, self._common_sums = table.clone(), sums.clone()

    def add_changes(self, ranks: ProcessGroup) -> None:
        """Most rows are changed by few steps, whose sum is nearly what one process would have made of them.

        Only the rows that some process changed are sent.
        """
        added = self._sums - self._common_sums
        counts, added = ranks.all_reduce_(torch.stack([(added > 0).to(added.dtype), added]))
        rows = counts.nonzero()[:, 0]
        vectors = self._common_table.index_select(0, rows)
        changes = ranks.all_reduce_(self._table.index_select(0, rows).sub_(vectors))
        vectors.addcmul_(changes, (MAX_ADDED / counts[rows, None]).clamp(max=1))
        self._table.index_copy_(0, rows, vectors)
        self._common_table.index_copy_(0, rows, vectors)
        self._sums.copy_(self._common_sums.add_(added))
