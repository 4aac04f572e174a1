"""The steps of a search, and its result. A named method is the same search, confined to one scorer."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from recsys_emb.display import progress_bar
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.ranker import Ranker
from recsys_emb.recommend.reweighting import LEARNED, Reweighting, default_reweighting
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.baselines import Popular
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.markov import MarkovChain
from recsys_emb.recommend.scorers.sasrec import SASRec
from recsys_emb.recommend.search.blend_weights import tune_blend
from recsys_emb.recommend.search.cold_start import default_cold_weights, tune_features
from recsys_emb.recommend.search.density import tune_densities
from recsys_emb.recommend.search.earlier_period import EarlierPeriod
from recsys_emb.recommend.search.learning_to_rank import Components
from recsys_emb.recommend.search.ranker_training import try_ranker
from recsys_emb.recommend.search.tuner import Trial, Tuner
from recsys_emb.recommend.search.validation import K, ValidationSet, ValidationSummary
from recsys_emb.recommend.strengths import Feedback

logger = logging.getLogger(__name__)

# What `auto` fits where there is too little data to search.
FIXED_WEIGHTS = {"neighbours": 0.5, "als": 0.45, "popular": 0.05}
FIXED_WEIGHTS_WITH_REPEATS = {"neighbours": 0.3, "als": 0.25, "again": 0.4, "popular": 0.05}
TUNED_IN_BLEND = ("rarity", "fade_days")  # not worth tuning on each scorer alone
PRUNING_THRESHOLD = 0.8  # of the best NDCG: a scorer that discovers, and starts below this, is not fitted again


@dataclass(frozen=True)
class SearchResult:
    """What a search decided: enough to fit the model on all rows."""

    scorers: Sequence[ScorerConfig]  # best first
    fallback: ScorerConfig = field(default_factory=lambda: ScorerConfig(Popular))  # for unknown users
    feedback: Feedback = field(default_factory=Feedback)
    validation: ValidationSummary | None = None
    fallback_weight: float = 0  # beside the feature towers, for users of whom only features are known
    baskets: "SearchResult | None" = None  # of the scorers that learn from sessions
    history_weights: tuple[float, float] = (1, 1)  # beside those, for an anonymous basket and for a known user's
    ranker: Ranker | None = None
    basket_rankers: tuple[Ranker | None, Ranker | None] = (None, None)  # in the order of the `history_weights`

    def with_gain(self, name: str, gain: float | None) -> "SearchResult":
        if gain is None or self.validation is None:
            return self
        return replace(self, validation=replace(self.validation, gains={**self.validation.gains, name: gain}))


def search_scorers(
    validation: ValidationSet, config: Config, context: FitContext, feedback: Feedback | None = None
) -> tuple[SearchResult, Blend]:
    """The result, and its blend as fitted on the rows that were not held out. Any `feedback` is kept as it is."""
    context = replace(context, split=validation.split)
    # Features are added in the last step. A second search has none, and keeps `cold` so as to be as wide as the first.
    plain = context if feedback else replace(context, item_features=None, user_features=None, cold=None)
    tuner = Tuner(validation, config, plain)
    start = feedback or Feedback().changed(config.feedback)
    histories = tuner.train_histories(start).positives()
    names = [name for name, part in config.parts.items() if not part.scorer.knows_cold]
    if config.is_auto:
        names = [name for name, scorer in SCORERS.items() if scorer.is_candidate(histories, context)]
    steps = len(names) * (1 + context.effort.passes) + (4 if context.has_features else 3)
    with progress_bar("Searching", steps, context.progress) as advance:
        # 1. The first scorer settles how feedback is read, and its reweighting is where the others start.
        lead = tuner.first_trial(names[0], start, default_reweighting(histories, validation.split))
        lead = tuner.tune_item_factor(lead)
        if feedback is None:
            lead = tuner.tune_feedback(tuner.tune_reweighting(tuner.tune_worths(tuner.tune_use_of_amounts(lead))))
        else:
            lead = tuner.tune_reweighting(lead)

        def try_scorer(name: str) -> Trial:
            return tuner.tune_reweighting(tuner.first_trial(name, lead.feedback, lead.reweighting), TUNED_IN_BLEND)

        # 2. Each scorer alone.
        trials = {}
        for name in names:
            trials[name] = lead if name == names[0] else try_scorer(name)
            advance(f"{name}: NDCG {trials[name].score:.4f}")
        for _ in range(context.effort.passes):
            best = max((trial.score for trial in trials.values() if trial.scorer.discovers), default=0)
            threshold = PRUNING_THRESHOLD * best if config.is_auto else 0
            for name, trial in trials.items():
                if trial.score >= threshold or not trial.scorer.discovers:
                    trials[name] = tuner.tune_settings(trial)
                advance(f"{name}: NDCG {trials[name].score:.4f}")
        if config.is_auto and _is_sasrec_worth_trying(trials, histories, context):
            trials[SASRec.name] = tuner.tune_settings(try_scorer(SASRec.name))
        advance("")

        for name, trial in trials.items():
            logger.info("Tuned %s to a validation NDCG of %.4f", name, trial.score)

        # 3. Their blend.
        if config.is_blend:
            components = tune_blend(trials, tuner)
        else:
            trials = {name: tuner.tune_reweighting(trial) for name, trial in trials.items()}
            components = {name: trial.component for name, trial in trials.items()}
        if earlier := EarlierPeriod.fit(components, validation, lead.feedback, config, plain):
            components = earlier.steadied(components, tuner.statistics(lead.feedback))
        advance("")

        # 4. Features, and then how much of each sparse table to keep.
        fallback_weight = 0.0
        if context.has_features:
            trials, components, tuner, fallback_weight = tune_features(trials, components, tuner, config, context)
            advance("")
        components = tune_densities(components, tuner, lead.feedback, config)
        result, blend = _result(trials, components, tuner, config)

        # 5. The ranker. That of a second search waits for the users' blend.
        if config.has_ranker and feedback is None:
            result = _with_ranker(result, blend, tuner, earlier, context)
        advance("")
    return replace(result, fallback_weight=fallback_weight), blend


def _with_ranker(
    result: SearchResult, blend: Blend, tuner: Tuner, earlier: EarlierPeriod | None, context: FitContext
) -> SearchResult:
    histories, statistics = tuner.query_histories(result.feedback), tuner.statistics(result.feedback)
    ranker, gain = try_ranker(blend, histories, tuner.validation, statistics, context)
    if ranker is not None and gain is not None and earlier is not None:
        gain = min(gain, earlier.gain(ranker, blend))
        ranker = ranker if gain > 0 else None
    return replace(result.with_gain("ranker", gain), ranker=ranker)


def _is_sasrec_worth_trying(trials: Mapping[str, Trial], histories: Histories, context: FitContext) -> bool:
    """Order matters enough for its cost where the Markov chain beats every other scorer, and the first clearly."""
    markov = trials.get(MarkovChain.name)
    if markov is None or context.effort.name == "quick":
        return False
    if context.effort.name == "thorough":
        return True
    others = [trial for trial in trials.values() if trial.scorer.discovers and trial is not markov]
    is_best = all(markov.score > other.score for other in others)
    return is_best and markov.clearly_beats(others[0]) and SASRec.is_affordable(histories, context)


def fixed_result(config: Config, context: FitContext, offers_own_items: bool) -> SearchResult:
    """Where there is no search."""
    main = config.main_scorer.name
    scorers = dict(config.parts)
    if config.is_auto:
        for name, weight in (FIXED_WEIGHTS_WITH_REPEATS if offers_own_items else FIXED_WEIGHTS).items():
            if name == "als" and context.pretrained:
                name = main  # which has the pretrained vectors
            scorers[name] = ScorerConfig(SCORERS[name], weight)
    elif config.is_blend and config.searches:
        scorers = {name: replace(part, weight=1 / len(scorers)) for name, part in scorers.items()}
    if context.has_features:
        for name, cold_weight in default_cold_weights(config, context).items():
            scorer = scorers.get(name) or ScorerConfig(SCORERS[name], 0.0)
            cold_weight = scorer.cold_weight or cold_weight
            towers = (scorer.towers or {}) if name == main else None
            scorers[name] = replace(scorer, cold_weight=cold_weight, towers=towers)
    return SearchResult(list(scorers.values()), feedback=Feedback().changed(config.feedback))


def _result(
    trials: Mapping[str, Trial], components: Components, tuner: Tuner, config: Config
) -> tuple[SearchResult, Blend]:
    """Keep the components that have a weight, those that the user named, and any with towers or given vectors.

    Their learned factors stay only if the lists are better for them.
    """
    validation, feedback = tuner.validation, next(iter(trials.values())).feedback
    names = sorted(trials, key=lambda name: -trials[name].score)
    scores, ranked = {name: trials[name].score for name in names}, [components[name] for name in names]
    kept = [
        component
        for component in ranked
        if not config.is_auto
        or component.weight
        or component.cold_weight
        or component.towers
        or component.scorer.is_pretrained
    ]

    def score(blend: list[BlendComponent]) -> float:
        return float(validation.ndcg(Blend(blend).scores(tuner.query_histories(feedback))).mean())

    def without_factors(component: BlendComponent) -> BlendComponent:
        settings = {name: value for name, value in component.reweighting.settings.items() if name not in LEARNED}
        settings |= config.part(component.scorer.name).reweighting
        return replace(component, reweighting=Reweighting.fit(tuner.statistics(feedback), settings, component.scorer))

    whole, gains = score(kept), {}
    plain = list(map(without_factors, kept))
    if any(a.reweighting.settings != b.reweighting.settings for a, b in zip(kept, plain, strict=True)):
        if (before := score(plain)) >= whole:
            kept, whole = plain, before
        elif before:
            gains["factors"] = whole / before - 1
    if len(ranked) > 1:
        scores["blend"] = whole
    fallback = ScorerConfig(Popular)
    if impersonal := [trials[name].component for name in names if isinstance(trials[name].scorer, Popular)]:
        fallback = ScorerConfig.from_component(impersonal[0], config.warm_starts)
    result = SearchResult(
        [ScorerConfig.from_component(component, config.warm_starts) for component in kept],
        fallback,
        feedback,
        ValidationSummary(validation.split, len(validation.users), tuner.trial_count, K, scores, gains),
    )
    return result, Blend(kept)
