"""The weights of a blend, by NDCG on each user's pooled best candidates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.blend import Blend, Member
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.search.judge import Judge, K
from recsys_emb.validation.metrics import ndcg

SHORTLIST = 50  # from each part
SHARES = 20
RESAMPLES = 50
LEAST_WEIGHT = 0.04


def weigh(members: Sequence[Member], histories: Histories, judge: Judge, seed: int) -> list[float]:
    """Weights that add up to 1. The first member always has some.

    Shares are added one at a time, each to the part that gains most by it. Of all the blends met on the way, the
    best on few users is partly luck, so the result is the mean of the best on each of many resamples of them.
    """
    scores, hits, relevant = _shortlists(members, histories, judge)
    places = min(K, hits.shape[1])

    def quality(shares: np.ndarray) -> np.ndarray:
        blended = scores @ torch.from_numpy(shares).to(scores)
        best = blended.masked_fill_(hits < 0, -torch.inf).topk(places).indices
        return ndcg((hits.gather(1, best) > 0).cpu().numpy(), relevant, K)

    steps = np.eye(len(members))
    blends, qualities = [steps[0]], [quality(steps[0])]
    for _ in range(SHARES - 1):
        tried = sorted(((quality(shares), shares) for shares in blends[-1] + steps), key=lambda each: each[0].sum())
        qualities += [found for found, _ in tried]
        blends += [shares for _, shares in tried]
    draws = np.random.default_rng(seed).exponential(size=(len(relevant), RESAMPLES))
    winners = np.stack(blends)[(np.stack(qualities) @ draws).argmax(0)]
    weights = (winners / winners.sum(1, keepdims=True)).mean(0)
    weights[1:] *= weights[1:] >= LEAST_WEIGHT
    return (weights / weights.sum()).tolist()


def _shortlists(members: Sequence[Member], histories: Histories, judge: Judge) -> tuple[Tensor, Tensor, np.ndarray]:
    """Scores (user, candidate, part), which candidates are hits, and each user's number of relevant items.

    A hit is 1 and a miss 0; -1 marks a slot that is empty or repeats another.
    """
    scores = [Blend([replace(member, weight=1.0)]).scores(histories) for member in members]
    items = torch.cat([judge.top(each, SHORTLIST) for each in scores], 1).sort().values
    void = (items < 0) | (items.diff(prepend=items[:, :1] - 1) == 0)
    owners = torch.arange(len(items), device=items.device).repeat_interleave(items.shape[1])
    wanted = Bags.from_pairs(owners, items.clamp(min=0).flatten(), len(items))
    found = judge.hits(items)
    hits = torch.from_numpy(found).to(items).masked_fill(void, -1)
    # Users with no hit score zero under any weights. One stays, so that there is always someone to score.
    users = np.union1d(found.any(1).nonzero()[0], [0])
    by_part = torch.stack([each.at(wanted).view_as(items)[users] for each in scores], 2)
    return by_part, hits[users], judge.relevant.lengths.cpu().numpy()[users]
