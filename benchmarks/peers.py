"""The peers, each from a DataFrame to lists of raw IDs."""

import os

import numpy as np
import pandas as pd
from fastprogress import fastprogress
from implicit.cpu.als import AlternatingLeastSquares
from irspack import IALSRecommender
from lightfm import LightFM
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

fastprogress.NO_BAR = True  # irspack's


class Peer:
    """Every pair counts 1. Given `liked`, pairs rated lower are seen but not learned from."""

    def __init__(self, frame, liked=None):
        frame = frame.drop_duplicates(["user_id", "item_id"])
        users, self.users = pd.factorize(frame.user_id)
        items, self.items = pd.factorize(frame.item_id)
        self.seen = self.matrix = sparse.csr_matrix((np.ones(len(frame), np.float32), (users, items)))
        if liked is not None:
            self.matrix = sparse.csr_matrix((frame.rating.ge(liked).to_numpy(np.float32), (users, items)))
            self.matrix.eliminate_zeros()

    def recommend(self, k, repeats=False):
        users, ranks = self.users.repeat(k), np.tile(np.arange(1, k + 1), len(self.users))
        return pd.DataFrame({"user_id": users, "item_id": self.items[self.top(k, repeats).ravel()], "rank": ranks})


class Implicit(Peer):
    def __init__(self, frame, dim, penalty, confidence, sweeps=15, seed=0, liked=None):
        super().__init__(frame, liked)
        with threadpool_limits(1, "blas"):  # as implicit asks
            self.model = AlternatingLeastSquares(
                dim, regularization=penalty, alpha=confidence, iterations=sweeps, random_state=seed
            )
            self.model.fit(self.matrix, show_progress=False)

    def top(self, k, repeats=False, blas_threads=None):
        with threadpool_limits(blas_threads, "blas"):
            everyone = np.arange(len(self.users))
            return self.model.recommend(everyone, self.seen, N=k, filter_already_liked_items=not repeats)[0]


class Irspack(Peer):
    """Its iALS, on the loss that `Implicit` has: a pair weighs `confidence` times as much as any other cell."""

    def __init__(self, frame, dim, penalty, confidence, sweeps, seed):
        super().__init__(frame)
        settings = {"alpha0": 1 / (confidence - 1), "reg": penalty / (confidence - 1), "nu": 0, "loss_type": "ORIGINAL"}
        threads = len(os.sched_getaffinity(0))
        self.model = IALSRecommender(
            self.matrix, dim, train_epochs=sweeps, random_seed=seed, n_threads=threads, **settings
        ).learn()

    def top(self, k, repeats=False):
        return _top_by_implicit(self.model.get_user_embedding(), self.model.get_item_embedding(), self.seen, k)


class Warp(Peer):
    """LightFM, an epoch at a time."""

    def __init__(self, frame, seed):
        super().__init__(frame)
        self.model, self.pairs = LightFM(no_components=64, loss="warp", random_state=seed), self.matrix.tocoo()

    def epoch(self, threads):
        self.model.fit_partial(self.pairs, num_threads=threads)

    def top(self, k, repeats=False):
        users = np.pad(self.model.user_embeddings, ((0, 0), (0, 1)), constant_values=1)
        return _top_by_implicit(users, np.c_[self.model.item_embeddings, self.model.item_biases], self.seen, k)


def _top_by_implicit(users, items, seen, k):
    """Its ranking is faster than the other libraries' own."""
    ranker = AlternatingLeastSquares.__new__(AlternatingLeastSquares)
    ranker.num_threads, ranker.user_factors, ranker.item_factors = 0, users, items
    return ranker.recommend(np.arange(len(users)), seen, N=k)[0]


class Ease(Peer):
    """Steck's closed form, through the users' Gram matrix where that is the smaller."""

    def __init__(self, frame, penalty, liked=None):
        super().__init__(frame, liked)
        rows = self.matrix
        if rows.shape[0] < rows.shape[1]:
            ridge = rows.T @ linalg.solve(_penalised(rows @ rows.T, penalty), rows.toarray(), assume_a="pos")
        else:
            gram = rows.T @ rows
            ridge = linalg.solve(_penalised(gram, penalty), gram.toarray(), assume_a="pos")
        ridge /= 1 - ridge.diagonal()
        np.fill_diagonal(ridge, 0)
        self.weights = np.ascontiguousarray(ridge)

    def top(self, k, repeats=False):
        return _top_k(self.matrix @ self.weights, None if repeats else self.seen, k)


class Recent(Peer):
    """A rule with no model: the latest rows' best-sellers. With repeats, a user's own items come first."""

    def __init__(self, frame, share, half_life_days, liked=None):
        super().__init__(frame, liked)
        self.rows = rows = frame if liked is None else frame[frame.rating >= liked]
        self.half_life_days = half_life_days
        recent = rows.item_id[rows.timestamp > rows.timestamp.quantile(1 - share)]
        self.sales = np.bincount(self.items.get_indexer(recent), minlength=len(self.items)) / len(rows)

    def top(self, k, repeats=False):
        if repeats:
            return _top_k(self._decayed_counts() + self.sales, None, k)
        return _top_k(np.tile(self.sales.astype(np.float32), (len(self.users), 1)), self.seen, k)

    def _decayed_counts(self):
        rows = self.rows
        days = (rows.timestamp.max() - rows.timestamp) / pd.Timedelta(days=1)
        weights = (0.5 ** (days / self.half_life_days)).to_numpy(np.float32)
        cells = self.users.get_indexer(rows.user_id), self.items.get_indexer(rows.item_id)
        return sparse.csr_matrix((weights, cells), self.seen.shape).toarray()


def _top_k(scores, seen, k):
    """Each user's best items, less any that are `seen`. It overwrites `scores`, to save a copy."""
    scores *= -1
    if seen is not None:
        scores[seen.nonzero()] = np.inf
    best = scores.argpartition(k, axis=1)[:, :k]
    return np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(1), 1)


def _penalised(gram, penalty):
    return (gram + penalty * sparse.eye(gram.shape[0], dtype=np.float32)).toarray()
