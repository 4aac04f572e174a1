"""Content-based filtering (Pazzani and Billsus, 2007): items that share features with those in the history."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.paths import path_sums
from recsys_emb.core.ops.pruning import pruned_product
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.tables import SparseScorer

FEATURE_PENALTY = 1.5


class ContentBased(SparseScorer, LinearScorer):
    """Ridge regression of a history on the items' features, as if no two features went together.

    So a feature counts by the share of its items that the user has. This scorer knows each rare feature exactly,
    where `FeatureTowers` know how features go together. It stores each item's features, and its table is their
    transpose. A query is the user's profile: the `strongest` features of their history.
    """

    name = "features"
    description = "items that share features with those in the user's history"
    setting_checks: ClassVar = {"penalty": checks.positive_number, "strongest": size_setting}
    knows_cold = True
    quantized = ("weights",)

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return False  # features are added once the blend has been chosen

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"penalty": FEATURE_PENALTY, "strongest": 2000}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        assert context.item_features is not None
        bags = context.item_features.sparse
        squared_norms = bags.indices.bincount(bags.weights.square()).float()
        scales = (squared_norms[bags.indices] + settings["penalty"]).rsqrt()
        return vars(replace(bags, weights=bags.weights * scales).narrowed())

    @cached_property
    def table(self) -> Bags:
        return self.stored_bags.transpose(len(self.stored_bags.indices.bincount(minlength=1))).narrowed()

    def queries(self, histories: Histories) -> Bags:
        return pruned_product(histories, self.stored_bags, len(self.table), self.settings["strongest"])

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        profiles = self.queries(histories)
        gates = replace(profiles, weights=torch.ones_like(profiles.weights))
        return path_sums(histories, targets, self.stored_bags, gates, len(self.table))

    @property
    def item_count(self) -> int:
        return len(self.stored_bags)
