"""Which blend answers for a history, and its scores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ranking import Scores, SparseTerm, TopK, nearest_by_cosine, unreserved_rows
from recsys_emb.core.retrieval import Retriever
from recsys_emb.environment import has_index
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.ranker import BEST_CANDIDATES, RankedScores
from recsys_emb.recommend.reweighting import ShownHistories

CHUNK_HISTORIES, CHUNK_RANKED_HISTORIES = 2**16, 2**12  # that are scored together
SAMPLE_HISTORIES, BASKET_LENGTH = 400, 3  # that a retriever is tuned on
MAX_RESEMBLING = 50  # items, for each dislike
POPULAR_ITEMS = 2**15  # among which those are sought, since no other would be listed anyway
RESEMBLANCE = 0.5  # an item resembles another if its cosine is this share of the nearest one's


def assign_blends(model: Model, histories: Histories) -> Iterator[tuple[Tensor, Blend]]:
    """Chunks of the histories, each with the blend that answers for it: by events, by features, or by popularity."""
    if len(histories) == 1 and histories.baskets is None and _is_warm_like(model, histories).any():
        yield histories.offsets[:1], model.blend  # the usual request, so it is quick
        return
    is_warm = _has_warm_likes(model, histories)
    has_features = torch.zeros_like(is_warm)
    if model.cold_user_blend is not None and model.vector_component is not None and not is_warm.all():
        cold = (~is_warm).nonzero()[:, 0]
        has_features[cold] = model.vector_component.dense_queries(ShownHistories(histories.take(cold))).any(1)
    cases = [(model.cold_user_blend, has_features), (model.fallback, ~is_warm & ~has_features)]
    if model.baskets is not None and histories.baskets is not None:
        has_basket = is_warm & _has_warm_likes(model, histories.baskets)
        has_past = histories.lengths > histories.baskets.lengths
        cases += zip(model.basket_blends, (has_basket & ~has_past, has_basket & has_past), strict=True)
        is_warm = is_warm & ~has_basket
    for blend, mask in ((model.blend, is_warm), *cases):
        rows = mask.nonzero()[:, 0]
        if blend is not None and len(rows):
            for chunk in rows.split(CHUNK_HISTORIES if blend.ranker is None else CHUNK_RANKED_HISTORIES):
                yield chunk, blend


def final_scores(model: Model, blend: Blend, histories: Histories, exact: bool = False) -> Scores | RankedScores:
    """Those that lists go by. Unless they are to be `exact`, a large catalogue's lists are made from candidates."""
    scores = blend_scores(model, blend, histories)
    if not exact and blend is not model.fallback and Retriever.suits_catalogue(scores) and has_index():
        scores = replace(scores, approximate_top=partial(_approximate_top, model, blend))
    return scores if blend.ranker is None else RankedScores(blend.ranker, histories, scores, blend.part_scores)


def _approximate_top(model: Model, blend: Blend, scores: Scores, k: int, allowed: Tensor, banned: Bags) -> TopK | None:
    if not Retriever.suits_request(k, allowed):
        return None
    shown = k
    if blend.ranker is not None:  # which asks for more than a list holds
        shown = k // 2 if k > BEST_CANDIDATES else 1
    return blend.retriever(partial(_sample_histories, model)).top(scores, k, allowed, banned, shown)


def _sample_histories(model: Model) -> Histories:
    warm = _has_warm_likes(model, model.histories).nonzero()[:, 0]
    whole = model.histories.take(warm[np.random.default_rng(0).permutation(len(warm))[:SAMPLE_HISTORIES]])
    # Every other one is cut short, as a basket or a newcomer's history is.
    return whole.where((whole.distance_from_end < BASKET_LENGTH) | (whole.owners % 2 == 0))


def blend_scores(model: Model, blend: Blend, histories: Histories) -> Scores:
    """The blend's scores, in which a disliked item itself goes to the bottom. Named methods stay plain products."""
    scores = blend.scores(histories)
    is_named = blend is not model.fallback and blend.components[0].weight is None
    if is_named or not model.is_personal or not (histories.weights < 0).any():
        return scores
    dislikes = histories.dislikes()
    items, positions = dislikes.indices.unique(return_inverse=True)
    depth, terms = 1.0, list(scores.sparse)  # a blend's scores are seldom above 1
    if blend is model.fallback:  # with no likes to go by, what resembles a dislike loses its popularity
        component = blend.components[0]
        popularity = component.item_table()[:, 0] * component.factors()
        shares = Bags(dislikes.offsets, positions, dislikes.weights.sqrt())  # even a mild no counts here
        terms.append(SparseTerm(shares, _resembling(model, items, popularity), -popularity))
        depth = float(popularity.max()) + 1
    depths = -depth * dislikes.lengths[dislikes.owners].float()  # which is below all that resembles them
    return replace(scores, sparse=[*terms, SparseTerm(Bags(dislikes.offsets, positions, depths), Bags.singles(items))])


def _resembling(model: Model, items: Tensor, popularity: Tensor) -> Bags:
    allowed = unreserved_rows(len(model.items), model.device)
    if len(popularity) > POPULAR_ITEMS:
        allowed &= torch.zeros_like(allowed).index_fill_(0, popularity.topk(POPULAR_ITEMS, sorted=False).indices, True)
    nearest = nearest_by_cosine(model.similarity_vectors, items, MAX_RESEMBLING, allowed)
    resembles = (nearest.items >= 0) & (nearest.scores > (RESEMBLANCE * nearest.scores[:, :1]).clamp(min=0))
    return Bags.from_matrix(nearest.items).where(resembles.flatten())


def score_candidates(model: Model, histories: Histories, candidates: Bags) -> tuple[Tensor, Tensor]:
    """The score of each entry of `candidates`, which has a bag for each history, and by history if it is personal."""
    scores = torch.empty(len(candidates.indices), dtype=torch.float32, device=model.device)
    is_personal = torch.zeros(len(histories), dtype=torch.bool, device=model.device)
    entries = replace(candidates, indices=torch.arange(len(scores), device=model.device))
    for rows, blend in assign_blends(model, histories):
        scores[entries.take(rows).indices] = final_scores(model, blend, histories.take(rows)).at(candidates.take(rows))
        is_personal[rows] = blend is not model.fallback
    return scores, is_personal


def _has_warm_likes(model: Model, histories: Histories) -> Tensor:
    return offsets_from_lengths(_is_warm_like(model, histories))[histories.offsets].diff() > 0


def _is_warm_like(model: Model, histories: Histories) -> Tensor:
    return histories.is_liked & ~model.cold.index_select(0, histories.indices)
