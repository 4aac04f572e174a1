import codecs
import io
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import TimeSeriesSplit

from recsys_emb import CategoryEmbedder
from recsys_emb.tabular import training, unsupervised

PEOPLE = pd.DataFrame(
    {
        "県": ["東京都", "沖縄県", "北海道", None] * 10,
        "店": [101, 102, 103, 104, 105] * 8,
        "zip": ["0600000", "1000001"] * 20,
        "height": [150.5 + row for row in range(40)],
        "購入": ["yes", "no", "no", "no"] * 10,
    }
)


@pytest.fixture
def run(command, monkeypatch):
    """Runs `embed` in a folder that holds people.csv."""
    monkeypatch.setattr(training, "MAX_EPOCHS", 2)
    monkeypatch.setattr(unsupervised, "MAX_UNSUPERVISED_EPOCHS", 2)
    PEOPLE.to_csv("people.csv", index=False)
    return lambda line, status=0: command(f"embed {line}", status)


def table(result):
    return pd.read_csv(io.StringIO(result.out))


def test_it_writes_what_the_library_gives_and_names_the_integers_that_it_left(run):
    result = run("people.csv --target 購入 --seed 3 -o out.parquet")
    embedder = CategoryEmbedder(random_state=3).set_output(transform="pandas")
    expected = embedder.fit_transform(PEOPLE.drop(columns="購入"), PEOPLE["購入"])
    found = pd.read_parquet("out.parquet")
    assert list(found) == [*expected, "購入"] and found["購入"].tolist() == PEOPLE["購入"].tolist()
    assert_allclose(found[list(expected)].astype(float), expected, rtol=1e-6)
    assert "Left as numbers: '店'." in result.err and "as classes" in result.err


def test_named_columns_are_embedded_and_all_others_are_kept_as_they_were(run):
    found = pd.read_csv(io.StringIO(run("people.csv --columns 店、県 --dim 1").out), dtype={"zip": str})
    assert list(found) == ["県_0", "店_0", "zip", "height", "購入"]
    assert found.iloc[:, 2:].equals(PEOPLE.iloc[:, 2:])


def test_a_saved_embedder_is_applied_to_other_rows_in_any_order_of_columns(run):
    run("people.csv --target 購入 --columns 県,店 --save a.model -o out.csv")
    new = pd.DataFrame({"note": "=x", "height": [1.0, None], "zip": "0", "店": [101, 999], "県": ["京都府", "東京都"]})
    new.to_csv("new.csv", index=False, encoding="cp932")
    found = table(run("new.csv --model a.model"))
    expected = CategoryEmbedder.load("a.model").set_output(transform="pandas").transform(new).filter(like="_")
    assert_allclose(found[list(expected)], expected, rtol=1e-6)
    assert found.note.tolist() == ["'=x"] * 2


def test_rows_without_a_target_are_embedded_in_their_places(run):
    PEOPLE.assign(購入=PEOPLE["購入"].mask(PEOPLE.index % 5 == 1)).to_csv("some.csv", index=False)
    result = run("some.csv --target 購入")
    assert "no target: 8." in result.err
    assert table(result).height.equals(PEOPLE.height) and table(result).filter(like="_").notna().all(axis=None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "", "３"], [1, -1, -1, 3]),
        (['"1,234.5"', "2", "-", "1e3"], [1234.5, 2, -1, 1000]),
        (["1 234", "inf", "#DIV/0!", "-12\u202f000"], [1234, float("inf"), -1, -12000]),
        (["NA", "JP", "US", "JP"], None),
        (["007", "7", "8", "9"], None),
        ([str(10**17 + 1), "7", "8", "9"], None),
    ],
)
def test_a_column_is_numbers_only_if_nothing_is_lost_by_it(run, write, cells, expected):
    write("kind,x\n" + "".join(f"{kind},{cell}\n" for kind, cell in zip("abab", cells, strict=True)))
    found = table(run("data.csv --save a.model"))
    if expected:
        assert found.x.fillna(-1).tolist() == expected
    else:
        assert set(CategoryEmbedder.load("a.model").column_vectors("x").index) == set(cells)


