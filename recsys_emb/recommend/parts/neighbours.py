"""Items that occur in the same histories."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags, running_total
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.base import Job, Settings, SparsePart
from recsys_emb.recommend.ranking import Scores, SparseTerm


class Neighbours(SparsePart):
    """Co-occurrence, scaled down by the length of each history and the popularity of both items.

    `penalty` is added to each popularity, so that one chance meeting of two rare items counts for little.
    """

    name = "neighbours"
    public_settings: ClassVar = {"penalty": checks.positive_number}

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        return {
            "penalty": 5.0,
            "neighbours": 300,
            "user_power": 0.5,
            "source_power": 0.6,
            "target_power": 0.3,
        }

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job) -> Mapping[str, Tensor]:
        items, weights = histories.indices, histories.weights
        popularity = items.bincount(weights, job.item_count).float() + settings["penalty"]
        by_user = histories.lengths[histories.owners].float() ** -settings["user_power"]
        sources = replace(histories, weights=weights * by_user * popularity[items] ** -settings["source_power"])
        targets = replace(histories, weights=weights * popularity[items] ** -settings["target_power"])
        together = Scores(job.item_count, sparse=[SparseTerm(sources.transpose(job.item_count), targets)])
        every = torch.arange(job.item_count, device=job.device)
        best = together.top(settings["neighbours"], every >= 0, Bags.singles(every), floor=0)
        kept = best.items >= 0
        offsets = running_total(kept.sum(1))
        return {"offsets": offsets, "indices": best.items[kept].int(), "weights": best.scores[kept]}
