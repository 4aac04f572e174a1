"""The default Recommender on logs with event types, sessions and orders, each beside the simple rule for its task.

python benchmarks/shops.py [events] [sessions] [orders-shop] [orders-grocery] [grocery] [dislikes]
    [--effort normal] [--seed 0]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from reference import SAMPLE, splits
from scipy import sparse
from stopwatch import timed

from recsys_emb import Recommender

PAIR = splits.PAIR
HALF_LIFE_DAYS = 120


def ranked(k, *tables):
    """Each user's first k distinct items, from one table after another."""
    lists = pd.concat(table[PAIR] for table in tables).drop_duplicates()
    lists["rank"] = lists.groupby("user_id").cumcount() + 1
    return lists[lists["rank"] <= k]


def by_basket(lists):
    return lists.rename(columns={"basket": "user_id"})


def ndcg(lists, test):
    return {"NDCG@10": splits.judge(lists, test, 10)[1]}


def next_item_metrics(lists, test):
    ranks = lists.merge(test, on=PAIR)["rank"]
    return {"hit rate@20": len(ranks) / len(test), "MRR@20": (1 / ranks).sum() / len(test)}


def events(fit):
    train, test = splits.events()
    yield "default", ndcg(fit(train).recommend(k=10), test)
    bought = train[train.event_type == "purchase"]
    is_bought = pd.MultiIndex.from_frame(train[PAIR]).isin(pd.MultiIndex.from_frame(bought[PAIR]))
    rest = Recommender(effort="quick", progress=False).fit(bought[PAIR]).recommend(test.user_id, 10)
    yield "marked items, then lists from purchases", ndcg(ranked(10, train[~is_bought], rest), test)


def sessions(fit):
    train, baskets, test = splits.sessions()
    lists = fit(train, repeats=True).recommend_for_each(baskets, 20, repeats=True)
    yield "default", next_item_metrics(by_basket(lists), test)
    own = pd.Series([basket[::-1] for basket in baskets]).explode().astype(int).reset_index().set_axis(PAIR, axis=1)
    rest = by_basket(Recommender(effort="quick", progress=False).fit(train).recommend_for_each(baskets, 20))
    yield "own items, latest first, then quick lists", next_item_metrics(ranked(20, own, rest), test)


def orders(name, fit):
    train, baskets, test = splits.orders(name)
    yield "default", ndcg(by_basket(fit(train).recommend_for_each(baskets, 10)), test)
    lines = train.drop_duplicates(["order_id", "item_id"])
    columns, items = pd.factorize(lines.item_id)
    matrix = sparse.csr_array((np.ones(len(lines)), (pd.factorize(lines.order_id)[0], columns)))
    together, counts = (matrix.T @ matrix).tocsr(), matrix.sum(0)

    def pair_rule(power):
        pairs = []
        for order, basket in baskets.items():
            rows = [row for row in items.get_indexer(basket) if row >= 0]
            scores = counts[rows] ** -0.5 @ together[rows] * counts**-power
            scores[rows] = -1
            best = np.argpartition(-scores, 10)[:10]
            pairs += [(order, item) for item in items[best[np.argsort(-scores[best])]]]
        return ndcg(ranked(10, pd.DataFrame(pairs, columns=PAIR)), test)

    # Plain counts would give best-sellers. How far to discount those is chosen on the test rows, as for any peer.
    yield "pairs counted within orders", max(map(pair_rule, (0.25, 0.35, 0.5)), key=lambda result: result["NDCG@10"])


def grocery(fit):
    train, test = splits.grocery(True)
    yield "default", ndcg(fit(train, repeats=True).recommend(k=10), test)
    ages = (train.timestamp.max() - train.timestamp) / pd.Timedelta(days=HALF_LIFE_DAYS)
    own = train.assign(faded=0.5**ages).groupby(PAIR).faded.sum().sort_values(ascending=False).reset_index()
    yield f"buy-again with a half-life of {HALF_LIFE_DAYS} days", ndcg(ranked(10, own), test)


def dislikes(fit):
    """Each of 100 users gives half a star to three well-known films that they have not rated."""
    train, _ = splits.top_k("movielens")
    model, random = fit(train), np.random.default_rng(0)
    films, before, after = model.catalogue().index, [], []
    for user in random.choice(train.user_id.unique(), 100, replace=False):
        disliked = random.choice(films[:1000].difference(train.item_id[train.user_id == user]), 3, replace=False)
        neighbours = set(model.similar_items(disliked).similar_id) - set(disliked)
        for ranks, ratings in ((before, {}), (after, dict.fromkeys(disliked, 0.5))):
            lists = model.recommend_for(ratings, len(films), user=user)
            ranks += lists["rank"][lists.item_id.isin(neighbours)].tolist()
    yield "default", {"median rank of their neighbours": np.median(after)}
    yield "without those ratings", {"median rank of their neighbours": np.median(before)}


TASKS = {
    "events": events,
    "sessions": sessions,
    "orders-shop": partial(orders, "shop"),
    "orders-grocery": partial(orders, "grocery"),
    "grocery": grocery,
    "dislikes": dislikes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(TASKS))
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    Recommender(progress=False).fit(SAMPLE / "ratings.csv").recommend()  # loads the kernels

    def fit(train, **keywords):
        model = Recommender(effort=options.effort, seed=options.seed, progress=False, **keywords)
        print(f"  fitted in {timed(partial(model.fit, train))[0]:.0f} s")
        return model

    for name in options.names:
        print(name)
        (_, ours), (rule, theirs) = TASKS[name](fit)
        for metric, value in ours.items():
            print(f"  {metric}: {value:.4f}; {rule}: {theirs[metric]:.4f}; {value / theirs[metric]:.2f}x", flush=True)


if __name__ == "__main__":
    main()
