"""What features do: for cold items beside a TF-IDF profile and LightFM, and for warm ones beside no features."""

import argparse
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from lightfm import LightFM
from reference import SAMPLE, SEEDS, films, splits
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from stopwatch import timed

from recsys_emb import Recommender
from recsys_emb.evaluation.metrics import metrics_by_user
from recsys_emb.evaluation.result import paired_gain

K = 20
METHODS = ("auto", "two-tower")


def cold_films():
    """Only likes count as relevant."""
    ratings, items = splits.ratings("movielens"), films("movielens")
    cold = splits.at_random(items)[1].item_id
    held = ratings.item_id.isin(cold)
    return *splits.known_users(ratings[~held], ratings[held & (ratings.rating >= 4)]), items, cold.tolist()


COLD = {
    "citeulike": splits.cold_items,
    "beauty": partial(splits.cold_items, splits.DATA / "amazon-beauty"),
    "movielens": cold_films,
}
WARM = {
    "citeulike": lambda: (*splits.top_k("citeulike"), splits.cold_items()[2]),
    "movielens": lambda: (*splits.top_k("movielens"), films("movielens")),
}


class FromWords:
    """A peer for cold items. Its features are the tags, genres and words that three or more items have."""

    def __init__(self, train, items, seed):
        train, self.items = train.drop_duplicates(splits.PAIR), pd.Index(items.item_id)
        users, self.users = pd.factorize(train.user_id)
        rows = np.ones(len(train), np.float32), (users, self.items.get_indexer(train.item_id))
        self.matrix = sparse.csr_matrix(rows, (len(self.users), len(self.items)))
        texts = items.set_index("item_id").agg(" ".join, axis=1)
        self.words = TfidfVectorizer(min_df=3, dtype=np.float32).fit_transform(texts)
        self.user_vectors, self.item_vectors = self.vectors(seed)

    def recommend(self, k, only):
        scores = self.user_vectors @ self.item_vectors[self.items.get_indexer(only)].T
        best = np.argsort(-(scores.toarray() if sparse.issparse(scores) else scores), axis=1)[:, :k]
        users, ranks = self.users.repeat(k), np.tile(np.arange(1, k + 1), len(self.users))
        return pd.DataFrame({"user_id": users, "item_id": np.array(only)[best.ravel()], "rank": ranks})


class Profile(FromWords):
    def vectors(self, seed):
        return self.matrix @ self.words, self.words


class Warp(FromWords):
    def vectors(self, seed):
        model = LightFM(no_components=64, loss="warp", random_state=seed)
        model.fit(self.matrix, item_features=self.words, epochs=30, num_threads=torch.get_num_threads())
        biases, items = model.get_item_representations(self.words)
        return np.c_[model.user_embeddings, np.ones(len(self.users))], np.c_[items, biases]


def ours(method, train, items, seed, users=None):
    return Recommender(method, seed=seed, progress=False).fit(train, items=items, users=users)


def measure(label, fit, test, **asking):
    """Prints the mean of the seeds. It gives each user's NDCG, likewise, and the slowest fit."""
    seconds, models = zip(*(timed(partial(fit, seed)) for seed in SEEDS), strict=True)
    lists = [model.recommend(k=K, **asking) for model in models]
    recalls, ndcgs = zip(*(splits.judge(each, test, K) for each in lists), strict=True)
    print(
        f"  {label:24} recall {np.mean(recalls):.4f}  NDCG {np.mean(ndcgs):.4f}  {max(seconds):5.1f} s  seeds {ndcgs}"
    )
    return np.mean([metrics_by_user(each, test, K).ndcg for each in lists], 0), max(seconds)


def compare(rival, result, against):
    gain = paired_gain(result[0], against[0], seed=0)
    print(f"{'':26} NDCG over {rival}: {gain}, in {result[1] / against[1]:.2f}x the time", flush=True)


def cold(name):
    train, test, items, only = COLD[name]()
    print(f"{name}: {len(only):,} cold items, ranked among themselves")
    measure("TF-IDF profile", partial(Profile, train, items), test, only=only)
    lightfm = measure("LightFM", partial(Warp, train, items), test, only=only)
    for method in METHODS:
        compare("LightFM", measure(method, partial(ours, method, train, items), test, only=only), lightfm)


def warm(name):
    train, test, items = WARM[name]()
    print(f"{name}: the ordinary split")
    for method in METHODS:
        plain = measure(method, partial(ours, method, train, None), test)
        compare("none", measure(f"{method}, features", partial(ours, method, train, items), test), plain)
        noisy = partial(ours, method, train, noise(items.item_id), users=noise(train.user_id.unique()))
        compare("none", measure(f"{method}, noise", noisy, test), plain)


def households(days=120):
    """The grocery set's last `days` of training rows. 30% of the households that have features are left out of them.

    Another 30% keep only their last order, and the others all their rows.
    """
    train, test = splits.grocery(True)
    train = train[train.timestamp > train.timestamp.max() - pd.Timedelta(days=days)]
    users = pd.read_parquet(splits.DATA / "grocery/demographics.parquet").rename(columns={"household_id": "user_id"})
    lots = np.random.default_rng(0).random(len(users))
    groups = {"cold": lots < 0.3, "one order": (lots >= 0.3) & (lots < 0.6), "warm": lots >= 0.6}
    groups = {name: users.user_id[mask] for name, mask in groups.items()}
    is_last = train.timestamp == train.groupby("user_id").timestamp.transform("max")
    is_hidden = train.user_id.isin(groups["cold"]) | (train.user_id.isin(groups["one order"]) & ~is_last)
    train = train[~is_hidden].drop(columns="order_id")
    test = test[~pd.MultiIndex.from_frame(test[splits.PAIR]).isin(pd.MultiIndex.from_frame(train[splits.PAIR]))]
    print("grocery: users' features, at quick effort")
    for method in METHODS:
        ndcgs = {}
        for table, seed in product((None, users), SEEDS):
            model = Recommender(method, effort="quick", seed=seed, progress=False).fit(train, users=table)
            lists = model.recommend(users.user_id, K)
            for group, ids in groups.items():
                found = metrics_by_user(lists, test[test.user_id.isin(ids)], K).ndcg
                ndcgs.setdefault((group, table is not None), []).append(found)
        for group in groups:
            given, plain = (np.mean(ndcgs[group, has_table], 0) for has_table in (True, False))
            gain = paired_gain(given, plain, seed=0)
            print(f"  {method}, {group}: NDCG {given.mean():.4f}, and without {plain.mean():.4f}: {gain}", flush=True)


def noise(ids):
    """A column of every kind, none of which says anything."""
    random, count = np.random.default_rng(0), len(ids)
    words = np.char.add("w", random.zipf(1.3, (count, 8)).astype(str))
    columns = {
        "category": random.choice(list("abcdefgh"), count),
        "code": random.integers(count // 5, size=count),
        "list": ["|".join(row) for row in words[:, :4]],
        "text": [" ".join(row) for row in words[:, 4:]],
        "number": random.lognormal(size=count),
        "vector": list(random.normal(size=(count, 32))),
    }
    return pd.DataFrame({"id": ids, **columns})


if __name__ == "__main__":
    tasks = {
        f"{run.__name__}-{name}": partial(run, name) for run, sets in ((cold, COLD), (warm, WARM)) for name in sets
    }
    tasks["households"] = households
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=tasks)
    chosen = parser.parse_args().task
    ours("auto", SAMPLE / "ratings.csv", SAMPLE / "items.csv", seed=0).recommend()  # loads the kernels
    for task in [chosen] if chosen else tasks:
        tasks[task]()
