"""Similar items beside implicit's ALS and item-kNN, by labels that no model saw. The ALS is tuned on those labels.

python benchmarks/similarity.py [movielens] [tweets] [grocery] [citeulike] [beauty]
"""

import argparse
import re
from itertools import product

import numpy as np
import pandas as pd
from peers import Implicit, Peer
from reference import SEEDS, films, splits
from sklearn.preprocessing import normalize

from recsys_emb import Recommender

K, QUERIES = 10, 500  # the nearest, of the items with most users


def series_of(title):
    """A title without its year, subtitle, number and article."""
    name = re.split(r" \(|:| - ", title)[0]
    name = re.sub(r",? (Part |Vol\. )?(\d|I{1,3}|IV|VI{0,3})$", "", name)
    return re.sub(r", (The|A|An)$", "", name).lower()


def film_labels(name):
    table = films(name).drop_duplicates("item_id").set_index("item_id")
    return splits.ratings(name), {"genres": table.genres.fillna(""), "series": table.title.map(series_of)}


def grocery():
    products = pd.read_parquet(splits.DATA / "grocery/products.parquet").set_index("product_id")
    return splits.grocery(True)[0], {"category": products.product_category.astype(object).fillna("")}


def tags(rows, folder=None):
    return rows, {"tags": splits.cold_items(folder)[2].set_index("item_id").tags}


DATA = {
    "movielens": lambda: film_labels("movielens"),
    "tweets": lambda: film_labels("tweets"),
    "grocery": grocery,
    "citeulike": lambda: tags(splits.citeulike()),
    "beauty": lambda: tags(splits.sequences()[0], splits.DATA / "amazon-beauty"),
}


def judge(nearest, labels):
    """The mean Jaccard of the labels; but for series, the share of a film's others that are among its nearest."""
    scores = {}
    for name, column in labels.items():
        sets = column.map(lambda cell: set(cell.split("|")) - {""}).to_dict()
        by_query = {
            query: [jaccard(sets.get(query, set()), sets.get(other, set())) for other in others]
            for query, others in nearest.items()
        }
        if name == "series":
            others = column.map(column.value_counts() - 1).clip(upper=K)
            scores[name] = np.mean([sum(found) / others[query] for query, found in by_query.items() if others[query]])
        else:
            scores[name] = np.mean([sum(found) / K for found in by_query.values()])
    return pd.Series(scores)


def jaccard(first, second):
    return len(first & second) / max(1, len(first | second))


def by_cosine(vectors, items, queries):
    rows = items.get_indexer(queries)
    cosines = normalize(vectors)[rows] @ normalize(vectors).T
    cosines = cosines if isinstance(cosines, np.ndarray) else cosines.toarray()
    cosines[np.arange(len(rows)), rows] = -np.inf
    return dict(zip(queries, items.to_numpy()[np.argsort(-cosines, kind="stable")[:, :K]], strict=True))


def compare(name):
    rows, labels = DATA[name]()
    queries = rows.drop_duplicates(splits.PAIR).item_id.value_counts().index[:QUERIES]
    plain, grid = Peer(rows), []
    for dim, ratio in product((64, 256), (1, 3)):
        als = Implicit(rows, dim=dim, confidence=10, penalty=10 * ratio)
        grid.append(judge(by_cosine(als.model.item_factors, als.items, queries), labels))
    ours = []
    for seed in SEEDS:
        model = Recommender(effort="quick", seed=seed, progress=False).fit(rows)
        similar = model.similar_items(queries, K)
        ours.append(judge(similar.groupby("item_id").similar_id.agg(list), labels))
    table = pd.DataFrame(
        {
            "item-kNN": judge(by_cosine(plain.matrix.T, plain.items, queries), labels),
            "implicit": pd.DataFrame(grid).max(),
            "ours": pd.DataFrame(ours).mean(),
        }
    )
    table["gain"] = table.ours / table[["item-kNN", "implicit"]].max(axis=1) - 1
    print(name, table.round(3), sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(DATA))
    for name in parser.parse_args().names:
        compare(name)
