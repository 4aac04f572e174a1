"""What an evaluation found, of lists or of stars, in figures and in words."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.display import format_range
from recsys_emb.io.summary import DataSummary
from recsys_emb.markup import Displayed, render

RESAMPLES = 2000
MIN_USERS = 20  # with fewer, an interval is far too narrow
STANDARD_ERRORS = 1.96
QUARTILES = (0.25, 0.5, 0.75)


class Gain(NamedTuple):
    """By how much the model beats the baseline, and the 95% interval of that."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.4f} (95% interval {self.low:+.4f} to {self.high:+.4f})"


class Rows(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    judged: pd.DataFrame  # those of `test` that were scored


class Metric(NamedTuple):
    label: str
    form: str  # for `format`
    meaning: str


@dataclass(frozen=True, repr=False, eq=False)
class Result(Displayed, ABC):
    """What the evaluations of lists and of ratings share."""

    rules: ClassVar[dict[str, str]]  # each baseline in words
    measures: ClassVar[dict[str, Metric]]  # the metrics that are drawn
    meanings: ClassVar[dict[str, str]]  # of the table's columns

    table: pd.DataFrame
    intervals: pd.DataFrame
    by_history: pd.DataFrame
    by_popularity: pd.DataFrame
    split: str
    baseline: str
    gain: Gain
    data: DataSummary
    held_out: str
    model: Any
    tested: Rows

    @property
    def subject(self) -> str:
        """Who or what was scored."""
        return "user"

    @property
    def verdict(self) -> str:
        """One sentence for someone who will not read the table."""
        difference, figures = self._compare(self.table.loc["model"], self.table.loc[self.baseline])
        users = self.tested.judged["user_id"].nunique()
        if users < MIN_USERS:
            certainty = f"but {users} is too few {self.subject}s to tell"
        elif self.gain.low <= 0 <= self.gain.high:
            certainty = "but this test cannot tell them apart"
        else:
            certainty = "beyond chance"
        rule = self.rules[self.baseline]
        return f"Against the best simple rule ({rule}), the model's {difference}, {certainty}; {figures}."

    @abstractmethod
    def _compare(self, model: pd.Series, baseline: pd.Series) -> tuple[str, str]:
        """From two rows of the table: how they differ in what was tested, and a plainer figure of each."""

    @abstractmethod
    def describe_test(self) -> list[str]: ...

    @abstractmethod
    def describe_gain(self) -> str: ...

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, which JSON can hold.

        Returns:
            Every member but `model`, and the counts of rows and users.

        >>> from recsys_emb import evaluate
        >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": ["tea", "pot", "pot", "tea", "tea", "pot"]})
        >>> evaluate(bought, split="last").to_dict()["table"]["popular"]["recall"]
        1.0
        """
        facts = {name: value for name, value in vars(self).items() if name not in ("model", "tested")}
        for name in ("intervals", "by_history", "by_popularity"):
            facts[name] = as_records(facts[name])
        nested = {"table": self.table.to_dict("index"), "gain": self.gain._asdict(), "data": self.data.to_dict()}
        return facts | nested | {"verdict": self.verdict}

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4f}".format)
        return "\n".join([str(self.data), *self.describe_test(), f"\n{table}\n", self.describe_gain(), self.verdict])

    def __html__(self, without: Collection[str] = ()) -> str:
        return render("evaluation/result.html", result=self, without=without)


def bootstrap_gain(by_user: np.ndarray, gain: Callable[[np.ndarray], float], seed: int) -> Gain:
    """A user's row holds the results of both model and baseline, so that how easy a user is cancels out."""
    random = np.random.default_rng(seed)
    resampled = [gain(random.choice(by_user, len(by_user))) for _ in range(RESAMPLES)]
    return Gain(float(gain(by_user)), *np.quantile(resampled, [0.025, 0.975]).tolist())


def paired_gain(model: np.ndarray, baseline: np.ndarray, seed: int) -> Gain:
    return bootstrap_gain(model - baseline, np.mean, seed)


def mean_intervals(scores: pd.DataFrame, most: float | None = None) -> pd.DataFrame:
    """Each column's `mean`, and the `low` and `high` of its 95% interval. `scores` lie from 0 to `most`.

    They are indexed by user, and the rows of one user count as one draw.
    """
    means, margins = scores.mean(), mean_margins(scores)
    return pd.DataFrame({"mean": means, "low": means - margins, "high": means + margins}).clip(0, most)


def mean_margins(scores: pd.DataFrame) -> pd.Series:
    """Half the width of those intervals. It is NaN if the users are too few."""
    deviations = (scores - scores.mean()).groupby(level=0).sum()
    margins = STANDARD_ERRORS * deviations.std() * len(deviations) ** 0.5 / len(scores)
    return margins * np.nan if len(deviations) < MIN_USERS else margins


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With its index, and None for NaN."""
    table = table.reset_index()
    return list(table.astype(object).where(table.notna(), None).to_dict("records"))


def breakdown(scores: pd.DataFrame, ids: pd.Series, trained: pd.Series, most: float | None = None) -> pd.DataFrame:
    """The `mean_intervals` of `scores`, and their `count`, by how often each row's one of `ids` is among the `trained`.

    There are up to four groups of about one size, and one more for IDs that training never saw.
    """
    rows = trained.value_counts().reindex(ids, fill_value=0).to_numpy()
    cuts = np.quantile(rows[rows > 0] if rows.any() else rows, QUARTILES, method="lower")
    bins = np.searchsorted([0, *cuts], rows)
    groups = {}
    for number in np.unique(bins):
        chosen = bins == number
        label = format_range(rows[chosen].min(), rows[chosen].max())
        groups[label] = mean_intervals(scores[chosen], most).assign(count=chosen.sum())
    return pd.concat(groups, names=["rows", "name"])
