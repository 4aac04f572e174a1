import bz2
import gzip
import json
import lzma
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

from recsys_emb import DataError, Recommender, evaluate, ranking_metrics, read_interactions
from recsys_emb.features.cells import as_values
from recsys_emb.io import frames

UUID = "550E8400-E29B-41D4-A716-446655440000"
TIMES = pd.to_datetime(["2024-03-04 08:26", "2024-03-05 00:00"])
CLEAN = pd.DataFrame({"user": [1, 2], "item": ["007", "42"], "rating": [4.5, 3], "timestamp": TIMES})


def contents(source, **options):
    return read_interactions(source, **options).frame.to_numpy(object).tolist()


def test_every_format_gives_the_clean_rows(write, tmp_path):
    CLEAN.set_axis([7, 3]).to_parquet(tmp_path / "a.parquet")
    CLEAN.astype(str).to_parquet(tmp_path / "all text.parquet")
    CLEAN.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    CLEAN.to_excel(tmp_path / "no header.xlsx", index=False, header=False, startcol=1)
    lines = CLEAN.to_json(orient="records", lines=True, date_format="iso")
    write(lines, "a.jsonl"), write(lines.replace("\n", "\r\n\r\n"), "windows.JSONL", "utf-16")
    write(gzip.compress(lines.encode()), "a.jsonl.gz")
    for suffix, packing in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        write(packing.compress(CLEAN.to_csv().encode()), f"a[1]::b.csv.{suffix}")
    unnamed = CLEAN.set_axis(range(4), axis=1)
    frames = CLEAN, unnamed, unnamed.rename_axis("date"), CLEAN.set_index(["user", "item"])
    for source in (*frames, pl.from_pandas(CLEAN), pa.table(CLEAN), *tmp_path.iterdir()):
        assert contents(source) == CLEAN.to_numpy(object).tolist(), source


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["user,item\n1,2\n"], daemon=True).start()
    assert contents(pipe) == [[1, 2]]


@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.csr_matrix, scipy.sparse.lil_array])
def test_a_sparse_matrix_is_a_file_with_no_header(kind):
    matrix = kind(scipy.sparse.coo_array(([1, 4, 0, 2], ([0, 0, 1, 3], [7, 7, 1, 2])), (4, 9)))
    stored, read = matrix.nnz, read_interactions(matrix, weight=2).frame
    assert contents(matrix) == [[0, 7, 5], [3, 2, 2]] and matrix.nnz == stored
    assert read.dtypes.to_dict() == {"user_id": np.int64, "item_id": np.int64, "weight": np.float64}


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_other_tables_serve_wherever_a_dataframe_does(clubs, convert):
    def results(table):
        names = table(pd.DataFrame({"item_id": range(40), "name": list("abcd") * 10}))
        model = Recommender("popular").fit(table(clubs), items=names).update(table(clubs[:5]))
        model.forget(table(pd.DataFrame({"user_id": [3]})))
        lists = model.recommend(only=names, exclude=table(clubs.assign(user_id=clubs.user_id + 1)))
        judged = evaluate(table(clubs), model=Recommender("popular")).to_dict()
        scores = model.score(table(clubs)).tolist()
        return lists.to_dict("list"), scores, judged, ranking_metrics(table(lists), table(clubs))

    assert results(convert) == results(lambda frame: frame)
    assert Recommender("popular").fit(clubs).recommend(0, only=pl.Series([39])).item_id.tolist() == [39]


@pytest.mark.parametrize(
    "users", [[2**64 - 1, 2**64 - 2], [2**63 - 1, 2**63 - 2], ["2024-03-04", "2024-03-05"], [UUID]]
)
def test_typed_files_keep_ids_exact_beside_a_gap(write, tmp_path, users):
    column = pa.array([*users, None], pa.uint64() if users[0] == 2**64 - 1 else None)
    pa.parquet.write_table(pa.table({"user": column, "item": [1] * len(column)}), tmp_path / "a.parquet")
    lines = "\n".join(json.dumps({"item": 1} | ({"user": user} if user else {})) for user in [None, *users])
    for path in (tmp_path / "a.parquet", write(lines, "a.jsonl")):
        assert [str(user) for user, _ in contents(path)] == list(map(str, users))


def test_json_lines_may_mix_types(write):
    lines = f'{{"user": {2**60 + 1}, "item": 7, "x": 1}}\n{{"user": 2.0, "item": "007", "x": [1]}}\n'
    assert contents(write(lines, "a.jsonl")) == [[2**60 + 1, "7"], [2, "007"]]


