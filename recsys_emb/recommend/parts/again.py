"""The user's own history, for data in which people come back to the same items."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Ladders, Part, Settings
from recsys_emb.recommend.parts.job import Job
from recsys_emb.recommend.parts.sparse import ItemToItemPart

PRIOR_USERS = 5  # an item with fewer is taken to be repeated much as any other is


class Again(ItemToItemPart):
    """An item's only neighbour is itself.

    Its score is the user's number of rows with it to the `count_power`, times its rows per user over all users
    to the `habit_power`: coffee is bought again, and a kettle is not.
    """

    name = "again"
    discovers = False

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        return {"count_power": 1.0, "habit_power": 0.25}

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        items, returned = histories.indices, (histories.counts > 1).double()
        usual = (returned.sum() + 1) / (len(items) + 1)
        habit = (items.bincount(returned, job.item_count) / usual + PRIOR_USERS) / (
            items.bincount(minlength=job.item_count) + PRIOR_USERS
        )
        table = Bags.singles(torch.arange(job.item_count, device=job.device))
        return {
            "offsets": table.offsets,
            "indices": table.indices,
            "weights": habit.float() ** settings["habit_power"],
        }

    def queries(self, histories: Histories) -> Bags:
        return replace(histories, weights=histories.weights * histories.counts ** self.settings["count_power"])

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        return {"count_power": (0.0, 0.25, 0.5, 1.0, 1.5), "habit_power": (0.0, 0.25, 0.5, 1.0, 2.0)}
