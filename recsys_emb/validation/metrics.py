"""How good ranked lists are, user by user.

`hits` is a (users, places) mask of where each list holds a relevant item, and `relevant` is each user's number of
relevant items, at least 1. There are k places, or fewer if no list is that long.
"""

import numpy as np


def ndcg(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    """The ideal list has min(k, relevant) hits at its top.

    >>> ndcg(np.array([[False, False, True]]), np.array([1]), 10).tolist()
    [0.5]
    """
    ideal = relevant.clip(max=k)
    gains = 1 / np.log2(np.arange(max(hits.shape[1], ideal.max())) + 2)
    return (hits * gains[: hits.shape[1]]).sum(1) / gains.cumsum()[ideal - 1]


def all_metrics(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, np.ndarray]:
    found, ranks = hits.sum(1), np.arange(1, hits.shape[1] + 1)
    return {
        "recall": found / relevant,
        "precision": found / k,
        "ndcg": ndcg(hits, relevant, k).clip(max=1),  # rounding can lift a perfect list past it
        "map": (hits * hits.cumsum(1) / ranks).sum(1) / relevant.clip(max=k),
        "mrr": (hits / ranks).max(1, initial=0),
        "hit_rate": (found > 0).astype(float),
    }
