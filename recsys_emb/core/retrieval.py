"""Lists from a large catalogue without scoring all of it: each term proposes its best, and those are scored exactly.

A sparse term's come from the columns that it touches. A dense term's come from an index of faiss: an inverted file with
product quantisation (Jégou, Douze and Schmid, 2011), in its fast-scan form (André, Kermarrec and Le Scouarnec, 2015).
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import top_k
from recsys_emb.core.padding import batch_by_length
from recsys_emb.core.ranking import DenseTerm, Scores, TopK, distinct_items

logger = logging.getLogger(__name__)

MIN_ITEMS = 200_000  # that a request must allow. Below this, exact lists are about as quick
MIN_ALLOWED_SHARE = 0.25  # under a narrower filter, too few of the index's nearest would pass
MAX_LIST, MAX_BANNED = 200, 5000  # a list that is longer, or has more items banned, is made exactly
MIN_INDEXED_WIDTH = 8  # a narrower table, such as one of popularity, is quicker to scan
CELLS_PER_ROOT, ROWS_PER_CELL, KMEANS_ROUNDS = 3, 20, 5  # of the index: its cells, by the root of the items
# How deep a search goes: the share of those cells that a query reads, and the items that each term proposes beyond
# the length of the list.
DEPTHS = ((1 / 64, 40), (1 / 32, 60), (1 / 16, 100), (1 / 8, 200), (1 / 4, 400), (1 / 2, 800))
WIDENING = 4  # of that share, for a list that was not filled
TUNING_K, TUNING_RECALL = 20, 0.99  # the least depth is taken that finds so much of a sample's exact lists
CHUNK_ROWS, CHUNK_RESULTS = 2**15, 2**16


class VectorIndex:
    """Finds a table's rows of largest product with a query. It is built for queries like the `sample`."""

    def __init__(self, table: Tensor, sample: Tensor) -> None:
        import faiss

        count, self._padding = len(table), -table.shape[1] % 8
        width, self.cell_count = table.shape[1] + self._padding, int(CELLS_PER_ROOT * math.sqrt(count))
        # Each column is scaled by its usual weight in a query, so that an error counts as it does in a score.
        self._scales = normalize(sample, eps=1e-30).square().mean(0).sqrt().clamp(min=1e-12)
        squares = torch.cat([(rows * self._scales).double().square().sum(1) for rows in table.split(CHUNK_ROWS)])
        self._scales /= squares.mean().sqrt().clamp(min=1e-20)
        # Long rows are the ones that reach the top, so the cells are made finest where they lie.
        keys = np.random.default_rng(0).exponential(size=count) / (squares.numpy() + 1e-300)
        drawn = torch.from_numpy(np.sort(keys.argsort()[: ROWS_PER_CELL * self.cell_count]))
        self._centroids = faiss.IndexFlatL2(width)
        metric = faiss.METRIC_INNER_PRODUCT
        self._index = faiss.IndexIVFPQFastScan(self._centroids, width, self.cell_count, width // 2, 4, metric)
        self._index.by_residual = True
        clustering = self._index.cp
        clustering.spherical, clustering.niter, clustering.min_points_per_centroid = False, KMEANS_ROUNDS, 1
        self._index.train(self._padded(table[drawn] * self._scales))
        for rows in table.split(CHUNK_ROWS):
            self._index.add(self._padded(rows * self._scales))
        # A row goes to the nearest centroid, but a query to those of largest product: their rows' mean score.
        self._centroids.metric_type = metric

    def search(self, queries: Tensor, k: int, probed_share: float, allowed: Tensor) -> Tensor:
        """For each query, about the best k of the `allowed` rows, best first. -1 is none."""
        import faiss

        bitmap = np.packbits(allowed.numpy(), bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
        options = faiss.SearchParametersIVF()
        options.sel, options.nprobe = selector, math.ceil(min(1, probed_share) * self.cell_count)
        scaled = normalize(normalize(queries, eps=1e-30) / self._scales, eps=1e-30)
        return torch.from_numpy(self._index.search(self._padded(scaled), k, params=options)[1])

    def _padded(self, rows: Tensor) -> np.ndarray:
        return pad(rows, (0, self._padding)).contiguous().numpy()


@dataclass(frozen=True)
class Retriever:
    """Makes the lists of one blend. It never changes, so threads can share it."""

    index: VectorIndex | None  # with none, a dense term is scanned whole
    probed_share: float
    spare: int

    @classmethod
    def fit(cls, sample: Scores, allowed: Tensor, banned: Bags) -> Self:
        """`sample` has the scores of some usual queries, by which the search is made just as deep as it need be."""
        index, exact = None, sample.top(TUNING_K, allowed, banned).items
        if sample.dense is not None and sample.dense.table.shape[1] >= MIN_INDEXED_WIDTH:
            logger.info("Building the index of %d items", sample.width)
            index = VectorIndex(sample.dense.table, sample.dense.queries)
        for depth in DEPTHS:
            retriever = cls(index, *depth)
            found = retriever.top(sample, TUNING_K, allowed, banned).items
            if (exact[:, :, None] == found[:, None]).any(2).float().mean() >= TUNING_RECALL:
                return retriever
        return cls(None, *DEPTHS[-1])

    @staticmethod
    def suits_catalogue(scores: Scores) -> bool:
        """Whether it can be quicker than exact lists."""
        if scores.width < MIN_ITEMS or scores.computed or scores.device.type != "cpu":
            return False
        is_wide = scores.dense is not None and scores.dense.table.shape[1] >= MIN_INDEXED_WIDTH
        return is_wide or len(scores.sparse) + bool(scores.dense) > 1  # one sparse term is quick and exact as it is

    @staticmethod
    def suits_request(k: int, allowed: Tensor) -> bool:
        return k <= MAX_LIST and int(allowed.count_nonzero()) >= max(MIN_ITEMS, MIN_ALLOWED_SHARE * len(allowed))

    def top(self, scores: Scores, k: int, allowed: Tensor, banned: Bags, shown: int = TUNING_K) -> TopK:
        """As `Scores.top`. A list that its candidates do not fill is sought more widely, and at last made exactly.

        The more of its items are to be `shown`, the deeper the search.
        """
        deepening = math.sqrt(max(1, shown / TUNING_K))
        count = k + int(deepening * self.spare)
        proposed = [
            Scores(scores.width, sparse=[term]).top(count, allowed, banned, floor=0).items for term in scores.sparse
        ]
        if scores.dense is not None:
            proposed.append(self._nearest(scores.dense, count, deepening * self.probed_share, allowed, banned))
        items = distinct_items(proposed)
        items = pad(items, (0, max(0, k - items.shape[1])), value=-1)
        is_item = items >= 0
        values = scores.at(Bags.from_matrix(items).where(is_item.flatten()))
        table = torch.full(items.shape, -torch.inf).masked_scatter_(is_item, values)
        places, best = top_k(
            table, k, torch.ones(items.shape[1], dtype=torch.bool), Bags.empty(len(items), items.device)
        )
        lists = TopK(items.gather(1, places.clamp(min=0)), best)
        # With no dense term, the items that nothing proposes score zero.
        is_short, is_exact = best[:, -1] <= (0 if scores.dense is None else -torch.inf), banned.lengths > MAX_BANNED
        if self.index is None or self.probed_share >= 1:
            is_exact |= is_short
        wider = replace(self, probed_share=WIDENING * self.probed_share)
        for mask, top in ((is_exact, Scores.top), (is_short & ~is_exact, partial(wider.top, shown=shown))):
            if len(rows := mask.nonzero()[:, 0]):
                lists.items[rows], lists.scores[rows] = top(_rows_of(scores, rows), k, allowed, banned.take(rows))
        return lists

    def _nearest(self, term: DenseTerm, count: int, share: float, allowed: Tensor, banned: Bags) -> Tensor:
        """By query, `count` items that are not banned. It does not depend on what else is in the batch."""
        if self.index is None:
            return Scores(len(allowed), term).top(count, allowed, banned).items
        nearest, lengths = torch.full((len(banned), count), -1), count + banned.lengths.clamp(max=MAX_BANNED)
        share *= len(allowed) / int(allowed.count_nonzero())
        for rows in batch_by_length(lengths, CHUNK_RESULTS):
            found = self.index.search(term.queries[rows], int(lengths[rows].max()), share, allowed)
            is_new = (banned.take(rows).find(Bags.from_matrix(found)).view_as(found) < 0) & (found >= 0)
            ranks = is_new.cumsum(1) - 1
            positions, places = (is_new & (ranks < count)).nonzero(as_tuple=True)
            nearest[rows[positions], ranks[positions, places]] = found[positions, places]
        return nearest


def _rows_of(scores: Scores, rows: Tensor) -> Scores:
    dense = scores.dense and DenseTerm(scores.dense.queries[rows], scores.dense.table)
    return replace(scores, dense=dense, sparse=[term.take(rows) for term in scores.sparse])
