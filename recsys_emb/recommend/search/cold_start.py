"""Adding features to a model that was chosen without them, so that they help it or leave it as it was.

Ordinary validation rows hold few items or users that are cold, so whole items and whole users are held out here.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import unreserved_rows
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.reweighting import LEARNED, Reweighting
from recsys_emb.recommend.scorers.base import Settings
from recsys_emb.recommend.scorers.baselines import Popular
from recsys_emb.recommend.scorers.content import FEATURE_PENALTY, ContentBased
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.search.blend_weights import bootstrap_winners, tune_blend, without_slight
from recsys_emb.recommend.search.learning_to_rank import Components, learn_blend
from recsys_emb.recommend.search.tuner import Trial, Tuner, coordinate_search, is_significant
from recsys_emb.recommend.search.validation import CandidatePool, K, ValidationSet
from recsys_emb.recommend.strengths import Feedback
from recsys_emb.validation.metrics import ndcg

CONTENT = ContentBased.name  # the other scorer that knows features is the one with `FeatureTowers`
HELD_ITEMS, USER_FOLDS = 0.2, 3
MIN_USERS = 10  # to tune anything on
ITEM_PENALTIES = (24.0, 6.0, FEATURE_PENALTY, 0.4, 0.1)
USER_PENALTIES = (*reversed(ITEM_PENALTIES), 100.0, 400.0)
PSEUDO_COUNTS = (0, 1, 3, 10, 30)  # the events that a warm row's features may count for
# Popularity lies in a few items and a tower's scores in all, so at equal weights only popularity would show.
FALLBACK_WEIGHTS = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7)
COLD_SCALES = 2.0 ** np.arange(-5, 5, 1 / 8)  # of cold items' scores, beside warm ones'
DEFAULT_COLD_SCALE = 0.7  # where there is too little data to tell


def tune_features(
    trials: Mapping[str, Trial], components: Components, tuner: Tuner, config: Config, context: FitContext
) -> tuple[dict[str, Trial], Components, Tuner, float]:
    """`context` has the features, which `tuner` and all that it made have not.

    It gives the trials, components and tuner anew, and the fallback's weight for users who have only features.
    """
    trials, components = dict(trials), dict(components)
    lead = next(iter(trials.values()))
    width = context.item_count if context.cold is None else len(context.cold)
    validation = replace(tuner.validation, allowed=unreserved_rows(width, context.device))
    scenario = Scenario(validation, config, context, lead.feedback)
    for name in default_cold_weights(config, context):
        if name not in trials:
            trials[name] = scenario.tuner.first_trial(name, lead.feedback, lead.reweighting)
            components[name] = replace(trials[name].component, weight=0.0)

    cold_items = None if context.item_features is None else ColdItemTuner(scenario)
    penalties = {} if cold_items is None else dict(cold_items.tune_penalty(components))
    fallback_weight = 0.0
    if context.user_features is not None:
        impersonal = [trial for trial in trials.values() if isinstance(trial.scorer, Popular)]
        fallback = max(impersonal, key=lambda trial: trial.score).component if impersonal else None
        user_penalty, fallback_weight = _tune_cold_users(scenario, components, fallback)
        penalties |= user_penalty
    components = _tune_warm_rows(scenario.refit(components, penalties), trials, scenario)
    if cold_items is not None:
        components = cold_items.tune_cold_weights(components)
    for name, part in config.parts.items():
        if part.cold_weight:
            components[name] = replace(components[name], cold_weight=part.cold_weight)
    scenario.tuner.trial_count += tuner.trial_count
    return trials, components, scenario.tuner, fallback_weight


def default_cold_weights(config: Config, context: FitContext) -> dict[str, float]:
    """The cold weight of each scorer that is to know features, where none can be tuned."""
    names, features = [config.main_scorer.name], context.item_features
    if features is None:
        return dict.fromkeys(names, 0.0)
    if CONTENT in config.parts or (config.is_auto and len(features.sparse.indices)):
        names.append(CONTENT)
    scale = DEFAULT_COLD_SCALE if features.informative else float(COLD_SCALES[0])
    return dict.fromkeys(names, scale / len(names))


class Scenario:
    """One way to hold things out: the rows that are left to learn features from, and how the rest is scored.

    Items with no training rows are cold here. With `cold_users`, lists are made without the users' histories.
    """

    def __init__(
        self,
        validation: ValidationSet,
        config: Config,
        context: FitContext,
        feedback: Feedback,
        cold_users: bool = False,
    ) -> None:
        if context.cold is not None:
            counts = torch.from_numpy(np.bincount(validation.train.items, minlength=len(context.cold)))
            context = replace(context, cold=(counts == 0).to(context.device))
        self.validation, self.config, self.context, self.feedback = validation, config, context, feedback
        self.tuner = Tuner(validation, config, context)
        self.main = config.main_scorer.name  # the scorer with the towers
        self._given = config.part(self.main).towers or {}
        self.histories: Histories = self.tuner.query_histories(feedback)
        if cold_users:
            self.histories = self.histories.where(torch.zeros_like(self.histories.indices, dtype=torch.bool))

    def with_validation(self, validation: ValidationSet, cold_users: bool = False) -> "Scenario":
        return Scenario(validation, self.config, self.context, self.feedback, cold_users)

    def refit(self, components: Components, change: Settings | None = None) -> Components:
        """Learn reweighting and features from this scenario's rows, under a `change` of the towers' settings."""
        return {name: self._refit(component, change or {}) for name, component in components.items()}

    def remix(self, components: Components, change: Settings) -> Components:
        """Make a change to the towers' settings that needs no fit."""
        component = components[self.main]
        assert component.towers is not None
        towers = replace(component.towers, settings={**component.towers.settings, **change})
        return components | {self.main: replace(component, towers=towers)}

    def ndcg(self, components: Components) -> np.ndarray:
        return self.validation.ndcg(Blend(list(components.values())).scores(self.histories))

    def tune(self, components: Components, name: str, values: Sequence[float]) -> Settings:
        """The best of the `values` for one setting of the towers. `components` must come from `refit`."""
        if name in self._given:
            return {name: self._given[name]}

        def trial(changed: Components) -> Trial:
            return Trial(changed[self.main], self.feedback, {}, self.ndcg(changed))

        apply = self.refit if name.endswith("penalty") else self.remix
        best = coordinate_search(
            trial(components), lambda _: {name: values}, lambda _, change: trial(apply(components, change))
        )
        return {name: best.settings[name]}

    def weights(self, components: Components) -> dict[str, float]:
        """The best for the components as they are, whose factors stand still."""
        pool = CandidatePool.of([Blend([each]) for each in components.values()], self.histories, self.validation)
        statistics, given = self.tuner.statistics(self.feedback), dict.fromkeys(components, LEARNED)
        kept = without_slight(learn_blend(components, pool, statistics, given, self.context))
        return dict.fromkeys(components, 0.0) | {name: each.weight or 0.0 for name, each in kept.items()}

    def _refit(self, component: BlendComponent, change: Settings) -> BlendComponent:
        histories, scorer = self.tuner.train_histories(self.feedback), component.scorer
        if scorer.name == CONTENT and "item_penalty" in change:
            settings = {"penalty": change["item_penalty"], **self.config.part(CONTENT).settings}
            scorer = ContentBased.fit(histories, settings, self.context)
        reweighting = Reweighting.fit(self.tuner.statistics(self.feedback), component.reweighting.settings, scorer)
        component = replace(component, scorer=scorer, reweighting=reweighting)
        if scorer.name != self.main:
            return component
        return component.with_towers(histories, {**component.tower_settings, **change, **self._given}, self.context)


