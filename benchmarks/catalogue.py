"""Large catalogues: the cost of a fit, and lists from an index beside exact ones.

python benchmarks/catalogue.py [million] [grocery] [recall]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import generated
import numpy as np
from reference import SAMPLE, splits
from scale import HELD_OUT, apart, fit, ndcg, write_rows
from stopwatch import median_wait, timed

from recsys_emb import Recommender
from recsys_emb.core import retrieval

# Rows, users, and the items that they are drawn from, of which about nine in ten are taken.
SIZES = ((1_000_000, 50_000, 115_000), (10_000_000, 500_000, 1_150_000))
USERS = 8192


def share_found(lists, exact, keys=("user_id", "item_id")):
    return len(exact.merge(lists, on=list(keys))) / len(exact)


def compare_lists(label, model):
    users = np.random.default_rng(0).permutation(model._model.users.categories)[:USERS].tolist()
    with mock.patch.object(retrieval, "MIN_ITEMS", 0):
        building, _ = timed(partial(model.recommend, users[:1]))
        one, one_exact = (median_wait(partial(model.recommend, exact=exact), users[:100]) for exact in (False, True))
        model.recommend(users[:300], exact=True)  # loads the kernels for batches
        (seconds, lists), (exact_seconds, exact) = (
            timed(partial(model.recommend, users, exact=exact)) for exact in (False, True)
        )
        baskets = [items[:3] for items in exact.groupby("user_id").item_id.agg(list)[:1000]]
        for_baskets = (model.recommend_for_each(baskets, exact=exact) for exact in (False, True))
        print(
            f"  {label}: the index is built in {building:.1f} s; one list {one:.1f} ms, or {one_exact:.1f} ms exactly; "
            f"{len(users):,} lists {seconds:.2f} s, or {exact_seconds:.2f} s: {exact_seconds / seconds:.1f}x; "
            f"they have {share_found(lists, exact):.2%} of the exact top 10, and those of baskets "
            f"{share_found(*for_baskets, ('basket', 'item_id')):.2%}",
            flush=True,
        )


def million():
    """From a CSV to a saved `quick` model, in a process of its own."""
    costs = []
    with tempfile.TemporaryDirectory() as name:
        for rows, users, items in SIZES:
            train, test = generated.split(generated.ratings(rows + HELD_OUT, users, items), HELD_OUT)
            write_rows(folder := Path(name), train)
            seconds, gigabytes = apart(fit, folder)
            costs.append((seconds, gigabytes))
            loading, model = timed(partial(Recommender.load, folder / "model", progress=False))
            print(
                f"{rows:,} rows, {train.item_id.nunique():,} items: fit {seconds:.0f} s, {gigabytes:.2f} GB; "
                f"file {(folder / 'model').stat().st_size / 1e6:.0f} MB, loaded in {loading:.1f} s"
            )
            compare_lists("auto", model)
            popular = Recommender("popular").fit(train.iloc[:, :2])
            print(f"  NDCG@20 {ndcg(model, test):.4f}, of popular items {ndcg(popular, test):.4f}")
    print("Ten times the data take {:.1f}x the time and {:.1f}x the memory".format(*np.divide(costs[1], costs[0])))


def grocery():
    train, test = splits.grocery(repeats=False)
    for label, rows in (("without its orders", train.drop(columns="order_id")), ("with them", train)):
        seconds, model = timed(partial(Recommender(effort="quick", progress=False).fit, rows))
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder) / "model")
            _, score = splits.judge(model.recommend(test.user_id.unique()), test, 10)
            print(
                f"grocery, {label}: fit {seconds:.0f} s, file {path.stat().st_size / 1e6:.0f} MB, NDCG@10 {score:.4f}"
            )


def recall():
    """Real catalogues, which are too small to get an index unasked. Under `als` all depends on it."""
    sets = {"grocery": splits.grocery(repeats=False)[0].drop(columns="order_id"), "gowalla": splits.top_k("gowalla")[0]}
    for name, train in sets.items():
        print(f"{name}, {train.item_id.nunique():,} items")
        compare_lists("auto", Recommender(effort="quick", progress=False).fit(train))
        compare_lists(
            "als", Recommender("als", dim=128, penalty=60, confidence=20, epochs=6, progress=False).fit(train)
        )
        settings = {"epochs": 4, "learning_rate": 0.02, "loss": "softmax"}
        compare_lists("two-tower", Recommender("two-tower", progress=False, **settings).fit(train))


BENCHMARKS = {"million": million, "grocery": grocery, "recall": recall}

if __name__ == "__main__":
    Recommender(progress=False).fit(SAMPLE / "ratings.csv")  # loads most of the kernels
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
