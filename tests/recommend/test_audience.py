from unittest import mock

import numpy as np
import pandas as pd
import pytest
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError, UnknownIdError
from recsys_emb.recommend import audience

END = pd.Timestamp("2024-12-31")


@pytest.fixture(scope="module")
def log():
    """Odd users take odd items. Users under 100 took the most, but left long ago; those from 300 come seldom."""
    random, rows = np.random.default_rng(0), []
    for user in range(400):
        days = random.integers(220, 300, 40) if user < 100 else random.integers(300, size=25 if user < 300 else 5)
        rows += [(user, 2 * random.integers(100) + user % 2, END - pd.Timedelta(days=day)) for day in days]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


@pytest.fixture(scope="module")
def model(log):
    return Recommender("als", dim=2, penalty=10, confidence=3, epochs=6, device="cpu").fit(log)


def test_it_has_the_users_who_share_the_taste_and_are_active_now(model, log):
    found = model.audience([1, 2], 40)
    assert found.columns.tolist() == ["item_id", "user_id", "rank", "score"]
    assert found.item_id.tolist() == [1] * 40 + [2] * 40 and found["rank"].tolist() == [*range(1, 41)] * 2
    assert found.groupby("item_id").score.is_monotonic_decreasing.all() and found.merge(log).empty
    assert (found.user_id % 2).eq(found.item_id % 2).all() and found.user_id.between(100, 299).mean() > 0.9


def test_those_who_have_the_item_come_only_with_repeats(model, log):
    buyers = set(log.user_id[log.item_id == 1])
    assert set(model.audience(1, 10**6).user_id) == set(range(400)) - buyers
    assert len(model.audience(1, 10**6, repeats=True)) == 400


def test_a_score_depends_neither_on_who_else_is_asked_nor_on_the_size_of_a_step(model, write):
    whole = model.audience([1, 2], 400).set_index(["item_id", "user_id"]).score
    some = model.audience(2, only=write("user_id\n" + "\n".join(map(str, range(200, 260)))), exclude=["２０２", 204])
    assert set(some.user_id) == set(range(200, 260)).intersection(whole[2].index) - {202, 204}
    assert some.score.tolist() == pytest.approx(whole[2][some.user_id].tolist(), rel=1e-4)
    with mock.patch.object(audience, "MERGE_USERS", 1), mock.patch("recsys_emb.recommend.scoring.CHUNK_HISTORIES", 7):
        in_steps = model.audience([1, 2], 5)
    assert_frame_equal(in_steps, model.audience([1, 2], 5), rtol=1e-4)
    assert model.audience(1, only=[]).empty and model.audience([]).empty


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_one(fitted, method):
    found = fitted(method).audience(0, 5)
    assert len(found) == 5 and (found.score > 0).all()


def test_a_new_item_goes_by_its_features(described):
    assert described("auto").audience(151, 20).user_id.mod(6).eq(151 % 6).mean() > 0.8


def test_without_times_those_who_took_more_come_first():
    log = pd.DataFrame({"user_id": [1, 2, 2, 2, 3, 3, 4], "item_id": list("aabcabz")})
    assert Recommender("popular").fit(log).audience("z").user_id.tolist() == [2, 3, 1]


def test_mistakes_are_named(model, log):
    with pytest.raises(UnknownIdError, match="Unknown item 'x'"):
        model.audience("x")
    with pytest.raises(SettingError, match="looks like several users"):
        model.audience(1, exclude="1,2")
    with pytest.raises(SettingError, match="taken as an ID, and not as a file"):
        model.audience(1, exclude="no_mail.csv")
    with pytest.raises(DataError, match="nobody would be left out"):
        model.audience(1, exclude=["a@example.com", "b@example.com", "c@example.com"])
    with pytest.raises(DataError, match="lists users"):
        model.audience(1, exclude=log)
    with pytest.raises(SettingError, match="no users"):
        Recommender("popular").fit(log.rename(columns={"user_id": "session_id"})).audience(1)
