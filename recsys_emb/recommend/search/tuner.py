"""Tuning one scorer by coordinate search: one setting at a time, for as long as the lists get better."""

import logging
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from recsys_emb.errors import SettingError
from recsys_emb.events.event_types import EventTypes
from recsys_emb.recommend import strengths
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.reweighting import NEUTRAL, Reweighting, reweighting_search_space
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.search.learning_to_rank import Components, Learned, learn_blend
from recsys_emb.recommend.search.validation import CandidatePool, ValidationSet
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.recommend.strengths import Feedback, worth_search_space

logger = logging.getLogger(__name__)

Objective = Callable[[BlendComponent], np.ndarray]  # gives each validation user's NDCG
RESERVED_SETTINGS = {"weight", "cold_weight", *NEUTRAL, *strengths.SETTING_CHECKS}
RISING_ITEMS = {"trend": 1.0, "popularity": 0.3}  # an item factor that only widens a pool, and is never kept
STANDARD_ERRORS = 1.0  # by which a gain must exceed zero; a smaller one is too likely to be luck


@dataclass(frozen=True)
class Trial:
    component: BlendComponent
    feedback: Feedback
    chosen: Settings  # the scorer's settings that were given or won; its others follow from these
    ndcg: np.ndarray  # for each validation user
    event_types: EventTypes = field(default_factory=EventTypes)

    @property
    def score(self) -> float:
        return float(self.ndcg.mean())

    @property
    def scorer(self) -> Scorer:
        return self.component.scorer

    @property
    def reweighting(self) -> Settings:
        return self.component.reweighting.settings

    @property
    def settings(self) -> Settings:
        """Everything that can be searched."""
        return {
            **self.feedback.settings(self.event_types),
            **self.scorer.settings,
            **self.reweighting,
            **self.component.tower_settings,
        }

    def clearly_beats(self, other: "Trial") -> bool:
        return is_significant(self.ndcg - other.ndcg)


@dataclass
class Budget:
    """What is left to spend on one round of trials."""

    trials: int
    cost: float = 0

    def spend(self, cost: float = 0) -> bool:
        """Pay for one trial. False if that cannot be afforded."""
        if not self.trials or cost > self.cost:
            return False
        self.trials -= 1
        self.cost -= cost
        return True


