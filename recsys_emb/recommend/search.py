"""Choosing the weights of `auto`'s parts on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.events import EventLog, Histories
from recsys_emb.recommend.parts import PARTS, Job, VectorPart
from recsys_emb.validation.metrics import ndcg
from recsys_emb.validation.splits import hold_out_latest, hold_out_random

HOLDOUT = 0.15
FEWEST_USERS, MOST_USERS = 50, 3000
SHORTLIST = 100  # from each part
ROUNDS = 20
K = 20
FIXED_WEIGHTS = {"als": 0.3, "two-tower": 0.3, "neighbours": 0.35, "popular": 0.05}


@dataclass(frozen=True)
class Validation:
    """NDCG at `k` on the held-out rows, for each part alone and for the `blend`."""

    users: int
    k: int
    ndcg: Mapping[str, float]


class _Truth(NamedTuple):
    histories: Histories  # of the validation users, without the held-out rows
    relevant: Bags
    banned: Bags


def choose_weights(log: EventLog, job: Job, repeats: bool) -> tuple[Mapping[str, float], Validation | None]:
    """The parts to keep, best first, with their weights; and the proof, if there was enough to validate on."""
    if log.times is None:
        held = hold_out_random(log.users, HOLDOUT, job.seed)
    else:
        held = hold_out_latest(log.users, log.times, HOLDOUT, job.seed)
    train = log.where(~held).histories().to(job.device)
    truth = _truth(train, log.where(held).likes().histories().to(job.device), job, repeats)
    if len(truth.histories) < FEWEST_USERS:
        return FIXED_WEIGHTS, None
    scores, hits = _shortlists([Blend([(part.fit(train, {}, job), 1.0)]) for part in PARTS.values()], truth, job)

    def quality(weights: Tensor) -> float:
        blended = torch.einsum("p,puc->uc", weights, scores).masked_fill(hits < 0, -torch.inf)
        best = blended.topk(min(K, blended.shape[1])).indices
        return float(ndcg(hits.gather(1, best) > 0, truth.relevant.lengths).mean())

    # Parts are added one share at a time, with replacement: coarse weights overfit few users less.
    shares = torch.eye(len(PARTS), device=job.device)
    path = [max(shares, key=quality)]
    for _ in range(ROUNDS - 1):
        path.append(max(path[-1] + shares, key=quality))
    best = max(path, key=quality)
    alone = {name: quality(share) for name, share in zip(PARTS, shares, strict=True)}
    weights = dict(zip(PARTS, (best.double() / best.sum()).tolist(), strict=True))
    ranked = sorted(PARTS, key=alone.__getitem__, reverse=True)
    for_vectors = next(name for name in ranked if issubclass(PARTS[name], VectorPart))
    kept = {name: weights[name] for name in ranked if weights[name] or name == for_vectors}
    return kept, Validation(len(truth.histories), K, {**alone, "blend": quality(best)})


def _truth(train: Histories, relevant: Bags, job: Job, repeats: bool) -> _Truth:
    banned = Bags.empty(len(train), job.device) if repeats else train
    relevant = relevant.where(~torch.isin(_pair_keys(relevant, job), _pair_keys(banned, job)))
    users = ((relevant.lengths > 0) & (train.interests().lengths > 0)).nonzero()[:, 0]
    users = users[np.random.default_rng(job.seed).permutation(len(users))[:MOST_USERS]]
    return _Truth(train.take(users), relevant.take(users), banned.take(users))


def _shortlists(parts: list[Blend], truth: _Truth, job: Job) -> tuple[Tensor, Tensor]:
    """Every part's scores (part, user, candidate) for each user's pooled best candidates, and which are hits.

    A hit is 1 and a miss 0; -1 marks a slot that is empty or repeats another.
    """
    allowed = torch.arange(job.item_count, device=job.device) >= RESERVED
    scores = [part.scores(truth.histories) for part in parts]
    items = torch.cat([each.top(SHORTLIST, allowed, truth.banned).items for each in scores], 1).sort().values
    void = (items < 0) | (items.diff(prepend=items[:, :1] - 1) == 0)
    owners = torch.arange(len(items), device=job.device).repeat_interleave(items.shape[1])
    wanted = Bags.from_pairs(owners, items.clamp(min=0).flatten(), len(items))
    hits = torch.isin(_pair_keys(wanted, job), _pair_keys(truth.relevant, job)).view_as(items)
    return torch.stack([each.at(wanted).view_as(items) for each in scores]), hits.long().masked_fill(void, -1)


def _pair_keys(bags: Bags, job: Job) -> Tensor:
    return bags.owners * job.item_count + bags.indices
