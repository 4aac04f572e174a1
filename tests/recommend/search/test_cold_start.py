"""What features do for the lists."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, evaluate, ranking_metrics
from recsys_emb.recommend.search import cold_start

PAIR = ["user_id", "item_id"]
FIXED = {"epochs": 12, "learning_rate": 0.02, "loss": "softmax"}
WAYS = {
    "auto": {},
    "quick": {"effort": "quick"},
    "two-tower": {"method": "two-tower"},
    "sequence": {"method": "sequence"},
    "fixed": {"method": "two-tower", **FIXED},
}


@pytest.fixture(scope="module", params=WAYS)
def way(request):
    return {"dim": 16, "device": "cpu", **WAYS[request.param]}


@pytest.fixture(scope="module")
def model(way, shop):
    return Recommender(**way).fit(shop.data, items=shop.items, users=shop.users)


def on_topic(lists, asker="user_id", found="item_id"):
    return (lists[asker] % 6 == lists[found] % 6).mean()


def test_cold_items_are_ranked_among_themselves(model, shop):
    lists = model.recommend(range(300), k=5, only=shop.new_items)
    assert len(lists) == 1500 and on_topic(lists) > 0.97 and set(lists.source) == {"personal"}


def test_cold_items_are_recommended_before_warm_ones_of_other_topics(model):
    lists = model.recommend(range(300), k=26)  # a topic has 21 unseen warm items, and 5 cold ones
    cold = lists[lists.item_id >= 150]
    assert len(cold) > 0.7 * 1500 and on_topic(cold) > 0.95


def test_cold_items_have_similar_items_and_are_found_as_such(model, shop):
    assert on_topic(model.similar_items(shop.new_items, k=20), "item_id", "similar_id") > 0.97
    assert on_topic(model.similar_items(range(150), k=5, only=shop.new_items), "item_id", "similar_id") > 0.9


def test_a_basket_of_cold_items_gets_a_personal_list(model):
    alone, mixed = model.recommend_for([150]), model.recommend_for([1, 150, 156, 162], k=5)
    assert set(alone.item_id % 6) == {0} and set(alone.source) == {"personal"} and 150 not in set(alone.item_id)
    assert set(mixed.item_id % 6) <= {0, 1}
    cold = [model.recommend_for(basket, only=[168]).score[0] for basket in ([1], [1, 150, 156, 162])]
    assert cold[0] < cold[1]


def test_cold_users_get_personal_lists_and_have_similar_users(model, shop):
    lists = model.recommend(shop.new_users, unknown="raise")
    assert len(lists) == 600 and on_topic(lists) > 0.97 and set(lists.source) == {"personal"}
    assert on_topic(model.recommend(shop.new_users, k=5, only=shop.new_items)) > 0.97
    assert on_topic(model.similar_users(shop.new_users, k=20), "user_id", "similar_id") > 0.97
    assert model.recommend(k=1).user_id.tolist() == list(range(360))
    assert set(model.recommend("stranger").source) == {"popular"}


def test_scores_agree_with_the_lists_in_any_company(model):
    lists = model.recommend([3, 301, "stranger"], k=180, repeats=True)
    assert len(lists) == 540 and model.score(lists) == pytest.approx(lists.score.tolist(), abs=1e-6)
    assert model.recommend(301, k=180).score.tolist() == pytest.approx(lists.score[180:360].tolist(), abs=1e-6)


@pytest.mark.parametrize("settings", [{}, FIXED])
def test_under_two_tower_a_score_is_still_the_dot_product_of_the_vectors(shop, settings):
    model = Recommender("two-tower", dim=16, **settings).fit(shop.data, items=shop.items, users=shop.users)
    lists, users, items = model.recommend([3, 301], k=180), model.user_vectors(), model.item_vectors()
    assert users.shape == (360, 16) and items.shape == (180, 16)
    products = users.loc[lists.user_id].to_numpy() * items.loc[lists.item_id].to_numpy()
    np.testing.assert_allclose(lists.score, products.sum(1), atol=1e-5)
    unit = items.div(np.linalg.norm(items, axis=1), axis=0)
    similar = model.similar_items(150, k=40)
    np.testing.assert_allclose(similar.score, (unit @ unit.loc[150])[similar.similar_id], atol=1e-5)


def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "a.model")
    loaded = Recommender.load(tmp_path / "a.model", device="cpu")
    assert_frame_equal(loaded.recommend(k=30), model.recommend(k=30), check_exact=True)
    assert_frame_equal(loaded.similar_items(150), model.similar_items(150), check_exact=True)
    assert loaded.summary().to_dict() == model.summary().to_dict()


def test_features_work_on_every_path(shop, device):
    model = Recommender(effort="quick", dim=16, device=device).fit(shop.data, items=shop.items, users=shop.users)
    assert on_topic(model.recommend(k=5, only=shop.new_items)) > 0.97


@pytest.mark.parametrize("method", ["auto", "two-tower"])
@pytest.mark.parametrize("table", ["items", "users"])
def test_good_features_improve_the_lists_of_warm_users_and_items(shop, method, table):
    data, side = shop.data.groupby("user_id").nth([0, 3, 4]), getattr(shop, table)
    side = side[side.iloc[:, 0].isin(data[side.columns[0]])]
    plain, described = (Recommender(method, dim=16).fit(data, **given) for given in ({}, {table: side}))
    assert on_topic(described.recommend(k=20)) > on_topic(plain.recommend(k=20)) + 0.15


def test_evaluation_scores_cold_items_and_counts_cold_users_apart(shop):
    later = pd.DataFrame({"user_id": range(360), "item_id": shop.new_items * 12, "date": "2024-02-01"})
    data = pd.concat([shop.data.assign(date="2024-01-01"), later])
    model, tables = Recommender(effort="quick", dim=16), {"items": shop.items, "users": shop.users}
    plain, described = (evaluate(data, model=model, k=30, holdout="2024-02-01", **given) for given in ({}, tables))
    assert plain.table.recall["model"] == 0 and described.table.recall["model"] > 0.6
    assert described.table.users["model"] == 300


def test_noise_leaves_every_list_as_it_was(way, shop, noise):
    plain = Recommender(**way).fit(shop.data)
    noisy = Recommender(**way).fit(shop.data, items=noise(range(180)), users=noise(range(360)))
    assert_frame_equal(noisy.recommend(range(300), only=range(150)), plain.recommend(), atol=1e-6)
    assert not noisy.recommend(range(300)).item_id.isin(shop.new_items).any()
    assert len(noisy.recommend(0, only=shop.new_items).score.unique()) == 10
    assert set(noisy.recommend(300).source) == {"personal"}
    assert "No better than chance: few (values)" in str(noisy.summary())


def test_noise_beside_good_features_is_left_out(way, model, shop, noise):
    items, users = (table.join(noise(table.index).drop(columns="id")) for table in (shop.items, shop.users))
    noisy = Recommender(**way).fit(shop.data, items=items, users=users)
    assert_frame_equal(noisy.recommend(k=30), model.recommend(k=30), check_exact=True)
    assert "Features: topic (values)\n  No better than chance: few (values)" in str(noisy.summary())


def test_the_feature_part_is_kept_for_cold_items_when_warm_ones_do_not_need_it(clubs, monkeypatch):
    """The history settles the club, and the feature only narrows it to two."""
    monkeypatch.setattr(cold_start, "is_significant", lambda gains: False)  # on 120 users, luck can pass for a gain
    items = pd.DataFrame({"item_id": range(44), "side": [*np.repeat(list("abab"), 10), *"abab"]})
    model = Recommender(effort="quick").fit(clubs, items=items)
    parts = model.summary().to_dict()["parts"]
    assert {part["weight"] for part in parts.values() if part["cold_weight"] > 0} == {0}
    lists = model.recommend(k=2, only=range(40, 44))
    assert (lists.item_id % 2 == lists.user_id % 2).all()


def test_dead_stock_does_not_flood_the_lists(shop):
    stock = pd.DataFrame({"item_id": range(3000), "topic": np.resize(shop.items.topic, 3000)})
    assert (Recommender(dim=16).fit(shop.data, items=stock).recommend().item_id >= 150).mean() < 0.05


def test_a_disliked_item_is_not_taken_for_a_cold_one(shop):
    hated = pd.DataFrame({"user_id": range(0, 120, 6), "item_id": 150, "rating": 0})
    model = Recommender(dim=16).fit(pd.concat([shop.data.assign(rating=1), hated]), items=shop.items)
    assert model._model.cold[model._model.items.transform([150, 156])].tolist() == [False, True]
    assert model.summary().to_dict()["tables"]["items"]["cold"] == 29


@pytest.mark.parametrize("method", ["auto", "two-tower"])
def test_a_handful_of_rows_will_do(method):
    data = pd.DataFrame({"user": [1, 1, 2, 2], "item": ["tea", "pot", "tent", "tarp"]})
    items = pd.DataFrame({"item": ["tea", "pot", "cup", "tent", "tarp", "peg", "odd"], "shelf": [*"aaabbbc"]})
    users = pd.DataFrame({"user": [1, 2, 3, 4], "kind": ["in", "out", "out", "other"]})
    model = Recommender(method).fit(data, items=items, users=users)
    assert model.recommend([1, 2, 3], k=1, only=["cup", "peg"]).item_id.tolist() == ["cup", "peg", "peg"]
    # These two have a feature that nothing else has, which says nothing.
    assert model.similar_items("odd").empty and set(model.recommend_for(["odd"]).source) == {"popular"}
    assert set(model.recommend(4).source) == {"popular"}


def test_frozen_item_vectors_stay_as_given_beside_features(shop):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 8)) + 3 * np.eye(8)[np.arange(150) % 6])
    model = Recommender("two-tower").fit(shop.data, items=shop.items, item_vectors=vectors, freeze=True)
    found = model.item_vectors().loc[vectors.index]
    np.testing.assert_allclose(
        *(each.div(np.linalg.norm(each, axis=1), axis=0) for each in (found, vectors)), atol=1e-5
    )
    assert on_topic(model.recommend(k=5, only=shop.new_items)) > 0.9


def test_real_titles_and_genres_rank_films_that_nobody_has_rated(real_data):
    ratings = pd.read_csv(real_data / "movielens-small/ratings.csv").rename(columns={"userId": "user_id"})
    held = ratings.movieId % 5 == 0
    model = Recommender(dim=32, effort="quick").fit(ratings[~held], items=real_data / "movielens-small/movies.csv")
    lists = model.recommend(k=20, only=ratings.movieId[held])
    assert ranking_metrics(lists, ratings[held & (ratings.rating >= 4)], k=20)["ndcg"] > 0.08  # chance gives 0.01
    assert "Toy Story" in model.similar_items(3114, k=30)["name"].str.cat()


def test_popularity_does_not_drown_what_a_newcomers_features_say(monkeypatch):
    """Staples outsell all else. Each kind of household has long had its own goods too, so what is new is noise."""
    random = np.random.default_rng(0)
    rows = [(user, item, 0) for user in range(600) for item in range(12) if random.random() < 0.5]
    rows += [(user, 12 + 3 * item + user % 3, 0) for user in range(600) for item in range(6) if random.random() < 0.9]
    rows += [(user, item, random.integers(1, 99)) for user, item, _ in rows * 2]
    rows += [(user, item, random.integers(1, 99)) for user in range(600) for item in random.zipf(1.2, 6) % 1500 + 30]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "day"])
    log = log.assign(timestamp=pd.Timestamp("2024-01-01") + pd.to_timedelta(log.pop("day"), "D"))
    described = np.r_[0:200, 600:606]
    users = pd.DataFrame({"user_id": described, "kind": np.array(["single", "couple", "family"])[described % 3]})
    folds, make_folds = [], cold_start._newcomer_folds
    monkeypatch.setattr(cold_start, "_newcomer_folds", lambda warm: folds.extend(make_folds(warm)) or folds)
    model = Recommender(effort="quick", device="cpu").fit(log, users=users)
    assert len(folds) == 3
    for fold in folds:  # those held out have features, and their usual goods are to be found
        held = model._model.users.inverse_transform(fold.users)
        assert held.max() < 200 and not np.isin(fold.users, fold.train.users).any() and not len(fold.banned.indices)
        assert (model._model.items.inverse_transform(fold.relevant.indices) < 30).mean() > 0.5
    lists = model.recommend(range(600, 606), k=6)
    assert (lists.item_id.between(12, 29) & (lists.item_id % 3 == lists.user_id % 3)).mean() > 0.5
