"""The same list for everyone."""

from collections.abc import Mapping

from torch import Tensor

from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.base import DensePart, Job, Settings


class Popular(DensePart):
    """One column, each item's total strength, against a constant query."""

    name = "popular"

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job) -> Mapping[str, Tensor]:
        return {"table": histories.indices.bincount(histories.weights.double(), job.item_count).float()[:, None]}

    def queries(self, histories: Histories) -> Tensor:
        return self.table.new_ones(len(histories), 1)
