import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender

START = pd.Timestamp("2024-01-01")


@pytest.fixture(scope="module")
def pantry():
    """Each user buys three of 30 items, every 20 days and each at a phase of its own, and odd things just once."""
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        for item in random.choice(30, 3, replace=False):
            rows += [(user, item, day) for day in range(random.integers(20), 110, 20)]
        rows += [(user, item, random.integers(110)) for item in random.choice(range(30, 200), 4, replace=False)]
    frame = pd.DataFrame(rows, columns=["user", "item", "day"]).sort_values("day", kind="stable")
    return frame.assign(date=START + pd.to_timedelta(frame.day, "D"))


@pytest.fixture(scope="module")
def model(pantry):
    return Recommender(dim=8, effort="quick", repeats=True).fit(pantry[pantry.day < 100].drop(columns="day"))


def share_due(model, rows, day):
    """Of the users with just one staple due in the next five days, the share who get it first."""
    due = rows[rows.day.between(day, day + 4) & (rows.item < 30)].drop_duplicates("user", keep=False)
    return (model.recommend(due.user, 1).item_id.to_numpy() == due.item.to_numpy()).mean()


def test_the_item_that_is_due_comes_first_though_it_was_had_longest_ago(model, pantry):
    assert share_due(model, pantry, 100) > 0.8
    assert (model.recommend(k=3).item_id < 30).mean() > 0.9


def test_an_update_moves_on_what_is_due(model, pantry, reloaded):
    later = reloaded(model).update(pantry[pantry.day.between(100, 104)].drop(columns="day"))
    assert share_due(later, pantry, 105) > 0.8 > share_due(model, pantry, 105)
