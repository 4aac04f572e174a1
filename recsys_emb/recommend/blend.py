"""Every model is a weighted sum of parts, possibly of one."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from recsys_emb.core.ops.product import DotTable
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts import DensePart, Part, SparsePart
from recsys_emb.recommend.ranking import DenseTerm, Scores, SparseTerm


class Blend:
    """Score = Σ weight x part's score ÷ the length of that user's row of the part's scores.

    A part whose weight is None stands alone and is not rescaled.
    """

    def __init__(self, weighted: Sequence[tuple[Part, float | None]]) -> None:
        self.weighted = list(weighted)
        self._dense = [(part, weight) for part, weight in weighted if isinstance(part, DensePart) and weight != 0]
        self._sparse = [(part, weight) for part, weight in weighted if isinstance(part, SparsePart) and weight != 0]

    def scores(self, histories: Histories) -> Scores:
        interests = histories.interests()
        queries = [_scaled(part, part.queries(interests), weight) for part, weight in self._dense]
        return Scores(
            self.weighted[0][0].item_count,
            DenseTerm(_joined(queries), self._table) if queries else None,
            [SparseTerm(part.queries(interests), part.table, weight) for part, weight in self._sparse],
        )

    @cached_property
    def _table(self) -> DotTable:
        """The dense parts side by side, so that together they are one matrix product."""
        return DotTable(_joined([part.table for part, _ in self._dense]))


def _scaled(part: DensePart, queries: Tensor, weight: float | None) -> Tensor:
    if weight is None:
        return queries
    lengths = (part.gram.dot(queries) * queries).sum(1, keepdim=True).clamp(min=1e-30).sqrt()
    return queries * (weight / lengths)


def _joined(tables: list[Tensor]) -> Tensor:
    return torch.cat(tables, 1) if len(tables) > 1 else tables[0]
