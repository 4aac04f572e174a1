import copy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, RatingModel, Recommender, SettingError, UnknownIdError, evaluate, write_report

START = pd.Timestamp("2024-01-01")


def quick(**options):
    return Recommender(dim=8, effort="quick", device="cpu", **options)


@pytest.fixture(scope="module")
def orders():
    """Items 2n and 2n + 1 are ordered together. Each of 60 users keeps to ten items. A fifth have no user."""
    random, rows = np.random.default_rng(0), []
    for order in range(900):
        user, first = order % 75, order % 75 % 4 * 10 + 2 * random.integers(5)
        time = START + pd.Timedelta(hours=order)
        rows += [(user if user < 60 else None, first + line, time, order) for line in random.permutation(2)]
    return pd.DataFrame(rows, columns=["user", "item", "date", "order_id"])


@pytest.fixture(scope="module")
def of_orders(orders):
    return quick().fit(orders)


@pytest.fixture(scope="module")
def visits():
    """Each visit walks three steps along a ring of 60 items, and then goes back to its first."""
    firsts = np.random.default_rng(0).integers(60, size=1200)
    rows = [
        (visit, (first + step % 3) % 60, START + pd.Timedelta(hours=visit, seconds=step))
        for visit, first in enumerate(firsts)
        for step in range(4)
    ]
    return pd.DataFrame(rows, columns=["session_id", "item", "time"])


def test_a_basket_gets_what_is_ordered_with_it_and_not_what_its_buyers_also_have(of_orders):
    lists = of_orders.recommend_for_each([[item] for item in range(40)], k=1, explain=True)
    assert lists.item_id.tolist() == [item ^ 1 for item in range(40)]
    assert lists.because.tolist() == [[item] for item in range(40)]
    facts = of_orders.summary().to_dict()
    assert (facts["validation"] or {}).get("split") != facts["baskets"]["validation"]["split"] == "orders"


def test_the_lines_of_an_order_count_alike_in_any_order(of_orders):
    parts = of_orders.summary().to_dict()["baskets"]["parts"]
    assert "follows" not in parts and all(part["emphasis"]["fade_visits"] is None for part in parts.values())


def test_too_few_orders_to_search_still_teach(orders):
    model = quick().fit(orders[orders.user < 2])
    assert model.summary().to_dict()["baskets"]["validation"] is None
    assert model.recommend_for([2], 1).item_id.tolist() == [3]


def test_anonymous_rows_teach_and_are_nobody(orders, of_orders):
    strangers = pd.DataFrame({"item": [77, 78] * 9, "date": START, "order_id": np.repeat(range(1000, 1009), 2)})
    for model in (
        quick().fit(pd.concat([orders, strangers])),
        copy.copy(of_orders).update(strangers.assign(user=None)),
    ):
        assert model.recommend_for([77], 1).item_id.tolist() == [78]
        assert model.recommend(k=1).user_id.tolist() == model.user_vectors().index.tolist() == list(range(60))
        assert model.summary().to_dict()["anonymous_sessions"] == 189
    assert model.update(strangers.assign(user=None)).summary().to_dict()["last_update"]["rows_kept"] == 0
    with pytest.raises(UnknownIdError):
        model.forget(pd.DataFrame({"user": [404], "item": [77]}))


def test_forgetting_reaches_the_scorers_of_baskets(of_orders, reloaded):
    secret = pd.DataFrame({"user": 99, "item": [5, 30, 88], "date": START + pd.Timedelta(days=40), "order_id": 5000})
    model = reloaded(copy.copy(of_orders).update(secret).forget(99))
    assert 88 not in model.catalogue().index and model.recommend_for([4], 1).item_id.tolist() == [5]
    assert_frame_equal(reloaded(model).recommend_for([5], user=3), model.recommend_for([5], user=3))


