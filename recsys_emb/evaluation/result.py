"""What an evaluation found, of lists or of stars, in figures and in words."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from recsys_emb.evaluation.intervals import FEWEST_USERS, Gain
from recsys_emb.io.interactions import DataSummary
from recsys_emb.markup import Displayed, render


class Rows(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    judged: pd.DataFrame  # those of `test` that were scored


class Measure(NamedTuple):
    label: str
    form: str  # for `format`
    meaning: str


@dataclass(frozen=True, repr=False, eq=False)
class Result(Displayed, ABC):
    rules: ClassVar[dict[str, str]]  # each baseline in words
    measures: ClassVar[dict[str, Measure]]  # the metrics that are drawn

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
    def verdict(self) -> str:
        """One sentence for someone who will not read the table."""
        difference, figures = self._compared(self.table.loc["model"], self.table.loc[self.baseline])
        if (users := self.tested.judged["user_id"].nunique()) < FEWEST_USERS:
            doubt = f"but {users} is too few users to tell"
        else:
            doubt = "but this test cannot tell them apart" if self.gain.low <= 0 <= self.gain.high else "beyond chance"
        return (
            f"Against the best simple rule ({self.rules[self.baseline]}), the model's {difference}, {doubt}; {figures}."
        )

    @abstractmethod
    def _compared(self, ours: pd.Series, theirs: pd.Series) -> tuple[str, str]:
        """From two rows of the table: how they differ in what was tested, and a plainer figure of each."""

    @abstractmethod
    def test_in_words(self) -> list[str]: ...

    @abstractmethod
    def gain_in_words(self) -> str: ...

    def to_dict(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name not in ("model", "tested")}
        for name in ("intervals", "by_history", "by_popularity"):
            table = facts[name].reset_index()
            facts[name] = table.astype(object).where(table.notna(), None).to_dict("records")
        nested = {"table": self.table.to_dict("index"), "gain": self.gain._asdict(), "data": self.data.to_dict()}
        return facts | nested | {"verdict": self.verdict}

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4f}".format)
        return "\n".join([str(self.data), *self.test_in_words(), f"\n{table}\n", self.gain_in_words(), self.verdict])

    def __html__(self, without: Collection[str] = ()) -> str:
        return render("evaluation/result.html", result=self, without=without)
