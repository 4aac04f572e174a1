"""The items' own columns: how they are kept, renewed and shown."""

import json
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError, UnknownIdError

LOG = pd.DataFrame({"user_id": range(6), "item_id": ["A", "A", "A", "B", "B", "C"]})
ITEMS = pd.DataFrame(
    {
        "item_id": ["A", "B", "C"],
        "yen": [980, 1200, 50],
        "price": [4.99, np.nan, 0.5],
        "in_stock": [True, False, True],
        "note": ["Tea | large", None, "=1+1"],
        "code": ["007", "010", "120"],
        "since": pd.to_datetime(["2024-01-02 03:04:05", None, "2020-01-01 00:00:00"]).as_unit("us"),
    }
)
NAMES = ITEMS.columns[1:].tolist()


def fitted(items=ITEMS):
    return Recommender("popular").fit(LOG, items=items)


def cells(model, columns=NAMES):
    return model.recommend("new", columns=columns).drop(columns=["user_id", "rank", "score", "source"])


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "xlsx"])
def test_columns_come_back_as_they_were_given(form, reloaded, tmp_path):
    path = tmp_path / f"items.{form}"
    if form != "frame":
        {"csv": ITEMS.to_csv, "parquet": ITEMS.to_parquet, "xlsx": ITEMS[:2].to_excel}[form](path, index=False)
    model = reloaded(fitted(ITEMS if form == "frame" else path))
    count = 2 if form == "xlsx" else 3  # a sheet would take the last row's note for a formula
    assert_frame_equal(cells(model)[:count], ITEMS[:count], check_dtype=form != "xlsx")


def test_other_dtypes_become_plain_ones():
    columns = {
        "narrow": np.float32([4.99, 1, 2]),
        "exact": [Decimal("1.50"), None, Decimal(2)],
        "kind": pd.Categorical(["tea", "pot", None]),
        "tags": [["a", "b"], [], None],
        "long": [2**60 + 1, 1, 2],
        "flag": [True, None, False],
        "meaning": [[0.5, 1.5]] * 3,
    }
    model = fitted(ITEMS[["item_id"]].assign(**columns))
    assert model.summary().to_dict()["item_columns"] == list(columns)[:-1]
    assert cells(model, list(columns)[:-1]).iloc[0].tolist() == ["A", 4.99, 1.5, "tea", "a|b", str(2**60 + 1), True]


@pytest.mark.parametrize("words", [("TRUE", "FALSE"), ("1", "0"), ("Yes", "no"), ("あり", "なし"), ("○", "×")], ids=str)
def test_stock_is_true_or_false_however_it_is_written(words, write):
    path = write("item_id,in_stock\nA,{1}\nB,{0}\nC,\n".format(*words))
    for model in (fitted(path), fitted().update(items=path)):
        for wanted, expected in ((True, ["B"]), (False, ["A"])):
            assert model.recommend("new", rules={"where": {"in_stock": wanted}}).item_id.tolist() == expected


def test_an_update_replaces_only_the_cells_that_it_has(write):
    model = fitted().update(items=write("item_id,YEN,code,size\nB,99.5,20,L\nD,7,30,S\n"))
    model.update(pd.DataFrame({"user_id": [9], "item_id": ["D"]}))
    expected = {"item_id": list("ABCD"), "yen": [980, 99.5, 50, 7], "code": ["007", "20", "120", "30"]}
    assert cells(model, ["yen", "code"]).to_dict("list") == expected
    assert cells(model)["in_stock"].tolist() == [True, False, True, pd.NA]
    with pytest.raises(DataError, match=r"'yen' holds numbers in the model, but here it has 'ask'"):
        model.update(items=write("item_id,yen\nA,5\nC,ask\n"))


