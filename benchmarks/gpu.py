"""On a GPU, with generated data alone: a step beside torch's own, and whole fits beside the same machine's CPU.

python benchmarks/gpu.py [step] [fit] [sizes]
"""

import sys
from functools import partial

import generated
import steps
import torch
from scale import HELD_OUT, ndcg
from stopwatch import timed

from recsys_emb import Recommender

ROWS, USERS, ITEMS = 1_000_000, 30_000, 40_000
TRAINING = {"epochs": 4, "learning_rate": 0.02, "loss": "softmax"}
SETTINGS = {  # with all of them given there is no search, so both devices do the same work
    "als": {"epochs": 6, "penalty": 60, "confidence": 20},
    "neighbours": {"penalty": 500},
    "two-tower": TRAINING,
    "sequence": TRAINING | {"epochs": 1},
}
SIZES = (  # rows, users and items. The small ones show from where the default fit gains by a GPU
    (50_000, 2000, 2000),
    (200_000, 6000, 8000),
    (1_000_000, 30_000, 40_000),
    (20_000_000, 200_000, 50_000),
)


def step():
    for size in (4096, 65_536):
        steps.compare("cuda", size, steps=100)


def fit():
    rows = generated.split(generated.ratings(ROWS + HELD_OUT, USERS, ITEMS), HELD_OUT)
    for method, settings in SETTINGS.items():
        compare(method, partial(Recommender, method, **settings), *rows)


def sizes():
    for rows, users, items in SIZES:
        split = generated.split(generated.ratings(rows + HELD_OUT, users, items), HELD_OUT)
        compare(f"the default fit of {rows:,} rows", Recommender, *split)


def compare(label, make, train, test):
    figures, seconds = [], {}
    for device in ("cuda", "cpu"):
        model = make(device=device, progress=False)
        model.fit(generated.ratings(3000, 200, 500)).recommend()  # loads the kernels
        torch.cuda.reset_peak_memory_stats()
        seconds[device], listing = timed(partial(model.fit, train))[0], timed(partial(model.recommend, k=20))[0]
        peak = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" * (device == "cuda")
        figures.append(
            f"{device} fit {seconds[device]:.1f} s, all lists {listing:.2f} s, NDCG@20 {ndcg(model, test):.4f}{peak}"
        )
    print(f"{label}: {seconds['cpu'] / seconds['cuda']:.1f}x; {'; '.join(figures)}", flush=True)


BENCHMARKS = {"step": step, "fit": fit, "sizes": sizes}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no GPU that this torch can use.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
