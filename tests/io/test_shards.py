"""Reading one shard of the users from Parquet files."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys_emb import DataError, read_interactions
from recsys_emb.io import limits
from recsys_emb.io.shards import CannotShard, ParquetLog, join_schemas, join_summaries, read_shard

ROWS = pd.DataFrame({"user": np.arange(600) % 50, "item": np.arange(600) % 37, "rating": np.arange(600) % 5 + 1})


@pytest.fixture
def folder(tmp_path):
    def folder(*frames, **keywords):
        for day, frame in enumerate(frames, 1):
            (tmp_path / f"date=2024-03-0{day}").mkdir()
            frame.to_parquet(tmp_path / f"date=2024-03-0{day}" / "part.parquet")
        return ParquetLog.find(tmp_path, keywords)

    return folder


def test_each_user_is_in_one_shard_however_the_files_write_them(folder, tmp_path):
    forms = [ROWS.user, ROWS.user.astype(float), ROWS.user.astype(str), " " + ROWS.user.astype(str)]
    frames = [ROWS.assign(user=form) for form in forms]
    log = folder(*frames, ROWS[:0], ROWS[::-1].iloc[:, ::-1], ROWS.assign(item=ROWS.item.where(ROWS.item > 0)))
    shards, whole = [read_shard(log, shard, 3) for shard in range(3)], read_interactions(tmp_path)
    assert sorted(user for rows, _ in shards for user in rows.frame.user_id.unique()) == list(range(50))
    joined = pd.concat([rows.frame.set_axis(positions) for rows, positions in shards]).sort_index()
    pd.testing.assert_frame_equal(joined.reset_index(drop=True), whole.frame)
    assert join_summaries([rows.summary() for rows, _ in shards]) == whole.summary()


def test_lost_leading_zeros_keep_a_user_in_one_shard(folder):
    log = folder(ROWS, ROWS.assign(user=ROWS.user.astype(str).str.zfill(4)))
    users = [user for shard in range(2) for user in read_shard(log, shard, 2)[0].frame.user_id.unique()]
    assert sorted(users) == [f"{user:04}" for user in range(50)]


def test_the_limit_on_size_is_for_each_process(folder, monkeypatch):
    log = folder(*[ROWS] * 8)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", sum(log.sizes.values()) / 2.5)
    assert len(read_shard(log, 0, 3)[0])
    with pytest.raises(DataError, match="Each process's share"):
        read_shard(log, 0, 2)


def test_other_sources_are_not_sharded(folder, tmp_path):
    assert folder(ROWS, layout="wide") is None and ParquetLog.find(ROWS, {}) is None
    ROWS.to_csv(tmp_path / "more.csv")
    assert ParquetLog.find(tmp_path, {}) is None


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (ROWS[["user", "item"]].rename(columns={"user": "session_id"}), "no users are found"),
        (ROWS.assign(item=[[1, 2]] * 600), "lists of items"),
        (ROWS.assign(user=1), "too few users"),
    ],
)
def test_what_must_be_read_whole_says_why(folder, frame, reason):
    log = folder(frame)
    with pytest.raises(CannotShard, match=reason):
        read_shard(log, 0, 2), read_shard(log, 1, 2)


def test_a_machine_with_other_files_does_not_read_them(folder):
    log = folder(ROWS)
    ROWS[:9].to_parquet(*log.sizes)
    with pytest.raises(CannotShard, match="process 1 does not find the same files"):
        read_shard(log, 1, 2)


def test_shards_that_are_read_differently_are_refused():
    def join(*frames, **change):
        rows = list(map(read_interactions, frames))
        schemas = [each.file_schema for each in rows]
        return join_schemas("log", [*schemas[:-1], replace(schemas[-1], **change)], [each.summary() for each in rows])

    marked = ROWS.assign(rating=ROWS.rating.mask(ROWS.index < 9, -1))
    assert join(ROWS, marked).given["unrated"] == -1
    with pytest.raises(DataError, match="unrated="):
        join(ROWS.assign(rating=ROWS.rating % 3 - 1), marked)
    with pytest.raises(DataError, match="rating="):
        join(ROWS, ROWS.drop(columns="rating"))
    with pytest.raises(DataError, match="time_format="):
        join(ROWS, ROWS, time_style="%d/%m/%Y")
