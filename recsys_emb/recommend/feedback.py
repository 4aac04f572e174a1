"""How ratings and amounts become strengths. An ordinary liked event has a strength of about 1."""

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError, option

LOW_RATING = 0.3
HIGHEST_RATING = 1.5
LARGEST_AMOUNT = 3.0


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


def rating_strengths(ratings: np.ndarray, liked: float) -> np.ndarray:
    """Likes rise from 1 with their percentile. Lower ratings say a little, and those of zero or less nothing."""
    codes, levels = pd.factorize(ratings, sort=True)
    counts = np.bincount(codes)
    below = (np.cumsum(counts) - counts) / len(ratings)
    is_liked = levels >= liked
    liked_share = counts[is_liked].sum() / len(ratings)
    like = 1 + (HIGHEST_RATING - 1) * (1 - (1 - below) / (liked_share or 1))
    low = LOW_RATING * (below + counts / len(ratings)) / ((1 - liked_share) or 1)
    return np.where(is_liked, like, np.where(levels > 0, low, 0))[codes]


def amount_strengths(totals: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """1 for a pair whose total is a typical row's amount, then rising with its logarithm.

    The more the rows' `amounts` scatter, the less a large one says, so that bulk orders do not rule.
    """
    power = 1 / (1 + np.log(amounts).std())
    return np.log2(1 + (totals / np.median(amounts)) ** power).clip(LOW_RATING, LARGEST_AMOUNT)
