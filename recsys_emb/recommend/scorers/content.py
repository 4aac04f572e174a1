"""Items that share features with those in the history."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Scores, SparseTerm
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, Settings, SparseScorer, pruned_product
from recsys_emb.recommend.scorers.context import FitContext

PENALTY = 1.5


class ContentBased(SparseScorer, LinearScorer):
    """Ridge regression of a history on the items' features, as if no two features went together.

    So a feature counts by the share of its items that the user has. This part knows each rare feature exactly,
    where the towers know how features go together.
    """

    name = "features"
    knows_cold = True

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"penalty": PENALTY, "strongest": 2000}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        assert context.item_features is not None
        bags = context.item_features.sparse
        energies = bags.indices.bincount(bags.weights.square()).float()
        return vars(replace(bags, weights=bags.weights * (energies[bags.indices] + settings["penalty"]).rsqrt()))

    @cached_property
    def table(self) -> Bags:
        return self._by_item.transpose(len(self._by_item.indices.bincount(minlength=1)))

    def queries(self, histories: Histories) -> Bags:
        return pruned_product(histories, self._by_item, len(self.table), self.settings["strongest"])

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        queries, width, columns = self.queries(histories), len(self.table), []
        asked = queries.owners * width + queries.indices
        for target in targets.T:
            features = self._by_item.take(target)
            shared = features.where(torch.isin(features.owners * width + features.indices, asked))
            columns.append(Scores(self.item_count, sparse=[SparseTerm(shared, self.table)]).at(histories))
        return torch.stack(columns, 1) * histories.weights[:, None]

    @property
    def item_count(self) -> int:
        return len(self._by_item)

    @cached_property
    def _by_item(self) -> Bags:
        return Bags(**self.tensors)
