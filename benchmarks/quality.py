"""The default Recommender beside implicit, EASE and the recent best-sellers, which are all tuned on the test rows.

python benchmarks/quality.py [movielens] [tweets] [citeulike] [gowalla] [shop] [shop-repeats]
    [tweets-by-date] [--effort quick normal thorough] [--no-peers]
"""

import argparse
import math
import multiprocessing
import resource
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

from peers import Ease, Implicit, Recent
from reference import SAMPLE, SEEDS, splits, without_ranker
from stopwatch import timed

from recsys_emb import Recommender

MAX_EASE_ITEMS = 20_000


class Task(NamedTuple):
    k: int
    goal: float  # the NDCG to reach: the best that a tuned peer or an earlier trial is known to have scored
    repeats: bool = False
    liked: float | None = None  # the peers are tried with and without the lower ratings


TOP_K = {
    "movielens": Task(20, 0.1384, liked=4),
    "tweets": Task(20, 0.1138, liked=8),
    "citeulike": Task(20, 0.2856),
    "gowalla": Task(20, 0.1429),
}
TASKS = {
    **TOP_K,
    "tweets-by-date": Task(20, 0.116, liked=8),
    "shop": Task(10, 0.114),
    "shop-repeats": Task(10, 0.357, repeats=True),
}


class Result(NamedTuple):
    recall: float
    ndcg: float
    seconds: float
    note: str


def rows(name):
    if name == "tweets-by-date":
        return splits.dated(splits.ratings("tweets"), TASKS[name].liked)
    return splits.top_k(name) if name in TOP_K else splits.shop(TASKS[name].repeats)


def ours(name, effort):
    """The mean of the seeds, and the slowest of their fits. The note has each NDCG, and any without a ranker."""
    (train, test), task = rows(name), TASKS[name]
    Recommender(repeats=task.repeats, progress=False).fit(SAMPLE / "ratings.csv").recommend()  # loads the kernels
    notes = []

    def judge(model):
        return splits.judge(model.recommend(test.user_id.unique(), task.k), test, task.k)

    def run(seed):
        model = Recommender(effort=effort, repeats=task.repeats, seed=seed, progress=False)
        seconds, _ = timed(partial(model.fit, train))
        recall, ndcg = judge(model)
        notes.append(f"{ndcg} ({judge(without_ranker(model))[1]} without)" if model._model.blend.ranker else str(ndcg))
        return recall, ndcg, seconds

    recalls, ndcgs, seconds = zip(*map(run, SEEDS), strict=True)
    return Result(statistics.mean(recalls), statistics.mean(ndcgs), max(seconds), f"seeds {', '.join(notes)}")


def tuned(name, peer, grid):
    """The best of the grid on the test rows, and the time that all its fits took."""
    (train, test), task = rows(name), TASKS[name]

    def run(settings):
        seconds, model = timed(partial(peer, train, **settings))
        return Result(*splits.judge(model.recommend(task.k, task.repeats), test, task.k), seconds, str(settings))

    results = [run({**settings, "liked": liked}) for settings in grid for liked in {None, task.liked}]
    return max(results, key=lambda result: result.ndcg)._replace(seconds=sum(result.seconds for result in results))


def peers(name):
    grid = product((64, 256), (5, 20, 50), (1, 3, 10))
    yield "implicit", Implicit, [{"dim": dim, "confidence": c, "penalty": c * ratio} for dim, c, ratio in grid]
    if rows(name)[0].item_id.nunique() <= MAX_EASE_ITEMS:
        yield "EASE", Ease, [{"penalty": penalty} for penalty in (30, 100, 300, 1000, 3000)]
    if name not in TOP_K:  # so it is split by date
        grid = product((0.01, 0.02, 0.05, 0.1, 0.2), (60, 120, 365, math.inf) if TASKS[name].repeats else [math.inf])
        yield "recent", Recent, [{"share": share, "half_life_days": days} for share, days in grid]


def with_peak_memory(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measured(label, *call):
    """In a process of its own, so that the peak memory is this run's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result, gigabytes = pool.submit(with_peak_memory, *call).result()
    figures = f"recall {result.recall:.4f}  NDCG {result.ndcg:.4f}  {result.seconds:6.1f} s  {gigabytes:.1f} GB"
    print(f"  {label:9} {figures}  {result.note}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(TASKS))
    parser.add_argument("--effort", nargs="+", default=["quick", "normal"])
    parser.add_argument("--no-peers", action="store_true", help="compare with the goals alone")
    options = parser.parse_args()
    gains = {effort: [] for effort in options.effort}
    for name in options.names:
        task = TASKS[name]
        print(f"{name}, top {task.k}; goal {task.goal}")
        rivals = (
            {} if options.no_peers else {label: measured(label, tuned, name, *rest) for label, *rest in peers(name)}
        )
        bar = max([task.goal, *(rival.ndcg for rival in rivals.values())])
        for effort in options.effort:
            result = measured(effort, ours, name, effort)
            times = [
                f"{result.seconds / rival.seconds:.2f}x the time of {label}'s grid" for label, rival in rivals.items()
            ]
            print(" " * 11, "; ".join([f"{result.ndcg / bar - 1:+.1%} over {bar}", *times]))
            gains[effort] += [result.ndcg / bar] * (name in TOP_K)
    for effort, ratios in gains.items():
        if len(ratios) == len(TOP_K):
            print(f"{effort}: {statistics.geometric_mean(ratios) - 1:+.1%} in geometric mean over {', '.join(TOP_K)}")


if __name__ == "__main__":
    main()
