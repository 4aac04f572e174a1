"""A file that is sent again changes nothing, and a new event counts, however like an old one it is."""

import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender, evaluate


def added(model, rows):
    return model.update(rows).summary().to_dict()["last_update"]["rows_kept"]


@pytest.fixture(scope="module")
def purchases():
    """No times, and so many repeats that most rows of any part are equal to an earlier one."""
    return pd.DataFrame(np.random.default_rng(0).integers(20, size=(1500, 2)), columns=["user_id", "item_id"])


@pytest.mark.parametrize(
    ("pick", "new"),
    [
        (lambda rows: rows[:1000], 0),
        (lambda rows: rows[:1000].sample(frac=1, random_state=0), 0),
        (lambda rows: rows[300:400], 0),
        (lambda rows: rows[1000:], 500),
        (lambda rows: rows[1000:1001], 1),
        (lambda rows: rows[900:], 500),
        (lambda rows: rows.sort_values("user_id"), 500),
    ],
)
def test_without_times(purchases, pick, new, reloaded):
    model = Recommender("popular").fit(purchases[:1000])
    assert added(model, pick(purchases)) == new
    assert added(reloaded(model), pick(purchases)) == 0


def test_without_times_an_old_file_does_not_undo_a_later_rating():
    first = pd.DataFrame({"user": [1, 2], "item": ["a", "b"], "rating": [5, 4]})
    model = Recommender("popular").fit(first).update(first[:1].assign(rating=1)).update(first)
    assert model.recommend("?").item_id.tolist() == ["b", "a"]


@pytest.mark.parametrize("dated", [True, False])
def test_a_second_order_on_one_date_counts(write, dated, reloaded):
    def orders(*numbers):
        date = ",2024-03-04" * dated
        return write("注文番号,user,item" + ",date" * dated + "".join(f"\n{number},1,tea{date}" for number in numbers))

    model = reloaded(Recommender("popular").fit(orders("0101")))
    assert [added(model, orders(*each)) for each in (["102"], ["102"], ["101.0", "102", "103"])] == [1, 0, 1]
    assert "session = 注文番号" in str(model.summary())


def test_three_equal_rows_beside_one_stored_add_two():
    row = pd.DataFrame({"user": [1], "item": ["tea"], "date": "2024-03-04"})
    model = Recommender("popular").fit(row)
    assert [added(model, pd.concat([row] * count)) for count in (3, 3, 1)] == [2, 0, 0]


def test_an_evening_may_repeat_a_row_of_the_morning_but_an_overlap_is_no_repeat():
    day = pd.DataFrame({"user_id": range(60), "item_id": 1, "date": "2024-03-04"})
    morning, evening = day[:30], pd.concat([day[30:], day[4:5]])
    model = Recommender("popular").fit(morning)
    assert [added(model, rows) for rows in (evening, evening, morning, pd.concat([morning, evening]))] == [31, 0, 0, 0]
    for start in (0, 10, 29):
        assert added(Recommender("popular").fit(morning), day[start:]) == 30


@pytest.fixture(scope="module")
def noise():
    random = np.random.default_rng(0)
    return pd.DataFrame({"user_id": random.integers(200, size=2000), "item_id": random.integers(3000, size=2000)})


@pytest.mark.parametrize(
    ("paste", "split"),
    [
        (lambda rows: pd.concat([rows, rows]), "auto"),
        (lambda rows: pd.concat([rows, rows]), "last"),
        (lambda rows: pd.concat([rows] * 3).sample(frac=1, random_state=0), "auto"),
        (lambda rows: pd.concat([rows, rows.sample(frac=0.3, random_state=0)]), "auto"),
        (lambda rows: pd.concat([rows.assign(time=rows.index)] * 2), "random"),
    ],
)
def test_a_copy_of_a_training_row_is_no_test(noise, paste, split):
    result = evaluate(paste(noise), model=Recommender("popular", repeats=True), split=split)
    assert result.table.ndcg["buy-again"] < 0.02 and result.table.users["model"] > 40


def test_the_search_is_not_fooled_either(noise):
    model = Recommender(repeats=True, dim=8, effort="quick").fit(pd.concat([noise, noise]))
    assert model.summary().to_dict()["validation"]["ndcg"]["again"] < 0.02


def test_real_repeats_without_times_are_still_judged():
    random = np.random.default_rng(0)
    users = random.integers(200, size=4000)
    rows = pd.DataFrame({"user_id": users, "item_id": 50 * users + random.geometric(0.2, len(users))})
    result = evaluate(rows, model=Recommender("popular", repeats=True))
    assert result.table.ndcg["buy-again"] > 0.4 and not result.data.dropped


def test_a_long_order_is_a_copy_among_its_neighbours_and_new_by_itself():
    rows = pd.DataFrame({"user_id": np.repeat([1, 2, 3], 40), "item_id": range(120)})
    model = Recommender("popular").fit(rows)
    assert [added(model, part) for part in (rows[30:90], rows[40:80])] == [0, 40]


@pytest.mark.parametrize("unit", ["min", "D"])
def test_a_file_that_has_lost_its_seconds_or_its_times_of_day_is_the_same_file(purchases, unit):
    rows = purchases.assign(time=pd.Timestamp("2024-03-04") + pd.to_timedelta(purchases.index * 1234, "s"))
    assert added(Recommender("popular").fit(rows[:1000]), rows.assign(time=rows.time.dt.floor(unit))) == 500


@pytest.mark.parametrize("split", ["latest", "last"])
def test_a_file_with_times_that_was_pasted_in_twice_is_judged_as_the_clean_one(purchases, split):
    rows, model = purchases.assign(time=purchases.index), Recommender("popular", repeats=True)
    clean, pasted = (evaluate(pd.concat([rows] * count), model=model, split=split) for count in (1, 2))
    assert pasted.table.equals(clean.table) and pasted.data.dropped == {"copy of an earlier row": 1500}


@pytest.mark.parametrize("number", ["123,456,789,012", "123456789012.0", "1.23457E+11", None])
def test_an_order_number_that_a_spreadsheet_has_changed_makes_no_new_order(number):
    row = pd.DataFrame({"order_id": ["123456789012"], "user": 1, "item": "tea", "date": "2024-03-04"})
    assert added(Recommender("popular").fit(row), row.assign(order_id=number)) == 0
