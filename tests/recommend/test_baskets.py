import numpy as np
import pandas as pd
import pytest
from named_methods import METHODS
from pandas.testing import assert_frame_equal

from recsys_emb import DataError

BASKETS = [[1, 2, 1, 13], [], ["unknown"], ["21", 22.0], [35]]


@pytest.mark.parametrize("method", METHODS)
def test_many_baskets_get_what_each_gets_alone(fitted, method):
    model, options = fitted(method), {"k": 4, "exclude": [3], "diversity": 0.3, "explain": True}
    alone = [model.recommend_for(basket, **options).assign(basket=place) for place, basket in enumerate(BASKETS)]
    together = model.recommend_for_each(BASKETS, **options)
    assert_frame_equal(together, pd.concat(alone, ignore_index=True)[together.columns], atol=1e-6)


def test_baskets_keep_their_keys(fitted):
    model, orders = fitted("als"), pd.DataFrame({"order": ["b", "a", "b"], "item": [1, 11, 2]})
    expected = model.recommend_for_each({"a": (11,), "b": np.array([1, 2])}, k=1)
    assert expected.basket.tolist() == ["a", "b"] and (expected.item_id // 10).tolist() == [1, 0]
    assert_frame_equal(model.recommend_for_each(orders.groupby("order").item.agg(list), k=1), expected)
    assert list(model.recommend_for_each([])) == list(expected)


@pytest.mark.parametrize(
    ("baskets", "message"),
    [([1, 2], "use recommend_for"), (pd.DataFrame(), "groupby"), ("1", "str"), ([[[1]]], "holds lists")],
)
def test_what_is_no_list_from_baskets_is_refused(fitted, baskets, message):
    with pytest.raises(DataError, match=message):
        fitted("als").recommend_for_each(baskets)


def test_the_catalogue_counts_users_and_follows_an_update(fitted, timed_clubs):
    model = fitted("als").update(timed_clubs[:50].assign(user_id=range(500, 550), item_id=77))
    catalogue = model.catalogue()
    assert catalogue.users.to_dict() == {77: 50, **timed_clubs.item_id.value_counts()}
    assert catalogue.users.is_monotonic_decreasing and catalogue.index.name == "item_id"