class ColdItemTuner:
    """Holds out whole items. Real cold items compete with those and are never right, so dead stock lowers the scale."""

    def __init__(self, warm: Scenario) -> None:
        train = warm.validation.train
        held = np.random.default_rng([warm.context.seed, 3]).random(train.item_count) < HELD_ITEMS
        # In one scenario cold items are ranked among all items, and in the other only among themselves.
        self._mixed = warm.with_validation(replace(warm.validation, train=train.where(~held[train.items])))
        assert self._mixed.context.cold is not None and warm.context.item_features is not None
        self._is_cold = self._mixed.context.cold
        self._cold_only = warm.with_validation(
            self._mixed.validation.keep_items(self._is_cold & warm.validation.allowed)
        )
        self._has_enough_users = len(self._cold_only.validation.users) >= MIN_USERS
        self._is_informative = warm.context.item_features.informative

    def tune_penalty(self, components: Components) -> Settings:
        if not self._has_enough_users:
            return {}
        return self._cold_only.tune(
            self._cold_only.refit(self._with_features(components)), "item_penalty", ITEM_PENALTIES
        )

    def tune_cold_weights(self, components: Components) -> Components:
        """Their shares rank cold items among themselves, and their scale against warm ones."""
        if not self._has_enough_users:
            return _with_cold_weights(components, default_cold_weights(self._mixed.config, self._mixed.context))
        refitted = self._mixed.refit(components)
        shares = self._cold_only.weights(self._with_features(refitted))
        scale = (
            self._best_scale(_with_cold_weights(refitted, shares)) if self._is_informative else float(COLD_SCALES[0])
        )
        return _with_cold_weights(components, {name: scale * share for name, share in shares.items()})

    def _with_features(self, components: Components) -> Components:
        """Just those that know features, at equal weights."""
        names = [name for name in (self._mixed.main, CONTENT) if name in components]
        return {name: replace(components[name], weight=1.0, cold_weight=1.0) for name in names}

    def _best_scale(self, components: Components) -> float:
        validation = self._mixed.validation
        scores = Blend(list(components.values())).scores(self._mixed.histories)
        warm = scores.top(K, validation.allowed & ~self._is_cold, validation.banned)
        cold = scores.top(K, validation.allowed & self._is_cold, validation.banned)
        hits, relevant_counts = validation.hits(torch.cat([warm.items, cold.items], 1)), validation.relevant_counts

        def ndcg_at(scale: float) -> np.ndarray:
            order = torch.cat([warm.scores, scale * cold.scores], 1).argsort(dim=1, descending=True, stable=True)
            return ndcg(np.take_along_axis(hits, order[:, :K].cpu().numpy(), 1), relevant_counts, K)

        # A tie goes to the higher scale, so that cold items stay near the lists that they miss.
        scales, lowest = COLD_SCALES[::-1], ndcg_at(COLD_SCALES[0])
        winners = bootstrap_winners(np.stack([ndcg_at(scale) - lowest for scale in scales]), self._mixed.context.seed)
        return float(np.median(scales[winners]))


