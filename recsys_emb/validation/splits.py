"""Which rows to hold out, and which of those a good list should find. The search and `evaluate` both go by these."""

import numpy as np
import pandas as pd

from recsys_emb.events.duplicates import row_hashes
from recsys_emb.events.log import EventLog, pair_keys
from recsys_emb.events.sessions import LONGEST_PAUSE, has_baskets, number_sessions
from recsys_emb.validation.metrics import PairSet

# A log is running if returning users give this share of its last rows, and are this share of all its users.
RETURNING_ROWS, RETURNING_USERS = 0.5, 0.1
RETURNING_RATINGS = 2 / 3  # takes the place of the first, since many who return to rate are still rating their past
MIN_VISITORS, BRIEF_SHARE = 1000, 0.95  # if of so many users this share were there only briefly, they are visits
SLOWDOWN = 3  # how many times more slowly the last rows of a running log may come than the others


def choose_split(events: EventLog, share: float, ordered: bool = False) -> str:
    """The split whose held-out rows are most like the future: `random`, `latest`, `date` or `sessions`.

    A date suits a running log, such as a shop's: its last rows come mostly from people who were there before,
    and from a fair part of them. Ratings are not one if people give them in a few sittings. Nor are times
    that count from each user's start, which tail off into a few long histories. `ordered` rows need no times.
    Where each user has just one session, the future is later `sessions`.
    """
    if events.ratings is None and has_baskets(events) and number_sessions(events).max() < _count_distinct(events.users):
        return "sessions"
    typical = events.where(events.is_typical)
    users, times = typical.users, typical.times
    if times is None or not typical.is_timed:
        return "latest" if ordered else "random"
    late = hold_out_after(times, share)
    returning = users[late][np.isin(users[late], users[~late])]
    many_rows = len(returning) > (RETURNING_ROWS if events.ratings is None else RETURNING_RATINGS) * late.sum()
    many_users = _count_distinct(returning) > RETURNING_USERS * _count_distinct(users)
    start, cut, end = np.quantile(times, [0.01, 1 - share, 0.99])
    tails_off = (end - cut) * (1 - share) > SLOWDOWN * (cut - start) * share
    return "date" if many_rows and many_users and not tails_off else "latest"


def are_users_visits(events: EventLog) -> bool:
    """Whether the users of a log without sessions are really visits: they come one after another, and never again."""
    if events.times is None or events.sessions is not None or events.ratings is not None:
        return False
    times = pd.Series(events.times).groupby(events.users)
    spans = (times.max() - times.min())[times.size() > 1]
    is_brief = spans <= min(LONGEST_PAUSE, np.ptp(events.times) / MIN_VISITORS)
    return len(spans) >= MIN_VISITORS and events.is_timed and is_brief.mean() >= BRIEF_SHARE


def hold_out(events: EventLog, split: str, share: float, repeats: bool, seed: int) -> np.ndarray:
    """A mask of the rows that `split` holds out. Where there are no times, the order of the rows stands in."""
    times = np.arange(len(events)) if events.times is None else events.times
    if split == "date":
        return hold_out_after(times, share, events.is_typical)
    if split == "sessions":
        return hold_out_sessions(events, share, seed)
    held, rows = np.zeros(len(events), bool), ~events.is_return
    if split != "latest":  # only the goal is to be found
        rows &= events.is_goal
    if split == "random":
        held[rows] = hold_out_random(events.users[rows], share, seed, None if repeats else events.items[rows])
    elif split == "last":
        held[rows] = hold_out_last(events.users[rows], times[rows])
    else:
        held[rows] = hold_out_latest(events.users[rows], times[rows], share, seed)
    if split == "last" and events.types is not None:  # or what came after the goal would give it away
        held |= _after_first(held, events)
    return _with_returns(held, events)


