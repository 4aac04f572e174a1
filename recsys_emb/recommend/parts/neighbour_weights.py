"""The weights of `neighbours`, formed a block of rows at a time: all of them, or those that are out of date."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.ops.sparse import prune_rows, replace_rows_and_columns
from recsys_emb.core.ops.svd import WarmStart, degree_normalize, randomized_svd
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Settings, padded
from recsys_emb.recommend.parts.job import Job

ROUNDING = 1e-4  # of an item's weight for itself: anything less is no true neighbour


class Weights:
    """B, with the balancing of its rows and columns undone, so that it takes and gives plain strengths."""

    def __init__(self, histories: Histories, settings: Settings, job: Job, earlier: WarmStart | None = None) -> None:
        by_user, self._scales = degree_normalize(
            histories, job.item_count, settings["item_power"], settings["user_power"]
        )
        self._settings, self._by_item = settings, by_user.transpose(job.item_count)
        values, self.patterns = randomized_svd(by_user, self._by_item, settings["rank"], job.seed, earlier)
        self._values = values
        columns = 1 / (self._scales * (values[0] + settings["penalty"]))
        self._targets = replace(by_user, weights=by_user.weights * columns[by_user.indices])
        self._thin = DotTable(self.patterns * columns[:, None])

    def table(self) -> Bags:
        every = torch.arange(len(self._scales), device=self._scales.device)
        return Bags.concat([rows for _, _, rows in self._blocks(every)])

    def renewed(self, table: Bags, stale: Tensor) -> Bags:
        """An earlier `table`, with new rows for the `stale` items, a mask. By symmetry, those give their columns."""
        sharpness, squares = self._settings["sharpness"], self._scales.square()
        # Another row takes in what beats its weakest weight. The bar follows its length, which so stays near the limit.
        weakest = torch.segment_reduce(table.weights.abs(), "min", offsets=table.offsets).nan_to_num(posinf=0)
        bars = sharpened(weakest, 1 / sharpness) * (table.lengths / self._settings["neighbours"]).square()
        bars, cells = padded(bars, len(stale)).masked_fill(stale, torch.inf) / squares, []
        for items, block, rows in self._blocks(stale.nonzero()[:, 0]):
            places, others = (block.abs() > torch.outer(squares[items], bars)).nonzero(as_tuple=True)
            mirrored = block[places, others] * squares[others] / squares[items][places]
            cells.append((items[rows.owners], rows.indices.long(), rows.weights))
            cells.append((others, items[places], sharpened(mirrored, sharpness)))
        owners, indices, weights = map(torch.cat, zip(*cells, strict=True))
        return replace_rows_and_columns(table, stale, Bags.from_pairs(owners, indices, len(stale), weights))

    def _blocks(self, items: Tensor) -> Iterator[tuple[Tensor, Tensor, Bags]]:
        """Some of the `items` at a time: their whole rows, and those rows as the table holds them."""
        values, scales, sources = self._values, self._scales[items], self._by_item.take(items)
        excess = self.patterns[items] * (values - values[0]) / (values + self._settings["penalty"])
        sources = replace(sources, weights=sources.weights * scales[sources.owners])
        thin, shared = DenseTerm(-excess * scales[:, None], self._thin), SparseTerm(sources, self._targets)
        for start, stop, block in Scores(len(self._scales), thin, [shared]).blocks():
            own = torch.arange(stop - start, device=items.device), items[start:stop]
            floors = ROUNDING * block[own].abs()
            block[own] = 0
            rows = prune_rows(block, self._settings["neighbours"], floors)
            weights = sharpened(rows.weights, self._settings["sharpness"])
            yield items[start:stop], block, Bags(rows.offsets, rows.indices.int(), weights)


def sharpened(weights: Tensor, power: float) -> Tensor:
    return weights.abs().pow_(power).copysign_(weights)
