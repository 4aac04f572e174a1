"""The learned factors of items and users, on data made so that the right ones are known."""

import numpy as np
import pandas as pd
import pytest
import torch

from recsys_emb import Recommender, SettingError
from recsys_emb.events.log import DAY, EventLog
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.scorers.context import EFFORTS, FitContext
from recsys_emb.recommend.search import learning_to_rank, ranker_training
from recsys_emb.recommend.search.earlier_period import EarlierPeriod
from recsys_emb.recommend.statistics import ITEM_STATISTICS, TIMED, Statistics
from recsys_emb.recommend.strengths import Feedback

START, STEPS = 1_700_000_000, learning_to_rank.STEPS


@pytest.fixture(autouse=True)
def all_steps(monkeypatch):
    monkeypatch.setattr(learning_to_rank, "STEPS", STEPS)


def facts(model):
    return model.summary().to_dict()


@pytest.fixture(scope="module")
def releases():
    """Item n comes out on day n, and is taken for 30 days by the users of its club, which is n % 3."""
    random = np.random.default_rng(0)
    users, days = random.integers(400, size=6000), random.uniform(30, 130, 6000)
    items = (days - random.uniform(0, 30, 6000)) // 3 * 3 + users % 3
    return pd.DataFrame({"user_id": users, "item_id": items.astype(int), "timestamp": START + 86400 * days})


@pytest.mark.parametrize("method", ["auto", "als", "neighbours", "two-tower", ["als", "follows"]])
def test_new_releases_come_before_the_hits_that_have_faded(method, releases):
    model = Recommender(method, dim=8, effort="quick").fit(releases)
    lists = model.recommend(k=2)
    assert (lists.item_id > 90).mean() > 0.95 and (lists.item_id % 3 == lists.user_id % 3).mean() > 0.8
    assert facts(model)["validation"]["gains"]["factors"] > 0.1
    assert "Learning which items to favour raised it by" in str(model.summary())


def test_popular_stays_plain_and_so_do_the_lists_of_strangers(releases):
    counts = releases.drop_duplicates(["user_id", "item_id"])
    top = Recommender("popular").fit(counts).recommend_for([], k=5)
    np.testing.assert_allclose(top.score, counts.item_id.value_counts().head(5))
    fallback = Recommender(effort="quick").fit(releases)._model.fallback.components[0]
    assert (fallback.factors() == 1).all()


def test_a_given_coefficient_is_kept_and_the_others_are_learned(releases):
    emphasis = facts(Recommender("als", dim=8, age=0.5, trend_days=7).fit(releases))["parts"]["als"]["emphasis"]
    assert (emphasis["age"], emphasis["trend_days"]) == (0.5, 7) and emphasis["idleness"] < 0


def test_a_coefficient_that_could_overflow_is_refused_by_name():
    with pytest.raises(SettingError, match="popularity must be from -5 to 5"):
        Recommender("als", popularity=100)
    with pytest.raises(SettingError, match="emphasis, such as trend"):
        Recommender("als", trnd=1)


def test_an_update_renews_the_counts_and_keeps_the_coefficients(releases):
    is_late = releases.timestamp > START + 86400 * 105
    model = Recommender("neighbours").fit(releases[~is_late])
    before, lists = facts(model)["parts"], model.recommend(k=2)
    model.update(releases[is_late])
    assert facts(model)["parts"] == before
    assert model.recommend(k=2).item_id.median() > lists.item_id.median() + 15


def test_of_two_items_with_as_many_likes_the_one_that_disappoints_fewer_comes_first():
    """All items start with as many likes, but the odd ones with many dislikes too. Later, people take the even."""
    random, rows = np.random.default_rng(0), []
    for user in range(400):
        items = random.permutation(60)
        rows += [(user, item, 5, 0) for item in items[:9]] + [(user, item, 1, 0) for item in items[9:20] if item % 2]
        rows += [(user, item, 5, 1) for item in items[20:][items[20:] % 2 == 0][:2]]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "timestamp"])
    model = Recommender("als", dim=8).fit(frame.assign(timestamp=START + frame.timestamp))
    assert facts(model)["parts"]["als"]["emphasis"]["conversion"] > 0.1
    assert (model.recommend(k=3).item_id % 2 == 0).mean() > 0.95
    assert "often liked or bought" in str(model.summary())