def hold_out_sessions(events: EventLog, share: float, seed: int) -> np.ndarray:
    """A mask of the rows of the latest sessions or, with no times, of random ones. Without IDs, a user is a session."""
    sessions = number_sessions(events)
    if events.times is None or not events.is_timed:
        return _with_returns((np.random.default_rng(seed).random(sessions.max() + 1) < share)[sessions], events)
    starts = pd.Series(events.times).groupby(sessions).transform("min").to_numpy()
    return hold_out_after(starts, share, events.is_typical)


def _with_returns(held: np.ndarray, events: EventLog) -> np.ndarray:
    """A return goes with the purchase before it."""
    if events.is_return.any():
        order = events.rows_of_returned_pairs()
        sides = pd.Series(np.where(events.is_return[order], np.nan, held[order]))
        held[order] = sides.groupby(events.pairs[order]).ffill() == 1
    return held


def _after_first(marked: np.ndarray, events: EventLog) -> np.ndarray:
    """A mask of each user's rows from their first marked one on."""
    order, after = events.by_time(np.arange(len(events))), np.zeros(len(events), bool)
    after[order] = pd.Series(marked[order]).groupby(events.users[order]).cummax()
    return after


def relevant_rows(events: EventLog, held: np.ndarray, liked: float | None, repeats: bool) -> np.ndarray:
    """The positions of the `held` rows that count as relevant, oldest first.

    Only a pair's latest held-out row counts, of those that are the goal and were not returned. No negative type may
    have undone it, and it must not be rated below `liked`, if that is given. Unless `repeats`, its pair must not be
    seen in training; and even then it must not be a copy of a training row.
    """
    is_candidate = held & (events.net_amounts() > 0) & events.is_goal
    if (is_no := events.is_standing_no()).any():
        is_candidate &= ~pd.Index(events.pairs).isin(events.pairs[is_no])
    if repeats and events.is_timed:
        hashes = row_hashes(events)
        is_candidate &= ~pd.Index(hashes).isin(hashes[~held])
    candidates = np.flatnonzero(is_candidate)
    rows = events.latest_of_pairs(candidates)
    if events.ratings is not None and liked is not None:
        rows = rows[~(events.standing_ratings(events.by_time(candidates))[rows] < liked)]
    if repeats:
        return rows
    is_seen = ~held & ~events.is_return & events.is_goal
    if events.types is not None:
        is_seen[~held] |= events.where(~held).is_standing_no()
    return rows[~PairSet(events.users[is_seen], events.items[is_seen]).contains(events.users[rows], events.items[rows])]


def hold_out_after(times: np.ndarray, share: float, counted: np.ndarray | None = None) -> np.ndarray:
    """The rows after the time that leaves `share` of the `counted` ones. Those of one time, or order, stay together."""
    return times > np.quantile(times if counted is None else times[counted], 1 - share, method="lower")


def hold_out_latest(users: np.ndarray, times: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The latest `share` of each user's rows, but never all of them.

    A user's count is rounded up or down at random, so that short histories have their part in the result.
    """
    counts = np.bincount(users)
    rounded = (counts * share + np.random.default_rng(seed).random(len(counts))).astype(np.int64)
    return _count_later_rows(users, times) < np.minimum(rounded, counts - 1)[users]


def hold_out_last(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The last row of each user who has more than one."""
    return (_count_later_rows(users, times) == 0) & (np.bincount(users)[users] > 1)


def hold_out_random(users: np.ndarray, share: float, seed: int, items: np.ndarray | None = None) -> np.ndarray:
    """A random `share` of each user's rows, but never all. Given `items`, the rows of a pair go to one side."""
    if items is not None:
        _, first, pairs = np.unique(pair_keys(users, items), return_index=True, return_inverse=True)
        return hold_out_random(users[first], share, seed)[pairs]
    return hold_out_latest(users, np.random.default_rng([seed, 1]).random(len(users)), share, seed)


def _count_later_rows(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How many of its user's rows come after each row: by time, and then by position in the file."""
    order = np.lexsort((times, users))
    later = np.empty(len(users), np.int64)
    later[order] = np.cumsum(np.bincount(users))[users[order]] - 1 - np.arange(len(users))
    return later


def _count_distinct(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(codes)))
