"""Columns as businesses keep them: arrays, dates, units, codes, width variants, and text for a language model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit

from recsys_emb import CategoryEmbedder, DataError, SettingError, TableClassifier


def held_out_auc(table, y, **settings):
    cut = len(table) * 3 // 4
    model = TableClassifier(random_state=0, **settings).fit(table[:cut], y[:cut])
    return roc_auc_score(y[cut:], model.predict_proba(table[cut:])[:, 1])


def embedder(**settings):
    return CategoryEmbedder(epochs=2, random_state=0, **settings).set_output(transform="pandas")


def test_a_column_of_arrays_is_a_vector():
    vectors = np.random.default_rng(0).normal(size=(800, 12))
    table, y = pd.DataFrame({"plot": list(vectors)}), vectors[:, 0] + vectors[:, 5] > 0
    assert held_out_auc(table, y) > 0.99
    model = embedder().fit(table, y)
    assert_allclose(model.transform(table), vectors)
    assert model.transform(pd.DataFrame({"plot": [None]})).isna().all(axis=None)
    assert embedder(dim={"plot": 3}).fit_transform(table).shape == (800, 3)
    with pytest.raises(DataError, match="'plot'"):
        model.transform(pd.DataFrame({"plot": [[0.5, 1.5]]}))


@pytest.mark.parametrize("form", [None, "%Y/%m/%d %H:%M", "%Y年%m月%d日", "%Y-%m-%dT%H:%M:%S+09:00"])
def test_a_date_tells_the_weekend_by_its_own_clock(form):
    times = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(20_000, size=600), "h")
    table = pd.DataFrame({"when": times.strftime(form) if form else times.tz_localize("Asia/Tokyo")})
    assert held_out_auc(table, times.day_of_week >= 5, epochs=5) == 1


def test_a_predictor_embeds_the_day_itself_only_if_that_tells_of_held_out_rows(tmp_path):
    random = np.random.default_rng(0)
    days = np.sort(random.integers(100, size=2000))
    table = pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(days + random.random(2000), "D")})
    is_stormy = random.random(100)[days] + 0.5 * random.random(2000) > 0.8

    def fit(y, cv=None):
        return TableClassifier(epochs=3, cv=cv, random_state=0).fit(table, y)

    fit(is_stormy).save(tmp_path / "model")
    later_that_day = table.assign(when=table.when.dt.floor("D") + pd.Timedelta("23h"))
    assert TableClassifier.load(tmp_path / "model").score(later_that_day, is_stormy) > 0.85
    by_month = PredefinedSplit(table.when.dt.month)
    assert "when_date" not in fit(is_stormy, by_month).dims_ | fit(table.when.dt.day_of_week >= 5).dims_


def test_dates_and_units_come_out_as_numbers_and_later_rows_are_read_alike(tmp_path):
    table = pd.DataFrame({"day": ["13/1/2024", "14/2/2024"], "price": ["¥1,280", "¥980"], "off": ["5%", "12.5%"]})
    embedder().fit(table, [0, 1]).save(tmp_path / "model")
    later = pd.DataFrame({"day": ["3/4/2024"], "price": ["1,800"], "off": ["7%"]})
    found = CategoryEmbedder.load(tmp_path / "model").set_output(transform="pandas").transform(later)
    assert list(found) == ["day", "day_weekday_0", "day_weekday_1", "day_month_0", "day_month_1", "price", "off"]
    assert found[["day", "price", "off"]].iloc[0].tolist() == [pd.Timestamp("2024-04-03").timestamp(), 1800, 7]


def test_width_variants_are_one_value():
    model = embedder().fit(
        pd.DataFrame({"item": ["カメラ", "ｶﾒﾗ", "カメラ ", "カメラ", "PC", "PC"]}), [1, 1, 1, 1, 0, 0]
    )
    assert model.column_vectors("item").index.tolist() == ["PC", "カメラ"]
    assert_allclose(model.transform(pd.DataFrame({"item": ["ＰＣ"]})), model.transform(pd.DataFrame({"item": ["PC"]})))


def test_a_row_of_totals_is_refused():
    with pytest.raises(DataError, match="Row 2 is a row of totals"):
        embedder().fit(pd.DataFrame({"shop": ["a", "b", "合計"], "sales": [3, 4, 7]}))


def test_held_out_rows_tell_integer_codes_from_amounts():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"shop": 1000 + 7 * random.integers(150, size=2000), "age": random.integers(20, 70, 2000)})
    y = 2 * random.normal(size=3000)[table.shop] + (table.age - 45) / 15 + random.logistic(size=2000) > 0
    assert list(TableClassifier(epochs=1, random_state=0).fit(table, y).dims_) == ["shop"]
    assert held_out_auc(table, y) > 0.82


@pytest.mark.parametrize("blank", [np.nan, None])
def test_text_in_a_column_that_was_blank_is_unknown(blank):
    table = pd.DataFrame({"shop": ["a", "b"] * 10, "note": blank})
    model = TableClassifier(random_state=0).fit(table, [0, 1] * 10)
    assert_allclose(model.predict_proba(table.assign(note="urgent")), model.predict_proba(table), atol=0.05)


ANIMALS, TOOLS = ["dog", "cat", "horse", "rabbit", "sheep", "tiger"], ["hammer", "wrench", "drill", "chisel", "pliers"]


def test_a_language_model_knows_the_meaning_of_later_values(language_model, tmp_path):
    table, y = pd.DataFrame({"name": [*ANIMALS, *TOOLS, None] * 10}), ([1] * 6 + [0] * 6) * 10
    later = pd.DataFrame({"name": ["puppy", "screwdriver", "lion", "shovel"]})
    TableClassifier(4, text_models={"name": language_model}, epochs=5, random_state=0).fit(table, y).save(
        tmp_path / "a"
    )
    model = TableClassifier.load(tmp_path / "a")
    chances = model.predict_proba(later)[:, 1]
    assert model.dims_ == {"name": 4} and chances[::2].min() > chances[1::2].max()
    with pytest.raises(SettingError, match="Cannot load the text model"):
        embedder(text_models={"name": tmp_path / "no" / "model"}).fit(table, y)


def count_letters(texts):
    return [[text.count(letter) for letter in "aeh"] for text in texts]


def test_a_function_serves_as_a_text_model_and_is_kept_by_pickle_alone(tmp_path):
    table = pd.DataFrame({"name": ANIMALS + TOOLS, "size": range(11)})
    model, later = embedder(text_models={"name": count_letters}).fit(table), table.assign(name="aaaaaaaaa")
    assert model.dims_ == {"name": 3} and model.transform(later).name_0[0] == pytest.approx(
        pickle.loads(pickle.dumps(model)).transform(later).name_0[0]
    )
    assert model.transform(later).iloc[0, :3].abs().max() > 2 * model.column_vectors("name").abs().max(axis=None)
    with pytest.raises(SettingError, match="holds no code"):
        model.save(tmp_path / "model")
    with pytest.raises(SettingError, match="a row of finite numbers"):
        embedder(text_models={"name": len}).fit(table)


def test_a_flag_saved_as_floats_is_learned_as_the_same_classes():
    table = pd.DataFrame({"shop": list("abcd") * 5})
    flags = np.array([0, 1, 1, 0] * 5)
    assert_allclose(embedder().fit_transform(table, flags.astype(float)), embedder().fit_transform(table, flags))


def test_one_date_in_another_order_does_not_change_how_the_others_are_read():
    model = embedder().fit(pd.DataFrame({"day": ["13/01/2024", "14/02/2024"]}), [0, 1])
    with pytest.raises(DataError, match="order dmy, but some of these fit only mdy"):
        model.transform(pd.DataFrame({"day": ["04/03/2024", "03/25/2024"]}))
