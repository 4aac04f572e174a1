"""Rules, novelty, audiences, refits and a comparison with implicit.

python benchmarks/campaigns.py [rules] [novelty] [audience] [refit] [compare] [--effort normal]
"""

import argparse
import copy
from functools import partial
from itertools import product
from statistics import mean

import numpy as np
import pandas as pd
from reference import SAMPLE, SEEDS, films, products, splits
from stopwatch import race, timed

import recsys_emb
from recsys_emb import Recommender

K, AUDIENCE, PRODUCTS = 10, 500, 30
NOVELTIES = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 1)
MAIL = {
    "where": {"in_stock": True, "price": {"min": 1}},
    "cap": {"category": 2},
    "boost": "margin",
    "pin": ["85123A"],
    "cooldown": "14d",
}
ASKS = {
    "the weekly mail": {"rules": MAIL, "columns": ["price"]},
    "one from each of 8 aisles": {"rules": {"cap": {"aisle": 1}}},
    "two caps": {"rules": {"cap": {"aisle": 2, "category": 1}}},
    "novelty": {"novelty": 0.5},
}


def rules(make):
    """A product's category is the last word of its name. Its aisle, stock and margin are drawn at random."""
    train, _ = splits.shop(repeats=True)
    items, random = products().loc[train.item_id.unique()].reset_index(), np.random.default_rng(0)
    items = items.assign(
        category=items.name.str.split().str[-1],
        aisle=random.geometric(0.4, len(items)).clip(max=8),
        in_stock=random.random(len(items)) < 0.8,
        margin=random.uniform(0.7, 1.4, len(items)),
    )
    for method in ("auto", "als", "neighbours"):
        model = make(method, repeats=True).fit(train)
        print(f"  {method}: the table takes {timed(partial(model.update, items=items))[0]:.2f} s to renew")
        _time_rules(model, ASKS)
    model = make("auto").fit(splits.top_k("movielens")[0]).update(items=films("movielens"))
    print("  auto, on MovieLens, where a film has several genres")
    _time_rules(model, {f"{most} of a genre": {"rules": {"cap": {"genres": most}}} for most in (3, 2, 1)})


def _time_rules(model, asks):
    for name, ask in asks.items():
        lengths = model.recommend(k=K, **ask).groupby("user_id").size()
        plain, ruled = race(partial(model.recommend, k=K), partial(model.recommend, k=K, **ask), rounds=3)
        print(
            f"    {name}: {ruled / plain:.2f}x the {plain:.2f} s without; mean length {lengths.mean():.2f}", flush=True
        )


def novelty(make):
    for name, (train, test) in {
        "MovieLens small": splits.top_k("movielens"),
        "Online Retail": splits.shop(False),
    }.items():
        counts = train.drop_duplicates(splits.PAIR).item_id.value_counts()
        models, best_known = [make(seed=seed).fit(train) for seed in SEEDS], counts.index[:100]
        print(f"  {name}: the 100 best known are {test.item_id.isin(best_known).mean():.1%} of the test rows")
        for level in NOVELTIES:
            lists = [model.recommend(test.user_id, K, novelty=level) for model in models]
            print(
                f"    {level}: NDCG {mean(splits.judge(each, test, K)[1] for each in lists):.4f}, their share "
                f"{mean(each.item_id.isin(best_known).mean() for each in lists):.1%}, coverage "
                f"{mean(each.item_id.nunique() for each in lists) / len(counts):.1%}",
                flush=True,
            )


def audience(make):
    """The rule takes the users with the most rows, or the most items, whichever does better on the test rows."""
    for name, (train, test) in {"Online Retail": splits.shop(False), "grocery": splits.grocery(False)}.items():
        train = train.drop(columns="order_id", errors="ignore")
        pairs, later = train.drop_duplicates(splits.PAIR), test.drop_duplicates(splits.PAIR)[splits.PAIR]
        counts, model = pairs.item_id.value_counts(), make().fit(train)
        groups = {
            "best-sellers": counts.index[:PRODUCTS],
            "at random from the first 300": counts[:300].sample(PRODUCTS, random_state=0).index,
            "at random from the first 2,000": counts[:2000].sample(10 * PRODUCTS, random_state=0).index,
            "best-sellers of the test rows": later.item_id[later.item_id.isin(counts.index)]
            .value_counts()
            .index[:PRODUCTS],
        }
        print(f"  {name}")
        for group, items in groups.items():
            seconds, ours = timed(partial(model.audience, items, AUDIENCE))
            rule = max(len(_most_active(rows, pairs, items).merge(later)) for rows in (train, pairs))
            found = len(ours.merge(later))
            print(f"    {len(items)} {group}, in {seconds:.1f} s")
            print(f"      {found} buyers, and the most active {rule}: {found / rule:.2f}x", flush=True)
    _new_items(make)


