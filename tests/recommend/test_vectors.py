"""A blend's vectors give its lists, and stay in their space."""

import copy
import json

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError
from recsys_emb.recommend.vectors import users

BLEND = [("neighbours", {"weight": 0.5}), ("follows", {"weight": 0.3}), ("popular", {"weight": 0.2})]


@pytest.fixture(scope="module")
def rows():
    """300 users choose among 400 items, by tastes of six dimensions."""
    random = np.random.default_rng(0)
    tastes = random.normal(size=(300, 6)) @ random.normal(size=(6, 400)) + random.gumbel(size=(300, 400))
    items = random.permuted(np.argsort(-tastes)[:, :20], axis=1)
    times = 1.7e9 + 3600 * random.permutation(6000)
    return pd.DataFrame({"user_id": np.repeat(range(300), 20), "item_id": items.ravel(), "timestamp": times})


@pytest.fixture(scope="module")
def earlier(rows):
    return rows[rows.timestamp < rows.timestamp.quantile(0.85)]


@pytest.fixture(scope="module")
def model(earlier):
    return Recommender(BLEND).fit(earlier)


def share_of_lists(model, rows, items=None):
    """Of the model's top 10s, what its user vectors find among these item vectors."""
    items = model.item_vectors() if items is None else items
    scores = (model.user_vectors() @ items.T).rename_axis(columns="item_id").stack()
    scores = scores.drop(pd.MultiIndex.from_frame(rows[["user_id", "item_id"]]), errors="ignore")
    found = scores.sort_values(ascending=False).groupby("user_id").head(10).index.to_frame(index=False)
    lists = model.recommend(only=items.index)
    return len(lists.merge(found)) / len(lists)


def space_of(model):
    return model.summary().to_dict()["vectors"]["space_id"]


def test_the_vectors_give_the_lists_and_the_export_says_how_far(model, earlier, tmp_path):
    facts, share = copy.copy(model).export(tmp_path), share_of_lists(model, earlier)
    assert share > 0.97 and facts["top_10_share"] == pytest.approx(share, abs=2e-3)
    assert json.loads((tmp_path / "space.json").read_text()) == facts
    assert facts | {"top_10_share": 0} == {
        "space_id": space_of(model),
        "dim": 128,
        "users": 300,
        "items": earlier.item_id.nunique(),
        "top_10_share": 0,
    }
    assert pyarrow.parquet.read_schema(tmp_path / "user_vectors.parquet").metadata[b"space_id"].decode() == space_of(
        model
    )


def test_narrow_vectors_report_their_lower_share(earlier, tmp_path):
    narrow = Recommender(BLEND, dim=4).fit(earlier)
    assert narrow.export(tmp_path)["top_10_share"] == pytest.approx(share_of_lists(narrow, earlier), abs=5e-3)
    assert share_of_lists(narrow, earlier) < 0.8


def test_a_sample_of_negatives_serves_a_larger_catalogue(earlier, monkeypatch, device):
    monkeypatch.setattr(users, "SAMPLED_ITEMS", 250)
    assert share_of_lists(Recommender(BLEND, device=device).fit(earlier[:2500]), earlier[:2500]) > 0.9


def test_a_baskets_vector_gives_its_list_and_a_known_users_is_their_own(model, earlier):
    items, basket = model.item_vectors(), earlier.item_id[:3].tolist()
    found = (items @ model.vector_for(basket)).drop(basket).nlargest(10)
    assert len(set(found.index) & set(model.recommend_for(basket).item_id)) >= 9
    assert model.vector_for([], user=7) @ model.user_vectors().loc[7] > 0.99
    assert (items @ model.vector_for(["no such item"])).idxmax() == model.recommend("stranger").item_id[0]


def test_a_named_methods_basket_vector_gives_its_scores(fitted):
    model = fitted("als")
    lists = model.recommend_for([1, 2])
    np.testing.assert_allclose(
        model.item_vectors().loc[lists.item_id] @ model.vector_for([1, 2]), lists.score, atol=1e-5
    )


def test_user_vectors_are_trained_once_saved_and_dropped_by_a_change(fitted, reloaded, monkeypatch):
    model = reloaded(fitted("auto"))
    vectors = model.user_vectors()
    with monkeypatch.context() as patch:
        patch.setattr(users, "_train", None)
        assert_frame_equal(reloaded(model).user_vectors(), vectors, check_exact=True)
    assert reloaded(model.forget(3))._model.space.users.vectors is None
    assert model.user_vectors().index.equals(vectors.index.drop(3))


def test_an_update_keeps_the_space_and_the_vectors_follow_it(model, rows):
    updated = copy.copy(model).update(rows)
    assert space_of(updated) == space_of(model)
    assert share_of_lists(updated, rows) > 0.97 and share_of_lists(updated, rows, model.item_vectors()) > 0.7


