"""What changes past a size: the index, the search on a sample, and EASE's head. Each size is lowered to suit a test."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender
from recsys_emb.core import retrieval
from recsys_emb.core.ops import sparse
from recsys_emb.core.ranking import Scores
from recsys_emb.recommend import scoring
from recsys_emb.recommend.scorers import context, ease
from recsys_emb.recommend.search import sampling, tasks

USERS, ITEMS, GROUP = 3000, 3000, 60
ALS = {"penalty": 10, "confidence": 10, "epochs": 3}
METHODS = {
    "dense": [("als", ALS)],
    "mixed": [("als", ALS | {"weight": 0.5}), ("neighbours", {"weight": 0.4}), ("popular", {"weight": 0.1})],
    "sparse": [("neighbours", {"weight": 0.6}), ("similar-users", {"weight": 0.4})],
}
SOME = list(range(200))


@pytest.fixture(scope="module")
def rows():
    """Each user takes the better known items of two groups."""
    random = np.random.default_rng(0)
    users, tastes = np.arange(USERS).repeat(14), random.integers(ITEMS // GROUP, size=(USERS, 2))
    items = GROUP * tastes[users, random.integers(2, size=len(users))] + (
        GROUP * random.random(len(users)) ** 2
    ).astype(int)
    return pd.DataFrame({"user_id": users, "item_id": items}).drop_duplicates()


@pytest.fixture(scope="module")
def models(rows):
    return {name: Recommender(method, dim=32, device="cpu").fit(rows) for name, method in METHODS.items()}


@pytest.fixture(autouse=True)
def counted_as_large(monkeypatch):
    monkeypatch.setattr(retrieval, "MIN_ITEMS", 500)
    monkeypatch.setattr(sparse, "MIN_SPARSE_WIDTH", 0)
    monkeypatch.setattr(sparse, "TOUCH_COST", 0)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("excluded", [[], range(0, ITEMS, 2)], ids=["all", "half"])
def test_lists_are_nearly_exact_and_no_row_is_scored_whole(models, name, excluded, monkeypatch):
    model = models[name]
    exact = model.recommend(SOME, exclude=excluded, exact=True)
    model.recommend(0)  # which builds the index
    monkeypatch.setattr(Scores, "_are_few", lambda self, cells: cells < len(self) * self.width / 10)
    monkeypatch.setattr(Scores, "blocks", None)
    lists = model.recommend(SOME, exclude=excluded)
    both = exact.merge(lists, on=["user_id", "item_id"])
    assert len(lists) == len(exact) and len(both) >= 0.98 * len(exact)
    np.testing.assert_allclose(both.score_x, both.score_y, rtol=1e-4)


@pytest.mark.parametrize("name", METHODS)
def test_a_long_list_is_full_and_holds_nothing_seen(models, rows, name):
    lists = models[name].recommend(SOME[:20], k=200)
    assert (lists.groupby("user_id").item_id.nunique() == 200).all() and lists.merge(rows).empty
    assert lists.groupby("user_id").score.is_monotonic_decreasing.all()


def test_a_list_is_the_same_alone_in_a_batch_and_after_saving(models, reloaded):
    model = models["dense"]
    lists = model.recommend(SOME)
    assert_frame_equal(pd.concat(map(model.recommend, SOME[:20]), ignore_index=True), lists[:200], rtol=1e-4)
    assert_frame_equal(reloaded(model).recommend(SOME), lists, check_exact=True)


def test_no_index_is_built_for_exact_lists_a_narrow_filter_or_without_faiss(models, reloaded, monkeypatch):
    monkeypatch.setattr(retrieval, "VectorIndex", None)
    model, few = reloaded(models["mixed"]), range(0, ITEMS, 5)
    assert_frame_equal(model.recommend(SOME, only=few), model.recommend(SOME, only=few, exact=True), check_exact=True)
    assert len(model.recommend_for([1, 2], exact=True)) == 10
    with pytest.raises(TypeError):
        model.recommend(0)
    monkeypatch.setattr(scoring, "has_index", lambda: False)
    assert_frame_equal(model.recommend(SOME), model.recommend(SOME, exact=True), check_exact=True)


def test_the_index_follows_an_update(models, rows):
    model = copy.copy(models["dense"])
    model.recommend(0)
    fans = rows.user_id[rows.item_id == 0].unique()
    model.update(pd.DataFrame({"user_id": fans[1:], "item_id": ITEMS}))
    assert ITEMS in model.recommend(fans[0]).item_id.tolist()


def test_a_user_with_very_many_seen_items_gets_an_exact_list(models, monkeypatch):
    monkeypatch.setattr(retrieval, "MAX_BANNED", 50)
    baskets = [list(range(0, ITEMS, GROUP // 2)), [0, 1]]
    lists, exact = (models["dense"].recommend_for_each(baskets, exact=exact) for exact in (False, True))
    assert_frame_equal(lists[:10], exact[:10], rtol=1e-4)


def test_neighbours_lose_little_by_computing_only_the_head_and_what_co_occurs(rows, device, monkeypatch):
    rows = rows[rows.item_id < 600]
    whole = Recommender("neighbours", penalty=30, neighbours=60, rank=16, device=device).fit(rows)
    monkeypatch.setattr(ease, "HEAD_CELLS", 0)
    monkeypatch.setattr(ease, "MIN_HEAD", 40)
    cut = Recommender("neighbours", penalty=30, neighbours=60, rank=16, device=device).fit(rows)
    ours, theirs = (each._model.blend.components[0].scorer.table.to_dense(602) for each in (cut, whole))
    both = (ours != 0) & (theirs != 0)
    torch.testing.assert_close(ours[both], theirs[both], rtol=1e-2, atol=1e-6)
    assert (
        not ours.diagonal().any() and theirs[both].relu().sum() > 0.95 * theirs.relu().sum() and (ours != theirs).any()
    )


def test_a_large_catalogue_is_validated_on_fewer_users():
    normal = context.EFFORTS["normal"]
    assert [normal.for_catalogue(items).users for items in (10_000, 90_000, 10**7)] == [6000, 3000, 2000]


@pytest.fixture
def searched_logs(monkeypatch):
    """At quick effort, a log of over 1,000 rows is sampled. It gives the logs that are then searched."""
    monkeypatch.setitem(context.EFFORTS, "quick", replace(context.EFFORTS["quick"], rows=700))
    monkeypatch.setattr(sampling, "MIN_USERS", 0.1)
    logs, search = [], tasks._search
    monkeypatch.setattr(tasks, "_search", lambda log, *rest: logs.append(log) or search(log, *rest))
    return logs


def test_a_search_of_a_sample_gives_a_model_of_everyone(shop, searched_logs):
    data = shop.data.assign(order_id=shop.data.user_id * 2 + shop.data.index % 2)
    model = Recommender(dim=8, effort="quick").fit(data, items=shop.items, users=shop.users)
    (log,) = searched_logs
    assert 500 < len(log) < 1000 and log.user_count < 200 and set(np.bincount(log.users)[2:]) == {5}
    assert f"a sample of the users, with {len(log):,} rows" in str(model.summary())
    lists = model.recommend(k=3)
    assert lists.user_id.nunique() == 360 and (lists.item_id % 6 == lists.user_id % 6).mean() > 0.8


def test_pretrained_vectors_are_sampled_with_their_items(shop, searched_logs):
    vectors = pd.DataFrame(np.eye(6)[np.arange(150) % 6])
    model = Recommender("als", effort="quick").fit(shop.data[::-1], item_vectors=vectors, freeze=True)
    assert len(searched_logs[0]) < 1000 and model.summary().to_dict()["validation"]["ndcg"]["als"] > 0.15


def test_a_setting_that_grows_with_the_data_is_scaled_up_unless_it_was_given(shop, searched_logs, monkeypatch):
    defaults = ease.EASE.defaults

    def growing(histories, given, fit_context):
        return defaults(histories, given, fit_context) | dict.fromkeys(("penalty", "rank"), len(histories.indices))

    monkeypatch.setattr(ease.EASE, "defaults", growing)
    monkeypatch.setattr(ease.EASE, "search_space", lambda *_: {})
    settings = (
        Recommender("neighbours", effort="quick", rank=9)
        .fit(shop.data)
        .summary()
        .to_dict()["parts"]["neighbours"]["settings"]
    )
    assert settings["rank"] == 9 and 1.5 * len(searched_logs[0]) < settings["penalty"] < 2 * len(shop.data)
