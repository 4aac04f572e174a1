"""A model in daily use, on Online Retail's first purchases: updates beside a refit, and variety beside accuracy.

python benchmarks/daily.py [update] [diversity] [--method auto als two-tower neighbours]
"""

import argparse
import copy
from dataclasses import replace
from functools import cache, partial
from itertools import combinations
from statistics import mean, median

import pandas as pd
from reference import SEEDS, films, splits, timed

from recsys_emb import Recommender, read_interactions
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.effort import EFFORTS
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.parts import Job
from recsys_emb.recommend.search.plan import Recipe

K, DAYS, REPEATS = 10, 14, 5
DIVERSITIES = (0, 0.1, 0.2, 0.3, 0.5, 0.7, 1)
shop = cache(partial(splits.shop, repeats=False))


def with_changes(recommender, **changes):
    changed = copy.copy(recommender)
    changed._fitted = replace(recommender._model, **changes)
    return changed


def refitted(recommender, rows, seed):
    """From the rows and from scratch, with the parts, settings and weights that it has, and with no search."""
    model, users, items = recommender._model, CategoryEncoder(), CategoryEncoder(by_frequency=True)
    log = EventLog.of(read_interactions(rows).frame, users, items, None)
    histories, job = log.histories(model.feedback), Job(len(items), None, EFFORTS["normal"], seed, model.device, False)

    def again(blend):
        recipes = (Recipe(m.part.name, m.weight, m.part.settings, m.emphasis.settings) for m in blend.members)
        return Blend([recipe.fit(histories, job) for recipe in recipes])

    parts = {"blend": again(model.blend), "fallback": again(model.fallback)}
    return with_changes(recommender, users=users, items=items, log=log, histories=histories, **parts)


def with_histories(recommender, rows):
    """Its tables stay as they are, so items that it does not know are left out."""
    model = recommender._model
    rows = rows[rows.item_id.isin(model.items.categories)]
    users = CategoryEncoder().fit(rows.user_id)
    log = EventLog.of_rows(rows, users.transform(rows.user_id), model.items.transform(rows.item_id), None)
    return with_changes(recommender, users=users, log=log, histories=log.histories(model.feedback))


def typical(function):
    """The median time, and the result."""
    seconds, results = zip(*(timed(function) for _ in range(REPEATS)), strict=True)
    return median(seconds), results[0]


def ndcg(lists, test):
    return splits.judge(lists, test, K)[1]


def update(method):
    train, test = shop()
    late = train.timestamp > train.timestamp.max() - pd.Timedelta(days=DAYS)
    days, scores = [rows for _, rows in train[late].groupby(train.timestamp.dt.date)], []
    for seed in SEEDS:
        fit_seconds, first = timed(partial(Recommender(method, seed=seed, device="cpu").fit, train[~late]))
        updated, seconds, refit_seconds = first, [], []
        for rows in days:  # by turns, so that both meet the same load on the machine
            spent, updated = typical(lambda model=updated, rows=rows: copy.copy(model).update(rows))
            whole, refit = timed(partial(refitted, first, train, seed))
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
    lines = pd.read_csv(splits.DATA / "online-retail/transactions.csv.gz").dropna(subset=["CustomerID"])
    words = dict(zip(lines.StockCode.str.upper(), lines.Description.str.split().map(frozenset), strict=True))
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
        asks = ({}, {"diversity": 0.3}, {"explain": True})
        times = [typical(partial(models[0].recommend, k=K, **ask))[0] for ask in asks]
        print("    all users: {:.2f} s, with diversity {:.2f} s, with reasons {:.2f} s".format(*times), flush=True)


def main():
    tasks = {"update": update, "diversity": diversity}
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