class Tuner:
    """Each `tune_` method takes a trial and gives one at least as good.

    That is by the NDCG of the scorer alone or else by an `objective`, which must be what the trial was scored by.
    """

    def __init__(self, validation: ValidationSet, config: Config, context: FitContext) -> None:
        self.validation = validation
        self.trial_count = 0
        self._config, self._context = config, replace(context, progress=False)
        self._histories: dict[Feedback, Histories] = {}
        self._baskets: dict[Feedback, Histories] = {}
        self._statistics: dict[Feedback, Statistics] = {}

    def first_trial(self, name: str, feedback: Feedback, reweighting: Settings) -> Trial:
        """Fit the scorer of this `name` at its default settings, but for those that the user gave."""
        part = self._config.part(name)
        scorer = part.scorer.fit(self.train_histories(feedback), part.settings, self._fit_context(feedback))
        if taken := RESERVED_SETTINGS.intersection(scorer.settings):
            raise SettingError(
                f"{name} has a setting {min(taken)!r}, which is the name of one of the model's. Rename it."
            )
        return self._evaluate(
            scorer, feedback, part.settings, {**(reweighting if scorer.personal else {}), **part.reweighting}
        )

    def tune_reweighting(self, trial: Trial, fixed: Collection[str] = (), objective: Objective | None = None) -> Trial:
        budget = Budget(self._context.effort.rescorings if trial.scorer.personal else 0)
        histories = self.train_histories(Feedback()).positives()
        space = reweighting_search_space(histories, self.validation.split)

        def attempt(last: Trial, change: Settings) -> Trial | None:
            if not budget.spend():
                return None
            return self._evaluate(last.scorer, last.feedback, last.chosen, {**last.reweighting, **change}, objective)

        fixed = [*fixed, *trial.scorer.ignored_reweighting, *self._config.part(trial.scorer.name).reweighting]
        return coordinate_search(trial, lambda _: space, attempt, fixed)

    def tune_item_factor(self, trial: Trial) -> Trial:
        if not trial.scorer.personal:
            return trial
        alone = {trial.scorer.name: trial.component}
        (learned,) = self.learn(alone, self.pool(alone, trial.feedback), trial.feedback).components.values()
        tuned = self._evaluate(trial.scorer, trial.feedback, trial.chosen, learned.reweighting.settings)
        return tuned if tuned.clearly_beats(trial) else trial

    def pool(self, components: Components, feedback: Feedback) -> CandidatePool:
        """The best candidates of each. Those of one scorer alone come with the items that a factor might lift."""
        blends = [Blend([component]) for component in components.values()]
        if len(blends) == 1:
            (component,) = components.values()
            rising = {**component.reweighting.settings, **RISING_ITEMS}
            blends.append(Blend([self._component(component.scorer, feedback, rising)]))
        return CandidatePool.of(blends, self.query_histories(feedback), self.validation)

    def learn(self, components: Components, pool: CandidatePool, feedback: Feedback) -> Learned:
        """Their weights, and what the user did not give of their factors."""
        self.trial_count += 1
        given = {name: self._config.part(name).reweighting for name in components}
        return learn_blend(components, pool, self.statistics(feedback), given, self._context)

    def tune_use_of_amounts(self, trial: Trial) -> Trial:
        """Amounts must never make the lists worse, so a fresh trial without them is made whatever it costs."""
        if not self.validation.train.amounts_vary or "use_amounts" in self._config.feedback:
            return trial
        without = self.first_trial(trial.scorer.name, replace(trial.feedback, use_amounts=False), trial.reweighting)
        return without if without.clearly_beats(trial) else trial

    def tune_feedback(self, trial: Trial) -> Trial:
        has_repeats = self.train_histories(trial.feedback).sequences is not None
        space = trial.feedback.search_space(self.validation.train, has_repeats)
        return self._search_feedback(trial, space, self._refit_budget())

    def tune_worths(self, trial: Trial) -> Trial:
        """What each type of event is worth matters too much to be left out for its cost."""
        budget = Budget(self._context.effort.refits, math.inf)
        return self._search_feedback(trial, worth_search_space(self.validation.train), budget)

    def tune_settings(self, trial: Trial, objective: Objective | None = None, cost_share: float = 1) -> Trial:
        budget, histories = self._refit_budget(cost_share), self.train_histories(trial.feedback).positives()
        fixed = list(self._config.part(trial.scorer.name).settings)
        if self._config.dim is not None:
            fixed.append("dim")

        def attempt(last: Trial, change: Settings) -> Trial | None:
            return self._refit(last, last.feedback, change, budget, objective)

        return coordinate_search(trial, lambda best: best.scorer.search_space(histories, self._context), attempt, fixed)

    def train_histories(self, feedback: Feedback) -> Histories:
        """Every user's history, without the held-out rows."""
        if feedback not in self._histories:
            self._histories[feedback] = build_histories(self.validation.train, feedback).to(self._context.device)
        return self._histories[feedback]

    def statistics(self, feedback: Feedback) -> Statistics:
        if feedback not in self._statistics:
            self._statistics[feedback] = Statistics(self.train_histories(feedback), self._context)
        return self._statistics[feedback]

    def query_histories(self, feedback: Feedback) -> Histories:
        """Those of the validation users."""
        if self.validation.baskets is None:
            return self._context.add_user_features(self.train_histories(feedback)).take(self.validation.users)
        if feedback not in self._baskets:
            self._baskets[feedback] = self.validation.basket_histories(feedback).take(self.validation.users)
        return self._baskets[feedback]

    def _search_feedback(self, trial: Trial, space: SearchSpace, budget: Budget) -> Trial:
        def attempt(last: Trial, change: Settings) -> Trial | None:
            return self._refit(last, last.feedback.changed(change), {}, budget)

        return coordinate_search(trial, lambda _: space, attempt, self._config.feedback)

    def _refit_budget(self, cost_share: float = 1) -> Budget:
        effort = self._context.effort
        return Budget(effort.refits, cost_share * effort.budget(len(self.train_histories(Feedback()).indices)))

    def _refit(
        self, last: Trial, feedback: Feedback, change: Settings, budget: Budget, objective: Objective | None = None
    ) -> Trial | None:
        if not budget.spend(last.scorer.refit_cost(self.train_histories(last.feedback), change)):
            return None
        chosen = {**last.chosen, **change}
        start = last.scorer if self._config.warm_starts else None
        scorer = last.scorer.fit(self.train_histories(feedback), chosen, self._fit_context(feedback), start)
        return self._evaluate(scorer, feedback, chosen, last.reweighting, objective)

    def _evaluate(
        self,
        scorer: Scorer,
        feedback: Feedback,
        chosen: Settings,
        reweighting: Settings,
        objective: Objective | None = None,
    ) -> Trial:
        self.trial_count += 1
        component = self._component(scorer, feedback, reweighting)
        ndcg = objective(component) if objective else self._ndcg(component, feedback)
        logger.debug("Trial %d: %s with %s has an NDCG of %.4f", self.trial_count, scorer.name, chosen, ndcg.mean())
        return Trial(component, feedback, chosen, ndcg, self.validation.train.event_types)

    def _fit_context(self, feedback: Feedback) -> FitContext:
        """It lets a scorer stop early."""

        def validate(scorer: Scorer) -> float:
            return float(self._ndcg(self._component(scorer, feedback, {}), feedback).mean())

        return replace(self._context, validate=validate)

    def _component(self, scorer: Scorer, feedback: Feedback, reweighting: Settings) -> BlendComponent:
        return BlendComponent(scorer, Reweighting.fit(self.statistics(feedback), reweighting, scorer))

    def _ndcg(self, component: BlendComponent, feedback: Feedback) -> np.ndarray:
        return self.validation.ndcg(Blend([component]).scores(self.query_histories(feedback)))


