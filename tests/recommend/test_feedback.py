import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, Recommender, read_interactions
from recsys_emb.recommend.strengths import RatingScale
from recsys_emb.validation.splits import hold_out_random


def strengths(liked=None, **columns):
    """With one user, an item's popularity is the strength of that user's feedback."""
    lists = Recommender("popular", liked=liked).fit(pd.DataFrame({"user": 1, **columns})).recommend(repeats=True)
    return dict(zip(lists.item_id, lists.score, strict=True))


def test_strength_rises_with_the_rating_and_jumps_at_a_like():
    ratings = np.array([-1.0, 0, 1, 2, 4, 5])
    found = RatingScale.fit(ratings, liked=3, low_rating=0.2).strengths(ratings)
    assert found.tolist() == pytest.approx([-1, -0.25, 0.0125, 0.05, 1, 1.25])


def test_the_latest_rating_stands_by_time_and_then_by_file_order():
    assert strengths(item=list("aab"), rating=[5, 0, 5]) == {"a": 0, "b": 1}
    assert strengths(item=list("aab"), rating=[5, 0, 5], time=[1700000002, 1700000001, 1]) == {"a": 1, "b": 1}


def test_amounts_add_up_and_are_damped():
    found = strengths(item=list("aabcde"), quantity=[2, 4, 6, 4, 2, 80_000])
    assert 0.3 < found["d"] < found["c"] == 1 < found["a"] == found["b"] < found["e"] <= 3


def test_scattered_amounts_say_less():
    steady, scattered = (strengths(item=list("abcde"), quantity=[10 / by, 10, 10, 20, 10 * by]) for by in (2, 100))
    assert 1 < scattered["d"] < steady["d"] < np.log2(3)


def test_rows_with_no_amount_count_one_each():
    assert strengths(item=list("aaab")) == strengths(item=list("aaab"), quantity=5) == {"a": 2, "b": 1}


def test_equal_ratings_are_all_likes():
    assert strengths(item=list("abc"), rating=0.1) == {"a": 1, "b": 1, "c": 1}


def test_zero_is_a_like_only_when_the_user_says_so():
    assert strengths(item=list("abcd"), rating=[-5, -5, 0, 1]) == {"a": 0, "b": 0, "c": 0, "d": 1}
    with pytest.raises(DataError, match=r"No rating counts as a like.*liked="):
        strengths(item=list("ab"), rating=[0, -1])
    assert strengths(item=list("ab"), rating=[0, -1], liked=0) == {"a": 1, "b": 0}


def test_a_shops_quantities_do_no_harm_as_weights(real_data):
    columns = {"user": "CustomerID", "item": "StockCode", "weight": "Quantity", "time": False, "session": False}
    frame = read_interactions(real_data / "online-retail/transactions.csv.gz", **columns).frame
    held = hold_out_random(frame.user_id.to_numpy(), 0.2, seed=0)
    bought = frame.loc[held, ["user_id", "item_id"]].drop_duplicates()

    def hits(**weight):
        return len(Recommender(dim=16, effort="quick").fit(frame[~held], **weight).recommend().merge(bought))

    assert frame.weight.max() > 80_000 and hits() > 0.98 * hits(weight=False)


@pytest.mark.parametrize("users", [20, 200])
@pytest.mark.parametrize("method", ["auto", "als", "two-tower", "sequence", "neighbours"])
def test_people_get_the_kind_that_they_rate_high_though_they_rate_more_of_the_other(method, users):
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        liked, disliked = (20 * kind + random.permutation(20) for kind in (user % 2, 1 - user % 2))
        rows += [(user, item, 5) for item in liked[:8]] + [(user, item, 1) for item in disliked[:12]]
    lists = Recommender(method, dim=16).fit(pd.DataFrame(rows, columns=["user", "item", "rating"])).recommend(k=5)
    assert (lists.item_id // 20 == lists.user_id % 2).mean() > 0.95


def test_amounts_that_mislead_are_ignored_and_the_summary_says_so():
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        own, other = (20 * (club % 4) + random.permutation(20) for club in (user, user + 1 + random.integers(3)))
        rows += [(user, item, 1) for item in own[:6]] + [(user, item, 80_000) for item in other[:3]]
    summary = Recommender("neighbours").fit(pd.DataFrame(rows, columns=["user", "item", "quantity"])).summary()
    assert not summary.to_dict()["feedback"]["use_amounts"] and "each row counts once" in str(summary)
