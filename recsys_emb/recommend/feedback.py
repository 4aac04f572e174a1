"""How ratings and amounts become strengths. An ordinary liked event has a strength of about 1."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError, option

HIGHEST_RATING = 1.5
SMALLEST_AMOUNT, LARGEST_AMOUNT = 0.3, 3.0


@dataclass(frozen=True)
class Feedback:
    """`low_rating` is the most that a rating below a like counts for. Without `use_amounts`, each row counts 1."""

    low_rating: float = 0.25
    use_amounts: bool = True
    amount_power: float = 1.0

    def of_ratings(self, ratings: np.ndarray, liked: float) -> np.ndarray:
        """Likes rise from 1 with their percentile. Other ratings fall away as a square, to nothing at zero."""
        codes, levels = pd.factorize(ratings, sort=True)
        counts = np.bincount(codes)
        below, is_liked = np.cumsum(counts) - counts, levels >= liked
        lows = counts[~is_liked].sum()
        like = 1 + (HIGHEST_RATING - 1) * (below - lows) / max(1, len(ratings) - lows)
        least_like = levels[is_liked].min(initial=np.inf)
        low = self.low_rating * (levels.clip(0, max(0, least_like)) / max(least_like, 1e-300)) ** 2
        return np.where(is_liked, like, low)[codes]

    def of_amounts(self, totals: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """1 for a pair whose total is a typical row's amount, then rising with its logarithm.

        The more the rows' `amounts` scatter, the less a large one says, so that bulk orders do not rule.
        """
        power = self.amount_power / (1 + np.log(amounts).std())
        return np.log2(1 + (totals / np.median(amounts)) ** power).clip(SMALLEST_AMOUNT, LARGEST_AMOUNT)


def liked_from(ratings: np.ndarray, liked: float | None) -> float:
    """The least rating that is a like: `liked`, or else the mean, but never zero or less."""
    highest = float(ratings.max())
    if liked is None and highest > 0:
        mean = min(float(ratings.mean()), highest)  # rounding can lift the mean of equal ratings above them
        return mean if mean > 0 else float(ratings[ratings > 0].min())
    if liked is None or liked > highest:
        raise DataError(
            f"No rating counts as a like: the highest is {highest:g}. Set {option('liked')} to the least "
            "rating that is one, or ignore the ratings with rating=False (--rating none)."
        )
    return liked
