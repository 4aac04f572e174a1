"""What tells whether a user will come back to an item of theirs, as numbers for `RepeatModel`."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.events.log import DAY
from recsys_emb.recommend.histories import Sequences, relative_rates

HALF_LIVES_IN_VISITS = (1, 4, 16)
HALF_LIVES_IN_PERIODS = (0.25, 1, 2, 4, 10)
ITEM_HALF_LIVES = (0.125, 0.5, 2)  # in periods too
TYPES = 6  # the commonest, which have features of their own
ITEM_FEATURES, ALL_FEATURES = 12, 63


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
        keys, of_row, counts = rows.pairs.unique(return_inverse=True, return_counts=True)
        positions = torch.arange(len(of_row), device=keys.device)
        first, last = (
            torch.zeros_like(keys).scatter_reduce_(0, of_row, positions, end, include_self=False)
            for end in ("amin", "amax")
        )
        goals = _sums(rows.weights, of_row, len(keys))
        return cls(of_row, keys >> 32, keys & 0xFFFFFFFF, counts.float(), goals, first, last)

    def is_repeat(self) -> Tensor:
        """By row, whether its pair has an earlier one."""
        return torch.arange(len(self.of_row), device=self.of_row.device) != self.first[self.of_row]

    def as_bags(self, weights: Tensor, count: int) -> Bags:
        return Bags.from_pairs(self.owners, self.items, count, weights)


def item_features(rows: Sequences, item_count: int, period: float) -> Tensor:
    """By item: its users, how they repeat it, its cycle, how often it is the goal, and how it has sold lately."""
    pairs = Pairs.of(rows)

    def of_pairs(values: Tensor) -> Tensor:
        return _sums(values, pairs.items, item_count)

    def of_rows(values: Tensor) -> Tensor:
        return _sums(values, rows.indices, item_count)

    ages = ((rows.times.max() - rows.times) / DAY / period).float() if len(rows.times) else rows.weights
    users, repeats = of_pairs(torch.ones_like(pairs.counts)), of_pairs(pairs.counts - 1)
    is_repeat, is_last = pairs.is_repeat(), rows.distance_from_end == 0
    columns = [
        users + 1,
        relative_rates(of_pairs(pairs.counts > 1), users),
        relative_rates(repeats, users),
        relative_rates(of_pairs(ages[pairs.first] - ages[pairs.last]), repeats),
        relative_rates(of_rows(_follows_itself(rows)), of_rows(~is_last)),
        relative_rates(of_rows(is_last), users + repeats),
        relative_rates(of_pairs(pairs.goals > 0), users),
        *(of_rows(torch.exp2(-ages / half_life) * rows.weights) + 1 for half_life in ITEM_HALF_LIVES),
        *(
            relative_rates(
                of_rows(torch.exp2(-ages / half_life) * is_repeat), of_rows(torch.exp2(-ages / (4 * half_life)))
            )
            for half_life in ITEM_HALF_LIVES[1:]
        ),
    ]
    return torch.stack(columns, 1).log()


def pair_features(rows: Sequences, pairs: Pairs, by_item: Tensor, now: Tensor | None, period: float) -> Tensor:
    """By pair: what the user did with the item, how often and how lately; how they behave; and the item's own.

    Ages are counted in periods of so many days, back from the history's last row or from `now`, if that is later.
    """
    owners = rows.owners
    ends = rows.offsets[1:][owners] - 1
    latest = rows.times[ends] if now is None else rows.times[ends].clamp(min=now)
    ages = ((latest - rows.times) / DAY / period).float()
    visits = (rows.times.diff(prepend=rows.times[:1]) != 0).cumsum(0)
    visits_ago = (visits[ends] - visits).float()
    first_rows, last_rows = rows.offsets[pairs.owners], ends[pairs.last]
    is_repeat, follows_itself = pairs.is_repeat(), _follows_itself(rows)

    def by_pair(values: Tensor) -> Tensor:
        return _sums(values, pairs.of_row, len(pairs.items))

    def by_user(values: Tensor) -> Tensor:
        return _sums(values, owners, len(rows))[pairs.owners]

    is_type = [rows.types == code for code in range(TYPES)]
    cycle = (ages[pairs.first] - ages[pairs.last]) / (pairs.counts - 1).clamp(min=1)
    of_pair = [
        pairs.counts,
        pairs.goals,
        pairs.goals > 0,
        *map(by_pair, is_type),
        *(mask[pairs.last] for mask in is_type),
        *(by_pair(torch.exp2(-visits_ago / half_life)) for half_life in HALF_LIVES_IN_VISITS),
        *(by_pair(torch.exp2(-ages / half_life)) for half_life in HALF_LIVES_IN_PERIODS),
        *(scale * age for age in (ages[pairs.last], cycle) for scale in (1, 30)),  # to tell short ones apart too
        ages[pairs.first],
        visits_ago[pairs.first],
        visits_ago[pairs.last],
        visits_ago[pairs.last] == 0,
        visits_ago[pairs.last] == 1,
        pairs.first == first_rows,
        by_pair(follows_itself),
    ]
    items, has_goal = by_user(~is_repeat), (pairs.goals > 0)[pairs.of_row]
    of_user = [
        items,
        by_user(is_repeat) / items,
        by_user(rows.weights),
        by_user(~has_goal),
        by_user(has_goal & (rows.weights == 0)),
        by_user(follows_itself),
        *(by_user(torch.exp2(-ages / half_life)) for half_life in (1, 4)),
        by_user(torch.exp2(-ages / 2) * is_repeat),
        by_user(by_item[rows.indices, 0] * ~is_repeat) / items,  # how popular their items are
        visits_ago[first_rows],
        ages[first_rows],
        ages[last_rows],
        is_repeat[last_rows],
        follows_itself[last_rows],
        by_item[rows.indices[last_rows], 0],
        visits_ago[first_rows] == 0,
    ]
    columns = torch.stack([column.float() for column in (*of_pair, *of_user)], 1)
    return torch.cat([columns.log1p_(), by_item[pairs.items]], 1)


def _follows_itself(rows: Sequences) -> Tensor:
    """By row, whether the one before it in its history has the same item."""
    keys = rows.pairs
    return keys.diff(prepend=keys[:1] - 1) == 0


def _sums(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return torch.zeros(count, device=values.device).index_add_(0, groups, values.float())
