"""How much each user is about to take, by a Poisson regression on how often and how lately they have come.

It learns from the log's own last periods, each foreseen from the rows before it, and so needs no scorer.
"""

import numpy as np
import pandas as pd

from recsys_emb.events.log import EventLog

PERIODS, PERIOD_SHARE = 3, 0.1  # a period is as long as the one that holds this latest share of the rows
HALF_LIVES = (0.25, 1, 4, np.inf)  # in periods
LEAST_AGE = 0.05  # in periods
MIN_TAKERS, MAX_USERS = 30, 50_000  # to learn from: in all the periods, and in each
PENALTY = 0.01
LEAST_ACTIVITY = 1e-3  # so that tastes still order those of whom nothing is expected


def expected_items(log: EventLog, user_count: int, repeats: bool) -> np.ndarray:
    """By user row, how many distinct items they will take in the next period. Without `repeats`, new ones alone.

    Where there are no times, or too few rows to learn from, it is the number that they have taken.
    """
    log = log.where(~log.is_return)
    is_taken = log.is_goal if log.ratings is None or log.liked is None else log.is_goal & ~(log.ratings < log.liked)
    taken = log.by_time(np.flatnonzero(is_taken))
    firsts = taken[~pd.Index(log.pairs[taken]).duplicated()]
    expected = _forecast(log, taken if repeats else firsts, firsts) if log.is_timed else None
    if expected is None:
        expected = np.bincount(log.users[firsts], minlength=log.user_count)
    return np.pad(expected, (0, max(0, user_count - len(expected))))[:user_count].clip(min=LEAST_ACTIVITY)


def _forecast(log: EventLog, counted: np.ndarray, firsts: np.ndarray) -> np.ndarray | None:
    """`counted` are the rows to foresee, and `firsts` those of an item that was new to its user."""
    from sklearn.linear_model import PoissonRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    assert log.times is not None
    start, now = np.quantile(log.times[log.is_typical], [1 - PERIOD_SHARE, 1], method="lower")
    period = now - start
    if not period:
        return None
    visits = np.flatnonzero(~pd.DataFrame({"user": log.users, "time": log.times}).duplicated())
    kinds = firsts, np.arange(len(log)), visits
    is_typical = np.bincount(log.users[log.is_typical], minlength=log.user_count) > 0
    inputs, targets = [], []
    for number in range(1, PERIODS + 1):
        cut = now - number * period
        table, is_known = _features(log, kinds, cut, period)
        later = counted[(log.times[counted] > cut) & (log.times[counted] <= cut + period)]
        later = later[~pd.Index(log.pairs[later]).duplicated()]
        users = np.random.default_rng(number).permutation(np.flatnonzero(is_known & is_typical))[:MAX_USERS]
        inputs.append(table[users])
        targets.append(np.bincount(log.users[later], minlength=log.user_count)[users])
    x, y = np.concatenate(inputs), np.concatenate(targets)
    if np.count_nonzero(y) < MIN_TAKERS:
        return None
    regression = make_pipeline(StandardScaler(), PoissonRegressor(alpha=PENALTY, solver="newton-cholesky"))
    regression.fit(x, y / y.mean())
    table, is_known = _features(log, kinds, now, period)
    # It is not asked about what it has never met, such as a bot's counts.
    return regression.predict(table.clip(x.min(0), x.max(0))) * y.mean() * is_known


def _features(log: EventLog, kinds: tuple[np.ndarray, ...], now: int, period: int) -> tuple[np.ndarray, np.ndarray]:
    """By user at that time: faded counts of each kind of row, and the age of their last; and who has any.

    The age of their first is left out. It grows with the log, and so would tell the periods apart.
    """
    assert log.times is not None
    columns = []
    for rows in kinds:
        rows = rows[log.times[rows] <= now]
        users, ages = log.users[rows], (now - log.times[rows]) / period
        columns += [np.log1p(np.bincount(users, np.exp2(-ages / life), log.user_count)) for life in HALF_LIVES]
    # These are the ages of the last kind, which has a row for every visit.
    idleness = pd.Series(ages).groupby(users).min().reindex(range(log.user_count))
    return np.column_stack([*columns, np.log(idleness.fillna(0) + LEAST_AGE)]), idleness.notna().to_numpy()
