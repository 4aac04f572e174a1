"""How many of its weights each item-to-item table needs: the fewest with which the blend's lists are as good."""

from dataclasses import replace

from torch import Tensor

from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.scorers.tables import ItemToItemScorer
from recsys_emb.recommend.search.learning_to_rank import Components
from recsys_emb.recommend.search.tuner import Tuner
from recsys_emb.recommend.search.validation import CandidatePool, K
from recsys_emb.recommend.strengths import Feedback

DENSITIES = (0.5, 0.25, 0.125, 0.0625)
MIN_WEIGHTS = 2**20  # which take under 3 MB, so to keep fewer would risk quality for nothing
# Of the lists that all the weights give, the share of the items that must stay. NDCG is too noisy to be trusted alone:
# lists that change more can pass by luck, and lists that hardly change can fail by it.
LEAST_OVERLAP, SAFE_OVERLAP = 0.94, 0.98
MAX_LOSS = 0.002  # of NDCG, between those two


def tune_densities(components: Components, tuner: Tuner, feedback: Feedback, config: Config) -> Components:
    """The largest table goes first. Each is judged with those before it pruned, so the losses cannot add up."""
    active = {name: component for name, component in components.items() if component.is_active}
    tables = {
        name: scorer
        for name, component in active.items()
        if isinstance(scorer := component.scorer, ItemToItemScorer)
        and "density" in scorer.settings.keys() - config.part(name).settings
        and DENSITIES[0] * len(scorer.table.indices) >= MIN_WEIGHTS
    }
    if not tables:
        return components
    pool = CandidatePool.of([Blend(list(active.values()))], tuner.query_histories(feedback), tuner.validation)
    whole = total = pool.blend_scores(list(active.values()))
    least_ndcg, chosen = (1 - MAX_LOSS) * pool.ndcg(whole).sum(), dict(components)
    for name in sorted(tables, key=lambda name: -len(tables[name].table.indices)):
        others = total - pool.blend_scores([active[name]])
        densities = [density for density in DENSITIES if density * len(tables[name].table.indices) >= MIN_WEIGHTS]
        for scorer in tables[name].pruned(densities, tuner.statistics(feedback).totals):
            tuner.trial_count += 1
            component = replace(active[name], scorer=scorer)
            scores = others + pool.blend_scores([component])
            overlap = _overlap(scores, whole, pool.is_void)
            if overlap < LEAST_OVERLAP:
                break
            if overlap >= SAFE_OVERLAP or pool.ndcg(scores).sum() >= least_ndcg:
                chosen[name], total = component, scores
    return chosen


def _overlap(scores: Tensor, others: Tensor, is_void: Tensor) -> float:
    """The share of the top K by `others` that are in the top K by `scores`."""

    def is_listed(values: Tensor) -> Tensor:
        return (
            values.masked_fill(is_void, -float("inf")).argsort(descending=True, stable=True).argsort() < K
        ) & ~is_void

    wanted = is_listed(others)
    return float((is_listed(scores) & wanted).sum() / wanted.sum().clamp(min=1))
