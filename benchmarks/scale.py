"""How time and memory grow, on generated data. Each run is a process of its own, from a file to a file."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import generated
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from stopwatch import highest_memory, timed

from recsys_emb import Recommender, ranking_metrics

SIZES = ((2_000_000, 20_000, 5_000), (2_000_000, 200_000, 50_000), (20_000_000, 200_000, 50_000))  # rows, users, items
HELD_OUT = 20_000


def apart(function, *arguments):
    """Its seconds, and the peak gigabytes of its whole process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()


def _measured(function, *arguments):
    return timed(lambda: function(*arguments))[0], highest_memory() / 1000


def fit(folder, method="auto"):
    """A trained method runs for one epoch, with no search."""
    settings = {} if method == "auto" else {"epochs": 1, "learning_rate": 0.02, "loss": "softmax"}
    model = Recommender(method, effort="quick", device="cpu", progress=False, **settings)
    model.fit(folder / "rows.csv").save(folder / "model")


def write_lists(folder, users=None, explain=False):
    model = Recommender.load(folder / "model", device="cpu", progress=False)
    model.write_recommendations(folder / "lists.parquet", users, 20, explain=explain)


def write_rows(folder, rows):
    pa.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), folder / "rows.csv")


def ndcg(model, test):
    return ranking_metrics(model.recommend(test.user_id.unique(), 20), test[["user_id", "item_id"]], k=20)["ndcg"]


def growth():
    with tempfile.TemporaryDirectory() as name:
        for rows, users, items in SIZES:
            train, test = generated.split(generated.ratings(rows + HELD_OUT, users, items), HELD_OUT)
            write_rows(folder := Path(name), train)
            fitting, listing = apart(fit, folder), apart(write_lists, folder)
            model, popular = Recommender.load(folder / "model"), Recommender("popular").fit(train.iloc[:, :2])
            print(
                f"{rows:,} rows, {users:,} users, {items:,} items: fit {fitting[0]:.0f} s, {fitting[1]:.2f} GB; "
                f"all lists {listing[0]:.0f} s, {listing[1]:.2f} GB; "
                f"NDCG@20 {ndcg(model, test):.4f}, of popular items {ndcg(popular, test):.4f}"
            )


def extremes(rows=1_000_000, users=100_000, items=100_000):
    """As many rows are added in each case."""
    frame = generated.ratings(rows + users, users, items)
    base, added = frame[:rows], frame[rows:]
    cases = {
        "ordinary rows": added,
        "one user with every item": added.assign(user_id=0, item_id=np.arange(len(added))),
        "one item with every user": added.assign(user_id=np.arange(len(added)), item_id=0),
    }
    with tempfile.TemporaryDirectory() as name:
        for case, extra in cases.items():
            write_rows(folder := Path(name), pd.concat([base, extra]))
            figures = {method: apart(fit, folder, method) for method in ("two-tower", "sequence", "auto")}
            figures["lists with reasons"] = apart(write_lists, folder, range(1000), True)
            print(
                f"{case}: "
                + "; ".join(f"{job} {seconds:.0f} s, {peak:.2f} GB" for job, (seconds, peak) in figures.items())
            )
