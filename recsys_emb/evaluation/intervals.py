"""How far a figure might be off, by the luck of which users were tested."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

RESAMPLES = 2000
FEWEST_USERS = 20  # with fewer, an interval is far too narrow
STANDARD_ERRORS = 1.96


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


def estimates(scores: pd.DataFrame, most: float | None = None) -> pd.DataFrame:
    """Each column's `mean`, and the `low` and `high` of its 95% interval. `scores` lie from 0 to `most`.

    They are indexed by user, and the rows of one user count as one draw.
    """
    means = scores.mean()
    strays = (scores - means).groupby(level=0).sum()
    margins = STANDARD_ERRORS * strays.std() * len(strays) ** 0.5 / len(scores)
    margins *= 1 if len(strays) >= FEWEST_USERS else np.nan
    return pd.DataFrame({"mean": means, "low": means - margins, "high": means + margins}).clip(0, most)
