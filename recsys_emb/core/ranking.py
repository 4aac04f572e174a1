"""The one ranking path: score given candidates, or the whole catalogue a block at a time, and keep the best."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recsys_emb.core.devices import require_memory
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import ROWS_PER_THREAD, product_at, top_k, use_tiles
from recsys_emb.core.ops.sparse import SparseTerm as SparseTerm
from recsys_emb.core.ops.sparse import add_sparse_product, sparse_product_at, sparse_top_k

BUFFER_SCORES = 2**26  # 256 MB
CACHED_SCORES = 2**21  # of a block with no dense term, which gains nothing from being high
BYTES_PER_RESULT = 64  # the memory that one item of a list takes on its way to a table of results
# A cell that is scored alone is taken to cost as much as `CELL_COST` cells of a whole row. Short rows are scored whole.
CELL_COST, MIN_WIDTH_FOR_CELLS = 40, 4096
FEW_QUERIES = 16  # up to which BLAS is quicker with a large table on the left
NARROW_FILTER = 8  # if it leaves one item in so many, a dense term reads only their rows
MAX_SORTED_CELLS = 2**22  # that `top` makes of a narrow filter


class DenseTerm(NamedTuple):
    queries: Tensor
    table: Tensor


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
        cls.require_memory(count, k, device)
        return cls(torch.full((count, k), -1, device=device), torch.zeros(count, k, device=device))

    @staticmethod
    def require_memory(count: int, k: int, device: torch.device) -> None:
        task, remedy = f"Making {count:,} lists of {k:,}", "Lower k, or ask for fewer lists at a time."
        for place in {device, torch.device("cpu")}:  # they are made on the one, and end on the other
            require_memory(BYTES_PER_RESULT * count * k, task, remedy, place)

    @classmethod
    def concat(cls, parts: Sequence[tuple[Tensor, Tensor]]) -> "TopK":
        return cls(*parts[0]) if len(parts) == 1 else cls(*map(torch.cat, zip(*parts, strict=True)))

    def padded(self, k: int) -> "TopK":
        missing = 0, k - self.items.shape[1]
        return TopK(pad(self.items, missing, value=-1), pad(self.scores, missing))


@dataclass(frozen=True)
class Scores:
    """A (queries, width) matrix that is never held whole: a dense product, plus any sparse ones and other terms."""

    width: int
    dense: DenseTerm | None = None
    sparse: Sequence[SparseTerm] = ()
    computed: Sequence[ComputedTerm] = ()
    # A quicker way to `top`, which gives None for a request that it does not suit.
    approximate_top: "Callable[[Scores, int, Tensor, Bags], TopK | None] | None" = None

    def __len__(self) -> int:
        return self.dense.queries.shape[0] if self.dense else len((self.sparse or self.computed)[0].queries)

    @property
    def device(self) -> torch.device:
        return (self.dense.queries if self.dense else (self.sparse or self.computed)[0].queries.offsets).device

    def top(
        self, k: int, allowed: Tensor, banned: Bags, floor: float = -math.inf, candidates: Bags | None = None
    ) -> TopK:
        """The best k items that are `allowed`, above `floor`, not `banned` for the query and among any `candidates`."""
        k = min(k, self.width)
        if self.approximate_top is not None and candidates is None and floor == -math.inf:
            approximate = self.approximate_top(replace(self, approximate_top=None), k, allowed, banned)
            if approximate is not None:
                return approximate
        TopK.require_memory(len(self), k, self.device)
        is_alone = bool(self.dense) + len(self.sparse) == 1 and not self.computed
        if candidates is None and self.width >= MIN_WIDTH_FOR_CELLS:
            count = int(allowed.count_nonzero())
            if is_alone and self.dense and 0 < NARROW_FILTER * count < self.width:
                return top_among(*self.dense, allowed.nonzero()[:, 0], k, banned, floor).padded(k)
            if len(self) * count <= MAX_SORTED_CELLS and self._are_few(4 * len(self) * count):  # they are sorted too
                candidates = Bags.from_matrix(allowed.nonzero().T.expand(len(self), -1))
        if candidates is not None or not len(self):
            return self._top_of(banned if candidates is None else candidates, k, allowed, banned, floor)
        if is_alone and self.dense and use_tiles(self.dense.queries, self.width):
            from recsys_emb.core.ops.tiles import top_k_of_product

            return TopK(*top_k_of_product(*self.dense, k, allowed, banned, floor))
        if is_alone and self.sparse and self.sparse[0].touches_few(self.width):
            return TopK(*sparse_top_k(self.sparse[0], k, allowed, banned, floor))
        return TopK.concat([top_k(block, k, allowed, banned.span(*rows), floor) for *rows, block in self.blocks()])

    def at(self, entries: Bags) -> Tensor:
        """The score of each entry of `entries`, which has one bag of items for each query. Few cost little."""
        total, dense, sparse = torch.zeros_like(entries.weights), self.dense, list(self.sparse)
        for term in self.computed:
            total += term.at(entries)
        if dense and self._are_few(len(total)):
            total += product_at(*dense, entries)
            dense = None
        if sparse and sparse[0].has_kernels(self.width):
            for product in sparse:
                total += sparse_product_at(product, self.width, entries)
            sparse = []
        if dense or sparse:
            for start, stop, block in Scores(self.width, dense, sparse).blocks():
                span = entries.span(start, stop)
                total[entries.offsets[start] : entries.offsets[stop]] += block[span.owners, span.indices]
        return total

    def blocks(self) -> Iterator[tuple[int, int, Tensor]]:
        """Yield `(start, stop, scores)`. All share one buffer: page faults would otherwise take a third of the time."""
        height, threads = max(1, BUFFER_SCORES // self.width), torch.get_num_threads()
        count, device = len(self), self.device
        if device.type == "cpu":
            height = min(height, ROWS_PER_THREAD * threads)
            if self.dense is None:
                height = min(height, max(8 * threads, CACHED_SCORES // self.width))
        buffer = jit.aligned(torch.empty(min(height, count), self.width, dtype=torch.float32, device=device))
        multiply = None if self.dense is None else _multiplier(self.dense)
        for start in range(0, count, height):
            stop = min(start + height, count)
            block = buffer[: stop - start]
            if multiply is None:
                block.zero_()
            else:
                multiply(start, stop, block)
            for product in self.sparse:
                add_sparse_product(block, product.span(start, stop))
            for term in self.computed:
                block += term.rows(start, stop)
            yield start, stop, block

    def _are_few(self, cells: int) -> bool:
        return self.width >= MIN_WIDTH_FOR_CELLS and CELL_COST * cells < len(self) * self.width

    def _top_of(self, candidates: Bags, k: int, allowed: Tensor, banned: Bags, floor: float) -> TopK:
        """A candidate may come twice. A tie goes to the lower."""
        lists, candidates = TopK.empty(len(self), k, self.device), candidates.where(allowed[candidates.indices])
        pairs = candidates.pairs.unique()
        pairs = pairs[~torch.isin(pairs, banned.pairs)]
        owners, items = pairs >> 32, pairs & 0xFFFFFFFF
        scores, order = self.at(Bags.from_pairs(owners, items, len(self))).sort(descending=True, stable=True)
        ranked = Bags.from_pairs(owners[order], items[order], len(self), scores)
        ranks = ranked.positions
        kept = (ranks < k) & (ranked.weights > floor)
        places = ranked.owners[kept], ranks[kept]
        lists.items[places], lists.scores[places] = ranked.indices[kept], ranked.weights[kept]
        return lists


def _multiplier(term: DenseTerm) -> Callable[[int, int, Tensor], object]:
    """What writes some rows of the term into a block."""
    queries, table = term
    if len(queries) <= FEW_QUERIES and table.numel() > CACHED_SCORES and table.is_cpu:
        # With the table on the left, and never just one column on the right, BLAS reads it on every core.
        product = (table @ pad(queries, (0, 0, 0, len(queries) % 2)).T).T
        return lambda start, stop, block: block.copy_(product[start:stop])
    if not use_tiles(queries, len(table)):
        return lambda start, stop, block: torch.mm(queries[start:stop], table.T, out=block)
    from recsys_emb.core.ops.tiles import pack_panels, tiled_product

    panels = pack_panels(table)
    return lambda start, stop, block: tiled_product(queries[start:stop], panels, block)


def top_among(queries: Tensor, table: Tensor, rows: Tensor, k: int, banned: Bags, floor: float = -math.inf) -> TopK:
    """As `Scores.top` of a dense term, of which only these `rows` are read. They must ascend."""
    positions = torch.searchsorted(rows[:-1], banned.indices)
    banned = Bags(banned.offsets, positions, banned.weights).where(rows[positions] == banned.indices)
    found = Scores(len(rows), DenseTerm(queries, table[rows])).top(
        k, torch.ones_like(rows, dtype=torch.bool), banned, floor
    )
    return TopK(torch.where(found.items >= 0, rows[found.items], -1), found.scores)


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
