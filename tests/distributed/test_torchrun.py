"""Real processes on loopback."""

import os
import runpy
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch

from recsys_emb import Checkpoint, Recommender, ranking_metrics
from recsys_emb.core.distributed import _agree_on_prefix

HERE = Path(__file__).parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
SETTINGS = {"dim": 32, "epochs": 16, "learning_rate": 0.04, "loss": "softmax"}


@pytest.fixture(params=["cpu", "cuda"])
def torchrun(request, tmp_path):
    """Starts an agent, and on leaving waits for it to end well."""
    settings = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "NCCL_SOCKET_IFNAME": "lo"}
    settings |= {"OMP_NUM_THREADS": "1"}

    @contextmanager
    def torchrun(*arguments, processes, first_card=0):
        cards = range(first_card, first_card + processes) if request.param == "cuda" else []
        if cards and torch.cuda.device_count() < max(2, cards.stop):
            pytest.skip("there is not a GPU for each process")
        environment = os.environ | settings | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, cards))}
        with (tmp_path / "log").open("a") as log:
            command = [*TORCHRUN, f"--nproc-per-node={processes}", *arguments]
            agent = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=log)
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


@pytest.mark.parametrize(("script", "processes"), [("two_ranks.py", 2), ("sharded_fits.py", 3)])
def test_several_ranks_work_as_one(torchrun, tmp_path, script, processes):
    with torchrun("--standalone", HERE / script, tmp_path, processes=processes):
        pass
    assert len(list(tmp_path.glob("*.passed"))) == processes, (tmp_path / "log").read_text()


def test_a_worker_killed_on_one_of_two_machines_costs_an_epoch_and_no_quality(torchrun, tmp_path):
    rows = runpy.run_path(str(HERE.parents[1] / "benchmarks/generated.py"))["ratings"](100_000, 3000, 2000).iloc[:, :2]
    train, test = rows[:60_000], rows[60_000:]
    train.to_parquet(tmp_path / "rows.parquet")
    with socket.create_server(("127.0.0.1", 0)) as free:
        endpoint = f"--rdzv-endpoint=127.0.0.1:{free.getsockname()[1]}"
    line = ["--nnodes=2", "--rdzv-backend=c10d", "--rdzv-id=shop", endpoint, "--max-restarts=3"]
    line += ["-m", "recsys_emb", "fit", "rows.parquet", "-o", "m", "--method=two-tower"]
    line += [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    kept, killed = [], False
    with torchrun(*line, processes=1) as agent, torchrun(*line, processes=1, first_card=1) as other:
        deadline = time.monotonic() + 240
        while agent.poll() is None and time.monotonic() < deadline:
            with suppress(StopIteration, TypeError, ValueError):  # before the file is there, and as it is removed
                kept.append(len(Checkpoint(next(tmp_path.glob("m.checkpoints/[!.]*"))).load()["history"]))
            if kept and kept[-1] >= 4 and not killed:
                workers = [worker for each in (agent, other) for worker in psutil.Process(each.pid).children()]
                next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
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


def test_ranks_meet_afresh_in_a_store_that_holds_an_earlier_attempt():
    """Each machine counts its own restarts, so nothing that torchrun gives tells one attempt from the next."""
    store, prefixes = torch.distributed.HashStore(), []
    for delays in ([0, 0, 0], [0, 0.2, 0.1], [0.2, 0, 0]):

        def meet(rank, delay):
            time.sleep(delay)
            return _agree_on_prefix(store, rank, 3)

        with ThreadPoolExecutor(3) as pool:
            (prefix,) = set(pool.map(meet, range(3), delays))
        prefixes.append(prefix)
    assert len(set(prefixes)) == 3


def test_each_rank_writes_a_part_of_the_lists(command, as_rank, clubs, tmp_path):
    (model := Recommender("neighbours", penalty=10).fit(clubs)).save("m")
    for count, users in ((7, ""), (2, ""), (3, "1 new")):  # the later replace the earlier; the last has an empty part
        for rank in range(count):
            as_rank(rank, count)
            assert f"part {rank + 1} of {count}" in command(f"recommend m {users} --explain -o lists.parquet").err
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
