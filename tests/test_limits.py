import gzip
import json
import math
import resource
import tracemalloc
import zipfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import xlsxwriter

from recsys_emb import (
    CategoryEmbedder,
    DataError,
    RatingModel,
    Recommender,
    SettingError,
    TableClassifier,
    TextClassifier,
    TooLargeError,
    TrainingError,
    WordVectors,
    memory,
    read_interactions,
)
from recsys_emb.io import limits
from recsys_emb.io.limits import MAX_COLUMNS, MAX_ID_LENGTH, MAX_LINE_BYTES
from recsys_emb.recommend import fit
from recsys_emb.recommend.scorers.baselines import Popular

TEXTS = [f"word{number} and word{number + 1}" for number in range(200)]
TABLE = pd.DataFrame({"code": [f"c{number}" for number in range(200)], "kind": ["a", "b"] * 100})


def refused_in_little_memory(path, message, read=read_interactions):
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_a_line_and_an_id_may_reach_their_limits_and_no_further(write):
    def rows(item, length):
        return write(f"user,item,note\n1,a,\n{f'1,{item},':x<{length}}\n1,b,\n")

    assert read_interactions(rows("i" * MAX_ID_LENGTH, MAX_LINE_BYTES)).frame.item_id[1] == "i" * MAX_ID_LENGTH
    refused_in_little_memory(rows("i", MAX_LINE_BYTES + 1), "line 3: it is longer than the limit")
    refused_in_little_memory(rows("i" * (MAX_ID_LENGTH + 1), 0), "line 3, column 'item'.*limit of 4,096")
    refused_in_little_memory(pd.DataFrame({"user": ["u" * 10**5], "item": 1}), "row 0, column 'user'.*limit of 4,096")


def test_too_many_columns_are_refused(write):
    names = ["user", "item", *(f"x{place}" for place in range(MAX_COLUMNS - 1))]
    text, line = ",".join(names) + "\n" + "1," * MAX_COLUMNS + "1\n", json.dumps(dict.fromkeys(names, 1))
    for source in (write(text), write(line, "a.jsonl"), pd.DataFrame(np.ones((1, len(names))))):
        refused_in_little_memory(source, "16,385 columns, and the limit is 16,384")


@pytest.mark.parametrize(
    ("piece", "message", "read"),
    [
        (b"1,2\n", "limit of 200 times its size", read_interactions),
        (b"0000", "line 1: it is longer", read_interactions),
        (b"    " * 99 + b"\n", "limit of 200 times its size", WordVectors.load),
    ],
    ids=["rows", "one line", "word vectors"],
)
def test_a_file_that_unpacks_to_ten_gigabytes_is_refused(write, monkeypatch, piece, message, read):
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", 3 * 2**20)
    start = gzip.compress(b"a 1 2\n" * 20) if read != read_interactions else b""
    refused_in_little_memory(
        write(start + gzip.compress(piece * (4 * 10**6 // len(piece))) * 2500, "a.gz"), message, read
    )


def test_a_file_past_the_largest_size_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    refused_in_little_memory(tmp_path / "a.csv", "limit of 8 GB")
    pd.DataFrame({"user": np.zeros(10**6, int), "item": 1}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10**6)
    refused_in_little_memory(tmp_path / "a.parquet", "more than the limit")


def test_a_spreadsheet_with_a_far_cell_or_a_vast_part_is_refused(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "user"), sheet.write("XFD1048576", "stray")
    refused_in_little_memory(path, "column XFD and row 1,048,576")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**26 + 1))
    refused_in_little_memory(path, "200 times its size")


def test_dim_and_k_have_limits(clubs):
    with pytest.raises(SettingError, match="dim must be at most 4,096"):
        Recommender(dim=4097)
    with pytest.raises(SettingError, match="k must be at most 1,000,000,000"):
        Recommender("popular").fit(clubs).recommend(k=10**9 + 1)


@pytest.mark.parametrize("method", ["auto", "als", "two-tower", "sequence"])
def test_a_fit_that_cannot_fit_says_so_before_it_searches(clubs, free_memory, monkeypatch, method):
    free_memory(10**6)
    monkeypatch.delattr(fit, "run_search")
    with pytest.raises(TooLargeError, match=r"120 users and 40 items at 4096 dimensions needs.*Lower dim=") as caught:
        Recommender(method, dim=4096, device="cpu").fit(clubs)
    assert isinstance(caught.value, MemoryError)


@pytest.mark.parametrize(
    "fit",
    [
        lambda **given: RatingModel(**given).fit(TABLE.set_axis(["user", "item"], axis=1).assign(rating=1)),
        lambda **given: CategoryEmbedder(**given).fit(TABLE),
        lambda **given: TableClassifier(**given).fit(TABLE, TABLE.kind),
        lambda **given: TextClassifier(**given).fit(TEXTS, TABLE.kind),
        lambda **given: WordVectors.train(TEXTS, **given),
    ],
)
def test_so_does_every_other_model(free_memory, fit):
    free_memory(5 * 10**5)
    with pytest.raises(TooLargeError, match="Lower dim"):
        fit(dim=256, device="cpu")


def test_lists_and_files_that_cannot_fit_are_refused(clubs, write, free_memory):
    model = Recommender("popular").fit(clubs)
    free_memory(10**5)
    assert len(model.recommend(k=5)) == 600
    with pytest.raises(TooLargeError, match=r"120 lists.*Lower k"):
        model.recommend(k=40)
    with pytest.raises(TooLargeError, match="Reading"):
        read_interactions(write("1,2\n" * 10**5))


def test_free_memory_is_within_the_limits_of_the_process_and_its_container(write, monkeypatch):
    used, before = psutil.Process().memory_info(), resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used.vms + 5 * 10**8, before[1]))
    try:
        assert memory.available() == pytest.approx(5 * 10**8, rel=0.2)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [write("max\n", "a"), write(f"{used.rss + 2 * 10**8}\n", "b")])
    assert memory.available() == pytest.approx(2 * 10**8, rel=0.2)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("als", {"penalty": 1e-300, "confidence": 1e300, "epochs": 2}),
        ("two-tower", {"learning_rate": 1e300, "epochs": 2, "loss": "softmax"}),
        ("sequence", {"learning_rate": 1e300, "epochs": 2, "loss": "bpr"}),
    ],
)
def test_a_fit_that_diverges_raises(clubs, method, settings):
    with pytest.raises(TrainingError, match="diverged"):
        Recommender(method, dim=4, **settings).fit(clubs)


def test_no_part_can_leave_a_fit_or_an_update_with_nan(clubs, monkeypatch):
    model, learn = Recommender("popular").fit(clubs), Popular.learn
    before = model.recommend()
    monkeypatch.setattr(Popular, "learn", staticmethod(lambda *given: {"table": learn(*given)["table"] / 0}))
    for attempt in (model.fit, model.update):
        with pytest.raises(TrainingError, match="popular diverged"):
            attempt(clubs + 1000)
    assert model.recommend().equals(before)


@pytest.mark.parametrize("platform", ["darwin", "win32", "linux"])
def test_a_memory_check_that_cannot_be_sure_does_not_refuse(monkeypatch, platform):
    def fail():
        raise RuntimeError("PdhAddEnglishCounterW failed")

    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform=platform))
    if platform != "darwin":
        monkeypatch.setattr(memory.psutil, "swap_memory", fail)
    assert memory.available() == math.inf
