"""Scorers, towers and losses of the user's own; lists of methods; and settings that are given back."""

import copy
import pickle
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from custom_code import AttentionTower, ItemKNN, hinge_loss
from pandas.testing import assert_frame_equal

from recsys_emb import ModelFileError, Recommender, Scorer, SettingError, evaluate
from recsys_emb.core import BagTower, GRUTower, PoolingTower, bpr_loss
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.testing import check_scorer

FIXED = {"dim": 16, "epochs": 8, "learning_rate": 0.05, "loss": "softmax"}
TODAY = pd.DataFrame({"user_id": [0, 4, 8, 500], "item_id": [77, 77, 77, 1]})


def variant(**members):
    return type("Variant", (ItemKNN,), members)


def learn_on_the_class(cls, *given):
    cls.learned = ItemKNN.learn(*given)
    return {}


def score_from_the_class(self, *given):
    return ItemKNN({}, self.learned).score(*given)


def own_club(model):
    lists = model.recommend(range(120), k=3)
    return (lists.item_id // 10 == lists.user_id % 4).mean()


@pytest.fixture(scope="module")
def ratings(sample):
    return pd.read_csv(sample / "ratings.csv")


@pytest.fixture(scope="module")
def twice(ratings):
    return Recommender([ItemKNN, (ItemKNN, {"shrinkage": 500}), "popular"], dim=16, effort="quick").fit(ratings)


@pytest.mark.parametrize("scorer", [*SCORERS, ItemKNN])
def test_every_scorer_keeps_the_contract_with_and_without_times(scorer):
    check_scorer(scorer, **({"epochs": 4, "dim": 16} if scorer == "sequence" else {}))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"score": lambda self, histories, items: ItemKNN.score(self, histories, items) * len(histories)}, "batch"),
        ({"score": lambda self, histories, items: ItemKNN.score(self, histories, items).softmax(1)}, "whole catalogue"),
        ({"score": lambda self, histories, items: histories.to_dense(42) @ self.tensors["cosines"]}, "shape"),
        ({"learn": classmethod(learn_on_the_class), "score": score_from_the_class}, "nothing on the class"),
        ({"score": lambda self, histories, items: -ItemKNN.score(self, histories, items)}, "plain tastes"),
        (
            {"relearn": lambda self, *given: (self.tensors["cosines"].mul_(2), Scorer.relearn(self, *given))[1]},
            "change",
        ),
    ],
)
def test_the_contract_finds_a_fault(members, message):
    with pytest.raises(AssertionError, match=message):
        check_scorer(variant(**members))


def test_a_scorer_is_searched_and_blended_twice(twice):
    facts = twice.summary().to_dict()
    assert facts["method"] == ["ItemKNN", "ItemKNN-2", "popular"] and set(facts["parts"]) == set(facts["method"])
    assert facts["parts"]["ItemKNN-2"]["settings"] == {"shrinkage": 500}
    assert facts["validation"]["ndcg"]["blend"] > 2 * facts["validation"]["ndcg"]["popular"]
    assert "items that share users" in str(twice.summary())


def test_the_search_moves_a_setting_from_a_value_that_it_does_not_list(ratings):
    far_off = variant(
        defaults=classmethod(lambda *_: {"shrinkage": 10, "sign": np.int64(-1)}),
        score=lambda self, *given: self.settings["sign"] * ItemKNN.score(self, *given),
        search_space=lambda *_: {"sign": [1]},
    )
    settings = Recommender(far_off, effort="quick").fit(ratings).summary().to_dict()["parts"]["Variant"]["settings"]
    assert settings == {"shrinkage": 10, "sign": 1}


