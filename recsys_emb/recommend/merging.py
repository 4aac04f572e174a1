"""From a log's rows to histories, with an entry for each pair. Strengths and "seen" are derived here alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import group_by_key
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.histories import Histories, Sequences
from recsys_emb.recommend.strengths import Feedback, Scales

MIN_KERNEL_ROWS = 2**17  # for fewer, the kernel is not worth compiling


def build_histories(events: EventLog, measure: Feedback | Scales) -> Histories:
    """Merge each pair's rows, on the CPU. With `Feedback` the rows set their own scales; `Scales` are another log's."""
    pairs = _Pairs.merge(events)
    return pairs.histories(measure if isinstance(measure, Scales) else pairs.scales(measure))


def scales_and_histories(
    events: EventLog, feedback: Feedback, group: ProcessGroup = ONE_PROCESS
) -> tuple[Scales, Histories]:
    """Both, from one pass over the rows. The scales are of all the users, of whom each process has some."""
    pairs = _Pairs.merge(events)
    scales = pairs.scales(feedback, group)
    return scales, pairs.histories(scales)


def fit_scales(events: EventLog, feedback: Feedback) -> Scales:
    return _Pairs.merge(events).scales(feedback)


class _Totals(NamedTuple):
    """By pair, over the rows that count for it."""

    amounts: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class _Pairs:
    """A log's distinct pairs, by user and then by the time of their latest row."""

    events: EventLog  # with returns taken off, and each rating carried on to the pair's later rows
    starts: np.ndarray  # of each user's rows in `order`
    order: np.ndarray  # the rows, by user and then by time
    offsets: np.ndarray  # of each user's pairs
    latest: np.ndarray  # by pair, its latest row
    pair_of_row: np.ndarray

    @classmethod
    def merge(cls, events: EventLog) -> Self:
        events = events.netted()
        starts, order = _sort_by_user_and_time(events)
        offsets, latest, pair_of_row = _number_pairs(starts, order, events)
        if events.ratings is not None and len(latest) < len(order):
            events = replace(events, ratings=events.standing_ratings(order))
        return cls(events, starts, order, offsets, latest, pair_of_row)

    def scales(self, feedback: Feedback, group: ProcessGroup = ONE_PROCESS) -> Scales:
        return Scales.fit(self.events, self.latest, feedback, group)

    def histories(self, scales: Scales) -> Histories:
        events, latest, order = self.events, self.latest, self.order
        totals = self._totals()
        strengths, is_seen = self._strengths(totals, scales)
        if (lengths := np.diff(self.starts)).max(initial=0) > scales.most_rows:
            strengths *= (scales.most_rows / lengths.clip(min=scales.most_rows)).repeat(np.diff(self.offsets))
        times = np.zeros(len(events), np.int64) if events.times is None else events.times
        counts = (totals.counts * (totals.amounts > 0)).astype(np.float32)
        is_liked = strengths > 0
        if events.ratings is not None and scales.ratings is not None:
            is_liked &= ~(events.ratings[latest] < scales.ratings.liked)
        columns = self.offsets, events.items[latest], strengths, times[latest], counts, is_seen, is_liked
        histories = Histories(*map(torch.from_numpy, columns))  # type: ignore[arg-type]
        if len(latest) == len(order) and events.types is None:
            return histories
        types = np.zeros(len(order), np.int16) if events.types is None else events.types[order]
        rows = self.starts, events.items[order], events.is_goal[order].astype(np.float32), times[order], types
        return replace(histories, sequences=Sequences(*map(torch.from_numpy, rows)))

    def _strengths(self, totals: _Totals, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
        """By pair, its strength and whether it is seen. One that was returned whole is seen, and has no strength."""
        events = self.events
        strengths = np.ones(len(self.latest), np.float32)
        has_goal = is_seen = np.ones(len(self.latest), bool)
        if events.types is not None:
            strengths, totals, has_goal = self._worths(scales.feedback)
            is_seen = has_goal
        if events.amounts is not None and scales.feedback.use_amounts:
            by_amount = scales.amount_strengths(totals.amounts)
            sizes = (
                by_amount if has_goal.all() else np.where(has_goal, by_amount, scales.count_strengths(totals.counts))
            )
        elif events.ratings is None and len(self.latest) < len(events):
            sizes = scales.count_strengths(totals.counts)
        else:
            sizes = np.ones(1)
        opinions = np.ones(1)
        if events.ratings is not None and scales.ratings is not None:
            opinions = scales.ratings.strengths(events.ratings[self.latest])
        # A no is as strong however much was bought.
        liked = strengths * opinions * sizes * (totals.amounts > 0)
        strengths = np.where((strengths < 0) | (opinions < 0), np.minimum(strengths, opinions), liked)
        return strengths.astype(np.float32), is_seen | (strengths < 0)

    def _worths(self, feedback: Feedback) -> tuple[np.ndarray, _Totals, np.ndarray]:
        """By pair: the worth of the type that stands for it, the totals of such rows, and whether it has the goal.

        That type is a no that was not taken back; or else the goal; or else the worthiest. So views erase nothing.
        """
        events, types, count = self.events, self.events.event_types, len(self.latest)
        by_row = np.array([feedback.worth(name, types) for name in types.names], np.float32)[events.types]
        is_goal, is_no = events.is_goal, events.is_standing_no()
        has_goal = np.bincount(self.pair_of_row[is_goal], minlength=count) > 0
        is_counted = is_goal | ~has_goal[self.pair_of_row]
        worths = np.zeros(count, np.float32)
        np.maximum.at(worths, self.pair_of_row[is_counted], by_row[is_counted])
        totals = self._totals(is_counted & (by_row == worths[self.pair_of_row]))
        np.minimum.at(worths, self.pair_of_row[is_no], by_row[is_no])
        return worths, totals, has_goal

    def _totals(self, is_counted: np.ndarray | None = None) -> _Totals:
        rows = slice(None) if is_counted is None else is_counted
        pairs, amounts, count = self.pair_of_row[rows], self.events.amounts, len(self.latest)
        counts = np.bincount(pairs, minlength=count)
        return _Totals(counts if amounts is None else np.bincount(pairs, amounts[rows], count), counts)


def _sort_by_user_and_time(events: EventLog) -> tuple[np.ndarray, np.ndarray]:
    """Where each user's rows start, and the rows in that order."""
    users = torch.from_numpy(events.users)
    if events.times is None or (events.times[:-1] <= events.times[1:]).all():
        starts, order = group_by_key(users, events.user_count)
        return starts.numpy(), order.numpy()
    by_time = torch.from_numpy(events.times).argsort(stable=True)
    starts, order = group_by_key(users[by_time], events.user_count)
    return starts.numpy(), by_time[order].numpy()


def _number_pairs(starts: np.ndarray, order: np.ndarray, events: EventLog) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each user's pairs start, each pair's latest row, and each row's pair."""
    pair_of_row = np.empty_like(order)
    if len(order) >= MIN_KERNEL_ROWS and jit.use_kernel(torch.from_numpy(order)):
        offsets, latest, by_item = (
            np.zeros_like(starts),
            np.empty_like(order),
            np.empty((2, events.item_count), np.int64),
        )
        _number_pairs_kernel(starts, order, events.items, *by_item, offsets, latest, pair_of_row)
        return offsets, latest[: offsets[-1]], pair_of_row
    # Read backwards, a pair comes first at its latest row, and the pairs come in the opposite of their order.
    codes, pairs = pd.factorize(events.pairs[order[::-1]])
    is_latest = (np.diff(np.maximum.accumulate(codes), prepend=-1) > 0)[::-1]
    pair_of_row[order[::-1]] = len(pairs) - 1 - codes
    return np.append(0, is_latest.cumsum())[starts], order[is_latest], pair_of_row


@jit.kernel
def _number_pairs_kernel(
    starts: np.ndarray,
    order: np.ndarray,
    items: np.ndarray,
    latest_row: np.ndarray,
    pair_of_item: np.ndarray,
    offsets: np.ndarray,
    latest: np.ndarray,
    pair_of_row: np.ndarray,
) -> None:
    count = 0
    for user in range(len(starts) - 1):
        rows = order[starts[user] : starts[user + 1]]
        for row in rows:
            latest_row[items[row]] = row
        for row in rows:
            if latest_row[items[row]] == row:
                latest[count], pair_of_item[items[row]] = row, count
                count += 1
        for row in rows:
            pair_of_row[row] = pair_of_item[items[row]]
        offsets[user + 1] = count