def test_sessions_work_beside_tables_of_items_and_users(orders, reloaded):
    items = pd.DataFrame({"item_id": range(44), "shelf": [f"s{item // 10 % 4}" for item in range(44)]})
    users = pd.DataFrame({"user_id": range(64), "club": [f"c{user % 4}" for user in range(64)]})
    model = reloaded(quick().fit(orders, items=items, users=users).update(orders[:2].assign(user=None, order_id=-1)))
    assert model.recommend_for([12], 1, user=63).item_id.tolist() == [13] and len(model.user_vectors()) == 64
    assert (model.recommend(63, 5).item_id // 10 == 3).all()


@pytest.mark.parametrize(("as_users", "repeats"), [(False, True), (True, False)])
def test_a_visit_gets_what_follows_and_with_repeats_what_is_gone_back_to(visits, as_users, repeats):
    model = quick(repeats=repeats).fit(visits.rename(columns={"session_id": "user"}) if as_users else visits)
    assert model.summary().to_dict()["validation"]["split"] == "visits"
    assert model.recommend_for([20, 21], 1).item_id.tolist() == [22]
    assert model.recommend_for([20, 21, 22], 1, repeats=True).item_id.tolist() == [20]
    assert model.recommend(k=1).user_id.nunique() == (1200 if as_users else 0)


@pytest.mark.parametrize("method", ["auto", "als", "two-tower", "sequence", "neighbours", "popular"])
def test_a_log_with_no_users_can_be_fitted_updated_saved_and_exported(visits, method, reloaded, tmp_path):
    model = reloaded(quick(method=method).fit(visits[:40]).update(visits[40:60]))
    assert len(model.recommend_for([visits.item[50]], 3)) == 3 and model.recommend().empty
    assert set(model.recommend(7).source) == {"popular"} and "0 users, 15 anonymous sessions" in str(model.summary())
    if method not in ("neighbours", "popular"):
        model.export(tmp_path / "vectors")


def test_a_receipt_number_that_is_used_again_is_another_order():
    rows = pd.DataFrame({"receipt_no": 1, "item": list("abcd"), "date": ["2024-01-01"] * 2 + ["2024-01-02"] * 2})
    assert Recommender().fit(rows).summary().to_dict()["anonymous_sessions"] == 2


def test_evaluate_judges_later_orders_from_their_other_lines(orders, tmp_path):
    result = evaluate(orders, model=quick(), split="sessions", k=1)
    assert result.table.index.tolist() == ["model", "popular", "recent", "together"]
    assert (
        result.table.hit_rate["model"] == result.table.hit_rate["together"] == 1 > 5 * result.table.hit_rate["popular"]
    )
    assert (
        result.table.users["model"] == 180 and result.tested.train.timestamp.max() < result.tested.test.timestamp.min()
    )
    assert "of baskets" in result.verdict
    with pytest.raises(SettingError, match="no users to sample"):
        write_report(result, tmp_path / "report.html", samples=True)


def test_evaluate_judges_every_start_of_later_visits_where_there_are_no_users(visits, tmp_path):
    result = evaluate(visits, model=quick(repeats=True), k=3)
    assert result.split == "sessions" and result.table.users["model"] == 240 * 3
    assert result.table.hit_rate["model"] > 0.9 and result.table.hit_rate["own-items"] > 0.33
    assert evaluate(visits, model=quick(method="popular")).table.users["model"] == 240 * 2
    write_report(result, tmp_path / "report.html")
    assert "60 in all the rows, with a median" in (tmp_path / "report.html").read_text("utf-8")


def test_users_are_judged_without_the_anonymous(orders):
    result = evaluate(orders, model=quick(method="popular", repeats=True))
    assert result.table.users["model"] == 60 and result.new_users == 0
    assert result.table.hit_rate["buy-again-lately"] == result.table.hit_rate["buy-again"] > 0.9


def test_a_rating_model_leaves_anonymous_rows_out(orders):
    rated = orders[:200].assign(rating=[1, 5] * 100)
    assert RatingModel(dim=2).fit(rated).summary().to_dict()["data"]["dropped"] == {"blank user": 30}
    with pytest.raises(DataError, match="have none"):
        RatingModel(dim=2).fit(rated.drop(columns="user"))
