"""No one user decides the split, the search or what is popular."""

import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender, evaluate

END = pd.Timestamp("2024-04-10")


@pytest.fixture(scope="module")
def log():
    """100 days of 200 users. The items 0 to 4 sell best at first, and 5 to 9 in the last month."""
    random = np.random.default_rng(0)
    ages = random.random(6000) * 100
    items = np.where(
        random.random(6000) < 0.3, random.integers(5, size=6000) + 5 * (ages < 30), random.integers(300, size=6000)
    )
    times = END - pd.to_timedelta(ages, "D").round("s")
    return pd.DataFrame({"user_id": random.integers(200, size=6000), "item_id": items, "timestamp": times})


def with_bot(log, items=range(280, 300)):
    times = END - pd.to_timedelta(np.arange(20_000), "s")
    return pd.concat([log, pd.DataFrame({"user_id": 999, "item_id": np.resize(items, 20_000), "timestamp": times})])


@pytest.mark.parametrize("items", [range(280, 300), range(5000)])
def test_a_bot_moves_neither_the_split_nor_the_best_sellers(log, items):
    model = Recommender(dim=8, effort="quick").fit(with_bot(log, items))
    assert model.summary().to_dict()["validation"]["split"] == "date"
    assert sorted(model.recommend("?", k=5).item_id) == [5, 6, 7, 8, 9]


def test_a_bot_moves_neither_the_test_nor_its_baselines(log):
    clean, found = (evaluate(rows, model=Recommender("popular")) for rows in (log, with_bot(log)))
    assert found.held_out == clean.held_out
    later = log.assign(user_id=(log.user_id + 1) % 200, timestamp=log.timestamp + pd.Timedelta(days=101))
    clean, found = (
        evaluate(pd.concat([rows, later]), holdout="2024-04-11", model=Recommender("popular"))
        for rows in (log, with_bot(log))
    )
    assert found.table.ndcg.to_dict() == pytest.approx(clean.table.ndcg.to_dict(), rel=0.03)


def test_a_bot_does_not_decide_what_a_like_or_a_usual_amount_is(log):
    rows = with_bot(log)
    rows = rows.assign(
        rating=np.where(rows.user_id == 999, 1, 3 + rows.item_id % 3), quantity=1 + 99 * (rows.user_id == 999)
    )
    clean, found = (Recommender("popular").fit(each) for each in (rows[: len(log)], rows))
    assert found.summary().to_dict()["liked"] == clean.summary().to_dict()["liked"]
    pd.testing.assert_frame_equal(found.recommend("?", k=5), clean.recommend("?", k=5))


def test_a_bot_after_a_pause_does_not_make_all_other_sales_old(log):
    model = Recommender(dim=8, effort="quick").fit(log)
    model.update(with_bot(log)[len(log) :].assign(timestamp=lambda rows: rows.timestamp + pd.Timedelta(days=300)))
    assert model.summary().to_dict()["fallback"] == "recent"
    assert sorted(model.recommend("?", k=5).item_id) == [5, 6, 7, 8, 9]
