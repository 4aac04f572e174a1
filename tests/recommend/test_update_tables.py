"""Tables of items and users, in an update."""

import copy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError

WITH_FEATURES = ["auto", "two-tower", "sequence"]
FIXED = {"method": "two-tower", "dim": 16, "epochs": 12, "learning_rate": 0.05, "loss": "softmax"}


def topics(lists):
    return (lists.similar_id if "similar_id" in lists else lists.item_id) % 6


@pytest.mark.parametrize("method", WITH_FEATURES)
def test_a_table_alone_brings_cold_items_and_users(described, method, shop, reloaded):
    model = reloaded(reloaded(described(method)).update(items=shop.items[170:], users=shop.users[350:]))
    lists = model.recommend(range(350, 356), k=1, only=range(170, 180))
    assert topics(lists).tolist() == (lists.user_id % 6).tolist() and set(lists.source) == {"personal"}
    assert topics(model.similar_items(175, k=5)).eq(1).all()
    facts = model.summary().to_dict()
    assert (facts["tables"]["items"]["cold"], facts["last_update"]["new_users"]) == (30, 10)


@pytest.mark.parametrize("method", WITH_FEATURES)
def test_a_cold_item_keeps_its_row_as_it_warms_and_those_around_it_stay_cold(described, method):
    model = described(method)
    order = model.item_vectors().index
    # 162 is listed as coffee, but those who buy it are gardeners.
    model.update(pd.DataFrame({"user_id": [*range(1, 300, 6), 343], "item_id": 162}))
    assert model.item_vectors().index.equals(order) and model.summary().to_dict()["tables"]["items"]["cold"] == 19
    assert topics(model.similar_items(162, k=5)).eq(1).all()
    assert topics(model.recommend_for([152], k=5)).eq(2).all() and topics(model.similar_items(152, k=5)).eq(2).all()
    assert topics(model.recommend(320, k=5)).eq(2).all()


@pytest.mark.parametrize("method", WITH_FEATURES)
def test_a_row_replaces_the_old_one_and_sending_it_again_changes_nothing(described, method):
    moved = pd.DataFrame({"item_id": [150], "Topic": ["MUSIC"]})
    model = described(method).update(items=moved)
    assert topics(model.similar_items(150, k=5)).eq(4).all()
    again = copy.copy(model).update(pd.DataFrame(columns=["user_id", "item_id"]), items=moved)
    assert_frame_equal(again.recommend(), model.recommend(), check_exact=True)


def test_a_value_that_the_fit_never_saw_is_learned(described):
    arrivals = pd.DataFrame({"item_id": [600, 601, 602], "topic": "seeds"})
    bought = pd.DataFrame([(user, 600 + user // 6 % 2) for user in range(1, 300, 6)], columns=["user_id", "item_id"])
    similar = described("auto").update(bought, items=arrivals).similar_items(602, k=6).similar_id
    assert (similar.isin([600, 601]) | (similar % 6 == 1)).all()


def of_every_kind(ids):
    topic, random = ids % 6, np.random.default_rng(0)
    vectors = np.eye(8)[topic] + (ids < 150)[:, None] * random.normal(0, 0.01, (len(ids), 8))
    return {
        "code": {"code2": np.array(["007", "1.50", "x", "y", "z", "w"])[topic]},
        "list": {"tags": [[f"t{each}", "all"] for each in topic]},
        "title": {"title": [f"{'緑茶紅花山海'[each] * 3}の{item}番" for item, each in zip(ids, topic, strict=True)]},
        "price": {"price": [f"{100 * each + 50}円" for each in topic]},
        "date": {"since": pd.to_datetime([f"200{each}-01-01" for each in topic])},
        "vector": {"plot": [each.tolist() for each in vectors]},
        "run": {f"plot_{place}": vectors[:, place] for place in range(8)},
    }


@pytest.mark.parametrize("kind", of_every_kind(np.arange(1)))
def test_one_later_row_is_read_as_its_column_was(kind, shop, tmp_path, reloaded):
    first, later = (pd.DataFrame({"item_id": ids, **of_every_kind(ids)[kind]}) for ids in (np.arange(150), np.r_[151]))
    if kind != "list":
        later.to_csv(tmp_path / "later.csv", index=False)
        later = tmp_path / "later.csv"
    model = reloaded(Recommender(**FIXED).fit(shop.data, items=first)).update(items=later)
    assert topics(model.similar_items(151, k=5)).eq(1).all()


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [("price", "dear", "not a number"), ("vector", [0.5, 1], "2 numbers, but the fitted"), ("vector", "x", "arrays")],
)
def test_a_cell_of_another_kind_is_refused(kind, cell, message, shop):
    ids = np.arange(150)
    model = Recommender(**FIXED).fit(shop.data, items=pd.DataFrame({"item_id": ids, **of_every_kind(ids)[kind]}))
    (name,) = of_every_kind(ids)[kind]
    with pytest.raises(DataError, match=f"Column '{name}'.*{message}"):
        model.update(items=pd.DataFrame({"item_id": [151], name: [cell]}))
    model.update(items=pd.DataFrame({"item_id": [3], "name": "x", name: None}))
    assert np.isfinite(model.item_vectors()).all(axis=None)


def test_a_missing_column_is_kept_with_a_warning(described):
    with pytest.warns(UserWarning, match="lacks the column 'topic'"):
        model = described("auto").update(items=pd.DataFrame({"item_id": [150, 900], "name": "Beans"}))
    assert topics(model.similar_items(150, k=5)).eq(0).all()
    assert model.recommend(0, only=[150])["name"].tolist() == ["Beans"]


@pytest.mark.parametrize("method", ["auto", "als"])
def test_a_model_without_features_takes_names(fitted, method):
    def names():
        return model.recommend("?", k=99).set_index("item_id")["name"][[1, 2, 77, 78]].tolist()

    today = pd.DataFrame({"user_id": 1, "item_id": [77], "timestamp": "2024-01-08"})
    model = fitted(method).update(today, items=pd.DataFrame({"item_id": [1, 2, 77, 90], "name": list("abcd")}))
    model.update(today.assign(item_id=78)).update(items=pd.DataFrame({"item_id": [2], "商品名": "新茶"}))
    assert names() == ["a", "新茶", "c", ""] and model.summary().to_dict()["items"] == 42
    with pytest.raises(SettingError, match="without a users table"):
        model.update(users=pd.DataFrame({"user_id": [1], "age": 30}))
