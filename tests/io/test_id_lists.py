import pandas as pd
import pytest

from recsys_emb import RatingModel, Recommender
from recsys_emb.io.id_lists import read_ids_or_pairs
from recsys_emb.io.side_tables import read_features

COLUMNS = {"user": "user_id", "item": "item_id"}


def read_items(path, known):
    return read_ids_or_pairs(path, "item", COLUMNS, {"user": pd.Index([1]), "item": pd.Index(known)})


@pytest.mark.parametrize(
    "text", ["7\n8\n", "In stock\n\nStockCode\n7\n8\n", "sep=,\n商品ID\n7\n8\n", "sku\n7.0\n\n8.0\n"]
)
def test_a_list_as_people_save_it(write, text):
    assert read_items(write(text), [7, 8]).tolist() == [7, 8]


def test_a_list_of_words_loses_none_that_is_also_a_usual_name(write):
    items = ["tea", "book", "pot"]
    assert read_items(write("\n".join(items)), items).tolist() == items


def test_pairs_that_pandas_saved_as_floats_are_the_same_pairs(clubs, write):
    model, stars = Recommender("popular").fit(clubs), RatingModel(dim=1).fit(clubs[:50].assign(rating=range(50)))
    best = model.recommend(1, k=2).item_id.tolist()
    pairs = write(f"user,item\n1.0,{best[0]}.0\n,{best[1]}.0\n")
    assert model.recommend(1, k=1, exclude=pairs).item_id.tolist() == best[1:]
    clean = pd.DataFrame({"user": [1, None], "item": best})
    assert model.score(pairs).tolist() == model.score(clean).tolist()
    assert stars.predict(pairs).tolist() == stars.predict(clean).tolist()


def test_a_row_that_names_groups_of_columns_is_not_the_header(write):
    table = read_features(write("Person,,Pay\nsex,town,salary\nF,Nara,5\nM,Kobe,6\n"), [], [])
    assert table.to_dict("list") == {"sex": ["F", "M"], "town": ["Nara", "Kobe"], "salary": [5, 6]}
