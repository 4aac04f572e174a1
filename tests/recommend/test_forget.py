import copy

import numpy as np
import pandas as pd
import pytest
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, RecsysError, UnknownIdError
from recsys_emb.io.model_file import open_model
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


@pytest.fixture(scope="module")
def with_secret(timed_clubs):
    """The user 500 has items of three clubs, and one that nobody else has."""
    secret = pd.DataFrame({"user_id": 500, "item_id": [777, 5, 15, 25], "timestamp": pd.Timestamp("2024-01-03")})
    rows = pd.concat([secret, timed_clubs], ignore_index=True)
    return rows.assign(product_name=rows.item_id.map("product {}".format))


@pytest.mark.parametrize("method", METHODS)
def test_an_item_that_only_they_had_goes_and_the_others_keep_their_lists(method, with_secret, saved, reloaded, device):
    settings = {"epochs": 4} if method == "sequence" else {}
    model = Recommender(method, dim=16, effort="quick", device=device, **settings).fit(with_secret)
    assert b"product 777" in saved(model)
    assert b"product 777" not in saved(model.forget(500))
    for each in (model, reloaded(model)):
        assert each.catalogue().users.to_dict() == with_secret[4:].item_id.value_counts().to_dict()
        lists = each.recommend(k=3)
        assert (lists["name"] == lists.item_id.map("product {}".format)).all()
        assert method == "popular" or (lists.item_id // 10 == lists.user_id % 4).mean() > 0.95
    with pytest.raises(RecsysError):
        model.similar_items(777)


@pytest.mark.parametrize("method", ["popular", "neighbours"])
def test_counts_and_weights_are_those_of_a_fit_without_them(method, with_secret):
    settings = {"penalty": 100} if method == "neighbours" else {}
    forgot = Recommender(method, **settings).fit(with_secret).forget(500)
    pairs = with_secret[4:].assign(item_id=with_secret.item_id[4:].to_numpy()[::-1])
    np.testing.assert_allclose(
        forgot.score(pairs), Recommender(method, **settings).fit(with_secret[4:]).score(pairs), atol=1e-4
    )


@pytest.mark.parametrize("method", ["als", "two-tower", "sequence"])
def test_the_vectors_stay_in_their_space(fitted, method):
    before, after = fitted(method).item_vectors(), fitted(method).forget([1, 2]).item_vectors()
    cosines = (before * after).sum(axis=1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)
    assert cosines.median() > 0.9 and not before.equals(after)


def test_an_item_that_a_table_lists_stays_but_only_by_its_features(shop):
    secret = pd.DataFrame({"user_id": 500, "item_id": [150, 1, 7, 13]})
    model = Recommender("two-tower", dim=16, epochs=8, learning_rate=0.05, loss="softmax")
    model.fit(pd.concat([shop.data, secret]), items=shop.items)
    assert 1 in set(model.similar_items(150, k=5).similar_id % 6)
    assert set(model.forget(500).similar_items(150, k=20).similar_id % 6) == {0}


def last_dropped(model):
    return model.summary().to_dict()["last_update"]["dropped"]


def test_old_rows_do_not_bring_them_back_and_later_ones_start_afresh(with_secret, reloaded):
    model = reloaded(Recommender("popular").fit(with_secret).forget(500)).update(with_secret)
    assert last_dropped(model) == {"forgotten": 4, "already in the model": 840}
    assert repr(model) == "<Recommender 'popular', 120 users, 40 items>"
    later = pd.DataFrame({"user_id": ["500"], "item_id": [5], "timestamp": pd.Timestamp("2024-01-07 00:00:01")})
    for _ in range(2):
        model.update(pd.concat([with_secret, later]))
        assert set(range(40)) - set(model.recommend(500, k=99).item_id) == {5}
    assert model.forget(500).update(later).summary().to_dict()["users"] == 120


@pytest.mark.parametrize(
    "resend",
    [
        lambda rows: rows,
        lambda rows: rows.sample(frac=0.7, random_state=0),
        lambda rows: rows[:50],
        lambda rows: rows[rows.user_id == 3],
        lambda rows: pd.concat([rows[rows.user_id == 3], pd.DataFrame({"user_id": [9], "item_id": 0})]),
    ],
)
def test_without_times_an_old_file_does_not_bring_them_back_either(clubs, resend):
    model = Recommender("popular").fit(clubs).forget(3).update(resend(clubs))
    assert last_dropped(model)["forgotten"] == (resend(clubs).user_id == 3).sum() > 0
    assert set(model.recommend(3).source) == {"popular"}
    model.update(pd.DataFrame({"user_id": [3], "item_id": 0}))
    assert set(range(40)) - set(model.recommend(3, k=99).item_id) == {0}


def test_without_times_a_file_of_their_rows_alone_does_not(clubs):
    theirs = pd.DataFrame({"user_id": [3], "item_id": 0})
    assert last_dropped(Recommender("popular").fit(clubs).update(theirs).forget(3).update(theirs)) == {"forgotten": 1}


def test_a_table_of_users_does_not_bring_them_back(described, shop):
    model = described("two-tower").forget([0, 301]).update(users=shop.users[:350])
    assert "Left out of the users table: 2 forgotten users" in str(model.summary())
    assert set(model.update(users=shop.users[:1]).recommend([0, 301]).source) == {"popular"}


def test_pairs_go_and_the_rest_of_their_users_stay(fitted, timed_clubs, write):
    pairs = timed_clubs.iloc[[0, 1, 9], :2]
    for table in (pairs, write(pairs.to_csv(index=False, header=False))):
        model = fitted("als").forget(table).update(timed_clubs)
        facts = model.summary().to_dict()
        assert (facts["users"], facts["pairs"], facts["forgotten_pairs"], facts["forgotten_users"]) == (120, 837, 3, 0)
        assert last_dropped(model)["forgotten"] == 3 and len(model.recommend(k=40).merge(pairs)) == 3
    with pytest.raises(UnknownIdError, match=r"Unknown pair \(0, 39\)"):
        model.forget(pd.DataFrame({"user_id": [0], "item_id": [39]}))
    with pytest.raises(DataError, match="could list users, or"):
        model.forget(pairs.set_axis(["user_id", "what"], axis=1))


def test_the_hashes_are_salted(fitted):
    first, second = (fitted("popular").forget(5)._model.dataset.forgotten.keys for _ in range(2))
    assert len(first) == 1 and first != second


def test_nothing_of_them_is_left_in_the_file(shop, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "FIXED_WEIGHTS", {"similar-users": 0.5, "two-tower": 0.5})
    monkeypatch.setattr(search.ValidationSet, "for_users", lambda *_: None)
    data = shop.data.assign(user_id=shop.data.user_id.astype(str).replace("7", "山田"), timestamp=1_700_000_000)
    data.loc[data.user_id == "山田", "timestamp"] = 1_700_345_678
    users = shop.users.assign(user_id=shop.users.user_id.astype(str).replace("7", "山田"))
    users.loc[7, "hobby"] = "garden|falconry"
    model = Recommender(dim=8, effort="quick").fit(data, users=users)
    traces = ["山田".encode(), b"falconry", np.int64(1_700_345_678 * 10**6).tobytes(), b"2023-11-18 22:14:38"]
    assert all(trace in saved(model) for trace in traces)
    model.forget("山田")
    assert not any(trace in saved(model) for trace in traces)
    with open_model(tmp_path / "saved.model", "Recommender") as state:
        assert state["parts"]["similar-users"]["tensors"] is None  # it is made from the events
        assert len(state["dataset"]["events"]["users"]) == (data.user_id != "山田").sum()
        assert len(state["user_features"]["offsets"]) == 2 + 359 + 1


@pytest.mark.parametrize("method", ["auto", "two-tower", "sequence"])
def test_users_keep_their_own_features_when_others_go(described, method, shop):
    model = described(method).forget([0, 1, 2, 3, 301])
    for each in (model, copy.copy(model).update(shop.data[-20:])):
        lists = each.recommend(range(302, 308), k=3)
        assert (lists.item_id % 6 == lists.user_id % 6).all() and set(each.recommend(301).source) == {"popular"}


@pytest.mark.parametrize("method", METHODS)
def test_everyone_can_go_and_others_can_come(fitted, method, timed_clubs, reloaded):
    model = reloaded(fitted(method).forget(range(120)))
    assert model.recommend().empty and model.recommend_for([1], diversity=0.5, explain=True).empty
    assert "0 users" in str(model.summary())
    lists = model.update(timed_clubs.assign(timestamp=timed_clubs.timestamp + pd.Timedelta(days=7))).recommend(k=3)
    assert len(lists) == 360 and (method == "popular" or (lists.item_id // 10 == lists.user_id % 4).mean() > 0.9)


def test_an_erasure_that_did_not_happen_is_an_error(fitted):
    model = fitted("popular")
    with pytest.raises(UnknownIdError, match=r"Nothing was forgotten\. Unknown user '007'"):
        model.forget(["007", 8])
    assert set(model.recommend([7, 8]).source) == {"personal"}
    model.forget(["007", 8], unknown="ignore").forget(8)  # which has happened
    assert model.recommend([7, 8], k=1).source.tolist() == ["personal", "popular"]
    assert model.summary().to_dict()["forgotten_users"] == 1


@pytest.mark.parametrize("asked", [7, "7", "7.0", "00007"])
def test_an_id_that_has_lost_its_zeros_is_found_and_stays_forgotten(timed_clubs, asked):
    padded = timed_clubs.assign(user_id=timed_clubs.user_id.map("{:05}".format))
    model = Recommender("popular").fit(padded).forget(asked).forget(asked).update(padded).update(timed_clubs)
    assert sorted(set(padded.user_id) - set(model.recommend(k=1).user_id)) == ["00007"]
    assert model.summary().to_dict()["users"] == 119


def test_users_can_be_listed_in_a_table(fitted, write):
    for table in (write("3\n4\n"), pd.DataFrame({"asked": "today", "customer_id": [3, None, 4]})):
        assert set(range(120)) - set(fitted("popular").forget(table).recommend().user_id) == {3, 4}
    with pytest.raises(DataError, match="no column that is plainly of users"):
        fitted("popular").forget(pd.DataFrame({"ticket": [1], "who": [3]}))
