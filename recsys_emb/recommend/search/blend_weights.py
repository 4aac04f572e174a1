"""Making tuned parts into a team."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recsys_emb.recommend.blend import BlendComponent
from recsys_emb.recommend.search.tuner import Trial, Tuner, is_significant
from recsys_emb.recommend.search.validation import CandidatePool

SHARES = 20
RESAMPLES = 50
LEAST_WEIGHT = 0.04
PINCHES = (0.005, 0.01, 0.02, 0.035)
NEARLY_FREE = 0.1  # of the usual work, which leaves only the settings that are cheap to change


def weigh(
    scores: Mapping[str, Tensor], pool: CandidatePool, seed: int, peaked: Collection[str] = ()
) -> dict[str, float]:
    """From each part's `scores` for the shortlist, weights that add up to 1. The first part always has some.

    Shares are added one at a time, each to the part that gains most by it. Of all the blends met on the way, the
    best on few users is partly luck, so the result is the mean of the best on each of many resamples of them.
    A whole share may be too much for a part that is `peaked`, so one that gets none is tried at a pinch.
    """
    by_part = torch.stack(list(scores.values()), 2)

    def quality(shares: np.ndarray) -> np.ndarray:
        return pool.ndcg(by_part @ torch.from_numpy(shares).to(by_part))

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
        weights = pinched if is_significant(quality(pinched) - quality(weights)) else weights
    return dict(zip(scores, (weights / weights.sum()).tolist(), strict=True))


def resampled_winners(qualities: np.ndarray, seed: int) -> np.ndarray:
    """Of a (rival, user) table, the best row on each of many resamples of the users. A tie goes to the first."""
    draws = np.random.default_rng(seed).exponential(size=(qualities.shape[1], RESAMPLES))
    return (qualities @ draws).argmax(0)


def blended(
    trials: Mapping[str, Trial], tuner: Tuner, seed: int, settled: Collection[str] = ()
) -> dict[str, BlendComponent]:
    """Each part with its weight. Unless `settled`, it is tuned again: its best alone seldom suits the blend."""
    # The best part that discovers goes first and so keeps a share: baskets rely on it.
    names = sorted(trials, key=lambda name: (not trials[name].component.scorer.discovers, -trials[name].score))
    components = {name: trials[name].component for name in names}
    pool = CandidatePool(list(components.values()), tuner.asked(trials[names[0]].feedback), tuner.validation_set)
    scores = {name: pool.scores(component) for name, component in components.items()}
    peaked = [name for name in names if components[name].scorer.peaked]
    weights = weigh(scores, pool, seed, peaked)

    def ndcg_in_blend(name: str, component: BlendComponent) -> np.ndarray:
        mine: Tensor = scores[name] if component is components[name] else pool.scores(component)
        return pool.ndcg(
            sum((weights[other] * scores[other] for other in names if other != name), weights[name] * mine)
        )

    for name in (name for name in names if weights[name] and name not in settled):
        measure = partial(ndcg_in_blend, name)
        trial = tuner.settings(replace(trials[name], ndcg=measure(components[name])), measure, NEARLY_FREE)
        best = tuner.reweighting(trial, measure=measure).component
        if best is not components[name]:
            components[name], scores[name] = best, pool.scores(best)
    if any(components[name] is not trials[name].component for name in names):
        weights = weigh(scores, pool, seed, peaked)
    return {name: replace(component, weight=weights[name]) for name, component in components.items()}
