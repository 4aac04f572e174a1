"""From scorers that were tuned alone to a blend: which to keep, at what weights, and with which settings."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.search.learning_to_rank import Components, Learned
from recsys_emb.recommend.search.tuner import Trial, Tuner, is_significant
from recsys_emb.recommend.search.validation import CandidatePool

RESAMPLES = 50
MIN_SHARE = 0.03  # of the scores at the top of the lists. A scorer that gives less is not worth its time
WEIGHT_FACTORS, STANDARD_ERRORS = (0.1, 0.5, 2.0, 10.0), 2.0  # what is tried on a learned weight, and the gain it needs
RETUNING_WORK = 0.1  # of the usual, which leaves only the settings that are cheap to change


def tune_blend(trials: Mapping[str, Trial], tuner: Tuner, fixed: Collection[str] = ()) -> Components:
    """Weigh the scorers. Those not `fixed` are tuned again, since a scorer's best alone seldom suits the blend."""
    # The best scorer that discovers goes first and so keeps a share: baskets rely on it.
    names = sorted(trials, key=lambda name: (not trials[name].scorer.discovers, -trials[name].score))
    feedback = trials[names[0]].feedback
    alone = {name: trials[name].component for name in names}
    pool = tuner.pool(alone, feedback)
    components = without_slight(tuner.learn(alone, pool, feedback))
    scores = {name: pool.blend_scores([component]) for name, component in components.items()}

    def ndcg_in_blend(name: str, component: BlendComponent) -> np.ndarray:
        total = pool.blend_scores([replace(component, weight=components[name].weight)])
        return pool.ndcg(sum((each for other, each in scores.items() if other != name), total))

    for name, component in components.items():
        if name in fixed:
            continue
        objective = partial(ndcg_in_blend, name)
        trial = replace(trials[name], component=component, ndcg=pool.ndcg(torch.stack(list(scores.values())).sum(0)))
        best = tuner.tune_reweighting(tuner.tune_settings(trial, objective, RETUNING_WORK), objective=objective)
        if best is not trial:
            components[name] = replace(best.component, weight=component.weight)
            scores[name] = pool.blend_scores([components[name]])
    # The scorers may now favour items outside the pool, whose harm would go unseen.
    pool = tuner.pool(components, feedback)
    components = _checked_by_ndcg(without_slight(tuner.learn(components, pool, feedback)), pool)
    return {name: components.get(name) or replace(alone[name], weight=0.0) for name in names}


def without_slight(learned: Learned) -> Components:
    """The first scorer, and those that give enough to the lists, at weights that add up to 1."""
    first = next(iter(learned.components))
    kept = {
        name: each for name, each in learned.components.items() if name == first or learned.shares[name] >= MIN_SHARE
    }
    return _scaled(kept, {})


def _checked_by_ndcg(components: Components, pool: CandidatePool) -> Components:
    """The loss that was lowered is not NDCG. Where that clearly wants a weight higher or lower, it has its way."""
    scores = torch.stack([pool.blend_scores([component]) for component in components.values()], 2)

    def ndcg(factors: dict[str, float]) -> np.ndarray:
        return pool.ndcg(scores @ torch.tensor([factors.get(name, 1.0) for name in components]).to(scores))

    chosen: dict[str, float] = {}
    for name in components:
        best = max(({**chosen, name: factor} for factor in WEIGHT_FACTORS), key=lambda each: ndcg(each).sum())
        if is_significant(ndcg(best) - ndcg(chosen), STANDARD_ERRORS):
            chosen = best
    return _scaled(components, chosen)


def _scaled(components: Components, factors: Mapping[str, float]) -> Components:
    """With their weights multiplied by any `factors`, and then brought to a sum of 1."""
    weights = {name: (each.weight or 0) * factors.get(name, 1) for name, each in components.items()}
    return {name: replace(each, weight=weights[name] / sum(weights.values())) for name, each in components.items()}


def bootstrap_winners(results: np.ndarray, seed: int) -> np.ndarray:
    """Of an (option, user) table, the best row on each Bayesian bootstrap of the users. A tie goes to the first."""
    draws = np.random.default_rng(seed).exponential(size=(results.shape[1], RESAMPLES))
    return (results @ draws).argmax(0)
