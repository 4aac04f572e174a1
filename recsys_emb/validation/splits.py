"""Which rows to hold out. Users and items are codes from 0, and each split is a mask over the rows."""

import numpy as np

RETURNING_ROWS = 0.5
RETURNING_USERS = 0.1
SLOWING = 3  # how many times more slowly the last rows of a running log may come than the others


def likeliest_split(
    users: np.ndarray, times: np.ndarray | None, rated: bool, share: float, ordered: bool = False
) -> str:
    """The split whose held-out rows are most like the future: `random`, `latest` or `date`.

    A date suits a running log, such as a shop's: its last rows come mostly from people who were there before,
    and from a fair part of them. Ratings are not one, since people rate their past in a few sittings. Nor are times
    that count from each user's start, which tail off into a few long histories. `ordered` rows need no times.
    """
    if times is None or times.min() == times.max():
        return "latest" if ordered else "random"
    late = hold_out_after(times, share)
    returning = users[late][np.isin(users[late], users[~late])]
    running = len(returning) > RETURNING_ROWS * late.sum() and _distinct(returning) > RETURNING_USERS * _distinct(users)
    start, cut, end = np.quantile(times, [0.01, 1 - share, 0.99])
    tails_off = (end - cut) * (1 - share) > SLOWING * (cut - start) * share
    return "date" if running and not rated and not tails_off else "latest"


def hold_out_after(times: np.ndarray, share: float) -> np.ndarray:
    """About the latest `share` of all rows. Rows of one time, such as the lines of an order, stay together."""
    return times > np.quantile(times, 1 - share, method="lower")


def hold_out_latest(users: np.ndarray, times: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Each user's latest rows, but never all of them.

    A user's count is rounded up or down by chance, so that short histories have their part in the result.
    """
    counts = np.bincount(users)
    chance = np.random.default_rng(seed).random(len(counts))
    return _later_rows(users, times) < np.minimum((counts * share + chance).astype(np.int64), counts - 1)[users]


def hold_out_last(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The last row of each user who has more than one."""
    return (_later_rows(users, times) == 0) & (np.bincount(users)[users] > 1)


def hold_out_random(users: np.ndarray, share: float, seed: int, items: np.ndarray | None = None) -> np.ndarray:
    """Some of each user's rows, but never all. Given `items`, the rows of a pair go to one side together."""
    if items is not None:
        _, first, pairs = np.unique(users * (items.max() + 1) + items, return_index=True, return_inverse=True)
        return hold_out_random(users[first], share, seed)[pairs]
    return hold_out_latest(users, np.random.default_rng([seed, 1]).random(len(users)), share, seed)


def stratified_folds(classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold, with every class dealt out evenly. A class's only row gets -1, so is never held out."""
    folds = np.empty(len(classes), np.int64)
    folds[np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))] = np.arange(len(classes)) % count
    return np.where(np.bincount(classes)[classes] > 1, folds, -1)


def _later_rows(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How many of its user's rows come after each row: by time, and then by place in the file."""
    order = np.lexsort((times, users))
    later = np.empty(len(users), np.int64)
    later[order] = np.cumsum(np.bincount(users))[users[order]] - 1 - np.arange(len(users))
    return later


def _distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
