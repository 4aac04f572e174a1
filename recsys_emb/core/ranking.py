"""The one ranking path: score given candidates, or the whole catalogue a block at a time, and keep the best."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import memory
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import (
    ROWS_PER_THREAD,
    pack_panels,
    product_at,
    tiled_product,
    top_k,
    top_k_of_product,
    use_tiles,
)
from recsys_emb.core.ops.sparse import add_sparse_product, sparse_product_at

BUFFER_SCORES = 2**26  # 256 MB
BYTES_PER_RESULT = 64  # the memory that one item of a list takes on its way to a table of results
# A cell that is scored alone is taken to cost as much as `CELL_COST` cells of a whole row. Short rows are scored whole.
CELL_COST, MIN_WIDTH_FOR_CELLS = 40, 4096
MAX_SORTED_CELLS = 2**22  # that `top` makes of a narrow filter


class DenseTerm(NamedTuple):
    queries: Tensor
    table: Tensor


class SparseTerm(NamedTuple):
    queries: Bags
    table: Bags
    factors: Tensor | None = None  # by which each column is multiplied
    norm_factors: Tensor | None = None  # each row is divided by the length that it would have with these factors
    row_factors: Tensor | None = None  # by which each row is then multiplied


class ComputedTerm(Protocol):
    """Scores that are no product with a table."""

    @property
    def queries(self) -> Bags: ...

    def at(self, entries: Bags) -> Tensor: ...

    def rows(self, start: int, stop: int) -> Tensor: ...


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
    """A (queries, width) matrix that is never held whole: a dense product, plus any sparse ones and other terms."""

    width: int
    dense: DenseTerm | None = None
    sparse: Sequence[SparseTerm] = ()
    computed: Sequence[ComputedTerm] = ()

    def __len__(self) -> int:
        return len(self.dense.queries if self.dense else (self.sparse or self.computed)[0].queries)

    @property
    def device(self) -> torch.device:
        return (self.dense.queries if self.dense else (self.sparse or self.computed)[0].queries.offsets).device

    def top(
        self, k: int, allowed: Tensor, banned: Bags, floor: float = -math.inf, candidates: Bags | None = None
    ) -> TopK:
        """The best k items that are `allowed`, above `floor`, not `banned` for the query and among any `candidates`."""
        k = min(k, self.width)
        lists = TopK.empty(len(self), k, self.device)
        if candidates is None and self.width >= MIN_WIDTH_FOR_CELLS:
            cells = len(self) * int(allowed.count_nonzero())
            if cells <= MAX_SORTED_CELLS and self._are_few(4 * cells):  # they must be sorted too
                candidates = Bags.from_matrix(allowed.nonzero().T.expand(len(self), -1))
        if candidates is not None:
            ranked = self._ranked(candidates.where(allowed[candidates.indices]), banned)
            owners = ranked.owners
            ranks = torch.arange(len(owners), device=self.device) - ranked.offsets[owners]
            kept = (ranks < k) & (ranked.weights > floor)
            places = owners[kept], ranks[kept]
            lists.items[places], lists.scores[places] = ranked.indices[kept], ranked.weights[kept]
        elif self.dense and not self.sparse and not self.computed and use_tiles(self.dense.queries):
            lists.items[:], lists.scores[:] = top_k_of_product(*self.dense, k, allowed, banned, floor)
        else:
            for start, stop, block in self.blocks():
                found = top_k(block, k, allowed, banned.span(start, stop), floor)
                lists.items[start:stop], lists.scores[start:stop] = found
        return lists

    def at(self, entries: Bags) -> Tensor:
        """The score of each entry of `entries`, which has one bag of items for each query. Few cost little."""
        total = torch.zeros_like(entries.weights)
        for term in self.computed:
            total += term.at(entries)
        if jit.use_kernel(total) and self._are_few(len(total)):
            if self.dense:
                total += product_at(*self.dense, entries)
            for product in self.sparse:
                total += sparse_product_at(entries, self.width, *product)
        elif self.dense or self.sparse:
            for start, stop, block in replace(self, computed=()).blocks():
                span = entries.span(start, stop)
                total[entries.offsets[start] : entries.offsets[stop]] += block[span.owners, span.indices]
        return total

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
            for queries, table, factors, norm_factors, row_factors in self.sparse:
                by_row = None if row_factors is None else row_factors[start:stop]
                add_sparse_product(block, queries.span(start, stop), table, factors, norm_factors, by_row)
            for term in self.computed:
                block += term.rows(start, stop)
            yield start, stop, block

    def _are_few(self, cells: int) -> bool:
        return self.width >= MIN_WIDTH_FOR_CELLS and CELL_COST * cells < len(self) * self.width

    def _ranked(self, candidates: Bags, banned: Bags) -> Bags:
        """Each query's distinct candidates, weighted by their scores and best first. A tie goes to the lower."""
        pairs = candidates.pairs.unique()
        pairs = pairs[~torch.isin(pairs, banned.pairs)]
        owners, items = pairs >> 32, pairs & 0xFFFFFFFF
        scores, order = self.at(Bags.from_pairs(owners, items, len(self))).sort(descending=True, stable=True)
        return Bags.from_pairs(owners[order], items[order], len(self), scores)


def distinct_items(lists: list[Tensor]) -> Tensor:
    """The items of these tables of lists, with each row's once and ascending. -1, which is none, fills the end."""
    items = torch.cat(lists, 1).sort().values
    is_void = (items < 0) | (items.diff(prepend=items[:, :1] - 1) == 0)
    order = is_void.int().argsort(stable=True)[:, : max(1, int((~is_void).sum(1).max()))]
    return items.masked_fill(is_void, -1).gather(1, order)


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


def unreserved_rows(count: int, device: torch.device) -> Tensor:
    """The mask that allows every row of a table but those for padding and unknowns."""
    return torch.arange(count, device=device) >= RESERVED
