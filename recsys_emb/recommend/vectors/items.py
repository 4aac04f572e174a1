"""A blend's item vectors. They are made for one thing: that their cosine is what a person would call similarity.

They do not depend on the blend's scorers, so a nightly search that chooses others does not move them.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import randomized_svd
from recsys_emb.core.ranking import unit_rows
from recsys_emb.recommend.feature_towers import solve_tower
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.als import ALS
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.markov import transitions
from recsys_emb.recommend.scorers.tables import pad_rows
from recsys_emb.recommend.side_features import FeatureBags

WIDTH, NARROW_WIDTH, FEW_ROWS, MANY_ITEMS = 256, 128, 1000, 250_000
CONFIDENCE, PENALTY_RATIO, BALANCE, SWEEPS = 2.5, 6.0, 0.15, 6  # of ALS
WEAK_INTEREST = 0.1  # the strength of an item that was not liked: it was still of a kind that its user tries
WHITENING = 0.25  # the power of its singular values by which that table is divided
ORDER_SHARE, WINDOW = 0.2, 10  # of the width and of a cosine, for which items come near which
PERIODS, ITEMS_PER_PERIOD, PERIOD_REMOVAL = 16, 100, 0.95
POPULARITY_LENGTH = 0.6  # of the dimension by which, of two like items, the better known is the nearer
FEATURE_SHARE, FEATURE_EVENTS, FEATURE_PENALTY = 0.35, 2, 4.0  # features count for that share, and so many events
PRIOR_USERS = 10  # an item with so many is half way to being well known
LEAST_NOISE, RARE_NOISE = 0.15, 0.4


def default_width(user_count: int, item_count: int) -> int:
    """With few users or few items, more dimensions would hold only noise. With many items, they cost too much."""
    return NARROW_WIDTH if min(user_count, item_count) <= FEW_ROWS or item_count > MANY_ITEMS else WIDTH


def learn_directions(histories: Histories, width: int, context: FitContext, start: Tensor | None) -> Tensor:
    """A unit vector for each item, or zeros where nothing is known. `start` has earlier ones, for a warm start."""
    likes = replace(histories, weights=torch.where(histories.weights > 0, histories.weights, WEAK_INTEREST))
    counts = likes.indices.bincount(minlength=context.item_count)
    periods = _period_counts(likes, context.item_count)
    order_width = int(ORDER_SHARE * width) if _is_one_by_one(likes) else 0
    popularity_width = int(width > 4)
    vectors = _without_periods(_factorize(likes, width - order_width - popularity_width, context, start), periods)
    if order_width:
        near = _without_periods(_embed_transitions(likes, order_width, context), periods)
        vectors = torch.cat([(1 - ORDER_SHARE) ** 0.5 * vectors, ORDER_SHARE**0.5 * near], 1)
    vectors = unit_rows(vectors) * (counts > 0)[:, None]
    if context.item_features is not None:
        counts = pad_rows(counts, len(context.item_features.bags))
        vectors = _with_features(pad_rows(vectors, len(counts)), counts, context.item_features)
    popularity = POPULARITY_LENGTH * _familiarity(counts).expand(-1, popularity_width)
    return unit_rows(torch.cat([vectors, popularity], 1))


def add_noise(directions: Tensor, counts: Tensor) -> Tensor:
    """Give each item a small random part of its own, by which a user's vector can tell near-duplicates apart.

    A rare item gets more, since its few users make it look more like others than it is. The part follows from the
    item's row, and so stays the same through updates.
    """
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal(directions.shape, np.float32))
    squares = LEAST_NOISE**2 + RARE_NOISE**2 * (1 - _familiarity(counts))
    # At a lesser width it is shorter, so that it moves a cosine no further.
    noise = noise.to(directions.device) * (squares / max(WIDTH, directions.shape[1])).sqrt()
    return unit_rows(directions + noise * directions.any(1, keepdim=True))


def _factorize(likes: Histories, width: int, context: FitContext, start: Tensor | None) -> Tensor:
    """The item table of ALS, at settings that suit similarity rather than lists."""
    dim, commonest = min(width, context.item_count), int(likes.indices.bincount(minlength=1).max())
    penalty = CONFIDENCE * min(PENALTY_RATIO, max(1, commonest) ** 0.5 / 2)  # in tiny data it would erase everything
    settings = {"dim": dim, "penalty": penalty, "confidence": CONFIDENCE, "balance": BALANCE, "epochs": SWEEPS}
    earlier = None
    if start is not None:
        earlier = ALS(settings, {"table": start[: context.item_count, :dim], "losses": start.new_zeros(0)})
    table = ALS.fit(likes, settings, replace(context, pretrained={}, progress=False), earlier).table
    # The largest dimensions tell kinds of user apart, and the smaller ones kinds of item.
    values, axes = torch.linalg.eigh((table.T @ table).double())
    scales = (values + 0.02 * values.mean()).clamp(min=1e-60) ** (-WHITENING / 2)
    return pad(table @ (axes * scales @ axes.T).float(), (0, width - dim))


def _is_one_by_one(likes: Histories) -> bool:
    """Whether most events have a time of their own. The lines of an order lie side by side, but are seldom alike."""
    return bool(2 * likes.times.diff().count_nonzero() > len(likes.times))


def _embed_transitions(likes: Histories, width: int, context: FitContext) -> Tensor:
    """The SVD of the pointwise mutual information of items that come near each other (Levy and Goldberg, 2014)."""
    count = context.item_count
    near = transitions(likes.in_order(), count, WINDOW, reverse=1)
    by_row = near.owners.bincount(near.weights, count).float() ** 0.75
    by_column = near.indices.bincount(near.weights, count).float()
    ratios = near.weights / by_column[near.indices] / (by_row / by_row.sum())[near.owners]
    matrix = Bags(near.offsets, near.indices, ratios.log1p())
    values, vectors = randomized_svd(matrix, matrix.transpose(count), width, context.seed)
    return pad(vectors * values.clamp(min=1e-6) ** -0.25, (0, width - len(values)))


def _period_counts(likes: Histories, item_count: int) -> Tensor:
    """By item, its users in each of some periods that have equally many events."""
    count = max(1, min(PERIODS, item_count // ITEMS_PER_PERIOD)) if likes.is_timed else 1
    edges = likes.times.sort().values[torch.arange(1, count, device=likes.times.device) * len(likes.times) // count]
    cells = likes.indices * count + torch.searchsorted(edges, likes.times, right=True)
    return cells.bincount(minlength=item_count * count).view(item_count, count).float()


def _without_periods(vectors: Tensor, periods: Tensor) -> Tensor:
    """Unit vectors, less most of what can be told from when their items sold.

    Hits of one year share users who came in that year, whatever they are like. Of a rare item, its period is much of
    what is known, so that is only centred.
    """
    vectors, shares, counts = unit_rows(vectors), normalize(periods, p=1), periods.sum(1)
    ridge = periods.T @ shares + torch.eye(periods.shape[1], device=periods.device)
    by_period = shares @ torch.linalg.solve(ridge, periods.T @ vectors)
    mean = counts @ vectors / (counts.sum() + 1)
    return unit_rows(vectors - PERIOD_REMOVAL * mean.lerp(by_period, _familiarity(counts)))


def _with_features(vectors: Tensor, counts: Tensor, features: FeatureBags) -> Tensor:
    """Mix in what each item's features predict. That is all there is to a cold item, and most of a rare one."""
    tower = solve_tower(features.bags, features.width, vectors, counts > 0, FEATURE_PENALTY)
    predicted = tower(*features.bags.arguments)
    predicted[:RESERVED] = 0
    own_shares = (counts[:, None] > 0).float()
    if features.informative:
        own_shares = (1 - FEATURE_SHARE) * (counts / (counts + FEATURE_EVENTS))[:, None]
    return unit_rows(own_shares * vectors + (1 - own_shares) * predicted)


def _familiarity(counts: Tensor) -> Tensor:
    """A column that rises from 0 to 1 with an item's users."""
    return (counts / (counts + PRIOR_USERS))[:, None]