@pytest.mark.filterwarnings("default")
def test_a_stray_word_among_numbers_is_a_gap_and_is_pointed_out(run, write):
    write("kind,x\n" + "".join(f"a,{row}\n" for row in range(60)) + "b,要問合せ\nb,?\n")
    assert "line 62" in (err := run("data.csv").err) and "要問合せ" in err and "Embedded: 'kind' in 2." in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("people.csv --target price", "--target names 'price'"),
        ("people.csv --columns town", "'town'"),
        ("people.csv --target 県 --columns 県", "is the target"),
        ("people.csv --target 購入 --target-type number", "finite numbers"),
        ("people.csv -o people.csv", "also an input"),
        ("people.csv --save people.csv", "also an input"),
        ("people.csv --save a.csv -o a.csv", "name of its own"),
        ("people.csv --model people.csv", "not a recsys_emb model"),
        ("people.csv --model a.model --dim 2", "applied as it is"),
        ("people.csv --seed -1", "seed"),
        ("bare.csv", "not a header"),
        ("empty.csv", "no rows"),
        ("twice.csv", "more than one column 'a'"),
    ],
)
def test_bad_input_gets_one_clear_line(run, write, line, message):
    write("a,1\nb,2\n", "bare.csv"), write("a,b\n", "empty.csv"), write("a,a\nx,y\n", "twice.csv")
    out, err = run(line, status=2)
    assert out == "" and message in err and err.count("\n") == 1


SALES = "受注日,顧客,商品,単価,金額,割引率,解約\n" + "".join(
    f'2024/9/{1 + row},{row % 7:05},{item},"\\1,280","{row + 1},800",{row % 2 * 5}%,{row % 2}\n'
    for row, item in enumerate(["ｶﾒﾗ", "カメラ", "緑茶", "緑茶"] * 5)
)


@pytest.mark.filterwarnings("always:.*row of totals")
def test_a_sales_file_from_japanese_excel_is_read_as_it_was_meant_and_written_for_excel(run):
    Path("sales.csv").write_bytes(f'{SALES}合計,,,,"226,000",,10\n'.encode("cp932"))
    result = run("sales.csv --target 解約 --excel --save a.model -o out.csv")
    assert "row of totals is left out" in result.err and Path("out.csv").read_bytes().startswith(codecs.BOM_UTF8)
    found = pd.read_csv("out.csv")
    assert len(found) == 20 and found.iloc[1][["単価", "金額", "割引率"]].tolist() == [1280, 2800, 5]
    assert list(found)[:3] == ["受注日", "受注日_weekday_0", "受注日_weekday_1"] and found.受注日[0] == "2024/9/1"
    assert len(CategoryEmbedder.load("a.model").column_vectors("商品")) == 2
    assert_allclose(table(run("sales.csv --model a.model")).iloc[:, 1:], found.iloc[:, 1:], atol=1e-6)


def test_the_decimal_mark_can_be_named(run):
    Path("a.csv").write_text('shop,amount\na,"1,800"\nb,"2,500"\n')
    assert "--decimal" in run("a.csv", 2).err
    assert [table(run(f"a.csv --decimal {mark}")).amount[0] for mark in ".,"] == [1800, 1.8]


def test_the_flags_for_a_target_give_what_the_library_does(run):
    rows = PEOPLE.assign(w=[1, 2] * 20, day=pd.date_range("2024-01-01", periods=40)[::-1].strftime("%Y/%m/%d"))
    rows.to_csv("rows.csv", index=False)
    rows[:9].to_csv("later.csv", index=False)
    flags = "--groups 店 --weight w --time day --cv 3 --class-weight yes=3 --validation later.csv"
    found = table(run(f"rows.csv --target 購入 {flags}"))
    splits = [(39 - train, 39 - test) for train, test in TimeSeriesSplit(3).split(rows)]
    embedder = CategoryEmbedder(cv=splits, class_weight={"yes": 3}, random_state=0).set_output(transform="pandas")
    X = rows.drop(columns=["購入", "店", "w"])
    expected = embedder.fit_transform(X, rows.購入, rows.w, rows.店, X_val=X[:9], y_val=rows.購入[:9]).drop(
        columns="day"
    )
    assert_allclose(found[list(expected)], expected, atol=1e-6)
    assert found.店.tolist() == rows.店.tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--groups 店", "Name one with --target"),
        ("--target 購入 --weight mass", "--weight names 'mass'"),
        ("--target 購入 --time 県", "a date or a number"),
        ("--target 購入 --class-weight yes", "NAME=VALUE"),
        ("--target 購入 --class-weight maybe=2", "none of the classes"),
        ("--text-model 県", "NAME=VALUE"),
        ("--excel -o a.parquet", "is for CSV"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(run, flags, message):
    assert message in run(f"people.csv {flags}", 2).err
