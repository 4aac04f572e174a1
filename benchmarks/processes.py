"""A fit of 20 million generated rows in a folder of Parquet files: one process beside two, each with one thread.

python benchmarks/processes.py [METHOD ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import generated
from scale import ndcg
from stopwatch import highest_memory, timed

from recsys_emb import Recommender
from recsys_emb.environment import torchrun_env
from recsys_emb.recommend.methods import ScorerConfig

ROWS, USERS, ITEMS, HELD_OUT, FILES = 20_000_000, 200_000, 50_000, 100_000, 20
TRAINING = {"learning_rate": 0.02, "loss": "softmax"}
SETTINGS = {  # with all of them given there is no search, so that both do the same work
    "als": {"epochs": 6, "penalty": 60, "confidence": 20},
    "two-tower": TRAINING | {"epochs": 8},
    "sequence": TRAINING | {"epochs": 1},
    "neighbours": {"penalty": 5000},
}
ROUNDS = {"als": 3, "neighbours": 3}  # short fits are run by turns, and the middle time is taken
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def fit(folder, method):
    """In each process. Its peak while training is the highest that its memory has been when it last ends a scorer."""
    model, peaks, fit_scorer = (
        Recommender(method, device="cpu", progress=False, **SETTINGS[method]),
        [],
        ScorerConfig.fit_scorer,
    )
    model._copies_to_all_ranks = False  # as in the command

    def watched(part, *arguments):
        scorer = fit_scorer(part, *arguments)
        if part.name == method:
            peaks.append(highest_memory())
        return scorer

    with mock.patch.object(ScorerConfig, "fit_scorer", watched):
        seconds, _ = timed(lambda: model.fit(folder / "rows"))
    rank = torchrun_env().rank
    (folder / f"{rank}.json").write_text(
        json.dumps({"seconds": seconds, "training": peaks[-1], "end": highest_memory()})
    )
    if not rank:
        model.save(folder / "model")


def run(folder, method, processes):
    """What each process noted."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *(TORCHRUN if processes > 1 else []), __file__, "--fit", folder, method]
    subprocess.run(command, env=environment, check=True)
    (folder / "model").replace(folder / f"{processes}.model")
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(processes)]


def middle(runs):
    return sorted(runs, key=lambda ranks: ranks[0]["seconds"])[len(runs) // 2]


def compare(methods):
    train, test = generated.split(generated.ratings(ROWS + HELD_OUT, USERS, ITEMS), HELD_OUT)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "rows").mkdir()
        for part in range(FILES):  # by time, so that each file has rows of most users
            rows = train[part * ROWS // FILES : (part + 1) * ROWS // FILES]
            rows.to_parquet(folder / "rows" / f"{part}.parquet", index=False)
        for method in methods:
            rounds = [[run(folder, method, count) for count in (1, 2)] for _ in range(ROUNDS.get(method, 1))]
            (alone,), both = map(middle, zip(*rounds, strict=True))
            models = (Recommender.load(folder / f"{count}.model", device="cpu", progress=False) for count in (1, 2))
            score, shared_score = (ndcg(model, test) for model in models)
            shares = " and ".join(f"{rank['training'] / alone['training']:.0%}" for rank in both)
            print(
                f"{method}: {alone['seconds']:.0f} s, and {both[0]['seconds']:.0f} s with two: "
                f"{alone['seconds'] / both[0]['seconds']:.2f}x; peak while training {alone['training'] / 1000:.2f} GB, "
                f"and {shares} of it; by the end {alone['end'] / 1000:.2f} GB, and {both[0]['end'] / 1000:.2f} GB in "
                f"the first of two; NDCG@20 {score:.4f} and {shared_score:.4f}: {shared_score / score - 1:+.1%}",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit(Path(sys.argv[2]), sys.argv[3])
    else:
        compare(sys.argv[1:] or SETTINGS)
