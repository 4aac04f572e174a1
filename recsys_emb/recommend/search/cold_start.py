"""Adding features to a model that was chosen without them, so that they help it or leave it as it was."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.blend import Blend, BlendComponent
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.data import Feedback, Histories
from recsys_emb.recommend.reweighting import Reweighting
from recsys_emb.recommend.scorers import SCORERS, FitContext
from recsys_emb.recommend.scorers.base import Settings
from recsys_emb.recommend.scorers.content import PENALTY
from recsys_emb.recommend.search.blend_weights import blended, resampled_winners, weigh
from recsys_emb.recommend.search.tuner import Trial, Tuner, coordinate_search, is_significant
from recsys_emb.recommend.search.validation import CandidatePool, K, ValidationSet
from recsys_emb.validation.metrics import ndcg

SHARED = "features"  # the other part that knows features is `Options.towers`
PENALTIES = (24.0, 6.0, PENALTY, 0.4, 0.1)
FEWEST_USERS = 10  # to tune anything on
Team = dict[str, BlendComponent]
HELD_ITEMS, HELD_USERS = 0.2, 0.3
LEVELS = 2.0 ** np.arange(-5, 5, 1 / 8)
USUAL_LEVEL = 0.7  # where there is too little data to tell
EVENTS = (0, 1, 3, 10, 30)


class Setup:
    """Items that have no training rows are cold here. With `strangers`, users are asked about without their history."""

    def __init__(
        self,
        validation_set: ValidationSet,
        options: Options,
        context: FitContext,
        feedback: Feedback,
        strangers: bool = False,
    ) -> None:
        if context.cold is not None:
            counts = torch.from_numpy(np.bincount(validation_set.train.items, minlength=len(context.cold)))
            context = replace(context, cold=(counts == 0).to(context.device))
        self.validation_set, self.options, self.context, self.feedback = validation_set, options, context, feedback
        self.tuner, self.towers = Tuner(validation_set, options, context), options.towers
        asked = self.tuner.asked(feedback)
        self.asked: Histories = asked.where(asked.indices < 0) if strangers else asked

    def varied(self, validation_set: ValidationSet, strangers: bool = False) -> "Setup":
        return Setup(validation_set, self.options, self.context, self.feedback, strangers)

    def adapted(self, team: Team, change: Settings | None = None) -> Team:
        """With emphasis and features learned from these rows, under a `change` of the towers' settings."""
        return {name: self._adapted(component, change or {}) for name, component in team.items()}

    def remixed(self, team: Team, change: Settings) -> Team:
        """With a change to the towers that needs no fit."""
        component = team[self.towers]
        assert component.towers is not None
        towers = replace(component.towers, settings={**component.towers.settings, **change})
        return team | {self.towers: replace(component, towers=towers)}

    def ndcg(self, team: Team) -> np.ndarray:
        return self.validation_set.ndcg(Blend(list(team.values())).scores(self.asked))

    def climbed(self, team: Team, name: str, ladder: Sequence[float]) -> Settings:
        """The best rung for one setting of the towers. `team` is `adapted` already."""

        def attempt(_: Trial, change: Settings) -> Trial:
            changed = self.adapted(team, change) if name.endswith("penalty") else self.remixed(team, change)
            return Trial(changed[self.towers], self.feedback, {}, self.ndcg(changed))

        best = coordinate_search(
            Trial(team[self.towers], self.feedback, {}, self.ndcg(team)), lambda _: {name: ladder}, attempt
        )
        return {name: best.settings[name]}

    def _adapted(self, component: BlendComponent, change: Settings) -> BlendComponent:
        histories, scorer = self.tuner.train(self.feedback), component.scorer
        if scorer.name == SHARED and "item_penalty" in change:
            scorer = SCORERS[SHARED].fit(histories, {"penalty": change["item_penalty"]}, self.context)
        reweighting = Reweighting.fit(histories, component.reweighting.settings, scorer, self.context.cold)
        component = replace(component, scorer=scorer, reweighting=reweighting)
        if scorer.name != self.towers:
            return component
        return component.with_towers(
            histories, {**(component.towers.settings if component.towers else {}), **change}, self.context
        )


