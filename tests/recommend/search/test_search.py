"""The search, on data made so that the right choice is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, evaluate
from recsys_emb.recommend.scorers import SCORERS, context
from recsys_emb.recommend.scorers.base import Scorer
from recsys_emb.recommend.search.tuner import Trial, coordinate_search
from recsys_emb.recommend.search.validation import ValidationSet, hold_out

FEW_PAIRS = context.FEW_PAIRS
START = pd.Timestamp("2024-01-01")


def timed(rows):
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "day"])
    return frame.assign(timestamp=START + pd.to_timedelta(frame.pop("day"), "D"))


def facts(model):
    return model.summary().to_dict()


@pytest.fixture
def full_searches(monkeypatch):
    """The other tests have the short ones of conftest.py."""
    monkeypatch.setattr(context, "FEW_PAIRS", FEW_PAIRS)


@pytest.fixture(scope="module")
def drifters():
    """Each user leaves one club of 20 items for another, whose number is user % 5."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        old, new = (20 * (club % 5) + random.permutation(20) for club in (user + random.integers(1, 5), user))
        rows += [(user, item, 20 * user + day) for day, item in enumerate([*old[:9], *new[:6]])]
    return timed(rows)


@pytest.fixture(scope="module")
def grocer():
    """Each user buys their own 4 of 200 items again and again, among others bought once."""
    random, rows = np.random.default_rng(0), []
    for user in range(150):
        staples = random.permutation(200)[:4]
        rows += [(user, item, day) for day in range(10) for item in (*random.choice(staples, 2), random.integers(200))]
    return timed(rows)


@pytest.fixture
def fits(monkeypatch):
    """The name, number of pairs and settings of every part fitted."""
    seen, fit = [], Scorer.fit.__func__

    def recording(cls, histories, *rest):
        scorer = fit(cls, histories, *rest)
        seen.append(SimpleNamespace(name=cls.name, pairs=len(histories.indices), settings=scorer.settings))
        return scorer

    monkeypatch.setattr(Scorer, "fit", classmethod(recording))
    return seen


