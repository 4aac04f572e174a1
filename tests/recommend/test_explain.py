from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, SettingError
from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend import explain, fit
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.content import ContentBased
from recsys_emb.recommend.scorers.two_tower import TwoTower
from recsys_emb.recommend.search.search import SearchResult

PERSONAL = [method for method in METHODS if method != "popular"]
ADDITIVE = {"again", "als", "features", "follows", "neighbours", "similar-users", "two-tower"}
EMPHASIS = {
    "fade_visits": 3.0,
    "rarity": 0.2,
    "popularity": -0.15,
    "trend": 0.5,
    "trend_days": 30.0,
    "by_history_length": 0.4,
}


@pytest.fixture
def of_every_part(sample, monkeypatch, device):
    """With emphasis, a cold item, and a `features` part that has to leave some features out."""
    recipes = [
        ScorerConfig(
            scorer, 0.1 + place / 20, {"strongest": 5} if name == ContentBased.name else {}, EMPHASIS, None, 0.3
        )
        for place, (name, scorer) in enumerate(SCORERS.items())
    ]
    monkeypatch.setattr(fit, "run_search", lambda *_: SearchResult(recipes))
    items = pd.concat([pd.read_csv(sample / "items.csv"), pd.DataFrame({"item_id": [200], "shelf": "tea"})])
    return Recommender(dim=8, effort="quick", device=device).fit(sample / "ratings.csv", items=items)._model


def everything(model, histories):
    return torch.arange(len(model.items), device=model.device).expand(len(histories), -1)


def contributions(blend, histories, targets):
    weights = explain.part_weights(blend, histories, blend.scores(histories), targets)
    return explain.contributions(weights, histories, targets)


def test_the_contributions_of_a_part_add_up_to_its_score(of_every_part):
    model = of_every_part
    histories = model.histories.positives().span(0, 40)
    parts, targets = (
        [each for each in model.blend.components if each.scorer.name in ADDITIVE],
        everything(model, histories),
    )
    assert len(parts) == len(ADDITIVE)
    for components in (parts, *([replace(each, weight=None)] for each in parts)):
        terms = contributions(Blend(components), histories, targets)
        sums = terms.new_zeros(targets.shape).index_add_(0, histories.owners, terms)
        scores = Blend(components).scores(histories).at(Bags.from_matrix(targets)).view_as(sums)
        share = 0.03 if any(each.scorer.name == "als" for each in components) else 1e-3  # it stops solving early
        torch.testing.assert_close(sums, scores, rtol=0, atol=share * float(scores.max()))


def test_a_part_that_cannot_tell_gives_the_fall_in_score_without_each_recent_item(of_every_part, monkeypatch):
    monkeypatch.setattr(explain, "WINDOW", 4)
    monkeypatch.setattr(TwoTower, "query_terms", lambda *_: None)
    history = of_every_part.histories.positives().span(2, 3)
    targets = everything(of_every_part, history)
    blend = Blend(
        [replace(each, weight=None) for each in of_every_part.blend.components if type(each.scorer) is TwoTower]
    )
    kept = [history, *(history.where(history.indices != item) for item in history.indices[-4:])]
    whole, *without = (blend.scores(each).at(Bags.from_matrix(targets)) for each in kept)
    terms = contributions(blend, history, targets)
    torch.testing.assert_close(terms[-4:], whole - torch.stack(without), rtol=1e-4, atol=1e-4)
    assert len(terms) > 4 and not terms[:-4].any() and terms.any()


def test_reasons_are_the_largest_positive_contributions_in_order(clubs):
    model = Recommender("neighbours", penalty=100).fit(clubs)
    basket, lists = [0, 1, 2, 3, 10], model.recommend_for([0, 1, 2, 3, 10], k=40, explain=True)
    alone = pd.DataFrame({item: model.recommend_for([item], k=40).set_index("item_id").score for item in basket})
    expected = [alone.loc[item].nlargest(3).loc[lambda scores: scores > 0].index.tolist() for item in lists.item_id]
    assert lists.because.tolist() == expected and {len(each) for each in expected} == {0, 1, 3}


@pytest.mark.parametrize("method", PERSONAL)
def test_a_reason_is_from_the_items_own_club(fitted, method):
    lists = fitted(method).recommend_for([0, 10, 1, 11], k=16, only=range(20), explain=True)
    assert [because[0] // 10 for because in lists.because] == (lists.item_id // 10).tolist()


@pytest.mark.parametrize("method", METHODS)
def test_reasons_change_nothing_else_and_do_not_depend_on_who_else_is_asked(fitted, method, clubs, monkeypatch):
    model, users = fitted(method), [3, "?", *range(4, 30)]
    lists = model.recommend(users, k=50, exclude=[5], explain=True)
    assert_frame_equal(lists.drop(columns="because"), model.recommend(users, k=50, exclude=[5]), check_exact=True)
    seen = clubs.groupby("user_id").item_id.agg(set)
    for user, because in zip(lists.user_id, lists.because, strict=True):
        assert len(because) == len(set(because) & seen.get(user, set())) <= 3 * (method != "popular")
    monkeypatch.setattr(explain, "CHUNK_ENTRIES", 1)
    assert model.recommend(users, k=50, exclude=[5], explain=True).because.equals(lists.because)
    assert list(model.recommend([], explain=True)) == list(model.recommend(3, only=[], explain=True)) == list(lists)


def test_reasons_come_by_name_too_and_a_dislike_is_never_one():
    rated = pd.DataFrame({"user": np.repeat([1, 2], [4, 3]), "item": list("abcdabc"), "rating": [5] * 6 + [0]})
    model = Recommender("neighbours").fit(rated, items=pd.DataFrame({"item": ["a"], "name": ["抹茶"]}))
    (row,) = model.recommend(2, explain=True).itertuples()
    assert sorted(zip(row.because, row.because_names, strict=True)) == [("a", "抹茶"), ("b", "b")]
    with pytest.raises(SettingError, match="explain must be True or False"):
        model.recommend(explain="yes")


def test_an_item_bought_again_is_its_own_reason():
    bought = pd.DataFrame({"user": [1, 1, 1, 1, 2], "item": ["tea", "tea", "tea", "pot", "cup"]})
    first = Recommender(repeats=True).fit(bought).recommend(1, explain=True).iloc[0]
    assert first.item_id == first.because[0] == "tea"


@pytest.mark.parametrize("method", ["auto", "two-tower", "sequence"])
def test_a_cold_item_can_be_a_reason_and_have_one(described, method):
    model = described(method)
    assert model.recommend_for([150], k=1, explain=True).because[0] == [150]
    assert model.recommend_for([0, 1], only=[151], explain=True).because[0][0] == 1
    assert model.recommend(320, k=1, explain=True).because[0] == []
