"""Trials of one part's settings."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace

import numpy as np

from recsys_emb.recommend.blend import Blend, BlendComponent
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.data import Feedback, Histories
from recsys_emb.recommend.reweighting import Reweighting, reweighting_search_space
from recsys_emb.recommend.scorers import SCORERS, FitContext, Scorer
from recsys_emb.recommend.scorers.base import SearchSpace, Settings
from recsys_emb.recommend.scorers.context import Budget
from recsys_emb.recommend.search.validation import ValidationSet

STANDARD_ERRORS = 1.0  # by which a gain must exceed zero; a smaller one is too likely to be luck
Measure = Callable[[BlendComponent], np.ndarray]


@dataclass(frozen=True)
class Trial:
    component: BlendComponent
    feedback: Feedback
    chosen: Settings  # the part's settings that were given or won; its others follow from these
    ndcg: np.ndarray  # for each validation user

    @property
    def score(self) -> float:
        return float(self.ndcg.mean())

    @property
    def settings(self) -> Settings:
        component = self.component
        towers = component.towers.settings if component.towers else {}
        return {**asdict(self.feedback), **component.scorer.settings, **component.reweighting.settings, **towers}

    def clearly_beats(self, other: "Trial") -> bool:
        return is_significant(self.ndcg - other.ndcg)


def is_significant(gains: np.ndarray) -> bool:
    """Whether the mean of these gains, one for each user, is more than luck."""
    return bool(gains.mean() > STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def coordinate_search(
    best: Trial,
    search_space: Callable[[Trial], SearchSpace],
    attempt: Callable[[Trial, Settings], Trial | None],
    fixed: Collection[str] = (),
) -> Trial:
    """Each setting that is not `fixed` goes up its ladder, or failing that down it.

    `attempt` tries a change to a trial, and gives None if it cannot afford to.
    """
    done = set(fixed)
    while left := [(name, ladder) for name, ladder in search_space(best).items() if name not in done]:
        name, ladder = left[0]
        done.add(name)
        place = ladder.index(best.settings[name])
        for way in (ladder[place + 1 :], ladder[:place][::-1]):
            peak = best
            for value in way:
                trial = attempt(peak, {name: value})
                if trial is None or trial.score <= peak.score:
                    break
                peak = trial
            if peak.clearly_beats(best):
                best = peak
                break
    return best


class Tuner:
    """Each method takes a trial and gives one at least as good.

    That is by the NDCG of the part alone or else by `measure`, which must be what the trial was scored by.
    """

    def __init__(self, validation_set: ValidationSet, options: Options, context: FitContext) -> None:
        self.validation_set, self.trials = validation_set, 0
        self._options, self._context = options, replace(context, progress=False)
        self._histories: dict[Feedback, Histories] = {}

    def first(self, name: str, feedback: Feedback, reweighting: Settings) -> Trial:
        scorer = SCORERS[name].fit(self.train(feedback), self._options.settings, self._validating(feedback))
        return self._judged(scorer, feedback, self._options.settings, reweighting if scorer.personal else {})

    def reweighting(self, trial: Trial, fixed: Collection[str] = (), measure: Measure | None = None) -> Trial:
        budget = Budget(self._context.effort.rescorings if trial.component.scorer.personal else 0)

        def rescored(last: Trial, change: Settings) -> Trial | None:
            if not budget.pays():
                return None
            reweighting = {**last.component.reweighting.settings, **change}
            return self._judged(last.component.scorer, last.feedback, last.chosen, reweighting, measure)

        search_space = reweighting_search_space(self.train(Feedback()).interests(), powers_first=measure is not None)
        return coordinate_search(
            trial,
            lambda best: best.component.reweighting.telling(search_space),
            rescored,
            [*fixed, *trial.component.scorer.ignores],
        )

    def amounts(self, trial: Trial) -> Trial:
        """Amounts must never make the lists worse, so a fresh trial without them is made whatever it costs."""
        if not self.validation_set.train.amounts_vary:
            return trial
        ignored = replace(trial.feedback, use_amounts=False)
        without = self.first(trial.component.scorer.name, ignored, trial.component.reweighting.settings)
        return without if without.clearly_beats(trial) else trial

    def feedback(self, trial: Trial) -> Trial:
        budget, search_space = (
            self._budget(),
            self.validation_set.train.feedback_search_space(self.train(trial.feedback), trial.feedback),
        )
        return coordinate_search(
            trial,
            lambda _: search_space,
            lambda last, change: self._refitted(last, replace(last.feedback, **change), {}, budget),
        )

    def settings(self, trial: Trial, measure: Measure | None = None, share: float = 1) -> Trial:
        """For `share` of the usual work."""
        budget, histories = self._budget(share), self.train(trial.feedback).interests()
        return coordinate_search(
            trial,
            lambda best: best.component.scorer.search_space(histories, self._context),
            lambda last, change: self._refitted(last, last.feedback, change, budget, measure),
            fixed=[*self._options.settings, *["dim"] * (self._options.dim is not None)],
        )

    def asked(self, feedback: Feedback) -> Histories:
        """The validation users' histories, without the held-out rows."""
        return self._context.described(self.train(feedback)).take(self.validation_set.users)

    def _validating(self, feedback: Feedback) -> FitContext:
        def validate(scorer: Scorer) -> float:
            return float(self._alone(self._member(scorer, feedback, {}), feedback).mean())

        return replace(self._context, validate=validate)

    def _member(self, scorer: Scorer, feedback: Feedback, reweighting: Settings) -> BlendComponent:
        return BlendComponent(scorer, Reweighting.fit(self.train(feedback), reweighting, scorer, self._context.cold))

    def _alone(self, component: BlendComponent, feedback: Feedback) -> np.ndarray:
        return self.validation_set.ndcg(Blend([component]).scores(self.asked(feedback)))

    def _budget(self, share: float = 1) -> Budget:
        work = share * self._context.effort.work(len(self.train(Feedback()).indices))
        return Budget(self._context.effort.refits, work)

    def _refitted(
        self, last: Trial, feedback: Feedback, change: Settings, budget: Budget, measure: Measure | None = None
    ) -> Trial | None:
        start, chosen = last.component.scorer, {**last.chosen, **change}
        if not budget.pays(start.work(self.train(last.feedback), change)):
            return None
        scorer = start.fit(
            self.train(feedback), chosen, self._validating(feedback), start if self._options.warm_starts else None
        )
        return self._judged(scorer, feedback, chosen, last.component.reweighting.settings, measure)

    def _judged(
        self,
        scorer: Scorer,
        feedback: Feedback,
        chosen: Settings,
        reweighting: Settings,
        measure: Measure | None = None,
    ) -> Trial:
        self.trials += 1
        component = self._member(scorer, feedback, reweighting)
        return Trial(component, feedback, chosen, measure(component) if measure else self._alone(component, feedback))

    def train(self, feedback: Feedback) -> Histories:
        if feedback not in self._histories:
            self._histories[feedback] = self.validation_set.train.histories(feedback).to(self._context.device)
        return self._histories[feedback]
