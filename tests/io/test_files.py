"""Folders, patterns, lists of files and archives; and what is not a file of ours at all."""

import gzip
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from recsys_emb import DataError, FileError, read_interactions

MARCH, APRIL = "user,item,rating\n1,007,5\n2,42,3\n", "Rating;Item;User\n4,5;42;3\n"
ROWS = [[1, "007", 5], [2, "42", 3], [3, "42", 4.5]]


def contents(source, **options):
    return read_interactions(source, **options).frame.to_numpy(object).tolist()


def test_a_folder_a_pattern_and_a_list_are_one_table(write, tmp_path):
    files = write(MARCH, "day2.csv"), write(gzip.compress(APRIL.encode()), "day10.csv.gz")
    for name in ("README.txt", "_SUCCESS", ".DS_Store", "shop.model"):
        write("no table", name)
    write("user,item,rating\n", "day3.csv"), write("", "day4.csv")
    for source in (tmp_path, str(tmp_path / "day*"), list(files), (*map(str, files), files[0])):
        assert contents(source) == ROWS


def test_the_command_takes_several_files_and_never_writes_over_one(command, write):
    write(MARCH, "a.csv"), write(APRIL, "b.csv")
    assert "3 read, 3 kept" in command("fit a.csv b.csv --method popular -o m").err
    assert "already in the model: 3" in command("update m *.csv").err
    assert "also an input" in command("recommend m --only . -o b.csv", 2).err


def test_an_error_names_the_file_and_its_line(write, tmp_path):
    write(MARCH, "a.csv"), write(MARCH + "3,1,good\n", "b.csv")
    with pytest.raises(DataError, match=r"b\.csv, line 4, column 'rating'"):
        read_interactions(tmp_path)


def test_files_of_other_things_are_not_mixed_in(write, tmp_path):
    write(MARCH, "ratings.csv"), write("user,item,tag\n1,42,fun\n", "tags.csv")
    with pytest.raises(DataError, match=r"tags\.csv has the columns.*ratings\.csv.*pattern"):
        read_interactions(tmp_path)


def test_a_column_that_a_file_lacks_is_blank_there_and_long_ids_stay_exact(tmp_path):
    pd.DataFrame({"user": [2**60 + 1], "item": 1}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"user": [2.0], "item": "x", "rating": 4}).to_parquet(tmp_path / "b.parquet")
    read = read_interactions(tmp_path)
    assert read.frame.user_id.tolist() == [2**60 + 1, 2] and read.summary().gaps == {"blank rating": 1}


def test_the_folders_of_a_partitioned_table_are_a_column(tmp_path):
    frame = pd.DataFrame({"user": [1, 2], "item": [3, 4], "date": ["2024-03-04", "2024-03-05"]})
    frame.to_parquet(tmp_path / "events", partition_cols=["date"])
    assert contents(tmp_path / "events") == contents(frame)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx", "a.jsonl"])
def test_one_file_of_any_format_in_an_archive(tmp_path, name):
    frame, path = pd.DataFrame(ROWS, columns=["user", "item", "rating"]), tmp_path / name
    if name == "a.jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, {".csv": "to_csv", ".parquet": "to_parquet", ".xlsx": "to_excel"}[path.suffix])(
            path, index=False
        )
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, f"export/{name}")
        archive.writestr(f"__MACOSX/export/._{name}", "junk")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(path, name)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    for packed in ("a.zip", "a.tgz", f"{name}.gz"):
        assert contents(tmp_path / packed) == ROWS


def test_an_archive_of_several_files_is_refused_and_not_read_in_part(write, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped, tarfile.open(tmp_path / "a.tar", "w") as tarred:
        for name in ("train.csv", "test.csv"):
            zipped.write(write(MARCH, name), name), tarred.add(tmp_path / name, name)
    for name in ("a.zip", "a.tar"):
        with pytest.raises(DataError, match=r"several files \('train.csv', 'test.csv'\).*unzip"):
            read_interactions(tmp_path / name)


def test_a_database_is_named_and_its_advice_works(tmp_path):
    create = "CREATE TABLE orders AS SELECT 1 AS user, 2 AS item"
    with closing(sqlite3.connect(tmp_path / "a.db")) as sqlite, duckdb.connect(tmp_path / "b.db") as duck:
        sqlite.execute(create), duck.execute(create)
        assert (
            contents(pd.read_sql("SELECT * FROM orders", sqlite)) == contents(duck.sql("FROM orders").df()) == [[1, 2]]
        )
    for name, message in (("a.db", r"SQLite database.*pd\.read_sql"), ("b.db", r"DuckDB database.*duckdb\.connect")):
        with pytest.raises(DataError, match=message):
            read_interactions(tmp_path / name)


@pytest.mark.parametrize(
    "url", ["s3://bucket/logs/*.parquet", Path("gs://bucket/a.csv"), "https://example.com/a.csv?x"]
)
def test_a_url_is_named_and_not_opened(url):
    with pytest.raises(FileError, match=r"is a URL.*pass the DataFrame"):
        read_interactions(url)