def test_a_scorer_weighs_more_for_the_users_whom_it_serves():
    """Those with long histories keep to a club. The others take the same few items."""
    random = np.random.default_rng(0)
    rows = [(user, 20 + 25 * (user % 4) + item) for user in range(200) for item in random.permutation(25)[:14]]
    rows += [
        (user, item) for user in range(200, 900) for item in (*random.permutation(20)[:2], random.integers(20, 120))
    ]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id"])
    parts = facts(Recommender([("neighbours", {"penalty": 100}), "popular"]).fit(frame))["parts"]
    by_length, by_taste = (
        parts["neighbours"]["emphasis"][name] - parts["popular"]["emphasis"][name]
        for name in ("by_history_length", "by_popular_taste")
    )
    assert by_length - by_taste > 0.2


def statistics_of(users, items, days):
    log = EventLog(users, items, times=(days * DAY).astype(np.int64), user_count=users.max() + 1, item_count=50)
    context = FitContext(50, None, EFFORTS["quick"], 0, torch.device("cpu"), False)
    return Statistics(build_histories(log, Feedback()), context)


def test_one_bot_makes_no_item_look_new_or_fresh():
    random = np.random.default_rng(0)
    users, items = random.integers(500, size=3000), random.integers(50, size=3000)
    days = 2 * items + random.uniform(0, 5, 3000)
    bot = np.full(2000, 500), np.arange(2000) % 50, np.linspace(0, 120, 2000)
    plain, with_bot = statistics_of(users, items, days), statistics_of(*map(np.append, (users, items, days), bot))
    for name in ("age", "idleness", "lateness", "keen_users", "repeat_rate"):
        torch.testing.assert_close(with_bot.column(name, 10), plain.column(name, 10))
    assert plain.column("age", 10)[0] > 0 > plain.column("age", 10)[49]


def test_what_a_log_does_not_have_is_zero():
    rows = np.arange(300)
    table = statistics_of(rows // 5, rows**2 % 47 // 5 * 5 + rows % 5, np.zeros(300)).item_table(None)
    varying = {name for name, column in zip(ITEM_STATISTICS, table.T, strict=True) if column.abs().max() > 1e-5}
    assert varying == {"popularity", "few_users"} and varying.isdisjoint(TIMED)


def test_a_ranker_that_fails_in_the_earlier_period_is_left_out(releases, monkeypatch):
    monkeypatch.setattr(ranker_training, "MIN_USERS", 50)
    monkeypatch.setattr(ranker_training, "is_clear_gain", lambda *_: True)
    monkeypatch.setattr(ranker_training, "_relative_gain", lambda *_: 0.1)
    for gain in (0.02, -0.02):
        monkeypatch.setattr(EarlierPeriod, "gain", lambda *_, gain=gain: gain)
        found = facts(Recommender(dim=8, effort="quick").fit(releases))
        assert found["ranker"] == (gain > 0) and found["validation"]["gains"]["ranker"] == gain


def test_the_earlier_period_is_foreseen_from_the_rows_before_it(releases, monkeypatch):
    periods, fit = [], EarlierPeriod.fit
    monkeypatch.setattr(EarlierPeriod, "fit", lambda *given: periods.append((fit(*given), given[1])) or periods[-1][0])
    Recommender("neighbours").fit(releases)
    ((earlier, later),) = periods
    train = earlier.tuner.validation.train
    assert len(train) == pytest.approx(0.85 * len(later.train), abs=2) and train.times.max() < later.train.times.max()
    is_unseen = torch.from_numpy(np.bincount(train.items, minlength=train.item_count) == 0)
    assert is_unseen.sum() > 10 and not is_unseen[earlier.components["neighbours"].scorer.table.indices].any()
