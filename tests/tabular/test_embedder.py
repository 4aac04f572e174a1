import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from recsys_emb import CategoryEmbedder, DataError, Recommender, SettingError


def embedder(**arguments):
    return CategoryEmbedder(**{"epochs": 3, "random_state": 0, **arguments}).set_output(transform="pandas")


def vectors_of(model, *cells):
    return model.transform(pd.DataFrame({"a": pd.Series(cells, dtype=object)})).to_numpy()


def test_categorical_columns_are_found_and_numbers_pass_through(people):
    table = people[0].set_axis([30, 10, 10] * 40)
    output = embedder(dim={"tags": 3}).fit_transform(table, people[1])
    assert [name.partition("_")[0] for name in output] == ["職業"] * 3 + [
        "age",
        "member",
        "member",
        *["tags"] * 3,
        "height",
    ]
    assert output.index.equals(table.index)
    assert_array_equal(output[["age", "height"]], table[["age", "height"]])


def test_columns_names_exactly_those_to_embed(people):
    output = embedder(columns=["age"], dim=2).fit_transform(*people)
    assert list(output) == ["職業", "age_0", "age_1", "member", "tags", "height"]
    assert output.tags.equals(people[0].tags)
    assert embedder(columns=[1], dim=2).fit_transform(*people).equals(output)


def test_the_width_follows_the_number_of_values():
    table = pd.DataFrame({f"of {count}": np.arange(1000) % count for count in (3, 50, 1000)}).astype(str)
    widths = list(embedder(epochs=1).fit(table, np.arange(1000) % 2).dims_.values())
    assert widths[0] < widths[1] < widths[2]


def test_a_table_with_nothing_to_learn_from_gets_a_warning(people):
    with pytest.warns(UserWarning, match="Name integer codes in columns"):
        assert_array_equal(embedder().fit_transform(people[0][["age"]], people[1]), people[0][["age"]])
    with pytest.warns(UserWarning, match="one column and no y"):
        embedder().fit(people[0][["職業"]])


def test_a_declared_value_that_never_occurred_is_unknown():
    kind = pd.CategoricalDtype(["A", "B"])
    model = embedder().fit(pd.DataFrame({"a": pd.Series(["A"] * 40, dtype=kind)}), np.arange(40) % 4 == 0)
    a, b = model.transform(pd.DataFrame({"a": pd.Series(["A", "B"], dtype=kind)})).to_numpy()
    assert_array_equal(b, vectors_of(model, "never heard of")[0])
    assert (a != b).all() and model.column_vectors("a").index.tolist() == ["A"]


def test_a_column_of_text_and_a_number_is_encoded_consistently():
    model = embedder().fit(pd.DataFrame({"a": ["x", "y", 7] * 20}), [0.0, 1.0, 2.0] * 20)
    x, y, seven, unseen = vectors_of(model, "x", "y", 7, 8)
    assert len({tuple(each) for each in (x, y, seven, unseen)}) == 4
    assert_array_equal(vectors_of(model, "7", 7.0, "x"), [seven, seven, x])
    assert_array_equal(model.transform(pd.DataFrame({"a": [7]})), [seven])


def test_codes_are_exact():
    codes = ["007", "7", str(2**63 + 1), str(2**63 + 2)]
    model = embedder().fit(pd.DataFrame({"a": codes * 20}), [0.0, 1.0, 2.0, 3.0] * 20)
    assert (np.diff(vectors_of(model, *codes)[:, 0]) > 0).all()


def test_a_bag_is_the_mean_of_its_values_however_it_is_written():
    model = embedder().fit(pd.DataFrame({"a": ["a|b", "b", "c|a", None] * 20}), [0, 1, 1, 0] * 20)
    a, b, *bags = vectors_of(model, "a", "b", "a|b", "b | a", "a｜b｜a", ["a", "b"], {"a", "b"}, np.array(["b", "a"]))
    assert_allclose(bags, [(a + b) / 2] * 6, atol=1e-6)
    missing, *blanks = vectors_of(model, None, np.nan, pd.NA, "", " ", [], "|")
    assert_array_equal(blanks, [missing] * 6)


