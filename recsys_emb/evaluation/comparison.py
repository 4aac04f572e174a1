"""What a comparison found, in figures and in words."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.display import escape_controls, format_count
from recsys_emb.evaluation.result import MIN_USERS, as_records, mean_intervals, mean_margins
from recsys_emb.evaluation.top_k import Evaluation, ListScores
from recsys_emb.io.summary import DataSummary
from recsys_emb.markup import Displayed, render


class Window(NamedTuple):
    train: pd.DataFrame  # the rows before it, as a function is given them
    test: pd.DataFrame  # those of its rows that the lists were to find


class WindowResult(NamedTuple):
    window: Window
    held_out: str
    scores: dict[int, ListScores]  # by k
    new_users: int
    unanswered: dict[str, int]  # by model, the users who were asked about and got no list
    seen: dict[str, int]  # by function, the places that it gave to items which could be no hits


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Displayed):
    """What `compare` found. Printed, it ends with its `verdict`.

    Attributes:
        table: A row for each model and baseline, with the columns of `evaluate`, over all the windows and at the
            first k. A user counts once for each window that they are in.
        by_window, by_k: The same, indexed by `window` (from 1, the earliest) or by `k`, and then by `name`.
        gains: Indexed by a model's `name` and the row that it is set `against`: the `mean` gain in NDCG, the `low`
            and `high` of its 95% interval, the gain `relative` to that row's NDCG, and the `windows_won`.
        intervals: Each metric's `mean`, `low` and `high`, indexed by `metric` and `name`.
        windows: For each: what was `held_out`, and the numbers of `train_rows`, of `users` scored and of `new_users`.
        splits: For each window, its `train` rows and the `test` rows that were to be found.
        models, k, split: How the test was run.
        remarks: What may make it unfair to a model.
        data: The summary of the rows that were read.
    """

    rules: ClassVar = Evaluation.rules
    measures: ClassVar = Evaluation.measures
    meanings: ClassVar = Evaluation.meanings

    table: pd.DataFrame
    by_window: pd.DataFrame
    by_k: pd.DataFrame
    gains: pd.DataFrame
    intervals: pd.DataFrame
    windows: pd.DataFrame
    splits: list[Window]
    models: list[str]
    k: list[int]
    split: str
    remarks: list[str]
    data: DataSummary

    @property
    def verdict(self) -> str:
        """The first model against the best of the others or, if it is alone, against the best baseline."""
        name, ndcg = self.models[0], self.table["ndcg"]
        rival = ndcg[self.models[1:] or ndcg.index.drop(name)].idxmax()
        gain, count = self.gains.loc[name, rival], len(self.windows)
        size = "" if np.isnan(gain["relative"]) else f"{abs(gain['relative']):.0%} "
        difference = f"{size}{'better' if gain['mean'] > 0 else 'worse'}" if gain["mean"] else "no better"
        if np.isnan(gain["low"]):
            certainty = f"but it takes {MIN_USERS} users to tell"
        elif gain["low"] <= 0 <= gain["high"]:
            certainty = "but this test cannot tell them apart"
        else:
            certainty = "beyond the luck of who was tested"
        sentence = f"By NDCG@{self.k[0]}, {name} ranks {difference} than {rival}, {certainty}."
        if count == 1:
            return f"{sentence} One window can mislead."
        by_window = ", ".join(map(_percent, self.relative_gains(name, rival)))
        return f"{sentence} It won {gain['windows_won']:.0f} of {count} windows: {by_window}."

    def relative_gains(self, name: str, against: str) -> pd.Series:
        """How far one row's NDCG lies above another's, window by window.

        Args:
            name, against: Rows of `table`.

        Returns:
            By window, such as 0.16 for 16% better. It is NaN where the other's NDCG is zero.

        >>> from recsys_emb import Recommender, compare
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": ["tea", "pot", "pot", "tea", "tea", "pot"]})
        >>> compare(bought, {"als": Recommender("als")}, windows=1, split="last").relative_gains("als", "popular")[1]
        np.float64(0.0)
        """
        ndcg = self.by_window["ndcg"].unstack()
        return ndcg[name] / ndcg[against].where(ndcg[against] > 0) - 1

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, which JSON can hold.

        Returns:
            Every member but `splits`, and the `verdict`.

        >>> from recsys_emb import Recommender, compare
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": ["tea", "pot", "pot", "tea", "tea", "pot"]})
        >>> compare(bought, {"als": Recommender("als")}, windows=1, split="last").to_dict()["table"]["als"]["recall"]
        1.0
        """
        facts = {name: value for name, value in vars(self).items() if name != "splits"}
        facts |= {name: as_records(value) for name, value in facts.items() if isinstance(value, pd.DataFrame)}
        return facts | {"table": self.table.to_dict("index"), "data": self.data.to_dict(), "verdict": self.verdict}

    def describe_test(self) -> Iterator[str]:
        for row in self.windows.itertuples():
            new = f"; {row.new_users:,} more had no earlier rows, and are not scored" if row.new_users else ""
            yield f"Window {row.Index}: {row.held_out}, {format_count(row.users, 'user')}{new}"
        yield from (f"Take care: {remark}" for remark in self.remarks)

    def describe_gains(self) -> pd.DataFrame:
        """As text."""
        rows = {}
        for (name, against), gain in self.gains.iterrows():
            base = self.table["ndcg"][against] or np.nan
            rows[name, against] = {
                "NDCG gain": _percent(gain["relative"]),
                "95% interval": f"{_percent(gain['low'] / base)} to {_percent(gain['high'] / base)}",
                "by window": ", ".join(map(_percent, self.relative_gains(name, against))),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(self.gains.index.names)

    def __repr__(self) -> str:
        table = self.table if len(self.k) == 1 else self.by_k
        tables = table.to_string(float_format="{:.4f}".format), self.describe_gains().to_string()
        lines = [str(self.data), *self.describe_test(), *(f"\n{each}" for each in tables), f"\n{self.verdict}"]
        return escape_controls("\n".join(lines))

    def __html__(self, without: Collection[str] = ()) -> str:
        return render("evaluation/comparison.html", result=self, without=without)


def summarize(results: Sequence[WindowResult], models: list[str], split: str, data: DataSummary) -> Comparison:
    """`results` go from the earliest window. A baseline that some window lacks is left out."""
    lengths, numbers = list(results[0].scores), pd.RangeIndex(1, len(results) + 1, name="window")
    firsts = [result.scores[lengths[0]] for result in results]
    names = [name for name in firsts[0].by_user if all(name in scores.by_user for scores in firsts)]

    def by_window(k: int) -> pd.DataFrame:
        return pd.concat([each.scores[k].table.loc[names] for each in results], keys=numbers, names=["window", "name"])

    by_k = pd.concat({k: _pooled(by_window(k)) for k in lengths}, names=["k", "name"])
    # Indexed by user, so that one who is in several windows counts as one draw.
    by_user = {name: pd.concat([scores.by_user[name].rename(str) for scores in firsts]) for name in names}
    by_metric = {
        metric: pd.concat({name: scores[metric] for name, scores in by_user.items()}, axis=1)
        for metric in by_user[names[0]]
    }
    windows: dict[str, list[Any]] = {
        "held_out": [result.held_out for result in results],
        "train_rows": [len(result.window.train) for result in results],
        "users": [result.window.test["user_id"].nunique() for result in results],
        "new_users": [result.new_users for result in results],
    }
    return Comparison(
        table=by_k.loc[lengths[0]],
        by_window=by_window(lengths[0]),
        by_k=by_k,
        gains=_gains(by_metric["ndcg"], by_window(lengths[0])["ndcg"].unstack(), models),
        intervals=pd.concat(
            {name: mean_intervals(each, 1) for name, each in by_metric.items()}, names=["metric", "name"]
        ),
        windows=pd.DataFrame(windows, numbers),
        splits=[result.window for result in results],
        models=models,
        k=lengths,
        split=split,
        remarks=list(_remarks(results, models, sum(windows["users"]))),
        data=data,
    )


def _pooled(by_window: pd.DataFrame) -> pd.DataFrame:
    """Each window counts by its users."""
    users = by_window["users"].groupby("name", sort=False).sum()
    return (
        by_window.mul(by_window["users"], axis=0)
        .groupby("name", sort=False)
        .sum()
        .div(users, axis=0)
        .assign(users=users)
    )


def _gains(by_user: pd.DataFrame, by_window: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    """Each user's two scores are paired, so that how easy a user is cancels out."""
    gains = {}
    for name in models:
        others = by_user.drop(columns=name)
        differences = others.rsub(by_user[name].to_numpy(), axis=0)
        means, margins = differences.mean(), mean_margins(differences)
        columns = {
            "mean": means,
            "low": means - margins,
            "high": means + margins,
            "relative": means / others.mean().where(others.any()),
            "windows_won": by_window[others.columns].lt(by_window[name], axis=0).sum(),
        }
        gains[name] = pd.DataFrame(columns, others.columns)
    return pd.concat(gains, names=["name", "against"])


def _remarks(results: Sequence[WindowResult], models: list[str], users: int) -> Iterator[str]:
    for name in models:
        if count := sum(result.unanswered[name] for result in results):
            yield f"{name} gave no list for {count:,} of the {users:,} users whom it was asked about. They score zero"
        if count := sum(result.seen.get(name, 0) for result in results):
            yield f"{name} gave {format_count(count, 'place')} to items that the user already had, which are no hits"


def _percent(share: float) -> str:
    return "n/a" if np.isnan(share) else f"{share:+.1%}"
