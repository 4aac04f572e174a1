"""A column of feedback: words of approval, event types, the mark for "not rated", outliers, and what are amounts."""

import re

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError, option
from recsys_emb.events.event_types import BLANK, type_name
from recsys_emb.io.cells import factorize_text, is_gap
from recsys_emb.io.header import MIN_ROWS

_LIKES = (
    *("true", "t", "yes", "y", "like", "liked", "up", "thumbsup", "upvote", "positive", "good", "recommended"),
    *("はい", "いいね", "好き", "高評価", "良い", "○", "〇", "👍"),
)
_DISLIKES = (
    *("false", "f", "no", "n", "dislike", "disliked", "down", "thumbsdown", "downvote", "negative", "bad"),
    *("notrecommended", "いいえ", "嫌い", "低評価", "悪い", "×", "👎"),
)
_OPINIONS = dict.fromkeys(_LIKES, 1.0) | dict.fromkeys(_DISLIKES, 0.0) | {"1": 1.0, "0": 0.0}
_MAX_RATING = 100  # no scale goes higher
MAX_LEVELS = 21  # of a scale of stars or points, as against a measure such as the share watched
_NINES = [10**digits - 1 for digits in range(2, 10)]  # as surveys mark "no answer"
_MIN_RATINGS = 10  # fewer show no scale
_MAX_WEIGHT_JUMP = 1000  # amounts have long tails, so an outlier must be far out


def parse_opinions(cells: pd.Series) -> pd.Series | None:
    """Cells, none of them blank, as 1 for a like, 0 for a dislike and NaN for others. None unless most are words."""
    if cells.dtype.kind in "iufcmM" or not re.search(r"[^\d\s.,+-]", "".join(map(str, cells.iloc[:100]))):
        return None
    codes, text = factorize_text(cells)
    values = text.str.lower().str.replace(r"[ _-]", "", regex=True).map(_OPINIONS).to_numpy(np.float64)[codes]
    is_word = np.isfinite(values) & ~text.str.isdigit().to_numpy(bool)[codes]
    return pd.Series(values, cells.index) if is_word.mean() > 0.5 else None


def parse_event_types(cells: pd.Series) -> pd.Series:
    """The name of each row's type, as a categorical whose commonest category is first."""
    codes, text = factorize_text(cells.astype(object).where(cells.notna(), "") if cells.hasnans else cells)
    codes_by_text, names = pd.factorize(text.map(type_name).mask(is_gap(text), BLANK))
    codes = codes_by_text[codes]
    commonest_first = names[np.lexsort((names.to_numpy(str), -np.bincount(codes)))]
    return pd.Series(pd.Categorical.from_codes(codes, names).reorder_categories(commonest_first), cells.index)


def find_unrated(ratings: pd.Series) -> float | None:
    """The -1 or 0 that means "seen, but not rated", where it clearly stands apart from the scale.

    >>> find_unrated(pd.Series([-1, 3, 4, 5])), find_unrated(pd.Series([-1, 0, 1]))
    (-1.0, None)
    >>> find_unrated(pd.Series([0] * 9 + [1, 3, 4, 5])), find_unrated(pd.Series([0, 1, 2, 3, 4, 5] * 9))
    (0.0, None)
    """
    counts = ratings.value_counts().sort_index()
    if len(counts) < 4 or counts.index[-1] < 3:
        return None
    lowest, scale = counts.index[0], counts.iloc[1:]
    if lowest == -1 and scale.index[0] >= 0:
        return -1.0
    if lowest != 0 or len(scale) > MAX_LEVELS or counts.iloc[0] < 5:
        return None
    # A zero that is the worst rating is about as common as the next, or heads a scale whose counts fall all the way.
    mean = np.average(scale.index, weights=scale)
    is_spike = counts.iloc[0] > 2 * scale.iloc[:2].mean() and counts.iloc[0] > counts.sum() / 10
    return 0.0 if is_spike and mean > 0.45 * scale.index[-1] else None