@pytest.mark.parametrize("method", [BLEND, "als"], ids=["blend", "als"])
def test_an_aligned_fit_lies_in_the_earlier_space_and_a_fresh_one_does_not(method, earlier, rows, reloaded):
    settings = {"penalty": 60, "confidence": 10, "epochs": 6} if method == "als" else {}
    old = Recommender(method, dim=32, **settings).fit(earlier)
    fresh = Recommender(method, dim=32, seed=1, **settings).fit(rows)
    aligned = reloaded(Recommender(method, seed=1, **settings).fit(rows, align_to=old))
    assert space_of(aligned) == space_of(old) != space_of(fresh)
    assert_frame_equal(aligned.recommend(), fresh.recommend())
    before = old.item_vectors()
    assert share_of_lists(aligned, rows, before) > 0.6 and share_of_lists(fresh, rows, before) < 0.3
    assert share_of_lists(aligned, rows) > share_of_lists(fresh, rows) - 0.03
    aligned.update(pd.DataFrame({"user_id": [1], "item_id": [2], "timestamp": 1.8e9}))
    assert space_of(aligned) == space_of(old) and share_of_lists(aligned, rows, before) > 0.55


def test_what_cannot_be_aligned_is_refused(model, earlier, fitted):
    for method, options, align_to, message in (
        ("neighbours", {}, model, "no vectors to align"),
        ("als", {}, fitted("popular"), "has no vectors, and so no space"),
        ("als", {"dim": 7}, model, "7 wide, but those of align_to=.* are 128"),
        ("als", {}, model.item_vectors(), "must be a fitted Recommender or its file"),
    ):
        with pytest.raises(SettingError, match=message):
            Recommender(method, **options).fit(earlier, align_to=align_to)
    with pytest.raises(DataError, match="nothing ties the two spaces"):
        Recommender().fit(earlier.assign(item_id=earlier.item_id + 1000), align_to=model)


def test_items_of_one_kind_are_nearer_than_items_of_one_period():
    """Users keep to the period in which they came more than to their kind, as those of a long log do."""
    random, items = np.random.default_rng(0), np.arange(400)
    kinds, periods, rows = items % 5, items // 100, []
    for user in range(600):
        chances = np.where(kinds == user % 5, 6, 1) * np.where(periods == user % 4, 15, 1)
        chosen = random.choice(items, 30, replace=False, p=chances / chances.sum())
        rows += [(user, item, 1.7e9 + 1e7 * (user % 4) + 100 * user + step) for step, item in enumerate(chosen)]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])

    def same_kind(model):
        similar = model.fit(frame).similar_items(items, k=30)
        return (similar.item_id % 5 == similar.similar_id % 5).mean()

    assert same_kind(Recommender(BLEND, dim=32)) > same_kind(Recommender("als", dim=32, effort="quick")) + 0.1


@pytest.mark.parametrize("method", ["auto", "neighbours"])
def test_similar_items_take_diversity(method, rows, model):
    model = model if method == "auto" else Recommender(method, penalty=100).fit(rows)
    items = model.catalogue().index[:30]
    plain, varied = model.similar_items(items), model.similar_items(items, diversity=0.9)
    assert plain[plain["rank"] == 1].equals(varied[varied["rank"] == 1]) and len(varied) == len(plain)
    assert len(plain.merge(varied, on=["item_id", "similar_id"])) < 0.9 * len(plain)
    with pytest.raises(SettingError, match="diversity must be from 0 to 1"):
        model.similar_items(items, diversity=2)


def test_real_films_have_their_sequels_near_and_no_namesakes(real_data):
    films = pd.read_csv(real_data / "movielens-small/movies.csv")
    method = [("two-tower", {"weight": 1, "epochs": 1, "dim": 8}), ("popular", {"weight": 1})]
    model = Recommender(method).fit(real_data / "movielens-small/ratings.csv", items=films)
    assert "Toy Story 2 (1999)" in model.similar_items(1, k=2)["name"].tolist()
    anime = model.similar_items(films.movieId[films.title.str.startswith("Dragon Ball")], k=40)
    assert not anime["name"].str.startswith("Dragonheart").any()


def test_a_space_is_of_its_ids_and_an_item_that_nobody_liked_has_a_vector(clubs):
    rows = pd.concat([clubs.assign(rating=5), pd.DataFrame({"user_id": [0, 4, 8], "item_id": 99, "rating": 1})])
    model, shifted = (Recommender(BLEND[::2]).fit(rows.assign(item_id=rows.item_id + step)) for step in (0, 1))
    assert space_of(model) != space_of(shifted)
    assert model.similar_items(99, k=3).similar_id.lt(10).tolist() == [True] * 3
