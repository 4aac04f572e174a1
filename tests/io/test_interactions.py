import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, RecsysError, read_interactions

CLEAN = "user,item,rating,timestamp\n1,007,4.5,1700000000\n2,42,3,1700000060\n2,007,1,1700000120\n"
BODY = CLEAN.split("\n", 1)[1]
EXPECTED = {
    "user_id": [1, 2, 2],
    "item_id": ["007", "42", "007"],
    "rating": [4.5, 3.0, 1.0],
    "timestamp": list(pd.to_datetime([1700000000, 1700000060, 1700000120], unit="s")),
}
SAVED_FORMS = {
    "clean": CLEAN,
    "no header": BODY,
    "no last line end": CLEAN.strip(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons, decimal commas and no header": BODY.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": BODY.replace(",", "   ").replace("\n", " \n "),
    "double colons": BODY.replace(",", "::"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "title": "Ratings, exported today\n\n" + CLEAN,
    "padded title": "Ratings,,,\nExported,2024-01-01,,\n,,,\n" + CLEAN,
    "title and no header": "Ratings\n" + BODY,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n,\n"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators and no header": BODY.replace("\n", ",\n"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "a quoted line break": "note," + CLEAN.strip().replace("\n", '\n"a,\nb",'),
    "other names": " Customer ID ,STOCK_CODE,Stars,Date\n" + BODY,
    "names with notes": "user_id:token,item (code),Rating (1-5),日時【UTC】\n" + BODY,
    "names in two languages": CLEAN.replace("\n", "\n顧客ID,商品ID,評価,日時\n", 1),
    "two files joined": "\ufeff" + CLEAN.replace("\n2,42", "\n\ufeffuser,item,rating,timestamp\n2,42"),
    "a hint for excel": "sep=;\n" + CLEAN.replace(",", ";"),
    "a long preamble": "Some setting,on\n" * 15 + CLEAN,
    "a title with a comma and no header": "# Ratings, as of today\n" + BODY,
    "many empty lines": "\n" * 70_000 + CLEAN,
    "carriage returns": CLEAN.replace("\n", "\r"),
    "an end-of-file mark": CLEAN + "\x1a",
    "some trailing separators and no header": BODY.replace("\n", ", \n", 2),
    "a last column with no name": CLEAN.replace("\n", ",x\n").replace(",x", ",", 1),
    "spaces and decimal commas": BODY.replace(",", " ").replace(".", ",").replace(" 3 ", " 3,0 "),
    "commas and tabs": BODY.replace(",", ",\t"),
    "spaces around quotes": CLEAN.replace(",007,", ',  "007"  ,'),
    "a very long cell": "note," + CLEAN.strip().replace("\n", "\n" + "x" * 200_000 + ","),
    "tabs and titles that start with a quote": CLEAN.replace(",", "\t").replace("\n", '\t"Great" tea\n'),
    "quotes escaped by backslashes": "note," + CLEAN.strip().replace("\n", '\n"a \\"b\\", c\\\\",'),
    "a backslash that ends a quoted cell": "path," + CLEAN.strip().replace("\n", '\n"C:\\",'),
    "japanese names": "ユーザーＩＤ,商品ID,評価,購入日\n" + BODY,
}


def contents(source, **options):
    return read_interactions(source, **options).frame.to_dict("list")


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(write, form):
    interactions = read_interactions(write(SAVED_FORMS[form]))
    assert interactions.frame.to_dict("list") == EXPECTED
    assert interactions.summary().rows_read == 3


@pytest.mark.parametrize(
    ("encoding", "item"),
    [
        *((encoding, "抹茶ラテ") for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp932", "euc-jp")),
        *(("cp932", "ｱｲｽｺｰﾋｰ"), ("cp932", "髙橋のコーヒー①"), ("cp1252", "café €"), ("cp1252", "Müller")),
    ],
)
def test_encodings(write, encoding, item):
    assert contents(write(f"user,item\n1,{item}\n", encoding=encoding)) == {"user_id": [1], "item_id": [item]}


@pytest.mark.parametrize("items", [["Québec", "Zürich", "Gânö"], ["Le prénom", "Ri¢hie Ri¢h"], ["Tië Gânö-Vaçgânô"]])
def test_utf_8_whose_bytes_are_shift_jis_too_is_read_as_utf_8(write, items):
    read = read_interactions(write("user,item\n" + "".join(f"1,{item}\n" for item in items) * 20))
    assert read.frame.item_id.tolist() == items * 20 and read.summary().guessed_encoding is None


def test_a_few_japanese_ids_among_many_plain_rows_are_read_and_the_guess_is_stated(write):
    rows = "user,item\n" + "1,green tea\n" * 999 + "2,Ａ１２\n" + "1,green tea\n" * 999
    read = read_interactions(write(rows, encoding="cp932"))
    assert read.frame.item_id[999] == "Ａ１２" and "Shift-JIS, by a guess" in repr(read.summary())
    assert "guess" not in repr(read_interactions(write(rows)).summary())


@pytest.mark.parametrize(
    ("encoding", "items"),
    [
        ("gb18030", ["绿茶", "苹果手机", "笔记本电脑", "运动鞋", "洗衣液"]),
        ("big5", ["綠茶", "蘋果手機", "筆記型電腦", "運動鞋", "洗衣精"]),
        ("cp949", ["녹차", "사과주스", "노트북", "운동화", "세탁세제"]),
        ("cp1251", ["Чайник", "Молоко", "Хлеб белый", "Ноутбук", "Кофе"]),
    ],
)
def test_another_language_is_refused_until_its_encoding_is_named(write, encoding, items):
    path = write("user,item\n" + "".join(f"{user},{item}\n" for user in range(20) for item in items), encoding=encoding)
    with pytest.raises(DataError, match=r"line 2: it is not valid utf-8.*encoding="):
        read_interactions(path)
    assert contents(path, encoding=encoding)["item_id"] == items * 20


@pytest.mark.parametrize("items", [["抹茶", "緑茶", "紅茶"], ["Café", "Müller", "Crème brûlée"]])
def test_a_character_that_is_cut_off_does_not_turn_the_file_to_another_encoding(write, items):
    rows = "".join(f"{user},{item}\n" for user in range(40) for item in items)
    with pytest.raises(DataError, match=r"line 122: it is not valid utf-8.*cut off"):
        read_interactions(write(f"user,item\n{rows}9,{items[0]}".encode()[:-1] + b"\n"))


@pytest.mark.parametrize("items", [["ｱｲｽｺｰﾋｰ", "ﾎﾟﾃﾄﾁｯﾌﾟｽ", "ﾏｯﾁｬﾗﾃ"], ["髙橋のコーヒー①", "㈱鈴木", "抹茶"]])
def test_a_file_of_little_but_shift_jis_is_not_taken_for_nonsense(write, items):
    rows = "".join(f"1,{item}\n" for item in items * 50)
    assert contents(write(f"顧客,商品\n{rows}", encoding="cp932"))["item_id"] == items * 50


def test_the_separator_and_encoding_can_be_given(write):
    path = write("1<>抹茶\n", encoding="euc-jp")
    assert contents(path, sep="<>", encoding="euc-jp") == {"user_id": [1], "item_id": ["抹茶"]}


@pytest.mark.parametrize(
    "odd", ["007", "NA", "null", "#1", "1e5", "'b'", "１２", "+1", "-0", "1.50", "0x1F", str(2**63)]
)
def test_ids_stay_exact(write, odd):
    assert contents(write(f"user,item\n{2**63 - 1},5\n-3,{odd}\n")) == {
        "user_id": [2**63 - 1, -3],
        "item_id": ["5", odd],
    }


def test_a_frames_floats_are_integers_and_its_text_stays_text():
    frame = pd.DataFrame({"user": [17850.0, np.nan], "item": ["1", "2"]}, index=[9, 9])
    before = frame.copy()
    assert contents(frame) == {"user_id": [17850], "item_id": ["1"]}
    assert read_interactions(frame).frame.user_id.dtype == np.int64 and frame.equals(before)


def test_columns_by_name_by_position_and_ignored(write):
    path = write("who,what,score,n\n1,2,3,4\n")
    assert contents(path, user="who", item=1, rating=False, weight="N") == {
        "user_id": [1],
        "item_id": [2],
        "weight": [4],
    }
    assert contents(write("a,b\n1,2\n"), user=1, item=0) == {"user_id": [2], "item_id": [1]}


def test_no_row_of_a_headerless_file_is_taken_for_a_header(write):
    assert contents(write("ann,tea\nbob,book\ncy,pot\n"))["user_id"] == ["ann", "bob", "cy"]
    assert contents(write("ann,85123A\nbob,71053\n"))["user_id"] == ["ann", "bob"]
    assert contents(write("ann,tea,5\ncustomer,game,3\ncy,pot,2\n"))["user_id"] == ["ann", "customer", "cy"]
    assert read_interactions(write("u1,\nu2,a\nu3,b\n")).summary().dropped == {"blank item": 1}


@pytest.mark.parametrize("item", ["a;b", "a|b", "a::b", "a b"])
def test_another_separator_inside_the_items_does_not_split_them(write, item):
    assert contents(write(f"1,{item}\n2,{item}\n")) == {"user_id": [1, 2], "item_id": [item, item]}


def test_header_settles_what_the_first_row_is(write):
    with pytest.raises(DataError, match="header=False"):
        read_interactions(write("NA,null\n2,3\n"))
    assert contents(write("NA,null\n2,3\n"), header=False) == {"user_id": ["NA", "2"], "item_id": ["null", "3"]}
    assert contents(write("who,what\nann,tea\n"), header=True, user=0, item=1)["user_id"] == ["ann"]


def test_a_first_row_that_may_be_a_header_gets_a_warning_that_says_what_settles_it(write):
    path = write("who,what\n" + "ann,tea\n" * 60)
    with pytest.warns(UserWarning, match="'who' and 'what' occur nowhere else"):
        read_interactions(path)
    assert set(contents(path, user="who", item="what")["user_id"]) == {"ann"}


def test_every_dropped_row_is_counted_once(write):
    rows = "1,a,5,2,1\n,,5,2,1\n1, ,5,2,1\n1,a,,2,1\n1,a,5,,1\n1,a,5,0,1\n1,a,5,-2,1\n1,a,5,2,\n"
    summary = read_interactions(write("user,item,rating,quantity,time\n" + rows)).summary().to_dict()
    assert summary["dropped"] == {"blank user": 1, "blank item": 1, "weight of zero or less": 2}
    assert summary["gaps"] == {"blank rating": 1, "blank weight": 1, "blank or unreadable time": 1}
    assert (summary["rows_read"], summary["rows_kept"]) == (8, 4)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1709510400000"], "2024-03-04"),
        (["20240304"], "2024-03-04"),
        (["45355.5"], "2024-03-04 12:00"),
        (["2024-03-04T09:00:00+09:00", "2024-03-05"], "2024-03-04"),
        (["2024/3/4 8:26"], "2024-03-04 08:26"),
        (["2024年3月4日"], "2024-03-04"),
        (["２０２４年３月４日 8時26分"], "2024-03-04 08:26"),
        (["04.03.2024", "13.03.2024"], "2024-03-04"),
        (["3/4/2024 8:26 PM", "3/13/2024"], "2024-03-04 20:26"),
        (["Mar 4, 2024"], "2024-03-04"),
        (["20240304082600"], "2024-03-04 08:26"),
        (["202403040826"], "2024-03-04 08:26"),
        (["1709510400", "1709510400000"], "2024-03-04"),
        (["1.7095104E+12"], "2024-03-04"),
        (["2024/03/04(月) 17:26 JST"], "2024-03-04 08:26"),
        (["令和6年3月4日 午後0:26"], "2024-03-04 12:26"),
        (["2024/3/4 8:26 PM"], "2024-03-04 20:26"),
        (["04/03/2024 08:26:00.5 -03:30", "13/03/2024"], "2024-03-04 11:56:00.5"),
        (["Mon, 04 Mar 2024 08:26:00 GMT"], "2024-03-04 08:26"),
    ],
)
def test_times(cells, expected):
    assert contents(pd.DataFrame({"user": 1, "item": 1, "time": cells}))["timestamp"][0] == pd.Timestamp(expected)


@pytest.mark.parametrize("text", ["顧客,商品,日付,時刻\n1,2,2024/3/4,8:26\n", "1 2 5 2024-03-04 08:26:00\n"])
def test_a_time_of_day_in_the_next_column_joins_its_date(write, text):
    assert contents(write(text))["timestamp"] == [pd.Timestamp("2024-03-04 08:26")]


def test_a_return_may_have_any_minus_sign(write):
    read = read_interactions(write('user,item,数量\n1,a,２\n1,a,−1\n1,a,▲1\n1,a,(1)\n1,a,1-\n1,a,"(1,200.5)"\n'))
    assert read.frame.weight.tolist() == [2] and read.summary().dropped == {"weight of zero or less": 5}


def test_an_ambiguous_date_is_settled_by_its_format(write):
    path = write("user,item,date\n1,1,04/03/2024\n")
    with pytest.raises(DataError, match=r"line 2.*day first or month first.*time_format"):
        read_interactions(path)
    assert contents(path, time_format="%d/%m/%Y")["timestamp"] == [pd.Timestamp("2024-03-04")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [(["1,234", "2,5"], [1.234, 2.5]), (["1,234", "2.5"], [1234, 2.5]), (["1 234", "2\xa0000,5"], [1234, 2000.5])],
)
def test_the_column_settles_what_a_comma_means(cells, expected):
    assert contents(pd.DataFrame({"user": 1, "item": 1, "weight": cells}))["weight"] == expected


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("user,item\n", {}, "no rows"),
        ("user,item\n,1\n", {}, "no usable rows.*blank user: 1"),
        ("a,b\n1,2\n", {}, "usual name for the user.*user=.*'a', 'b'"),
        ("1\n2\n", {}, "one column.*sep="),
        ("user_id,customer_id,item\n1,2,3\n", {}, "'user_id' and column 'customer_id' could each be the user"),
        ("user,customer_id,item\n1,2,3\n", {}, "could each be the user.*user="),
        ("who,what\nu1,i1\nu2,i2\nu3,i1\n", {}, "usual name for the user.*'who', 'what'"),
        ("".join(f"{row},7,8,5\n" for row in range(60)), {}, "just number the rows.*user=.*item="),
        ('"who","what"\n"1",7,8\n"2",7,9\n', {}, "line 2: expected 2 cells but found 3"),
        ("user,item,rating\n1,2,\n", {"rating": 2}, "holds no ratings.*rating=False"),
        ("user,item,rating\n1,2,1e300\n", {}, "line 2.*past the limit"),
        ("user,item,date\n1,2,30/02/2024 10:00+09:00\n", {}, "line 2.*is not a time"),
        (CLEAN.encode("utf-16-le"), {}, "utf-16-le.*encoding="),
        ('user,item\n1,"a\nb"\n3,"4"x\n', {}, "line 4: a quote is not closed, or has text after it"),
        ("1,2\n1,2,3\n1,3,4\n", {}, "line 1: expected 3 cells but found 2"),
        (CLEAN, {"header": "yes"}, "True or False"),
        (CLEAN, {"user": "who"}, "no column 'who'.*'user', 'item'"),
        (CLEAN, {"user": 9}, "no column 9"),
        (CLEAN, {"user": 0, "item": "user"}, "both the user and the item"),
        (CLEAN, {"encoding": "klingon"}, "encoding="),
        ('Title\n\nuser,item,rating\n1,"a\nb",4\n\n1,2,good\n', {}, "line 7, column 'rating': 'good'"),
        ("user,item,rating\n1,2,inf\n", {}, "line 2.*not a finite number"),
        ("1,2,red\n1,3,blue\n", {}, "line 1, column 2.*rating=False"),
        ('user,item,plays\n1,2,"1,234"\n', {}, "line 2.*decimal mark or a thousands"),
        ("user;item;plays\n1;2;5\n1;3;1.234\n", {}, "line 3.*decimal mark or a thousands"),
        ("user,item,date\n1,2,2024-03-04\n1,2,soon\n", {}, "line 3.*'soon' is not a time"),
        (CLEAN + "3,4\n", {}, "line 5: expected 4 cells but found 2"),
        (CLEAN + "3,4,5,6,7\n", {}, "line 5: expected 4 cells but found 5"),
        ('user,item\n1,2\n3,"4\n5,6\n', {}, "line 3: a quote is not closed"),
    ],
)
def test_bad_input_names_its_cause(write, text, options, message):
    with pytest.raises(RecsysError, match=message):
        read_interactions(write(text), **options)


