import numpy as np
import pytest

from recsys_emb.events.log import EventLog
from recsys_emb.validation.splits import (
    choose_split,
    hold_out_after,
    hold_out_last,
    hold_out_latest,
    hold_out_random,
    relevant_rows,
)


def test_the_latest_row_is_held_out_by_time_and_then_by_file_order():
    times = np.array([1700000002, 1700000001, 5, 5])
    assert hold_out_latest(np.array([0, 0, 3, 3]), times, 0.5, seed=0).tolist() == [True, False, False, True]


def test_a_random_split_holds_out_its_share_but_never_a_whole_user():
    users = np.repeat(np.arange(3000), 3)
    held = hold_out_random(users, 0.2, seed=1)
    assert held.mean() == pytest.approx(0.2, abs=0.02)
    assert (held == hold_out_random(users, 0.2, seed=1)).all() and (held != hold_out_random(users, 0.2, seed=2)).any()
    assert set(users[~hold_out_random(users, 0.99, seed=1)]) == set(users)


def test_a_random_split_by_pair_never_puts_one_on_both_sides():
    users, items = np.random.default_rng(0).integers(20, size=(2, 1000))
    held, pairs = hold_out_random(users, 0.3, seed=0, items=items), users * 20 + items
    assert held.any() and not set(pairs[held]) & set(pairs[~held])


def test_the_last_row_is_held_out_of_users_who_have_another():
    assert hold_out_last(np.array([0, 0, 0, 1]), np.array([5, 9, 7, 9])).tolist() == [False, True, False, False]


def test_a_cut_at_a_date_keeps_an_order_whole():
    assert hold_out_after(np.array([1, 2, 2, 2, 3]), 0.5).tolist() == [False, False, False, False, True]


def split_for(users, times, rated, share, ordered=False):
    return choose_split(EventLog(users, users, np.ones(len(users)) if rated else None, times=times), share, ordered)


def test_the_likeliest_split_is_by_date_only_for_a_running_log():
    returning, passing, times = np.arange(1000) % 50, np.arange(1000) // 20, np.arange(1000)
    mixed = np.where((times >= 800) & (times % 5 < 2), 50 + times // 20, returning)  # 60% of the last rows
    assert {split_for(returning, times, rated, 0.2) for rated in (False, True)} == {"date"}
    assert {split_for(passing, times, rated, 0.2) for rated in (False, True)} == {"latest"}
    assert [split_for(mixed, times, rated, 0.2) for rated in (False, True)] == ["date", "latest"]
    assert split_for(returning, None, False, 0.2) == split_for(returning, 0 * times, False, 0.2) == "random"
    assert split_for(returning, None, False, 0.2, ordered=True) == "latest"


def test_times_that_count_from_each_users_start_are_no_running_log():
    lengths = 4 + np.random.default_rng(0).geometric(0.25, 1000)
    users, places = np.arange(1000).repeat(lengths), np.concatenate([np.arange(length) for length in lengths])
    assert len(set(users[hold_out_after(places, 0.15)])) > 200
    assert split_for(users, places, False, 0.15) == "latest"


@pytest.mark.parametrize(("repeats", "expected"), [(False, [3, 6]), (True, [3, 5, 6])])
def test_a_held_out_pair_is_relevant_by_its_latest_rating(repeats, expected):
    # Item 1 goes from 5 to 1, and item 2 from 1 to 5, against the order of the file. Item 0 was seen in training.
    items, ratings, times = np.array([[0, 1, 1, 2, 2, 0, 3], [5, 5, 1, 5, 1, 5, 4], [0, 1, 2, 4, 3, 5, 6]])
    events = EventLog(np.zeros(7, int), items, ratings, times=times)
    assert relevant_rows(events, times > 0, liked=4, repeats=repeats).tolist() == expected
