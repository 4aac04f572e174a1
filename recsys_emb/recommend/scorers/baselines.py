"""The user's own history, for data in which people come back to the same items."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.data import USUAL, Histories, half_lives, recent_popularity
from recsys_emb.recommend.scorers.base import DenseScorer, ItemToItemScorer, Scorer, SearchSpace, Settings
from recsys_emb.recommend.scorers.context import FitContext

PRIOR_USERS = 5  # an item with fewer is taken to be repeated much as any other is


class Popular(DenseScorer):
    """One column, each item's total strength, against a constant query."""

    name = "popular"
    personal = discovers = False

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        return {"table": histories.indices.bincount(histories.weights.double(), context.item_count).float()[:, None]}

    def queries(self, histories: Histories) -> Tensor:
        return self.table.new_ones(len(histories), 1)


class Recent(Popular):
    """Popularity in which an event's strength halves every `half_life_days`."""

    name = "recent"

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"half_life_days": half_lives(histories)[USUAL]}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        return {"table": recent_popularity(histories, settings["half_life_days"], context.item_count)[:, None]}

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"half_life_days": half_lives(histories)}


class RepeatPurchase(ItemToItemScorer):
    """An item's only neighbour is itself.

    Its score is the user's number of rows with it to the `count_power`, times its rows per user over all users
    to the `habit_power`: coffee is bought again, and a kettle is not.
    """

    name = "again"
    discovers = False

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"count_power": 1.0, "habit_power": 0.25}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        items, returned = histories.indices, (histories.counts > 1).double()
        usual = (returned.sum() + 1) / (len(items) + 1)
        habit = (items.bincount(returned, context.item_count) / usual + PRIOR_USERS) / (
            items.bincount(minlength=context.item_count) + PRIOR_USERS
        )
        table = Bags.singles(torch.arange(context.item_count, device=context.device))
        return {
            "offsets": table.offsets,
            "indices": table.indices,
            "weights": habit.float() ** settings["habit_power"],
        }

    def queries(self, histories: Histories) -> Bags:
        return replace(histories, weights=histories.weights * histories.counts ** self.settings["count_power"])

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"count_power": (0.0, 0.25, 0.5, 1.0, 1.5), "habit_power": (0.0, 0.25, 0.5, 1.0, 2.0)}
