"""The event log, from which histories are made."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags, group_by_key
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.histories import Histories


@dataclass(frozen=True)
class EventLog:
    """Every row that was fitted or added, in file order, with users and items as table rows."""

    user_count: int
    item_count: int
    liked: float | None
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None
    amounts: np.ndarray | None
    times: np.ndarray | None

    @classmethod
    def of(cls, frame: pd.DataFrame, users: CategoryEncoder, items: CategoryEncoder, liked: float | None) -> Self:
        """This fits the encoders."""
        user_rows, item_rows = users.fit_transform(frame["user_id"]), items.fit_transform(frame["item_id"])
        return cls.of_rows(frame, user_rows, item_rows, liked)

    @classmethod
    def of_rows(cls, frame: pd.DataFrame, users: np.ndarray, items: np.ndarray, liked: float | None) -> Self:
        def column(name: str, dtype: str) -> np.ndarray | None:
            return frame[name].to_numpy(dtype, copy=True) if name in frame else None

        times = column("timestamp", "datetime64[us]")
        return cls(
            user_count=int(users.max()) + 1,
            item_count=int(items.max()) + 1,
            liked=liked,
            users=users,
            items=items,
            ratings=column("rating", "float64"),
            amounts=column("weight", "float64"),
            times=None if times is None else times.view(np.int64),
        )

    def __len__(self) -> int:
        return len(self.users)

    def where(self, keep: np.ndarray) -> Self:
        return replace(self, **{name: rows[keep] for name, rows in self._columns().items()})

    def joined(self, later: Self) -> Self:
        """Its rows, and then the `later` ones."""
        columns: Any = {name: np.concatenate([rows, getattr(later, name)]) for name, rows in self._columns().items()}
        user_count = max(self.user_count, int(later.users.max(initial=0)) + 1)
        item_count = max(self.item_count, int(later.items.max(initial=0)) + 1)
        return replace(self, user_count=user_count, item_count=item_count, **columns)

    def holds(self, other: Self) -> np.ndarray:
        """For each timed row of `other`, whether one of its own is the same in every column."""
        assert self.times is not None and other.times is not None
        near = self.where(self.times >= other.times.min())
        keys = [pd.MultiIndex.from_arrays([getattr(log, name) for name in self._columns()]) for log in (other, near)]
        return keys[0].isin(keys[1]) if len(near) else np.zeros(len(other), bool)

    def of_users(self, kept: np.ndarray) -> Self:
        """Without the users who are not `kept`, a mask of rows. The others close up."""
        log = self.where(kept[self.users])
        return replace(log, users=(kept.cumsum() - 1)[log.users], user_count=int(kept[: self.user_count].sum()))

    def likes(self) -> Self:
        return self if self.ratings is None else self.where(self.ratings >= self.liked)

    def histories(self, feedback: Feedback) -> Histories:
        """Repeated pairs are merged: amounts add up (a row with none counts 1) and the latest rating stands."""
        starts, order = (tensor.numpy() for tensor in self._by_user_and_time())
        amounts = np.ones(len(order)) if self.amounts is None else self.amounts
        offsets, rows, totals, counts = _merge_repeats(starts, order, self.items, amounts, self.item_count)
        strengths = np.ones(len(rows), np.float32)
        if self.ratings is not None and self.liked is not None:
            strengths *= feedback.of_ratings(self.ratings[rows], self.liked)
        if len(rows) and self.amounts is not None and feedback.use_amounts:
            strengths *= feedback.of_amounts(totals, amounts)
        elif self.ratings is None and len(rows) < len(order):
            strengths *= feedback.of_amounts(counts, np.ones(1))
        times = np.zeros(len(rows), np.int64) if self.times is None else self.times[rows]
        merged = Histories(*map(torch.from_numpy, (offsets, self.items[rows], strengths, times, counts)))  # type: ignore[arg-type]
        if len(rows) == len(order):
            return merged
        steps = Bags(torch.from_numpy(starts), torch.from_numpy(self.items[order]), torch.ones(len(order)))
        return replace(merged, steps=steps)

    @property
    def is_timed(self) -> bool:
        return self.times is not None and bool((self.times != self.times[:1]).any())

    @property
    def amounts_vary(self) -> bool:
        return self.amounts is not None and bool(self.amounts.min() < self.amounts.max())

    def feedback_ladders(self, histories: Histories, feedback: Feedback) -> dict[str, tuple]:
        """The numbers of `feedback` that can make a difference to these rows."""
        ladders: dict[str, tuple] = {}
        if self.ratings is not None and ((self.ratings < self.liked) & (self.ratings > 0)).any():
            ladders["low_rating"] = (0.75, 0.5, 0.25, 0.0)
        repeated = self.ratings is None and len(histories.indices) < len(self.items)
        if repeated or (self.amounts_vary and feedback.use_amounts):
            ladders["amount_power"] = (2.0, 1.0, 0.5, 0.25)
        return ladders

    def _columns(self) -> dict[str, Any]:
        return {name: rows for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}

    def _by_user_and_time(self) -> tuple[Tensor, Tensor]:
        users = torch.from_numpy(self.users)
        if self.times is None or (self.times[:-1] <= self.times[1:]).all():
            return group_by_key(users, self.user_count)
        by_time = torch.from_numpy(self.times).argsort(stable=True)
        offsets, order = group_by_key(users[by_time], self.user_count)
        return offsets, by_time[order]


@jit.kernel
def _merge_repeats(
    offsets: np.ndarray, order: np.ndarray, items: np.ndarray, amounts: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The new offsets, and for each pair its latest row, its total amount and its number of rows."""
    latest, total, count = np.empty(item_count, np.int64), np.zeros(item_count), np.zeros(item_count, np.float32)
    merged, rows = np.zeros_like(offsets), np.empty_like(order)
    totals, counts, pairs = np.empty(len(order)), np.empty(len(order), np.float32), 0
    for user in range(len(offsets) - 1):
        for row in order[offsets[user] : offsets[user + 1]]:
            latest[items[row]] = row
            total[items[row]] += amounts[row]
            count[items[row]] += 1
        for row in order[offsets[user] : offsets[user + 1]]:
            item = items[row]
            if latest[item] == row:
                rows[pairs], totals[pairs], counts[pairs] = row, total[item], count[item]
                total[item] = count[item] = 0
                pairs += 1
        merged[user + 1] = pairs
    return merged, rows[:pairs], totals[:pairs], counts[:pairs]
