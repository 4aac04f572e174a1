"""A model in daily use, on Online Retail's first purchases: updates beside a refit, and variety beside accuracy.

python benchmarks/daily.py [update] [update-names] [diversity] [--method auto als two-tower neighbours]
"""

import argparse
import copy
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from statistics import mean, median

import pandas as pd
from reference import SEEDS, films, products, splits
from stopwatch import timed

from recsys_emb import Recommender
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.dataset import EntityTable
from recsys_emb.recommend.merging import build_histories

K, DAYS, REPEATS = 10, 14, 3
DIVERSITIES = (0, 0.1, 0.2, 0.3, 0.5, 0.7, 1)
shop = cache(partial(splits.shop, repeats=False))


def with_histories(recommender, rows):
    """Its tables stay as they are, so items that it has no rows for are left out."""
    model, changed = recommender._model, copy.copy(recommender)
    rows = rows[rows.item_id.isin(model.items.categories)]
    users = CategoryEncoder().fit(rows.user_id)
    log = EventLog.from_frame(rows, users.transform(rows.user_id), model.items.transform(rows.item_id))
    log = replace(log, item_count=len(model.items))
    dataset = replace(model.dataset, events=log, tables=model.dataset.tables | {"user": EntityTable(users)})
    changed._fitted = replace(model, dataset=dataset, histories=build_histories(log, model.feedback))
    return changed


def typical(function):
    """The median time, and the result."""
    seconds, results = zip(*(timed(function) for _ in range(REPEATS)), strict=True)
    return median(seconds), results[0]


def ndcg(lists, test):
    return splits.judge(lists, test, K)[1]


def update(method, with_names=False):
    train, test = shop()
    items = products().loc[train.item_id.unique(), ["name"]].reset_index() if with_names else None
    late = train.timestamp > train.timestamp.max() - pd.Timedelta(days=DAYS)
    days, scores = [rows for _, rows in train[late].groupby(train.timestamp.dt.date)], []
    for seed in SEEDS:
        fit_seconds, first = timed(partial(Recommender(method, seed=seed, device="cpu").fit, train[~late], items=items))
        updated, seconds, refit_seconds = first, [], []
        for rows in days:  # by turns, so that both meet the same load on the machine
            spent, updated = typical(lambda model=updated, rows=rows: copy.copy(model).update(rows))
            whole, refit = timed(partial(copy.copy(first).refit, train))
            seconds, refit_seconds = [*seconds, spent], [*refit_seconds, whole]
        models = {"no update": first, "histories": with_histories(first, train), "updated": updated, "refit": refit}
        scores.append({name: ndcg(each.recommend(test.user_id, K), test) for name, each in models.items()})
        whole = median(refit_seconds)
        print(f"  seed {seed}: {', '.join(first.summary().to_dict()['parts'])}; {scores[-1]}")
        print(
            f"    fit {fit_seconds:.1f} s; refit {whole:.2f} s; {len(days)} updates, median {median(seconds):.3f} s, "
            f"slowest {max(seconds):.3f} s: {whole / median(seconds):.1f}x and {whole / max(seconds):.1f}x faster"
        )
    means = pd.DataFrame(scores).mean()
    print(f"  mean {means.round(4).to_dict()}: {means['updated'] / means['refit'] - 1:+.1%} on the refit", flush=True)


def near_duplicates(lists, words):
    """The share of a list's items whose name has half its words in common with that of one above it."""

    def share(items):
        alike = {b for a, b in combinations(items, 2) if 2 * len(words[a] & words[b]) >= len(words[a] | words[b])}
        return len(alike) / len(items)

    return lists.groupby("user_id").item_id.agg(list).map(share).mean()


def genre_count(lists, genres):
    return lists.item_id.map(genres).groupby(lists.user_id).agg(lambda each: len(set().union(*each))).mean()


def diversity(method):
    """Variety is judged by names and genres, which the models never see."""
    words = products().name.str.split().map(frozenset).to_dict()
    genres = films("movielens").set_index("item_id").genres.str.split("|")
    tasks = {
        "Online Retail, near-duplicates": (*shop(), partial(near_duplicates, words=words)),
        "MovieLens small, genres": (*splits.top_k("movielens"), partial(genre_count, genres=genres)),
    }
    for name, (train, test, variety) in tasks.items():
        print(f"  {name}")
        models = [Recommender(method, seed=seed, device="cpu").fit(train) for seed in SEEDS]
        for level in DIVERSITIES:
            lists = [model.recommend(test.user_id, K, diversity=level) for model in models]
            print(f"    {level}: NDCG {mean(ndcg(each, test) for each in lists):.4f}, {mean(map(variety, lists)):.3f}")
        asks = ({}, {"diversity": 0.3})
        times = [typical(partial(models[0].recommend, k=K, **ask))[0] for ask in asks]
        print("    all users: {:.2f} s, with diversity {:.2f} s".format(*times), flush=True)


def main():
    tasks = {"update": update, "update-names": partial(update, with_names=True), "diversity": diversity}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(tasks))
    parser.add_argument("--method", nargs="+", default=["auto"])
    options = parser.parse_args()
    for name in options.names:
        for method in options.method:
            print(f"{name}, {method}")
            tasks[name](method)


if __name__ == "__main__":
    main()
