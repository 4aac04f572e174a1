import numpy as np
import pandas as pd
import pytest
import torch
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, SettingError
from recsys_emb.core.ranking import TopK
from recsys_emb.recommend import rerank


@pytest.mark.parametrize(("diversity", "order"), [(0.05, [0, 1, 2, 3]), (0.4, [0, 2, 1, 3]), (1, [0, 2, 3, 1])])
def test_a_twin_falls_as_far_as_diversity_says(diversity, order, device):
    directions = torch.eye(3, device=device)[[0, 0, 1, 2]]
    items, scores = [[0, 1, 2, 3, -1]], [[10, 9, 8, 0, -np.inf]]
    found = rerank.mmr(TopK(*(torch.tensor(each, device=device) for each in (items, scores))), directions, 5, diversity)
    assert found.items.tolist() == [[*order, -1]] and found.scores[0, :4].tolist() == [
        scores[0][each] for each in order
    ]


@pytest.mark.parametrize("method", METHODS)
def test_lists_span_more_clubs_as_diversity_rises(fitted, method, timed_clubs):
    model = fitted(method)
    if method == "popular":  # let one club rule the list
        club = timed_clubs[timed_clubs.user_id % 4 == 0]
        model.update(club.assign(user_id=club.user_id + 200))
    lists = [model.recommend_for([0, 1], k=4, diversity=level) for level in (0, 0.5, 1)]
    plain, some, most = ((each.item_id // 10).nunique() for each in lists)
    assert 1 == plain <= some <= most >= 3 and len({each.item_id[0] for each in lists}) == 1


@pytest.mark.parametrize("method", METHODS)
def test_filters_scores_and_reasons_hold(fitted, method, monkeypatch):
    model, asked = fitted(method), {"users": [3, "?", 4], "only": range(0, 40, 2), "exclude": [8], "explain": True}
    plain, varied = model.recommend(k=99, **asked), model.recommend(k=99, diversity=0.7, **asked)
    assert varied["rank"].equals(plain["rank"]) and not varied.item_id.equals(plain.item_id)
    by_pair = (each.drop(columns="rank").astype(str).sort_values(["user_id", "item_id"]) for each in (plain, varied))
    assert_frame_equal(*(each.reset_index(drop=True) for each in by_pair))
    monkeypatch.setattr(rerank, "CHUNK_NUMBERS", 1)
    assert model.recommend(k=5, diversity=0.7, **asked).equals(varied[varied["rank"] <= 5].reset_index(drop=True))
    assert model.recommend(3, only=[], diversity=1).empty and model.recommend([], diversity=1).empty


@pytest.mark.parametrize("diversity", [-0.1, 1.5, np.nan, "much", None])
def test_diversity_is_from_0_to_1(fitted, diversity):
    with pytest.raises(SettingError, match="diversity must be"):
        fitted("popular").recommend_for([1], diversity=diversity)


def test_a_list_too_long_to_vary_is_refused():
    model = Recommender("popular").fit(pd.DataFrame({"user": 1, "item": range(2000)}))
    with pytest.raises(SettingError, match="at most 1,000"):
        model.recommend(k=1001, diversity=0.5)
