"""An argument has its plain meaning, or is refused. None passes for unknown IDs and does nothing."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, RatingModel, Recommender, RecsysError, SettingError, UnknownIdError
from recsys_emb.recommend.scorers.als import ALS

STOCK = pd.DataFrame({"item_id": [f"{item:05}" for item in range(40)], "name": [f"tea {item}" for item in range(40)]})
IN_STOCK = pd.Series(np.arange(40) % 2 == 0)


@pytest.fixture(scope="module")
def stars(clubs):
    return clubs.assign(item_id=clubs.item_id.map("{:05}".format), rating=np.resize([5, 4, 4.5, 5, 1], len(clubs)))


@pytest.fixture(scope="module")
def model(stars):
    return Recommender("als", dim=8, penalty=9, confidence=9, epochs=4).fit(stars, items=STOCK)


@pytest.mark.parametrize("diversity", [0, 0.5])
def test_pairs_in_only_give_each_user_their_own(model, write, diversity, device):
    pairs = pd.DataFrame({"user_id": [0, 0, 1, 999], "item_id": ["00030", "00031", "00020", "00001"]})
    for table in (pairs, pairs[["item_id", "user_id"]], write(pairs.to_csv(index=False, header=False))):
        lists = model.recommend([2, 1, 0, 999], only=table, diversity=diversity)
        assert len(lists) == len(lists.merge(pairs)) == 4
    assert lists.score.tolist() == pytest.approx(model.score(lists).tolist(), abs=1e-5)
    assert model.recommend(only=pairs, exclude=["00031"]).item_id.tolist() == ["00030", "00020"]


def test_each_chunk_of_a_stream_has_its_own_users_pairs(model, monkeypatch):
    monkeypatch.setattr("recsys_emb.recommend.query.CHUNK_USERS", 7)
    pairs = pd.DataFrame({"user_id": range(120), "item_id": STOCK.item_id[np.arange(120) % 40].to_numpy()})
    lists = pd.concat(model.iter_recommendations(only=pairs, repeats=True), ignore_index=True)
    assert_frame_equal(lists[list(pairs)], pairs)


@pytest.mark.parametrize(
    "listed", [[38], 38, "38", "３８", ["38.0"], [38.0, "00099"], np.array([38]), pd.Series([38], [5])]
)
def test_an_item_is_found_though_it_has_lost_its_zeros(model, listed):
    assert model.recommend(0, only=listed).item_id.tolist() == ["00038"]
    assert set(STOCK.item_id) - set(model.recommend("?", k=40, exclude=listed).item_id) == {"00038"}


def test_a_ban_holds_where_the_log_has_lost_the_zeros(fitted):
    assert 38 not in fitted("popular").recommend("?", k=40, exclude=iter(["00038"])).item_id.tolist()


def test_a_number_finds_its_padded_id_in_every_call(model):
    assert_frame_equal(model.recommend_for([38]), model.recommend_for(["00038"]))
    assert_frame_equal(model.similar_items(38), model.similar_items("00038"))


@pytest.mark.parametrize("name", ["only", "exclude"])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (~IN_STOCK, "not True and False"),
        (IN_STOCK.to_numpy(), "not True and False"),
        (IN_STOCK.tolist(), "not True and False"),
        (True, "not True and False"),
        ("ban.csv", "not as a file"),
        (["ban.csv"], "not as a file"),
        (IN_STOCK.astype(int), "not a mask"),
        (IN_STOCK.to_frame("in_stock"), "plainly of items"),
        ("price >= 2", "a condition"),
        ("Horror", "a search"),
        ({"genre": "Horror"}, "not a dict"),
        (lambda item: True, "not a function"),
        ([(0, "00001")], "as a table"),
        (STOCK["name"], "'tea 0' is a name"),
        (STOCK.item_id.value_counts(), "as its index"),
        (pd.DataFrame({"user_id": [1]}), "lists users"),
        (pd.DataFrame({"what": ["tea"], "price": 9.5, "code": "00001"}), "plainly of items"),
        (pd.DataFrame({"who": [1, 2], "item_id": "00001"}), "could list items, or"),
    ],
)
def test_a_filter_that_is_no_list_of_ids_is_refused(model, name, value, message):
    for ask in (model.recommend, model.recommend_for, model.similar_items):
        with pytest.raises(RecsysError, match=message):
            ask(["00001"], **{name: value})


def test_a_mask_is_not_taken_for_users(model):
    for ask in (model.recommend, model.forget, model.similar_users):
        with pytest.raises(SettingError, match="not True and False"):
            ask([True, False])


def test_a_basket_may_map_items_to_ratings(model):
    ratings = {"00001": 5, "00011": 1, "unknown": 5}
    lists = model.recommend_for(ratings, k=9)
    assert lists.item_id.astype(int).lt(10).all() and "00011" not in model.recommend_for(ratings, k=40).item_id.tolist()
    assert model.recommend_for({"00001": 1, "00011": 5}, k=9).item_id.astype(int).ge(10).all()
    assert_frame_equal(model.recommend_for(pd.Series(ratings), k=9), lists)
    assert_frame_equal(
        model.recommend_for_each([["00020"], ratings], k=9)[9:].iloc[:, 1:].reset_index(drop=True), lists, atol=1e-4
    )
    assert set(model.recommend_for({"00001": 0.5, "unknown": 5}).source) == {"popular"}


def test_a_series_is_ratings_or_ids_even_where_both_are_small_integers(clubs):
    rated = clubs.assign(rating=np.resize([5, 4, 1], len(clubs)))
    model, theirs = Recommender("neighbours", penalty=10).fit(rated), rated[rated.user_id == 1]
    expected = model.recommend(1).iloc[:, 1:]
    by_item = theirs.set_index("item_id").rating
    for basket in (by_item, by_item.rename_axis(None), pd.Series(by_item.to_dict())):
        assert_frame_equal(model.recommend_for(basket), expected)
    assert_frame_equal(model.recommend_for(theirs.item_id), model.recommend_for(theirs.item_id.tolist()))
    with pytest.raises(SettingError, match="no items for its index"):
        model.recommend_for(rated.rating[-7:])


def test_without_ratings_a_basket_maps_items_to_amounts_or_is_refused(clubs, fitted):
    model = Recommender("neighbours", penalty=10).fit(clubs.assign(quantity=1 + clubs.index % 3))
    assert model.recommend_for({1: 9, 11: 1, 21: 0}, k=5).item_id.lt(10).all()
    with pytest.raises(SettingError, match="fitted without ratings"):
        fitted("als").recommend_for({1: 5})


@pytest.mark.parametrize(
    ("basket", "message"),
    [
        ("green tea", "a search"),
        (["tea 1"], "is a name"),
        ({"00001": 80}, "off the model's scale"),
        ({"00001": "good"}, "needs numbers"),
    ],
)
def test_a_basket_that_is_none_is_refused(model, basket, message):
    with pytest.raises(RecsysError, match=message):
        model.recommend_for(basket)


def test_swapped_columns_are_refused(stars, write):
    stars = stars.assign(user_id=stars.user_id.map("u{}".format))
    swapped = stars.rename(columns={"user_id": "item_id", "item_id": "user_id"})
    rating_model, recommender = RatingModel(dim=1).fit(stars), Recommender("popular").fit(stars)
    for call in (rating_model.predict, rating_model.update, recommender.update, recommender.score):
        with pytest.raises(DataError, match="Swap the columns"):
            call(swapped)
    with pytest.raises(UnknownIdError, match="could only give the mean"):
        rating_model.predict(pd.DataFrame({"user_id": ["who"], "item_id": ["what"]}))


def test_a_trial_of_confidence_leaves_the_balance_alone(clubs, monkeypatch):
    tried, learn = [], ALS.learn
    monkeypatch.setattr(ALS, "learn", staticmethod(lambda *given: tried.append(given[1]) or learn(*given)))
    Recommender("als", dim=8).fit(clubs)
    assert tried[1]["confidence"] != tried[0]["confidence"] and tried[1]["balance"] == tried[0]["balance"] == 0.3
    tried.clear()
    Recommender("als", dim=8, confidence=9).fit(clubs)
    assert tried[0]["balance"] == 0


def test_a_misspelt_option_gets_the_choices(model, tmp_path):
    for ask in (
        model.iter_recommendations,
        lambda **options: model.write_recommendations(tmp_path / "a.csv", **options),
    ):
        with pytest.raises(SettingError, match=r"^Unknown option 'exlude'. Choose from: only, exclude,"):
            ask(exlude=[1])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_list_that_pandas_saved_with_its_index_is_not_read_by_its_row_numbers(fitted, tmp_path, suffix):
    def saved(name):
        frame, path = pd.DataFrame({name: [8, 9]}, [3, 4]), tmp_path / f"list{suffix}"
        (frame.to_csv if suffix == ".csv" else frame.to_excel)(path)
        return path

    model = fitted("popular")
    assert set(model.recommend("?", only=saved("item_id")).item_id) == {8, 9}
    assert set(range(120)) - set(model.forget(saved("会員番号")).recommend().user_id) == {8, 9}
    for ask in (model.forget, lambda path: model.recommend(exclude=path)):
        with pytest.raises(DataError, match="no column that is plainly"):
            ask(saved("which"))


def test_forget_takes_no_slip_for_an_id_even_where_unknown_ones_pass(fitted, clubs, write):
    slips = {
        "as its index": clubs.user_id.value_counts()[:2],
        "not a mask": [0, 1, 0, 0, 1],
        "not as a file": "gone.csv",
        "several users": "49,70",
        "is empty": write("", "empty.csv"),
        "a line of its own": write("49,70,99\n"),
    }
    for message, users in slips.items():
        with pytest.raises(RecsysError, match=message):
            fitted("popular").forget(users, unknown="ignore")


def test_a_table_of_one_column_is_a_basket_and_true_is_a_like(model):
    expected = model.recommend_for(["00001"], k=5).item_id
    assert model.recommend_for(STOCK[["item_id"]][1:2], k=5).item_id.equals(expected)
    assert model.recommend_for({"00001": True, "00011": False}, k=5).item_id.equals(expected)


def test_many_swapped_integers_are_refused_though_some_are_known_either_way(clubs):
    model = RatingModel(dim=1).fit(clubs.assign(rating=1 + clubs.index % 5))
    with pytest.raises(DataError, match="Swap the columns"):
        model.predict(clubs.set_axis(["item_id", "user_id"], axis=1))
