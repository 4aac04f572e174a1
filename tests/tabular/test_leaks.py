"""The target reaches neither a training row's vectors nor the held-out loss, and folds and weights are obeyed."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline

from recsys_emb import CategoryEmbedder, DataError, SettingError, TableClassifier, TableRegressor, TextClassifier
from recsys_emb.tabular import training


def customers(count, rows, prefix="a", seed=0):
    """Each has a target of their own, which nothing about them foretells."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame({"name": [f"{prefix}{number}" for number in range(count)]})
    people = people.assign(city=random.integers(40, size=count).astype(str), age=random.integers(20, 70, count))
    table = people.loc[people.index.repeat(rows)].reset_index(drop=True)
    table = table.assign(shop=random.integers(8, size=len(table)).astype(str), amount=random.random(len(table)))
    return table, (random.random(count) < 0.3).repeat(rows)


def held_out_loss(model):
    return min(record["held_out_loss"] for record in model.history_)


NEW, NEW_Y = customers(2000, 1, "b", seed=1)


@pytest.mark.parametrize(("count", "rows", "slack"), [(300, 4, 0.02), (100, 30, 0.08)])
def test_with_no_options_new_customers_get_about_the_constant_and_known_ones_their_own(count, rows, slack):
    table, y = customers(count, rows)
    model = TableClassifier(random_state=0).fit(table, y)
    constant = log_loss(NEW_Y, np.full(len(NEW_Y), y.mean()))
    assert log_loss(NEW_Y, model.predict_proba(NEW)) < constant + slack
    assert log_loss(y, model.predict_proba(table.assign(amount=0.5))) < 0.1
    assert held_out_loss(model) > (0.55 if rows == 4 else 0.2)


def test_a_model_on_the_vectors_of_repeated_customers_is_not_misled():
    table, y = customers(300, 4)
    pipeline = make_pipeline(CategoryEmbedder(random_state=0), LogisticRegression(max_iter=1000)).fit(table, y)
    assert log_loss(NEW_Y, pipeline.predict_proba(NEW)) < log_loss(NEW_Y, np.full(len(NEW_Y), y.mean())) + 0.03


def test_transform_gives_training_rows_their_held_out_vectors_in_any_order_and_after_saving(tmp_path):
    table, y = customers(200, 2)
    embedder = CategoryEmbedder(epochs=3, random_state=0)
    expected = embedder.fit_transform(table, y)
    embedder.save(tmp_path / "model")
    joblib.dump(embedder, tmp_path / "pickle")
    mixed = pd.concat([table[:99:-1], NEW[:5]]).astype({"age": float})
    for each in (embedder, CategoryEmbedder.load(tmp_path / "model"), joblib.load(tmp_path / "pickle")):
        assert_allclose(each.transform(mixed), np.vstack([expected[:99:-1], embedder.transform(NEW[:5])]), atol=1e-6)
    assert not np.allclose(embedder.transform(table.assign(amount=2.0))[:, :2], expected[:, :2], atol=1e-3)


def test_groups_and_splitters_decide_what_is_held_out():
    table, y = customers(30, 20)  # too few to be told from categories

    def loss(cv=None, groups=None):
        return held_out_loss(CategoryEmbedder(cv=cv, random_state=0).fit(table, y, groups=groups))

    assert loss(KFold(3, shuffle=True, random_state=0)) < 0.1
    assert min(loss(groups=table.name), loss(GroupKFold(3), table.name), loss(list(KFold(3).split(table)))) > 0.4


def test_in_time_order_no_row_learns_from_a_later_one():
    table = pd.DataFrame({"shop": np.tile([*"abcd"], 150), "number": np.arange(600.0)})
    y = np.where(table.shop == "a", 1.0, 0.0) + np.where((table.shop == "b") & (table.index >= 450), 8.0, 0.0)
    vectors = CategoryEmbedder(cv=TimeSeriesSplit(3), epochs=10, random_state=0).fit_transform(table, y)
    effects = pd.Series(vectors[450:, 0]).groupby(table.shop[450:].to_numpy()).mean()
    assert abs(effects.b - effects.c) < 0.3 * abs(effects.a - effects.c)
    model = TableRegressor(cv=TimeSeriesSplit(3), epochs=20, random_state=0).fit(table, y)
    assert model.predict(table[-3:-2])[0] > 1.5  # new rows are served by models that have seen the latest


def test_a_validation_set_decides_when_to_stop():
    table = pd.DataFrame({"shop": np.tile([*"abcd"], 100)})
    y = table.shop == "a"
    agreeing, contrary = (TableClassifier(random_state=0).fit(table, y, X_val=table, y_val=each) for each in (y, ~y))
    assert contrary.epochs_ == 1 < agreeing.epochs_ and held_out_loss(contrary) > 1


