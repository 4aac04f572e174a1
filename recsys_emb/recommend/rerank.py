"""Re-ranking for variety and for novelty.

Near-duplicates go down by maximal marginal relevance (Carbonell and Goldstein, 1998), and well-known items by a factor.
"""

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import TopK
from recsys_emb.recommend.caps import Caps

MIN_CANDIDATES, MAX_MMR_LIST = 100, 1000
COSINE_POWER = 3  # so that near-duplicates weigh far more than items that are merely related
CHUNK_NUMBERS = 2**22
# Best-sellers are held back most. To hold back the middle as hard would cost much accuracy, and free few places.
HEAD_PENALTY, HEAD_POWER, COUNT_PENALTY = 2.2, 3, 0.165


def popularity_penalties(user_counts: Tensor) -> Tensor:
    """By item. It grows with the share of all pairs whose items are no better known."""
    ascending = user_counts.sort().values
    totals = ascending.cumsum(0)
    shares = totals[torch.searchsorted(ascending, user_counts, right=True) - 1] / totals[-1].clamp(min=1)
    return HEAD_PENALTY * shares**HEAD_POWER + COUNT_PENALTY * user_counts.log1p()


def novelty_factors(penalties: Tensor, novelty: float) -> Tensor:
    """The square gives most of the scale to the mild settings, which are the useful ones."""
    return (-(novelty**2) * penalties).exp()


def mmr_candidate_count(k: int) -> int:
    return max(MIN_CANDIDATES, 3 * k)


def mmr(
    candidates: TopK,
    unit_vectors: Tensor,
    k: int,
    diversity: float,
    is_pinned: Tensor | None = None,
    caps: Caps | None = None,
) -> TopK:
    """Each rank goes to the highest (1 - diversity) x relevance - diversity x similarity to an item above it.

    Relevance is the score, scaled from 0 to 1 among a list's candidates. Scores are kept as they are. The candidates
    that `is_pinned` marks lie first, and stay so. One that the `caps` have no room for is taken last.
    """
    step = max(1, CHUNK_NUMBERS // (candidates.items.shape[1] * unit_vectors.shape[1]))
    relevance = _relevance(candidates, diversity, is_pinned)
    chunks = zip(candidates.items.split(step), relevance.split(step), strict=True)
    chosen = torch.cat([_select(items, each, unit_vectors, k, diversity, caps) for items, each in chunks])
    return TopK(candidates.items.gather(1, chosen), candidates.scores.gather(1, chosen))


def _relevance(candidates: TopK, diversity: float, is_pinned: Tensor | None) -> Tensor:
    items, scores = candidates
    is_ranked = items >= 0 if is_pinned is None else (items >= 0) & ~is_pinned
    best = scores.masked_fill(~is_ranked, -torch.inf).amax(1, keepdim=True).nan_to_num(neginf=0)
    scores = torch.where(is_ranked, scores, best)
    relevance = (1 - diversity) * (scores - best) / (best - scores.amin(1, keepdim=True)).clamp(min=1e-30)
    if is_pinned is not None:  # further apart than similarity can move them
        relevance = torch.where(is_pinned, 2.0 * is_pinned.flip(1).cumsum(1).flip(1), relevance)
    # An empty position ranks below every real candidate, but above one that is taken.
    return relevance.masked_fill(items < 0, -3)


def _select(
    items: Tensor, relevance: Tensor, unit_vectors: Tensor, k: int, diversity: float, caps: Caps | None
) -> Tensor:
    """The positions of the chosen candidates, in order."""
    vectors = unit_vectors[items.clamp(min=0)]
    similarity = torch.zeros_like(relevance)
    lists = torch.arange(len(items), device=items.device)
    chosen = items[:, :0]
    for rank in range(min(k, items.shape[1])):
        values = relevance - diversity * similarity
        if caps is not None and rank:
            in_turn = torch.cat([items.gather(1, chosen), items], 1)
            has_room = caps.has_room(Bags.from_matrix(in_turn), rank).view_as(in_turn)[:, rank:]
            values = torch.where(has_room, values, values.clamp(max=-3))
        position = values.argmax(1)
        chosen = torch.cat([chosen, position[:, None]], 1)
        relevance[lists, position] = -torch.inf
        cosines = torch.bmm(vectors[lists, position][:, None], vectors.mT)[:, 0]
        similarity = similarity.maximum(cosines.clamp(0, 1) ** COSINE_POWER)
    return chosen
