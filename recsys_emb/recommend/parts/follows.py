"""What people take next, by counting."""

from collections.abc import Mapping
from dataclasses import replace

from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Ladders, Part, Settings
from recsys_emb.recommend.parts.job import Job
from recsys_emb.recommend.parts.sparse import ItemToItemPart
from recsys_emb.recommend.parts.transitions import transitions

POWERS = 0.5, 0.12  # of the popularity of the earlier and the later item; emphasis tunes them from there


class Follows(ItemToItemPart):
    """The nth latest item of a history votes for its `transitions`, divided by n to the `recency_power`."""

    name = "follows"
    peaked = True
    ignores = frozenset({"fade_visits"})  # it fades by place, which also tells apart the rows of one time

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        return {"recency_power": 1.0, "window": 8, "reverse": 0.4}

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        if start is not None and start.changes(settings) == {"recency_power"}:
            return start.tensors
        table = transitions(histories.in_order(), job.item_count, settings["window"], settings["reverse"], POWERS)
        return {**vars(table), "indices": table.indices.int()}

    def queries(self, histories: Histories) -> Bags:
        return replace(
            histories, weights=histories.weights * (histories.distance_from_end + 1) ** -self.settings["recency_power"]
        )

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        return {"recency_power": (0.3, 0.6, 1.0, 1.5, 2.5, 4.0), "window": (20, 8, 3, 1), "reverse": (1.0, 0.4, 0.0)}

    def work(self, histories: Histories, change: Settings) -> float:
        if set(change) == {"recency_power"}:
            return super().work(histories, change)
        return 4000 * {**self.settings, **change}["window"] * float(histories.counts.sum())
