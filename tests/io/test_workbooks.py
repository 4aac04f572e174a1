import datetime
import re
import zipfile

import pandas as pd
import pytest
import xlsxwriter

from recsys_emb import DataError, Recommender, read_interactions

HEADER = ["user", "item"]


def contents(source, **options):
    return read_interactions(source, **options).frame.to_numpy(object).tolist()


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm:ss.000"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return tmp_path / "a.xlsx"

    return workbook


def rewritten(path, pattern, replacement):
    with zipfile.ZipFile(path) as archive:
        parts = {name: re.sub(pattern, replacement, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def test_every_sheet_of_the_table_is_read_and_no_other(workbook):
    path = workbook(
        Empty=[],
        Notes=[["About these data", "by Ann"]],
        March=[HEADER, [1, 2]],
        Items=[["item", "name"], [2, "Tea"]],
        April=[["Sales in April"], ["Item", "User", "note"], [4, 3, "late"]],
        More=[[5, 6], [7, 8]],
    )
    assert contents(path, rating=False) == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_an_error_names_its_sheet(workbook):
    with pytest.raises(DataError, match="sheet 'April', row 2, column 'rating'"):
        read_interactions(workbook(March=[[*HEADER, "rating"], [1, 2, 3]], April=[[*HEADER, "rating"], [1, 2, "x"]]))


def test_merged_cells_hold_their_value_in_every_row(tmp_path):
    frame = pd.DataFrame({"user": [1, 1, 1, 2, 2], "item": [*"abcab"], "rating": [5.0, 4, 3, 2, 1]})
    frame.set_index(HEADER).to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert contents(tmp_path / "a.xlsx") == frame.to_numpy(object).tolist()


@pytest.mark.parametrize("stored", [b"<v>0</v>", b"<v></v>", b"<v/>", b""])
@pytest.mark.parametrize("name", ["quantity", "rating"])
def test_a_formula_with_no_value_is_refused_where_its_column_is_used(workbook, stored, name):
    def saved(name):
        return rewritten(workbook(A=[[*HEADER, name], [1, 2, "=1+1"]]), rb"</f><v>0</v>", b"</f>" + stored)

    with pytest.raises(DataError, match=f"row 2, column '{name}': the formula has no stored value"):
        read_interactions(saved(name))
    assert contents(saved("total")) == contents(saved("extra")) == [[1, 2]]


def test_a_formula_with_its_value_is_read(workbook):
    path = workbook(A=[[*HEADER, "rating"], [1, 2, "=1+3"]])
    assert contents(rewritten(path, rb"</f><v>0", b"</f><v>4")) == [[1, 2, 4]]
    path = workbook(A=[[*HEADER, "rating"], [1, 2, "=1-1"]])
    assert contents(rewritten(path, rb' fullCalcOnLoad="1"', b"")) == [[1, 2, 0]]


def test_a_clock_with_a_fraction_of_a_second_or_a_blank_one_costs_no_other(workbook):
    day, clocks = datetime.date(2024, 3, 4), [datetime.time(8, 26, 1, 500_000), datetime.time(9), None]
    read = read_interactions(workbook(A=[[*HEADER, "date", "time"], *([1, 2, day, clock] for clock in clocks)]))
    assert read.frame.timestamp.dt.time.tolist() == [*clocks[:2], datetime.time()] and not read.summary().unused


def test_a_long_id_must_be_text(workbook):
    assert contents(workbook(A=[HEADER, [str(2**60 + 1), 10**15 - 1]])) == [[2**60 + 1, 10**15 - 1]]
    with pytest.raises(DataError, match=r"row 4, column 'user'.*too large to be exact"):
        read_interactions(workbook(A=[[], HEADER, [], [1234567890123450, 1]]))


def test_baskets_on_several_sheets(workbook):
    path = workbook(A=[["tea"], ["tea", "pot", "cup"]], B=[["pot", "cup"]])
    assert contents(path, layout="baskets") == [[0, "tea"], [1, "tea"], [1, "pot"], [1, "cup"], [2, "pot"], [2, "cup"]]


def test_sheets_of_a_log_may_differ_in_their_notes(workbook):
    path = workbook(
        March=[[*HEADER, "備考"], [1, 2, "x"]],
        Items=[["item", "name"], [2, "Tea"]],
        April=[[*HEADER, "メモ"], [3, 4, "y"]],
    )
    assert contents(path) == [[1, 2], [3, 4]]
    assert "Sheets: March, April\nUnused sheets: Items" in str(read_interactions(path).summary())


def test_a_column_renamed_on_one_sheet_costs_no_rows_in_silence(workbook):
    path = workbook(March=[[*HEADER, "数量"], [1, 2, 1]], April=[[*HEADER, "個数"], [3, 4, 2]])
    with pytest.raises(DataError, match=r"sheet 'April' has the columns .*'個数', but sheet 'March'"):
        read_interactions(path)


def test_one_workbook_gives_the_log_and_the_table_of_items(workbook):
    path = workbook(
        Members=[["会員番号", "名前"], [1, "Ann"]],
        Items=[["商品コード", "商品名"], [7, "Tea"], [8, "Pot"]],
        Sales=[["会員番号", "商品コード"], [1, 7], [2, 7], [2, 8]],
    )
    assert contents(path) == [[1, 7], [2, 7], [2, 8]]
    assert Recommender("popular").fit(path, items=path).recommend(1)["name"].tolist() == ["Pot"]
