"""Telling a copy of a row from a second, equal event: in a file that is sent again, or that was pasted in twice."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from recsys_emb.events.log import DAY, EventLog

RUN_LENGTH = 16  # so many rows in the same order, of more than one user, do not recur by chance
CHANCE_SHARE = 0.1  # of one date's rows. If two files share no more, they are not the same export
MAX_PASTES, MIN_PASTED_ROWS, MIN_PASTED_SHARE = 10, 10, 0.01
MIN_ROUNDED_ROWS = 10  # fewer times may be round by chance
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # any large odd number mixes hashes


def row_hashes(log: EventLog, ignored: Collection[str] = ()) -> np.ndarray:
    """A number for each row, which is the same where all columns are, apart from the `ignored` ones."""
    hashes = np.zeros(len(log), np.uint64)
    for name, column in log.columns.items():
        if name not in ignored:
            # NaN and zero can each be written in more than one way.
            cells = np.nan_to_num(column, nan=np.inf) + 0 if column.dtype.kind == "f" else column.astype(np.int64)
            hashes = pd.util.hash_array(hashes * _MULTIPLIER + cells.view(np.uint64))
    return hashes


def find_sent_again(new: EventLog, stored: EventLog) -> np.ndarray:
    """A mask of the `new` rows that are copies of `stored` ones. Each stored row accounts for at most one.

    An equal row with the same session is a copy. Without sessions it may be a second purchase, so the rows around it
    must show that the file repeats an earlier one.
    """
    if new.times is not None and stored.times is not None and len(new):
        times = stored.times - stored.times % _time_unit(new.times)
        stored = replace(stored, times=times).where((times >= new.times.min()) & (times <= new.times.max()))
    ignored = stored.columns.keys() ^ new.columns.keys()
    has_sessions = all(log.sessions is not None and log.sessions.all() for log in (new, stored))
    if not has_sessions:
        ignored.add("sessions")
    ours, theirs = row_hashes(stored, ignored), row_hashes(new, ignored)
    if not has_sessions:
        if new.times is None or stored.times is None:
            ours = ours[_in_whole_batches(ours, stored.batches, theirs) | _in_shared_runs(ours, stored.users, theirs)]
        else:
            ours = ours[~_is_equal_by_chance(ours, stored.times, theirs, new.times)]
    return _match(theirs, ours)


def _time_unit(times: np.ndarray) -> int:
    """How finely a file gives its times. A spreadsheet drops seconds, and another export may give only dates."""
    if len(times) < MIN_ROUNDED_ROWS:
        return 1
    return next(unit for unit in (DAY, DAY // (24 * 60), 1_000_000, 1) if not (times % unit).any())


def _match(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A mask of the `hashes` that pair off with one of the `others`, first come first."""
    available = pd.Series(others).value_counts().reindex(hashes, fill_value=0).to_numpy()
    return _count_earlier(hashes) < available


def _count_earlier(hashes: np.ndarray) -> np.ndarray:
    """How many equal ones come before each."""
    return pd.Series(hashes).groupby(hashes, sort=False).cumcount().to_numpy()


def _in_whole_batches(ours: np.ndarray, batches: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A mask of our rows whose whole batch is among theirs, in any order."""
    counts = pd.Series(theirs).value_counts().reindex(ours, fill_value=0).to_numpy()
    is_absent = counts <= _count_earlier(ours * _MULTIPLIER + batches.astype(np.uint64))
    return ~np.isin(batches, batches[is_absent])


def _in_shared_runs(ours: np.ndarray, users: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A mask of our rows that lie in a run of rows which they have too."""
    if min(len(ours), len(theirs)) < RUN_LENGTH:
        return np.zeros(len(ours), bool)
    is_shared = np.convolve(pd.Index(_run_hashes(ours)).isin(_run_hashes(theirs)), np.ones(RUN_LENGTH, bool))
    # One user may well order the same things in the same order again.
    by_run = pd.Series(users).groupby(np.cumsum(np.diff(is_shared, prepend=False)))
    return is_shared & (by_run.transform("min") != by_run.transform("max")).to_numpy()


def _run_hashes(hashes: np.ndarray) -> np.ndarray:
    runs = np.zeros(len(hashes) - RUN_LENGTH + 1, np.uint64)
    for step in range(RUN_LENGTH):
        runs = runs * _MULTIPLIER + hashes[step : step + len(runs)]
    return runs


def _is_equal_by_chance(ours: np.ndarray, our_times: np.ndarray, theirs: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A mask of our rows on a date of which they have other rows, as an evening's file has beside the morning's.

    Few of that date's rows are then shared, and not our last, as it would be if their export began before ours ended.
    """
    if (times % (DAY // 24)).any():  # these are not dates, which any time zone leaves on the hour
        return np.zeros(len(ours), bool)
    by_date = pd.Series(_match(ours, theirs)).groupby(our_times)
    shared, our_count, has_last = (by_date.transform(name).to_numpy() for name in ("sum", "size", "last"))
    fewer = np.minimum(our_count, pd.Series(times).value_counts().reindex(our_times, fill_value=0).to_numpy())
    return (shared < fewer) & (shared <= np.maximum(1, CHANCE_SHARE * fewer)) & ~has_last


def find_pasted(log: EventLog) -> np.ndarray:
    """A mask of the rows that are there because all or part of the log was pasted in again.

    Real repeats thin out smoothly: in any mixture of Poisson counts, with n(m) rows that occur m times, n(m)² is
    at most 1.5 n(m - 1) n(m + 1). Pasting m times makes a spike at m, far above that.

    >>> rows = np.arange(20) % 10
    >>> find_pasted(EventLog(rows, rows)).nonzero()[0].tolist()
    [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    """
    codes = pd.factorize(row_hashes(log))[0]
    counts = np.bincount(codes)
    frequencies = np.bincount(counts, minlength=MAX_PASTES + 2).astype(float)
    for pastes in range(2, MAX_PASTES + 1):
        before, here, after = frequencies[pastes - 1 : pastes + 2]
        is_common = here >= max(MIN_PASTED_ROWS, MIN_PASTED_SHARE * len(counts))
        # A third paste leaves few rows that occur twice. Otherwise this may just be the most that any row can.
        if is_common and (pastes == 2 or here > before) and here**2 > 4 * (before + 1) * (after + 1):
            return _count_earlier(codes) >= np.ceil(counts / pastes)[codes]
    return np.zeros(len(log), bool)
