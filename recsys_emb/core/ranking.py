"""The one ranking path: score the whole catalogue a block of queries at a time, and keep the best."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from recsys_emb import memory
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import ROWS_PER_THREAD, DotTable
from recsys_emb.core.ops.sparse_product import add_sparse_product
from recsys_emb.core.ops.top_k import top_k, top_k_of_product

BUFFER_SCORES = 2**26  # 256 MB
BYTES_PER_PLACE = 64  # of a list, on its way to a row of results


class DenseTerm(NamedTuple):
    queries: Tensor
    table: DotTable


class SparseTerm(NamedTuple):
    queries: Bags
    table: Bags
    factors: Tensor | None = None  # by which each column is multiplied
    gauge: Tensor | None = None  # other factors, under which a row's length is taken, to divide it by


class Lists(NamedTuple):
    """(queries, k), best first. Where candidates ran out, the item is -1."""

    items: Tensor
    scores: Tensor

    @classmethod
    def blank(cls, count: int, k: int, device: torch.device) -> "Lists":
        work = f"Making {count:,} lists of {k:,}"
        memory.require(BYTES_PER_PLACE * count * k, work, "Lower k, or ask for fewer lists at a time.")
        return cls(torch.full((count, k), -1, device=device), torch.zeros(count, k, device=device))


@dataclass(frozen=True)
class Scores:
    """A (queries, width) matrix that is never held whole: a dense product, plus any sparse ones."""

    width: int
    dense: DenseTerm | None = None
    sparse: Sequence[SparseTerm] = ()

    def __len__(self) -> int:
        return len(self.dense.queries if self.dense else self.sparse[0].queries)

    @property
    def device(self) -> torch.device:
        return (self.dense.queries if self.dense else self.sparse[0].table.weights).device

    def top(self, k: int, allowed: Tensor, banned: Bags, floor: float = -math.inf) -> Lists:
        """The best k of the items that are `allowed`, not `banned` for that query, and above `floor`."""
        k = min(k, self.width)
        lists = Lists.blank(len(self), k, self.device)
        # A few queries go by blocks too, since there the threads share out the table.
        if self.dense and not self.sparse and jit.fused(self.dense.table.table) and len(self) > ROWS_PER_THREAD:
            lists.items[:], lists.scores[:] = top_k_of_product(*self.dense, k, allowed, banned, floor)
            return lists
        for start, stop, block in self.blocks():
            found = top_k(block, k, allowed, banned.span(start, stop), floor)
            lists.items[start:stop], lists.scores[start:stop] = found
        return lists

    def at(self, wanted: Bags) -> Tensor:
        """The score of each entry of `wanted`, which has one bag of items for each query."""
        picked = [wanted.weights[:0]]
        for start, stop, block in self.blocks():
            span = wanted.span(start, stop)
            picked.append(block[span.owners, span.indices])
        return torch.cat(picked)

    def blocks(self) -> Iterator[tuple[int, int, Tensor]]:
        """All blocks share one buffer: fresh memory for each would cost a third of the time in page faults."""
        height = max(1, BUFFER_SCORES // self.width)
        if self.device.type == "cpu":
            height = min(height, ROWS_PER_THREAD * torch.get_num_threads())
        buffer = jit.roomy(torch.empty(min(height, len(self)), self.width, dtype=torch.float32, device=self.device))
        for start in range(0, len(self), height):
            stop = min(start + height, len(self))
            block = buffer[: stop - start]
            if self.dense:
                self.dense.table.dot(self.dense.queries[start:stop], block)
            else:
                block.zero_()
            for queries, table, factors, gauge in self.sparse:
                add_sparse_product(block, queries.span(start, stop), table, factors, gauge)
            yield start, stop, block