@pytest.mark.parametrize("method", ["auto", "two-tower"])
def test_renewing_stock_and_prices_trains_nothing_even_if_they_are_features(shop, method):
    ids = shop.items.item_id
    items = shop.items.assign(price=100 * (ids % 6), in_stock=ids % 6 < 3)
    model = Recommender(method, effort="quick", dim=8, device="cpu").fit(shop.data, items=items)
    assert model.summary().to_dict()["tables"]["items"]["columns"]["price (number)"]
    before = model.recommend([0, 1], 180)
    with mock.patch("recsys_emb.recommend.relearn._relearn", side_effect=AssertionError):
        model.update(items=items.assign(price=ids)).update(items=pd.DataFrame({"item_id": ids, "in_stock": ids < 2}))
    after = model.recommend([0, 1], 180, columns=["price", "in_stock"])
    assert_frame_equal(after[before.columns], before)
    assert after.price.eq(after.item_id).all() and after.in_stock.eq(after.item_id < 2).all()


def test_a_column_never_takes_the_place_of_one_of_the_result():
    model = fitted(ITEMS.assign(score=[5, 4, 3], name=list("abc"), **{"$tensor": 1}).rename(columns={"item_id": "sku"}))
    found = model.recommend("new", columns=["score", "name", "sku", "$tensor"], rules={"where": {"sku": "A"}})
    assert found.columns.tolist() == ["user_id", "item_id", "rank", "score", "source", "name", "item_score", "$tensor"]
    assert found.item_score.tolist() == [5]


def test_every_kind_of_column_is_written_to_every_kind_of_file(tmp_path):
    model = fitted()
    for suffix in ("csv", "parquet", "jsonl", "xlsx"):
        model.write_recommendations(tmp_path / f"lists.{suffix}", ["new"], columns=NAMES)
    assert_frame_equal(pd.read_parquet(tmp_path / "lists.parquet")[ITEMS.columns], ITEMS)
    assert pd.read_csv(tmp_path / "lists.csv").note[2] == "'=1+1"
    assert pd.read_excel(tmp_path / "lists.xlsx", engine="calamine").yen.tolist() == [980, 1200, 50]
    second = json.loads((tmp_path / "lists.jsonl").read_text().splitlines()[1])
    assert [second[name] for name in NAMES] == [1200, None, False, None, "010", None]


@pytest.mark.parametrize(
    "prices",
    [("¥1,200", "¥980"), ("1,200円", "980円"), ("\\1,200", "￥９８０"), ("$1,200", "$980"), ("1,200", "980")],
    ids=str,
)
def test_a_currency_or_a_bare_number_settles_what_a_comma_means(prices, write):
    path = write('item_id,yen\nA,"{}"\nB,{}\n'.format(*prices))
    for model in (fitted(path), fitted().update(items=path)):
        found = model.recommend("new", rules={"where": {"yen": {"min": 1000}}}, columns="yen")
        assert found.item_id.tolist() == ["A"] and str(found.yen[0]) == "1200"


@pytest.mark.parametrize("text", ['item_id,yen\nA,"1,200"\nB,"2,500"\n', "item_id;yen\nA;1.200\nB;980\n"])
def test_a_number_that_could_be_read_in_two_ways_is_refused(text, write):
    with pytest.raises(SettingError, match="could hold a decimal mark or a thousands separator"):
        fitted(write(text)).recommend("new", rules={"where": {"yen": {"min": 1000}}})
    with pytest.raises(DataError, match="could hold a decimal mark or a thousands separator"):
        fitted().update(items=write(text))


def test_a_rule_holds_though_the_stock_file_changes_its_spelling():
    model = fitted(ITEMS[["item_id"]].assign(在庫=["あり", "あり", "なし"]))
    model.update(items=pd.DataFrame({"item_id": ["A", "C"], "在庫": [False, True]}))
    for condition in ("あり", {"not": "なし"}, "true"):
        assert model.recommend("new", rules={"where": {"在庫": condition}}).item_id.tolist() == ["B", "C"]


def test_an_item_that_only_the_table_has_is_told_from_a_slip():
    with pytest.raises(UnknownIdError, match="knows only items that have rows"):
        fitted().update(items=pd.DataFrame({"item_id": ["D"], "yen": 1})).audience("D")
