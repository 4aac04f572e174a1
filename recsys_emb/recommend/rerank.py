"""Re-ranking against near-duplicates, by maximal marginal relevance (Carbonell and Goldstein, 1998)."""

import torch
from torch import Tensor

from recsys_emb.core.ranking import TopK

FEWEST_CANDIDATES, LONGEST_LIST = 100, 1000
NUMBERS_AT_ONCE = 2**22
POWER = 3  # of the cosine, so that near-duplicates weigh far more than items that are merely related


def candidates_for(k: int) -> int:
    return max(FEWEST_CANDIDATES, 3 * k)


def mmr(candidates: TopK, directions: Tensor, k: int, diversity: float) -> TopK:
    """Each place goes to the highest (1 - diversity) x relevance - diversity x likeness to an item above it.

    Relevance is the score, scaled from 0 to 1 among a list's candidates. Scores are kept as they are.
    """
    step = max(1, NUMBERS_AT_ONCE // (candidates.items.shape[1] * directions.shape[1]))
    runs = map(TopK, candidates.items.split(step), candidates.scores.split(step))
    places = torch.cat([_places(run, directions, k, diversity) for run in runs])
    return TopK(candidates.items.gather(1, places), candidates.scores.gather(1, places))


def _places(candidates: TopK, directions: Tensor, k: int, diversity: float) -> Tensor:
    real, best = candidates.items >= 0, candidates.scores[:, :1]
    scores = torch.where(real, candidates.scores, best)
    relevance = (scores - best) / (best - scores.amin(1, keepdim=True)).clamp(min=1e-30)
    # An empty place ranks below every real candidate, but above one that is taken.
    worth = ((1 - diversity) * relevance).masked_fill(~real, -3)
    vectors, similarity_vectors = directions[candidates.items.clamp(min=0)], torch.zeros_like(worth)
    lists, places = torch.arange(len(worth), device=worth.device), []
    for _ in range(k):
        places.append(place := (worth - diversity * similarity_vectors).argmax(1))
        worth[lists, place] = -torch.inf
        cosines = torch.bmm(vectors[lists, place][:, None], vectors.mT)[:, 0]
        similarity_vectors = similarity_vectors.maximum(cosines.clamp(0, 1) ** POWER)
    return torch.stack(places, 1)
