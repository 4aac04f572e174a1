import numpy as np
import pandas as pd
import pytest
import sklearn.exceptions

from recsys_emb import CategoryEncoder, DataError


def test_far_apart_ids_take_two_rows_and_come_back_unchanged():
    encoder = CategoryEncoder().fit([10**12, 7])
    assert len(encoder) == 4
    assert encoder.transform([7, 10**12]).tolist() == [2, 3]
    back = encoder.inverse_transform([2, 3])
    assert back.dtype == np.int64 and back.tolist() == [7, 10**12]


@pytest.mark.parametrize("fitted", [[7, 42], ["7", "42"], [7.0, 42.0], pd.Categorical([7, 42]), np.uint8([7, 42])])
def test_values_match_as_text(fitted):
    assert CategoryEncoder().fit(fitted).transform([42, "42", 42.0, "007", "7", None, np.nan]).tolist() == [
        3,
        3,
        3,
        1,
        2,
        1,
        1,
    ]


def test_long_integers_stay_exact_beside_gaps():
    ids = [2**63 - 1, 2**63 - 2, None, 2**64]
    assert CategoryEncoder().fit_transform(ids).tolist() == [3, 2, 1, 4]


@pytest.mark.parametrize("values", [np.array([2.0**53]), np.float32([2**24]), [np.inf]])
def test_floats_too_large_to_be_exact_are_refused(values):
    with pytest.raises(DataError, match="too large to be exact"):
        CategoryEncoder().fit(values)


def test_mixed_types_are_encoded_consistently():
    encoder = CategoryEncoder().fit(["x", "y", 7])
    assert encoder.transform(["7", 7, "y", "x"]).tolist() == [2, 2, 4, 3]


def test_a_declared_but_unseen_category_is_unknown():
    kind = pd.CategoricalDtype(["A", "B"])
    encoder = CategoryEncoder().fit(pd.Series(["A"], dtype=kind))
    assert encoder.transform(pd.Series(["A", "B"], dtype=kind)).tolist() == [2, 1]


def test_rare_values_are_unknown_and_common_ones_can_go_first():
    encoder = CategoryEncoder(min_count=2, by_frequency=True).fit(list("abbccc"))
    assert encoder.transform(list("abc")).tolist() == [1, 3, 2]


@pytest.mark.parametrize(
    ("new", "categories"), [([9, 1], [5, 9, 1]), (["9", "1"], [5, 9, 1]), ([9, "a"], ["5", "9", "a"])]
)
def test_growing_never_renumbers(new, categories):
    encoder = CategoryEncoder().fit([9, 5])
    assert encoder.transform(["5", "9"]).tolist() == [2, 3]
    assert encoder.extend(new).categories.tolist() == categories
    assert encoder.transform([5, *new]).tolist() == [2, 3, 4]


def test_reserved_rows_decode_to_none_and_others_are_refused():
    encoder = CategoryEncoder().fit([2**62 + 1])
    assert encoder.inverse_transform([[0, 1, 2]]).tolist() == [[None, None, 2**62 + 1]]
    with pytest.raises(DataError, match="Row -1"):
        encoder.inverse_transform([-1])


def test_a_string_is_one_value_and_nothing_is_none():
    encoder = CategoryEncoder().fit("abc")
    assert encoder.categories.tolist() == ["abc"]
    assert encoder.transform([]).tolist() == []


def test_use_before_fit():
    with pytest.raises(sklearn.exceptions.NotFittedError, match="fit"):
        CategoryEncoder().transform([1])
