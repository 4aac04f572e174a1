"""Adding features to a model that was chosen without them, so that they help it or leave it as it was."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job
from recsys_emb.recommend.search.blending import blended
from recsys_emb.recommend.search.climbing import Trial, is_clear
from recsys_emb.recommend.search.cold import ColdItems, for_cold_users, usual_cold_weights
from recsys_emb.recommend.search.setup import SHARED, Setup, Team
from recsys_emb.recommend.search.tuning import Tuner

EVENTS = (0, 1, 3, 10, 30)


class Described(NamedTuple):
    trials: dict[str, Trial]
    members: Team
    tuner: Tuner
    fallback_weight: float


def described(trials: Mapping[str, Trial], members: Team, tuner: Tuner, options: Options, job: Job) -> Described:
    """`job` has the features, which `tuner` and all that it made have not."""
    trials, lead = dict(trials), next(iter(trials.values()))
    width = job.item_count if job.cold is None else len(job.cold)
    judge = replace(tuner.judge, allowed=torch.arange(width, device=job.device) >= RESERVED)
    setup = Setup(judge, options, job, lead.feedback)
    for name in (name for name in usual_cold_weights(options, job) if name not in trials):
        trials[name] = setup.tuner.first(name, lead.feedback, lead.member.emphasis.settings)
        members = members | {name: replace(trials[name].member, weight=0.0)}
    cold_items = None if job.item_features is None else ColdItems(setup)
    change, fallback_weight = {} if cold_items is None else dict(cold_items.penalty(members)), 0.0
    if job.user_features is not None:
        general = [trial for trial in trials.values() if not trial.member.part.personal]
        fallback = max(general, key=lambda trial: trial.score).member if general else None
        penalty, fallback_weight = for_cold_users(setup, members, fallback)
        change |= penalty
    team = _for_warm_rows(setup.adapted(members, change), trials, setup)
    if cold_items is not None:
        team = cold_items.weighed(team)
    setup.tuner.trials += tuner.trials
    return Described(trials, team, setup.tuner, fallback_weight)


def _for_warm_rows(team: Team, trials: dict[str, Trial], setup: Setup) -> Team:
    """`team` itself, unless features clearly make it better. `trials` gets the scores of the parts that know them."""
    job, better = setup.job, team
    items_help = job.item_features is not None and job.item_features.informative
    users_help = job.user_features is not None and job.user_features.informative
    if not (items_help or users_help):
        return team
    frozen = team[setup.towers].part.is_frozen
    for name in ["item_events"] * (items_help and not frozen) + ["user_events"] * users_help:
        better = setup.remixed(better, setup.climbed(_alone(better, setup.towers), name, EVENTS))
    for name in {setup.towers, SHARED}.intersection(team):
        trials[name] = replace(trials[name], member=_alone(better, name)[name], ndcg=setup.ndcg(_alone(better, name)))
    if len(team) == 1:
        return better
    rivals = {name: replace(trials[name], member=_alone(better, name)[name]) for name in team if name != SHARED}
    if SHARED in team and items_help:
        rivals[SHARED] = trials[SHARED] = setup.tuner.emphasis(trials[SHARED])
    better = better | blended(rivals, setup.tuner, job.seed, settled=rivals.keys() - {SHARED})
    return better if is_clear(setup.ndcg(better) - setup.ndcg(team)) else team


def _alone(team: Team, name: str) -> Team:
    return {name: replace(team[name], weight=None)}
