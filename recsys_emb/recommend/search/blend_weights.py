"""The weights of a blend, by greedy ensemble selection with bagging (Caruana et al., 2004)."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recsys_emb.recommend.blend import BlendComponent
from recsys_emb.recommend.search.tuner import Trial, Tuner, is_significant
from recsys_emb.recommend.search.validation import CandidatePool

Components = dict[str, BlendComponent]  # by the scorer's name

SHARES = 20
RESAMPLES = 50
MIN_WEIGHT = 0.04
SMALL_WEIGHTS = (0.005, 0.01, 0.02, 0.035)  # for a concentrated scorer
RETUNING_WORK = 0.1  # of the usual, which leaves only the settings that are cheap to change


def tune_blend(trials: Mapping[str, Trial], tuner: Tuner, seed: int, fixed: Collection[str] = ()) -> Components:
    """Weigh the scorers. Those not `fixed` are tuned again, since a scorer's best alone seldom suits the blend."""
    # The best scorer that discovers goes first and so keeps a share: baskets rely on it.
    names = sorted(trials, key=lambda name: (not trials[name].scorer.discovers, -trials[name].score))
    components = {name: trials[name].component for name in names}
    queries = tuner.query_histories(trials[names[0]].feedback)
    pool = CandidatePool.of(components.values(), queries, tuner.validation)
    scores = {name: pool.scores(component) for name, component in components.items()}
    concentrated = [name for name in names if trials[name].scorer.concentrated]
    weights = select_weights(scores, pool, seed, concentrated)

    def ndcg_in_blend(name: str, component: BlendComponent) -> np.ndarray:
        total = weights[name] * (scores[name] if component is components[name] else pool.scores(component))
        for other in names:
            if other != name:
                total += weights[other] * scores[other]
        return pool.ndcg(total)

    for name in names:
        if not weights[name] or name in fixed:
            continue
        objective = partial(ndcg_in_blend, name)
        trial = tuner.tune_settings(replace(trials[name], ndcg=objective(components[name])), objective, RETUNING_WORK)
        best = tuner.tune_reweighting(trial, objective=objective).component
        if best is not components[name]:
            components[name], scores[name] = best, pool.scores(best)
    if any(components[name] is not trials[name].component for name in names):
        # A scorer that was tuned on the pool may now favour items outside it, whose harm would go unseen.
        pool = CandidatePool.of(components.values(), queries, tuner.validation)
        scores = {name: pool.scores(component) for name, component in components.items()}
        weights = select_weights(scores, pool, seed, concentrated)
    return {name: replace(component, weight=weights[name]) for name, component in components.items()}


def select_weights(
    scores: Mapping[str, Tensor], pool: CandidatePool, seed: int, concentrated: Collection[str] = ()
) -> dict[str, float]:
    """From each scorer's `scores` for the pool, weights that add up to 1. The first scorer always has some.

    Shares are added one at a time, each to the scorer that gains most by it. Of all the blends met on the way, the
    best on few users is partly luck, so the result is the mean of the best on each of many resamples of them.
    A whole share may be too much for a scorer that is `concentrated`, so one that gets none is tried at less.
    """
    by_scorer = torch.stack(list(scores.values()), 2)

    def ndcg(shares: np.ndarray) -> np.ndarray:
        return pool.ndcg(by_scorer @ torch.from_numpy(shares).to(by_scorer))

    one_share = np.eye(len(scores))
    tried = [(one_share[0], ndcg(one_share[0]))]
    for _ in range(SHARES - 1):
        best_so_far, _ = tried[-1]
        tried += sorted(((shares, ndcg(shares)) for shares in best_so_far + one_share), key=lambda pair: pair[1].sum())
    blends, results = map(np.stack, zip(*tried, strict=True))
    winners = blends[bootstrap_winners(results, seed)]
    weights = (winners / winners.sum(1, keepdims=True)).mean(0)
    weights[1:] *= weights[1:] >= MIN_WEIGHT
    for position, name in enumerate(scores):
        if name in concentrated and not weights[position]:
            options = [weights + small * one_share[position] for small in SMALL_WEIGHTS]
            best = max(options, key=lambda shares: ndcg(shares).sum())
            if is_significant(ndcg(best) - ndcg(weights)):
                weights = best
    return dict(zip(scores, (weights / weights.sum()).tolist(), strict=True))


def bootstrap_winners(results: np.ndarray, seed: int) -> np.ndarray:
    """Of an (option, user) table, the best row on each Bayesian bootstrap of the users. A tie goes to the first."""
    draws = np.random.default_rng(seed).exponential(size=(results.shape[1], RESAMPLES))
    return (results @ draws).argmax(0)
