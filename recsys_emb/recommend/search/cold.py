"""Whole items and whole users are held out, since ordinary validation rows hold few that are cold."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job
from recsys_emb.recommend.parts.base import Settings
from recsys_emb.recommend.search.judge import K
from recsys_emb.recommend.search.setup import FEWEST_USERS, PENALTIES, SHARED, Setup, Team
from recsys_emb.recommend.search.shortlist import Shortlist
from recsys_emb.recommend.search.weighing import resampled_winners, weigh
from recsys_emb.validation.metrics import ndcg

HELD_ITEMS, HELD_USERS = 0.2, 0.3
LEVELS = 2.0 ** np.arange(-5, 5, 1 / 8)
USUAL_LEVEL = 0.7  # where there is too little data to tell


class ColdItems:
    """Real cold items compete with the held-out ones and are never right, so dead stock lowers the level."""

    def __init__(self, ordinary: Setup) -> None:
        train, random = ordinary.judge.train, np.random.default_rng([ordinary.job.seed, 3])
        held = random.random(train.item_count) < HELD_ITEMS
        self._all = ordinary.varied(replace(ordinary.judge, train=train.where(~held[train.items])))
        assert self._all.job.cold is not None and ordinary.job.item_features is not None
        self._informative = ordinary.job.item_features.informative
        self._cold: Tensor = self._all.job.cold
        self._apart = self._all.varied(self._all.judge.among(self._cold & ordinary.judge.allowed))
        self._enough = len(self._apart.judge.users) >= FEWEST_USERS

    def penalty(self, team: Team) -> Settings:
        return (
            self._apart.climbed(self._apart.adapted(self._evenly(team)), "item_penalty", PENALTIES)
            if self._enough
            else {}
        )

    def weighed(self, team: Team) -> Team:
        """With cold weights: their shares rank cold items among themselves, and their level against warm ones."""
        if not self._enough:
            return _with_cold_weights(team, usual_cold_weights(self._all.options, self._all.job))
        adapted = self._all.adapted(team)
        shares = _shares(self._evenly(adapted), self._apart)
        level = self._level(_with_cold_weights(adapted, shares)) if self._informative else float(LEVELS[0])
        return _with_cold_weights(team, {name: level * share for name, share in shares.items()})

    def _evenly(self, team: Team) -> Team:
        names = (name for name in (self._all.towers, SHARED) if name in team)
        return {name: replace(team[name], weight=1.0, cold_weight=1.0) for name in names}

    def _level(self, team: Team) -> float:
        judge, scores = self._all.judge, Blend(list(team.values())).scores(self._all.asked)
        warm, cold = (scores.top(K, judge.allowed & chosen, judge.banned) for chosen in (~self._cold, self._cold))
        items, relevant = torch.cat([warm.items, cold.items], 1), judge.relevant.lengths.cpu().numpy()
        hits = judge.hits(items)

        def quality(level: float) -> np.ndarray:
            order = torch.cat([warm.scores, level * cold.scores], 1).argsort(dim=1, descending=True, stable=True)
            return ndcg(np.take_along_axis(hits, order[:, :K].cpu().numpy(), 1), relevant, K)

        # A tie goes to the higher level, so that cold items stay near the lists that they miss.
        levels, lowest = LEVELS[::-1], quality(LEVELS[0])
        best = resampled_winners(np.stack([quality(level) - lowest for level in levels]), self._all.job.seed)
        return float(np.median(levels[best]))


def for_cold_users(ordinary: Setup, team: Team, fallback: Member | None) -> tuple[Settings, float]:
    """The penalty on users' features, and the weight of the `fallback` part beside them."""
    judge = ordinary.judge
    held = torch.arange(len(judge.users), device=judge.users.device) < HELD_USERS * len(judge.users)
    train = judge.train.where(~np.isin(judge.train.users, judge.users[held].cpu().numpy()))
    setup = ordinary.varied(replace(judge.of_users(held), train=train), strangers=True)
    alone = setup.adapted({setup.towers: replace(team[setup.towers], weight=None, cold_weight=0)})
    change = setup.climbed(alone, "user_penalty", (400.0, 100.0, *PENALTIES)[::-1])
    if fallback is None:
        return change, 0.0
    both = setup.adapted({**alone, "fallback": replace(fallback, weight=None)}, change)
    return change, _shares(both, setup)["fallback"]


def usual_cold_weights(options: Options, job: Job) -> dict[str, float]:
    """For each part that is to know features."""
    if job.item_features is None:
        return {options.towers: 0.0}
    names = [options.towers] + [SHARED] * (options.method == "auto" and len(job.item_features.sparse.indices) > 0)
    return dict.fromkeys(names, (USUAL_LEVEL if job.item_features.informative else float(LEVELS[0])) / len(names))


def _shares(team: Team, setup: Setup) -> dict[str, float]:
    shortlist = Shortlist(list(team.values()), setup.asked, setup.judge)
    return weigh({name: shortlist.scores(member) for name, member in team.items()}, shortlist, setup.job.seed)


def _with_cold_weights(team: Team, weights: dict[str, float]) -> Team:
    return {name: replace(member, cold_weight=weights.get(name, 0)) for name, member in team.items()}
