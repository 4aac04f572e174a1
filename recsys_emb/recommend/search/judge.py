"""Held-out rows, and how well a member's lists find them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Scores
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job
from recsys_emb.validation import splits
from recsys_emb.validation.metrics import ndcg

HOLDOUT = 0.15
FEWEST_USERS = 50
K = 20


@dataclass(frozen=True)
class Judge:
    split: str
    train: EventLog
    users: Tensor
    relevant: Bags  # for each of `users`, as is `banned`
    banned: Bags
    allowed: Tensor  # by item

    @classmethod
    def of(cls, log: EventLog, options: Options, job: Job) -> Self | None:
        """None if too few users would have something to find."""
        rated, repeats = log.ratings is not None, options.repeats
        split = splits.likeliest_split(log.users, log.times, rated, HOLDOUT, options.needs_order)
        held = _held_out(log, split, repeats, job)
        train = log.where(~held)
        seen, liked = (rows.histories(Feedback()).to(job.device) for rows in (train, log.where(held).likes()))
        banned = Bags.empty(len(seen), job.device) if repeats else seen
        relevant = liked.where(~torch.isin(_keys(liked, log.item_count), _keys(banned, log.item_count)))
        users = ((relevant.lengths > 0) & (seen.interests().lengths > 0)).nonzero()[:, 0]
        users = users[np.random.default_rng(job.seed).permutation(len(users))[: job.effort.users]]
        if len(users) < FEWEST_USERS:
            return None
        allowed = torch.arange(log.item_count, device=job.device) >= RESERVED
        return cls(split, train, users, relevant.take(users), banned.take(users), allowed)

    def among(self, allowed: Tensor) -> Self:
        """Judging only these items, and so only the users who have one of them to find."""
        relevant = self.relevant.where(allowed[self.relevant.indices])
        return replace(self, relevant=relevant, allowed=allowed).of_users(relevant.lengths > 0)

    def of_users(self, chosen: Tensor) -> Self:
        places = chosen.nonzero()[:, 0]
        return replace(
            self, users=self.users[places], relevant=self.relevant.take(places), banned=self.banned.take(places)
        )

    def top(self, scores: Scores, k: int) -> Tensor:
        return scores.top(k, self.allowed, self.banned).items

    def hits(self, items: Tensor) -> np.ndarray:
        """Which of a (users, places) table of items are relevant. An empty place, -1, is not."""
        keys = torch.arange(len(items), device=items.device)[:, None] * len(self.allowed) + items.clamp(min=0)
        return (self._wanted[torch.searchsorted(self._wanted[:-1], keys)] == keys).cpu().numpy()

    def ndcg(self, scores: Scores) -> np.ndarray:
        """For each user, over the whole catalogue."""
        return ndcg(self.hits(self.top(scores, K)), self.relevant.lengths.cpu().numpy(), K)

    @cached_property
    def _wanted(self) -> Tensor:
        return _keys(self.relevant, len(self.allowed)).sort().values


def _held_out(log: EventLog, split: str, repeats: bool, job: Job) -> np.ndarray:
    if split == "random":
        # Only about as many users as will be scored give up rows, so that the rest is more like the whole.
        giving = np.random.default_rng([job.seed, 2]).permutation(log.user_count) < 2 * job.effort.users
        return splits.hold_out_random(log.users, HOLDOUT, job.seed, None if repeats else log.items) & giving[log.users]
    times = np.arange(len(log)) if log.times is None else log.times
    if split == "date":
        return splits.hold_out_after(times, HOLDOUT)
    return splits.hold_out_latest(log.users, times, HOLDOUT, job.seed)


def _keys(bags: Bags, item_count: int) -> Tensor:
    return bags.owners * item_count + bags.indices
