"""The inner folds of a supervised estimator, which keep together the rows of one customer or other entity."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb.errors import SettingError

MAX_SPLITS = 50  # each is a model that is held in memory
HELD_OUT_GROUP_SHARE = 0.3  # of the groups that lie on both sides of a split in time

# A key, of one column or several, shows entities if it has many values, none of them common, and enough rows repeat.
MIN_ENTITIES, MAX_ENTITY_SHARE, MIN_REPEATED_SHARE = 50, 0.01, 0.1
MAX_KEY_COLUMNS, MAX_SEARCHED_ROWS = 5, 30_000
CONSTANT_AGREEMENT = 0.9  # of the rows of an entity, on a column that is taken to be constant within it
# Where its rows agree on the target this far beyond chance, some entities are held out whole, so that the model is
# judged on new ones too. Where they plainly repeat, all small ones are: large ones may be mere categories.
SOME_AGREEMENT, PLAIN_AGREEMENT = 0.4, 0.95
WHOLE_SHARE, PLAIN_WHOLE_SHARE, SMALL_ENTITY = 0.2, 0.5, 10
MAX_COPIED_SHARE = 0.2  # where more rows have a copy, so will new rows, and copies are no sign of an entity


@dataclass(frozen=True)
class Folds:
    """For each member of an ensemble, masks of the rows that it learns from and of those that it holds out."""

    train: np.ndarray
    held_out: np.ndarray
    serving: int  # the first so many answer for new rows
    first_judged: int = 0  # from this member on, held-out rows decide when to stop

    @classmethod
    def of_groups(cls, strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> Self:
        """Up to `count` folds, with each group in one and every stratum spread evenly. Groups are numbered from 0."""
        first_rows = np.unique(groups, return_index=True)[1]
        order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), strata[first_rows]))
        count = max(2, min(count, len(order)))
        held_out = (order.argsort() % count)[groups] == np.arange(count)[:, None]
        return cls(~held_out, held_out, count)

    def with_splits(self, splits: Iterable[tuple[np.ndarray, np.ndarray]], groups: np.ndarray, seed: int) -> "Folds":
        """The folds of a splitter, with no group on both sides of one.

        Splits that do not use all rows alike, as in time order, only decide when to stop. These folds then stay, to
        answer for new rows. They also stand in for splits that the groups would leave empty.
        """
        train, held_out = _as_masks(splits, len(groups))
        random = np.random.default_rng(seed)
        uses_rows_alike = (train | held_out).all() and np.ptp(held_out.sum(0)) == 0
        if uses_rows_alike:
            rows = _random_row_of_group(groups, random)  # which all the group's rows follow
            train, held_out = train[:, rows], held_out[:, rows]
            return Folds(train, held_out, len(train)) if train.any(1).all() and held_out.any(1).all() else self
        _drop_one_side(train, held_out, groups, random)
        if not (is_left := train.any(1) & held_out.any(1)).any():
            return self
        masks = np.vstack([self.train, train[is_left]]), np.vstack([self.held_out, held_out[is_left]])
        return Folds(*masks, len(self), len(self))

    def first(self, count: int) -> "Folds":
        """Only so many of the members, which leaves rows that none holds out."""
        return Folds(self.train[:count], self.held_out[:count], count)

    def __len__(self) -> int:
        return len(self.train)

    @cached_property
    def member_of_row(self) -> np.ndarray:
        """The last member that holds each row out, or -1."""
        return np.where(self.held_out.any(0), len(self) - 1 - self.held_out[::-1].argmax(0), -1)

    @property
    def judged_rows(self) -> np.ndarray:
        return np.flatnonzero(self.member_of_row >= self.first_judged)


def _as_masks(splits: Iterable[tuple[np.ndarray, np.ndarray]], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """By split and row, whether it is trained on and whether it is held out."""
    train: list[np.ndarray] = []
    held_out = []
    for split in splits:
        if len(train) == MAX_SPLITS:
            raise SettingError(f"cv may have {MAX_SPLITS} splits at most, since a model is trained for each.")
        masks = np.zeros((2, row_count), bool)
        try:
            masks[0, split[0]], masks[1, split[1]] = True, True
        except (IndexError, TypeError) as error:
            raise SettingError(f"cv must give pairs of arrays of row numbers ({error}).") from None
        if not masks.any(1).all() or masks.all(0).any():
            raise SettingError("Each split of cv needs rows to train on, and other rows to test on.")
        train.append(masks[0])
        held_out.append(masks[1])
    if not train:
        raise SettingError("cv has no splits. A generator runs out after one fit: pass the splitter, or a list.")
    return np.array(train), np.array(held_out)


def _random_row_of_group(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """By row, the one row that is drawn for its group."""
    order = random.permutation(len(groups))
    return order[np.unique(groups[order], return_index=True)[1]][groups]


def _drop_one_side(train: np.ndarray, held_out: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> None:
    """In place, a group on both sides of a split loses its rows on one. To move them would undo the time order."""
    for learned, held in zip(train, held_out, strict=True):
        on_both_sides = np.isin(groups, np.intersect1d(groups[learned], groups[held]))
        stays_held_out = (random.random(len(groups)) < HELD_OUT_GROUP_SHARE)[groups]
        learned[on_both_sides & stays_held_out] = False
        held[on_both_sides & ~stays_held_out] = False


@dataclass(frozen=True)
class Repeats:
    """What a table shows of its entities, when no groups are given."""

    copies: np.ndarray  # by row, a number that equal rows share
    key: list[int]  # the columns that show an entity, if any do
    entities: np.ndarray | None = None  # by row
    is_plain: bool = False

    @classmethod
    def find(cls, hashes: np.ndarray, labels: np.ndarray, levels: np.ndarray) -> Self:
        """Find the key whose rows agree most on the target, adding a column at a time.

        `hashes` has one for each cell, `labels` a number for each distinct target, and `levels` one for like targets.
        """
        copies = pd.factorize(combine_hashes(hashes))[0]
        keys = [list(range(hashes.shape[1]))]
        if hashes.shape[1] > 1:
            keys = [*_growing_keys(hashes, levels), *keys]
        candidates = [(key, combine_hashes(hashes[:, key])) for key in keys]
        candidates = [(key, entities) for key, entities in candidates if _has_many_repeats(entities)]
        for targets, least in ((labels, PLAIN_AGREEMENT), (levels, SOME_AGREEMENT)):
            for key, entities in candidates:
                if _agreement(entities, targets) >= least:
                    key = _with_constant_columns(key, hashes)
                    return cls(copies, key, pd.factorize(combine_hashes(hashes[:, key]))[0], least == PLAIN_AGREEMENT)
        return cls(copies, [])

    def groups(self, seed: int) -> np.ndarray:
        """For each row, the number of those that must share its fold."""
        groups = np.arange(len(self.copies))
        is_copy = _sizes(self.copies) > 1
        if is_copy.mean() <= MAX_COPIED_SHARE:
            groups = np.where(_sizes(self.copies) <= SMALL_ENTITY, self.copies, len(groups) + groups)
        if self.entities is not None:
            sizes = _sizes(self.entities)
            share = PLAIN_WHOLE_SHARE if self.is_plain else WHOLE_SHARE
            is_whole = (np.random.default_rng(seed).random(len(sizes)) < share)[self.entities]
            if self.is_plain:
                is_whole |= sizes <= SMALL_ENTITY
            groups = np.where(is_whole & (sizes <= _largest_entity(len(sizes))), -1 - self.entities, groups)
        return pd.factorize(groups)[0]


@dataclass(frozen=True)
class TrainingRows:
    """The hashes of the rows that an estimator was fitted on, so that it can give them their out-of-fold vectors."""

    hashes: np.ndarray
    members: np.ndarray  # that held each out

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """For each of these rows, the position of a training row that it is, or -1.

        Where copies of a row were in several folds, a new row can well equal them. They are then known only by their
        places in the whole training table, and not at all if they are so common that no one target shows in them.
        """
        positions = self._positions.reindex(hashes, fill_value=-1).to_numpy()
        if not np.array_equal(hashes, self.hashes) or len(pd.unique(hashes)) < MIN_ENTITIES:
            return positions
        return np.where(_sizes(hashes) < MIN_ENTITIES, np.arange(len(hashes)), positions)

    def state(self) -> dict[str, Any]:
        return {"hashes": self.hashes, "members": self.members.astype(np.uint8)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], member_count: int = 2 * MAX_SPLITS) -> Self:
        if state["hashes"].shape != state["members"].shape or state["members"].max() >= member_count:
            raise ValueError("the training rows do not match their folds")
        return cls(state["hashes"], state["members"].astype(np.int64))

    @cached_property
    def _positions(self) -> pd.Series:
        rows = pd.DataFrame({"hash": self.hashes, "member": self.members}).drop_duplicates()
        rows = rows.drop_duplicates("hash", keep=False)
        return pd.Series(rows.index, rows["hash"])


def combine_hashes(hashes: np.ndarray) -> np.ndarray:
    """One hash for each row of a matrix of them. Saved models hold these, so they must never change."""
    combined = np.zeros(len(hashes), np.int64)
    for column in hashes.T:
        combined = _joined(combined, column)
    return combined


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(first).view(np.int64) + second


def _growing_keys(hashes: np.ndarray, levels: np.ndarray) -> Iterator[list[int]]:
    """The column whose rows agree most, and then the same with each further column that raises their agreement."""
    key = [int(np.argmax([_agreement(column, levels, len(levels)) for column in hashes.T]))]
    # Whole entities are sampled, so that the search of a long table is short.
    rows = pd.factorize(hashes[:, key[0]])[0] % (len(hashes) // MAX_SEARCHED_ROWS + 1) == 0
    hashes, levels = hashes[rows], levels[rows]
    while len(key) <= MAX_KEY_COLUMNS:
        yield key
        combined = combine_hashes(hashes[:, key])
        longer = [_agreement(_joined(combined, column), levels, len(levels)) for column in hashes.T]
        if max(longer) < _agreement(combined, levels, len(levels)) + 0.01:
            return
        key = [*key, int(np.argmax(longer))]


def _with_constant_columns(key: list[int], hashes: np.ndarray) -> list[int]:
    """The key and the columns that hardly vary within it, so that a newcomer is not taken for another by one value."""
    entities = combine_hashes(hashes[:, key])
    return [
        position
        for position, column in enumerate(hashes.T)
        if position in key or _agreement(entities, column) >= CONSTANT_AGREEMENT
    ]


def _sizes(keys: np.ndarray) -> np.ndarray:
    """For each row, the number of rows with its key."""
    codes = pd.factorize(keys)[0]
    return np.bincount(codes)[codes]


def _largest_entity(row_count: int) -> float:
    return max(SMALL_ENTITY, MAX_ENTITY_SHARE * row_count)


def _has_many_repeats(keys: np.ndarray) -> bool:
    sizes = _sizes(keys)
    sizes = sizes[sizes <= _largest_entity(len(keys))]
    return round((1 / sizes).sum()) >= MIN_ENTITIES and (sizes > 1).sum() >= MIN_REPEATED_SHARE * len(keys)


def _agreement(keys: np.ndarray, labels: np.ndarray, largest: float | None = None) -> float:
    """Kappa: how far beyond chance a row has the label of another with its key. It is 0 if few rows repeat."""
    sizes = _sizes(keys)
    is_repeated = (sizes > 1) & (sizes <= (largest or _largest_entity(len(keys))))
    if is_repeated.sum() < max(MIN_ENTITIES, MIN_REPEATED_SHARE * len(keys)):
        return 0.0
    keys, labels, sizes = keys[is_repeated], labels[is_repeated], sizes[is_repeated]
    observed = ((_sizes(_joined(keys, labels)) - 1) / (sizes - 1)).mean()
    by_chance = _sizes(labels).mean() / len(labels)
    return float((observed - by_chance) / (1 - by_chance)) if by_chance < 1 else 0.0
