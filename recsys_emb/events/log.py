"""The table of events: who did what, when, and how much. All else that a model knows of them is derived from it."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb.events.event_types import EventTypes, Stage

DAY = 86_400_000_000  # microseconds
COLUMNS = ("users", "items", "ratings", "amounts", "times", "sessions", "types")
# A heavy user, such as a bot, has more than all of these: so many rows, so many times the 99th percentile of all
# users, and such a share of all rows.
HEAVY_ROWS, HEAVY_FACTOR, HEAVY_SHARE = 100, 2, 0.01
ROUNDING = 1e-9  # of an amount: returns that leave less have left nothing


@dataclass(frozen=True)
class EventLog:
    """Rows in the order that they came, with users and items as table rows. A column that the data lacks is None."""

    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None = None  # NaN where the item was seen but not rated
    amounts: np.ndarray | None = None  # negative for a return
    times: np.ndarray | None = None  # in microseconds
    sessions: np.ndarray | None = None  # a hash of the ID of the order or visit; 0 where there is none
    types: np.ndarray | None = None  # positions in `event_types.names`
    batch_starts: tuple[int, ...] = (0,)  # the first row of the fit, and of each update
    user_count: int = 0  # of table rows, up to the last that has had an event
    item_count: int = 0
    liked: float | None = None  # the least rating that is a like
    event_types: EventTypes = field(default_factory=EventTypes)

    def __post_init__(self) -> None:
        for name, rows in (("user_count", self.users), ("item_count", self.items)):
            if not getattr(self, name):
                object.__setattr__(self, name, int(rows.max(initial=0)) + 1)

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, users: np.ndarray, items: np.ndarray, known: EventTypes | None = None
    ) -> Self:
        """`frame` is the `events` of `Interactions`, and `users` and `items` are its IDs, encoded.

        Any `known` types of event keep their codes.
        """

        def column(name: str, dtype: str) -> np.ndarray | None:
            return frame[name].to_numpy(dtype, copy=True) if name in frame else None

        times, types, event_types = column("timestamp", "datetime64[us]"), None, known or EventTypes()
        if "event_type" in frame:
            cells = frame["event_type"].cat
            event_types = event_types.extended(cells.categories)
            types = np.array(list(map(event_types.names.index, cells.categories)), np.int16)[cells.codes]
        return cls(
            users,
            items,
            ratings=column("rating", "float64"),
            amounts=column("weight", "float64"),
            times=None if times is None else times.view(np.int64),
            sessions=column("session", "int64"),
            types=types,
            event_types=event_types,
        )

    def state(self) -> dict[str, Any]:
        counts = {"user_count": self.user_count, "item_count": self.item_count, "liked": self.liked}
        return (
            self.columns
            | counts
            | {"batch_starts": np.array(self.batch_starts), "event_types": asdict(self.event_types)}
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        starts, event_types = tuple(map(int, state["batch_starts"])), EventTypes.from_state(state["event_types"])
        return replace(cls(**state), batch_starts=starts, event_types=event_types)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS if getattr(self, name) is not None}

    @property
    def pairs(self) -> np.ndarray:
        return pair_keys(self.users, self.items)

    @property
    def batches(self) -> np.ndarray:
        """By row, the number of the fit or update that brought it."""
        return np.repeat(np.arange(len(self.batch_starts)), np.diff([*self.batch_starts, len(self)]))

    @property
    def is_timed(self) -> bool:
        return self.times is not None and bool((self.times != self.times[:1]).any())

    @property
    def end_time(self) -> int:
        """Just after the latest row: the time of what is being done now."""
        return 1 if self.times is None else int(self.times.max(initial=0)) + 1

    @property
    def is_return(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self.amounts is None else self.amounts < 0

    @property
    def is_goal(self) -> np.ndarray:
        """By row. Without types, every row is the goal."""
        return np.ones(len(self), bool) if self.types is None else self.event_types.goals[self.types]

    @cached_property
    def is_typical(self) -> np.ndarray:
        """By row: whether it may decide a split or a scale. Returns may not, nor the rows of a heavy user."""
        counts = np.bincount(self.users)
        return (counts <= heavy_user_limit(counts))[self.users] & ~self.is_return

    @property
    def typical_amounts(self) -> np.ndarray:
        assert self.amounts is not None
        amounts = self.amounts[self.is_typical & (self.amounts > 0) & self.is_goal]
        return amounts if len(amounts) else np.ones(1)

    @property
    def amounts_vary(self) -> bool:
        return self.amounts is not None and bool(np.ptp(self.typical_amounts))

    def where(self, keep: np.ndarray) -> Self:
        """The rows in this mask."""
        starts = np.append(0, keep.cumsum())[list(self.batch_starts)]
        columns = {name: column[keep] for name, column in self.columns.items()}
        return replace(self, batch_starts=tuple(np.unique(starts).tolist()), **columns)

    def append(self, later: Self) -> Self:
        """These rows, and then the `later` ones as a batch of their own. Those need every column but `sessions`."""
        if not len(later):
            return self
        if self.sessions is not None and later.sessions is None:
            later = replace(later, sessions=np.zeros(len(later), np.int64))
        columns: Any = {name: np.concatenate([column, getattr(later, name)]) for name, column in self.columns.items()}
        return replace(
            self,
            batch_starts=(*self.batch_starts, len(self)),
            user_count=max(self.user_count, later.user_count),
            item_count=max(self.item_count, later.item_count),
            event_types=later.event_types,
            **columns,
        )

    def with_later_rows(self, users: np.ndarray, later: Self) -> Self:
        """A log in which user n has these rows of `users[n]`, and then the `later` rows of user n."""
        order, starts = self._rows_by_user
        known = np.where(users < self.user_count, users, self.user_count)
        lengths = starts[known + 1] - starts[known]
        owners = np.repeat(np.arange(len(users)), lengths)
        rows = order[np.arange(len(owners)) + (starts[known] - lengths.cumsum() + lengths)[owners]]
        own = {name: column[rows] for name, column in self.columns.items() if name != "sessions"} | {"users": owners}
        own = {"times": np.zeros(len(rows), np.int64), "types": np.zeros(len(rows), np.int16)} | own
        columns: Any = {name: np.concatenate([own[name], column]) for name, column in later.columns.items()}
        return replace(later, **columns)

    @cached_property
    def _rows_by_user(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows by user, and where each one's start. One more user, past the last, has none."""
        counts = np.bincount(self.users, minlength=self.user_count + 1)
        return np.argsort(self.users, kind="stable"), np.append(0, counts.cumsum())

    def renumber(self, kept_users: np.ndarray, kept_items: np.ndarray) -> Self:
        """For tables that keep only the rows in these masks, which must include all that have events."""
        return replace(
            self,
            users=(kept_users.cumsum() - 1)[self.users],
            items=(kept_items.cumsum() - 1)[self.items],
            user_count=int(kept_users[: self.user_count].sum()),
            item_count=int(kept_items[: self.item_count].sum()),
        )

    def net_amounts(self) -> np.ndarray:
        """What is left of each row's amount. A return is taken off its pair's purchases up to its time, latest first.

        >>> zeros = np.zeros(4, int)
        >>> EventLog(zeros, zeros, amounts=np.array([5.0, 2, -3, 1]), times=np.arange(4)).net_amounts().tolist()
        [4.0, 0.0, 0.0, 1.0]
        """
        amounts = np.ones(len(self)) if self.amounts is None else self.amounts
        if not self.is_return.any():
            return amounts
        rows = self.rows_of_returned_pairs()[::-1]
        rows = rows[(self.is_goal | self.is_return)[rows]]  # a view cannot be returned
        pairs = self.pairs[rows]
        balance = pd.Series(-amounts[rows]).groupby(pairs).cumsum()
        # What later returns have still to take off, as each row is reached. Purchases never put that in credit.
        owed = (balance - balance.groupby(pairs).cummin().clip(upper=0)).groupby(pairs).shift(fill_value=0)
        left = amounts.copy()
        left[rows] -= owed.to_numpy()
        return np.where(left > ROUNDING * np.abs(amounts), left, 0)

    def rows_of_returned_pairs(self) -> np.ndarray:
        """The rows of each pair that has a return, by pair and then by time. Of one time, returns come last."""
        pairs, is_return = self.pairs, self.is_return
        rows = np.flatnonzero(pd.Index(pairs).isin(pairs[is_return]))
        times = np.zeros(len(rows)) if self.times is None else self.times[rows]
        return rows[np.lexsort((is_return[rows], times, pairs[rows]))]

    def is_stray_return(self, earlier: "EventLog | None" = None) -> np.ndarray:
        """By row: whether it returns an item that its user bought neither here nor in the `earlier` log."""
        is_stray = self.is_return
        if is_stray.any():
            bought = np.concatenate([log.pairs[~log.is_return] for log in (self, earlier) if log is not None])
            is_stray &= ~pd.Index(self.pairs).isin(bought)
        return is_stray

    def netted(self) -> Self:
        """The purchases, with their `net_amounts`. A pair that was returned whole keeps one row, whose amount is 0."""
        if not self.is_return.any():
            return self
        log = replace(self, amounts=self.net_amounts()).where(~self.is_return)
        assert log.amounts is not None
        pairs, is_left = pd.Index(log.pairs), log.amounts > 0
        is_last = ~pairs.where(~is_left, -1).duplicated(keep="last")
        return log.where(is_left | (~pairs.isin(pairs[is_left & log.is_goal]) & is_last))

    def standing_ratings(self, order: np.ndarray) -> np.ndarray:
        """Give each unrated row the rating that its pair had last, in the `order` of time: a view undoes no rating."""
        assert self.ratings is not None
        if not np.isnan(self.ratings).any():
            return self.ratings
        ratings = self.ratings.copy()
        ratings[order] = pd.Series(ratings[order]).groupby(self.pairs[order]).ffill()
        return ratings

    def is_standing_no(self) -> np.ndarray:
        """By row: whether it is of a negative type, and still holds.

        A later favourite, cart or purchase takes it back, and a view does not. Nor does a removal undo the goal.
        """
        stages = np.zeros(len(self)) if self.types is None else self.event_types.stages[self.types]
        is_no = stages < 0
        if not is_no.any():
            return is_no
        pairs, is_goal = self.pairs, self.is_goal
        is_yes = (stages >= Stage.FAVOURITE) | (is_goal & (stages == Stage.UNKNOWN))
        turn = np.empty(len(self), np.int64)
        turn[self.by_time(np.arange(len(self)))] = np.arange(len(self))
        last_yes = pd.Series(turn[is_yes]).groupby(pairs[is_yes]).max().reindex(pairs[is_no], fill_value=-1)
        is_no[is_no] = turn[is_no] > last_yes.to_numpy()
        return is_no & ~((stages == Stage.REMOVAL) & pd.Index(pairs).isin(pairs[is_goal]))

    def latest_of_pairs(self, rows: np.ndarray) -> np.ndarray:
        """Of these `rows`, each pair's latest, oldest first."""
        rows = self.by_time(rows)
        return rows[~pd.Index(self.pairs[rows]).duplicated(keep="last")]

    def by_time(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.times is None else rows[self.times[rows].argsort(kind="stable")]


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """One integer for each pair, which sorts by user and then by item."""
    return (users << 32) + items


def heavy_user_limit(totals: np.ndarray) -> float:
    """The most that one user may count for, given each user's total of rows or of strength.

    >>> heavy_user_limit(np.array([80] * 1000 + [50_000]))
    801.6
    """
    totals = totals[totals > 0]
    if totals.max(initial=0) <= HEAVY_ROWS:
        return HEAVY_ROWS
    usual = HEAVY_FACTOR * np.quantile(totals, 0.99, method="lower")
    return float(max(HEAVY_ROWS, usual, HEAVY_SHARE * totals.clip(max=usual).sum()))
