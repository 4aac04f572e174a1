"""A language model embeds a column of the items, in the fit and in later tables."""

import pickle

import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender, SettingError

ANIMALS = ["dog", "cat", "horse", "rabbit", "sheep", "tiger", "goat", "wolf"]
TOOLS = ["hammer", "wrench", "drill", "chisel", "pliers", "crowbar", "spanner", "mallet"]
ITEMS = pd.DataFrame({"item_id": range(16), "title": ANIMALS + TOOLS})
SETTINGS = {"method": "two-tower", "dim": 4, "epochs": 5, "learning_rate": 0.1}
read = []


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    rows = [(user, 8 * (user % 2) + item) for user in range(100) for item in random.permutation(8)[:4]]
    return pd.DataFrame(rows, columns=["user_id", "item_id"])


def zoologist(texts):
    read.extend(texts)
    return [[float(text in (*ANIMALS, "puppy")), len(text) / 100] for text in texts]


def nearest_kind(model, item):
    return set(model.similar_items(item, 3, only=range(16)).similar_id // 8)


def test_a_named_model_places_new_items_by_their_meaning(log, language_model, command):
    log.to_csv("log.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    command(f"fit log.csv --items items.csv --text-model title={language_model} --method two-tower --dim 4 -o a.model")
    model = Recommender.load("a.model").update(
        items=pd.DataFrame({"item_id": [16, 17], "title": ["lion", "screwdriver"]})
    )
    assert (nearest_kind(model, 16), nearest_kind(model, 17)) == ({0}, {1})
    assert "title_embedding (vector)" in str(model.summary())


def test_a_function_reads_only_the_texts_that_are_new_and_is_needed_only_for_them(log, tmp_path):
    Recommender(text_models={"title": zoologist}, **SETTINGS).fit(log, items=ITEMS).save(tmp_path / "model")
    later = pd.DataFrame({"item_id": range(19), "title": [*ITEMS.title, "puppy", "saw", None]})
    without = Recommender.load(tmp_path / "model")
    assert len(without.update(items=ITEMS).recommend(0, 3)) == 3
    with pytest.raises(SettingError, match=r"'zoologist'.*custom_objects"):
        without.update(items=later)
    model = pickle.loads(pickle.dumps(Recommender.load(tmp_path / "model", custom_objects=[zoologist])))
    read.clear()
    model.update(items=later)
    assert read == ["puppy", "saw"] and (nearest_kind(model, 16), nearest_kind(model, 17)) == ({0}, {1})
    model.refit(log, items=later.replace("saw", "dog"))
    assert read[2:] == ["dog"] and nearest_kind(model, 17) == {0}


@pytest.mark.parametrize(
    ("settings", "items", "message"),
    [
        ({"method": "als"}, ITEMS, "cannot use a text model"),
        ({}, None, "items table"),
        ({}, ITEMS.rename(columns={"title": "name"}), r"columns of text are \['name'\]"),
    ],
)
def test_a_text_model_that_would_do_nothing_is_refused(log, settings, items, message):
    with pytest.raises(SettingError, match=message):
        Recommender(text_models={"title": zoologist}, **settings).fit(log, items=items)