def test_a_blend_is_the_weighted_sum_of_rows_of_unit_length(clubs):
    pairs = pd.DataFrame({"user_id": 3, "item_id": range(40)})
    parts = [(ItemKNN, {"shrinkage": 1}), ("neighbours", {"penalty": 50}), ("popular", {})]
    rows = [Recommender([part], effort="quick").fit(clubs[:280]).score(pairs) for part in parts]
    blend = Recommender(
        [(part, {**given, "weight": weight}) for (part, given), weight in zip(parts, (3, 2, 1), strict=True)]
    )
    expected = sum(weight * row / np.linalg.norm(row) for row, weight in zip(rows, (3, 2, 1), strict=True))
    np.testing.assert_allclose(blend.fit(clubs[:280]).score(pairs), expected, atol=1e-5)


def test_a_scorer_is_asked_only_for_the_candidates(clubs):
    asked = []
    counting = variant(
        score=lambda self, histories, items: (asked.append(items.numel()), ItemKNN.score(self, histories, items))[1]
    )
    model = Recommender(counting).fit(clubs[:280])
    asked.clear()
    model.rank([1, 2, 3], user=0)
    model.recommend(0, only=pd.DataFrame({"user_id": 0, "item_id": [38, 39]}))
    assert asked == [3, 2]


def test_loading_takes_the_class_from_the_user_and_never_from_the_file(twice, tmp_path):
    twice.save(path := tmp_path / "a.model")
    modules = set(sys.modules)
    with pytest.raises(ModelFileError, match=r"'ItemKNN', which is code of your own.*custom_objects="):
        Recommender.load(path)
    assert set(sys.modules) == modules and b"custom_code" not in path.read_bytes()
    for loaded in (Recommender.load(path, custom_objects=[ItemKNN]), pickle.loads(pickle.dumps(twice))):
        assert_frame_equal(loaded.recommend(explain=True), twice.recommend(explain=True), check_exact=True)
        assert loaded.summary().to_dict() == twice.summary().to_dict()


def test_a_scorer_has_vectors_and_can_be_evaluated(clubs):
    result = evaluate(clubs, model=Recommender(ItemKNN, dim=16, effort="quick"))
    assert result.model.similar_items(3, k=5).similar_id.lt(10).all()
    assert result.model.user_vectors().shape == (120, 16)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ([], "empty list"),
        ("auto-2", "cannot be part of another"),
        (["als", "auto"], "cannot be part of another"),
        (["als", ItemKNN({}, {})], "Give a name, a subclass of Scorer"),
        (type("Lazy", (Scorer,), {}), "Lazy lacks learn and score"),
        (variant(learn=lambda *_: {}), "Make it a @classmethod"),
        (("follows", {"fade_visits": 1}), "has no use for fade_visits"),
        (variant(name="als"), "'als' is taken"),
        ([variant(), variant()], "Two of your classes or functions are called 'Variant'"),
        ([("als", {"weight": 1}), "popular"], "every part of method a weight"),
        (["als", "features"], "needs 'two-tower' or 'sequence'"),
        (["two-tower", "features"], "about the features of items"),
        ([("als", {"alpha": 1}), "popular"], "'als' has no setting 'alpha'"),
        ([(ItemKNN, {"shrink": 1})], "no setting 'shrink'. Its settings are: shrinkage"),
        (variant(defaults=classmethod(lambda *_: {"shrinkage": 1, "trend": 1})), "setting 'trend'.*Rename"),
        (variant(defaults=classmethod(lambda *_: {"shrinkage": object()})), "must be a number, text or a list"),
        (variant(search_space=lambda *_: {"k": [1]}), "searches 'k', for which its defaults have no value"),
        (variant(learn=classmethod(lambda *_: {"model": [1]})), "'model', a list that a model file cannot hold"),
        (variant(score=lambda self, histories, items: items[:, 0]), r"must give scores in the shape"),
        (variant(score=lambda self, histories, items: items / 0), "not finite"),
    ],
)
def test_a_method_that_cannot_work_is_refused_with_the_cause(clubs, method, message):
    with pytest.raises(SettingError, match=message):
        Recommender(method, effort="quick").fit(clubs).recommend(0)


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("two-tower", {"tower": AttentionTower, "loss": hinge_loss}),
        ("two-tower", {"tower": PoolingTower}),
        ("two-tower", {"tower": BagTower, "loss": bpr_loss}),
        ("sequence", {"tower": partial(GRUTower, bidirectional=False), "loss": hinge_loss, "epochs": 25}),
    ],
)
def test_an_own_tower_and_loss_learn_and_are_saved_and_updated(clubs, method, code, tmp_path):
    state = torch.get_rng_state()
    model = Recommender(method, **FIXED | code).fit(clubs)
    assert own_club(model) > 0.9 and torch.equal(state, torch.get_rng_state())
    model.save(path := tmp_path / "a.model")
    loaded = Recommender.load(path, custom_objects=filter(callable, code.values()))
    assert_frame_equal(loaded.recommend(explain=True), model.recommend(explain=True), check_exact=True)
    assert own_club(loaded.update(TODAY).forget(500)) > 0.8 and 77 in loaded.item_vectors().index


