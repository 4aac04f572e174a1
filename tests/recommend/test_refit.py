import datetime
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, NotFittedError, Recommender, SettingError


@pytest.fixture
def no_search():
    return mock.patch("recsys_emb.recommend.fit.run_search", side_effect=AssertionError)


def choices(model):
    facts = model.summary().to_dict()
    parts = [facts["parts"], facts["baskets"]["parts"] if facts["baskets"] else {}]
    kept = [{name: {**part, "losses": None} for name, part in each.items()} for each in parts]
    return kept, [facts[name] for name in ("feedback", "ranker", "validation", "vectors", "fallback", "rules", "liked")]


@pytest.mark.parametrize("method", METHODS)
def test_it_learns_the_new_rows_alone_with_the_old_choices(fitted, timed_clubs, method, no_search, reloaded):
    model = fitted(method).set_rules({"where": {"item_id": {"not": 1}}})
    before, later = choices(model), timed_clubs[timed_clubs.user_id >= 8].replace({"item_id": {0: 77}})
    with no_search:
        model = reloaded(reloaded(model).refit(later))
    assert choices(model) == before and set(model.catalogue().index) == set(later.item_id)
    assert set(model.recommend().user_id) == set(later.user_id) and 1 not in model.recommend(k=99).item_id.tolist()


@pytest.mark.parametrize("method", ["auto", "als", "two-tower"])
def test_the_vectors_stay_in_their_space(fitted, timed_clubs, method):
    model = fitted(method)
    before = model.item_vectors()
    after = model.refit(timed_clubs.sample(frac=0.9, random_state=0)).item_vectors().loc[before.index]
    cosines = (before * after).sum(axis=1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)
    assert cosines.median() > 0.8


def test_the_summary_says_when_the_settings_were_chosen(fitted, timed_clubs):
    model = fitted("auto").refit(timed_clubs[:500]).refit(timed_clubs[:400])
    chosen = model.summary().to_dict()["chosen"]
    assert datetime.date.today() - datetime.date.fromisoformat(chosen["date"]) <= datetime.timedelta(days=1)
    assert f"on {chosen['date']}, for {len(timed_clubs):,} rows up to 2024-01-07; 2 refits since" in str(
        model.summary()
    )


def test_it_reads_as_the_fit_did_and_keeps_the_scorers_of_baskets(sample, no_search):
    rows = pd.read_csv(sample / "events.csv").rename(columns={"user_id": "who", "item_id": "what"})
    model = Recommender(effort="quick", device="cpu").fit(rows[:1500], user="who", item="what")
    before = choices(model)
    with no_search:
        assert choices(model.refit(rows)) == before and before[0][1]
    assert model.summary().to_dict()["data"]["rows_kept"] == len(rows)
    for column, role in (("event_time", "time"), ("session_id", "session")):
        with pytest.raises(DataError, match=f"chosen for rows with {role}s"):
            model.refit(rows.drop(columns=column))


def test_the_tables_stand_and_a_new_one_says_which_cold_ids_there_are(described, shop):
    model = described("auto").update(items=shop.items[:170].assign(price=5)).refit(shop.data[::-1])
    assert model.recommend(349, 5, columns=["topic", "price"]).eval("topic == 'garden' and price == 5").all()
    assert model.recommend(0, 3, only=shop.new_items).item_id.mod(6).eq(0).all()
    model.refit(shop.data, items=shop.items.drop([0, 150, 156]))
    assert model.recommend(349, only=[0], columns="price").price.tolist() == [5]
    found = model.recommend(0, 99, only=shop.new_items, columns="price").set_index("item_id").price
    assert set(found.index[:3]) == {162, 168, 174} and 150 not in found and found[[162, 174]].tolist() == [5, pd.NA]


@pytest.mark.parametrize("has_times", [True, False])
def test_forgotten_users_stay_forgotten(timed_clubs, has_times):
    rows = timed_clubs if has_times else timed_clubs.drop(columns="timestamp")
    model = Recommender("popular").fit(rows).forget(3).refit(rows).update(rows)
    assert model.recommend().user_id.nunique() == rows.user_id.nunique() - 1
    assert model.summary().to_dict()["data"]["dropped"] == {"forgotten": (rows.user_id == 3).sum()}


def test_given_vectors_are_asked_for_again_and_stay_frozen(clubs):
    given = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)))
    model = Recommender("two-tower", epochs=2, device="cpu").fit(clubs, item_vectors=given, freeze=True)
    before = model.item_vectors().sort_index()
    with pytest.raises(SettingError, match="fitted with item_vectors"):
        model.refit(clubs)
    assert_frame_equal(model.refit(clubs[50:], item_vectors=given).item_vectors().sort_index(), before, atol=1e-4)


def test_a_failure_leaves_the_model_as_it_was(fitted, timed_clubs):
    model = fitted("als")
    before = model.recommend(0)
    with pytest.raises(DataError, match="No item in the data"):
        model.refit(timed_clubs.assign(item_id=timed_clubs.item_id + 1000))
    assert_frame_equal(model.recommend(0), before)
    with pytest.raises(NotFittedError):
        Recommender().refit(timed_clubs)
