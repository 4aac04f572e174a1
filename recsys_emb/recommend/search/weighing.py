"""The weights of a blend."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from recsys_emb.recommend.search.climbing import is_clear
from recsys_emb.recommend.search.shortlist import Shortlist

SHARES = 20
RESAMPLES = 50
LEAST_WEIGHT = 0.04
PINCHES = (0.005, 0.01, 0.02, 0.035)


def weigh(
    scores: Mapping[str, Tensor], shortlist: Shortlist, seed: int, peaked: Collection[str] = ()
) -> dict[str, float]:
    """From each part's `scores` for the shortlist, weights that add up to 1. The first part always has some.

    Shares are added one at a time, each to the part that gains most by it. Of all the blends met on the way, the
    best on few users is partly luck, so the result is the mean of the best on each of many resamples of them.
    A whole share may be too much for a part that is `peaked`, so one that gets none is tried at a pinch.
    """
    by_part = torch.stack(list(scores.values()), 2)

    def quality(shares: np.ndarray) -> np.ndarray:
        return shortlist.ndcg(by_part @ torch.from_numpy(shares).to(by_part))

    steps = np.eye(len(scores))
    blends, qualities = [steps[0]], [quality(steps[0])]
    for _ in range(SHARES - 1):
        tried = sorted(((quality(shares), shares) for shares in blends[-1] + steps), key=lambda each: each[0].sum())
        qualities += [found for found, _ in tried]
        blends += [shares for _, shares in tried]
    winners = np.stack(blends)[resampled_winners(np.stack(qualities), seed)]
    weights = (winners / winners.sum(1, keepdims=True)).mean(0)
    weights[1:] *= weights[1:] >= LEAST_WEIGHT
    for step in (step for step, name in zip(steps, scores, strict=True) if name in peaked and not step @ weights):
        pinched = max((weights + pinch * step for pinch in PINCHES), key=lambda shares: quality(shares).sum())
        weights = pinched if is_clear(quality(pinched) - quality(weights)) else weights
    return dict(zip(scores, (weights / weights.sum()).tolist(), strict=True))


def resampled_winners(qualities: np.ndarray, seed: int) -> np.ndarray:
    """Of a (rival, user) table, the best row on each of many resamples of the users. A tie goes to the first."""
    draws = np.random.default_rng(seed).exponential(size=(qualities.shape[1], RESAMPLES))
    return (qualities @ draws).argmax(0)
