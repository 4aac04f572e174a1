"""Tables of items and users, as people have them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recsys_emb import DataError, Recommender, SettingError, UnknownIdError

TOPIC = np.arange(180) % 6
ENGLISH = np.array(["coffee", "garden", "camping", "baking", "music", "travel"])[TOPIC]
JAPANESE = np.array(["珈琲", "園芸", "野営", "製菓", "音楽", "旅行"])[TOPIC]
VECTORS = 2 * np.eye(200)[TOPIC] + np.random.default_rng(0).normal(scale=0.1, size=(180, 200))
KINDS = {
    "category": (pd.Categorical(ENGLISH), "values"),
    "code": (np.array([17, 3, 250, 18, 4, 9])[TOPIC], "values"),
    "bars": ([f"{word}|tag {item % 7}" for item, word in enumerate(ENGLISH)], "values"),
    "lists": ([[word, item % 7] for item, word in enumerate(ENGLISH)], "values"),
    "lists of codes": ([[topic, 10 + item % 7] for item, topic in enumerate(TOPIC)], "values"),
    "number": (10.0**TOPIC * (1 + np.arange(180) * 7 % 180 / 180), "number"),
    "date": (pd.to_datetime(TOPIC * 400 + np.arange(180) * 7 % 180, unit="D"), "number"),
    "title": ([f"The {word} book, volume {item}" for item, word in enumerate(ENGLISH)], "text"),
    "japanese": ([f"はじめての{word}入門 第{item}巻" for item, word in enumerate(JAPANESE)], "text"),
    "plot": ([f"Number {item} is on {word}. " + "It goes on. " * 9 for item, word in enumerate(ENGLISH)], "text"),
    "vector": (list(VECTORS), "vector"),
    "one-hot": (list(np.eye(6, dtype=int)[TOPIC]), "vector"),
}


def fitted(shop, **tables):
    return Recommender("two-tower", dim=16, epochs=6, learning_rate=0.05, loss="softmax").fit(shop.data, **tables)


def cold_lists(shop, items):
    return fitted(shop, items=items).recommend(k=5, only=shop.new_items)


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_column_places_cold_items_despite_gaps(shop, name):
    column, kind = KINDS[name]
    model = fitted(shop, items=shop.items[["item_id"]].assign(x=pd.Series(column).drop([7, 8, 9])))
    lists = model.recommend(k=5, only=shop.new_items)
    assert (lists.item_id % 6 == lists.user_id % 6).mean() > 0.85
    assert model.summary().to_dict()["tables"]["items"]["columns"][f"x ({kind})"] > 0


@pytest.mark.parametrize("name", ["code", "bars", "number", "date", "japanese", "vector"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_gives_what_its_dataframe_does(shop, tmp_path, name, suffix):
    frame = shop.items[["item_id"]].assign(x=pd.Series(KINDS[name][0]).drop(7))
    getattr(frame, f"to_{suffix}")(tmp_path / f"items.{suffix}", index=False)
    found, expected = (fitted(shop, items=each).item_vectors() for each in (tmp_path / f"items.{suffix}", frame))
    assert_frame_equal(found, expected, atol=1e-3)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y 12:00", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y", "%Y年%m月%d日"])
def test_dates_in_any_usual_form_keep_their_order(shop, write, form):
    dates = shop.items.assign(topic=pd.Series(KINDS["date"][0]).drop(7))
    assert_frame_equal(cold_lists(shop, write(dates.to_csv(index=False, date_format=form))), cold_lists(shop, dates))


@pytest.mark.parametrize("form", ["{:,.0f}円", "￥{:,.0f}", "${:,.2f}", "{:.0f} kg"])
def test_a_unit_does_not_hide_a_number(shop, form):
    prices = pd.Series(KINDS["number"][0] * 100).round().drop(7)
    with_unit, plain = (cold_lists(shop, shop.items.assign(topic=each)) for each in (prices.map(form.format), prices))
    assert_frame_equal(with_unit, plain)


@pytest.mark.parametrize("cells", [["01/02/2024", "03/04/2024"], ["1,200g", "2,500g"]])
def test_a_measure_with_two_readings_is_text_with_a_warning(shop, cells):
    with pytest.warns(UserWarning, match=f"column 'topic': cells such as '{cells[0]}' have no one sure reading"):
        model = fitted(shop, items=shop.items.assign(topic=cells * 90))
    assert list(model.summary().to_dict()["tables"]["items"]["columns"]) == ["topic (values)"]


def test_case_and_width_do_not_part_a_value(shop):
    items = shop.items.assign(topic=shop.items.topic.replace("coffee", "コーヒー"))
    retyped = items.topic.where(items.item_id < 150, items.topic.str.upper().replace("コーヒー", "ｺｰﾋｰ"))
    assert_frame_equal(cold_lists(shop, items.assign(topic=retyped)), cold_lists(shop, items))


def test_vectors_are_never_printed_since_that_takes_longer_than_the_fit(shop):
    printed = []
    with np.printoptions(formatter={"all": lambda number: printed.append(number) or ""}):
        fitted(shop, items=shop.items.assign(topic=list(VECTORS)))
    assert not printed


def test_a_vector_may_be_spread_over_numbered_columns(shop):
    spread = pd.DataFrame(VECTORS).add_prefix("plot_").rename_axis("item_id")
    assert_frame_equal(cold_lists(shop, spread), cold_lists(shop, shop.items.assign(topic=list(VECTORS))))


def test_the_id_is_found_wherever_it_is_and_row_order_does_not_matter(shop, write):
    items, expected = shop.items, cold_lists(shop, shop.items)
    forms = [
        items.sample(frac=1, random_state=0)[["topic", "item_id"]],
        items.set_index("item_id"),
        items.rename(columns={"item_id": "ID", "topic": "artist"}),
        items.astype(str).rename(columns={"item_id": "key"}),
        write(items.rename(columns={"item_id": "商品コード"}).to_csv(index=False, sep="\t"), "a.tsv", "cp932"),
        write(items.rename(columns={"item_id": "key"}).to_csv(index=False) + ",\n", "b.csv"),
    ]
    for form in forms:
        assert_frame_equal(cold_lists(shop, form), expected)


def test_the_row_numbers_that_pandas_writes_are_not_taken_for_ids(shop, write):
    items = shop.items.sample(frac=1, random_state=0, ignore_index=True).rename(columns={"item_id": "id"})
    assert_frame_equal(cold_lists(shop, write(items.to_csv())), cold_lists(shop, shop.items))


def test_a_wholly_blank_row_is_passed_over(shop):
    items = shop.items.astype(object).reindex([*shop.items.index, -1])
    assert_frame_equal(cold_lists(shop, items), cold_lists(shop, shop.items))


def test_an_unusual_header_never_becomes_an_item(write):
    data = pd.DataFrame({"user": [1, 1, 2], "item": ["A1", "A2", "A1"]})
    model = Recommender().fit(data, items=write("key,colour\nA1,red\nA2,red\nA3,red\n"))
    assert sorted(model.item_vectors().index) == ["A1", "A2", "A3"]
    with pytest.raises(DataError, match=r"line 1: 'key' could be a column's name or a new item.*'item_id'"):
        Recommender().fit(data, items=write("key,colour\nA1,red\npot,red\n"))


def test_the_summary_gives_the_share_matched_and_a_blank_row_adds_no_item(shop):
    items = shop.items[30:].assign(topic=lambda frame: frame.topic.mask(frame.item_id == 179))
    model = fitted(shop, items=items, users=shop.users)
    assert "Table of items: it has 120 of the 150 items in the data (80.0%), and 29 cold ones" in str(model.summary())
    assert model.summary().to_dict()["tables"]["users"]["matched_share"] == 1
    with pytest.raises(UnknownIdError):
        model.similar_items(179)


def test_a_text_id_among_integers_turns_them_to_text_with_a_warning(shop):
    items = pd.concat([shop.items, pd.DataFrame({"item_id": ["POST"], "topic": "music"})])
    with pytest.warns(UserWarning, match="has the ID 'POST', so all item IDs are now text"):
        model = fitted(shop, items=items)
    assert model.recommend(4, only=[4, 154, "POST"], repeats=True).item_id.pipe(set) == {"154", "4", "POST"}


@pytest.mark.parametrize("role", ["item", "user"])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,kind\n7,a\n8,b\n7,c\n", "line 4, column 'id': '7' is listed twice. Keep one row for each {role}"),
        ("id,kind\n007,a\n", "No ID in the {role}s table .such as ..007"),
        ("id,kind\n7,a\n,b\n", "line 3, column 'id': the cell is blank"),
        ("id\n7\n8\n", "nothing but IDs"),
        ("id,kind\n", "has no rows"),
        ("id,kind,kind\n7,a,b\n", "more than one column 'kind'"),
        ("id,plot\n7,[0.5 1.]\n8,[0.5]\n9,[1. 2.]\n", "Column 'plot': The vector of 8 has 1 numbers, but most have 2"),
        ("id,plot\n7,[0.5 inf]\n", "Column 'plot': The vector of 7 is not finite"),
        ("id,plot\n7,[0.5 ... 1.]\n", "Column 'plot': .*cut short.*Parquet"),
    ],
)
def test_a_table_that_cannot_be_used_is_an_error(shop, write, role, table, message):
    with pytest.raises(DataError, match=message.format(role=role)):
        fitted(shop, **{f"{role}s": write(table)})


def test_ids_that_are_one_as_text_are_duplicates(shop):
    with pytest.raises(DataError, match=r"row 1.*'7' is listed twice"):
        fitted(shop, items=pd.DataFrame({"item_id": [7, "7"], "kind": "a"}))


def test_other_methods_take_only_names_and_say_so(shop):
    model = Recommender("popular").fit(shop.data, items=shop.items.assign(name="x"))
    assert "but no features" in str(model.summary()) and model.recommend(0, only=shop.new_items).empty
    with pytest.raises(SettingError, match="'als' cannot use users="):
        Recommender("als").fit(shop.data, users=shop.users)


def test_from_the_command_line(shop, command, write):
    for name in ("data", "items", "users"):
        write(getattr(shop, name).to_csv(index=False), f"{name}.csv")
    write("\n".join(map(str, shop.new_items)), "new.txt")
    tables = "data.csv --items items.csv --users users.csv --effort quick"
    assert "Table of users: it has 300 of the 300" in command(f"fit {tables} -o a.model").err
    found = pd.read_csv(write(command("recommend a.model 2 302 -k 5 --only new.txt").out, "out.csv"))
    assert len(found) == 10 and set(found.item_id % 6) == {2} and set(found.source) == {"personal"}
    assert "beyond chance" in command(f"evaluate {tables}").out
    assert "also an input" in command(f"fit {tables} -o users.csv", status=2).err
