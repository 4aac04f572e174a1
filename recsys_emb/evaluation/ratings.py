"""A RatingModel beside the mean and the biases, on ratings that it was not fitted on."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.solvers import Ridge
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, option
from recsys_emb.evaluation.baselines import PAIR, is_among
from recsys_emb.evaluation.holdout import HELD_OUT, Holdout, split_rows
from recsys_emb.evaluation.result import Measure, Result, Rows, breakdown, estimates, resampled_gain
from recsys_emb.io.interactions import Interactions
from recsys_emb.recommend.ratings.model import RatingModel, latest_ratings

BIAS_PENALTY, BIAS_STEPS = 5.0, 30


@dataclass(frozen=True, repr=False, eq=False)
class RatingEvaluation(Result):
    """Print it, take the figures from `table`, or all the facts from `to_dict()`."""

    rules: ClassVar = {"mean": "the mean rating", "biases": "the mean with a bias for each user and item"}
    measures: ClassVar = {
        "rmse": Measure("RMSE", ".3f", "Large errors count more; lower is better"),
        "mae": Measure("MAE", ".3f", "The mean error; lower is better"),
    }

    model: RatingModel
    users: int

    def _compared(self, ours: pd.Series, theirs: pd.Series) -> tuple[str, str]:
        size = f"{abs(self.gain.mean) / theirs.rmse:.1%} " if theirs.rmse else ""
        return (
            f"RMSE is {size + ('lower' if self.gain.mean > 0 else 'higher') if self.gain.mean else 'no lower'}",
            f"its predictions were off by {ours.mae:.2f} on average, and the rule's by {theirs.mae:.2f}",
        )

    def test_in_words(self) -> list[str]:
        ratings = format_count(len(self.tested.judged), "rating")
        return [f"Held out: {self.held_out} ({ratings} by {format_count(self.users, 'user')})"]

    def gain_in_words(self) -> str:
        return f"RMSE gain over {self.baseline}: {self.gain}"


def evaluate_stars(
    data: Interactions, model: RatingModel, extras: dict[str, Any], split: str, holdout: Holdout, seed: int
) -> RatingEvaluation:
    """This fits `model`, with the keywords in `extras`."""
    chosen = split_rows(data.frame, split, holdout, False, seed)
    shown, held = data.without(chosen.held, HELD_OUT), data.frame[chosen.held]
    train, test = latest_ratings(shown.frame), latest_ratings(held)
    test = test[~is_among(test, train)]
    if test.empty:
        raise DataError(
            f"There is nothing to judge: of {chosen.in_words}, none rates an item that is new to its user. "
            f"Try another {option('split')} or more data."
        )
    model.fit(shown, **extras)
    predicted = {
        "model": model.predict(test[[column for column in (*PAIR, "timestamp") if column in test]]),
        "mean": train["rating"].mean(),
        "biases": _by_biases(train, test),
    }
    errors = pd.DataFrame({name: test["rating"] - each for name, each in predicted.items()})
    errors = errors.abs().set_axis(test["user_id"])
    table = pd.DataFrame({"rmse": errors.pow(2).mean() ** 0.5, "mae": errors.mean(), "ratings": len(test)})
    best = table["rmse"].drop("model").idxmin()
    sums = errors[[best, "model"]].pow(2).assign(ratings=1).groupby(level=0).sum().to_numpy()

    def gain(by_user: np.ndarray) -> float:
        theirs, ours, count = by_user.sum(0)
        return (theirs / count) ** 0.5 - (ours / count) ** 0.5

    intervals = {"rmse": estimates(errors.pow(2)) ** 0.5, "mae": estimates(errors)}
    return RatingEvaluation(
        table=table,
        intervals=pd.concat(intervals, names=["metric", "name"]),
        by_history=breakdown(errors, test["user_id"], train["user_id"]),
        by_popularity=breakdown(errors, test["item_id"], train["item_id"]),
        split=chosen.name,
        baseline=best,
        gain=resampled_gain(sums, gain, seed),
        data=data.summary(),
        held_out=chosen.in_words,
        model=model,
        tested=Rows(shown.frame, held, test),
        users=len(sums),
    )


def _by_biases(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    users, items = (CategoryEncoder().fit(train[column]) for column in PAIR)

    def bags(frame: pd.DataFrame) -> Bags:
        rows = users.transform(frame["user_id"]), len(users) + items.transform(frame["item_id"])
        return Bags.joined(*(Bags.singles(torch.from_numpy(each)) for each in rows))

    ratings = train["rating"].to_numpy("float64")
    centred = torch.from_numpy(ratings - ratings.mean()).float()[:, None]
    biases = Ridge(bags(train), len(users) + len(items)).solve(centred, BIAS_PENALTY, BIAS_STEPS)
    return (ratings.mean() + bag_sums(biases, bags(test))[:, 0].numpy()).clip(ratings.min(), ratings.max())
