"""Vectors for users and baskets, whose products with the item vectors give the model's lists.

A scorer's own queries do that already. A blend's are trained on its lists, which is ranking distillation (Tang and
Wang, 2018). The item vectors stand still, so a history's vector depends on nothing else, and an index is not rebuilt.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.devices import require_memory
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import DenseTerm, Scores, top_among, unit_rows, unreserved_rows
from recsys_emb.core.towers import BagTower, EmbeddingTower, frozen_bag_layer
from recsys_emb.core.trainer import Trainer
from recsys_emb.display import progress_bar
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.reweighting import ShownHistories
from recsys_emb.recommend.scoring import assign_blends, final_scores

LIST_LENGTH, ORDERED_LENGTH = 50, 22  # of a list: the items that stand above all others, and those put in order
RANK_OFFSET, UNORDERED_WEIGHT = 4.0, 0.3  # an item counts by a power of its rank plus the first, or less if unordered
ANCHOR = 140.0  # the pull to the start, at a width of 1. It falls with the square root of the width
SATURATION = 3.0  # a loss beyond this counts ever less, so that an item which cannot be placed does no harm
STEPS, HARD_NEGATIVES = 15, 24  # each round adds a user's hardest negatives, and takes some steps
MIN_ROUNDS, MAX_ROUNDS = 4, 8  # between them, a user stops once the top 10 is right
SAMPLED_ITEMS = 2**16  # among which a round looks for those, so that its cost does not grow with the catalogue
TEMPERATURE, LEARNING_RATE = 0.008, 0.012
CHUNK_USERS, BATCH_USERS, GPU_BATCH_USERS = 3840, 384, 3840
AGREEMENT_K, AGREEMENT_USERS = 10, 5000


def user_vectors(model: Model, repeats: bool, progress: bool | None) -> Tensor:
    """A row for each of the model's users. They are kept until the model changes."""
    assert model.space is not None
    histories = model.histories.span(0, min(len(model.histories), len(model.users)))
    with model.space.users.lock:
        if model.space.users.vectors is None:
            size = 8 * len(histories) * model.vector_width
            require_memory(size, "A vector for every user", "Fit with a lower dim.", model.device)
            starts, chunks = range(0, len(histories), CHUNK_USERS), []
            with progress_bar("User vectors", len(starts), progress if len(starts) > 1 else bool(progress)) as advance:
                for start in starts:
                    chunk = histories.span(start, start + CHUNK_USERS)
                    chunks.append(history_vectors(model, chunk, chunk.banned(repeats)))
                    advance("")
            vectors = torch.cat(chunks)
            vectors[:RESERVED] = 0
            model.space.users.vectors = vectors
        return model.space.users.vectors


def unit_user_vectors(model: Model, repeats: bool, progress: bool | None) -> Tensor:
    """The same, for cosines."""
    assert model.space is not None
    user_vectors(model, repeats, progress)
    return model.space.users.unit_vectors


def history_vectors(model: Model, histories: Histories, banned: Bags) -> Tensor:
    """A vector for each history. Its `banned` items, which an index must filter out, may score anything."""
    assert model.space is not None
    if not model.is_distilled:
        assert model.vector_component is not None
        return model.space.rotate(model.vector_component.dense_queries(ShownHistories(histories)))
    items = model.scaled_item_vectors
    lists, _ = _lists(model, histories, banned, LIST_LENGTH)
    listed = Bags.from_matrix(lists)
    weights = (torch.arange(lists.shape[1], device=lists.device) + RANK_OFFSET) ** -1.5
    listed = Bags(listed.offsets, listed.indices, weights.repeat(len(lists))).where(listed.indices >= 0)
    tower = BagTower(frozen_bag_layer(items))
    starts = normalize(tower(*listed.arguments) + tower(*histories.positives().arguments))
    size = BATCH_USERS if model.device.type == "cpu" else GPU_BATCH_USERS
    batches = torch.arange(len(lists), device=model.device).split(size)
    return torch.cat([_train(starts[rows], items, lists[rows], banned.take(rows)) for rows in batches])


def agreement(model: Model, vectors: Tensor, repeats: bool) -> float | None:
    """The share of the top 10 of personal lists that these user `vectors` give, for a sample of the users."""
    users = np.random.default_rng(0).permutation(np.arange(RESERVED, len(vectors)))[:AGREEMENT_USERS]
    if not len(users):
        return None
    rows = torch.from_numpy(users).to(model.device)
    histories = model.histories.take(rows)
    banned, items = histories.banned(repeats), model.item_vectors()
    lists, is_personal = _lists(model, histories, banned, AGREEMENT_K)
    allowed = unreserved_rows(len(items), model.device)
    found = Scores(len(items), DenseTerm(vectors[rows], items)).top(AGREEMENT_K, allowed, banned).items
    is_counted = (lists >= 0) & is_personal[:, None]
    is_found = (lists[:, :, None] == found[:, None]).any(2)
    return float(is_found[is_counted].float().mean()) if is_counted.any() else None


