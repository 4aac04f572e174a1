"""The same list for everyone."""

from collections.abc import Mapping

from torch import Tensor

from recsys_emb.recommend import recency
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import DensePart, Ladders, Part, Settings
from recsys_emb.recommend.parts.job import Job


class Popular(DensePart):
    """One column, each item's total strength, against a constant query."""

    name = "popular"
    personal = discovers = False

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        return {"table": histories.indices.bincount(histories.weights.double(), job.item_count).float()[:, None]}

    def queries(self, histories: Histories) -> Tensor:
        return self.table.new_ones(len(histories), 1)


class Recent(Popular):
    """Popularity in which an event's strength halves every `half_life_days`."""

    name = "recent"

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        return {"half_life_days": recency.half_lives(histories)[recency.USUAL]}

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        return {"table": recency.recent_popularity(histories, settings["half_life_days"], job.item_count)[:, None]}

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        return {"half_life_days": recency.half_lives(histories)}
