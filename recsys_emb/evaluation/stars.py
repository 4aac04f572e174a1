"""A RatingModel beside the mean and the biases, on ratings that it was not fitted on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops.bag_sums import bag_sums
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.ridge import Ridge
from recsys_emb.errors import DataError, option
from recsys_emb.evaluation.baselines import PAIR, is_among
from recsys_emb.evaluation.holdout import Split
from recsys_emb.evaluation.result import FEWEST_USERS, Gain, as_plain, resampled_gain
from recsys_emb.files.interactions import DataSummary, Interactions
from recsys_emb.files.tables import Source
from recsys_emb.recommend.ratings.fitted import latest_ratings
from recsys_emb.recommend.ratings.rating_model import RatingModel

BIAS_PENALTY, BIAS_STEPS = 5.0, 30
IN_WORDS = {"mean": "the mean rating", "biases": "the mean with a bias for each user and item"}


@dataclass(frozen=True, repr=False, eq=False)
class RatingEvaluation:
    """Print it, take the figures from `table`, or all the facts from `to_dict()`."""

    table: pd.DataFrame
    split: str
    baseline: str
    gain: Gain
    data: DataSummary
    held_out: str
    users: int

    @property
    def verdict(self) -> str:
        """One sentence for someone who will not read the table."""
        ours, theirs = self.table.loc["model"], self.table.loc[self.baseline]
        opening = (
            f"The model's predictions were off by {ours.mae:.2f} on average, against {theirs.mae:.2f} for the best "
            f"simple rule, {IN_WORDS[self.baseline]}"
        )
        if self.users < FEWEST_USERS:
            return f"{opening}, but {self.users} is too few users to tell which is better."
        if self.gain.low <= 0 <= self.gain.high:
            return f"{opening}, and this test cannot tell them apart."
        size = f"{abs(self.gain.mean) / theirs.rmse:.1%} " if theirs.rmse else ""
        return f"{opening}, and its RMSE is {size}{'lower' if self.gain.mean > 0 else 'higher'}, beyond chance."

    def to_dict(self) -> dict[str, Any]:
        return as_plain(self)

    def __repr__(self) -> str:
        lines = [
            str(self.data),
            f"Held out: {self.held_out} ({self.table['ratings'].iloc[0]:,} ratings by {self.users:,} users)\n",
            self.table.to_string(float_format="{:.4f}".format),
            f"\nRMSE of {self.baseline} less the model's: {self.gain}",
            self.verdict,
        ]
        return "\n".join(lines)


def evaluate_stars(
    data: Interactions, chosen: Split, model: RatingModel, items: Source | None, users: Source | None, seed: int
) -> RatingEvaluation:
    train, test = (latest_ratings(data.frame[rows]) for rows in (~chosen.held, chosen.held))
    test = test[~is_among(test, train)]
    if test.empty:
        raise DataError(
            f"There is nothing to judge: of {chosen.in_words}, none rates an item that is new to its user. "
            f"Try another {option('split')} or more data."
        )
    model.fit(Interactions(train, data.summary(), data._form), items=items, users=users)
    predicted = {
        "model": model.predict(test[[column for column in (*PAIR, "timestamp") if column in test]]),
        "mean": train["rating"].mean(),
        "biases": _by_biases(train, test),
    }
    errors = pd.DataFrame({name: test["rating"] - each for name, each in predicted.items()})
    table = pd.DataFrame({"rmse": errors.pow(2).mean() ** 0.5, "mae": errors.abs().mean(), "ratings": len(test)})
    best = table["rmse"].drop("model").idxmin()
    sums = errors[[best, "model"]].pow(2).assign(ratings=1).groupby(test["user_id"]).sum().to_numpy()

    def gain(by_user: np.ndarray) -> float:
        theirs, ours, count = by_user.sum(0)
        return (theirs / count) ** 0.5 - (ours / count) ** 0.5

    gained = resampled_gain(sums, gain, seed)
    return RatingEvaluation(table, chosen.name, best, gained, data.summary(), chosen.in_words, len(sums))


def _by_biases(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    users, items = (CategoryEncoder().fit(train[column]) for column in PAIR)

    def bags(frame: pd.DataFrame) -> Bags:
        rows = users.transform(frame["user_id"]), len(users) + items.transform(frame["item_id"])
        return Bags.joined(*(Bags.singles(torch.from_numpy(each)) for each in rows))

    ratings = train["rating"].to_numpy("float64")
    centred = torch.from_numpy(ratings - ratings.mean()).float()[:, None]
    biases = Ridge(bags(train), len(users) + len(items)).solve(centred, BIAS_PENALTY, BIAS_STEPS)
    return (ratings.mean() + bag_sums(biases, bags(test))[:, 0].numpy()).clip(ratings.min(), ratings.max())
