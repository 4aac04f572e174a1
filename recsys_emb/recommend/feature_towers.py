"""Bags of features, for both towers of a part that has vectors.

The part is fitted first, on interactions alone, and each bag's table is then solved so as to predict its vectors.
That way features cannot spoil a vector that the interactions already settle.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.solvers import Ridge
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers import FitContext
from recsys_emb.recommend.scorers.base import Settings, pad_rows
from recsys_emb.recommend.scorers.content import PENALTY

STEPS = 20
CONSTANT = 10.0  # the weight of the one feature that all users have; it is large, so that the penalty spares it


@dataclass(frozen=True)
class FeatureTowers:
    """An item's features count for `item_events` events beside its real ones, and a user's for `user_events`."""

    settings: Settings
    predicted: Tensor | None = None  # by item, what its features say
    counts: Tensor | None = None  # by item, its events
    user_table: Tensor | None = None  # by feature, and then the constant one

    @classmethod
    def fit(
        cls, table: Tensor, queries: Tensor | None, histories: Histories, given: Settings, context: FitContext
    ) -> Self:
        """From the part's vectors: its item `table` and, if users have features, its `queries` for the `histories`."""
        settings: dict[str, float] = {}
        interests, tensors = histories.interests(), {}
        if (items := context.item_features) is not None:
            settings |= {"item_penalty": given.get("item_penalty", PENALTY), "item_events": given.get("item_events", 0)}
            liked = interests.indices.bincount(minlength=len(items.bags)) > 0
            rows = _solved(items.bags, items.width, pad_rows(table, len(liked)), liked, settings["item_penalty"])
            tensors["predicted"] = normalize(bag_sums(rows, items.bags))
            tensors["counts"] = histories.indices.bincount(minlength=len(liked))
        if (users := context.user_features) is not None and queries is not None:
            settings |= {"user_penalty": given.get("user_penalty", PENALTY), "user_events": given.get("user_events", 0)}
            bags, active = _with_constant(users.bags.span(0, len(queries)), users.width), interests.lengths > 0
            tensors["user_table"] = _solved(bags, users.width + 1, queries, active, settings["user_penalty"])
        return cls(settings, **tensors)

    def items(self, own: Tensor) -> Tensor:
        """The part's `own` table, with features mixed in and rows for the cold items."""
        if self.predicted is None or self.counts is None:
            return own
        return _mixed(pad_rows(own, len(self.counts)), self.counts, self.predicted, self.settings["item_events"])

    def queries(self, own: Tensor, histories: Histories, is_cold: Tensor) -> Tensor:
        """The part's `own` queries know no features, and no item that `is_cold`."""
        cold = histories.where(is_cold[histories.indices])
        if self.predicted is not None and len(cold.indices):
            added = bag_sums(self.predicted, replace(cold, weights=torch.ones_like(cold.weights)))
            joint = normalize(own * (histories.lengths - cold.lengths)[:, None] + added)
            own = torch.where(cold.lengths[:, None] > 0, joint, own)
        if self.user_table is None or histories.features is None:
            return own
        predicted = bag_sums(self.user_table, _with_constant(histories.features, len(self.user_table) - 1))
        return _mixed(own, histories.lengths, normalize(predicted), self.settings["user_events"])


def _solved(bags: Bags, width: int, vectors: Tensor, learned: Tensor, penalty: float) -> Tensor:
    return Ridge(bags.where(learned[bags.owners]), width).solve(vectors, penalty, STEPS)


def _mixed(own: Tensor, counts: Tensor, predicted: Tensor, events: float) -> Tensor:
    if not events:
        return torch.where(counts[:, None] == 0, predicted, own)
    return normalize(own * counts[:, None] + events * predicted)


def _with_constant(bags: Bags, index: int) -> Bags:
    owners = (bags.lengths > 0).nonzero()[:, 0]
    weights = torch.full((len(owners),), CONSTANT, device=owners.device)
    return bags.joined(Bags.from_pairs(owners, torch.full_like(owners, index), len(bags), weights))
