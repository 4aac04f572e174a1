"""Caps: at most so many items of a list may share a value, such as a category.

A list takes each item in turn, best first, that still fits. Where an item has one value, that gives the best list,
and a full one if there is any. Where items have several, as under two caps, an early choice can leave no room for the
rest. An integer program then finds the longest list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import scan_row, top_k

MAX_CHOICES, MAX_BRANCHES = 2000, 100  # of one integer program: its items, and the linear programs that it may solve
RANK_WEIGHT = 0.1  # of all a list's ranks together, beside one more item
ROUNDING = 1e-6


@dataclass(frozen=True)
class Caps:
    """Each item's capped values, and how often a list may hold each. They stay on the CPU, even for a GPU's model."""

    values: Bags  # by item, those of all the capped columns
    limits: Tensor  # by value

    @classmethod
    def of(cls, columns: Sequence[tuple[Bags, int]]) -> Self:
        """From each column's bags of values, and its limit."""
        values, limits = Bags.empty(len(columns[0][0]), torch.device("cpu")), torch.zeros(0, dtype=torch.int64)
        for bags, limit in columns:
            values = values.joined(replace(bags, indices=bags.indices + len(limits)))
            limits = torch.cat([limits, torch.full_like(bags.indices.bincount(), limit)])
        return cls(values, limits)

    def has_room(self, ordered: Bags, counted: int) -> Tensor:
        """By entry: whether it fits beside the first `counted` entries of its bag that do. The item -1 never fits."""
        fits = torch.zeros(len(ordered.indices), dtype=torch.bool)
        entries = ordered.offsets.cpu(), ordered.indices.cpu().contiguous()
        jit.run(_mark_fitting, len(ordered), 4096, *entries, counted, *self.arrays, fits)
        return fits.to(ordered.indices.device)

    @property
    def arrays(self) -> tuple[Tensor, Tensor, Tensor]:
        """As the kernels take them."""
        return self.values.offsets, self.values.indices, self.limits

    @cached_property
    def members(self) -> Bags:
        """By value, its items."""
        return self.values.transpose(len(self.limits))

    @cached_property
    def overlap(self) -> bool:
        """Whether any item has several values."""
        return bool((self.values.lengths > 1).any())

    @cached_property
    def signatures(self) -> np.ndarray:
        """By item, a hash of its set of values."""
        hashes = np.zeros(len(self.values), np.uint64)
        np.add.at(hashes, self.values.owners.numpy(), pd.util.hash_array(self.values.indices.numpy() + 1))
        return hashes

    @cached_property
    def least_limits(self) -> np.ndarray:
        """By item."""
        least = torch.full((len(self.values),), torch.iinfo(torch.int64).max)
        return least.scatter_reduce_(0, self.values.owners, self.limits[self.values.indices], "amin").numpy()


@dataclass(frozen=True)
class CappedLists:
    """The making of lists of k under some caps. Both masks are by item."""

    caps: Caps
    k: int
    allowed: Tensor
    is_pinned: Tensor

    def top(self, scores: Tensor, floor: float) -> Tensor:
        """The items of each row's list, from the scores of the whole catalogue. Where it runs out, they are -1."""
        lists, members = torch.full((len(scores), self.k), -1), (self.caps.members.offsets, self.caps.members.indices)
        inputs = scores.cpu().contiguous(), self.allowed.cpu(), floor
        jit.run(_fill_greedily, len(scores), 16, *inputs, *members, *self.caps.arrays, lists)
        lists, none = lists.to(scores.device), Bags.empty(1, scores.device)
        for row in self._short_rows((lists >= 0).sum(1)):
            ordered, _ = top_k(scores[row, None].clone(), len(self.allowed), self.allowed, none, floor)
            items = ordered[self.choose(ordered)]
            lists[row, : len(items)] = items
        return lists

    def choose(self, ordered: Tensor) -> Tensor:
        """A mask of the list that each row of candidates gives. They go best first, and -1 is none."""
        chosen = self.caps.has_room(Bags.from_matrix(ordered), self.k).view_as(ordered)
        chosen &= chosen.cumsum(1) <= self.k
        for row in self._short_rows(chosen.sum(1)):
            is_real = ordered[row] >= 0
            items, taken = ordered[row][is_real], chosen[row][is_real]
            if not taken.all():
                arrays = [each.cpu().numpy() for each in (items, taken, taken & self.is_pinned[items])]
                chosen[row][is_real] = torch.from_numpy(self._longest_list(*arrays)).to(chosen.device)
        return chosen

    def _short_rows(self, lengths: Tensor) -> list[int]:
        """The lists that another choice might make longer."""
        if not self.caps.overlap or not (lengths < self.k).any():
            return []
        return (lengths < self._greatest_length).nonzero()[:, 0].tolist()

    @cached_property
    def _greatest_length(self) -> int:
        """Of any list at all. It spares a search for each user where none could be longer."""
        items = self.allowed.nonzero()[:, 0].cpu()
        items = items[self.caps.values.lengths[items].argsort(stable=True)]
        fits = self.caps.has_room(Bags.from_matrix(items[None]), self.k).numpy()
        if fits.sum() < min(self.k, len(items)):
            fits = self._longest_list(items.numpy(), fits, np.zeros_like(fits))
        return min(self.k, int(fits.sum()))

    def _longest_list(self, items: np.ndarray, taken: np.ndarray, required: np.ndarray) -> np.ndarray:
        """A mask of as many of the `items` as fit, up to k, and as early as can be. It is `taken` if no more do."""
        from scipy import sparse

        # Of items with the same values, only the first few could ever be chosen.
        signatures = self.caps.signatures[items]
        earlier = pd.Series(signatures).groupby(signatures).cumcount().to_numpy()
        is_choice = earlier < self.caps.least_limits[items].clip(max=self.k)
        choices = np.flatnonzero((is_choice & (is_choice.cumsum() <= MAX_CHOICES)) | taken)
        bags = self.caps.values.take(torch.from_numpy(items[choices]))
        used, indices = bags.indices.unique(return_inverse=True)
        uses = sparse.vstack([replace(bags, indices=indices).to_scipy(len(used)).T, np.ones((1, len(choices)))])
        gains = 1 + RANK_WEIGHT / np.log2(choices + 2) / self.k
        limits = np.append(self.caps.limits[used].numpy(), self.k)
        found = _branch_and_bound(gains, uses.tocsc(), limits, required[choices], int(taken.sum()))
        return taken if found is None else np.isin(np.arange(len(items)), choices[found])


