"""The course of a search. A named method is the same search, confined to one part."""

from collections.abc import Mapping
from dataclasses import replace

from recsys_emb.core.progress import progress_bar
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.emphasis import first_guess
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job, VectorPart
from recsys_emb.recommend.parts.again import Again
from recsys_emb.recommend.recency import is_timed
from recsys_emb.recommend.search.climbing import Trial
from recsys_emb.recommend.search.judge import Judge, K
from recsys_emb.recommend.search.plan import Plan, Recipe, Validation
from recsys_emb.recommend.search.tuning import Tuner
from recsys_emb.recommend.search.weighing import weigh

FIXED_WEIGHTS = {"neighbours": 0.5, "als": 0.45, "popular": 0.05}
FIXED_WEIGHTS_WITH_REPEATS = {"neighbours": 0.3, "als": 0.25, "again": 0.4, "popular": 0.05}
CONTENDING = 0.85  # of the best part's NDCG: a costly part that starts below this is not tuned further


def choose(log: EventLog, options: Options, job: Job) -> Plan:
    judge = Judge.of(log, options.repeats, job) if options.searches else None
    if judge is None:
        return _fixed(options)
    tuner = Tuner(judge, options, job)
    histories = tuner.train(Feedback()).interests()
    names, trials = _candidates(options, is_timed(histories)), {}
    with progress_bar("Searching", len(names) * (1 + job.effort.passes), job.progress) as advance:
        # The first part settles how feedback is read, and its emphasis is where the others start.
        lead = tuner.feedback(tuner.emphasis(tuner.first(names[0], Feedback(), first_guess(histories))))
        shared = lead.feedback, lead.member.emphasis.settings
        for name in names:
            trials[name] = lead if name == names[0] else tuner.emphasis(tuner.first(name, *shared))
            advance(f"{name}: NDCG {trials[name].score:.4f}")
        for done in range(1, job.effort.passes + 1):
            bar = CONTENDING * max(trial.score for trial in trials.values() if _discovers(trial))
            for name, trial in trials.items():
                if trial.score >= bar or not _discovers(trial):
                    trials[name] = tuner.settings(trial)
                    if done < job.effort.passes:
                        trials[name] = tuner.emphasis(trials[name])
                advance(f"{name}: NDCG {trials[name].score:.4f}")
        return _plan(trials, _weights(trials, tuner, job), tuner, options)


def _discovers(trial: Trial) -> bool:
    """Whether its part finds new items for each user, as the costly parts do."""
    return trial.member.part.personal and not isinstance(trial.member.part, Again)


def _candidates(options: Options, timed: bool) -> list[str]:
    if options.method != "auto":
        return [options.method]
    wanted = {"two-tower": options.effort != "quick", "again": options.repeats, "popular": True, "recent": timed}
    return ["neighbours", "als", *(name for name in wanted if wanted[name])]


def _fixed(options: Options) -> Plan:
    if options.method != "auto":
        return Plan([Recipe(options.method, settings=options.settings)])
    weights = FIXED_WEIGHTS_WITH_REPEATS if options.repeats else FIXED_WEIGHTS
    return Plan([Recipe(name, weight) for name, weight in weights.items()])


def _weights(trials: Mapping[str, Trial], tuner: Tuner, job: Job) -> Mapping[str, float | None]:
    """The best part that discovers goes first and so keeps a share: baskets and new items rely on it."""
    if len(trials) == 1:
        return dict.fromkeys(trials)
    names = sorted(trials, key=lambda name: (not _discovers(trials[name]), -trials[name].score))
    members, histories = [trials[name].member for name in names], tuner.asked(trials[names[0]].feedback)
    return dict(zip(names, weigh(members, histories, tuner.judge, job.seed), strict=True))


def _plan(trials: Mapping[str, Trial], weights: Mapping[str, float | None], tuner: Tuner, options: Options) -> Plan:
    def recipe(name: str, weight: float | None) -> Recipe:
        part, emphasis = trials[name].member.part, trials[name].member.emphasis
        return Recipe(name, weight, part.settings, emphasis.settings, part if options.warm_starts else None)

    ranked = sorted(trials, key=lambda name: -trials[name].score)
    for_vectors = next((name for name in ranked if isinstance(trials[name].member.part, VectorPart)), None)
    kept = [name for name in ranked if weights[name] != 0 or name == for_vectors]
    feedback, judge = trials[ranked[0]].feedback, tuner.judge
    scores = {name: trials[name].score for name in ranked}
    if len(trials) > 1:
        blend = Blend([replace(trials[name].member, weight=weights[name]) for name in kept])
        scores["blend"] = float(judge.ndcg(blend.scores(tuner.asked(feedback))).mean())
    return Plan(
        [recipe(name, weights[name]) for name in kept],
        next((recipe(name, None) for name in ranked if not trials[name].member.part.personal), Recipe("popular")),
        feedback,
        Validation(judge.split, len(judge.users), tuner.trials, K, scores),
    )