def _lists(model: Model, histories: Histories, banned: Bags, k: int) -> tuple[Tensor, Tensor]:
    """The model's lists, filled up with -1, and by history whether its list is personal."""
    lists = torch.full((len(histories), k), -1, device=model.device)
    is_personal = torch.zeros(len(histories), dtype=torch.bool, device=model.device)
    allowed = unreserved_rows(len(model.items), model.device)
    for rows, blend in assign_blends(model, histories):
        top = final_scores(model, blend, histories.take(rows)).top(k, allowed, banned.take(rows))
        lists[rows, : top.items.shape[1]] = top.items
        is_personal[rows] = blend is not model.fallback
    return lists, is_personal


def _train(starts: Tensor, items: Tensor, lists: Tensor, banned: Bags) -> Tensor:
    """Train a row for each list. No row affects another, and nothing is drawn at random for it."""
    users = EmbeddingTower(Embedding.from_pretrained(starts, freeze=False))
    trainer = Trainer(
        users, _list_loss, optimizer="sparse-adam", learning_rate=LEARNING_RATE, device=items.device, distributed=False
    )
    vectors = users.table.weight.detach()
    rows, pool = torch.arange(len(starts), device=items.device), lists
    for number in range(MAX_ROUNDS):
        taken = Bags.from_matrix(pool)
        taken = banned.take(rows).joined(taken.where(taken.indices >= 0))
        pool = torch.cat([pool, _hard_negatives(vectors[rows], items, taken, seed=number)], 1)
        candidates = items[pool]
        if number >= MIN_ROUNDS:
            scores = _products(vectors[rows], candidates).masked_fill(pool < 0, -torch.inf)
            is_wrong = scores[:, :AGREEMENT_K].amin(1) < scores[:, AGREEMENT_K:].amax(1)
            rows, pool, candidates = rows[is_wrong], pool[is_wrong], candidates[is_wrong]
            if not len(rows):
                break
        batch = rows, starts[rows], candidates, pool >= 0
        for _ in range(STEPS):
            trainer.step(batch)
    return unit_rows(vectors)


def _products(vectors: Tensor, candidates: Tensor) -> Tensor:
    return torch.bmm(vectors[:, None], candidates.mT)[:, 0]


def _hard_negatives(queries: Tensor, items: Tensor, taken: Bags, seed: int) -> Tensor:
    """For each query, the items of a sample that now score best and are not `taken` (Zhang et al., 2013)."""
    item_count = len(items) - RESERVED
    if item_count <= SAMPLED_ITEMS:
        allowed = unreserved_rows(len(items), items.device)
        return Scores(len(items), DenseTerm(queries, items)).top(HARD_NEGATIVES, allowed, taken).items
    drawn = np.random.default_rng(seed).choice(item_count, SAMPLED_ITEMS, replace=False)
    sample = torch.from_numpy(RESERVED + np.sort(drawn)).to(items.device)
    return top_among(queries, items, sample, HARD_NEGATIVES, taken).items


def _list_loss(users: EmbeddingTower, batch: tuple[Tensor, Tensor, Tensor, Tensor]) -> Tensor:
    """ListMLE (Xia et al., 2008): each item of a list must beat all that come after it. The first count for more.

    Past `ORDERED_LENGTH`, an item need only beat the negatives. A pull to its start keeps a vector near its user's
    tastes, so that the cosine of two users still means something.
    """
    rows, starts, candidates, is_real = batch
    vectors = users(rows)
    scores = _products(vectors, candidates).double() / TEMPERATURE
    scores = (scores - scores.detach().amax(1, keepdim=True)).clamp(min=-300)
    exponentials = scores.exp() * is_real
    listed, negatives = exponentials[:, :LIST_LENGTH], exponentials[:, LIST_LENGTH:].sum(1, keepdim=True)
    ranks = torch.arange(LIST_LENGTH, device=rows.device)
    rivals = negatives + torch.where(ranks < ORDERED_LENGTH, listed.flip(1).cumsum(1).flip(1), listed)
    losses = ((rivals + 1e-300).log() - scores[:, :LIST_LENGTH]) * is_real[:, :LIST_LENGTH]
    weights = torch.where(ranks < ORDERED_LENGTH, 1, UNORDERED_WEIGHT) / (ranks + RANK_OFFSET).sqrt()
    pull = ANCHOR / vectors.shape[1] ** 0.5 * (vectors * starts).sum()
    return (SATURATION * (losses / SATURATION).log1p() * weights).sum() - pull
