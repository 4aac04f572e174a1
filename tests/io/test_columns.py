"""Columns are found by their words and their cells, and none that may be feedback is passed over."""

import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, Recommender, read_interactions

RANDOM = np.random.default_rng(0)
USERS, ITEMS, STARS = RANDOM.integers(20, size=200), RANDOM.integers(30, size=200), RANDOM.integers(1, 6, 200)
EPOCHS = RANDOM.integers(1_700_000_000, 1_710_000_000, 200)
DATES = pd.to_datetime(EPOCHS, unit="s").strftime("%Y-%m-%d")
PLAYS = RANDOM.geometric(0.005, 200)
LOG = pd.DataFrame({"user_id": USERS, "item_id": ITEMS})
PAIR = {"user": "user_id", "item": "item_id"}


@pytest.fixture(params=["memory", "text"])
def summary_of(request, write):
    def summary_of(frame, **options):
        source = frame if request.param == "memory" else write(frame.to_csv(index=False))
        return read_interactions(source, **options).summary()

    return summary_of


@pytest.mark.parametrize(
    ("role", "name", "cells"),
    [
        *(("user", name, USERS) for name in ("household_id", "user_pseudo_id", "fkCustomerId", "顧客CD", "Email")),
        *(("item", name, ITEMS) for name in ("product_cd", "Lineitem sku", "parent_asin")),
        *(("rating", name, STARS) for name in ("EVENT_VALUE", "Feedback", "label:float", "my_rating")),
        ("rating", "liked", STARS > 2),
        ("weight", "Lineitem quantity", STARS),
        *(("time", name, EPOCHS) for name in ("transaction_timestamp", "sales_epoch", "when")),
        *(("time", name, DATES) for name in ("t_dat", "viewed_at", "来店日")),
        ("time", "sales_ymd", DATES.str.replace("-", "").astype(int)),
    ],
)
def test_a_column_is_found_by_its_words_or_its_cells(summary_of, role, name, cells):
    frame = LOG.drop(columns=f"{role}_id", errors="ignore").assign(**{name: cells})
    assert summary_of(frame).columns == PAIR | {role: name}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Feedback", "It came late"),
        ("label", [f"Records {item % 3}" for item in ITEMS]),
        ("rating", None),
        ("movie_rating", STARS[ITEMS]),
        ("stock_quantity", STARS),
        ("joined", DATES[USERS]),
        ("premiere_date", DATES[ITEMS]),
        ("ship_date", DATES),
        ("slip_no", EPOCHS),
        ("height", STARS[USERS]),
        ("runtime", STARS[ITEMS]),
        ("price", PLAYS / 10),
        ("sales_channel_id", STARS),
        ("counter", range(200)),
        ("Unnamed: 0", RANDOM.permutation(200)),
    ],
)
def test_a_column_of_something_else_is_listed_as_unused(summary_of, name, cells):
    summary = summary_of(LOG.assign(**{name: cells}))
    assert summary.columns == PAIR and summary.unused == [name] and f"Unused columns: {name}" in str(summary)


@pytest.mark.parametrize("cells", [STARS, PLAYS / 7, STARS > 2])
def test_numbers_that_describe_the_pair_are_asked_about(summary_of, cells):
    frame = LOG.assign(value=cells)
    with pytest.raises(DataError, match=r"'value' has a number for each pair.*rating='value'.*weight=.*rating=False"):
        summary_of(frame)
    assert summary_of(frame, rating="value").columns == PAIR | {"rating": "value"}
    assert summary_of(frame, rating=False).unused == summary_of(frame.assign(stars=STARS)).unused == ["value"]


@pytest.mark.parametrize(
    "words", [("like", "dislike"), ("True", "False"), ("YES", "no"), ("thumbs_up", "Thumbs down"), ("好き", "嫌い")]
)
@pytest.mark.parametrize("header", ["user,item,rating\n", "user,item,liked\n", ""])
def test_a_dislike_in_words_is_not_recommended(write, words, header):
    like, dislike = words
    rows = "".join(
        f"{user},tea,{like}\n{user},awful,{dislike}\n" + f"{user},great,{like}\n" * (user % 2) for user in range(20)
    )
    model = Recommender("popular").fit(write(f"{header}{rows}99,tea,{like}\n"))
    assert model.recommend(99, k=1).item_id.tolist() == ["great"]


def test_a_word_that_is_no_opinion_names_its_line(write):
    with pytest.raises(DataError, match=r"line 4.*'meh' is neither a like nor a dislike"):
        read_interactions(write("user,item,rating\n1,a,like\n1,b,dislike\n1,c,meh\n"))


def test_of_two_columns_of_users_a_blank_one_is_passed_over_and_a_sparse_one_is_asked_about(summary_of):
    frame = LOG.assign(user_pseudo_id=USERS + 0.125)
    assert summary_of(frame.assign(user_id=None)).columns["user"] == "user_pseudo_id"
    assert summary_of(frame).columns["user"] == "user_id"
    with pytest.raises(DataError, match=r"'user_id' and column 'user_pseudo_id' could each be the user"):
        summary_of(frame.assign(user_id=frame.user_id.where(USERS < 3)))