@pytest.mark.parametrize(
    ("class_weight", "weights", "expected"),
    [(None, None, 0.25), (None, [3, 1, 1, 1] * 100, 0.5), ("balanced", None, 0.5), ({"yes": 9}, None, 0.75)],
)
def test_weights_move_the_probabilities(class_weight, weights, expected):
    table, y = pd.DataFrame({"shop": ["a"] * 400}), ["yes", "no", "no", "no"] * 100
    model = TableClassifier(class_weight=class_weight, epochs=3, random_state=0).fit(table, y, sample_weight=weights)
    assert model.predict_proba(table[:1])[0, 1] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("estimator", [TableClassifier(epochs=1), TextClassifier(epochs=1)], ids=["table", "text"])
def test_metadata_is_routed_to_fit(estimator):
    table, y = customers(20, 3)
    X = table.name if isinstance(estimator, TextClassifier) else table
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = sklearn.clone(estimator).set_fit_request(groups=True, sample_weight=True)
        estimator.set_score_request(sample_weight=False)
        given = {"groups": table.name, "sample_weight": np.where(y, 1000, 1)}
        fitted = cross_validate(estimator, X, y, cv=GroupKFold(2), params=given, return_estimator=True)["estimator"]
        assert all(each.predict_proba(X)[:, 1].mean() > 0.7 for each in fitted)
        with pytest.raises(DataError, match="one group"):
            cross_validate(estimator, X, y, cv=2, params={"groups": [1] * 60}, error_score="raise")


@pytest.mark.parametrize(
    ("settings", "given", "error", "message"),
    [
        ({}, {"sample_weight": [1, 2]}, DataError, "one number for each"),
        ({}, {"sample_weight": [-1] * 40}, DataError, "not negative"),
        ({}, {"groups": [1, 2]}, DataError, "one value for each"),
        ({}, {"X_val": NEW}, SettingError, "both X_val and y_val"),
        ({}, {"y": None, "groups": range(40)}, SettingError, "there is no y"),
        ({"cv": 1}, {}, SettingError, "cv"),
        ({}, {"groups": "name"}, DataError, "not its name"),
        ({"cv": KFold}, {}, SettingError, "splitter"),
        ({"cv": "time"}, {}, SettingError, "splitter"),
        ({"cv": GroupKFold(2)}, {}, SettingError, "groups"),
        ({"cv": [([0, 1], [1, 2])]}, {}, SettingError, "other rows to test on"),
        ({"class_weight": {"maybe": 2}}, {}, SettingError, "none of the classes"),
        ({"class_weight": "balanced"}, {"y": np.linspace(0, 1, 40)}, SettingError, "is for classes"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(settings, given, error, message):
    table, y = customers(20, 2)
    with pytest.raises(error, match=message):
        CategoryEmbedder(epochs=1, **settings).fit(table, **{"y": y, **given})


def test_a_very_long_table_gets_fewer_members_and_still_no_leak(monkeypatch, tmp_path):
    monkeypatch.setattr(training, "VERY_LONG_TABLE", 1000)
    monkeypatch.setattr(training, "LONG_TABLE", 1000)
    table, y = customers(1000, 4)
    TableClassifier(random_state=0).fit(table, y).save(tmp_path / "model")
    model, embedder = TableClassifier.load(tmp_path / "model"), CategoryEmbedder(random_state=0).fit(table, y)
    assert (model._model.members, embedder._model.members) == (2, 3)
    assert log_loss(NEW_Y, model.predict_proba(NEW)) < log_loss(NEW_Y, np.full(len(NEW_Y), y.mean())) + 0.02
    assert log_loss(y, model.predict_proba(table.assign(amount=0.5))) < 0.2
    assert held_out_loss(embedder) > 0.55


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("cv", [KFold(3), TimeSeriesSplit(3)], ids=["KFold", "TimeSeriesSplit"])
def test_a_splitter_that_cuts_through_customers_does_not_leak(cv, has_groups):
    table, y = customers(300, 6)
    order = np.random.default_rng(0).permutation(len(y))
    table, y = table.iloc[order], np.asarray(y)[order]
    groups = table.name if has_groups else None
    vectors = CategoryEmbedder(cv=cv, random_state=0).fit_transform(table, y, groups=groups)
    assert log_loss(y, LogisticRegression(max_iter=2000).fit(vectors, y).predict_proba(vectors)) > 0.5
    model = TableClassifier(cv=cv, random_state=0).fit(table, y, groups=groups)
    assert log_loss(NEW_Y, model.predict_proba(NEW)) < log_loss(NEW_Y, np.full(len(NEW_Y), y.mean())) + 0.04