class ColdItems:
    """Real cold items compete with the held-out ones and are never right, so dead stock lowers the level."""

    def __init__(self, ordinary: Setup) -> None:
        train, random = ordinary.validation_set.train, np.random.default_rng([ordinary.context.seed, 3])
        held = random.random(train.item_count) < HELD_ITEMS
        self._all = ordinary.varied(replace(ordinary.validation_set, train=train.where(~held[train.items])))
        assert self._all.context.cold is not None and ordinary.context.item_features is not None
        self._informative = ordinary.context.item_features.informative
        self._cold: Tensor = self._all.context.cold
        self._apart = self._all.varied(self._all.validation_set.among(self._cold & ordinary.validation_set.allowed))
        self._enough = len(self._apart.validation_set.users) >= FEWEST_USERS

    def penalty(self, team: Team) -> Settings:
        return (
            self._apart.climbed(self._apart.adapted(self._evenly(team)), "item_penalty", PENALTIES)
            if self._enough
            else {}
        )

    def weighed(self, team: Team) -> Team:
        """With cold weights: their shares rank cold items among themselves, and their level against warm ones."""
        if not self._enough:
            return _with_cold_weights(team, usual_cold_weights(self._all.options, self._all.context))
        adapted = self._all.adapted(team)
        shares = _shares(self._evenly(adapted), self._apart)
        level = self._level(_with_cold_weights(adapted, shares)) if self._informative else float(LEVELS[0])
        return _with_cold_weights(team, {name: level * share for name, share in shares.items()})

    def _evenly(self, team: Team) -> Team:
        names = (name for name in (self._all.towers, SHARED) if name in team)
        return {name: replace(team[name], weight=1.0, cold_weight=1.0) for name in names}

    def _level(self, team: Team) -> float:
        validation_set, scores = self._all.validation_set, Blend(list(team.values())).scores(self._all.asked)
        warm, cold = (
            scores.top(K, validation_set.allowed & chosen, validation_set.banned)
            for chosen in (~self._cold, self._cold)
        )
        items, relevant = torch.cat([warm.items, cold.items], 1), validation_set.relevant.lengths.cpu().numpy()
        hits = validation_set.hits(items)

        def quality(level: float) -> np.ndarray:
            order = torch.cat([warm.scores, level * cold.scores], 1).argsort(dim=1, descending=True, stable=True)
            return ndcg(np.take_along_axis(hits, order[:, :K].cpu().numpy(), 1), relevant, K)

        # A tie goes to the higher level, so that cold items stay near the lists that they miss.
        levels, lowest = LEVELS[::-1], quality(LEVELS[0])
        best = resampled_winners(np.stack([quality(level) - lowest for level in levels]), self._all.context.seed)
        return float(np.median(levels[best]))


def for_cold_users(ordinary: Setup, team: Team, fallback: BlendComponent | None) -> tuple[Settings, float]:
    """The penalty on users' features, and the weight of the `fallback` part beside them."""
    validation_set = ordinary.validation_set
    held = torch.arange(len(validation_set.users), device=validation_set.users.device) < HELD_USERS * len(
        validation_set.users
    )
    train = validation_set.train.where(~np.isin(validation_set.train.users, validation_set.users[held].cpu().numpy()))
    setup = ordinary.varied(replace(validation_set.of_users(held), train=train), strangers=True)
    alone = setup.adapted({setup.towers: replace(team[setup.towers], weight=None, cold_weight=0)})
    change = setup.climbed(alone, "user_penalty", (400.0, 100.0, *PENALTIES)[::-1])
    if fallback is None:
        return change, 0.0
    both = setup.adapted({**alone, "fallback": replace(fallback, weight=None)}, change)
    return change, _shares(both, setup)["fallback"]


