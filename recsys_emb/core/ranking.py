"""The one ranking path: score the whole catalogue a block of queries at a time, and keep the best."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import memory
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import ROWS_PER_THREAD, pack_panels, tiled_product, top_k, top_k_of_product, use_tiles
from recsys_emb.core.ops.sparse import add_sparse_product

BUFFER_SCORES = 2**26  # 256 MB
BYTES_PER_RESULT = 64  # the memory that one item of a list takes on its way to a table of results


class DenseTerm(NamedTuple):
    queries: Tensor
    table: Tensor


class SparseTerm(NamedTuple):
    queries: Bags
    table: Bags
    factors: Tensor | None = None  # by which each column is multiplied
    norm_factors: Tensor | None = None  # each row is divided by the length that it would have with these factors


class TopK(NamedTuple):
    """Items and their scores, each (queries, k), best first. Where candidates ran out, the item is -1."""

    items: Tensor
    scores: Tensor

    @classmethod
    def empty(cls, count: int, k: int, device: torch.device) -> "TopK":
        """Make `count` empty lists, if there is memory for them."""
        task = f"Making {count:,} lists of {k:,}"
        memory.require(BYTES_PER_RESULT * count * k, task, "Lower k, or ask for fewer lists at a time.")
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

    def top(
        self, k: int, allowed: Tensor, banned: Bags, floor: float = -math.inf, candidates: Bags | None = None
    ) -> TopK:
        """The best k items that are `allowed`, above `floor`, not `banned` for the query and among any `candidates`."""
        k = min(k, self.width)
        lists = TopK.empty(len(self), k, self.device)
        if self.dense and not self.sparse and candidates is None and use_tiles(self.dense.queries):
            lists.items[:], lists.scores[:] = top_k_of_product(*self.dense, k, allowed, banned, floor)
            return lists
        for start, stop, block in self.blocks():
            if candidates is not None:
                span = candidates.span(start, stop)
                scores = block[span.owners, span.indices]
                block.fill_(-math.inf)[span.owners, span.indices] = scores
            found = top_k(block, k, allowed, banned.span(start, stop), floor)
            lists.items[start:stop], lists.scores[start:stop] = found
        return lists

    def at(self, entries: Bags) -> Tensor:
        """The score of each entry of `entries`, which has one bag of items for each query."""
        picked = [entries.weights[:0]]
        for start, stop, block in self.blocks():
            span = entries.span(start, stop)
            picked.append(block[span.owners, span.indices])
        return torch.cat(picked)

    def blocks(self) -> Iterator[tuple[int, int, Tensor]]:
        """Yield `(start, stop, scores)`. All share one buffer: page faults would otherwise take a third of the time."""
        height = max(1, BUFFER_SCORES // self.width)
        if self.device.type == "cpu":
            height = min(height, ROWS_PER_THREAD * torch.get_num_threads())
        buffer = jit.aligned(torch.empty(min(height, len(self)), self.width, dtype=torch.float32, device=self.device))
        panels = pack_panels(self.dense.table) if self.dense and use_tiles(self.dense.queries) else None
        for start in range(0, len(self), height):
            stop = min(start + height, len(self))
            block = buffer[: stop - start]
            if self.dense is None:
                block.zero_()
            elif panels is None:
                torch.mm(self.dense.queries[start:stop], self.dense.table.T, out=block)
            else:
                tiled_product(self.dense.queries[start:stop], panels, block)
            for queries, table, factors, norm_factors in self.sparse:
                add_sparse_product(block, queries.span(start, stop), table, factors, norm_factors)
            yield start, stop, block


def unit_rows(vectors: Tensor) -> Tensor:
    """The vectors at unit length, so that their dot products are cosines."""
    return normalize(vectors, eps=1e-30)


def nearest_by_cosine(unit_table: Tensor, rows: Tensor, k: int, allowed: Tensor) -> TopK:
    """The k nearest other rows to each of `rows`."""
    return nearest_to(unit_table, unit_table[rows], k, allowed, Bags.singles(rows))


def nearest_to(unit_table: Tensor, queries: Tensor, k: int, allowed: Tensor, sources: Bags) -> TopK:
    """The k nearest rows to each unit query by cosine, leaving out those in its bag of `sources`."""
    lists = Scores(len(unit_table), DenseTerm(queries, unit_table)).top(k, allowed, sources)
    # A vector of zeros has no direction, so any neighbour would be filler.
    return TopK(lists.items.masked_fill(~queries.any(1, keepdim=True), -1), lists.scores.clamp(-1, 1))


def nearest_by_weight(table: Bags, rows: Tensor, k: int, allowed: Tensor) -> TopK:
    """The k largest weights in each of `rows` of a sparse table. Only positive ones count as neighbours."""
    singles = Bags.singles(rows)
    return Scores(len(table), sparse=[SparseTerm(singles, table)]).top(k, allowed, singles, floor=0)
