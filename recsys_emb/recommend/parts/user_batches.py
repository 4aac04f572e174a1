"""What a two-tower model is trained on: half of a history, the other half, and sampled rivals."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.base import Change, Job, Settings
from recsys_emb.recommend.parts.rivals import Rivals


class UserBatch(NamedTuple):
    shown: Bags
    hidden: Bags
    hidden_corrections: Tensor  # added to scores, to undo the uneven drawing of negatives
    negatives: Tensor
    negative_corrections: Tensor
    own: tuple[Tensor, Tensor]  # (user, negative) where the negative is in that user's history


class UserBatches:
    """Batches of users, not of rows: all of a user's hidden items share one query and one set of negatives.

    After a `change`, an epoch takes only a `share` of the users, and first those whom it concerns.
    """

    def __init__(
        self,
        histories: Histories,
        settings: Settings,
        job: Job,
        seed: int,
        change: Change | None = None,
        share: float = 1,
    ) -> None:
        self.bags = Bags(histories.offsets, histories.indices, histories.weights)
        self.users = (histories.lengths > 1).nonzero()[:, 0]
        self.settings, self.change, self.share = settings, change, share
        self.generator = torch.Generator(job.device).manual_seed(seed)
        self.rivals = Rivals(histories.indices, job)
        self.places = torch.full((job.item_count,), -1, device=job.device)  # of each item among a step's negatives

    def __iter__(self) -> Iterator[UserBatch]:
        for users in self._shuffled().split(self.settings["batch_users"]):
            bags = self.bags.take(users)
            hide = self._uniform(len(bags.indices)) < 0.5
            hidden = bags.where(hide)
            negatives, corrections = self.rivals.drawn(self._uniform(self.settings["negatives"]))
            self.places[negatives] = torch.arange(len(negatives), device=negatives.device)
            own = replace(bags, indices=self.places[bags.indices])
            own = own.where(own.indices >= 0)
            self.places[negatives] = -1
            yield UserBatch(
                bags.where(~hide),
                hidden,
                self.rivals.corrections[hidden.indices],
                negatives,
                corrections,
                (own.owners, own.indices),
            )

    def _shuffled(self) -> Tensor:
        users = self.users[self._uniform(len(self.users)).argsort()]
        if self.change is None:
            return users
        places = (~torch.isin(users, self.change.users)).int().argsort(stable=True)
        return users[places[: math.ceil(self.share * len(users))].sort().values]

    def _uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.generator, dtype=torch.float64, device=self.generator.device)
