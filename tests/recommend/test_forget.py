import copy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, UnknownIdError
from recsys_emb.io.model_file import open_model
from recsys_emb.recommend.config import METHODS
from recsys_emb.recommend.search import search


@pytest.mark.parametrize("method", METHODS)
def test_a_forgotten_user_is_a_stranger(fitted, method, reloaded):
    model = fitted(method)
    assert model.forget([5, "7", 7]) is model
    for each in (model, reloaded(model)):
        assert each.recommend(k=1).user_id.tolist() == sorted(set(range(120)) - {5, 7})
        assert_frame_equal(each.recommend(5, k=40).iloc[:, 1:], each.recommend("?", k=40).iloc[:, 1:])
        facts = each.summary().to_dict()
        assert (facts["users"], facts["pairs"], facts["forgotten_users"]) == (118, 826, 2)
        with pytest.raises(UnknownIdError):
            each.recommend(7, unknown="raise")


@pytest.mark.parametrize("method", ["als", "two-tower", "sequence", "neighbours"])
def test_nobody_elses_scores_change_even_after_loading(method, sample, reloaded):
    model = Recommender(method, dim=8, effort="quick", device="cpu").fit(sample / "ratings.csv")
    before = model.recommend(range(101, 301))
    for each in (model.forget(range(1, 101)), reloaded(model)):
        assert_frame_equal(each.recommend(), before, check_exact=True)


def test_nothing_of_them_is_left_in_the_file(shop, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "FIXED_WEIGHTS", {"similar-users": 0.5, "two-tower": 0.5})
    monkeypatch.setattr(search.ValidationSet, "from_log", lambda *_: None)
    data = shop.data.assign(user_id=shop.data.user_id.astype(str).replace("7", "山田"), timestamp=1_700_000_000)
    data.loc[data.user_id == "山田", "timestamp"] = 1_700_345_678
    users = shop.users.assign(user_id=shop.users.user_id.astype(str).replace("7", "山田"))
    users.loc[7, "hobby"] = "garden|falconry"
    model = Recommender(dim=8, effort="quick").fit(data, users=users)
    traces = ["山田".encode(), b"falconry", np.int64(1_700_345_678 * 10**6).tobytes(), b"2023-11-18 22:14:38"]
    assert all(trace in saved(model) for trace in traces)
    others = model.recommend(["8", "320"], k=3)
    model.forget("山田")
    assert not any(trace in saved(model) for trace in traces)
    with open_model(tmp_path / "saved.model", "Recommender") as state:
        voters = state["parts"]["similar-users"]["tensors"]
    assert len(voters["indices"]) == len(data[data.user_id != "山田"].drop_duplicates())
    assert (len(voters["offsets"]), len(state["user_features"]["offsets"])) == (2 + 299 + 1, 2 + 359 + 1)
    assert model.recommend(["8", "320"], k=3).item_id.equals(others.item_id)


@pytest.mark.parametrize("method", ["auto", "two-tower", "sequence"])
def test_users_keep_their_own_features_when_others_go(described, method, shop):
    model = described(method).forget([0, 1, 2, 3, 301])
    for each in (model, copy.copy(model).update(shop.data[-20:])):
        lists = each.recommend(range(302, 308), k=3)
        assert (lists.item_id % 6 == lists.user_id % 6).all() and set(each.recommend(301).source) == {"popular"}


@pytest.mark.parametrize("method", METHODS)
def test_everyone_can_go_and_others_can_come(fitted, method, timed_clubs, reloaded):
    model = reloaded(fitted(method).forget(range(120)))
    assert model.recommend().empty and len(model.recommend_for([1], diversity=0.5, explain=True)) == 10
    assert "0 users" in str(model.summary())
    lists = model.update(timed_clubs).recommend(k=3)
    assert len(lists) == 360 and (method == "popular" or (lists.item_id // 10 == lists.user_id % 4).mean() > 0.9)


def test_an_unknown_user_gets_a_warning_and_the_others_still_go(fitted):
    with pytest.warns(UserWarning, match="Unknown user '007'"):
        model = fitted("popular").forget(["007", 8])
    assert model.recommend([7, 8], k=1).source.tolist() == ["personal", "popular"]


def test_users_can_be_listed_in_a_table(fitted, write):
    for table in (write("3\n4\n"), pd.DataFrame({"asked": "today", "customer_id": [3, None, 4]})):
        assert set(range(120)) - set(fitted("popular").forget(table).recommend().user_id) == {3, 4}
    with pytest.raises(DataError, match="no column that is plainly of users"):
        fitted("popular").forget(pd.DataFrame({"ticket": [1], "who": [3]}))