def test_the_tower_is_trained_and_the_loss_is_the_one_given(clubs):
    def fit(epochs, loss):
        return Recommender("two-tower", **FIXED | {"tower": AttentionTower, "loss": loss, "epochs": epochs}).fit(clubs)

    first, later = (fit(epochs, hinge_loss)._model.blend.components[0].scorer.tensors for epochs in (1, 3))
    assert not torch.equal(first["tower.module.attention.weight"], later["tower.module.attention.weight"])
    constant = fit(2, lambda positives, negatives: 0 * positives.sum() + 7)
    assert constant.summary().to_dict()["parts"]["two-tower"]["losses"] == pytest.approx([7, 7])


def test_a_model_answers_without_its_loss_but_not_without_its_tower(clubs, tmp_path):
    Recommender("two-tower", **FIXED | {"tower": AttentionTower, "loss": hinge_loss}).fit(clubs).save(
        path := tmp_path / "a"
    )
    loaded = Recommender.load(path, custom_objects=[AttentionTower])
    assert own_club(copy.deepcopy(loaded)) > 0.9
    with pytest.raises(SettingError, match="'hinge_loss', which is code of your own"):
        loaded.update(TODAY)
    with pytest.raises(ModelFileError, match="'AttentionTower', which is code of your own"):
        Recommender.load(path)
    with pytest.raises(ModelFileError, match="do not fit the tower AttentionTower"):
        Recommender.load(path, custom_objects=[type("AttentionTower", (PoolingTower,), {})])


@pytest.mark.parametrize(
    ("method", "code", "message"),
    [
        ("sequence", {"tower": partial(GRUTower, hidden_dim=8)}, "lets a position see later items"),
        ("two-tower", {"tower": GRUTower}, r"as wide as its table for each history"),
        ("two-tower", {"tower": torch.nn.Linear(2, 2)}, "tower must be a class"),
        ("two-tower", {"loss": lambda positives, negatives: negatives}, "one number, or one for each positive"),
        ("als", {"tower": BagTower}, "'als' has no setting 'tower'"),
    ],
)
def test_a_tower_or_loss_that_cannot_work_is_refused(clubs, method, code, message):
    with pytest.raises(SettingError, match=message):
        Recommender(method, dim=16, effort="quick", **code).fit(clubs)


def given_back(part):
    return part["settings"] | part["emphasis"]


@pytest.mark.parametrize("method", [name for name in SCORERS if name != "features"])
def test_every_setting_of_a_summary_can_be_given_back(method, ratings, sample):
    options = {"epochs": 1, "dim": 8} if SCORERS[method].takes_features else {}
    tables = {"items": sample / "items.csv", "users": sample / "customers.csv"} if method == "two-tower" else {}
    facts = Recommender(method, effort="quick", **options).fit(ratings, **tables).summary().to_dict()
    settings = given_back(facts["parts"][method]) | facts["feedback"]
    again = Recommender(method, effort="quick", **settings).fit(ratings, **tables).summary().to_dict()
    assert given_back(again["parts"][method]) | again["feedback"] == settings


