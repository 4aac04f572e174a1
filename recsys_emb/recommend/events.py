"""The event log, and the histories that parts learn from."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.grouping import group
from recsys_emb.recommend.feedback import amount_strengths, rating_strengths


@dataclass(frozen=True)
class Histories(Bags):
    """Each user's items, once each and oldest first. The weights are strengths; times are microseconds."""

    times: Tensor

    @classmethod
    def of_basket(cls, items: np.ndarray) -> Self:
        latest = torch.tensor(list(dict.fromkeys(items[::-1].tolist()))[::-1], dtype=torch.int64)
        return cls(torch.tensor([0, len(latest)]), latest, torch.ones(len(latest)), torch.zeros_like(latest))

    def interests(self) -> Self:
        """Without the items that were seen but say nothing of interest."""
        return self.where(self.weights > 0)


@dataclass(frozen=True)
class EventLog:
    """Every row that was fitted, in file order, with users and items as table rows."""

    user_count: int
    item_count: int
    liked: float | None
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None
    amounts: np.ndarray | None
    times: np.ndarray | None

    def where(self, keep: np.ndarray) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: rows[keep] for name, rows in values.items() if isinstance(rows, np.ndarray)})

    def likes(self) -> Self:
        return self if self.ratings is None else self.where(self.ratings >= self.liked)

    def histories(self) -> Histories:
        """Repeated pairs are merged: amounts add up (a row with none counts 1) and the latest rating stands."""
        offsets, order = (tensor.numpy() for tensor in self._by_user_and_time())
        amounts = np.ones(len(order)) if self.amounts is None else self.amounts
        offsets, rows, totals = _merge_repeats(offsets, order, self.items, amounts, self.item_count)
        strengths = np.ones(len(rows), np.float32)
        if self.ratings is not None and self.liked is not None:
            strengths *= rating_strengths(self.ratings[rows], self.liked)
        if len(rows) and (self.amounts is not None or (self.ratings is None and len(rows) < len(order))):
            strengths *= amount_strengths(totals, amounts)
        times = np.zeros(len(rows), np.int64) if self.times is None else self.times[rows]
        return Histories(*map(torch.from_numpy, (offsets, self.items[rows], strengths, times)))

    def _by_user_and_time(self) -> tuple[Tensor, Tensor]:
        users = torch.from_numpy(self.users)
        if self.times is None:
            return group(users, self.user_count)
        by_time = torch.from_numpy(self.times).argsort(stable=True)
        offsets, order = group(users[by_time], self.user_count)
        return offsets, by_time[order]


@jit.kernel
def _merge_repeats(
    offsets: np.ndarray, order: np.ndarray, items: np.ndarray, amounts: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The new offsets, and for each pair its latest row and its total amount."""
    latest, total = np.empty(item_count, np.int64), np.zeros(item_count)
    merged, rows, totals = np.zeros_like(offsets), np.empty_like(order), np.empty(len(order))
    count = 0
    for user in range(len(offsets) - 1):
        for row in order[offsets[user] : offsets[user + 1]]:
            latest[items[row]] = row
            total[items[row]] += amounts[row]
        for row in order[offsets[user] : offsets[user + 1]]:
            if latest[items[row]] == row:
                rows[count], totals[count] = row, total[items[row]]
                total[items[row]] = 0
                count += 1
        merged[user + 1] = count
    return merged, rows[:count], totals[:count]
