"""A digest of each of many seeded results, to show that a change of the code has moved none of them.

python benchmarks/fingerprints.py [reading] [methods] [features] [real] [stars] [evaluation] [tables] [text] > FILE

Run it before and after the change, on one machine, and compare the two files. It uses only the public interface.
"""

import hashlib
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from reference import SAMPLE, films, splits

import recsys_emb
from recsys_emb import RatingModel, Recommender, TextClassifier, WordVectors, evaluate, read_interactions

RATINGS, ITEMS = SAMPLE / "ratings.csv", SAMPLE / "items.csv"
TODAY = pd.DataFrame({"user_id": [1, 2, 400], "item_id": [170, 101, 102], "rating": 5, "date": "2026-01-01"})
ITEM_VECTORS = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8)), range(101, 141))


def digest(result):
    if isinstance(result, pd.DataFrame | np.ndarray):
        result = pd.DataFrame(result).to_csv()
    return hashlib.sha256(result if isinstance(result, bytes) else str(result).encode()).hexdigest()[:16]


def saved(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return Path(folder, "model").read_bytes()


def answers(name, model):
    yield f"{name}: file", saved(model)
    yield f"{name}: summary", model.summary()
    yield f"{name}: lists", model.recommend()
    yield f"{name}: reasons", model.recommend([1, 2, 302, "new"], diversity=0.3, explain=True)
    yield f"{name}: basket", model.recommend_for([101, 105, 200], explain=True)
    yield f"{name}: updated", saved(model.update(TODAY).forget(3))


def reading():
    real = ["movielens-small/ratings.csv", "movietweetings/ratings.dat", "filmtrust/ratings.txt"]
    for path in (RATINGS, SAMPLE / "invoices.csv", *(splits.DATA / name for name in real)):
        rows = read_interactions(path)
        yield f"{path.name}: rows", rows.frame
        yield f"{path.name}: summary", rows.summary()


def methods():
    for method in ("auto", "als", "two-tower", "sequence", "neighbours", "popular"):
        effort = "normal" if method == "auto" else "quick"
        yield from answers(method, Recommender(method, effort=effort).fit(RATINGS))
    yield "invoices", saved(Recommender(effort="quick", repeats=True).fit(SAMPLE / "invoices.csv"))
    for method in ("als", "two-tower", "sequence"):
        model = Recommender(method, effort="quick").fit(RATINGS, item_vectors=ITEM_VECTORS, freeze=1)
        yield from answers(f"{method} from vectors", model)


def features():
    items = pd.concat([pd.read_csv(ITEMS), pd.DataFrame({"item_id": [200], "shelf": "tea"})])
    favourites = pd.read_csv(RATINGS).merge(items).sort_values("rating").groupby("user_id").shelf.last()
    users = favourites.reindex(range(1, 303), fill_value="tea").reset_index()
    for method in ("auto", "two-tower"):
        model = Recommender(method, effort="quick").fit(RATINGS, items=items, users=users)
        yield from answers(f"{method} with features", model)
        yield f"{method} with a new item", saved(model.update(items=items[-1:].assign(item_id=201)))
        yield f"{method}: similar", pd.concat([model.similar_items(101), model.similar_users(1)])
    yield "stars with features", saved(RatingModel(dim=2).fit(RATINGS, items=items, users=users))


def real():
    train, _ = splits.top_k("movielens")
    model = Recommender(effort="quick").fit(train, items=films("movielens"))
    yield "movielens: file", saved(model)
    yield "movielens: lists", model.recommend()
    yield "movielens: updated", saved(model.update(train[-500:].assign(user_id=10**6)))


def stars():
    model = RatingModel().fit(RATINGS)
    yield "stars: file", saved(model)
    yield "stars: predictions", model.predict(pd.read_csv(RATINGS))


def evaluation():
    for split in ("auto", "random", "latest", "date", "last"):
        yield f"evaluate {split}", evaluate(RATINGS, model=Recommender("als", effort="quick"), split=split).to_dict()
    yield "evaluate repeats", evaluate(SAMPLE / "invoices.csv", model=Recommender("popular", repeats=True)).to_dict()
    yield "evaluate stars", evaluate(RATINGS, model=RatingModel(dim=2)).to_dict()


def tables():
    customers = pd.read_csv(SAMPLE / "customers.csv")
    table, churned = customers.drop(columns="churned"), customers.churned
    vectors = {"prefecture": pd.DataFrame(np.eye(5, 3), table.prefecture.dropna().unique()[:5])}
    for name, target in (("for a target", churned), ("alone", None)):
        embedder = recsys_emb.CategoryEmbedder(vectors=vectors, epochs=5, random_state=0)
        yield f"embedder {name}", embedder.fit_transform(table, target)
        yield f"embedder {name}: file", saved(embedder)
    yield "classifier", recsys_emb.TableClassifier(random_state=0).fit(table, churned).predict_proba(table)
    yield "regressor", saved(recsys_emb.TableRegressor(epochs=3, random_state=0).fit(table, churned * 1.5))


def text():
    lines = (splits.DATA / "sst2/train.txt").read_text("utf-8").splitlines()[:300]
    labels, texts = zip(*(line.split(" ", 1) for line in lines), strict=True)
    for method in ("skip-gram", "cbow"):
        vectors = WordVectors.train(texts, method=method, dim=8, epochs=2)
        yield method, vectors.to_frame()
    yield "similar words", vectors.similar("film")
    for tower in ("bag", "mean", "lstm", "gru", "transformer"):
        options = {} if tower == "bag" else {"epochs": 2, "vectors": vectors if tower == "mean" else None}
        model = TextClassifier(tower, random_state=0, **options).fit(texts, labels)
        yield f"{tower}: file", saved(model)
        yield f"{tower}: probabilities", model.predict_proba(texts)


GROUPS = {each.__name__: each for each in (reading, methods, features, real, stars, evaluation, tables, text)}

if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for group in sys.argv[1:] or GROUPS:
        for name, result in GROUPS[group]():
            print(digest(result), f"{group}, {name}", flush=True)