def find_rating_outliers(ratings: pd.Series) -> pd.Series:
    """Which ratings lie far outside the scale of the others: a few slips, or any number of marks such as 99.

    >>> find_rating_outliers(pd.Series([1, 3, 5] * 4 + [99, 99, 99999])).sum().item()
    3
    """
    sizes = ratings.abs().astype(np.float64)
    counts = sizes.value_counts().sort_index()
    levels, total = counts.index.to_numpy(), counts.sum()
    at_or_above = total - counts.cumsum().to_numpy() + counts.to_numpy()
    are_marks = np.isin(levels, _NINES)
    slips = (counts.to_numpy() * ~are_marks)[::-1].cumsum()[::-1]  # at or above each level
    jumps = levels / np.append(np.inf, np.where(levels > 0, levels, np.inf)[:-1])
    if total >= MIN_ROWS:
        is_far = jumps > np.where(at_or_above == 1, 2, 5)
    else:
        is_far = jumps > np.where((at_or_above > 1) & (slips == 0), 5, 10)
    starts = levels[is_far & (slips <= max(1, total // 100)) & (total - at_or_above >= _MIN_RATINGS)]
    return sizes >= starts.min(initial=np.inf)


def find_weight_outliers(weights: pd.Series, fitted: np.ndarray | None = None) -> pd.Series:
    """Which weights are a few that dwarf the others and any `fitted` ones, as a barcode scanned for a quantity does.

    >>> find_weight_outliers(pd.Series([1, 2, 144] * 4 + [4901234567894])).sum().item()
    1
    """
    new = weights.dropna().to_numpy(np.float64)
    known = new if fitted is None else np.concatenate([fitted, new])
    most = max(1, len(new) // 100)
    if len(known) - most < _MIN_RATINGS:
        return pd.Series(False, weights.index)
    largest = np.sort(np.partition(known, -most - 1)[-most - 1 :])
    return weights >= largest[1:][largest[1:] > _MAX_WEIGHT_JUMP * largest[:-1]].min(initial=np.inf)


def look_like_amounts(numbers: pd.Series) -> bool:
    """Whether numbers are amounts and not ratings: they pass every scale, or are counts that crowd at the low end."""
    numbers = numbers[~find_rating_outliers(numbers)].dropna()
    positive = numbers[numbers > 0]
    if len(positive) < 0.9 * len(numbers) or positive.empty:
        return False
    if positive.max() > _MAX_RATING:
        return True
    are_counts = len(positive) >= MIN_ROWS and positive.nunique() > 3 and (positive % 1 == 0).all()
    return bool(are_counts and positive.mean() - positive.min() <= np.ptp(positive) / 4)


def find_off_scale(ratings: pd.Series, fitted: np.ndarray) -> pd.Series:
    """Which of an update's ratings lie outside the scale of the `fitted` ones. More than a few are an error."""
    new, fitted = ratings.dropna(), fitted[~np.isnan(fitted)]
    if new.empty or len(fitted) < _MIN_RATINGS:
        return pd.Series(False, ratings.index)
    lowest, highest = fitted.min(), fitted.max()
    is_off = pd.Series(is_off_scale(ratings.to_numpy(np.float64), fitted, len(fitted)), ratings.index)
    is_few = is_off.sum() <= max(1, len(new) // 20) and 2 * is_off.sum() < len(new)
    shows_scale = len(new) >= 2 * _MIN_RATINGS and (new.nunique() > 2 or new.min() < lowest)
    is_smaller = shows_scale and new.max() in (1, 5, 10) and highest >= 2 * new.max() and new.nunique() > 1
    if is_smaller or (is_off.any() and not is_few):
        raise DataError(
            f"The new ratings run from {new.min():g} to {new.max():g}, but the model's from {lowest:g} to {highest:g}. "
            f"Put them on its scale, or fit again. If one value means 'not rated', name it with {option('unrated')}."
        )
    return is_off


def is_off_scale(ratings: np.ndarray, levels: np.ndarray, count: int) -> np.ndarray:
    """Which ratings lie outside a scale, whose `levels` were seen in so many rows."""
    # The fit may not have seen both ends of its scale: a few rows less so, and a file of likes only its top.
    reach = np.abs(levels).max() * (1.15 if count >= MIN_ROWS else 2)
    return (np.abs(ratings) > reach) | ((ratings < 0) & (levels.min() >= 0) & (levels.max() > 2))
