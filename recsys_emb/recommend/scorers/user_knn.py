"""User-based nearest neighbours (Resnick et al., 1994): what the users most like this one have."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.paths import path_sums
from recsys_emb.core.ops.pruning import pruned_product
from recsys_emb.core.ops.svd import degree_normalize
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import LinearScorer, Scorer, SearchSpace, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.tables import SparseScorer

MAX_QUERY_WORK = 300_000  # additions


class UserKNN(SparseScorer, LinearScorer):
    """Its table is the normalised histories. A query is the `nearest` users, by overlap to the power `sharpness`.

    So one user who shares five items counts for more than five who share one each, which no item-to-item table can say.
    """

    name = "similar-users"
    description = "what the users with the most similar histories have"
    setting_checks: ClassVar = {
        "nearest": size_setting,
        "sharpness": checks.positive_number,
        "item_power": checks.finite_number,
        "user_power": checks.finite_number,
    }
    is_derived = True

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        """A query meets every user, and again for each item that they share."""
        return len(histories) + float(histories.indices.bincount().square().sum()) / len(histories) <= MAX_QUERY_WORK

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"nearest": 200, "sharpness": 2.0, "item_power": 0.25, "user_power": 0.35}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        table, scales = degree_normalize(histories, context.item_count, settings["item_power"], settings["user_power"])
        return {**vars(table.narrowed()), "scales": scales}

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"sharpness": (1.5, 2.0, 3.0), "user_power": (0.2, 0.35, 0.5)}

    def queries(self, histories: Histories) -> Bags:
        return self._votes(self._nearest(histories))

    def contributions(self, histories: Histories, targets: Tensor) -> Tensor:
        """A user's vote is shared among the items in common, by what each adds to the overlap."""
        nearest = self._nearest(histories)
        gates = replace(nearest, weights=self._votes(nearest).weights / nearest.weights)
        return path_sums(histories, targets, self._users_by_item, gates, len(self.table))

    def _nearest(self, histories: Histories) -> Bags:
        return pruned_product(histories, self._users_by_item, len(self.table), self.settings["nearest"])

    def _votes(self, nearest: Bags) -> Bags:
        # Overlaps are relative to the second largest, since the largest is mostly the user's with themself.
        overlaps = nearest.weights
        second = nearest.largest(torch.where(overlaps < nearest.largest(overlaps), overlaps, 0))
        return replace(nearest, weights=(overlaps / second).clamp(max=1) ** self.settings["sharpness"])

    @property
    def item_count(self) -> int:
        return len(self.tensors["scales"])

    @cached_property
    def _users_by_item(self) -> Bags:
        return self.table.transpose(self.item_count).narrowed()
