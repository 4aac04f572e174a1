"""What an evaluation found, in figures and in words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.evaluation.baselines import IN_WORDS
from recsys_emb.files.interactions import DataSummary

RESAMPLES = 2000
FEWEST_USERS = 20  # with fewer, a bootstrap interval is far too narrow


class Gain(NamedTuple):
    """By how much the model beats the baseline, and the 95% interval of that."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.4f} (95% interval {self.low:+.4f} to {self.high:+.4f})"


def resampled_gain(by_user: np.ndarray, gain: Callable[[np.ndarray], float], seed: int) -> Gain:
    """A user's row holds both rivals' results, so that how easy a user is cancels out."""
    random = np.random.default_rng(seed)
    resampled = [gain(random.choice(by_user, len(by_user))) for _ in range(RESAMPLES)]
    return Gain(float(gain(by_user)), *np.quantile(resampled, [0.025, 0.975]).tolist())


def paired_gain(model: np.ndarray, baseline: np.ndarray, seed: int) -> Gain:
    return resampled_gain(model - baseline, np.mean, seed)


def as_plain(result: Any) -> dict[str, Any]:
    nested = {"table": result.table.to_dict("index"), "gain": result.gain._asdict(), "data": result.data.to_dict()}
    return {**vars(result), **nested, "verdict": result.verdict}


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
        return as_plain(self)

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
            f"\nNDCG less that of {self.baseline}: {self.gain}",
            self.verdict,
        ]
        return "\n".join(lines)
