"""Items that share features with those in the history."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.base import Job, Part, Settings, SparsePart, strongest

PENALTY = 1.5


class SharedFeatures(SparsePart):
    """Ridge regression of a history on the items' features, as if no two features went together.

    So a feature counts by the share of its items that the user has. This part knows each rare feature exactly,
    where the towers know how features go together.
    """

    name = "features"
    knows_cold = True

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        return {"penalty": PENALTY, "strongest": 2000}

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        assert job.item_features is not None
        bags = job.item_features.sparse
        energies = bags.indices.bincount(bags.weights.square()).float()
        return vars(replace(bags, weights=bags.weights * (energies[bags.indices] + settings["penalty"]).rsqrt()))

    @cached_property
    def table(self) -> Bags:
        return self._by_item.transpose(len(self._by_item.indices.bincount(minlength=1)))

    def queries(self, histories: Histories) -> Bags:
        return strongest(histories, self._by_item, len(self.table), self.settings["strongest"])

    @property
    def item_count(self) -> int:
        return len(self._by_item)

    @cached_property
    def _by_item(self) -> Bags:
        return Bags(**self.tensors)