def _tune_cold_users(warm: Scenario, components: Components, fallback: BlendComponent | None) -> tuple[Settings, float]:
    """The penalty on users' features, and the weight of the `fallback` beside them."""
    folds = [warm.with_validation(validation, cold_users=True) for validation in _newcomer_folds(warm)]
    if not folds:
        return {}, 0.0
    towers = {warm.main: replace(components[warm.main], weight=None, cold_weight=0)}
    penalty = folds[0].tune(folds[0].refit(towers), "user_penalty", USER_PENALTIES)
    if fallback is None:
        return penalty, 0.0
    ndcgs = []
    for fold in folds:
        both = fold.refit({**towers, "fallback": replace(fallback, weight=None)}, penalty)
        shares = [{warm.main: 1 - weight, "fallback": weight} for weight in FALLBACK_WEIGHTS]
        ndcgs.append([fold.ndcg({name: replace(both[name], weight=each[name]) for name in both}) for each in shares])
    winners = bootstrap_winners(np.concatenate(ndcgs, axis=1), warm.context.seed)
    return penalty, float(np.median(np.array(FALLBACK_WEIGHTS)[winners]))


def _newcomer_folds(warm: Scenario) -> Iterator[ValidationSet]:
    """The users who have features, some held out whole at a time. There are no folds if they are too few.

    A newcomer has seen nothing, so their own latest items are to be found too. What is new to a regular is far rarer.
    """
    validation, histories = warm.validation, warm.histories
    assert histories.features is not None
    has_features = histories.features.lengths > 0
    if has_features.sum() < USER_FOLDS * MIN_USERS:
        return
    likes = histories.where(histories.is_liked & histories.is_seen)
    latest = likes.where(likes.distance_from_end < K)
    relevant = validation.relevant.joined(latest.where(~torch.isin(latest.pairs, validation.relevant.pairs)))
    unseen = replace(validation, relevant=relevant, banned=Bags.empty(len(histories), has_features.device))
    for fold in range(USER_FOLDS):
        held = has_features & (has_features.cumsum(0) % USER_FOLDS == fold)
        train = validation.train.where(~np.isin(validation.train.users, validation.users[held].cpu().numpy()))
        yield replace(unseen, train=train).keep_users(held)


def _tune_warm_rows(components: Components, trials: dict[str, Trial], scenario: Scenario) -> Components:
    """Let features count for warm rows too, if that is clearly better. `trials` gets the scores that they then have."""
    context, main = scenario.context, scenario.main
    items_help = context.item_features is not None and context.item_features.informative
    users_help = context.user_features is not None and context.user_features.informative
    if not (items_help or users_help):
        return components
    tuned = components
    if items_help and not components[main].scorer.is_frozen:
        tuned = scenario.remix(tuned, scenario.tune({main: _alone(tuned[main])}, "item_events", PSEUDO_COUNTS))
    if users_help:
        tuned = scenario.remix(tuned, scenario.tune({main: _alone(tuned[main])}, "user_events", PSEUDO_COUNTS))
    for name in {main, CONTENT}.intersection(components):
        alone = _alone(tuned[name])
        trials[name] = replace(trials[name], component=alone, ndcg=scenario.ndcg({name: alone}))
    if len(components) == 1:
        return tuned
    candidates = {name: replace(trials[name], component=_alone(tuned[name])) for name in components if name != CONTENT}
    if CONTENT in components and items_help:
        candidates[CONTENT] = trials[CONTENT] = scenario.tuner.tune_reweighting(trials[CONTENT])
    tuned = tuned | tune_blend(candidates, scenario.tuner, fixed=candidates.keys() - {CONTENT})
    ndcgs, rivals = scenario.ndcg(tuned), [components]
    if not items_help:  # a second tuning gains a little on these rows by itself, which is no credit to the features
        rivals.append(scenario.remix(tuned, {"user_events": 0}))
    return tuned if all(is_significant(ndcgs - scenario.ndcg(rival)) for rival in rivals) else components


def _alone(component: BlendComponent) -> BlendComponent:
    return replace(component, weight=None)


def _with_cold_weights(components: Components, weights: Mapping[str, float]) -> Components:
    return {name: replace(component, cold_weight=weights.get(name, 0)) for name, component in components.items()}