@pytest.mark.parametrize("method", ["auto", "als", "two-tower", "sequence", "neighbours"])
def test_history_fades_where_tastes_drift(method, drifters):
    model = Recommender(method, dim=16).fit(drifters)
    lists = model.recommend(k=3)
    assert (lists.item_id // 20 == lists.user_id % 5).mean() > 0.9
    assert method in ("auto", "sequence") or "an event counts half" in str(model.summary())
    old, new = [0, 1, 2, 3], [20, 21, 22, 23]
    assert set(model.recommend_for(old + new, k=3).item_id // 20) == {1}
    assert set(model.recommend_for(new + old, k=3).item_id // 20) == {0}


def test_a_score_with_emphasis_is_still_the_dot_product_and_survives_saving(drifters, tmp_path):
    Recommender("als").fit(drifters).save(tmp_path / "a.model")
    model = Recommender.load(tmp_path / "a.model")
    lists = model.recommend(k=5)
    products = model.user_vectors().loc[lists.user_id].to_numpy() * model.item_vectors().loc[lists.item_id].to_numpy()
    assert facts(model)["parts"]["als"]["emphasis"]["fade_visits"]
    np.testing.assert_allclose(lists.score, products.sum(1), atol=1e-5)


def test_where_fashion_rules_strangers_too_get_what_is_in_fashion():
    random = np.random.default_rng(0)
    days = np.r_[random.uniform(0, 70, 5000), random.uniform(70, 100, 1500)]
    items = np.where(days < 70, 0, 60) + random.integers(np.where(days < 70, 60, 40))
    model = Recommender().fit(timed(zip(random.integers(600, size=6500), items, days, strict=True)))
    assert facts(model)["validation"]["split"] == "date" and facts(model)["fallback"] == "recent"
    assert (model.recommend([*range(100), "stranger"]).item_id >= 60).all()


def test_where_people_buy_again_they_get_their_staples_and_baskets_still_work(grocer):
    model = Recommender(repeats=True).fit(grocer)
    staples = grocer.value_counts(["user_id", "item_id"]).loc[lambda counts: counts > 1].reset_index()
    assert facts(model)["validation"]["ndcg"]["again"] > 5 * facts(model)["validation"]["ndcg"]["popular"]
    assert len(model.recommend(k=3).merge(staples)) > 0.97 * 3 * 150
    assert model.recommend_for([5]).score.nunique() > 5


def test_own_items_come_in_the_order_of_how_often_they_were_bought():
    bought = pd.DataFrame({"user": [1] * 5 + [2, 3, 4], "item": list("bcccc" + "bbb")})
    model = Recommender(repeats=True).fit(bought)
    assert "again" in facts(model)["parts"] and model.recommend(1, only=["b", "c"]).item_id.tolist() == ["c", "b"]


def test_rows_in_another_order_give_the_same_quality(grocer):
    ndcgs = [
        evaluate(rows, model=Recommender(repeats=True, effort="quick"), k=3).table.ndcg["model"]
        for rows in (grocer, grocer.sample(frac=1, random_state=0))
    ]
    assert ndcgs[0] == pytest.approx(ndcgs[1], rel=0.02)


def test_recency_is_measured_from_the_data_and_not_the_clock(drifters):
    earlier = drifters.assign(timestamp=drifters.timestamp - pd.Timedelta(days=10_000))
    lists = [Recommender(effort="quick", device="cpu").fit(rows).recommend() for rows in (drifters, earlier)]
    assert_frame_equal(*lists, check_exact=True)


def test_more_effort_tries_more_and_only_quick_leaves_out_the_two_tower(clubs, full_searches):
    quick, normal, thorough = (
        facts(Recommender(dim=8, effort=effort).fit(clubs))["validation"] for effort in ("quick", "normal", "thorough")
    )
    assert quick["trials"] < min(normal["trials"], thorough["trials"])
    assert "two-tower" not in quick["ndcg"] and "two-tower" in normal["ndcg"] and "two-tower" in thorough["ndcg"]


def test_only_the_parts_that_earn_a_weight_are_fitted_on_all_rows(sample, fits):
    found = facts(Recommender().fit(sample / "ratings.csv"))
    weights = {name: scorer["weight"] for name, scorer in found["parts"].items()}
    assert {fit.name for fit in fits} == set(SCORERS) - {"again", "features", "sequence"}
    assert sum(weights.values()) == pytest.approx(1)
    assert fits.pop().name == "als"  # for the item vectors
    assert [fit.name for fit in fits[-len(weights) - 1 :]] == [*weights, found["fallback"]]
    assert fits[-1].pairs > max(fit.pairs for fit in fits[: -len(weights) - 1] if fit.name == "popular")
    assert [name for name in weights if not weights[name]] in ([], ["als"], ["two-tower"])
    assert found["validation"]["ndcg"]["blend"] > 1.5 * found["validation"]["ndcg"]["popular"]


def test_given_settings_are_kept_and_the_others_searched(sample, fits, full_searches):
    Recommender("als", dim=12, confidence=7).fit(sample / "ratings.csv")
    tried = pd.DataFrame([fit.settings for fit in fits if fit.name == "als"])
    assert set(tried.dim) == {12} and set(tried.confidence) == {7} and tried.penalty.nunique() > 1


def test_nothing_is_held_out_when_every_public_setting_is_given(clubs, fits):
    model = Recommender("als", penalty=9, confidence=7, epochs=3).fit(clubs)
    assert {fit.pairs for fit in fits} == {len(clubs)} and "Validation" not in str(model.summary())


@pytest.mark.parametrize("method", ["auto", "als"])
def test_data_too_small_to_validate_on_gets_fixed_settings_and_a_note(method, clubs, fits):
    few = clubs[clubs.user_id < 30]
    assert "too little data" in str(Recommender(method).fit(few).summary())
    assert {fit.pairs for fit in fits} == {len(few)}


def best_value(ndcg_of, affordable=range(10)):
    def trial(value):
        return SimpleTrial(None, None, {"value": value}, ndcg_of(value))

    def attempt(_, change):
        return trial(change["value"]) if change["value"] in affordable else None

    return coordinate_search(trial(4), lambda _: {"value": range(10)}, attempt).chosen["value"]


class SimpleTrial(Trial):
    @property
    def settings(self):
        return self.chosen


def test_coordinate_search_goes_either_way_to_the_peak_as_far_as_it_can_afford():
    assert [best_value(lambda value, peak=peak: np.full(9, -abs(value - peak))) for peak in (0, 4, 8)] == [0, 4, 8]
    assert best_value(lambda value: np.full(9, value), affordable=range(7)) == 6


def test_a_gain_that_could_be_luck_is_not_taken():
    luck = np.tile([1, -1], 50)
    assert best_value(lambda value: (value - 4) * (luck + 0.05)) == 4
    assert best_value(lambda value: (value - 4) * (luck + 0.5)) == 9


@pytest.mark.parametrize("seed", range(12))
def test_odd_data_of_any_shape_gives_finite_lists(seed):
    random = np.random.default_rng(seed)
    rows, users, items = 1200, random.choice([70, 400]), random.choice([2, 30, 1000])
    frame = pd.DataFrame({"user": random.integers(users, size=rows), "item": random.integers(items, size=rows)})
    columns = {
        "time": 1_700_000_000 + random.integers(random.choice([1, 2, 10**7]), size=rows),
        "rating": random.choice([-1, 1, 5], rows, p=random.dirichlet([2, 2, 2])),
        "quantity": 10.0 ** random.integers(-3, 6, rows),
    }
    frame = frame.assign(**{name: values for name, values in columns.items() if random.random() < 0.6})
    model = Recommender(repeats=bool(seed % 2), dim=8).fit(frame)
    lists = model.recommend(k=2, repeats=True)
    assert len(lists) == 2 * frame.user.nunique() and np.isfinite(lists.score).all()
    assert "nan" not in str(model.summary())


def test_a_held_out_like_that_was_later_taken_back_is_not_relevant():
    """The last three rows of each of 60 users: a new item rated 5, the same one rated 1, and another rated 5."""
    items, ratings = [*range(17), 17, 17, 18], [5] * 17 + [5, 1, 5]
    frame = pd.DataFrame({"user_id": np.repeat(range(60), 20), "item_id": items * 60, "rating": ratings * 60})
    frame["timestamp"] = START + pd.to_timedelta(frame.index % 20, "D")
    model = Recommender("popular").fit(frame)._model
    fit_context = context.FitContext(len(model.items), None, context.EFFORTS["quick"], 0, torch.device("cpu"), False)
    log = model.dataset.events
    validation = ValidationSet.for_users(log, hold_out(log, "latest", fit_context), "latest", fit_context)
    assert model.items.inverse_transform(validation.relevant.indices).tolist() == [18] * 60
