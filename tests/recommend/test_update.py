"""What an update must do under every method."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from named_methods import METHODS
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression

from recsys_emb import DataError, NotFittedError, Recommender, SettingError, TrainingError, ranking_metrics
from recsys_emb.recommend.scorers.base import Scorer
from recsys_emb.recommend.search.validation import ValidationSet

PERSONAL = [method for method in METHODS if method != "popular"]
WITH_VECTORS = ["auto", "als", "two-tower", "sequence"]
EIGHTH = pd.Timestamp("2024-01-08")


def rows(pairs, time=EIGHTH):
    return pd.DataFrame(pairs, columns=["user_id", "item_id"]).assign(timestamp=time)


# Most of club 0 takes up a new item, and a new user joins club 1.
TODAY = rows([*((user, 77) for user in range(0, 100, 4)), *((500, item) for item in range(10, 16))])


@pytest.mark.parametrize("method", PERSONAL)
def test_new_items_are_recommended_and_new_users_served(method, timed_clubs, device):
    model = Recommender(method, dim=16, effort="quick", device=device).fit(timed_clubs)
    assert model.update(TODAY) is model
    assert model.recommend(range(100, 120, 4), k=4).item_id.eq(77).sum() == 5
    assert model.recommend(range(1, 120, 4), k=3).item_id.ne(77).all()
    assert model.similar_items(77, k=5).similar_id.lt(10).all()
    assert sorted(model.recommend(500, k=4).item_id) == [16, 17, 18, 19]
    assert 77 not in model.recommend(0, k=100).item_id.tolist()


@pytest.mark.parametrize("method", METHODS)
def test_strangers_get_what_has_become_popular(fitted, method):
    assert fitted(method).update(rows((user, 77) for user in range(120))).recommend("?", k=1).item_id[0] == 77


@pytest.mark.parametrize("method", PERSONAL)
def test_the_rows_of_old_items_learn(fitted, method):
    model = fitted(method)
    assert 35 not in model.recommend_for([1, 2], k=9).item_id.tolist()
    model.update(rows((user, item) for user in range(1000, 1080) for item in (1, 2, 35)))
    assert 35 in model.recommend_for([1, 2], k=9).item_id.tolist()


@pytest.mark.parametrize("method", PERSONAL)
def test_a_new_club_that_shares_nothing_with_the_old_ones_is_learned(fitted, method, timed_clubs):
    club = timed_clubs[timed_clubs.user_id % 4 == 0]
    model = fitted(method).update(rows(club[["user_id", "item_id"]] + 1000))
    assert model.recommend(club.user_id + 1000, k=3).item_id.ge(1000).mean() > 0.95
    assert model.recommend(range(120), k=3).item_id.lt(1000).mean() > 0.95


@pytest.mark.parametrize("method", WITH_VECTORS)
def test_rows_and_the_space_stay_so_that_a_classifier_of_the_vectors_still_works(fitted, method):
    model = fitted(method)
    items, users = model.item_vectors(), model.user_vectors()
    classifier = LogisticRegression(C=100).fit(items, items.index // 10)
    for day in range(10):
        model.update(rows([(4 * user + day % 4, 100 + day) for user in range(20)], EIGHTH + pd.Timedelta(days=day)))
    after = model.item_vectors()
    assert after.index.tolist() == [*items.index, *range(100, 110)] and model.user_vectors().index.equals(users.index)
    assert classifier.predict(after).tolist() == [*items.index // 10, *(day % 4 for day in range(10))]


@pytest.mark.parametrize("method", WITH_VECTORS)
def test_similarity_follows_the_new_vectors(fitted, method):
    model = fitted(method)
    model.similar_items(3), model.similar_users(3)
    model.update(TODAY)
    for kind in ("item", "user"):
        vectors, similar = getattr(model, f"{kind}_vectors")(), getattr(model, f"similar_{kind}s")(3, k=200)
        unit = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
        assert len(similar) == len(vectors) - 1
        np.testing.assert_allclose(similar.score, (unit @ unit.loc[3])[similar.similar_id], atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_model_updates_as_the_first_does_and_nothing_is_searched(fitted, method, saved, reloaded, monkeypatch):
    model, before = fitted(method), saved(fitted(method))
    monkeypatch.setattr(ValidationSet, "for_users", None)
    twin = reloaded(model).update(TODAY)
    assert saved(model.update(TODAY)) == saved(twin)
    assert_frame_equal(reloaded(model).recommend(), model.recommend(), check_exact=True)
    assert saved(fitted(method)) == before
    now, then = (each.summary().to_dict() for each in (model, fitted(method)))
    for scorer in (*now["parts"].values(), *then["parts"].values()):
        del scorer["losses"]
    assert (now["parts"], now["data"]) == (then["parts"], then["data"])


@pytest.mark.parametrize("method", METHODS)
def test_a_file_sent_twice_is_skipped_and_counted(fitted, method, timed_clubs):
    once = fitted(method).update(TODAY)
    twice = copy.copy(once).update(TODAY)
    overlapping = fitted(method).update(pd.concat([timed_clubs, TODAY]))
    for model in (twice, overlapping):
        assert_frame_equal(model.recommend(), once.recommend(), check_exact=True)
    facts = twice.summary().to_dict()
    assert (facts["updates"], facts["rows_added"]) == (2, 31)
    assert (facts["last_update"]["rows_kept"], facts["last_update"]["dropped"]) == (0, {"already in the model": 31})
    printed = str(overlapping.summary())
    assert "871 read, 31 kept, 840 dropped (already in the model: 840)" in printed and "New: 1 user, 1 item" in printed


def test_a_row_is_the_same_only_if_every_column_is():
    first = rows([("a", "x"), ("b", "y")]).assign(rating=4, quantity=2)
    model = Recommender("popular").fit(first)
    for change in ({"item_id": "z"}, {"user_id": "c"}, {"rating": 5}, {"quantity": 3}, {"timestamp": "2024-01-09"}):
        assert model.update(first.assign(**change)).summary().to_dict()["last_update"]["rows_kept"] == 2


def test_a_later_rating_stands_and_a_like_means_what_it_did():
    model = Recommender("popular").fit(pd.DataFrame({"user": [1, 2, 3], "item": list("aab"), "rating": [5, 5, 2]}))
    model.update(pd.DataFrame({"user": [1, 2], "item": "a", "rating": 0}))
    model.update(pd.DataFrame({"user": [4], "item": "c", "rating": 4}))
    assert model.recommend("?").item_id.tolist() == ["c", "b", "a"] and model.summary().to_dict()["liked"] == 4


@pytest.mark.parametrize("method", METHODS)
def test_a_failed_update_leaves_the_model_as_it_was(fitted, method, saved, monkeypatch):
    model = fitted(method)
    before, lists, learn = saved(model), model.recommend(), Scorer.update

    def diverge_last(scorer, *arguments):
        if (learned := learn(scorer, *arguments)).personal:
            return learned
        raise TrainingError("Diverged.")

    with pytest.raises(DataError, match="'soon'"):
        model.update(rows([(1, 2)], "soon"))
    with pytest.raises(DataError, match="twice"):
        model.update(TODAY, items=pd.DataFrame({"item_id": [77, 77], "name": "x"}))
    monkeypatch.setattr(Scorer, "update", diverge_last)
    with pytest.raises(TrainingError):
        model.update(TODAY)
    assert saved(model) == before and model.recommend().equals(lists)


def test_an_id_that_is_no_integer_turns_its_column_to_text(fitted):
    model = fitted("als")
    order = model.item_vectors().index
    assert model.update(rows([("7", "8")])).item_vectors().index.equals(order)
    with pytest.warns(UserWarning, match="'007', so all item IDs are now text"):
        model.update(rows([(0, "007"), (0, "7")]))
    assert model.item_vectors().index.tolist() == [*order.astype(str), "007"]
    assert model.recommend(1).user_id[0] == 1


@pytest.mark.parametrize("method", ["als", "two-tower", "sequence"])
@pytest.mark.parametrize("freeze", [True, False])
def test_frozen_vectors_stay_frozen(method, freeze, timed_clubs):
    given = pd.DataFrame(np.eye(8)[np.arange(36) // 10] + np.random.default_rng(0).normal(0, 0.1, (36, 8)))
    model = Recommender(method, effort="quick").fit(timed_clubs, item_vectors=given, freeze=freeze)
    tables = (model.item_vectors(), model.update(TODAY).item_vectors())
    before, after = (each.loc[range(36)].div(np.linalg.norm(each.loc[range(36)], axis=1), axis=0) for each in tables)
    assert np.allclose(before, after, atol=1e-5) == freeze
    assert model.similar_items(77, k=3).similar_id.lt(10).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_model_of_one_row_grows(method, timed_clubs):
    model = Recommender(method, dim=16).fit(timed_clubs[:1]).update(timed_clubs)
    lists = model.recommend(k=3)
    assert len(lists) == 360 and np.isfinite(lists.score).all()
    assert method == "popular" or (lists.item_id // 10 == lists.user_id % 4).mean() > 0.9


def test_there_must_be_a_model_and_something_to_add(fitted):
    with pytest.raises(NotFittedError):
        Recommender().update(TODAY)
    with pytest.raises(SettingError, match="nothing to update with"):
        fitted("popular").update()
    with pytest.raises(DataError, match="no rows"):
        fitted("popular").update(TODAY[:0])


@pytest.fixture(scope="module")
def market():
    """Too many items for `neighbours` to form every row again. Those from 1000 arrive with the last rows."""
    random = np.random.default_rng(0)
    users = random.integers(2000, size=40_000)
    frame = pd.DataFrame({"user_id": users, "item_id": random.integers(40, size=len(users)) * 25 + users % 25})
    frame.loc[random.choice(np.arange(38_000, 40_000), 1000, replace=False), "item_id"] = 1000 + frame.user_id % 25
    return frame.drop_duplicates()


def test_renewed_rows_and_columns_of_neighbours_are_nearly_those_of_a_fit(market, device):
    late = market.index >= 38_000
    model = Recommender("neighbours", penalty=100, device=device).fit(market[~late])
    for day in np.array_split(np.flatnonzero(late), 4):
        model.update(market.iloc[day])
    whole = Recommender("neighbours", penalty=100, device=device).fit(market)
    pairs = pd.DataFrame({"user_id": np.repeat(range(200), 1025), "item_id": np.tile(range(1025), 200)})
    found, expected, is_new = model.score(pairs), whole.score(pairs), pairs.item_id >= 1000
    assert np.corrcoef(found, expected)[0, 1] > 0.98
    assert np.linalg.norm((found - expected)[is_new]) < 0.2 * np.linalg.norm(expected[is_new])
    table = model._model.blend.components[0].scorer.table
    cells = table.owners * 2000 + table.indices
    assert len(torch.unique(cells)) == len(cells) and (table.owners != table.indices).all()


def test_a_shop_updated_daily_keeps_up_with_a_new_fit(real_data):
    lines = pd.read_csv(real_data / "online-retail/transactions.csv.gz", parse_dates=["InvoiceDate"]).dropna()
    lines = lines[(lines.Quantity > 0) & lines.InvoiceDate.between("2011-06-01", "2011-10-10")]
    lines = lines[["CustomerID", "StockCode", "InvoiceDate"]]
    known, later = lines[lines.InvoiceDate < "2011-09-26"], lines[lines.InvoiceDate >= "2011-09-26"]
    truth = later[later.CustomerID.isin(known.CustomerID)].merge(known, "left_anti", on=["CustomerID", "StockCode"])
    settings = {"method": "als", "dim": 64, "penalty": 60, "confidence": 10, "epochs": 6}
    model = Recommender(**settings).fit(known[known.InvoiceDate < "2011-09-12"])

    def ndcg(model):
        return ranking_metrics(model.recommend(), truth.iloc[:, :2])["ndcg"]

    stale = ndcg(model)
    for _, day in known[known.InvoiceDate >= "2011-09-12"].groupby(known.InvoiceDate.dt.date):
        model.update(day)
    assert ndcg(model) > max(1.1 * stale, 0.95 * ndcg(Recommender(**settings).fit(known)))


def test_an_item_that_is_only_disliked_keeps_its_place(timed_clubs):
    rated = pd.concat([timed_clubs.assign(rating=5), rows([(0, 99), (1, 99)]).assign(rating=0)])
    model = Recommender("two-tower", dim=16, effort="quick").fit(rated)
    before, after = model.item_vectors().loc[99], model.update(TODAY.assign(rating=5)).item_vectors().loc[99]
    assert before @ after > 0.8 * np.linalg.norm(before) * np.linalg.norm(after)


@pytest.mark.parametrize("method", PERSONAL)
def test_users_who_are_all_alike_leave_scores_finite(method):
    alike = pd.DataFrame({"user_id": np.repeat(range(100), 900), "item_id": np.tile(range(900), 100)})
    model = Recommender(method, dim=8, effort="quick", **{"epochs": 1} if method == "sequence" else {}).fit(alike)
    model.update(pd.DataFrame({"user_id": 100, "item_id": [0, 900]}))
    assert len(lists := model.recommend(100)) == 10 and np.isfinite(lists.score).all()
