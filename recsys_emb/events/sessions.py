"""Sessions, which are visits or orders: telling them apart, and treating them as users."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recsys_emb.events.log import DAY, EventLog, pair_keys

ANONYMOUS = 1  # the user of a row that has only a session: an encoder's row for the unknown
LONGEST_PAUSE = DAY // 4  # within one session. Tills and trackers use their numbers again


def number_sessions(log: EventLog) -> np.ndarray:
    """By row, the number of its session, from 0. A session is one user's rows with one ID and no long pause.

    In a log without IDs, it is all of a user's rows.

    >>> users, times = np.array([2, 2, 2, 3]), np.array([0, 1, DAY, DAY])
    >>> number_sessions(EventLog(users, users, times=times, sessions=np.full(4, 7))).tolist()
    [0, 0, 1, 2]
    """
    if log.sessions is None:
        return np.unique(log.users, return_inverse=True)[1]
    times = np.zeros(len(log), np.int64) if log.times is None else log.times
    order = np.lexsort((times, log.sessions, log.users) if (np.diff(times) < 0).any() else (log.sessions, log.users))
    is_first = np.ones(len(log), bool)
    is_first[1:] = (np.diff(log.users[order]) != 0) | (np.diff(log.sessions[order]) != 0)
    is_first[1:] |= np.diff(times[order]) > LONGEST_PAUSE
    numbers = np.empty(len(log), np.int64)
    numbers[order] = is_first.cumsum() - 1
    return numbers


def with_anonymous_users(log: EventLog, first_row: int) -> EventLog:
    """Make each anonymous session a user, in the rows from `first_row` on, which lie past the table of users."""
    is_anonymous = log.users == ANONYMOUS
    if log.sessions is None or not is_anonymous.any():
        return log
    users = log.users.copy()
    users[is_anonymous] = first_row + number_sessions(log.where(is_anonymous))
    return replace(log, users=users, user_count=int(users.max()) + 1)


def sessions_as_users(log: EventLog) -> EventLog:
    """The log with a user for each session. Returns are settled first, since they come in a later one."""
    log = log.netted()
    users = number_sessions(log)
    return replace(log, users=users, user_count=int(users.max(initial=0)) + 1)


def has_baskets(log: EventLog) -> bool:
    """Whether the log has the IDs of sessions, and some of those hold more than one item."""
    if log.sessions is None:
        return False
    has_id = log.where((log.sessions != 0) & ~log.is_return)
    sessions = number_sessions(has_id)
    return len(pd.unique(pair_keys(sessions, has_id.items))) > sessions.max(initial=-1) + 1


def are_ordered(by_session: EventLog) -> bool:
    """Whether sessions run in time, as visits do. The lines of an order share a time, and are in no telling order.

    With no times, they are taken for visits if items recur in them, which they seldom do in an order.
    """
    if by_session.times is None or not by_session.is_timed:
        return len(pd.unique(by_session.pairs)) < 0.95 * len(by_session)
    order = np.lexsort((by_session.times, by_session.users))
    steps = np.diff(by_session.times[order])[np.diff(by_session.users[order]) == 0]
    return bool(2 * np.count_nonzero(steps) > len(steps))
