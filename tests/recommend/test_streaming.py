import io
import tracemalloc

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from recsys_emb import Recommender, SettingError, UnknownIdError, read_interactions
from recsys_emb.io import excel
from recsys_emb.io.write import write_table
from recsys_emb.recommend import query

USERS = ["new", 999, *range(12), "other"]  # the first run has no reasons, and the second only integers


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(query, "CHUNK_USERS", 2)


@pytest.fixture
def model(fitted):
    return fitted("als")


@pytest.mark.parametrize("users", [USERS, [], 3])
def test_the_runs_are_the_rows_of_recommend(model, users):
    options = {"exclude": pd.DataFrame({"user": [5, 9, 9], "item": [10, 11, 12]}), "repeats": True, "explain": True}
    runs = list(model.iter_recommendations(users, 9, **options))
    assert max(run.user_id.nunique() for run in runs) <= 2
    pd.testing.assert_frame_equal(pd.concat(runs, ignore_index=True), model.recommend(users, 9, **options), atol=1e-6)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("names", [False, True])
def test_a_file_written_in_runs_holds_the_whole_table(clubs, suffix, names, tmp_path):
    items = pd.DataFrame({"item_id": range(40), "name": [f"=茶 {item}" for item in range(40)]}) if names else None
    model = Recommender("neighbours", penalty=10).fit(clubs, items=items)
    counts = model.write_recommendations(found := tmp_path / f"found{suffix}", USERS, 2, explain=True)
    write_table(model.recommend(USERS, 2, explain=True), whole := tmp_path / f"whole{suffix}")
    assert counts == {"popular": 6, "personal": 24}
    read = {
        ".parquet": lambda path: pa.parquet.read_table(path).to_pydict(),
        ".xlsx": lambda path: pd.read_excel(path, engine="calamine").to_dict(),
    }.get(suffix, lambda path: path.read_bytes())
    assert read(found) == read(whole)


def test_memory_does_not_grow_with_the_number_of_lists(model, monkeypatch, tmp_path):
    monkeypatch.setattr(query, "CHUNK_USERS", 500)

    def peak(count):
        users = pd.RangeIndex(count)
        tracemalloc.start()
        model.write_recommendations(tmp_path / "lists.parquet", users, 40)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(1000)[0] * 3 > peak(10_000)[0]


def test_a_failure_halfway_leaves_the_earlier_file(model, monkeypatch, tmp_path):
    model.write_recommendations(path := tmp_path / "lists.csv", [1])
    before, results = path.read_bytes(), [query.recommend_for_histories, None]
    monkeypatch.setattr(query, "recommend_for_histories", lambda *given: results.pop(0)(*given))
    with pytest.raises(TypeError):
        model.write_recommendations(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_mistakes_show_before_the_first_run(model, monkeypatch, tmp_path):
    with pytest.raises(UnknownIdError):
        model.iter_recommendations(USERS, unknown="raise")
    with pytest.raises(SettingError, match=r"Unknown option 'exlude'.*exclude"):
        model.iter_recommendations(USERS, exlude=[1])
    monkeypatch.setattr(excel, "SHEET_ROWS", 50)
    with pytest.raises(SettingError, match="holds 50 rows"):
        model.write_recommendations(tmp_path / "lists.xlsx")


def test_the_command_streams_with_a_bar(model, command):
    model.save("m")
    printed = command("recommend m --progress")
    assert "Ranking" in printed.err and "120 users" in printed.err
    expected = pd.concat(model.iter_recommendations())  # in the same batches, so that near ties fall alike
    assert pd.read_csv(io.StringIO(printed.out)).item_id.tolist() == expected.item_id.tolist()


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl", ".xlsx"])
def test_lists_replace_earlier_lists_but_no_data_and_no_filter(fitted, clubs, tmp_path, suffix):
    model, data, lists = fitted("popular"), tmp_path / f"data{suffix}", tmp_path / f"lists{suffix}"
    write_table(clubs, data)
    with pytest.raises(SettingError, match="would be lost"):
        model.write_recommendations(data)
    assert model.write_recommendations(lists, k=1) == model.write_recommendations(lists, k=1)
    with pytest.raises(SettingError, match="also an input"):
        model.write_recommendations(lists, exclude=lists)
    assert len(read_interactions(data)) == len(clubs)
