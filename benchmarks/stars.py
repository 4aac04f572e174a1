"""RatingModel beside Surprise's SVD and SVD++, all with their default settings."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import surprise
from reference import SAMPLE, SEEDS, films, splits
from stopwatch import timed

from recsys_emb import RatingModel

NAMES = ("movielens", "tweets", "filmtrust")
RATED = [*splits.PAIR, "rating"]


def rows(name):
    if name == "filmtrust":
        return splits.at_random(pd.read_csv(splits.DATA / "filmtrust/ratings.txt", sep=" ", names=RATED))
    return splits.stars(name)


class Surprise:
    def __init__(self, algorithm, train, seed):
        reader = surprise.Reader(rating_scale=(train.rating.min(), train.rating.max()))
        trainset = surprise.Dataset.load_from_df(train[RATED], reader).build_full_trainset()
        self.model = algorithm(random_state=seed).fit(trainset)

    def predict(self, pairs):
        return np.array([self.model.predict(*pair).est for pair in pairs[splits.PAIR].itertuples(index=False)])


def ours(train, seed, **keywords):
    return RatingModel(seed=seed, progress=False).fit(train, **keywords)


def compare(name):
    train, test = rows(name)
    fits = {
        "SVD++": partial(Surprise, surprise.SVDpp),
        "SVD": partial(Surprise, surprise.SVD),
        "RatingModel": ours,
    }
    if "timestamp" in train:
        fits |= {"  without times": partial(ours, time=False), "  with features": partial(ours, items=films(name))}
    print(f"{name}: {len(train):,} training ratings")
    slowest = {}
    for label, fit in fits.items():
        seconds, models = zip(*(timed(partial(fit, train, seed)) for seed in SEEDS), strict=True)
        errors = np.array([model.predict(test.drop(columns="rating")) - test.rating for model in models])
        rmses, slowest[label] = np.sqrt(np.mean(errors**2, 1)), max(seconds)
        print(
            f"  {label:16} RMSE {rmses.mean():.4f}  MAE {np.abs(errors).mean():.4f}  {slowest[label]:5.1f} s, "
            f"{slowest[label] / slowest['SVD++']:.2f}x SVD++'s time  seeds {rmses.round(4)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=NAMES)
    chosen = parser.parse_args().name
    ours(SAMPLE / "ratings.csv", seed=0, items=SAMPLE / "items.csv")  # loads the kernels
    for name in [chosen] if chosen else NAMES:
        compare(name)