def test_of_two_columns_of_times_the_finer_is_taken_and_a_tie_is_asked_about(summary_of):
    assert summary_of(LOG.assign(sales_ymd=DATES, sales_epoch=EPOCHS)).columns["time"] == "sales_epoch"
    with pytest.raises(DataError, match=r"could each be the time. Choose with time="):
        summary_of(LOG.assign(start_date=DATES, end_date=DATES))


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ([STARS], {}, {"rating": 2}),
        ([STARS * 20], {}, {"rating": 2}),
        ([PLAYS], {}, {"weight": 2}),
        ([RANDOM.geometric(0.5, 200)], {}, {"weight": 2}),
        ([PLAYS], {"rating": 2}, {"rating": 2}),
        ([PLAYS], {"rating": False}, {}),
        ([EPOCHS], {}, {"time": 2}),
        ([PLAYS, DATES], {}, {"weight": 2, "time": 3}),
        ([STARS, range(200)], {}, {"rating": 2, "time": 3}),
        ([STARS, range(200)], {"rating": False}, {"time": 3}),
        ([[f"band {item}" for item in ITEMS], PLAYS], {}, {"weight": 3}),
        ([[f"band {item}" for item in ITEMS], PLAYS], {"rating": False}, {"weight": 3}),
        ([np.r_[999_999, STARS[1:]]], {}, {"rating": 2}),
    ],
)
def test_columns_with_no_header_go_by_their_cells(write, columns, options, expected):
    text = pd.DataFrame(dict(enumerate([USERS, ITEMS, *columns]))).to_csv(index=False, header=False)
    assert read_interactions(write(text), **options).summary().columns == {"user": 0, "item": 1} | expected


@pytest.mark.parametrize("options", [{}, {"rating": False}])
def test_counts_never_become_times_in_1970(write, options):
    path = write(LOG.assign(stars=STARS, plays=PLAYS).to_csv(index=False, header=False))
    with pytest.raises(DataError, match=r"column 3 could hold amounts.*weight=3"):
        read_interactions(path, **options)
    assert read_interactions(path, weight=3, **options).frame.weight.tolist() == PLAYS.tolist()


def test_the_summary_gives_the_ranges(summary_of):
    summary = summary_of(
        pd.DataFrame({"user": 1, "item": [1, 2], "rating": [0.5, 4], "date": ["2024-03-04", "2023-01-02"]})
    )
    assert "Rating range: 0.5 to 4\nTime range: 2023-01-02 00:00:00 to 2024-03-04 00:00:00" in str(summary)


@pytest.mark.parametrize(
    ("name", "cells", "is_used"),
    [
        *(
            (name, [f"Tea {item}" for item in ITEMS], True)
            for name in ("Description", "商品名", "Lineitem name", "title")
        ),
        ("name", [f"Person {user}" for user in USERS], False),
        ("title", [f"Review {row}" for row in range(200)], False),
        ("title", "Five stars", False),
    ],
)
def test_items_take_their_names_from_the_log(name, cells, is_used):
    lists = Recommender("popular").fit(LOG.assign(**{name: cells})).recommend(0)
    assert ("name" in lists) == is_used
    assert not is_used or lists.name.tolist() == [f"Tea {item}" for item in lists.item_id]


def test_a_table_of_items_overrules_the_logs_names_and_an_update_names_only_new_items():
    log = pd.DataFrame({"user": [1, 2, 3, 1], "item": [1, 1, 1, 2], "item_name": ["tea", "damaged", "tea", "pot"]})
    model = Recommender("popular").fit(log, items=pd.DataFrame({"item_id": [2], "movie_title:token_seq": "Pot"}))
    model.update(pd.DataFrame({"user": 4, "item": [2, 3], "item_name": ["other", "cup"]}))
    assert model.catalogue().name.to_dict() == {1: "tea", 2: "Pot", 3: "cup"}


def test_a_table_that_goes_by_another_column_of_the_log_names_it():
    log = pd.DataFrame({"user_id": USERS, "asin": ITEMS, "parent_asin": ITEMS // 2 * 2})
    items = pd.DataFrame({"title": "Tea", "parent_asin": [*range(0, 30, 2), 98]})
    with pytest.raises(DataError, match=r"goes by 'parent_asin'.*item="):
        Recommender("popular").fit(log, items=items)
    assert set(Recommender("popular").fit(log, item="parent_asin", items=items).catalogue().name) == {"Tea"}


@pytest.mark.parametrize(("values", "role"), [([1, 1, 2, 1], "weight"), ([4, 5, 4, 1], "rating")])
def test_a_japanese_word_for_both_units_and_scores_goes_by_its_cells(values, role):
    log = pd.DataFrame({"会員番号": [1, 1, 2, 2], "商品コード": list("abab"), "点数": values})
    assert read_interactions(log).summary().columns == {"user": "会員番号", "item": "商品コード", role: "点数"}


@pytest.mark.parametrize("form", ["2024-03-{:02}", "202403{:02}"])
def test_with_no_header_dates_that_come_first_are_not_the_users(write, form):
    path = write("".join(f"{form.format(1 + row % 9)},{30 + row % 7},{100 + row % 5}\n" for row in range(20)))
    with pytest.raises(DataError, match=r"column 0 holds dates.*user="):
        read_interactions(path)
    assert read_interactions(path, user=1, item=2).summary().columns == {"user": 1, "item": 2, "time": 0}


def test_with_no_header_a_key_with_deleted_rows_is_not_the_user(write):
    path = write(
        "".join(f"{500 + 3 * row},{row % 9},{row % 40},{1 + row % 5},{1700000000 + row}\n" for row in range(90))
    )
    with pytest.raises(DataError, match="just number the rows"):
        read_interactions(path)
    assert read_interactions(path, user=1, item=2).summary().columns == {"user": 1, "item": 2, "rating": 3, "time": 4}


def test_a_customer_id_beside_a_unique_one_is_asked_about():
    with pytest.raises(DataError, match="could each be the user"):
        read_interactions(pd.DataFrame({"customer_id": [1, 2], "customer_unique_id": [7, 7], "sku": "a"}))