def test_column_vectors_are_what_transform_gives(people):
    model = embedder().fit(*people)
    for name in ("職業", "member"):
        vectors, known = model.column_vectors(name), people[0].dropna(subset=name).assign(age=99)
        assert_array_equal(
            vectors.loc[known[name].tolist()] if name == "職業" else vectors.reindex(known[name]),
            model.transform(known)[vectors.columns],
        )
    with pytest.raises(SettingError, match="'age' was not embedded"):
        model.column_vectors("age")


@pytest.mark.parametrize(
    ("y", "given", "expected"),
    [
        (["a", "b", "c"] * 10, "auto", "classes"),
        ([1, 2, 3] * 10, "auto", "classes"),
        ([1, 2, 3] * 10, "number", "number"),
        (range(30), "auto", "number"),
        ([0.5, 1.5] * 15, "auto", "number"),
        (None, "auto", None),
    ],
)
def test_the_type_of_target(people, y, given, expected):
    assert embedder(target_type=given, epochs=1).fit(people[0][:30], y).target_type_ == expected


@pytest.mark.parametrize("with_y", [True, False])
def test_a_recommenders_vectors_start_a_column_and_serve_values_that_fit_never_saw(clubs, with_y):
    items = Recommender("als", dim=4, epochs=4, penalty=9, confidence=9).fit(clubs).item_vectors()
    table = clubs[clubs.item_id % 10 > 1].assign(club=lambda rows: (rows.user_id % 4).astype(str))[["item_id", "club"]]
    model = embedder(vectors={"item_id": items}).fit(table, table.club if with_y else None)
    assert model.dims_["item_id"] == 4 and not model.coverage_["item_id"].missing
    known = model.column_vectors("item_id")
    new = pd.DataFrame({"item_id": [0, 11, 20, 31], "club": None})
    distances = np.linalg.norm(model.transform(new).to_numpy()[:, None, :4] - known.to_numpy(), axis=2)
    assert (known.index[distances.argmin(1)] // 10).tolist() == [0, 1, 2, 3]


def test_vectors_that_match_no_value_are_an_error(people):
    with pytest.raises((DataError, SettingError), match="'職業'"):
        embedder(vectors={"職業": {"pilot": [1.0, 2.0]}}).fit(*people)


def test_it_works_inside_a_column_transformer_and_a_grid_search(people):
    columns = ColumnTransformer([("embed", embedder(), ["職業", "tags"])]).set_output(transform="pandas")
    grid = {"columntransformer__embed__dim": [1, 2]}
    search = GridSearchCV(make_pipeline(columns, LogisticRegression(C=100)), grid, cv=2, scoring="roc_auc")
    assert search.fit(people[0], people[0]["職業"] == "学生").best_score_ > 0.95
    assert search.best_estimator_[:-1].get_feature_names_out()[0] == "embed__職業_0"


@pytest.mark.filterwarnings("ignore:No column is categorical")
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learns_checks_of_output(check):
    getattr(estimator_checks, check)("CategoryEmbedder", CategoryEmbedder(columns=[0], epochs=1, random_state=0))


def test_polars_goes_in_and_comes_out():
    columns = {"tags": [["a"], ["a", "b"], [], None] * 5, "code": [2**53 + 1, 2**53, None, 7] * 5, "x": [0.5] * 20}
    model = embedder(columns=["tags", "code"]).set_output(transform="polars")
    found = model.fit_transform(pl.DataFrame(columns), pl.Series([0, 1] * 10))
    table = pd.DataFrame(columns, dtype=object)
    assert found.to_pandas().equals(embedder(columns=["tags", "code"]).fit_transform(table, [0, 1] * 10))


def test_output_names_that_would_clash_are_refused():
    with pytest.raises(DataError, match="'a_0'"):
        embedder().fit_transform(pd.DataFrame({"a": ["x", "y"], "a_0": [1.0, 2.0]}), [0, 1])