def coordinate_search(
    best: Trial,
    search_space: Callable[[Trial], SearchSpace],
    attempt: Callable[[Trial, Settings], Trial | None],
    fixed: Collection[str] = (),
) -> Trial:
    """Step each setting that is not `fixed` through its later values, or failing that its earlier ones.

    `attempt` tries a change to a trial, and gives None if it cannot afford to.
    """
    done = set(fixed)
    while True:
        space = search_space(best)  # it may depend on what has been chosen so far
        name = next((name for name in space if name not in done), None)
        if name is None:
            return best
        done.add(name)
        if name not in best.settings:
            raise SettingError(f"{best.scorer.name} searches {name!r}, for which its defaults have no value.")
        if not isinstance(space[name], Iterable):
            raise SettingError(f"{best.scorer.name} must search a list of values for {name!r}, not {space[name]!r}.")
        for values in _on_each_side(list(space[name]), best.settings[name]):
            peak = best
            for value in values:
                trial = attempt(peak, {name: value})
                if trial is None or trial.score <= peak.score:
                    break
                peak = trial
            if peak.clearly_beats(best):
                best = peak
                break


def _on_each_side(values: list[Any], present: Any) -> tuple[list[Any], list[Any]]:
    """The later values and the earlier ones, each from the nearest. Where `present` is not listed, all are later."""
    if present not in values and all(isinstance(value, int | float) for value in (present, *values)):
        values = sorted([present, *values])
    position = values.index(present) if present in values else -1
    return values[position + 1 :], values[: max(0, position)][::-1]


def is_significant(gains: np.ndarray, standard_errors: float = STANDARD_ERRORS) -> bool:
    """Whether the mean of these gains, one for each user, is more than luck."""
    return bool(gains.mean() > standard_errors * gains.std() / len(gains) ** 0.5)
