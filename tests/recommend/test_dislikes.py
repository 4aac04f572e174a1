import numpy as np
import pandas as pd
import pytest

from recsys_emb import Recommender
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.strengths import RatingScale, like_threshold

PERSONAL = ["auto", "als", "two-tower", "sequence", "neighbours"]


@pytest.fixture(scope="module")
def films():
    """240 users like 6 of each of two kinds of 10 films. Kind 0 is the most popular."""
    random, rows = np.random.default_rng(0), []
    for user in range(240):
        for kind in {user % 6, 0 if user % 4 == 0 else user // 6 % 6}:
            rows += [
                (user, kind * 10 + film, random.integers(4, 6), random.integers(99))
                for film in random.permutation(10)[:6]
            ]
    return pd.DataFrame(rows, columns=["user", "item", "rating", "time"])


@pytest.fixture(scope="module", params=PERSONAL)
def model(request, films):
    settings = {"epochs": 4} if request.param == "sequence" else {}
    return Recommender(request.param, dim=16, effort="quick", device="cpu", **settings).fit(films)


def median_rank(lists, kind):
    return lists["rank"][lists.item_id // 10 == kind].median()


def test_dislikes_push_like_items_down_and_are_never_a_reason(model):
    likes = dict.fromkeys([20, 21, 22, 23, 24], 5)
    before = model.recommend_for(likes, 60)
    kind = before.item_id[before.item_id // 10 != 2].iloc[0] // 10  # the runner-up
    dislikes = dict.fromkeys(range(10 * kind, 10 * kind + 3), 1)
    after = model.recommend_for(dislikes | likes, 60, explain=True)
    assert median_rank(after, kind) > 1.5 * median_rank(before, kind) and median_rank(after, 2) <= 5
    assert not any(set(because) & set(dislikes) for because in after.because)


def test_a_negative_type_is_as_the_lowest_rating(model):
    by_type = model.recommend_for([20, 30], 60, events=["like", "dislike"])
    assert by_type.item_id.tolist() == model.recommend_for({20: None, 30: 1}, 60).item_id.tolist()


def test_with_no_likes_come_popular_items_without_those_like_the_dislikes(model):
    assert (model.recommend_for([], 5).item_id < 10).sum() >= 3
    lists = model.recommend_for({0: 1, 1: 1, 2: 1}, explain=True, repeats=True)
    assert set(lists.source) == {"popular"} and (lists.item_id >= 10).all() and not lists.because.any()
    assert set(model.recommend_for({20: 3}).source) == {"popular"}


def test_a_stored_dislike_counts_as_a_live_one_does(films):
    rated = pd.DataFrame({"user": 999, "item": [20, 21, 22, 0, 1], "rating": [5, 5, 5, 1, 1], "time": range(5)})
    model = Recommender(dim=16, effort="quick").fit(pd.concat([films, rated]))
    lists = model.recommend(999, 60, repeats=True)
    assert median_rank(lists, 0) > 45 and set(lists.item_id[-2:]) == {0, 1}


@pytest.mark.parametrize(
    ("ratings", "likes", "dislikes"),
    [
        ([5] * 20 + [4, 4, 3], [4, 5], []),
        ([5] * 9 + [4, 3, 2, 1], [4, 5], [1, 2]),
        ([10] * 20 + [9, 8, 7, 3], [8, 9, 10], [3]),
        ([1] * 20 + [2, 2, 3, 4, 5], [3, 4, 5], []),
        ([0] * 9 + [1], [1], [0]),
        ([1, 1, -1], [1], [-1]),
    ],
)
def test_a_rating_is_judged_by_its_scale(ratings, likes, dislikes):
    ratings, rows = np.array(ratings, float), np.arange(len(ratings))
    scale = RatingScale.fit(ratings, like_threshold(EventLog(rows, rows, ratings), None), 0.25)
    strengths = scale.strengths(scale.levels)
    assert (scale.levels[strengths >= 1].tolist(), scale.levels[strengths < 0].tolist()) == (likes, dislikes)


def test_a_lone_dislike_comes_after_all_that_resembles_it(model):
    assert model.rank(range(60), basket={0: 1}).item_id.iloc[-1] == 0