def _branch_and_bound(
    gains: np.ndarray, uses: Any, limits: np.ndarray, required: np.ndarray, least: int
) -> np.ndarray | None:
    """A mask of the most columns, if over `least`, whose `uses` stay within the `limits`. Each gain is just over 1.

    Where two columns are capped and no cell has several values, the first relaxation is already integral. SciPy's own
    branch and bound is not used because it prints to standard output, where the lists may be going.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    best, constraints = None, LinearConstraint(uses, ub=limits)
    branches = [(required.astype(float), np.ones(len(gains)), np.inf)]  # lower and upper bounds, and the most gain
    for _ in range(MAX_BRANCHES):
        branches = [branch for branch in branches if branch[2] >= least + 1]
        if not branches:
            break
        lower, upper, _ = branches.pop()
        relaxed = milp(-gains, bounds=Bounds(lower, upper), constraints=constraints)
        if relaxed.x is None:
            continue
        fractions = np.where(relaxed.x > 1 - ROUNDING, 0, relaxed.x)
        if fractions.max() > ROUNDING:
            is_split = np.arange(len(gains)) == fractions.argmax()
            branches += [(lower, upper * ~is_split, -relaxed.fun), (lower + is_split, upper, -relaxed.fun)]
        elif (relaxed.x > 0.5).sum() > least:
            best = relaxed.x > 0.5
            least = int(best.sum())
    return best


@jit.helper
def _fits(item: int, offsets: np.ndarray, values: np.ndarray, room: np.ndarray) -> bool:
    least = 1
    for entry in range(offsets[item], offsets[item + 1]):
        least = min(least, room[values[entry]])
    return least > 0


@jit.helper
def _add_room(item: int, change: int, offsets: np.ndarray, values: np.ndarray, room: np.ndarray) -> None:
    for entry in range(offsets[item], offsets[item + 1]):
        room[values[entry]] += change


@jit.kernel
def _mark_fitting(
    start: int,
    stop: int,
    bag_offsets: np.ndarray,
    items: np.ndarray,
    counted: int,
    offsets: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    fits: np.ndarray,
) -> None:
    room, taken = limits.copy(), np.empty(min(counted, len(items)), np.int64)
    for bag in range(start, stop):
        count = 0
        for entry in range(bag_offsets[bag], bag_offsets[bag + 1]):
            fits[entry] = items[entry] >= 0 and _fits(items[entry], offsets, values, room)
            if fits[entry] and count < counted:
                _add_room(items[entry], -1, offsets, values, room)
                taken[count] = items[entry]
                count += 1
        for item in taken[:count]:
            _add_room(item, 1, offsets, values, room)


@jit.kernel
def _fill_greedily(
    start: int,
    stop: int,
    scores: np.ndarray,
    allowed: np.ndarray,
    floor: float,
    member_offsets: np.ndarray,
    members: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    lists: np.ndarray,
) -> None:
    """Each round finds the best items that are left, takes those that fit, and strikes out the values that are full."""
    k, room = lists.shape[1], limits.copy()
    line, heap, best = np.empty(scores.shape[1], np.float32), np.empty(3 * k, np.float32), np.empty(3 * k, np.int64)
    for row in range(start, stop):
        for column in range(np.uint64(len(line))):
            line[column] = scores[row, column]
        count = 0
        while True:
            first, size = count, 3 * (k - count + 1) // 2
            heap[:], best[:] = floor, -1
            scan_row(line, allowed, heap[:size], best[:size])
            for item in best[:size]:
                if item >= 0 and count < k and _fits(item, offsets, values, room):
                    _add_room(item, -1, offsets, values, room)
                    lists[row, count], line[item] = item, -np.inf
                    count += 1
            if count == k or best[size - 1] < 0:
                break
            for item in lists[row, first:count]:
                for value in values[offsets[item] : offsets[item + 1]]:
                    if room[value] == 0:
                        room[value] = -1  # so that it is struck out once
                        for entry in range(member_offsets[value], member_offsets[value + 1]):
                            line[np.uint64(members[entry])] = -np.inf
        for item in lists[row, :count]:
            for value in values[offsets[item] : offsets[item + 1]]:
                room[value] = limits[value]
