"""Short runs through every method and estimator, on any device. Each gives a list of arrays."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from custom_code import AttentionTower, ItemKNN, hinge_loss
from named_methods import METHODS

from recsys_emb import CategoryEmbedder, RatingModel, Recommender, TableClassifier, TextClassifier, WordVectors
from recsys_emb.recommend.ratings import bpmf
from recsys_emb.recommend.scorers import context, ease, repeats, sasrec
from recsys_emb.recommend.search import learning_to_rank, ranker_training
from recsys_emb.tabular import training as table_training
from recsys_emb.text import training as text_training

SAMPLE = Path(__file__).resolve().parents[1] / "data"
TODAY = pd.DataFrame({"user_id": [1, 2, 400], "item_id": [170, 101, 102], "rating": 5, "date": "2026-01-01"})


def shorten_searches(patch):
    """The same code, less often."""
    patch.setitem(context.EFFORTS, "normal", replace(context.EFFORTS["normal"], rescorings=3, refits=2, size=0.5))
    patch.setattr(context, "FEW_PAIRS", 3000)
    patch.setattr(learning_to_rank, "STEPS", 8)
    patch.setattr(ranker_training, "STEPS", 16)
    for name in ("MIN_SWEEPS", "MAX_SWEEPS"):
        patch.setattr(bpmf, name, 5)


def shorten(patch):
    """And training too."""
    shorten_searches(patch)
    for module, epochs in ((text_training, 1), (table_training, 1), (sasrec, 2)):
        patch.setattr(module, "MAX_EPOCHS", epochs)


def answers(method, device, folder):
    model = Recommender(method, dim=8, repeats=method == "auto", device=device)
    model.fit(SAMPLE / "ratings.csv").update(TODAY).forget(3)
    model.save(folder / "model")
    model = Recommender.load(folder / "model", device=device)
    lists = model.recommend([1, "new", 2], only=range(101, 150), exclude=pd.DataFrame({"user": [1], "item": [127]}))
    found = [lists.score, model.score(lists), model.recommend(repeats=True).score, model.recommend_for([101]).score]
    found.append(model.recommend([1, 2], k=3, diversity=0.3, explain=True).because.map(sum))
    if method != "popular":
        found.append(model.similar_items(101).score)
    if method not in ("popular", "neighbours"):
        found += [model.item_vectors()]
        if method == "auto":  # rounding can change a hard negative, and so a trained vector, but hardly its lists
            found.append(round(model.export(folder)["top_10_share"], 1))
        else:
            found += [model.similar_users(1).score, model.user_vectors(), model.vector_for([101])]
    return found


def with_features(device, folder):
    items = pd.concat([pd.read_csv(SAMPLE / "items.csv"), pd.DataFrame({"item_id": [200], "shelf": "tea"})])
    favourites = pd.read_csv(SAMPLE / "ratings.csv").merge(items).sort_values("rating").groupby("user_id").shelf.last()
    tables = {"items": items, "users": favourites.reindex(range(1, 303), fill_value="tea").reset_index()}
    Recommender(dim=8, effort="quick", device=device).fit(SAMPLE / "ratings.csv", **tables).save(folder / "model")
    model, pairs = Recommender.load(folder / "model", device=device), pd.DataFrame({"user": [1, 302], "item": 200})
    found = [model.recommend([1, 302]).score, model.score(pairs), model.recommend_for([200]).score]
    model.update(TODAY, items=items[-1:]).forget(3)
    found += [model.recommend([1, 302]).score, model.recommend_for([200, 131], k=3, explain=True).because.map(sum)]
    RatingModel(dim=2, device=device).fit(SAMPLE / "ratings.csv", **tables).save(folder / "model")
    return [*found, RatingModel.load(folder / "model", device=device).predict(pairs)]


def with_events_and_sessions(device, folder):
    rows = pd.read_csv(SAMPLE / "events.csv").merge(pd.read_csv(SAMPLE / "items.csv")).sort_values("event_time")
    with_rankers = mock.patch.multiple(ranker_training, MIN_USERS=20, is_clear_gain=lambda *_: True)
    with with_rankers, mock.patch.multiple(repeats, MIN_COMEBACKS=5, MAX_EPOCHS=1):
        Recommender(dim=4, effort="quick", device=device).fit(rows[:-50]).update(rows[-50:]).save(folder / "model")
    model, events = Recommender.load(folder / "model", device=device), ["view", "dislike"]
    assert model.summary().to_dict()["ranker"]
    lists = model.recommend_for([101, 131], user=1, events=events, lookalikes=False, explain=True)
    found = [lists.score, model.rank([102, 131, 132], basket=[131], events="dislike").score, model.recommend(1).score]
    model.update(items=SAMPLE / "items.csv").update(items=SAMPLE / "stock.csv")
    rules = {"where": {"in_stock": True}, "cap": {"shelf": 1, "price": 1}, "boost": "margin", "pin": [101]}
    model.set_rules(rules | {"cooldown": "7d"})
    ruled = model.recommend([1, "new"], novelty=0.5, diversity=0.3, explain=True, repeats=True, columns="price")
    found += [ruled.score, model.similar_items(111).score, model.rank([101, 111, 112], user=1).score]
    return [*found, model.audience(101, 5).score]


def with_own_code(device, folder):
    two_tower = "two-tower", {"tower": AttentionTower, "loss": hinge_loss, "epochs": 1, "weight": 1}
    model = Recommender([(ItemKNN, {"weight": 1}), two_tower], dim=8, device=device).fit(SAMPLE / "ratings.csv")
    lists = model.fit(SAMPLE / "ratings.csv", align_to=model).update(TODAY).recommend([1, 2], k=3, explain=True)
    return [lists.score, model.score(lists), model.item_vectors()]


def with_item_vectors(method, device, folder):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 8)), range(101, 141))
    model = Recommender(method, effort="quick", device=device)
    return [model.fit(SAMPLE / "ratings.csv", item_vectors=vectors, freeze=1).update(TODAY).item_vectors()]


def with_sampled_negatives_and_repeats(device, folder):
    plays = pd.DataFrame({"user": np.arange(900) // 10, "item": np.arange(900) // 3 * 2 + np.arange(900) % 3 % 2})
    model = Recommender("sequence", dim=4, epochs=1, learning_rate=0.02, loss="softmax", device=device)
    return [model.fit(plays.assign(time=1_700_000_000 + plays.index)).recommend_for([1, 2, 1]).score]


def with_renewed_rows(device, folder):
    """With a head and a tail too, and pruned."""
    with mock.patch.multiple(ease, MIN_ROWS=5, HEAD_CELLS=0, MIN_HEAD=20, LARGE_CATALOGUE=0):
        model = Recommender("neighbours", penalty=100, density=0.5, device=device).fit(SAMPLE / "ratings.csv")
        return [model.update(TODAY).recommend().score]


TEXTS = [f"a {word} text" + " of some length" * (place % 3) for place, word in enumerate(["good", "bad"] * 25)]


def classified(tower, device, folder):
    vectors = WordVectors({"good": [1.0, 0, 2, 0], "text": [0, 1.0, 0, 0]})
    count = 50 if tower == "bag" else 12  # 50 are enough to validate on, which goes the same way for every tower
    model = TextClassifier(tower, vectors=vectors, random_state=0, device=device)
    model.fit(TEXTS[:count], [1, 0] * (count // 2))
    model.save(folder / "model")
    model = TextClassifier.load(folder / "model", device=device)
    return [model.predict_proba(["good", ""]), model.transform(["bad news"])]


def words(method, device, folder):
    vectors = WordVectors.train(TEXTS, method=method, dim=4, epochs=1, device=device)
    return [vectors.to_frame(), vectors.analogy("good", "bad", "text").score]


TABLE = pd.DataFrame({"text": TEXTS, "tags": ["a|b", None] * 25, "code": list("vwxyz") * 10, "number": range(50)})
TAGS = {"tags": {"a": [1.0, 0], "b": [0, 1.0]}}


def predicted(device, folder):
    TableClassifier(vectors=TAGS, random_state=0, device=device).fit(TABLE, [1, 0] * 25).save(folder / "model")
    return [TableClassifier.load(folder / "model", device=device).predict_proba(TABLE.assign(text="good news"))]


def embedded(y, epochs, device, folder):
    model = CategoryEmbedder(vectors=TAGS, epochs=epochs, random_state=0, device=device)
    vectors = model.fit_transform(TABLE, y)
    model.save(folder / "model")
    return [vectors, CategoryEmbedder.load(folder / "model", device=device).transform(TABLE.assign(text="good news"))]


JOBS = {
    "events and sessions": with_events_and_sessions,
    **{method: partial(answers, method) for method in METHODS},
    **{f"{method} with vectors": partial(with_item_vectors, method) for method in ("als", "two-tower")},
    **{tower: partial(classified, tower) for tower in ("bag", "lstm", "transformer")},
    **{method: partial(words, method) for method in ("skip-gram", "cbow")},
    **{job.__name__: job for job in (with_sampled_negatives_and_repeats, with_renewed_rows, predicted, with_features)},
    "own code": with_own_code,
    "embedded for y": partial(embedded, range(50), 1),
    "embedded": partial(embedded, None, 2),
}
