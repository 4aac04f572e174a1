"""Making tuned parts into a team."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from recsys_emb.recommend.member import Member
from recsys_emb.recommend.search.climbing import Trial
from recsys_emb.recommend.search.shortlist import Shortlist
from recsys_emb.recommend.search.tuning import Tuner
from recsys_emb.recommend.search.weighing import weigh

NEARLY_FREE = 0.1  # of the usual work, which leaves only the settings that are cheap to change


def blended(trials: Mapping[str, Trial], tuner: Tuner, seed: int, settled: Collection[str] = ()) -> dict[str, Member]:
    """Each part with its weight. Unless `settled`, it is tuned again: its best alone seldom suits the blend."""
    # The best part that discovers goes first and so keeps a share: baskets rely on it.
    names = sorted(trials, key=lambda name: (not trials[name].member.part.discovers, -trials[name].score))
    members = {name: trials[name].member for name in names}
    shortlist = Shortlist(list(members.values()), tuner.asked(trials[names[0]].feedback), tuner.judge)
    scores = {name: shortlist.scores(member) for name, member in members.items()}
    peaked = [name for name in names if members[name].part.peaked]
    weights = weigh(scores, shortlist, seed, peaked)

    def ndcg_in_blend(name: str, member: Member) -> np.ndarray:
        mine: Tensor = scores[name] if member is members[name] else shortlist.scores(member)
        return shortlist.ndcg(
            sum((weights[other] * scores[other] for other in names if other != name), weights[name] * mine)
        )

    for name in (name for name in names if weights[name] and name not in settled):
        measure = partial(ndcg_in_blend, name)
        trial = tuner.settings(replace(trials[name], ndcg=measure(members[name])), measure, NEARLY_FREE)
        best = tuner.emphasis(trial, measure=measure).member
        if best is not members[name]:
            members[name], scores[name] = best, shortlist.scores(best)
    if any(members[name] is not trials[name].member for name in names):
        weights = weigh(scores, shortlist, seed, peaked)
    return {name: replace(member, weight=weights[name]) for name, member in members.items()}
