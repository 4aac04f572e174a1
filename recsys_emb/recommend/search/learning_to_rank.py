"""Learning, on the held-out rows, the weights of a blend and the factors of its items and users."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recsys_emb.core.trainer import Trainer
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.reweighting import LEARNED, Reweighting, ShownHistories, unused_settings
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.search.validation import CandidatePool, K
from recsys_emb.recommend.statistics import ITEM_STATISTICS, USER_STATISTICS, Statistics

Components = dict[str, BlendComponent]  # by the scorer's name

STEPS, BATCH_USERS, LEARNING_RATE = 40, 256, 0.1
# Penalties, beside the sum of the users' losses: on the items' coefficients that all scorers share, on how far each
# scorer's differ from those, on the users' coefficients, and on the logs of the weights.
SHARED_PENALTY, OWN_PENALTY, USER_PENALTY, WEIGHT_PENALTY = 30.0, 7.5, 3.0, 0.15
FIRST_LINK = 2.0, 3.0  # the slope and the knee by which scores become logits. They are learned too
ROBUSTNESS = 0.25  # 0 would give the plain cross-entropy
USUAL_LOG_CHANCE = -3.0  # of a hit among its user's candidates


def list_losses(logits: Tensor, is_void: Tensor, gains: Tensor) -> Tensor:
    """By user, the generalised cross-entropy (Zhang and Sabuncu, 2018) of their hits among their candidates.

    Beside the plain one, it cares more for the hits that can reach the top, as NDCG does.
    """
    log_chances = logits.masked_fill(is_void, -1e4).log_softmax(-1)
    return (-(ROBUSTNESS * (log_chances - USUAL_LOG_CHANCE)).expm1() / ROBUSTNESS * gains).sum(-1)


def train(
    model: nn.Module, loss: Callable[..., Tensor], users: Tensor, steps: int, size: int, rate: float, seed: int
) -> None:
    """Take so many steps, each on a batch of the `users`."""

    def batches() -> Iterator[Tensor]:
        for _ in range(steps):
            yield users[torch.randperm(len(users))[:size].to(users.device)]

    Trainer(
        model,
        loss,
        dense_learning_rate=rate,
        weight_decay=0,
        average=True,
        seed=seed,
        device=users.device,
        progress=False,
        distributed=False,
    ).fit(batches, epochs=1)


class Learned(NamedTuple):
    components: Components
    shares: dict[str, float]  # of the scores at the top of the lists, what each scorer gives


def learn_blend(
    components: Components,
    pool: CandidatePool,
    statistics: Statistics,
    given: Mapping[str, Collection[str]],
    context: FitContext,
) -> Learned:
    """Learn weights that add up to 1, and each scorer's `LEARNED` settings but those that are `given` for it.

    It goes on from the settings that the components have, and from their weights if all have one.
    """
    model = _BlendModel(components, pool, statistics, given)
    users = torch.arange(len(pool.items), device=context.device)

    def loss(model: _BlendModel, batch: Tensor) -> Tensor:
        logits = model.logits(model.terms(batch).sum(0), pool.is_void[batch])
        return list_losses(logits, pool.is_void[batch], pool.gains[batch]).mean() + model.penalty() / len(users)

    is_new_blend = len(components) > 1 and not all(component.weight for component in components.values())
    train(model, loss, users, 2 * STEPS if is_new_blend else STEPS, BATCH_USERS, LEARNING_RATE, context.seed)
    with torch.no_grad():
        learned = {}
        for (name, component), weight, settings in zip(components.items(), *model.results(), strict=True):
            reweighting = Reweighting.fit(statistics, {**component.reweighting.settings, **settings}, component.scorer)
            learned[name] = replace(component, weight=weight, reweighting=reweighting)
        return Learned(learned, dict(zip(components, model.shares(users, pool.is_void).tolist(), strict=True)))


class _BlendModel(nn.Module):
    """A blend's scores for the pool, as a function of its weights and coefficients. The scorers' own stand still."""

    def __init__(
        self,
        components: Components,
        pool: CandidatePool,
        statistics: Statistics,
        given: Mapping[str, Collection[str]],
    ) -> None:
        super().__init__()
        parts = list(components.values())
        settings = [part.reweighting.settings for part in parts]
        self._periods = [each["trend_days"] or statistics.default_period for each in settings]
        # The users' factors are applied here, so they are left out of the scores.
        plain = [replace(part, reweighting=replace(part.reweighting, user_moments=None)) for part in parts]
        self._scores = torch.stack([pool.scores(part) for part in plain]).masked_fill(pool.is_void, 0)
        # Each row has a length of 1. What lies outside the pool is taken to keep its part of that.
        self._outside = 1 - self._scores.square().sum(2)
        self._users = ShownHistories(pool.histories).users(statistics.column("popularity"), statistics.user_moments)
        items, self._items = pool.items.unique(return_inverse=True)
        tables = {period: statistics.item_table(period) for period in self._periods}
        shares = statistics.totals / statistics.totals.sum().clamp(min=1e-30)
        self._table = torch.stack(
            [
                part.scorer.reweighting_power * (tables[period][items] - shares @ tables[period])
                for part, period in zip(parts, self._periods, strict=True)
            ]
        )

        fixed = [{*given.get(name, ()), *unused_settings(part.scorer)} for name, part in components.items()]
        is_free = torch.tensor([[name not in names for name in LEARNED] for names in fixed]).to(items.device)
        start = torch.tensor([[each[name] for name in LEARNED] for each in settings]).to(self._scores)
        sizes = [len(ITEM_STATISTICS), len(USER_STATISTICS)]
        self._is_free, self._is_free_by_user = is_free.split(sizes, 1)
        self._start, self._start_by_user = start.split(sizes, 1)
        shared = (self._start * self._is_free).sum(0) / self._is_free.sum(0).clamp(min=1)
        self.shared = nn.Parameter(shared)
        self.own = nn.Parameter((self._start - shared) * self._is_free)
        self.by_user = nn.Parameter(self._start_by_user.clone())
        weights = [part.weight for part in parts]
        self.log_weights = nn.Parameter(torch.tensor(weights if all(weights) else [1.0] * len(parts)).log().to(start))
        self.link = nn.Parameter(torch.tensor(FIRST_LINK).log().to(start))

    def terms(self, users: Tensor) -> Tensor:
        """By (scorer, user, candidate), what it adds to the blend's score."""
        factors = (self._table @ (self._coefficients() - self._start)[..., None])[..., 0].exp()
        scores, items = self._scores.index_select(1, users), self._items[users].flatten()
        scores = scores * factors.gather(1, items.expand(len(factors), -1)).view_as(scores)
        lengths = (self._outside[:, users] + (scores * scores).sum(2)).clamp(min=1e-6).sqrt()
        weights = (self.log_weights[:, None] + self._user_coefficients() @ self._users[users].T).softmax(0)
        return scores * (weights / lengths)[..., None]

    def logits(self, scores: Tensor, is_void: Tensor) -> Tensor:
        """Scores become logits on a scale that is linear near zero and logarithmic above, so that they keep a sign."""
        top = scores.masked_fill(is_void, 0).topk(min(K, scores.shape[1])).values.mean(1, keepdim=True)
        slope, knee = self.link.exp()
        return slope * (knee * scores / top.clamp(min=1e-6)).asinh()

    def penalty(self) -> Tensor:
        penalties = SHARED_PENALTY, OWN_PENALTY, USER_PENALTY, WEIGHT_PENALTY
        weights = self.shared, self.own, self.by_user, self.log_weights - self.log_weights.mean()
        return torch.stack([size * each.square().sum() for size, each in zip(penalties, weights, strict=True)]).sum()

    def results(self) -> tuple[list[float], list[dict[str, float | None]]]:
        """Each scorer's weight and settings, rounded so that a summary can show them."""
        weights = self.log_weights.softmax(0)
        by_user = self._user_coefficients()
        # What all scorers share of those changes no list, and would change the size of the scores.
        by_user = by_user - (weights @ by_user) * self._is_free_by_user.all(0)
        rows = torch.cat([self._coefficients(), by_user], 1).tolist()
        is_free = torch.cat([self._is_free, self._is_free_by_user], 1).tolist()
        return weights.tolist(), [
            {"trend_days": period}
            | {name: round(value, 2) + 0.0 for name, value, free in zip(LEARNED, row, flags, strict=True) if free}
            for period, row, flags in zip(self._periods, rows, is_free, strict=True)
        ]

    def shares(self, users: Tensor, is_void: Tensor) -> Tensor:
        terms = self.terms(users)
        best = terms.sum(0).masked_fill(is_void, -torch.inf).topk(min(K, terms.shape[2])).indices
        sizes = terms.gather(2, best.expand(len(terms), -1, -1)).abs().sum(2)
        return (sizes / sizes.sum(0).clamp(min=1e-30)).mean(1)

    def _coefficients(self) -> Tensor:
        own = self.own if len(self.own) > 1 else 0  # a scorer alone has nothing to differ from
        return torch.where(self._is_free, self.shared + own, self._start)

    def _user_coefficients(self) -> Tensor:
        return torch.where(self._is_free_by_user, self.by_user, self._start_by_user)
