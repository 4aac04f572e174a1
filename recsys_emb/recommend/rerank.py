"""Re-ranking against near-duplicates, by maximal marginal relevance (Carbonell and Goldstein, 1998)."""

import torch
from torch import Tensor

from recsys_emb.core.ranking import TopK

MIN_CANDIDATES, MAX_MMR_LIST = 100, 1000
COSINE_POWER = 3  # so that near-duplicates weigh far more than items that are merely related
CHUNK_NUMBERS = 2**22


def mmr_candidate_count(k: int) -> int:
    return max(MIN_CANDIDATES, 3 * k)


def mmr(candidates: TopK, unit_vectors: Tensor, k: int, diversity: float) -> TopK:
    """Each rank goes to the highest (1 - diversity) x relevance - diversity x similarity to an item above it.

    Relevance is the score, scaled from 0 to 1 among a list's candidates. Scores are kept as they are.
    """
    step = max(1, CHUNK_NUMBERS // (candidates.items.shape[1] * unit_vectors.shape[1]))
    chunks = zip(candidates.items.split(step), candidates.scores.split(step), strict=True)
    chosen = torch.cat([_select(items, scores, unit_vectors, k, diversity) for items, scores in chunks])
    return TopK(candidates.items.gather(1, chosen), candidates.scores.gather(1, chosen))


def _select(items: Tensor, scores: Tensor, unit_vectors: Tensor, k: int, diversity: float) -> Tensor:
    """The positions of the chosen candidates, in order."""
    is_real, best = items >= 0, scores[:, :1]
    scores = torch.where(is_real, scores, best)
    relevance = (scores - best) / (best - scores.amin(1, keepdim=True)).clamp(min=1e-30)
    # An empty position ranks below every real candidate, but above one that is taken.
    relevance = ((1 - diversity) * relevance).masked_fill(~is_real, -3)
    vectors = unit_vectors[items.clamp(min=0)]
    similarity = torch.zeros_like(relevance)
    lists = torch.arange(len(items), device=items.device)
    chosen = []
    for _ in range(k):
        position = (relevance - diversity * similarity).argmax(1)
        chosen.append(position)
        relevance[lists, position] = -torch.inf
        cosines = torch.bmm(vectors[lists, position][:, None], vectors.mT)[:, 0]
        similarity = similarity.maximum(cosines.clamp(0, 1) ** COSINE_POWER)
    return torch.stack(chosen, 1)
