"""Speed beside implicit on Gowalla, in one process, and the cost of a Trainer step.

python benchmarks/speed.py [als] [top-k] [two-tower] [step]
"""

import statistics
import sys
from functools import cache, partial

import numpy as np
import torch
from peers import Implicit
from reference import SEEDS, splits
from stopwatch import timed
from threadpoolctl import threadpool_info

from recsys_emb import Recommender, Trainer
from recsys_emb.core import Embedding

K = 20
DIMS = (64, 256)
PENALTY, CONFIDENCE = 60, 20
CONVERGED_SWEEPS = 15  # implicit's default


@cache
def gowalla():
    return splits.top_k("gowalla")


def their_als(frame, dim, sweeps, seed):
    return Implicit(frame, dim, PENALTY, CONFIDENCE, sweeps, seed)


def our_als(frame, dim, sweeps, seed):
    settings = {"penalty": PENALTY, "confidence": CONFIDENCE, "epochs": sweeps}
    return Recommender("als", dim=dim, seed=seed, device="cpu", progress=False, **settings).fit(frame)


def race(*functions, rounds=5):
    """The median seconds of each, run by turns so that they meet the same noise."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def mean_ndcg(fit, dim, sweeps):
    train, test = gowalla()
    return statistics.mean(splits.judge(fit(train, dim, sweeps, seed).recommend(k=K), test)[1] for seed in SEEDS)


def first_sweep_to_reach(goal, fit, dim):
    for sweeps in range(1, CONVERGED_SWEEPS + 1):
        if (ndcg := mean_ndcg(fit, dim, sweeps)) >= goal:
            return sweeps, ndcg
    raise SystemExit(f"{fit.__name__} never reached NDCG {goal:.4f} at {dim} dimensions")


def als():
    train, _ = gowalla()
    for dim in DIMS:
        goal = mean_ndcg(their_als, dim, CONVERGED_SWEEPS)
        their_sweeps, their_ndcg = first_sweep_to_reach(goal, their_als, dim)
        our_sweeps, our_ndcg = first_sweep_to_reach(goal, our_als, dim)
        fit = partial(our_als, train, dim, our_sweeps, 0)
        theirs, ours, with_users = race(
            partial(their_als, train, dim, their_sweeps, 0), fit, lambda fit=fit: fit().user_vectors()
        )
        print(
            f"als, {dim} dimensions, to NDCG@{K} {goal:.4f}: "
            f"implicit {theirs:.2f} s ({their_sweeps} sweeps, {their_ndcg:.4f}), "
            f"ours {ours:.2f} s ({our_sweeps} sweeps, {our_ndcg:.4f}): {theirs / ours:.1f}x; "
            f"with every user's vector {with_users:.2f} s: {theirs / with_users:.1f}x"
        )


def top_k():
    train, _ = gowalla()
    for dim in DIMS:
        peer, model = their_als(train, dim, 4, 0), our_als(train, dim, 4, 0)
        *theirs, ours = race(partial(peer.top, K), partial(peer.top, K, blas_threads=1), partial(model.recommend, k=K))
        print(
            f"top-{K} for all users, {dim} dimensions: "
            f"implicit {min(theirs):.2f} s, ours {ours:.2f} s: {min(theirs) / ours:.1f}x"
        )


def two_tower():
    train, test = gowalla()
    runs = [timed(partial(Recommender("two-tower", seed=seed, progress=False).fit, train)) for seed in SEEDS]
    recall, ndcg = np.mean([splits.judge(model.recommend(k=K), test) for _, model in runs], axis=0)
    slowest = max(seconds for seconds, _ in runs)
    print(f"two-tower, default settings: Recall@{K} {recall:.4f}, NDCG@{K} {ndcg:.4f}, slowest fit {slowest:.0f} s")


def pull_together(table, pairs):
    return -(table(pairs[0]) * table(pairs[1])).sum()


def step(steps=300, batch=4096):
    def steps_on(rows):
        """Each batch is drawn afresh from the whole table, so that the large one gets no help from the cache."""
        trainer = Trainer(Embedding(rows, 64), pull_together, device="cpu")
        return lambda: [trainer.step(torch.randint(rows, (2, batch // 2))) for _ in range(steps)]

    small, large = (seconds * 1000 / steps for seconds in race(steps_on(100_000), steps_on(10_000_000)))
    print(f"Trainer step, {batch} rows x 64: 100k table {small:.2f} ms, 10M table {large:.2f} ms: {large / small:.2f}x")


BENCHMARKS = {"als": als, "top-k": top_k, "two-tower": two_tower, "step": step}

if __name__ == "__main__":
    kernels = {library.get("architecture") for library in threadpool_info() if library["user_api"] == "blas"}
    print(f"{torch.get_num_threads()} threads; the peer's BLAS kernels: {', '.join(map(str, kernels))}")
    for method in ("als", "two-tower"):  # compiles our kernels, which happens once after installing
        Recommender(method, progress=False).fit(gowalla()[0].head(5000)).recommend()
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
