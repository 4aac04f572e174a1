"""The course of a search. A named method is the same search, confined to one part."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from recsys_emb.display import progress_bar
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.emphasis import first_guess
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member, for_vectors
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job
from recsys_emb.recommend.parts.sequence import Sequence
from recsys_emb.recommend.parts.similar_users import SimilarUsers
from recsys_emb.recommend.recency import is_timed
from recsys_emb.recommend.search.blending import blended
from recsys_emb.recommend.search.climbing import Trial
from recsys_emb.recommend.search.cold import usual_cold_weights
from recsys_emb.recommend.search.describing import described
from recsys_emb.recommend.search.judge import Judge, K
from recsys_emb.recommend.search.plan import Plan, Recipe, Validation
from recsys_emb.recommend.search.tuning import Tuner

FIXED_WEIGHTS = {"neighbours": 0.5, "als": 0.45, "popular": 0.05}
FIXED_WEIGHTS_WITH_REPEATS = {"neighbours": 0.3, "als": 0.25, "again": 0.4, "popular": 0.05}
FOR_THE_BLEND = ("popularity", "rarity", "trend_days", "fade_days")  # not worth tuning on each part alone
CONTENDING = 0.8  # of the best NDCG: a part that discovers, and starts below this, is not fitted again


def choose(log: EventLog, options: Options, job: Job) -> Plan:
    judge = Judge.of(log, options, job) if options.searches else None
    if judge is None:
        return _fixed(options, job)
    tuner, fallback_weight = Tuner(judge, options, replace(job, item_features=None, user_features=None, cold=None)), 0.0
    histories = tuner.train(Feedback()).interests()
    names, trials = _candidates(options, histories, job), {}
    with progress_bar(
        "Searching", len(names) * (1 + job.effort.passes) + 2 + job.has_features, job.progress
    ) as advance:
        # The first part settles how feedback is read, and its emphasis is where the others start.
        lead = tuner.amounts(tuner.first(names[0], Feedback(), first_guess(histories)))
        lead = tuner.feedback(tuner.emphasis(lead))
        shared = lead.feedback, lead.member.emphasis.settings
        for name in names:
            trials[name] = lead if name == names[0] else tuner.emphasis(tuner.first(name, *shared), FOR_THE_BLEND)
            advance(f"{name}: NDCG {trials[name].score:.4f}")
        for _ in range(job.effort.passes):
            bar = CONTENDING * max(trial.score for trial in trials.values() if trial.member.part.discovers)
            for name, trial in trials.items():
                if trial.score >= bar or not trial.member.part.discovers:
                    trials[name] = tuner.settings(trial)
                advance(f"{name}: NDCG {trials[name].score:.4f}")
        if _deserves_sequence(trials, options, histories, job):
            trial = tuner.emphasis(tuner.first(Sequence.name, *shared), FOR_THE_BLEND)
            trials[Sequence.name] = tuner.settings(trial)
        advance("")
        if len(names) == 1:
            trials[names[0]] = tuner.emphasis(trials[names[0]])
        members = blended(trials, tuner, job.seed) if len(names) > 1 else {names[0]: trials[names[0]].member}
        advance("")
        if job.has_features:
            trials, members, tuner, fallback_weight = described(trials, members, tuner, options, job)
            advance("")
    return replace(_plan(trials, members, tuner, options), fallback_weight=fallback_weight)


def _candidates(options: Options, histories: Histories, job: Job) -> list[str]:
    if options.method != "auto":
        return [options.method]
    wanted = {
        "two-tower": options.effort != "quick" or job.vectors is not None,
        "follows": is_timed(histories),
        "similar-users": SimilarUsers.affordable(histories),
        "again": options.repeats,
        "popular": True,
        "recent": is_timed(histories),
    }
    return ["neighbours", "als", *filter(wanted.get, wanted)]


def _deserves_sequence(trials: Mapping[str, Trial], options: Options, histories: Histories, job: Job) -> bool:
    """It costs as much as all the other parts. Order matters enough for that where `follows` beats them all."""
    if "follows" not in trials or options.effort == "quick":
        return False
    rivals = (trial for name, trial in trials.items() if trial.member.part.discovers and name != "follows")
    order_matters = all(map(trials["follows"].clearly_beats, rivals))
    return options.effort == "thorough" or (order_matters and Sequence.affordable(histories, job))


def _fixed(options: Options, job: Job) -> Plan:
    weights = FIXED_WEIGHTS_WITH_REPEATS if options.repeats else FIXED_WEIGHTS
    names = {"als": job.vectors.part} if job.vectors else {}
    recipes = {names.get(name, name): Recipe(names.get(name, name), weight) for name, weight in weights.items()}
    if options.method != "auto":
        recipes = {options.method: Recipe(options.method, settings=options.settings)}
    for name, cold_weight in usual_cold_weights(options, job).items() if job.has_features else ():
        recipe = recipes.get(name, Recipe(name, 0.0))
        recipes[name] = replace(recipe, cold_weight=cold_weight, towers={} if name == options.towers else None)
    return Plan(list(recipes.values()))


def _plan(trials: Mapping[str, Trial], members: Mapping[str, Member], tuner: Tuner, options: Options) -> Plan:
    recipe = partial(Recipe.of, warm_start=options.warm_starts)
    scores = {name: trial.score for name, trial in sorted(trials.items(), key=lambda each: -each[1].score)}
    ranked, feedback, judge = [members[name] for name in scores], next(iter(trials.values())).feedback, tuner.judge
    kept = [member for member in ranked if member.weight != 0 or member.cold_weight or member is for_vectors(ranked)]
    if len(ranked) > 1:
        scores["blend"] = float(judge.ndcg(Blend(kept).scores(tuner.asked(feedback))).mean())
    for_strangers = [recipe(replace(member, weight=None)) for member in ranked if not member.part.personal]
    validation = Validation(judge.split, len(judge.users), tuner.trials, K, scores)
    return Plan([recipe(member) for member in kept], [*for_strangers, Recipe("popular")][0], feedback, validation)
