"""A return is taken off its purchase: in a fit, in an update, and in a test."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_emb import DataError, Recommender, evaluate, read_interactions
from recsys_emb.events.log import EventLog
from recsys_emb.recommend import merging
from recsys_emb.recommend.strengths import Feedback


def rows(*lines):
    return pd.DataFrame(lines, columns=["user_id", "item_id", "quantity", "timestamp"])


@pytest.fixture(scope="module")
def sales(timed_clubs):
    return timed_clubs.assign(quantity=1)


BOUGHT, RETURNED = (0, 35, 500, pd.Timestamp("2024-01-07")), (0, 35, -500, pd.Timestamp("2024-01-08"))


@pytest.mark.parametrize("method", ["neighbours", "als", "two-tower", "auto"])
@pytest.mark.parametrize("has_times", [True, False])
def test_a_purchase_that_was_returned_drives_nothing_and_is_not_offered(sales, method, has_times, reloaded):
    columns = list(sales) if has_times else ["user_id", "item_id", "quantity"]
    bought, returned = pd.concat([sales, rows(BOUGHT)])[columns], rows(RETURNED)[columns]
    model = Recommender(method, dim=16, effort="quick").fit(bought)
    assert 35 in model.recommend(0, k=40, explain=True).because.sum()
    together = Recommender(method, dim=16, effort="quick").fit(pd.concat([returned, bought]))
    for each in (model.update(returned), reloaded(model), together):
        lists = each.recommend(0, k=40, explain=True)
        assert 35 not in [*lists.because.sum(), *lists.item_id] and lists.item_id[:3].lt(10).all()
        assert each.catalogue().users[35] == (sales.item_id == 35).sum()


def test_part_of_a_purchase_is_returned_once_however_often_the_files_come():
    first, returned = rows((1, "a", 5, 1), (2, "b", 2, 1), (3, "c", 2, 1)), rows((1, "a", -3, 2), (9, "z", -1, 2))
    model = Recommender("popular").fit(first).update(returned)
    assert "Returns: 1 of the dropped rows" in str(model.summary()) and repr(model).endswith("3 users, 3 items>")
    scores = model.update(returned).update(first).recommend("?").score
    assert scores.tolist() == [1, 1, 1] and model.summary().to_dict()["rows_added"] == 1


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-4, 4).filter(bool), st.integers(0, 3)), min_size=1))
def test_returns_come_off_the_latest_earlier_purchases(lines):
    items, amounts, times = np.array(lines).T
    left = np.maximum(amounts, 0)
    order = sorted(range(len(lines)), key=lambda row: (times[row], amounts[row] < 0))
    for position, row in enumerate(order):
        owed = max(0, -amounts[row])
        for earlier in reversed(order[:position]):
            taken = min(owed, left[earlier]) * (items[earlier] == items[row])
            left[earlier], owed = left[earlier] - taken, owed - taken
    assert EventLog(0 * items, items, amounts=amounts / 10, times=times).net_amounts() == pytest.approx(left / 10)


def test_the_reader_sets_returns_apart_and_they_change_no_id(write):
    data = read_interactions(write("user,item,quantity\n1,7,2\n1,D,-1\n1,7,▲1\n1,8,0\n"))
    assert data.frame.to_dict("list") == {"user_id": [1], "item_id": [7], "weight": [2]} and len(data) == 1
    assert data.frame.item_id.dtype == np.int64 and data.returns.weight.tolist() == [-1, -1]
    assert Recommender("popular").fit(data).summary().to_dict()["data"]["returns"] == 1


@pytest.mark.parametrize("split", ["date", "last"])
def test_what_is_returned_is_no_hit_and_a_later_return_is_not_learned(split):
    data = rows((1, "a", 1, 1), (2, "b", 1, 1), (3, "a", 1, 1), (1, "b", 1, 5), (2, "a", 1, 5), (2, "a", -1, 6))
    result = evaluate(data, model=Recommender("popular"), split=split, holdout=0.5 if split == "date" else None)
    assert result.table.users["model"] == 1 and result.model.summary().to_dict()["data"]["returns"] == 0


def test_a_model_without_amounts_does_not_take_a_return_for_a_purchase(fitted):
    for data in (rows(RETURNED), read_interactions(rows(BOUGHT, RETURNED))):
        with pytest.raises(DataError, match="no amounts to take them off"):
            fitted("popular").update(data)


def test_pairs_are_numbered_alike_by_the_kernel_and_without(monkeypatch):
    users, items, times = np.random.default_rng(0).integers([[30], [12], [50]], size=(3, 400))
    log = EventLog(2 * users, items, amounts=1.0 + times % 3, times=times)
    without = merging.build_histories(log, Feedback())
    monkeypatch.setattr(merging, "MIN_KERNEL_ROWS", 0)
    by_kernel = merging.build_histories(log, Feedback())
    for name in ("offsets", "indices", "weights", "times", "counts"):
        assert getattr(by_kernel, name).tolist() == getattr(without, name).tolist()
