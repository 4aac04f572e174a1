"""The rows that a search holds out, and how well lists find them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Scores, distinct_items, unreserved_rows
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.merging import build_histories, fit_scales
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.strengths import Feedback
from recsys_emb.validation import splits
from recsys_emb.validation.baskets import BasketQuestions
from recsys_emb.validation.metrics import PairSet, ndcg

HOLDOUT = 0.15
MIN_USERS = 50
K = 20
CANDIDATES_PER_SCORER = 40


@dataclass(frozen=True)
class ValidationSet:
    """The training rows, and for a sample of users the held-out items that their lists should find."""

    split: str
    train: EventLog
    users: Tensor
    relevant: Bags  # for each of `users`, as is `banned`
    banned: Bags
    allowed: Tensor  # by item
    baskets: EventLog | None = None  # if lists are made for these, and `users` are theirs and not those of `train`
    askers: np.ndarray | None = None  # by basket, the user whose session it is from

    @classmethod
    def for_users(cls, log: EventLog, held: np.ndarray, split: str, context: FitContext) -> Self | None:
        """None if too few users would have something to find."""
        rows = splits.relevant_rows(log, held, log.liked, context.repeats)
        owners, items = torch.from_numpy(log.users[rows]), torch.from_numpy(log.items[rows])
        relevant, train = Bags.from_pairs(owners, items, log.user_count), log.where(~held)
        return cls._sample(split, train, None, relevant, context)

    @classmethod
    def for_baskets(
        cls, log: EventLog, questions: BasketQuestions, train: EventLog, split: str, context: FitContext
    ) -> Self | None:
        """`questions` are of the rows of `log`. None if they are too few."""
        baskets = questions.as_log(log, train.end_time)
        relevant = Bags.singles(torch.from_numpy(log.items[questions.answers]))
        sample = cls._sample(split, train, baskets, relevant, context)
        return None if sample is None else replace(sample, askers=log.users[questions.answers])

    @classmethod
    def _sample(
        cls, split: str, train: EventLog, baskets: EventLog | None, relevant: Bags, context: FitContext
    ) -> Self | None:
        if len(relevant.indices) < MIN_USERS:
            return None
        histories = (
            build_histories(train, Feedback()) if baskets is None else _basket_histories(baskets, train, Feedback())
        )
        users = ((relevant.lengths > 0) & (histories.positives().lengths > 0)).nonzero()[:, 0]
        users = users[np.random.default_rng(context.seed).permutation(len(users))[: context.effort.users]]
        if len(users) < MIN_USERS:
            return None
        device, banned = context.device, histories.take(users).banned(context.repeats)
        allowed = unreserved_rows(train.item_count, device)
        return cls(split, train, users.to(device), relevant.take(users).to(device), banned.to(device), allowed, baskets)

    def basket_histories(self, feedback: Feedback) -> Histories:
        assert self.baskets is not None
        return _basket_histories(self.baskets, self.train, feedback).to(self.users.device)

    def keep_items(self, allowed: Tensor) -> Self:
        """Rank only the items in this mask, and so only for the users who have one of them to find."""
        relevant = self.relevant.where(allowed[self.relevant.indices])
        return replace(self, relevant=relevant, allowed=allowed).keep_users(relevant.lengths > 0)

    def keep_users(self, mask: Tensor) -> Self:
        kept = mask.nonzero()[:, 0]
        return replace(self, users=self.users[kept], relevant=self.relevant.take(kept), banned=self.banned.take(kept))

    def top(self, scores: Scores, k: int) -> Tensor:
        return scores.top(k, self.allowed, self.banned).items

    def hits(self, lists: Tensor) -> np.ndarray:
        """Which of a (users, positions) table of items are relevant."""
        return self._relevant_pairs.contains(np.arange(len(lists))[:, None], lists.cpu().numpy())

    def ndcg(self, scores: Scores) -> np.ndarray:
        """For each user, over the whole catalogue."""
        return ndcg(self.hits(self.top(scores, K)), self.relevant_counts, K)

    @property
    def relevant_counts(self) -> np.ndarray:
        return self.relevant.lengths.cpu().numpy()

    @cached_property
    def _relevant_pairs(self) -> PairSet:
        return PairSet(self.relevant.owners.cpu().numpy(), self.relevant.indices.cpu().numpy())


def _basket_histories(baskets: EventLog, train: EventLog, feedback: Feedback) -> Histories:
    return build_histories(baskets, fit_scales(train, feedback))


def hold_out(log: EventLog, split: str, context: FitContext) -> np.ndarray:
    """The mask of the rows that a search holds out."""
    held = splits.hold_out(log, split, HOLDOUT, context.repeats, context.seed)
    if split == "random":
        # Only about as many users as will be scored give up rows, so that the rest is more like the whole.
        gives_rows = np.random.default_rng([context.seed, 2]).permutation(log.user_count) < 2 * context.effort.users
        held &= gives_rows[log.users]
    return held


class CandidatePool:
    """Some candidates for each validation user. On these, a blend is scored in milliseconds."""

    def __init__(self, items: Tensor, histories: Histories, validation: ValidationSet, keeps_all: bool = False) -> None:
        """`items` are as `distinct_items` gives them. Unless it `keeps_all`, it is of the users who have a hit."""
        hits = validation.hits(items)
        # The others score zero under any blend. One stays, so that there is always someone to score.
        kept = np.union1d(np.flatnonzero(hits.any(1) | keeps_all), [0])
        users = torch.from_numpy(kept).to(items.device)
        self.histories, self.items, self.is_void = histories.take(users), items[users].clamp(min=0), items[users] < 0
        self._hits = torch.from_numpy(hits[kept]).to(items.device) & ~self.is_void
        self._relevant_counts = validation.relevant_counts[kept]
        # By (user, candidate), what it would add to their NDCG at the top of their list.
        at_top = ndcg(np.ones((len(kept), 1), bool), self._relevant_counts, K)
        self.gains = self._hits * torch.from_numpy(at_top).float().to(items.device)[:, None]

    @classmethod
    def of(cls, blends: Iterable[Blend], histories: Histories, validation: ValidationSet) -> Self:
        """The best of each of the `blends`."""
        tops = [validation.top(blend.scores(histories), CANDIDATES_PER_SCORER) for blend in blends]
        return cls(distinct_items(tops), histories, validation)

    def scores(self, component: BlendComponent) -> Tensor:
        """By (user, candidate), at a weight of 1. Cold items get that too if the component has a `cold_weight`."""
        return self.blend_scores([replace(component, weight=1.0, cold_weight=float(component.cold_weight > 0))])

    def blend_scores(self, components: Sequence[BlendComponent]) -> Tensor:
        return Blend(components).scores(self.histories).at(Bags.from_matrix(self.items)).view_as(self.items)

    def ndcg(self, scores: Tensor) -> np.ndarray:
        best = scores.masked_fill(self.is_void, -torch.inf).topk(min(K, scores.shape[1])).indices
        return ndcg(self._hits.gather(1, best).cpu().numpy(), self._relevant_counts, K)


@dataclass(frozen=True)
class ValidationSummary:
    """What a model keeps of its search."""

    split: str
    users: int
    trials: int
    k: int
    ndcg: Mapping[str, float]  # of each scorer alone, and of the `blend`
    gains: Mapping[str, float] = field(default_factory=dict)  # relative: of the `factors`, and of a ranker
    sampled_rows: int | None = None  # if the search was of a sample of the users
