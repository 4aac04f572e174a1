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
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.evaluation.baselines import PAIR
from recsys_emb.evaluation.holdout import Holdout, encode_events, split_rows
from recsys_emb.evaluation.result import Metric, Result, Rows, bootstrap_gain, breakdown, mean_intervals
from recsys_emb.io.interactions import Interactions
from recsys_emb.recommend.ratings.model import RatingModel, rated_rows

BIAS_PENALTY, BIAS_STEPS = 5.0, 30


@dataclass(frozen=True, repr=False, eq=False)
class RatingEvaluation(Result):
    """What `evaluate` found of a RatingModel. It has the members of an `Evaluation`, but `k`, `liked` and `repeats`.

    Attributes:
        table: The `rmse`, `mae` and number of `ratings` of the `model`, the `mean` and the `biases`.
        gain: The better baseline's RMSE less the model's, with its 95% interval.
        users: The number scored.
        baseline, intervals, split, held_out, model, data: As for an `Evaluation`.
        by_history, by_popularity: The mean error, by the number of the user's training rows, and of the item's.
    """

    rules: ClassVar = {"mean": "the mean rating", "biases": "the mean with a bias for each user and item"}
    meanings: ClassVar = {
        "rmse": "Root mean squared error, in which large misses weigh more. Lower is better.",
        "mae": "Mean absolute error: by how many stars a prediction misses, on average.",
    }
    measures: ClassVar = {
        "rmse": Metric("RMSE", ".3f", "Large errors count more; lower is better"),
        "mae": Metric("MAE", ".3f", "The mean error; lower is better"),
    }

    model: RatingModel
    users: int

    def _compare(self, model: pd.Series, baseline: pd.Series) -> tuple[str, str]:
        size = f"{abs(self.gain.mean) / baseline.rmse:.1%} " if baseline.rmse else ""
        difference = f"{size}lower" if self.gain.mean > 0 else f"{size}higher"
        return (
            f"RMSE is {difference if self.gain.mean else 'no lower'}",
            f"its predictions were off by {model.mae:.2f} on average, and the rule's by {baseline.mae:.2f}",
        )

    def describe_test(self) -> list[str]:
        ratings = format_count(len(self.tested.judged), "rating")
        return [f"Held out: {self.held_out} ({ratings} by {format_count(self.users, 'user')})"]

    def describe_gain(self) -> str:
        return f"RMSE gain over {self.baseline}: {self.gain}"


def evaluate_ratings(
    data: Interactions, model: RatingModel, fit_keywords: dict[str, Any], split: str, holdout: Holdout, seed: int
) -> RatingEvaluation:
    """This fits `model`, with the keywords in `fit_keywords`."""
    if split == "sessions":
        raise SettingError(f"The split 'sessions' is for lists. Choose another with {option('split')}.")
    data = rated_rows(data)
    chosen = split_rows(data, encode_events(data.events), split, holdout, False, seed)
    training, test = chosen.training, chosen.relevant_rows(liked=None, repeats=False)
    train = chosen.data.frame.iloc[chosen.events.latest_of_pairs(np.flatnonzero(~chosen.held))]
    if test.empty:
        raise DataError(
            f"There is nothing to judge: of {chosen.in_words}, none rates an item that is new to its user. "
            f"Try another {option('split')} or more data."
        )
    model.fit(training, **fit_keywords)
    predicted = {
        "model": model._model.predict(test),
        "mean": train["rating"].mean(),
        "biases": _predict_by_biases(train, test),
    }
    errors = pd.DataFrame({name: test["rating"] - values for name, values in predicted.items()})
    errors = errors.abs().set_axis(test["user_id"])
    table = pd.DataFrame({"rmse": errors.pow(2).mean() ** 0.5, "mae": errors.mean(), "ratings": len(test)})
    best = table["rmse"].drop("model").idxmin()
    sums = errors[[best, "model"]].pow(2).assign(ratings=1).groupby(level=0).sum().to_numpy()

    def gain(by_user: np.ndarray) -> float:
        baseline, ours, count = by_user.sum(0)
        return (baseline / count) ** 0.5 - (ours / count) ** 0.5

    intervals = {"rmse": mean_intervals(errors.pow(2)) ** 0.5, "mae": mean_intervals(errors)}
    return RatingEvaluation(
        table=table,
        intervals=pd.concat(intervals, names=["metric", "name"]),
        by_history=breakdown(errors, test["user_id"], train["user_id"]),
        by_popularity=breakdown(errors, test["item_id"], train["item_id"]),
        split=chosen.name,
        baseline=best,
        gain=bootstrap_gain(sums, gain, seed),
        data=chosen.data.summary(),
        held_out=chosen.in_words,
        model=model,
        tested=Rows(training.frame, chosen.test, test),
        users=len(sums),
    )


def _predict_by_biases(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    users, items = (CategoryEncoder().fit(train[column]) for column in PAIR)

    def bags(frame: pd.DataFrame) -> Bags:
        user_rows = torch.from_numpy(users.transform(frame["user_id"]))
        item_rows = torch.from_numpy(items.transform(frame["item_id"]))
        return Bags.from_matrix(torch.stack([user_rows, len(users) + item_rows], 1))

    ratings = train["rating"].to_numpy("float64")
    centred = torch.from_numpy(ratings - ratings.mean()).float()[:, None]
    biases = Ridge(bags(train), len(users) + len(items)).solve(centred, BIAS_PENALTY, BIAS_STEPS)
    return (ratings.mean() + bag_sums(biases, bags(test))[:, 0].numpy()).clip(ratings.min(), ratings.max())
