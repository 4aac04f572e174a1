"""What a shop counts on, beside the contract, the feedback rules and updates."""

import pandas as pd
import pytest
from named_methods import METHODS

from recsys_emb import DataError, Recommender


@pytest.mark.parametrize("method", METHODS)
def test_timed_rows_in_another_order_give_the_same_lists(fitted, method, timed_clubs):
    shuffled = fitted(method).fit(timed_clubs.sample(frac=1, random_state=0))
    lists = (model.recommend(k=3).groupby("user_id").item_id.agg(set) for model in (shuffled, fitted(method)))
    assert pd.Series.eq(*lists).mean() > 0.97


def test_a_saved_model_needs_no_other_file(sample, write, tmp_path):
    files = [write((sample / name).read_bytes(), name) for name in ("invoices.csv", "items.csv")]
    Recommender(effort="quick").fit(files[0], items=files[1]).save(tmp_path / "shop.model")
    for file in files:
        file.unlink()
    model = Recommender.load(tmp_path / "shop.model").update(sample / "invoices_today.csv")
    first = model.recommend(301, explain=True).iloc[0]
    assert first.source == "personal" and first.because == [901] and first["name"]


@pytest.mark.parametrize("method", METHODS)
def test_stock_and_baskets_keep_their_filters_after_an_update(fitted, method):
    model = fitted(method).update(pd.DataFrame({"user_id": 500, "item_id": [1, 77], "timestamp": "2024-01-08"}))
    extras = {"diversity": 0.5, "explain": True}
    assert sorted(model.recommend(500, only=[1, 77, 2, 30], **extras).item_id) == [2, 30]
    assert sorted(model.recommend_for([1, 77], only=[1, 77, 2], **extras).item_id) == [2]
    for basket in ([], ["no such item"]):
        lists = model.recommend_for(basket, **extras)
        assert lists.source.tolist() == ["popular"] * 10 and lists.because.tolist() == [[]] * 10


@pytest.mark.parametrize("method", METHODS)
def test_one_user_and_one_item_with_everything_asked(method):
    model = Recommender(method).fit(pd.DataFrame({"user": [1], "item": ["a"]}))
    assert model.recommend(k=10**9, diversity=1, explain=True).empty
    assert model.recommend([1, 2], k=10**9, repeats=True, diversity=1, explain=True).item_id.tolist() == ["a", "a"]


@pytest.mark.parametrize("step", ["fit", "update"])
def test_a_blank_rating_is_counted_and_a_bad_one_names_its_line(step, write):
    header, model = "user,item,rating\n", Recommender("popular")
    learn = getattr(model.fit(write(header + "1,a,5\n")), step)
    facts = learn(write(header + "1,b,4\n2,b,\n")).summary().to_dict()
    assert facts["data" if step == "fit" else "last_update"]["gaps"] == {"blank rating": 1}
    for cell in ("inf", "good"):
        with pytest.raises(DataError, match=f"line 3, column 'rating': '{cell}'"):
            learn(write(f"{header}1,b,4\n2,b,{cell}\n"))
    with pytest.raises(DataError, match="no rows"):
        learn(write(header))
