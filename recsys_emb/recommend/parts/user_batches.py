"""What a two-tower model is trained on: half of a history, the other half, and sampled rivals."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Settings
from recsys_emb.recommend.parts.job import Change, Job
from recsys_emb.recommend.parts.rivals import Rivals


class UserBatch(NamedTuple):
    shown: Bags
    hidden: Bags
    hidden_corrections: Tensor  # added to scores, to undo the uneven drawing of negatives
    negatives: Tensor
    negative_corrections: Tensor
    own: Tensor  # the cells of (user, negative), in flat order, where the negative is in that user's history


class UserBatches:
    """Batches of users, not of rows: all of a user's hidden items share one query and one set of negatives.

    After a `change`, an epoch takes only a `share` of the users, and first those whom it concerns.
    """

    def __init__(
        self, histories: Histories, settings: Settings, job: Job, change: Change | None = None, share: float = 1
    ) -> None:
        self.bags = Bags(histories.offsets, histories.indices, histories.weights)
        self.users = (histories.lengths > 1).nonzero()[:, 0]
        self.settings, self.change, self.share = settings, change, share
        self.size = job.crew.share_of(settings["batch_users"])
        self.rivals = Rivals(histories.indices, job)
        self.places = torch.full((job.item_count,), -1, device=job.device)  # of each item among a step's negatives

    @property
    def is_empty(self) -> bool:
        return not len(self.users)

    @property
    def contents(self) -> Iterable[Tensor]:
        return vars(self.bags).values()

    def __iter__(self) -> Iterator[Callable[[], UserBatch]]:
        """It draws on torch's global generator, which the Trainer seeds."""
        batches = zip(self._shuffled().split(self.size), self.rivals.seeds(), strict=False)
        return (partial(self._batch, users, seed) for users, seed in batches)

    def _batch(self, users: Tensor, seed: int) -> UserBatch:
        bags = self.bags.take(users)
        hide = torch.rand_like(bags.weights) < 0.5
        hidden = bags.where(hide)
        negatives, corrections = self.rivals.drawn(self.settings["negatives"], seed)
        self.places[negatives] = torch.arange(len(negatives), device=negatives.device)
        places = self.places[bags.indices]
        self.places.index_fill_(0, negatives, -1)
        own = (bags.owners * len(negatives) + places)[places >= 0]
        return UserBatch(
            bags.where(~hide), hidden, self.rivals.corrections[hidden.indices], negatives, corrections, own
        )

    def _shuffled(self) -> Tensor:
        users = self.users[torch.randperm(len(self.users)).to(self.users.device)]  # alike on any rank's device
        if self.change is None:
            return users
        places = (~torch.isin(users, self.change.users)).int().argsort(stable=True)
        return users[places[: math.ceil(self.share * len(users))].sort().values]
