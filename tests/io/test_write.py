import csv
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from recsys_emb import SettingError
from recsys_emb.io.write import FORMATS, write_table

RESULTS = pd.DataFrame(
    {"user_id": [2**63 - 1, -1], "item_id": ["007", "-5"], "score": [-0.5, 1.0], "name": ["=1+1", "@抹茶"]}
)


def test_a_csv_file_escapes_formulas_but_never_numbers(tmp_path):
    write_table(RESULTS, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8").splitlines()[1:] == [
        f"{2**63 - 1},007,-0.5,'=1+1",
        "-1,-5,1.0,'@抹茶",
    ]
    write_table(RESULTS, tmp_path / "a.csv", raw=True)
    assert pd.read_csv(tmp_path / "a.csv", dtype={"item_id": str}).equals(RESULTS)


def test_the_other_formats_are_exact(tmp_path):
    for name in ("a.parquet", "a.jsonl", "a.xlsx"):
        write_table(RESULTS, tmp_path / name)
    assert pd.read_parquet(tmp_path / "a.parquet").equals(RESULTS)
    assert pd.read_json(tmp_path / "a.jsonl", lines=True, dtype=False).equals(RESULTS)
    sheet = pd.read_excel(tmp_path / "a.xlsx", engine="calamine", dtype=object)
    assert sheet.to_dict("list") == RESULTS.astype({"user_id": str}).to_dict("list")


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(SettingError, match=r"\.csv"):
        write_table(RESULTS, tmp_path / "a.doc")


def test_any_table_is_written_whole_and_its_header_stays_text(tmp_path):
    table = pd.DataFrame(
        {
            "=a": [0.5, None],
            "code": pd.array([10**16 + 1, None], "Int64"),
            "count": [3, 4],
            "day": pd.to_datetime(["2024-03-04", None]),
        }
    )
    for name in ("a.csv", "a.jsonl", "a.xlsx"):
        write_table(table, tmp_path / name)
    lines = (tmp_path / "a.csv").read_text("utf-8").splitlines()
    assert lines == ["'=a,code,count,day", f"0.5,{10**16 + 1},3,2024-03-04", ",,4,"]
    assert '"day":"2024-03-04T00:00:00' in (tmp_path / "a.jsonl").read_text("utf-8")
    sheet = pd.read_excel(tmp_path / "a.xlsx", engine="calamine", dtype=object).fillna("")
    assert sheet.to_numpy().tolist() == [[0.5, str(10**16 + 1), 3, "2024-03-04"], ["", "", 4, ""]]
    assert list(sheet) == list(table)


def test_a_table_too_wide_for_a_spreadsheet_is_refused(tmp_path):
    with pytest.raises(SettingError, match="16,384 columns"):
        write_table(pd.DataFrame([range(16_385)]), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("title", ["=1+1", "+A1", "-A1", "@A1", "\t=1", " =1", "＝1", "a\r=1+1", "a\n=1+1", 'a",=1'])
def test_no_cell_of_a_csv_file_starts_a_formula(tmp_path, title):
    write_table(pd.DataFrame({"name": [title], "score": -0.5}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file))[1:] == [[title if title[0] == "a" else "'" + title, "-0.5"]]


def test_a_spreadsheet_holds_any_text_as_it_is_or_refuses_it(tmp_path):
    titles = ["=1+1", "{=1}", "<r><t>a</t></r>", "_x000D_", "http://example.com", "a" * 32_767]
    write_table(pd.DataFrame({"name": titles}), tmp_path / "a.xlsx")
    assert pd.read_excel(tmp_path / "a.xlsx", engine="calamine")["name"].tolist() == titles
    with pytest.raises(SettingError, match="32,767 characters"):
        write_table(pd.DataFrame({"name": ["a" * 32_768]}), tmp_path / "a.xlsx")


def test_json_lines_keep_every_digit_and_hold_no_infinity(tmp_path):
    write_table(pd.DataFrame({"x": [0.1 + 0.2, 1.2345678901234567e-10, np.inf, np.nan]}), tmp_path / "a.jsonl")
    lines = (tmp_path / "a.jsonl").read_text("utf-8").splitlines()
    assert [json.loads(line)["x"] for line in lines] == [0.1 + 0.2, 1.2345678901234567e-10, None, None]


def test_json_lines_keep_the_type_of_each_id_and_the_name_of_each_column(tmp_path):
    write_table(pd.DataFrame({"id": [1, "007"], "ID": 2}), tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text("utf-8") == '{"id":1,"ID":2}\n{"id":"007","ID":2}\n'


def test_json_lines_hold_an_array_as_a_list_and_a_decimal_with_all_its_digits(tmp_path):
    write_table(pd.DataFrame({"vector": [np.array([0.5, 2])], "price": [Decimal("0.10")]}), tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text("utf-8") == '{"vector":[0.5,2.0],"price":"0.10"}\n'


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_full_disk_leaves_the_earlier_results_and_no_other_file(write, full_disk, suffix):
    path = write("earlier", "a" + suffix)
    with full_disk():
        write_table(pd.DataFrame({"score": np.random.default_rng(0).random(5000)}), path)
    assert path.read_text() == "earlier" and list(path.parent.iterdir()) == [path]
