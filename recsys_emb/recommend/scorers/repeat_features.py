"""What tells whether a user will come back to an item of theirs, as numbers for `RepeatModel`."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.events.log import DAY
from recsys_emb.recommend.histories import Sequences

PRIOR_USERS = 5  # an item with fewer is taken to be much like any other
HALF_LIVES_IN_VISITS = (1, 4, 16)
HALF_LIVES_IN_PERIODS = (0.25, 1, 4)
TYPES = 6  # the commonest, which have features of their own
ITEM_FEATURES, ALL_FEATURES = 6, 45


class Pairs(NamedTuple):
    """The distinct (history, item) pairs of some rows. All tensors but `of_row` are by pair."""

    of_row: Tensor
    owners: Tensor
    items: Tensor
    counts: Tensor
    goals: Tensor  # the number of its rows that are the goal
    first: Tensor  # row
    last: Tensor

    @classmethod
    def of(cls, rows: Sequences) -> Self:
        keys, of_row, counts = ((rows.owners << 32) + rows.indices).unique(return_inverse=True, return_counts=True)
        positions = torch.arange(len(of_row), device=keys.device)
        first, last = (
            torch.zeros_like(keys).scatter_reduce_(0, of_row, positions, end, include_self=False)
            for end in ("amin", "amax")
        )
        goals = _sums(rows.weights, of_row, len(keys))
        return cls(of_row, keys >> 32, keys & 0xFFFFFFFF, counts.float(), goals, first, last)

    def as_bags(self, weights: Tensor, count: int) -> Bags:
        return Bags.from_pairs(self.owners, self.items, count, weights)


def item_features(rows: Sequences, item_count: int, period: float) -> Tensor:
    """By item: its users, how often they repeat it and how often it is the goal, its trend, and its cycle."""
    pairs = Pairs.of(rows)
    users = _sums(torch.ones_like(pairs.counts), pairs.items, item_count)

    def rate(totals: Tensor, counts: Tensor) -> Tensor:
        """Relative to that of all items, towards which it is shrunk."""
        overall = (totals.sum() + 1) / (counts.sum() + 1)
        return (totals / overall + PRIOR_USERS) / (counts + PRIOR_USERS)

    def by_item(values: Tensor) -> Tensor:
        return _sums(values.float(), pairs.items, item_count)

    ages = (rows.times.max() - rows.times) / DAY if len(rows.times) else rows.weights
    recent = _sums(torch.exp2(-ages / period) * rows.weights, rows.indices, item_count)
    spans = (rows.times[pairs.last] - rows.times[pairs.first]) / DAY / period
    columns = [
        users + 1,
        rate(by_item(pairs.counts > 1), users),
        rate(by_item(pairs.counts - 1), users),
        rate(by_item(pairs.goals > 0), users),
        rate(recent, by_item(pairs.goals)),
        rate(by_item(spans), by_item(pairs.counts - 1)),
    ]
    return torch.stack(columns, 1).log()


def pair_features(rows: Sequences, pairs: Pairs, by_item: Tensor, now: Tensor | None, period: float) -> Tensor:
    """By pair: what the user did with the item, how often and how lately; how they behave; and the item's own.

    Ages are counted in periods of so many days, back from the history's last row or from `now`, if that is later.
    """
    owners, count = rows.owners, len(pairs.items)
    ends = rows.offsets[1:][owners] - 1
    latest = rows.times[ends] if now is None else rows.times[ends].clamp(min=now)
    ages = ((latest - rows.times) / DAY / period).float()
    visits = (rows.times.diff(prepend=rows.times[:1]) != 0).cumsum(0)
    visits_ago = (visits[ends] - visits).float()
    first_rows, last_rows = rows.offsets[pairs.owners], ends[pairs.last]

    def by_pair(values: Tensor) -> Tensor:
        return _sums(values, pairs.of_row, count)

    def by_user(values: Tensor) -> Tensor:
        return _sums(values, pairs.owners, len(rows))[pairs.owners]

    def short_and_long(age: Tensor) -> list[Tensor]:
        return [age, 30 * age]

    items, goals = by_user(torch.ones_like(pairs.counts)), by_user(pairs.goals)
    is_type = [rows.types == code for code in range(TYPES)]
    columns = [
        pairs.counts,
        pairs.goals,
        (pairs.goals > 0).float(),
        *(by_pair(mask.float()) for mask in is_type),
        *(mask[pairs.last].float() for mask in is_type),
        *(by_pair(torch.exp2(-visits_ago / half_life)) for half_life in HALF_LIVES_IN_VISITS),
        *(by_pair(torch.exp2(-ages / half_life)) for half_life in HALF_LIVES_IN_PERIODS),
        *short_and_long(ages[pairs.last]),
        *short_and_long((ages[pairs.first] - ages[pairs.last]) / (pairs.counts - 1).clamp(min=1)),  # its cycle here
        ages[pairs.first],
        visits_ago[pairs.last],
        (visits_ago[pairs.last] == 0).float(),
        (visits_ago[pairs.last] == 1).float(),
        visits_ago[pairs.first],
        (pairs.first == first_rows).float(),
        items,
        by_user(pairs.counts) / items,
        goals,
        by_user((pairs.goals == 0).float()),
        by_user(((pairs.goals > 0) & (pairs.goals < pairs.counts)).float()),
        visits_ago[first_rows],
        ages[first_rows],
        ages[last_rows],
    ]
    return torch.cat([torch.stack(columns, 1).log1p_(), by_item[pairs.items]], 1)


def _sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, groups, values)
