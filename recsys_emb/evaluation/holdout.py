"""`split` and `holdout`, as a user gives them, applied to a table of interactions."""

import datetime
import logging
import re
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.events.duplicates import find_pasted
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import with_anonymous_users
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.times import parse_period
from recsys_emb.validation import splits

logger = logging.getLogger(__name__)

SPLITS = ("auto", "random", "latest", "date", "last", "sessions")
DEFAULT_SHARE = 0.2
WINDOW_SHARE, ALL_WINDOWS_SHARE = (
    0.1,
    0.5,
)  # by default, of the rows: a window has the first, unless all would pass the second
HELD_OUT = "held out for the test"  # why rows are missing from the summary of the model under test
PASTED = "copy of an earlier row"
GivenHoldout: TypeAlias = float | str | datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64 | None
Holdout: TypeAlias = float | pd.Timedelta | pd.Timestamp | None


class Split(NamedTuple):
    name: str
    in_words: str
    data: Interactions  # less any rows that were pasted in twice
    events: EventLog  # its `events`
    held: np.ndarray  # a mask of those

    @property
    def training(self) -> Interactions:
        return self.data.without(self.held, HELD_OUT)

    @property
    def test(self) -> pd.DataFrame:
        return self.data.frame[self.held[: len(self.data)]]

    def relevant_rows(self, liked: float | None, repeats: bool) -> pd.DataFrame:
        return self.data.frame.iloc[splits.relevant_rows(self.events, self.held, liked, repeats)]


def checked_holdout(split: str, holdout: GivenHoldout) -> Holdout:
    """A fraction, a period or a date, if `split` can use it.

    >>> checked_holdout("date", "30d"), checked_holdout("auto", "2024-03-01")
    (Timedelta('30 days 00:00:00'), Timestamp('2024-03-01 00:00:00'))
    """
    checks.one_of("split", split, SPLITS)
    if holdout is None:
        return None
    if split == "last":
        raise SettingError(f"The split 'last' holds out one row of each user, so leave {option('holdout')} out.")
    if isinstance(holdout, str) and re.fullmatch(r"0?\.\d+", holdout.strip()):
        holdout = float(holdout)
    if isinstance(holdout, str | datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        moment = _period_or_date(holdout)
        if split not in ("auto", "date"):
            raise SettingError(f"The split {split!r} takes a fraction, not {holdout!r}. Use the split 'date'.")
        return moment
    if not 0 < checks.finite_number("holdout", holdout) < 1:
        raise SettingError(f"holdout must be a fraction between 0 and 1, a date, or a period as in '30d': {holdout!r}.")
    return float(holdout)


def split_rows(
    data: Interactions, events: EventLog, split: str, holdout: Holdout, repeats: bool, seed: int, ordered: bool = False
) -> Split:
    """`events` are those of `data`. `ordered` says that the model goes by the order of the rows, even with no times."""
    if repeats:  # otherwise a pair that is in training is no test anyway
        is_pasted = find_pasted(events)
        data, events = data.without(is_pasted, PASTED), events.where(~is_pasted)
    holdout = DEFAULT_SHARE if holdout is None else holdout
    logger.info("Splitting %d rows by %s, with the holdout %s", len(events), split, holdout)
    if not isinstance(holdout, float):
        return _split_by_date(data, events, holdout)
    if split == "auto":
        split = splits.choose_split(events, holdout, ordered)
    if split == "date":
        return _split_by_date(data, events, holdout)
    order = ", in file order" if events.times is None else ""
    in_words = {
        "random": f"a random {holdout:.0%} of each user's rows",
        "latest": f"the latest {holdout:.0%} of each user's rows{order}",
        "last": f"each user's last row{order}",
        "sessions": f"{'the latest' if events.is_timed else 'a random'} {holdout:.0%} of the sessions",
    }
    return Split(split, in_words[split], data, events, splits.hold_out(events, split, holdout, repeats, seed))


def rolling_splits(
    data: Interactions, events: EventLog, split: str, holdout: Holdout, count: int, repeats: bool, seed: int
) -> list[Split]:
    """`count` windows, earliest first. Each is held out of the rows that the next one trains on."""
    if split == "auto":
        split = "date" if events.is_timed else "random"
    holdout = min(WINDOW_SHARE, ALL_WINDOWS_SHARE / count) if holdout is None else holdout
    if isinstance(holdout, float):
        if holdout * count >= 1:
            raise SettingError(f"{count} windows of {holdout:.0%} each leave no rows to learn from. Lower either.")
        holdouts: list[Holdout] = [holdout / (1 - number * holdout) for number in range(count)]
    else:
        _require_times(events)
        first, last = data.frame["timestamp"].agg(["min", "max"])
        end = last + pd.Timedelta(microseconds=1)
        length = holdout if isinstance(holdout, pd.Timedelta) else (end - holdout) / count
        if not pd.Timedelta(0) < length < (last - first) / count:
            raise DataError(
                f"{format_count(count, 'window')} with the holdout {holdout} cannot lie among the rows, which run from "
                f"{first} to {last}. Choose another with {option('holdout')}, or fewer {option('windows')}."
            )
        holdouts = [(end - (number + 1) * length).floor("us") for number in range(count)]
    windows = []
    for number, each in enumerate(holdouts):
        chosen = split_rows(data, events, split, each, repeats, seed + number)
        if chosen.name == "date":
            times = chosen.test["timestamp"]
            chosen = chosen._replace(
                in_words=f"the rows from {times.min():%Y-%m-%d %H:%M} to {times.max():%Y-%m-%d %H:%M}"
            )
        windows.append(chosen)
        data, events = chosen.training, chosen.events.where(~chosen.held)
    return windows[::-1]


def _require_times(events: EventLog) -> np.ndarray:
    if events.times is None:
        raise DataError(f"A split by date needs times. Name their column with {option('time')}.")
    return events.times


def encode_events(frame: pd.DataFrame) -> EventLog:
    encoder = CategoryEncoder()
    users, items = encoder.fit_transform(frame["user_id"]), CategoryEncoder().fit_transform(frame["item_id"])
    return with_anonymous_users(EventLog.from_frame(frame, users, items), len(encoder))


def _split_by_date(data: Interactions, events: EventLog, holdout: Holdout) -> Split:
    moments = _require_times(events)
    times, bought = data.events["timestamp"], data.frame["timestamp"]
    if isinstance(holdout, float):
        held = splits.hold_out_after(moments, holdout, events.is_typical)
    elif isinstance(holdout, pd.Timedelta):
        held = (bought.max() - times < holdout).to_numpy()
    else:
        held = (times >= holdout).to_numpy()
    tested = bought[held[: len(bought)]]
    if len(tested) in (0, len(bought)):
        raise DataError(
            f"The holdout {holdout} takes {'all' if len(tested) else 'none'} of the rows, which run from "
            f"{bought.min()} to {bought.max()}. Choose another with {option('holdout')}."
        )
    return Split("date", f"the rows from {tested.min():%Y-%m-%d %H:%M} on", data, events, held)


def _period_or_date(holdout: object) -> pd.Timedelta | pd.Timestamp:
    if (period := parse_period(holdout)) is not None:
        return period
    try:
        if re.match(r"\d{4}[-/]\d", str(holdout)):  # only year first is never in doubt
            return pd.to_datetime(holdout, utc=True).tz_localize(None)
    except (ValueError, OverflowError):
        pass
    raise SettingError(
        f"Cannot read the holdout {holdout!r}. Give a fraction such as 0.2, a date such as '2024-03-01', "
        "or a period such as '12h', '30d' or '4w'."
    )
