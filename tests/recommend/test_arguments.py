import pandas as pd
import pytest

from recsys_emb import DataError, Recommender, RecsysError, SettingError, read_interactions

FRAME = pd.DataFrame({"member": [1, 1, 2], "ware": [7, 8, 7]})


@pytest.fixture(scope="module")
def model():
    return Recommender("popular").fit(FRAME, item="ware")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "svd"}, "Unknown method 'svd'.*auto, neighbours, als, two-tower"),
        ({"epochs": 3}, "'auto' has no setting 'epochs'. It searches"),
        ({"method": "als", "alpha": 3}, "no setting 'alpha'.*penalty, confidence, epochs"),
        ({"method": "als", "factors": 64}, "The width of the vectors is dim"),
        ({"method": "als", "penalty": 0}, "penalty must be above zero"),
        ({"method": "als", "confidence": float("nan")}, "confidence must be a finite number"),
        ({"method": "two-tower", "loss": "warp"}, "softmax, bpr"),
        ({"effort": "high"}, "Unknown effort 'high'.*quick, normal, thorough"),
        ({"dim": 0}, "dim must be a whole number"),
        ({"dim": 10**9}, "dim must be at most"),
        ({"repeats": "no"}, "True or False"),
        ({"device": "cuda:99"}, "'cuda:99' is not available"),
    ],
)
def test_bad_options_are_refused_before_any_work(arguments, message):
    with pytest.raises(SettingError, match=message):
        Recommender(**arguments)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.recommend(1, k=0), "k must be"),
        (lambda model: model.recommend(1, k=2.5), "k must be"),
        (lambda model: model.recommend(1, unknown="skip"), "popular, raise"),
        (lambda model: model.recommend([1, None]), "position 1 is missing"),
        (lambda model: model.recommend([[1]]), "one number or one piece of text"),
        (lambda model: model.recommend(FRAME), "one column of IDs"),
        (lambda model: model.recommend_for([7], exclude=FRAME), "list of items"),
        (lambda model: model.similar_items(7), "'popular' has no similar items"),
        (lambda model: model.score(FRAME[["ware"]]), "pairs"),
        (lambda model: model.fit([1, 2]), "Expected a path, a pandas"),
        (lambda model: model.fit(FRAME, items_col="ware"), "Unknown keyword 'items_col'"),
        (lambda model: model.fit(read_interactions(FRAME, item=1), user=0), "already read"),
        (lambda model: Recommender().recommend(), "not fitted"),
    ],
)
def test_bad_questions_name_their_cause_and_spoil_nothing(model, ask, message):
    with pytest.raises(RecsysError, match=message):
        ask(model)
    assert model.recommend().item_id.tolist() == [8]


def test_tables_may_name_their_columns_as_the_data_did(model):
    assert model.score(FRAME[["ware", "member"]]).tolist() == [2, 1, 2]
    stock = pd.DataFrame({"left": [7], "ware": [8]})
    assert model.recommend("new", only=stock).item_id.tolist() == [8]
    assert model.recommend("new", exclude=stock[["ware", "left"]]).item_id.tolist() == [7]


@pytest.mark.parametrize("listed", [["Green tea", "Black tea"], ["POST", "22423"], ["book", "pen"]])
def test_a_file_of_ids_loses_none_to_a_separator_or_a_header(write, listed):
    model = Recommender("popular").fit(pd.DataFrame({"user": 1, "item": [*listed, "other"]}))
    path = write("\n".join(listed))
    assert set(model.recommend("new", only=path).item_id) == set(listed)
    assert model.recommend("new", exclude=path).item_id.tolist() == ["other"]


def test_repeats_is_the_models_unless_the_question_says_otherwise():
    model = Recommender("popular", repeats=True).fit(FRAME, item="ware")
    assert model.recommend(2).item_id.tolist() == [7, 8]
    assert model.recommend(2, repeats=False).item_id.tolist() == [8]


@pytest.mark.parametrize(
    "table", ["id,Title\n8,Tea\n9,Pot\n", "kind,商品名,ware\nx,Tea,8\n", "8::Tea::a|b\n9::Pot, large::a|c\n"]
)
def test_names_from_tables_as_people_have_them(write, table):
    model = Recommender("popular").fit(FRAME, item="ware", items=write(table))
    assert model.recommend("new")["name"].tolist() == ["", "Tea"]
    assert "1 of 2 items" in str(model.summary())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,name\n7,a\n7,b\n", "line 3.*'7' is listed twice"),
        ("id,name\n007,a\n", "No ID in the items table.*'007'"),
        ("id,price\n7,\n", "nothing but IDs"),
    ],
)
def test_an_items_table_that_cannot_be_used_is_an_error(write, table, message):
    with pytest.raises(DataError, match=message):
        Recommender("popular").fit(FRAME, item="ware", items=write(table))


def test_real_names(real_data):
    folder = real_data / "movietweetings"
    facts = Recommender("popular").fit(folder / "ratings.dat", items=folder / "movies.dat").summary().to_dict()
    assert facts["named_items"] == facts["items"] > 10_000
