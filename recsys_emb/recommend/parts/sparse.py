"""Parts whose table is sparse."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.core.ops.sparse import prune_rows
from recsys_emb.core.ranking import Scores, SparseTerm
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import LinearPart, Part

LARGEST_TABLE, SHORTEST_ROW = 2**24, 50  # weights


class SparsePart(Part):
    """Its table has sparse rows of items, and a query is a weighted bag of rows."""

    @cached_property
    def table(self) -> Bags:
        return Bags(self.tensors["offsets"], self.tensors["indices"], self.tensors["weights"])

    @abstractmethod
    def queries(self, histories: Histories) -> Bags: ...


class ItemToItemPart(SparsePart, LinearPart):
    """Its table has a row for each item, and a query has the entries of the history."""

    def queries(self, histories: Histories) -> Bags:
        return histories

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        sources, places = histories.indices.unique(return_inverse=True)
        offsets, order = group_by_key(places, len(sources))  # so that each row is spread out only once
        wanted = replace(Bags.from_matrix(targets[histories.owners[order]]), offsets=offsets * targets.shape[1])
        cells = torch.empty(len(order), targets.shape[1], device=targets.device)
        cells[order] = (
            Scores(self.item_count, sparse=[SparseTerm(Bags.singles(sources), self.table)]).at(wanted).view_as(cells)
        )
        return cells * self.queries(histories).weights[:, None]

    @property
    def item_count(self) -> int:
        return len(self.table)


def row_length(wanted: int, item_count: int) -> int:
    """Less than is `wanted` where a table of such rows would be too large."""
    return min(wanted, max(SHORTEST_ROW, LARGEST_TABLE // item_count))


def strongest(bags: Bags, table: Bags, width: int, count: int) -> Bags:
    """Each row of `bags @ table`, which is `width` wide, cut to its `count` largest."""
    blocks = Scores(width, sparse=[SparseTerm(bags, table)]).blocks()
    return Bags.concat([prune_rows(block, count, block.new_zeros(len(block))) for _, _, block in blocks])
