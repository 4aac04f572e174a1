"""What holds for every estimator of tables, however well it has learned."""

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from recsys_emb import (
    CategoryEmbedder,
    DataError,
    ModelFileError,
    NotFittedError,
    SettingError,
    TableClassifier,
    TableRegressor,
    TextClassifier,
)

KINDS = {
    "with y": CategoryEmbedder,
    "without y": CategoryEmbedder,
    "classes": TableClassifier,
    "number": TableRegressor,
}


def fit(kind, table, y, **arguments):
    model = KINDS[kind](**{"epochs": 2, "random_state": 0, **arguments})
    return model.fit(table, None if kind == "without y" else y)


def answers(model, table):
    return next(getattr(model, name) for name in ("transform", "predict_proba", "predict") if hasattr(model, name))(
        table
    )


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, people):
    return fit(kind, *people)


def inapplicable(estimator):
    reason = "As for scikit-learn's SGDClassifier, the batches differ when rows are repeated."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.filterwarnings("ignore:No column is categorical", "ignore:With one column")
@parametrize_with_checks(
    [
        CategoryEmbedder(epochs=1),
        CategoryEmbedder(columns=[0], epochs=1),
        TableClassifier(epochs=2),
        TableRegressor(epochs=3),
    ],
    expected_failed_checks=inapplicable,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_row_labels_and_the_order_of_columns_change_nothing(kind, model, people):
    table, y = people
    labels = [30, 10, 10] * 40
    relabelled = fit(kind, table.set_axis(labels), y.set_axis(labels[::-1]))
    assert_array_equal(answers(relabelled, table.set_axis(labels)), answers(model, table))
    assert_array_equal(answers(model, table[table.columns[::-1]].assign(extra="x")), answers(model, table))


def test_a_columns_dtype_changes_nothing(model, people):
    table = people[0]
    others = [table.astype(object), table.astype("category"), table.astype("string"), table.convert_dtypes()]
    others += [table.astype({"member": kind, "age": float}) for kind in (int, float)]
    others += [
        table.to_numpy(),
        table.to_numpy().tolist(),
        pa.table(table),
        table.convert_dtypes(dtype_backend="pyarrow"),
    ]
    for other in others:
        assert_allclose(answers(model, other), answers(model, table), rtol=1e-12)


def test_a_rows_answer_does_not_depend_on_the_others(model, people):
    whole = answers(model, people[0])
    assert_allclose(
        np.concatenate([answers(model, people[0][row : row + 1]) for row in range(9)]), whole[:9], rtol=1e-9
    )
    assert answers(model, people[0][:0]).shape == (0, *whole.shape[1:])


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_nor_does_it_where_many_pairs_of_columns_are_summed(kind):
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (300, 6)), columns=list("uvwxyz"))
    model = fit(kind, table, (table.u == table.v).astype(int))
    singly = np.concatenate([answers(model, table[row : row + 1]) for row in range(30)])
    assert_allclose(singly, answers(model, table)[:30], rtol=0, atol=1e-12)


def test_a_saved_or_pickled_model_gives_the_same(model, people, tmp_path):
    model.save(tmp_path / "model")
    joblib.dump(model, tmp_path / "pickle")
    table = pd.concat([people[0], people[0].assign(職業="准看護師", tags="d|a")])
    for other in (type(model).load(tmp_path / "model"), joblib.load(tmp_path / "pickle")):
        assert_array_equal(answers(other, table), answers(model, table))
        assert other.get_params() == model.get_params()
        for name in (name for name in dir(model) if name.endswith("_") and not name.startswith("_")):
            assert_array_equal(getattr(other, name), getattr(model, name))
    with pytest.raises(ModelFileError, match=type(model).__name__):
        TextClassifier.load(tmp_path / "model")


def test_a_seed_decides_the_model_and_the_callers_table_and_generator_are_untouched(kind, model, people):
    table, state = people[0].copy(), torch.get_rng_state()
    assert not np.array_equal(answers(fit(kind, table, people[1], random_state=1), table), answers(model, table))
    assert table.equals(people[0]) and torch.get_rng_state().equal(state)


def test_the_gpus_code_gives_the_same(kind, model, people, device):
    found = answers(fit(kind, *people, device=device), people[0])
    assert found.shape == answers(model, people[0]).shape
    if device.type == "cpu":  # a GPU draws other random numbers
        assert_allclose(found, answers(model, people[0]), atol=1e-3)


def test_a_missing_column_or_text_among_numbers_is_named(model, people):
    with pytest.raises(DataError, match="lacks '職業'"):
        answers(model, people[0].drop(columns="職業"))
    with pytest.raises(DataError, match="Column 'age': Row 0 holds 'old'"):
        answers(model, people[0].assign(age="old"))


def test_odd_columns_and_tiny_tables_give_finite_answers(kind):
    table = pd.DataFrame(
        {
            "empty": [None] * 3,
            "same": ["a"] * 3,
            "constant": [1.5] * 3,
            "huge": [1e300, -1e300, 0],
            "when": pd.to_datetime(["2024-01-01", "2024-06-01", "2025-01-01"], utc=True),
            "lists": [[], ["a", "a"], np.array(["b"])],
        }
    )
    model = fit(kind, table, [0, 1, 1], epochs="auto")
    assert np.isfinite(answers(model, table)).all()
    assert np.isfinite(answers(model, table.assign(empty="new", constant=1e9))).all()


def test_a_failed_fit_leaves_the_model_as_it_was(model, people):
    before = answers(model, people[0])
    with pytest.raises(DataError, match="120 rows but 2 labels"):
        model.fit(people[0], [0, 1])
    assert_array_equal(answers(model, people[0]), before)


def test_use_before_fit(model, people, tmp_path):
    for use in (lambda fresh: answers(fresh, people[0]), lambda fresh: fresh.save(tmp_path / "model")):
        with pytest.raises(NotFittedError):
            use(clone(model))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["job"]}, "columns names 'job'.*'職業'"),
        ({"columns": [True, False]}, "names or positions"),
        ({"dim": 0}, "dim"),
        ({"dim": 10**6}, "dim"),
        ({"dim": {"job": 3}}, "dim names 'job'"),
        ({"dim": {"tags": 3}, "columns": ["職業"]}, "'tags', which columns leaves out"),
        ({"vectors": np.ones((3, 2))}, "map a column"),
        ({"vectors": {"tags": {"a": [1.0, 2]}}, "dim": {"tags": 3}}, "2 wide"),
        ({"epochs": 1.5}, "epochs"),
        ({"random_state": "seven"}, "random_state"),
        ({"target_type": "text"}, "target_type"),
    ],
)
def test_a_bad_argument_is_named(people, arguments, message):
    with pytest.raises(SettingError, match=message):
        fit("with y", *people, **arguments)


@pytest.mark.parametrize(
    ("table", "y", "message"),
    [
        ("people.csv", [0, 1], "Read it first"),
        (pd.DataFrame({"a": []}), [], "0 rows"),
        (pd.DataFrame([["x", "y"]] * 2, columns=["a", "a"]), [0, 1], "More than one column is called 'a'"),
        (pd.DataFrame({"a": ["x", "y"]}), [1, 1], "one class"),
        (pd.DataFrame({"a": ["x", "y"]}), [0.5, None], "Label 1 is missing"),
        (pd.DataFrame({"a": ["x", "y"]}), [0.5, np.inf], "row 1 is inf"),
    ],
)
def test_a_bad_table_or_target_is_explained(table, y, message):
    with pytest.raises(DataError, match=message):
        fit("with y", table, y)
