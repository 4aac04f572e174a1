"""Ranking metrics, user by user.

`hits` is a (users, positions) mask of where each list holds a relevant item, and `relevant` is each user's number of
relevant items, at least 1. There are k positions, or fewer if no list is that long.
"""

import numpy as np

from recsys_emb.events.log import pair_keys


class PairSet:
    """A set of (user, item) pairs, as integer codes. Looking lists up among the relevant pairs gives their hits.

    >>> PairSet(np.array([0, 1]), np.array([5, 7])).contains(np.array([[0], [1]]), np.array([[5, 7], [7, -1]])).tolist()
    [[True, False], [True, False]]
    """

    def __init__(self, users: np.ndarray, items: np.ndarray) -> None:
        # The last key is no pair's. It gives every search a position to end at.
        self._keys = np.append(np.sort(pair_keys(users, items)), np.iinfo(np.int64).max)

    def contains(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The two are broadcast together. The item -1, a list's empty position, is never found."""
        keys = pair_keys(users, items)
        return self._keys[self._keys.searchsorted(keys)] == keys


def ndcg(hits: np.ndarray, relevant: np.ndarray, k: int) -> np.ndarray:
    """The ideal list has min(k, relevant) hits at its top.

    >>> ndcg(np.array([[False, False, True]]), np.array([1]), 10).tolist()
    [0.5]
    """
    ideal = relevant.clip(max=k)
    gains = 1 / np.log2(np.arange(max(hits.shape[1], ideal.max())) + 2)
    return (hits * gains[: hits.shape[1]]).sum(1) / gains.cumsum()[ideal - 1]


def all_metrics(hits: np.ndarray, relevant: np.ndarray, k: int) -> dict[str, np.ndarray]:
    found = hits.sum(1)
    ranks = np.arange(1, hits.shape[1] + 1)
    return {
        "recall": found / relevant,
        "precision": found / k,
        "ndcg": ndcg(hits, relevant, k).clip(max=1),  # rounding can lift a perfect list past it
        "map": (hits * hits.cumsum(1) / ranks).sum(1) / relevant.clip(max=k),
        "mrr": (hits / ranks).max(1, initial=0),
        "hit_rate": (found > 0).astype(float),
    }
