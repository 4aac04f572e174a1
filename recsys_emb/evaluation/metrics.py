"""Lists of raw IDs against the truth."""

from __future__ import annotations

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED, IdEncoder
from recsys_emb.errors import DataError
from recsys_emb.events.log import pair_keys
from recsys_emb.io.id_lists import read_lists, read_truth
from recsys_emb.io.sources import Source
from recsys_emb.validation.metrics import PairSet, all_metrics


def ranking_metrics(recommendations: Source, truth: Source, k: int = 10) -> dict[str, float]:
    """Score top-k lists that were made anywhere, with the metrics of `evaluate`.

    Args:
        recommendations: A table or path with a user, an item, and a `rank` or a `score`. With neither, its rows are
            in order.
        truth: A table or path of the relevant (user, item) pairs. Its users are scored; one with no list scores zero.
        k: How much of each list counts.

    Returns:
        The means of `recall`, `precision`, `ndcg`, `map`, `mrr` and `hit_rate`, and the number of `users`.

    Raises:
        DataError: A table lacks those columns or has a blank cell, or `truth` is empty.

    >>> lists = pd.DataFrame({"user_id": 1, "item_id": ["tea", "pot"], "rank": [1, 2]})
    >>> found = ranking_metrics(lists, pd.DataFrame({"user_id": [1], "item_id": ["pot"]}))
    >>> found["recall"], found["precision"], found["mrr"], found["users"]
    (1.0, 0.1, 0.5, 1)
    """
    k = checks.list_length(k)
    lists, relevant = read_lists(recommendations), read_truth(truth)
    if relevant.empty:
        raise DataError("The truth has no rows, so there is nobody to score. Give it the relevant (user, item) pairs.")
    return mean_metrics(metrics_by_user(lists, relevant, k))


def metrics_by_user(lists: pd.DataFrame, truth: pd.DataFrame, k: int) -> pd.DataFrame:
    """Every metric, indexed by the users in `truth` in a fixed order. Each user's rows of `lists` are best first."""
    encoder = _PairEncoder(truth)
    true_users, true_items = encoder.transform(truth)
    is_first = ~pd.Index(pair_keys(true_users, true_items)).duplicated()
    relevant_counts = np.bincount(true_users[is_first])

    users, items = encoder.transform(lists)
    positions = pd.Series(users).groupby(users).cumcount().to_numpy()
    is_repeat = pd.Index(pair_keys(users, items)).duplicated()
    is_hit = PairSet(true_users, true_items).contains(users, items) & ~is_repeat & (positions < k)
    hits = np.zeros((len(encoder.users), positions[is_hit].max(initial=-1) + 1), bool)
    hits[users[is_hit], positions[is_hit]] = True
    return pd.DataFrame(all_metrics(hits[RESERVED:], relevant_counts[RESERVED:], k), encoder.users.categories)


def mean_metrics(by_user: pd.DataFrame) -> dict[str, float]:
    return {**by_user.mean().to_dict(), "users": len(by_user)}


def is_listed(truth: pd.DataFrame, lists: pd.DataFrame) -> np.ndarray:
    """For each row of `truth`, whether its item is in its user's list."""
    encoder = _PairEncoder(truth)
    return PairSet(*encoder.transform(lists)).contains(*encoder.transform(truth))


class _PairEncoder:
    """Matches other tables' users and items to those of the truth, as IDs are matched everywhere."""

    def __init__(self, truth: pd.DataFrame) -> None:
        self.users, self.items = IdEncoder().fit(truth["user_id"]), IdEncoder().fit(truth["item_id"])

    def transform(self, pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return self.users.transform(pairs["user_id"]), self.items.transform(pairs["item_id"])
