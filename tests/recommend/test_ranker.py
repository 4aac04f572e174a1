"""The ranker: when it is kept, and that every call agrees with its lists."""

import copy
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from recsys_emb import Recommender, SettingError
from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend import explain, ranker, scoring
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.scorers import repeats
from recsys_emb.recommend.scorers.base import LinearScorer
from recsys_emb.recommend.search import ranker_training
from recsys_emb.validation.splits import hold_out_random

USERS, ITEMS, STEPS = 2400, 300, ranker_training.STEPS


@pytest.fixture(scope="module")
def rows():
    """People look at items of their club, and mostly buy those that they looked at twice: not once, and not more."""
    random, rows = np.random.default_rng(0), []
    for user in range(USERS):
        for item in 60 * (user % 5) + random.permutation(60)[:8]:
            looks = random.integers(1, 5)
            rows += [(user, item, "view")] * looks
            if random.random() < (0.6 if looks == 2 else 0.05):
                rows.append((user, item, "purchase"))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "event"])


def fit(rows, **options):
    """Without the network of `again`, which would learn the same rule and leave the ranker nothing to find."""
    with mock.patch.object(repeats, "MIN_COMEBACKS", 10**9), mock.patch.object(ranker_training, "STEPS", STEPS):
        return Recommender(dim=64, effort="quick", device="cpu", **options).fit(rows)


@pytest.fixture(scope="module")
def model(rows):
    return fit(rows)


def test_it_is_kept_for_what_no_weights_can_give_and_can_be_turned_off(model, rows):
    looks = rows[rows.event == "view"].value_counts(["user_id", "item_id"]).rename("looks").reset_index()
    plain = fit(rows, ranker=False)
    bought = rows.drop(columns="event")[rows.event == "purchase"].assign(is_bought=True)
    looks = looks.merge(bought, how="left").query("is_bought != True")
    users = looks.user_id[looks.looks == 2]
    shares = [(each.recommend(users, k=1).merge(looks, how="left").looks == 2).mean() for each in (model, plain)]
    assert shares[0] > shares[1] + 0.15
    facts = model.summary().to_dict()
    assert facts["ranker"] is True and facts["validation"]["gains"]["ranker"] > 0.05
    assert "Ranker: kept" in str(model.summary()) and "Ranker: turned off" in str(plain.summary())
    assert plain._model.blend.ranker is None and plain.summary().to_dict()["ranker"] is None


def test_it_is_left_out_where_there_is_nothing_to_gain():
    random = np.random.default_rng(0)
    rows = [(user, 30 * (user % 5) + item) for user in range(700) for item in random.permutation(30)[:10]]
    summary = fit(pd.DataFrame(rows, columns=["user", "item"])).summary()
    assert summary.to_dict()["ranker"] is False and "Ranker: left out" in str(summary)


def test_a_gain_must_be_in_ndcg_and_more_than_luck():
    luck = np.tile([1.0, -1.0], 50)
    cases = (0.02, luck + 0.5), (0.02, luck + 0.1), (-0.001, luck + 0.5)
    assert [ranker_training.is_clear_gain(*case) for case in cases] == [True, False, False]


def test_small_data_and_named_methods_have_none(clubs):
    assert "Ranker: none, as there was too little" in str(Recommender(effort="quick").fit(clubs).summary())
    assert "Ranker" not in str(Recommender("neighbours").fit(clubs).summary())
    with pytest.raises(SettingError, match="ranker"):
        Recommender(ranker="no")


def test_score_and_rank_agree_with_the_lists(model):
    lists = model.recommend(range(40), k=10)
    np.testing.assert_allclose(model.score(lists[["user_id", "item_id"]]), lists.score, rtol=1e-4)
    for user in range(10):
        ranked, listed = model.rank(range(ITEMS), user=user), model.recommend(user, k=10, repeats=True)
        assert ranked.item_id.head(10).tolist() == listed.item_id.tolist()


def test_a_list_does_not_depend_on_who_else_is_asked_for_or_on_chunks(model, monkeypatch):
    lists = model.recommend(range(30), k=5)
    monkeypatch.setattr(ranker, "CHUNK_CANDIDATES", 250)
    monkeypatch.setattr(scoring, "CHUNK_RANKED_HISTORIES", 7)
    assert_frame_equal(model.recommend(range(30), k=5), lists, rtol=1e-4)
    assert_frame_equal(model.recommend(0, k=5), lists.head(5), rtol=1e-4)


