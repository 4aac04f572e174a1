"""Scorers that only count: what is popular, what is popular lately, and what the user has had before."""

from dataclasses import replace

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import DenseScorer, ItemToItemScorer, Scorer, SearchSpace, Settings, Tensors
from recsys_emb.recommend.scorers.context import FitContext

PRIOR_USERS = 5  # an item with fewer is taken to be repeated much as any other is


class Popular(DenseScorer):
    """One column, each item's total strength, against a constant query."""

    name = "popular"
    description = "the most popular items"
    is_method = True
    personal = False
    discovers = False

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        return {"table": histories.popularity(context.item_count, settings.get("half_life_days"))[:, None]}

    def queries(self, histories: Histories) -> Tensor:
        return self.table.new_ones(len(histories), 1)


class RecentlyPopular(Popular):
    """Popularity in which an event's strength halves every `half_life_days`."""

    name = "recent"
    description = "recently popular items"
    is_method = False

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return histories.is_timed

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"half_life_days": histories.default_half_life()}

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"half_life_days": histories.half_lives()}


class RepeatPurchase(ItemToItemScorer):
    """The user's own items: an item's only neighbour is itself.

    Its score is the user's number of rows with it to the `count_power`, times its relative repeat rate over all users
    to the `habit_power`: coffee is bought again, and a kettle is not.
    """

    name = "again"
    description = "the user's own past items"
    discovers = False

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return context.repeats

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"count_power": 1.0, "habit_power": 0.25}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        items, is_repeated = histories.indices, (histories.counts > 1).double()
        overall_rate = (is_repeated.sum() + 1) / (len(items) + 1)
        repeaters = items.bincount(is_repeated, context.item_count)
        users = items.bincount(minlength=context.item_count)
        relative_rates = (repeaters / overall_rate + PRIOR_USERS) / (users + PRIOR_USERS)
        diagonal = Bags.singles(torch.arange(context.item_count, device=context.device))
        return vars(replace(diagonal, weights=relative_rates.float() ** settings["habit_power"]))

    def queries(self, histories: Histories) -> Bags:
        return replace(histories, weights=histories.weights * histories.counts ** self.settings["count_power"])

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"count_power": (0.0, 0.25, 0.5, 1.0, 1.5), "habit_power": (0.0, 0.25, 0.5, 1.0, 2.0)}
