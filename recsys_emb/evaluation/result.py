"""What an evaluation found, in figures and in words."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.evaluation.baselines import IN_WORDS
from recsys_emb.files.interactions import DataSummary

RESAMPLES = 2000
FEWEST_USERS = 20  # with fewer, a bootstrap interval is far too narrow


class Gain(NamedTuple):
    """The model's NDCG less the baseline's, and its 95% interval."""

    mean: float
    low: float
    high: float


def paired_gain(model: np.ndarray, baseline: np.ndarray, seed: int) -> Gain:
    """Users are resampled with both their scores, so that how easy a user is cancels out."""
    gains, random = model - baseline, np.random.default_rng(seed)
    resampled = [random.choice(gains, len(gains)).mean() for _ in range(RESAMPLES)]
    return Gain(float(gains.mean()), *np.quantile(resampled, [0.025, 0.975]).tolist())


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """Print it, take the figures from `table`, or all the facts from `to_dict()`."""

    table: pd.DataFrame
    k: int
    split: str
    baseline: str
    gain: Gain
    data: DataSummary
    held_out: str
    test_rows: int
    new_users: int
    liked: float | None
    repeats: bool

    @property
    def verdict(self) -> str:
        """One sentence for someone who will not read the table."""
        ours, theirs, rival = self.table.loc["model"], self.table.loc[self.baseline], IN_WORDS[self.baseline]
        opening = (
            f"The model's top {self.k} held something that the user went on to choose for {ours.hit_rate:.1%} of "
            f"users, against {theirs.hit_rate:.1%} for the best simple rule, {rival}"
        )
        if ours.users < FEWEST_USERS:
            return f"{opening}, but {ours.users:.0f} is too few users to tell which is better."
        if self.gain.low <= 0 <= self.gain.high:
            return f"{opening}, and this test cannot tell their lists apart in quality."
        size = f"{abs(self.gain.mean) / theirs.ndcg:.0%} " if theirs.ndcg else ""
        return f"{opening}, and its lists rank {size}{'better' if self.gain.mean > 0 else 'worse'}, beyond chance."

    def to_dict(self) -> dict[str, Any]:
        nested = {"table": self.table.to_dict("index"), "gain": self.gain._asdict(), "data": self.data.to_dict()}
        return {**vars(self), **nested, "verdict": self.verdict}

    def __repr__(self) -> str:
        relevant = "any item" if self.liked is None else f"an item rated {self.liked:.4g} or more"
        lines = [
            str(self.data),
            f"Held out: {self.held_out} ({self.test_rows:,} rows)",
            f"Relevant: {relevant}, {'seen before or not' if self.repeats else 'if new to the user'}",
        ]
        if self.new_users:
            lines.append(f"Not scored: {self.new_users:,} users with no earlier rows")
        lines += [
            f"\nTop {self.k} of the whole catalogue:",
            self.table.to_string(float_format="{:.4f}".format),
            f"\nNDCG less that of {self.baseline}: {self.gain.mean:+.4f} "
            f"(95% interval {self.gain.low:+.4f} to {self.gain.high:+.4f})",
            self.verdict,
        ]
        return "\n".join(lines)