def test_filters_act_before_the_candidates_are_chosen_and_change_no_score(model):
    whole = model.recommend(0, k=ITEMS).set_index("item_id").score
    last = whole.tail(15)
    pairs = pd.DataFrame({"user_id": 0, "item_id": last.index})
    for options in ({"only": last.index}, {"only": pairs}, {"exclude": whole.index.difference(last.index)}):
        found = model.recommend(0, k=20, **options).set_index("item_id").score
        assert len(found) == 15
        np.testing.assert_allclose(found[last.index], last, rtol=1e-4)
    assert model.recommend(0, only=[]).empty and model.recommend([0, 1], only=pairs).user_id.unique().tolist() == [0]


def test_popular_items_are_candidates_however_low_the_blend_puts_them(model, monkeypatch):
    monkeypatch.setattr(ranker, "BEST_CANDIDATES", 2)
    fitted = model._model
    history, allowed = fitted.histories.span(2, 3), torch.arange(len(fitted.items)) >= 2
    found = fitted.blend.ranker.inputs.candidates(fitted.blend.scores(history), 1, allowed, Bags.empty(1, "cpu"))
    assert set(fitted.histories.popularity(len(allowed)).topk(10).indices.tolist()) < set(found[0].tolist())


def test_scores_are_chances_that_compare_between_users(rows):
    is_held = (rows.event == "purchase").to_numpy(copy=True)
    is_held[is_held] = hold_out_random(rows.user_id[is_held].to_numpy(), 0.15, seed=1)
    held = rows[is_held].assign(is_hit=True)
    lists = fit(rows[~is_held]).recommend(held.user_id.unique(), k=20)
    lists = lists.merge(held, how="left").assign(is_hit=lambda each: each.is_hit.notna())
    groups = lists.groupby(pd.cut(lists.score, [0, 0.2, 1]), observed=False)[["score", "is_hit"]].mean()
    assert lists.score.between(0, 1).all()
    np.testing.assert_allclose(groups.score, groups.is_hit, rtol=0.35, atol=0.01)


def test_reasons_go_by_the_rankers_score(model):
    """Each entry's contribution is how fast the score grows with it, were all its terms scaled together."""
    fitted = model._model
    linear = [each for each in fitted.blend.components if isinstance(each.scorer, LinearScorer)]
    assert linear
    blend, history = Blend(linear, fitted.blend.ranker), fitted.histories.span(2, 3)
    targets = Bags.from_matrix(torch.arange(2, ITEMS)[None])
    parts = blend.part_scores(blend.scores(history), targets)
    higher, lower = (
        blend.ranker.scores(history, targets, {name: factor * each for name, each in parts.items()})
        for factor in (1.01, 0.99)
    )
    weights = explain.part_weights(blend, history, blend.scores(history), targets.indices[None])
    terms = explain.contributions(weights, history.positives(), targets.indices[None])
    torch.testing.assert_close(terms.sum(0), (higher - lower) / 0.02, rtol=0.05, atol=1e-4)
    assert model.recommend(range(20), k=3, explain=True).because.map(len).min() > 0


def test_a_disliked_item_still_goes_to_the_bottom(model):
    ranked = model.rank(range(ITEMS), user=0, basket=[7], events=["dislike"])
    assert ranked.item_id.iloc[-1] == 7


def test_it_survives_saving_and_an_update_renews_its_counts(model, tmp_path):
    model.save(tmp_path / "a.model")
    loaded = Recommender.load(tmp_path / "a.model", device="cpu")
    assert_frame_equal(loaded.recommend(range(50)), model.recommend(range(50)), check_exact=True)
    loaded.update(pd.DataFrame({"user_id": range(0, 1000, 5), "item_id": ITEMS, "event": "view"}))
    before, after = model._model.blend.ranker, loaded._model.blend.ranker
    assert all(torch.equal(before.tensors[name], after.tensors[name]) for name in before.tensors)
    assert after.inputs.items[-1, 0] > 0 and ITEMS in loaded.recommend(5).item_id.tolist()
    assert len(loaded.forget(range(0, 1000, 5)).recommend(1)) == 10


def test_vectors_learn_the_lists_that_it_gives(model):
    plain = copy.copy(model)
    plain._fitted = replace(model._model, blend=Blend(model._model.blend.components))
    users = range(200)
    ranked, blended = (each.recommend(users, k=1).item_id.to_numpy() for each in (model, plain))
    products = model.user_vectors().loc[users] @ model.item_vectors().sort_index().T
    ahead = [
        products.loc[user, ranked[user]] > products.loc[user, blended[user]]
        for user in np.flatnonzero(ranked != blended)
    ]
    assert len(ahead) > 50 and np.mean(ahead) > 0.7
