"""Each validation user's best candidates, pooled from all parts. On these, a blend is judged in milliseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Scores
from recsys_emb.recommend.blend import Blend, BlendComponent
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.data import EventLog, Feedback, Histories
from recsys_emb.recommend.scorers import FitContext
from recsys_emb.validation import splits
from recsys_emb.validation.metrics import ndcg

HOLDOUT = 0.15
FEWEST_USERS = 50
K = 20
FROM_EACH_PART = 40


@dataclass(frozen=True)
class ValidationSet:
    split: str
    train: EventLog
    users: Tensor
    relevant: Bags  # for each of `users`, as is `banned`
    banned: Bags
    allowed: Tensor  # by item

    @classmethod
    def of(cls, log: EventLog, options: Options, context: FitContext) -> Self | None:
        """None if too few users would have something to find."""
        rated, repeats = log.ratings is not None, options.repeats
        split = splits.likeliest_split(log.users, log.times, rated, HOLDOUT, options.needs_order)
        held = _held_out(log, split, repeats, context)
        train = log.where(~held)
        seen, liked = (rows.histories(Feedback()).to(context.device) for rows in (train, log.where(held).likes()))
        banned = Bags.empty(len(seen), context.device) if repeats else seen
        relevant = liked.where(~torch.isin(_keys(liked, log.item_count), _keys(banned, log.item_count)))
        users = ((relevant.lengths > 0) & (seen.interests().lengths > 0)).nonzero()[:, 0]
        users = users[np.random.default_rng(context.seed).permutation(len(users))[: context.effort.users]]
        if len(users) < FEWEST_USERS:
            return None
        allowed = torch.arange(log.item_count, device=context.device) >= RESERVED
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


def _held_out(log: EventLog, split: str, repeats: bool, context: FitContext) -> np.ndarray:
    if split == "random":
        # Only about as many users as will be scored give up rows, so that the rest is more like the whole.
        giving = np.random.default_rng([context.seed, 2]).permutation(log.user_count) < 2 * context.effort.users
        return (
            splits.hold_out_random(log.users, HOLDOUT, context.seed, None if repeats else log.items) & giving[log.users]
        )
    times = np.arange(len(log)) if log.times is None else log.times
    if split == "date":
        return splits.hold_out_after(times, HOLDOUT)
    return splits.hold_out_latest(log.users, times, HOLDOUT, context.seed)


def _keys(bags: Bags, item_count: int) -> Tensor:
    return bags.owners * item_count + bags.indices


class CandidatePool:
    def __init__(
        self, components: Sequence[BlendComponent], histories: Histories, validation_set: ValidationSet
    ) -> None:
        tops = [validation_set.top(Blend([component]).scores(histories), FROM_EACH_PART) for component in components]
        items = torch.cat(tops, 1).sort().values
        hits = validation_set.hits(items)
        # Users with no hit score zero under any blend. One stays, so that there is always someone to score.
        users = torch.from_numpy(np.union1d(np.flatnonzero(hits.any(1)), [0])).to(items.device)
        items = items[users]
        self._histories = histories.take(users)
        self._items = Bags.from_matrix(items.clamp(min=0))
        self._void = (items < 0) | (items.diff(prepend=items[:, :1] - 1) == 0)  # empty, or a repeat
        self._hits = torch.from_numpy(hits).to(items.device)[users] & ~self._void
        self._relevant = validation_set.relevant.lengths[users].cpu().numpy()

    def scores(self, component: BlendComponent) -> Tensor:
        """(user, candidate), at a weight of 1, which a member that has a `cold_weight` gets for cold items too."""
        cold = float(component.cold_weight > 0)
        return (
            Blend([replace(component, weight=1.0, cold_weight=cold)])
            .scores(self._histories)
            .at(self._items)
            .view_as(self._void)
        )

    def ndcg(self, scores: Tensor) -> np.ndarray:
        best = scores.masked_fill(self._void, -torch.inf).topk(min(K, scores.shape[1])).indices
        return ndcg(self._hits.gather(1, best).cpu().numpy(), self._relevant, K)


@dataclass(frozen=True)
class ValidationSummary:
    """NDCG at `k` on the held-out rows, for each part alone and for the `blend`."""

    split: str
    users: int
    trials: int
    k: int
    ndcg: Mapping[str, float]
