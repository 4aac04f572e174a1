"""Tiny models of every kind, and the questions that their files must go on answering.

Run this once for each new format version. It never writes over the files of a version that it finds.
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import recsys_emb
from recsys_emb import CategoryEmbedder, RatingModel, Recommender, TableClassifier, TableRegressor, TextClassifier
from recsys_emb.io.model_file import FORMAT_VERSION
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.search import ranker_training, search

FOLDER = Path(__file__).parent
TEAS = ["green tea", "black tea", "roasted tea", "抹茶", "milk tea", "barley water"]
TEXTS = ["good tea", "very good pot", "良いお茶", "bad tea", "very bad pot", "悪いお茶"]
ITEMS = pd.DataFrame({"item_id": [f"{item:03}" for item in range(12)], "name": TEAS * 2, "shelf": [*"abc"] * 4})
STOCK = {
    "yen": range(0, 1200, 100),
    "margin": np.linspace(0.5, 2, 12),
    "in_stock": [True, True, False, None] * 3,
    "since": pd.date_range("2024-01-01", periods=12),
}
RULES = {
    "where": {"in_stock": {"not": False}, "yen": {"min": 100}, "since": {"max": "2024-01-09"}},
    "cap": {"shelf": 1},
    "boost": "margin",
    "pin": ["007"],
    "cooldown": "1d",
}
USERS = pd.DataFrame({"user_id": range(12), "town": [*"xyz"] * 4})
TABLE = pd.DataFrame({"tea": TEAS * 4, "size": [*"SML"] * 8, "price": np.arange(24.0)})
STRANGE_ROWS = pd.DataFrame({"tea": ["green tea", "greener tea", None], "size": [*"SXL"], "price": [1, 7.5, 99]})
LATER = pd.DataFrame({"user_id": [1, 99], "item_id": ["new", "001"], "rating": 5, "date": "2025-01-01"})


def ratings(users):
    random = np.random.default_rng(0)
    rows = [
        (user, f"{(3 * random.integers(3) + user % 3 + (step == 0)):03}", random.integers(2, 6), 1.7e9 + 9e4 * step)
        for user in range(users)
        for step in range(6)
    ]
    return pd.DataFrame(rows, columns=list(LATER))


def visits():
    """Each of 40 users, and as many strangers, has visits of five rows, and mostly buys the item that came first."""
    random, rows = np.random.default_rng(0), []
    for visit in range(400):
        user, items = visit % 80, [f"{item:03}" for item in random.choice(12, 3, replace=False)]
        steps = [(items[0], "cart"), (items[1], "view"), (items[2], "view"), (items[2], "dislike")]
        for step, (item, event) in enumerate([*steps, (items[visit % 4 == 0], "purchase")]):
            rows.append((user if user < 40 else None, item, event, 1.7e9 + 9e4 * visit + step, visit))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "event", "date", "session_id"])


def orders():
    """Sixty customers, who have a target of their own, with dates, prices and arrays as businesses keep them."""
    random, customers = np.random.default_rng(0), np.arange(60).repeat(4)
    table = {
        "customer": [f"c{customer}" for customer in customers],
        "day": [f"2024/{month}/{day}" for month, day in random.integers(1, 13, (240, 2))],
        "price": [f"¥{price:,}" for price in random.integers(100, 3000, 240)],
        "photo": list(random.normal(size=(240, 3))),
    }
    return pd.DataFrame(table), (random.random(60) < 0.4)[customers]


def models():
    weights = {name: 0.1 for name in SCORERS if name != "features"}
    with mock.patch.object(search, "FIXED_WEIGHTS_WITH_REPEATS", weights):
        every_part = Recommender(dim=2, repeats=True).fit(ratings(9), items=ITEMS, users=USERS)
    yield "Recommender-every-part", every_part
    ruled = Recommender("als", dim=2, repeats=True, rules=RULES).fit(ratings(9), items=ITEMS.assign(**STOCK))
    yield "Recommender-rules-refitted", ruled.refit(ratings(12))
    vectors = pd.DataFrame(np.eye(9, 2) + 0.5, ITEMS.item_id[:9])
    searched = Recommender("als", repeats=True).fit(ratings(90), item_vectors=vectors)
    yield "Recommender-searched-and-updated", searched.update(LATER.assign(date="2024-12-01")).forget(5)
    with mock.patch.multiple(ranker_training, MIN_USERS=30, HIDDEN=2, is_clear_gain=lambda *_: True):
        of_visits = Recommender(dim=2, effort="quick", repeats=True).fit(visits())
    of_visits.user_vectors()  # so that they are saved
    yield "Recommender-events-and-sessions", of_visits
    twice = Recommender([("als", {"epochs": 2}), "als"], dim=2)
    yield "Recommender-list-aligned", twice.fit(ratings(9), align_to=of_visits)
    yield "RatingModel", RatingModel(dim=2).fit(ratings(9), items=ITEMS)
    usual = {"dim": 2, "epochs": 2, "random_state": 0}
    given = {"size": pd.DataFrame(np.eye(3, 2), [*"SML"])}
    yield "CategoryEmbedder", CategoryEmbedder(vectors=given, **usual).fit(TABLE, TABLE.price)
    yield "TableClassifier", TableClassifier(**usual).fit(TABLE, [*"abc"] * 8)
    yield "TableRegressor", TableRegressor(**usual).fit(TABLE, TABLE.price**2)
    yield "CategoryEmbedder-orders", CategoryEmbedder(**usual).fit(*orders())
    yield "TableClassifier-orders", TableClassifier(**usual | {"epochs": 10}).fit(*orders())
    for tower in ("bag", "mean", "lstm", "gru", "transformer"):
        model = TextClassifier(tower, tokenizer="words", max_length=8, **usual | {"dim": 4})
        yield f"TextClassifier-{tower}", model.fit(TEXTS, [1, 1, 1, 0, 0, 0])


def kind_of(path):
    return path.stem.partition("-")[0]


def load(path):
    return getattr(recsys_emb, kind_of(path)).load(path, device="cpu")


def answers(model):
    """As columns, by name."""
    if isinstance(model, Recommender):
        found = {
            "lists": model.recommend([0, 1, 10, "stranger"], k=3),
            "basket": model.recommend_for(["001", "004"], k=3),
            "similar": model.similar_items("002", k=2),
        }
        return {f"{name} {column}": table[column].tolist() for name, table in found.items() for column in table}
    if isinstance(model, RatingModel):
        pairs = pd.DataFrame({"user_id": [0, 1, 77], "item_id": ["001", "011", "002"], "date": 1.7e9})
        return {"predict": model.predict(pairs).tolist()}
    asked = [*TEXTS[2:4], "good but unheard", ""] if isinstance(model, TextClassifier) else STRANGE_ROWS
    if "customer" in getattr(model, "feature_names_in_", ()):  # two training rows, and a newcomer
        asked = orders()[0][:9:4].replace({"customer": {"c2": "new"}})
    calls = [call for call in ("predict", "predict_proba", "transform") if hasattr(model, call)]
    return {call: np.ravel(getattr(model, call)(asked)).tolist() for call in calls}


if __name__ == "__main__":
    (folder := FOLDER / f"version_{FORMAT_VERSION}").mkdir()
    recorded = {}
    for name, model in models():
        model.save(folder / f"{name}.model")
        recorded[name] = answers(model)
    (folder / "answers.json").write_text(json.dumps(recorded, ensure_ascii=False, indent=1) + "\n", "utf-8")
