"""What the users most like this one have."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import degree_normalize
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, SparseScorer, pruned_product
from recsys_emb.recommend.scorers.context import FitContext

LARGEST_QUERY = 300_000  # additions


class UserKNN(SparseScorer):
    """Its table is the balanced histories, and a query is its `nearest` users, by overlap to the power `sharpness`.

    So one user who shares five items counts for more than five who share one each, which no linear part can say.
    """

    name = "similar-users"

    @staticmethod
    def affordable(histories: Histories) -> bool:
        """A query meets every user, and again for each item that they share."""
        return len(histories) + float(histories.indices.bincount().square().sum()) / len(histories) <= LARGEST_QUERY

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"nearest": 200, "sharpness": 2.0, "item_power": 0.25, "user_power": 0.35}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        table, scales = degree_normalize(histories, context.item_count, settings["item_power"], settings["user_power"])
        return {**vars(table), "scales": scales}

    def of_users(self, rows: Tensor) -> Self:
        return type(self)(self.settings, {**self.tensors, **vars(self.table.take(rows[rows < len(self.table)]))})

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"sharpness": (1.5, 2.0, 3.0), "user_power": (0.2, 0.35, 0.5)}

    def queries(self, histories: Histories) -> Bags:
        nearest = pruned_product(histories, self._by_item, len(self.table), self.settings["nearest"])
        return replace(nearest, weights=_relative(nearest) ** self.settings["sharpness"])

    @property
    def item_count(self) -> int:
        return len(self.tensors["scales"])

    @cached_property
    def _by_item(self) -> Bags:
        return self.table.transpose(self.item_count)


def _relative(overlaps: Bags) -> Tensor:
    """As shares of each bag's second largest, and at most 1: the largest is mostly the user's with themself."""
    weights, largest = overlaps.weights, overlaps.largest
    return (weights / largest(torch.where(weights < largest(weights), weights, 0))).clamp(max=1)