def usual_cold_weights(options: Options, context: FitContext) -> dict[str, float]:
    """For each part that is to know features."""
    if context.item_features is None:
        return {options.towers: 0.0}
    names = [options.towers] + [SHARED] * (options.method == "auto" and len(context.item_features.sparse.indices) > 0)
    return dict.fromkeys(names, (USUAL_LEVEL if context.item_features.informative else float(LEVELS[0])) / len(names))


def _shares(team: Team, setup: Setup) -> dict[str, float]:
    pool = CandidatePool(list(team.values()), setup.asked, setup.validation_set)
    return weigh({name: pool.scores(component) for name, component in team.items()}, pool, setup.context.seed)


def _with_cold_weights(team: Team, weights: dict[str, float]) -> Team:
    return {name: replace(component, cold_weight=weights.get(name, 0)) for name, component in team.items()}


class Described(NamedTuple):
    trials: dict[str, Trial]
    components: Team
    tuner: Tuner
    fallback_weight: float


def described(
    trials: Mapping[str, Trial], components: Team, tuner: Tuner, options: Options, context: FitContext
) -> Described:
    """`context` has the features, which `tuner` and all that it made have not."""
    trials, lead = dict(trials), next(iter(trials.values()))
    width = context.item_count if context.cold is None else len(context.cold)
    validation_set = replace(tuner.validation_set, allowed=torch.arange(width, device=context.device) >= RESERVED)
    setup = Setup(validation_set, options, context, lead.feedback)
    for name in (name for name in usual_cold_weights(options, context) if name not in trials):
        trials[name] = setup.tuner.first(name, lead.feedback, lead.component.reweighting.settings)
        components = components | {name: replace(trials[name].component, weight=0.0)}
    cold_items = None if context.item_features is None else ColdItems(setup)
    change, fallback_weight = {} if cold_items is None else dict(cold_items.penalty(components)), 0.0
    if context.user_features is not None:
        general = [trial for trial in trials.values() if not trial.component.scorer.personal]
        fallback = max(general, key=lambda trial: trial.score).component if general else None
        penalty, fallback_weight = for_cold_users(setup, components, fallback)
        change |= penalty
    team = _for_warm_rows(setup.adapted(components, change), trials, setup)
    if cold_items is not None:
        team = cold_items.weighed(team)
    setup.tuner.trials += tuner.trials
    return Described(trials, team, setup.tuner, fallback_weight)


def _for_warm_rows(team: Team, trials: dict[str, Trial], setup: Setup) -> Team:
    """`team` itself, unless features clearly make it better. `trials` gets the scores of the parts that know them."""
    context, better = setup.context, team
    items_help = context.item_features is not None and context.item_features.informative
    users_help = context.user_features is not None and context.user_features.informative
    if not (items_help or users_help):
        return team
    frozen = team[setup.towers].scorer.is_frozen
    for name in ["item_events"] * (items_help and not frozen) + ["user_events"] * users_help:
        better = setup.remixed(better, setup.climbed(_alone(better, setup.towers), name, EVENTS))
    for name in {setup.towers, SHARED}.intersection(team):
        trials[name] = replace(
            trials[name], component=_alone(better, name)[name], ndcg=setup.ndcg(_alone(better, name))
        )
    if len(team) == 1:
        return better
    rivals = {name: replace(trials[name], component=_alone(better, name)[name]) for name in team if name != SHARED}
    if SHARED in team and items_help:
        rivals[SHARED] = trials[SHARED] = setup.tuner.reweighting(trials[SHARED])
    better = better | blended(rivals, setup.tuner, context.seed, settled=rivals.keys() - {SHARED})
    return better if is_significant(setup.ndcg(better) - setup.ndcg(team)) else team


def _alone(team: Team, name: str) -> Team:
    return {name: replace(team[name], weight=None)}