def _new_items(make):
    """Of Online Retail's products, a fifth are left out of training, and known by name and price alone."""
    train, test = splits.shop(True)
    items = products().loc[train.item_id.unique()].reset_index()
    new = splits.at_random(items)[1].item_id
    rows, later = train[~train.item_id.isin(new)], test.drop_duplicates(splits.PAIR)[splits.PAIR]
    pairs = rows.drop_duplicates(splits.PAIR)
    found = len(make().fit(rows, items=items).audience(new, AUDIENCE).merge(later))
    rule = max(len(_most_active(each, pairs, new).merge(later)) for each in (rows, pairs))
    print(f"  Online Retail, {len(new)} new items: {found} buyers, and the most active {rule}: {found / rule:.2f}x")


def _most_active(rows, pairs, items):
    order, buyers = rows.user_id.value_counts().index, pairs.groupby("item_id").user_id.agg(list)
    lists = {item: order[~order.isin(buyers.get(item, []))][:AUDIENCE] for item in items}
    return pd.Series(lists).explode().infer_objects().rename_axis("item_id").reset_index(name="user_id")


def refit(make):
    """The settings are chosen 30 days before the end of the training rows."""
    for name, repeats in (("first purchases", False), ("with repeats", True)):
        train, test = splits.shop(repeats)
        earlier, results = train[train.timestamp < train.timestamp.max() - pd.Timedelta(days=30)], []
        for seed in SEEDS:
            first = make(seed=seed, repeats=repeats).fit(earlier)
            fits = partial(copy.copy(first).refit, train), partial(make(seed=seed, repeats=repeats).fit, train)
            (seconds, refitted), (whole, fresh) = map(timed, fits)
            ndcgs = [splits.judge(each.recommend(test.user_id, K), test, K)[1] for each in (refitted, fresh)]
            cosines = (first.item_vectors() * refitted.item_vectors()).dropna().sum(axis=1)
            results.append((seconds, whole, seconds / whole, *ndcgs, cosines.median()))
        report = (
            "refit {:.1f} s, fit {:.1f} s: {:.2f}x; NDCG {:.4f} and {:.4f}; an item's cosine with its old vector {:.3f}"
        )
        print(f"  Online Retail, {name}: {report.format(*np.mean(results, 0))}", flush=True)


def compare(make):
    """In each window, implicit gets the best of a small grid on the last 30 days of its training rows."""
    from peers import Implicit

    grid = [
        {"dim": dim, "confidence": c, "penalty": c * ratio} for dim, c, ratio in product((64, 256), (2, 8), (3, 12))
    ]

    def implicit(train, users, k):
        is_late = train.timestamp > train.timestamp.max() - pd.Timedelta(days=30)
        earlier, later = splits.known_users(train[~is_late], train[is_late])
        best = max(grid, key=lambda settings: splits.judge(Implicit(earlier, **settings).recommend(k), later, k)[1])
        return Implicit(train, **best).recommend(k)

    rows = pd.concat(splits.shop(True))
    print(recsys_emb.compare(rows, {"recsys_emb": make(), "implicit": implicit}, holdout="30d"))


def main():
    tasks = {task.__name__: task for task in (rules, novelty, audience, refit, compare)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(tasks))
    parser.add_argument("--effort", default="normal")
    options = parser.parse_args()
    Recommender(progress=False).fit(SAMPLE / "ratings.csv").recommend()  # loads the kernels
    for name in options.names:
        print(name)
        tasks[name](partial(Recommender, effort=options.effort, progress=False))


if __name__ == "__main__":
    main()
