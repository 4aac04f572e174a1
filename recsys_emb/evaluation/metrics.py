"""Lists of raw IDs against the truth."""

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.errors import DataError
from recsys_emb.io.id_lists import read_lists, read_truth
from recsys_emb.io.table import Source
from recsys_emb.validation.metrics import all_metrics


def ranking_metrics(recommendations: Source, truth: Source, k: int = 10) -> dict[str, float]:
    """`recall`, `precision`, `ndcg`, `map`, `mrr` and `hit_rate` at `k` for anyone's lists, and the `users` scored.

    `recommendations` has a user, an item, and a `rank` or a `score`; with neither, its rows are in order. Every
    (user, item) row of `truth` is relevant. The means are over its users, and one with no list scores zero.

    >>> lists = pd.DataFrame({"user_id": 1, "item_id": ["tea", "pot"], "rank": [1, 2]})
    >>> found = ranking_metrics(lists, pd.DataFrame({"user_id": [1], "item_id": ["pot"]}))
    >>> found["recall"], found["precision"], found["mrr"], found["users"]
    (1.0, 0.1, 0.5, 1)
    """
    k = checks.list_length(k)
    lists, wanted = read_lists(recommendations), read_truth(truth)
    if wanted.empty:
        raise DataError("The truth has no rows, so there is nobody to score. Give it the relevant (user, item) pairs.")
    return means(by_user(lists, wanted, k))


def by_user(lists: pd.DataFrame, truth: pd.DataFrame, k: int) -> pd.DataFrame:
    """Every metric, indexed by the users in `truth` in a fixed order. Each user's rows of `lists` are best first."""
    users, items = CategoryEncoder().fit(truth["user_id"]), CategoryEncoder().fit(truth["item_id"])

    def pair_keys(frame: pd.DataFrame) -> np.ndarray:
        return users.transform(frame["user_id"]) * len(items) + items.transform(frame["item_id"])

    wanted, listed = np.unique(pair_keys(truth)), pd.Series(pair_keys(lists))
    owners = listed // len(items)
    places = owners.groupby(owners).cumcount()
    found = listed.isin(wanted) & ~listed.duplicated() & (places < k)
    hits = np.zeros((len(users), places[found].to_numpy().max(initial=-1) + 1), bool)
    hits[owners[found], places[found]] = True
    return pd.DataFrame(all_metrics(hits[RESERVED:], np.bincount(wanted // len(items))[RESERVED:], k), users.categories)


def means(scores: pd.DataFrame) -> dict[str, float]:
    return {**scores.mean().to_dict(), "users": len(scores)}