def test_a_whole_blend_can_be_given_back_and_is_then_not_searched(twice, ratings):
    facts = twice.summary().to_dict()
    method = [
        (
            ItemKNN if name.startswith("ItemKNN") else name,
            given_back(facts["parts"][name]) | {"weight": facts["parts"][name]["weight"]},
        )
        for name in facts["method"]
    ]
    again = Recommender(method, dim=16, **facts["feedback"]).fit(ratings)
    assert again.summary().to_dict()["validation"] is None
    assert_frame_equal(again.recommend(), twice.recommend(), atol=1e-6)


def test_given_emphasis_feedback_and_freeze_survive_a_search(ratings, sample):
    vectors = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 8)), ratings.item_id.unique())
    given = {"fade_visits": None, "trend": 1.5, "low_rating": 0.6, "freeze": True}
    facts = Recommender("als", effort="quick", **given).fit(ratings, item_vectors=vectors).summary().to_dict()
    assert facts["validation"] and (given_back(facts["parts"]["als"]) | facts["feedback"]).items() >= given.items()
    events = Recommender("neighbours", effort="quick", worths={"view": 0.123}).fit(sample / "events.csv")
    assert events.summary().to_dict()["feedback"]["worths"]["view"] == 0.123
    with pytest.raises(SettingError, match="'veiw', which is no type of event"):
        Recommender(worths={"veiw": 0.1}).fit(sample / "events.csv")


def test_the_command_takes_a_list_settings_and_code(command, clubs, tmp_path):
    clubs.to_csv("a.csv", index=False)
    own = "--custom-objects custom_code:ItemKNN"
    command(f"fit a.csv -o a.model --method ItemKNN,popular --dim 8 --effort quick {own}")
    assert "Method: ItemKNN + popular" in command("info a.model").out
    assert "--custom-objects" in command("recommend a.model 1", status=2).err
    assert "Cannot import" in command("recommend a.model --custom-objects custom_code:Absent", status=2).err
    command(f"fit a.csv -o b.model --method als --effort quick --set balance=0.25 --align-to a.model {own}")
    facts, earlier = (
        Recommender.load(name, custom_objects=[ItemKNN]).summary().to_dict() for name in ("b.model", "a.model")
    )
    assert facts["parts"]["als"]["settings"]["balance"] == 0.25 and facts["vectors"] == earlier["vectors"]


def test_a_scorer_that_changes_its_histories_harms_no_other(clubs):
    def scramble(histories):
        histories.indices.copy_(histories.indices.flip(0))

    def learn(cls, histories, settings, context, start):
        np.testing.assert_array_equal(histories.to_scipy(42).toarray(), histories.to_dense(42))
        return scramble(histories) or {}

    vandal = variant(learn=classmethod(learn), score=lambda self, histories, items: scramble(histories) or 0.0 * items)
    model = Recommender([(vandal, {"weight": 1}), ("neighbours", {"weight": 1})], dim=8).fit(clubs)
    assert own_club(model) > 0.97 and model.recommend(0).equals(model.recommend(0))


def test_a_tower_with_other_arguments_is_refused_though_its_weights_fit(clubs, tmp_path):
    Recommender("two-tower", tower=partial(PoolingTower, pooling="max"), **FIXED).fit(clubs).save(tmp_path / "a")
    with pytest.raises(ModelFileError, match="with the same arguments"):
        Recommender.load(tmp_path / "a", custom_objects=[PoolingTower])


def test_a_towers_own_row_for_each_item_follows_the_catalogue(clubs):
    class Weighted(BagTower):
        def __init__(self, table):
            super().__init__(table)
            self.offsets = torch.nn.Parameter(torch.zeros(table.num_embeddings, table.embedding_dim))

        def forward(self, indices, offsets, weights):
            own = torch.nn.functional.embedding_bag(indices, self.offsets, offsets)
            return super().forward(indices, offsets, weights) + own

    model = Recommender("two-tower", tower=Weighted, **FIXED).fit(clubs).update(TODAY.assign(user_id=500))
    assert len(model.item_vectors()) == 41 and len(model.forget(500).item_vectors()) == 40 and own_club(model) > 0.9
