"""An update's file is read as the fit's was, however little it shows of itself."""

import pandas as pd
import pytest

from recsys_emb import Recommender, RecsysError, read_interactions

HEADER = "when,who,note,what,howmany,rating\n"
FIRST = HEADER + "25/03/2024,1,x,007,2,5\n26/03/2024,2,x,8,1,1\n"
COLUMNS = {"user": "who", "item": "what", "weight": "howmany", "time": "when", "rating": False}


@pytest.fixture
def model(write, reloaded):
    return reloaded(Recommender("popular").fit(write(FIRST), **COLUMNS))


def last_row(model):
    log = model._model.dataset.events
    user, item = (
        model._model.users.inverse_transform(log.users)[-1],
        model._model.items.inverse_transform(log.items)[-1],
    )
    return user, item, None if log.amounts is None else log.amounts[-1], str(pd.Timestamp(log.times[-1], unit="us"))


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        (HEADER + "02/04/2024,3,x,8,6,bad\n", {}),
        ("WHAT;Who;how many;When\r\n8;3;6;2024-04-02\r\n", {}),
        ("user_id,item_id,quantity,timestamp,stars\n3,8,6,1712016000,bad\n", {}),
        ("顧客ID,商品ID,数量,購入日\n3,8,6,2024年4月2日\n", {}),
        ("02/04/2024,3,x,8,6,1\n", {}),
        ("buyer,what,howmany,when\n3,8,6,04/02/2024\n", {"user": "buyer", "time_format": "%m/%d/%Y"}),
    ],
)
def test_the_columns_and_the_order_of_dates_are_those_of_the_fit(model, write, text, keywords):
    assert last_row(model.update(write(text), **keywords)) == (3, "8", 6, "2024-04-02 00:00:00")


def test_interactions_that_are_read_already(model, write):
    model.update(read_interactions(write("user,item,rating,plays,date\n3,8,1,6,2024-04-02\n")))
    assert last_row(model) == (3, "8", 6, "2024-04-02 00:00:00")
    assert model.summary().to_dict()["liked"] is None


@pytest.mark.parametrize(
    ("first", "keywords", "later", "time"),
    [
        ("03/25/2024", {}, "02/04/2024", "2024-02-04 00:00:00"),
        ("01|02|2024", {"time_format": "%d|%m|%Y"}, "02|04|2024", "2024-04-02 00:00:00"),
        ("01|02|2024", {"time_format": "%d|%m|%Y"}, "2024-04-02", "2024-04-02 00:00:00"),
        ("5", {}, "43200", "1970-01-01 12:00:00"),
        ("1700000000", {}, "45384", "2024-04-02 00:00:00"),
    ],
)
def test_the_style_of_times_is_remembered(write, first, keywords, later, time):
    model = Recommender("popular").fit(write(f"user,item,time\n1,2,{first}\n"), **keywords)
    assert last_row(model.update(write(f"user,item,time\n1,2,{later}\n")))[3] == time


def test_a_separator_an_encoding_and_positions_are_remembered(write):
    keywords = {"sep": "~", "encoding": "euc-jp", "time": 0, "item": 1, "user": 2}
    model = Recommender("popular").fit(write("2024-01-01~茶~1\n", encoding="euc-jp"), **keywords)
    model.update(write("2024-01-02~湯のみ~2\n", encoding="euc-jp"))
    assert last_row(model) == (2, "湯のみ", None, "2024-01-02 00:00:00")


def test_rows_without_times_get_the_latest_and_count_once(model, write):
    untimed = write("who,what,howmany\n3,8,6\n")
    assert "no time, so the model's latest: 1" in str(model.update(untimed).summary())
    assert last_row(model.update(untimed, time=False)) == (3, "8", 6, "2024-03-26 00:00:00")
    assert model.summary().to_dict()["rows_added"] == 1


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        ("who,what,when\n3,8,2024-04-02\n", {}, r"fitted with weights \('howmany'\).*weight="),
        ("buyer,what,howmany,when\n3,8,6,2024-04-02\n", {}, r"lacks the users' column \('who'\).*user="),
        ("who,what,howmany,booked\n3,8,6,2024-04-02\n", {}, r"lacks the times' column.*'booked' holds times"),
        ("3,8,6\n", {}, "lacks the items' column"),
        (FIRST, {"rating": "rating"}, "fitted without ratings"),
        (FIRST, {"colour": 1}, "Unknown keyword 'colour'"),
        (HEADER, {}, "no rows"),
        (FIRST + "27/03/2024,3,x,8,inf,1\n", {}, "line 4.*not a finite number"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(model, write, text, keywords, message):
    with pytest.raises(RecsysError, match=message):
        model.update(write(text), **keywords)


def test_a_column_that_the_fit_passed_over_does_not_stand_in_for_a_missing_one(write):
    model = Recommender("popular").fit(write("user,sku,title\n1,2,Tea\n"), item="title")
    with pytest.raises(RecsysError, match="lacks the items' column"):
        model.update(write("user,sku\n1,2\n"))


def test_an_order_of_dates_that_the_fit_did_not_settle_is_not_guessed(write):
    model = Recommender("popular").fit(write("user,item,time\n1,2,4 Mar 2024\n"))
    with pytest.raises(RecsysError, match="day first or month first"):
        model.update(write("user,item,time\n1,2,02/04/2024\n"))


@pytest.mark.parametrize(("first", "later"), [("7", "7.0"), ("7.0", "7")])
def test_ids_that_pandas_saved_as_floats_are_the_same_people(write, first, later):
    model = Recommender("popular").fit(write(f"user,item\n{first},a\n"))
    model.update(write(f"user,item\n{later},b\n,c\n"))
    assert model.summary().to_dict()["users"] == 1 and model.recommend().empty
    assert model.forget(write(f"user\n{later}\n")).summary().to_dict()["users"] == 0