def test_a_key_that_first_comes_in_a_later_batch_of_json_lines_stays_with_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_LINES_PER_BATCH", 2)
    columns, lines = frames.read_json_lines(tmp_path, '{"a": 1}\n{"a": 2}\n\n{"a": 3}\n{"b": "x", "a": 4}\n{"a": 5}')
    a, b = columns.read([0, 1], None)
    assert lines == [1, 2, 4, 5, 6] and a.tolist() == [1, 2, 3, 4, 5] and b.dropna().to_dict() == {3: "x"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"user": 1,', "line 3: expected one JSON object"),
        ("[1, 2]", "line 3: expected one JSON object"),
        ("[" * 10**5, "line 3: expected one JSON object"),
        ('{"user": 1, "item": 2, "rating": [5]}', "line 3, column 'rating'"),
        ('{"user": 1e19, "item": 2, "rating": 5}', "too large to be exact"),
        (r'{"user": "\ud800", "item": 2, "rating": 5}', "half of a character|must be one number or one piece of text"),
    ],
    ids=range(6),
)
def test_a_bad_json_line_is_named(write, line, message):
    with pytest.raises(DataError, match=message):
        read_interactions(write('{"user": 1, "item": 2, "rating": 5}\n\n' + line, "a.jsonl"))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.parquet", "a.xlsx", "a.jsonl"])
def test_a_file_that_is_not_what_its_name_says(write, name):
    with pytest.raises(DataError, match=name):
        read_interactions(write("user,item\n1,2\n", name))


def test_a_packed_file_that_is_cut_short_is_not_read_in_part(write):
    with pytest.raises(DataError, match=r"Cannot read.*ended before"):
        read_interactions(write(gzip.compress(CLEAN.to_csv().encode())[:-9], "a.csv.gz"))


def test_unused_columns_are_not_read(tmp_path, monkeypatch):
    odd = {"until": pa.array([2**31 - 1] * 2, pa.date32()), "clock": pa.array([1, 2], pa.time64("ns"))}
    table = pa.table({**CLEAN, **odd, **{f"x{number}": [1, 2] for number in range(500)}})
    pa.parquet.write_table(table, tmp_path / "a.parquet")
    converted, convert = set(), frames._to_pandas
    monkeypatch.setattr(frames, "_to_pandas", lambda column, name: converted.add(name) or convert(column, name))
    for source in (tmp_path / "a.parquet", table, pl.from_arrow(table)):
        assert contents(source) == CLEAN.to_numpy(object).tolist()
    assert converted <= {*CLEAN, "until"}


def test_an_infinite_date_and_a_time_in_nanoseconds_can_be_used():
    dates, clocks = pa.array([19786, 2**31 - 1], pa.date32()), pa.array([3600 * 10**9 + 1] * 2, pa.time64("ns"))
    read = read_interactions(pa.table({"user": [1, 1], "item": [1, 2], "date": dates, "time": clocks}))
    assert read.frame.timestamp[0] == pd.Timestamp("2024-03-04 01:00")
    assert read.summary().gaps == {"blank or unreadable time": 1}


@pytest.fixture(params=["jsonl", "parquet", "pandas", "polars"])
def nested(request, write, tmp_path):
    def nested(records):
        table = pa.Table.from_pylist(records)
        pa.parquet.write_table(table, tmp_path / "a.parquet")
        lines = write("\n".join(map(json.dumps, records)), "a.jsonl")
        forms = {"jsonl": lines, "parquet": tmp_path / "a.parquet", "polars": pl.from_arrow(table)}
        return forms.get(request.param, pd.DataFrame(records))

    return nested


def test_nested_objects_are_flattened_and_keep_long_ids(nested):
    records = [{"user": {"id": 2**60 + 1}, "event": {"item": {"id": "a"}, "rating": 4}}, {"user": None, "event": None}]
    read = read_interactions(nested(records))
    assert read.summary().columns == {"user": "user.id", "item": "event.item.id", "rating": "event.rating"}
    assert read.frame.to_numpy(object).tolist() == [[2**60 + 1, "a", 4]]


def test_an_order_with_a_list_of_items_gives_a_row_for_each(nested):
    lines = [{"sku": "a", "quantity": 2}, {"sku": "b", "quantity": 3}]
    orders = [{"user": 1, "items": lines}, {"user": 2, "items": []}, {"user": 3, "items": lines[1:]}]
    assert contents(nested(orders)) == [[1, "a", 2], [1, "b", 3], [3, "b", 3]]


def test_nested_features_keep_their_values(nested, clubs):
    records = [{"item_id": item, "details": {"club": f"club {item // 10}", "size": {"cm": 1.5}}} for item in range(40)]
    model = Recommender("two-tower", dim=4, epochs=1).fit(clubs, items=nested(records))
    assert model.summary().to_dict()["tables"]["items"]["columns"]["details.club (values)"] > 0


def test_an_object_with_very_many_keys_stays_one_column_of_keys_and_values():
    columns = frames.read_frame(pd.DataFrame({"details": [{f"key {number}": "x"} for number in range(200)]}))
    assert columns.names == ["details"]
    assert as_values(columns.read([0], 1)[0])[0].tolist() == ["key 0", "key 0=x"]


def test_duckdb_draws_no_bar_among_the_results():
    """It would where there is no script, as in a notebook."""
    question = "SELECT current_setting('enable_progress_bar')"
    code = f"from recsys_emb.io import csv; print(csv.connect_duckdb().execute({question!r}).fetchone())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(False,)\n"
