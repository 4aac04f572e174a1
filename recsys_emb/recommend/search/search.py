"""The course of a search. A named method is the same search, confined to one part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from recsys_emb.display import progress_bar
from recsys_emb.recommend.blend import Blend, BlendComponent, for_vectors
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.data import EventLog, Feedback, Histories, is_timed
from recsys_emb.recommend.reweighting import Reweighting, first_guess
from recsys_emb.recommend.scorers import SCORERS, FitContext, Scorer
from recsys_emb.recommend.scorers.base import Settings
from recsys_emb.recommend.scorers.sasrec import SASRec
from recsys_emb.recommend.scorers.user_knn import UserKNN
from recsys_emb.recommend.search.blend_weights import blended
from recsys_emb.recommend.search.cold_start import described, usual_cold_weights
from recsys_emb.recommend.search.tuner import Trial, Tuner
from recsys_emb.recommend.search.validation import K, ValidationSet, ValidationSummary

FIXED_WEIGHTS = {"neighbours": 0.5, "als": 0.45, "popular": 0.05}
FIXED_WEIGHTS_WITH_REPEATS = {"neighbours": 0.3, "als": 0.25, "again": 0.4, "popular": 0.05}
FOR_THE_BLEND = ("popularity", "rarity", "trend_days", "fade_days")  # not worth tuning on each part alone
CONTENDING = 0.8  # of the best NDCG: a part that discovers, and starts below this, is not fitted again


@dataclass(frozen=True)
class ScorerConfig:
    name: str
    weight: float | None = None
    settings: Settings = field(default_factory=dict)
    reweighting: Settings = field(default_factory=dict)
    start: Scorer | None = None
    cold_weight: float = 0
    towers: Settings | None = None

    @classmethod
    def of(cls, component: BlendComponent, warm_start: bool) -> Self:
        """For the like of `component`, on other rows."""
        scorer, towers = component.scorer, component.towers.settings if component.towers else None
        start = scorer if warm_start else None
        return cls(
            scorer.name,
            component.weight,
            scorer.settings,
            component.reweighting.settings,
            start,
            component.cold_weight,
            towers,
        )

    def fit(self, histories: Histories, context: FitContext) -> BlendComponent:
        scorer = SCORERS[self.name].fit(histories, self.settings, context, self.start)
        component = BlendComponent(
            scorer, Reweighting.fit(histories, self.reweighting, scorer, context.cold), self.weight, self.cold_weight
        )
        return component if self.towers is None else component.with_towers(histories, self.towers, context)


@dataclass(frozen=True)
class SearchResult:
    recipes: Sequence[ScorerConfig]  # in order of merit
    fallback: ScorerConfig = field(
        default_factory=lambda: ScorerConfig("popular")
    )  # for those of whom nothing is known
    feedback: Feedback = field(default_factory=Feedback)
    validation: ValidationSummary | None = None
    fallback_weight: float = 0  # beside the feature towers, for users of whom only features are known


def run_search(log: EventLog, options: Options, context: FitContext) -> SearchResult:
    validation_set = ValidationSet.of(log, options, context) if options.searches else None
    if validation_set is None:
        return _fixed(options, context)
    tuner, fallback_weight = (
        Tuner(validation_set, options, replace(context, item_features=None, user_features=None, cold=None)),
        0.0,
    )
    histories = tuner.train(Feedback()).interests()
    names, trials = _candidates(options, histories, context), {}
    with progress_bar(
        "Searching", len(names) * (1 + context.effort.passes) + 2 + context.has_features, context.progress
    ) as advance:
        # The first part settles how feedback is read, and its emphasis is where the others start.
        lead = tuner.amounts(tuner.first(names[0], Feedback(), first_guess(histories)))
        lead = tuner.feedback(tuner.reweighting(lead))
        shared = lead.feedback, lead.component.reweighting.settings
        for name in names:
            trials[name] = lead if name == names[0] else tuner.reweighting(tuner.first(name, *shared), FOR_THE_BLEND)
            advance(f"{name}: NDCG {trials[name].score:.4f}")
        for _ in range(context.effort.passes):
            bar = CONTENDING * max(trial.score for trial in trials.values() if trial.component.scorer.discovers)
            for name, trial in trials.items():
                if trial.score >= bar or not trial.component.scorer.discovers:
                    trials[name] = tuner.settings(trial)
                advance(f"{name}: NDCG {trials[name].score:.4f}")
        if _deserves_sequence(trials, options, histories, context):
            trial = tuner.reweighting(tuner.first(SASRec.name, *shared), FOR_THE_BLEND)
            trials[SASRec.name] = tuner.settings(trial)
        advance("")
        if len(names) == 1:
            trials[names[0]] = tuner.reweighting(trials[names[0]])
        components = blended(trials, tuner, context.seed) if len(names) > 1 else {names[0]: trials[names[0]].component}
        advance("")
        if context.has_features:
            trials, components, tuner, fallback_weight = described(trials, components, tuner, options, context)
            advance("")
    return replace(_plan(trials, components, tuner, options), fallback_weight=fallback_weight)


def _candidates(options: Options, histories: Histories, context: FitContext) -> list[str]:
    if options.method != "auto":
        return [options.method]
    wanted = {
        "two-tower": options.effort != "quick" or context.vectors is not None,
        "follows": is_timed(histories),
        "similar-users": UserKNN.affordable(histories),
        "again": options.repeats,
        "popular": True,
        "recent": is_timed(histories),
    }
    return ["neighbours", "als", *filter(wanted.get, wanted)]


def _deserves_sequence(
    trials: Mapping[str, Trial], options: Options, histories: Histories, context: FitContext
) -> bool:
    """It costs as much as all the other parts. Order matters enough for that where `follows` beats them all."""
    if "follows" not in trials or options.effort == "quick":
        return False
    rivals = (trial for name, trial in trials.items() if trial.component.scorer.discovers and name != "follows")
    order_matters = all(map(trials["follows"].clearly_beats, rivals))
    return options.effort == "thorough" or (order_matters and SASRec.affordable(histories, context))


def _fixed(options: Options, context: FitContext) -> SearchResult:
    weights = FIXED_WEIGHTS_WITH_REPEATS if options.repeats else FIXED_WEIGHTS
    names = {"als": context.vectors.scorer} if context.vectors else {}
    recipes = {names.get(name, name): ScorerConfig(names.get(name, name), weight) for name, weight in weights.items()}
    if options.method != "auto":
        recipes = {options.method: ScorerConfig(options.method, settings=options.settings)}
    for name, cold_weight in usual_cold_weights(options, context).items() if context.has_features else ():
        recipe = recipes.get(name, ScorerConfig(name, 0.0))
        recipes[name] = replace(recipe, cold_weight=cold_weight, towers={} if name == options.towers else None)
    return SearchResult(list(recipes.values()))


def _plan(
    trials: Mapping[str, Trial], components: Mapping[str, BlendComponent], tuner: Tuner, options: Options
) -> SearchResult:
    recipe = partial(ScorerConfig.of, warm_start=options.warm_starts)
    scores = {name: trial.score for name, trial in sorted(trials.items(), key=lambda each: -each[1].score)}
    ranked, feedback, validation_set = (
        [components[name] for name in scores],
        next(iter(trials.values())).feedback,
        tuner.validation_set,
    )
    kept = [
        component
        for component in ranked
        if component.weight != 0 or component.cold_weight or component is for_vectors(ranked)
    ]
    if len(ranked) > 1:
        scores["blend"] = float(validation_set.ndcg(Blend(kept).scores(tuner.asked(feedback))).mean())
    for_strangers = [recipe(replace(component, weight=None)) for component in ranked if not component.scorer.personal]
    validation = ValidationSummary(validation_set.split, len(validation_set.users), tuner.trials, K, scores)
    return SearchResult(
        [recipe(component) for component in kept], [*for_strangers, ScorerConfig("popular")][0], feedback, validation
    )
