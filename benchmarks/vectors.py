"""The default model's vectors: the lists that they give, their use as features, and a space that lasts.

python benchmarks/vectors.py [movielens] [shop] [citeulike] [gowalla] [shop-repeats] [genres] [--effort quick]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from quality import TASKS, rows
from reference import SAMPLE, films, splits
from scipy.linalg import orthogonal_procrustes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from stopwatch import timed

from recsys_emb import Recommender

K, LONG_K, BASKETS = 20, 50, 200
MIN_RATINGS, MIN_FILMS = 20, 50  # of a film that is classified, and of a genre


def search(users, items, seen, k):
    """What an exact inner-product index gives, less the pairs in `seen`."""
    pairs = np.c_[users.index.get_indexer(seen.user_id), items.index.get_indexer(seen.item_id)]
    pairs, best = pairs[(pairs >= 0).all(1)], []
    for start in range(0, len(users), 1000):
        losses = users.to_numpy()[start : start + 1000] @ -items.to_numpy().T
        own = pairs[pairs[:, 0] // 1000 == start // 1000]
        losses[own[:, 0] - start, own[:, 1]] = np.inf
        top = losses.argpartition(k, axis=1)[:, :k]
        best.append(np.take_along_axis(top, np.take_along_axis(losses, top, 1).argsort(1), 1))
    found = {"user_id": users.index.repeat(k), "item_id": items.index[np.concatenate(best).ravel()]}
    return pd.DataFrame(found).assign(rank=np.tile(np.arange(1, k + 1), len(users)))


def share(lists, found, k):
    lists, found = (table.loc[table["rank"] <= k, splits.PAIR] for table in (lists, found))
    return len(lists.merge(found)) / len(lists)


def lists_from_vectors(name, effort):
    (train, test), repeats = rows(name), TASKS[name].repeats
    model = Recommender(effort=effort, repeats=repeats, progress=False)
    fit_seconds, _ = timed(partial(model.fit, train))
    seconds, users = timed(model.user_vectors)
    items, lists = model.item_vectors(), model.recommend(k=LONG_K)
    seen = train[:0] if repeats else train
    found = search(users, items, seen, LONG_K)
    ndcg, found_ndcg = (splits.judge(table, test, K)[1] for table in (lists, found))
    baskets = train.groupby("user_id").item_id.agg(lambda items: list(items)[-3:])[:BASKETS]
    basket_seconds, vectors = timed(lambda: pd.DataFrame(map(model.vector_for, baskets), baskets.index))
    wanted = model.recommend_for_each(baskets).rename(columns={"basket": "user_id"})
    of_baskets = search(vectors, items, baskets.explode().reset_index(), 10)
    print(
        f"{name}, {items.shape[1]} wide: NDCG@{K} {found_ndcg:.4f} of {ndcg:.4f} ({found_ndcg / ndcg:.1%}); "
        f"{share(lists, found, 10):.1%} of the top 10, {share(lists, found, LONG_K):.1%} of the top {LONG_K}; "
        f"{seconds:.1f} s, {seconds / fit_seconds:.2f}x the fit. "
        f"Baskets: {share(wanted, of_baskets, 10):.1%}, {1000 * basket_seconds / len(baskets):.0f} ms each",
        flush=True,
    )


def genre_auc(trained_on, tested_on, genres):
    """As text: the mean over genres and folds, for films that the classifier has not seen, and for its own."""
    before, after, aucs = trained_on.loc[genres.index], tested_on.loc[genres.index], []
    for train, test in KFold(5, shuffle=True, random_state=0).split(genres):
        for _, labels in genres.items():
            classifier = LogisticRegression(max_iter=1000).fit(before.iloc[train], labels.iloc[train])
            scores = classifier.decision_function(after)
            aucs.append([roc_auc_score(labels.iloc[fold], scores[fold]) for fold in (test, train)])
    return "{:.3f} ({:.3f} for its own films)".format(*np.mean(aucs, 0))


def genres_and_alignment(effort):
    """The earlier model lacks the latest tenth of the ratings, and the later ones have another seed."""
    ratings = splits.ratings("movielens")
    earlier = ratings[ratings.timestamp <= ratings.timestamp.quantile(0.9)]
    counts = earlier.item_id.value_counts()
    genres = films("movielens").set_index("item_id").genres[counts.index[counts >= MIN_RATINGS]].str.get_dummies()
    genres = genres.loc[:, genres.sum() >= MIN_FILMS]
    for method in ("auto", "als", "two-tower"):
        fit = partial(Recommender, method, effort=effort, progress=False)
        old = fit().fit(earlier)
        before = old.item_vectors()
        fresh = fit(seed=1, dim=before.shape[1]).fit(ratings)
        aligned, updated = fit(seed=1).fit(ratings, align_to=old), old.update(ratings.drop(earlier.index))
        after = fresh.item_vectors()
        turned = after @ orthogonal_procrustes(after.loc[before.index], before)[0]
        print(f"{method}: AUC of {genres.shape[1]} genres {genre_auc(before, before, genres)}, and later")
        print(f"  a fresh fit, turned by Procrustes: AUC {genre_auc(before, turned, genres)}")
        for label, model in (("a fresh fit", fresh), ("an aligned fit", aligned), ("an update", updated)):
            found = search(model.user_vectors(), before, ratings, 10)
            on_old_index = share(model.recommend(only=before.index), found, 10)
            auc = genre_auc(before, model.item_vectors(), genres)
            print(f"  {label}: AUC {auc}; the old index gives {on_old_index:.0%} of the top 10", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", default=["movielens", "shop", "citeulike", "gowalla", "shop-repeats", "genres"]
    )
    parser.add_argument("--effort", default="quick")
    options = parser.parse_args()
    Recommender(progress=False).fit(SAMPLE / "ratings.csv").user_vectors()  # loads the kernels
    for name in options.names:
        genres_and_alignment(options.effort) if name == "genres" else lists_from_vectors(name, options.effort)
