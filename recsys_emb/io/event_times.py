"""The times of a log: joined to their times of day, cleared of those that cannot be right, and filled in."""

import numpy as np
import pandas as pd

from recsys_emb.events.log import DAY
from recsys_emb.io.cells import factorize_text, is_gap
from recsys_emb.io.column_names import plain_name
from recsys_emb.io.table import Table
from recsys_emb.io.times import Times, parse_times

_CLOCK = (
    r"^(?P<before>午[前後])? ?(?P<hours>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)(:(?P<seconds>[0-5]\d(\.\d+)?))?"
    r" ?(?P<after>[AP]M)?$"
)
# In a log of our time, placeholders such as 1970-01-01 and 9999-12-31 fall outside these.
_EARLIEST, _LATEST = np.datetime64("1971", "us"), np.datetime64("2099", "us")
# The least pause beyond which a few times are outliers. An early one does little harm, so it must be far out.
_MIN_PAUSE_AFTER, _MIN_PAUSE_BEFORE = 7 * DAY, 5 * 365 * DAY
_MIN_TIMES = 20  # fewer show no pace


def parse_event_times(table: Table, cells: pd.Series, time_format: str | None, style: str | None) -> Times:
    """As `parse_times`, but a gap gives NaT, and a date takes its time of day from the next column."""
    filled = cells[~is_gap(cells)]
    if filled.empty:
        return Times(pd.Series(pd.NaT, cells.index, "datetime64[us]"), style)
    times, style = parse_times(table, filled, time_format, style)
    clock = find_clock_column(table, cells.name)
    if clock is not None and (times.dt.normalize() == times)[times.notna()].all():
        times += _parse_clocks(table.column(clock)[times.index]).fillna(pd.Timedelta(0))
    return Times(times.reindex(cells.index), style)


def find_clock_column(table: Table, dates: int) -> int | None:
    """The column after the `dates`, if it holds times of day."""
    position = dates + 1
    if position == table.width:
        return None
    is_named = not table.header or plain_name(table.header[position]).endswith(("time", "時刻", "時間"))
    return position if is_named and are_clocks(table.head(position)) else None


def are_clocks(cells: pd.Series) -> bool:
    filled = cells[~is_gap(cells)]
    return ":" in "".join(map(str, filled.iloc[:10])) and _parse_clocks(filled).notna().mean() > 0.5


def _parse_clocks(cells: pd.Series) -> pd.Series:
    """The time since midnight, or NaT."""
    codes, text = factorize_text(cells.dropna())
    parts = text.str.removeprefix("0 days ").str.extract(_CLOCK)
    hours, minutes, seconds = (parts[unit].astype(float) for unit in ("hours", "minutes", "seconds"))
    half = parts["before"].fillna(parts["after"])
    hours = hours.mask(half.notna(), hours % 12 + 12 * half.isin(["午後", "PM"]))
    spans = pd.to_timedelta(3600 * hours + 60 * minutes + seconds.fillna(0), "s").dt.round("us")
    return pd.Series(spans.to_numpy("timedelta64[us]")[codes], cells.dropna().index).reindex(cells.index)


def find_time_outliers(times: pd.Series, fitted: np.ndarray | None = None) -> pd.Series:
    """Which times cannot be right: placeholders, and a few that a long pause parts from all the others.

    Ages and splits are measured from the latest time, so one in the future would make all the rest old. `fitted` are
    the times that a model has already, in microseconds.
    """
    new = times.dropna().to_numpy("datetime64[us]")
    known = new if fitted is None else np.concatenate([fitted.view("datetime64[us]"), new])
    is_usual = (known >= _EARLIEST) & (known < _LATEST)
    if is_usual.sum() <= len(pd.unique(known[~is_usual])):  # they count from another start, as steps do
        return pd.Series(False, times.index)
    usual = known[is_usual].view(np.int64)
    first, last = usual.min(), usual.max()
    if len(usual) >= _MIN_TIMES:
        most = max(1, min(len(usual) // 100, len(new) // 10))
        first = -_last_before_pause(-usual, most, _MIN_PAUSE_BEFORE)
        last = _last_before_pause(usual, most, _MIN_PAUSE_AFTER)
    return (times < np.datetime64(int(first), "us")) | (times > np.datetime64(int(last), "us"))


def _last_before_pause(times: np.ndarray, most: int, min_pause: int) -> int:
    """The last time before an unusually long pause with at most `most` times after it. With none, the last of all."""
    count = min(len(times), max(_MIN_TIMES, len(times) // 10) + most)
    latest = np.sort(np.partition(times, -count)[-count:])
    bulk, tail = latest[:-most], latest[-most - 1 :]
    last_fiftieth = bulk[-1] - bulk[-1 - len(times) // 50]  # long where a log tails off
    pauses = np.flatnonzero(np.diff(tail) > max(min_pause, 10 * np.diff(bulk).max(), 3 * last_fiftieth))
    return tail[pauses[0] if len(pauses) else -1]


def fill_times(times: pd.Series, users: pd.Series) -> pd.Series:
    """Give each gap a neutral time: the row before's if the log is in order, or else the median of its user's."""
    if times.notna().all() or times.isna().all():
        return times
    if times.dropna().is_monotonic_increasing:
        return times.ffill().bfill()
    return times.fillna(times.groupby(users).transform("median")).fillna(times.median())