@pytest.mark.parametrize("bad_row", ["1,2,3", "1", '1,"2'])
def test_a_malformed_row_far_into_a_file_is_not_lost(write, bad_row):
    with pytest.raises(DataError, match="line 50002"):
        read_interactions(write("user,item\n" + "1,2\n" * 50_000 + bad_row + "\n1,2\n"))


def test_a_large_file_whose_quoted_cells_look_like_rows(write):
    text = "user,item,review\n" + ('1,2,"' + "a,b,c\n" * 60 + '"\n') * 100_000
    assert len(read_interactions(write(text))) == 100_000
    with pytest.raises(DataError, match="line 6100002: a quote is not closed"):
        read_interactions(write(text + '1,2,"x\n3,4,y\n'))


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv") as caught:
        read_interactions(tmp_path / "absent.csv")
    assert isinstance(caught.value, RecsysError)


@pytest.mark.parametrize(
    ("name", "rows", "columns", "text_items"),
    [
        ("movielens-small/ratings.csv", 100_836, 4, False),
        ("movietweetings/ratings.dat", 100_000, 4, True),
        ("filmtrust/ratings.txt", 35_497, 3, False),
    ],
)
def test_real_files_need_no_options(real_data, name, rows, columns, text_items):
    frame = read_interactions(real_data / name).frame
    assert frame.shape == (rows, columns) and list(frame) == list(EXPECTED)[:columns]
    assert (frame.item_id.dtype != np.int64) == text_items


def test_online_retail(real_data):
    path = real_data / "online-retail/transactions.csv.gz"
    read = read_interactions(path)
    assert read.frame.user_id[0] == 17850 and read.item_names["85123A"] == "WHITE HANGING HEART T-LIGHT HOLDER"
    lines = pd.read_csv(path, usecols=["CustomerID", "StockCode", "Quantity"], dtype={"StockCode": str})
    assert read.summary().dropped == {"weight of zero or less": sum(lines.Quantity <= 0)}
    lines = lines[lines.Quantity > 0]
    assert read.frame.item_id.tolist() == lines.StockCode.tolist()
    assert read.summary().anonymous == read.frame.user_id.isna().sum() == lines.CustomerID.isna().sum() > 130_000
