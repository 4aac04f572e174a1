"""Bags of features, for both towers of a scorer that has vectors: attribute-to-feature mapping (Gantner et al., 2010).

The scorer is fitted first, on interactions alone, and each bag's table is then solved so as to predict its vectors.
That way features cannot spoil a vector that the interactions already settle.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.towers import BagTower, frozen_bag_layer
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import Settings
from recsys_emb.recommend.scorers.compression import quantize
from recsys_emb.recommend.scorers.content import FEATURE_PENALTY
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.tables import pad_rows

SETTING_CHECKS = {
    "item_penalty": checks.positive_number,
    "item_events": checks.non_negative_number,
    "user_penalty": checks.positive_number,
    "user_events": checks.non_negative_number,
}
INTERCEPT = 10.0  # the weight of the one feature that all users have; it is large, so that the penalty spares it


@dataclass(frozen=True)
class FeatureTowers:
    """An item's features count for `item_events` events beside its real ones, and a user's for `user_events`."""

    settings: Settings
    predicted: Tensor | None = None  # by item, the vector that its features predict
    counts: Tensor | None = None  # by item, its events
    user_table: Tensor | None = None  # by feature, and then the intercept

    @classmethod
    def fit(
        cls, table: Tensor, queries: Tensor | None, histories: Histories, given: Settings, context: FitContext
    ) -> Self:
        """Learn to predict the scorer's item `table` and, if users have features, its `queries` for the `histories`."""
        settings, tensors = {}, {}
        positives, items, users = histories.positives(), context.item_features, context.user_features
        if items is not None:
            settings["item_penalty"] = penalty = given.get("item_penalty", FEATURE_PENALTY)
            settings["item_events"] = given.get("item_events", 0)
            is_trained = positives.indices.bincount(minlength=len(items.bags)) > 0
            tower = solve_tower(items.bags, items.width, pad_rows(table, len(is_trained)), is_trained, penalty)
            tensors["predicted"] = quantize(tower(*items.bags.arguments))
            tensors["counts"] = histories.indices.bincount(minlength=len(is_trained))
        if users is not None and queries is not None:
            settings["user_penalty"] = penalty = given.get("user_penalty", FEATURE_PENALTY)
            settings["user_events"] = given.get("user_events", 0)
            bags = _add_intercept(
                users.bags.extended(max(len(queries), len(users.bags))).span(0, len(queries)), users.width
            )
            tower = solve_tower(bags, users.width + 1, queries, positives.lengths > 0, penalty)
            tensors["user_table"] = tower.get_parameter("table.weight").detach()
        return cls(settings, **tensors)

    def items(self, own: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The scorer's `own` vectors of these items, with features mixed in. Those of cold items are zeros."""
        if self.predicted is None or self.counts is None:
            return own
        return _mix(own, self.counts[rows], self.predicted[rows], self.settings["item_events"])

    def queries(self, own: Tensor, histories: Histories, is_cold: Tensor) -> Tensor:
        """The scorer's `own` queries, with the users' features and their cold items mixed in."""
        cold = histories.where(is_cold[histories.indices])
        if self.predicted is not None and len(cold.indices):
            added = bag_sums(self.predicted, replace(cold, weights=torch.ones_like(cold.weights)))
            joint = normalize(own * (histories.lengths - cold.lengths)[:, None] + added)
            own = torch.where(cold.lengths[:, None] > 0, joint, own)
        if self.user_table is None or histories.features is None:
            return own
        features = _add_intercept(histories.features, len(self.user_table) - 1)
        predicted = BagTower(frozen_bag_layer(self.user_table))(*features.arguments)
        return _mix(own, histories.lengths, predicted, self.settings["user_events"])

    def query_terms(self, own: Tensor, histories: Histories, is_cold: Tensor) -> Tensor:
        """By entry, about what it adds to `queries`. `own` has the scorer's terms, and zeros for cold items."""
        if self.predicted is None:
            return own
        owners, cold = histories.owners, is_cold[histories.indices]
        warm_counts = histories.where(~cold).lengths[owners, None]
        terms = torch.where(cold[:, None], self.predicted[histories.indices], own * warm_counts)
        return terms / histories.lengths[owners, None]


def solve_tower(bags: Bags, width: int, vectors: Tensor, is_trained: Tensor, penalty: float) -> BagTower:
    """The tower that tells the `vectors` from the `bags` of features, in the rows that are trained."""
    known = bags.where(is_trained[bags.owners])
    return BagTower.solve(*known.arguments, targets=vectors, features=width, penalty=penalty)


def _mix(own: Tensor, counts: Tensor, predicted: Tensor, events: float) -> Tensor:
    """A mean of the two directions, in which `own` has the weight of its `counts` and `predicted` that of `events`."""
    if not events:
        return torch.where(counts[:, None] == 0, predicted, own)
    return normalize(own * counts[:, None] + events * predicted)


def _add_intercept(bags: Bags, index: int) -> Bags:
    """Add the feature `index` to every bag that is not empty."""
    owners = (bags.lengths > 0).nonzero()[:, 0]
    weights = torch.full((len(owners),), INTERCEPT, device=owners.device)
    return bags.joined(Bags.from_pairs(owners, torch.full_like(owners, index), len(bags), weights))
