"""Two real processes on loopback."""

import os
import runpy
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from recsys_emb import Checkpoint, Recommender, ranking_metrics

HERE = Path(__file__).parent
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
SETTINGS = {"dim": 32, "epochs": 12, "learning_rate": 0.04, "loss": "softmax"}


@pytest.fixture(params=["cpu", "cuda"])
def torchrun(request, tmp_path):
    """Starts them, and on leaving waits for them to end well."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    settings = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "NCCL_SOCKET_IFNAME": "lo"}
    settings |= {"OMP_NUM_THREADS": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if request.param == "cpu" else {})

    @contextmanager
    def torchrun(*arguments):
        with (tmp_path / "log").open("w") as log:
            agent = subprocess.Popen([*TORCHRUN, *arguments], cwd=tmp_path, env=os.environ | settings, stderr=log)
            try:
                yield agent
                assert agent.wait(240) == 0, (tmp_path / "log").read_text()
            finally:
                agent.terminate()
                agent.wait()

    return torchrun


@pytest.fixture
def as_rank(monkeypatch):
    def as_rank(rank, count):
        for name, value in {"TORCHELASTIC_RUN_ID": "run", "RANK": rank, "WORLD_SIZE": count}.items():
            monkeypatch.setenv(name, str(value))

    return as_rank


def test_two_ranks_train_as_one(torchrun, tmp_path):
    with torchrun(HERE / "two_ranks.py", tmp_path):
        pass
    assert len(list(tmp_path.glob("*.passed"))) == 2, (tmp_path / "log").read_text()


def test_a_killed_worker_costs_an_epoch_and_no_quality(torchrun, tmp_path):
    rows = runpy.run_path(str(HERE.parents[1] / "benchmarks/generated.py"))["ratings"](100_000, 3000, 2000).iloc[:, :2]
    train, test = rows[:60_000], rows[60_000:]
    train.to_csv(tmp_path / "rows.csv", index=False)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    kept, killed = [], False
    with torchrun(
        "--max-restarts=1", "-m", "recsys_emb", "fit", "rows.csv", "-o", "m", "--method=two-tower", *flags
    ) as agent:
        deadline = time.monotonic() + 240
        while agent.poll() is None and time.monotonic() < deadline:
            with suppress(StopIteration, TypeError, ValueError):  # before the file is there, and as it is removed
                kept.append(len(Checkpoint(next(tmp_path.glob("m.checkpoints/[!.]*"))).load()["history"]))
            if kept and kept[-1] >= 4 and not killed:
                next(
                    worker for worker in psutil.Process(agent.pid).children() if worker.environ().get("RANK") == "1"
                ).kill()
                killed = kept[-1]
            time.sleep(0.03)
    assert 4 <= killed < max(kept) and kept == sorted(kept)
    assert not (tmp_path / "m.checkpoints").exists()
    models = (
        Recommender.load(tmp_path / "m"),
        Recommender("two-tower", **SETTINGS).fit(train),
        Recommender("popular").fit(train),
    )
    shared, alone, popular = (ranking_metrics(model.recommend(k=20), test, k=20)["ndcg"] for model in models)
    assert shared == pytest.approx(alone, rel=0.02) and alone > 1.2 * popular


def test_each_rank_writes_a_part_of_the_lists(command, as_rank, clubs, tmp_path):
    (model := Recommender("neighbours", penalty=10).fit(clubs)).save("m")
    for count, users in ((7, ""), (2, ""), (3, "1 new")):  # the later replace the earlier; the last has an empty part
        for rank in range(count):
            as_rank(rank, count)
            command(f"recommend m {users} --explain -o lists.parquet")
        parts = sorted((tmp_path / "lists.parquet").iterdir())
        assert [part.name for part in parts] == [f"part-{rank:05}-of-{count:05}.parquet" for rank in range(count)]
        found, whole = pd.read_parquet("lists.parquet"), model.recommend(users.split() or None, explain=True)
        assert found.because.map(list).tolist() == whole.because.tolist()
        assert found.user_id.astype(str).tolist() == whole.user_id.astype(str).tolist()
        assert found.item_id.tolist() == whole.item_id.tolist()
        assert max(pd.read_parquet(part).user_id.nunique() for part in parts) == -(-whole.user_id.nunique() // count)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("recommend m", "Give -o FOLDER"),
        ("recommend m --basket 1 -o lists", "share of the users"),
        ("recommend m -o lists.csv", "folder of Parquet parts"),
        ("recommend m -o m", "it is a file"),
        ("update m", "Run update without torchrun"),
    ],
)
def test_what_cannot_be_shared_is_refused(command, as_rank, clubs, line, message):
    Recommender("popular").fit(clubs).save("m")
    as_rank(1, 2)
    assert message in command(line, status=2).err
