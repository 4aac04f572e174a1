"""What is learned of one numeric or categorical column, so that any table's cells can be read as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import PADDING, RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags, safe_divide
from recsys_emb.core.pretrained import Coverage, PretrainedTable, keys_and_matrix
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import NgramField
from recsys_emb.io.model_file import State

KNOTS = 256
PLAIN_TERMS, WAVES = 3, 14
TERM_COUNT = PLAIN_TERMS + WAVES
_LARGEST = 1e150  # its square is finite
LONGEST = 100  # characters of a value
LEAST_KNOWN = 0.1  # of a value's n-grams; fewer are a coincidence
LENGTH = 3.0  # of the usual vector, as a network sees it
MISSING = PADDING  # a column has no padding, so that row serves its empty cells


@dataclass(frozen=True)
class NumberField:
    mean: float
    spread: float
    knots: np.ndarray  # quantiles, with the share of the rows below each in `ranks`
    ranks: np.ndarray

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Self:
        known = np.sort(numbers[np.abs(numbers) < _LARGEST])
        if not len(known) or known[0] == known[-1]:
            return cls(0.0, _LARGEST**2, np.zeros(1), np.full(1, 0.5))
        knots = np.unique(known[np.linspace(0, len(known) - 1, KNOTS).astype(int)])
        ranks = (known.searchsorted(knots, "left") + known.searchsorted(knots, "right")) / (2 * len(known))
        return cls(float(known.mean()), float(known.std()) or 1.0, knots, ranks)

    def read(self, numbers: np.ndarray) -> Tensor:
        """For each number: whether it is missing, its standard score with the tails drawn in, and its rank."""
        missing = np.isnan(numbers)
        numbers = np.where(missing, self.mean, numbers).clip(-_LARGEST, _LARGEST)
        scores = 4 * np.arcsinh(((numbers - self.mean) / self.spread / 4).clip(-100, 100))
        return torch.from_numpy(np.stack([missing, scores, np.interp(numbers, self.knots, self.ranks)], 1)).float()

    def state(self) -> State:
        return dict(vars(self))


def terms(readings: Tensor) -> Tensor:
    """Three plain terms, then waves of the rank. Quick waves are faint, so that a smooth curve is learned first."""
    missing, scores, ranks = readings.split(1, -1)
    frequencies = torch.arange(2, 2 + WAVES, device=readings.device)
    waves = (torch.pi * frequencies * ranks).cos() * (2 / frequencies)
    return torch.cat([missing, scores, 3.4 * (ranks - 0.5), waves], -1)


@dataclass(frozen=True)
class Spelling:
    ngrams: NgramField

    @classmethod
    def fit(cls, values: pd.Index) -> Self | None:
        """None for codes."""
        texts = _texts(values.tolist())
        return cls(NgramField.fit("characters", texts, "characters")) if is_wordy(texts) else None

    def __len__(self) -> int:
        return len(self.ngrams.encoder)

    def bags(self, values: Sequence[Any]) -> Bags:
        """The known n-grams of each value, with weights of unit length."""
        texts = _texts(values)
        bags, (least, most) = self.ngrams.rows(texts, "characters"), self.ngrams.sizes
        possible = (most - least + 1) * torch.tensor([len(text) for text in texts])
        bags = bags.where((bags.lengths >= LEAST_KNOWN * possible)[bags.owners])
        return replace(bags, weights=safe_divide(bags.weights, bags.lengths[bags.owners].sqrt()))

    def state(self) -> State:
        return self.ngrams.state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(NgramField.from_state(state))


def is_wordy(texts: Sequence[str]) -> bool:
    """Whether values are made of words, and differ by them rather than by a number.

    >>> is_wordy(["nurse", "head nurse", "clerk"]), is_wordy(["営業", "営業部長", "看護師"])
    (True, True)
    >>> is_wordy(["product_1", "product_2", "product_3"]), is_wordy(["A", "B", "C"])
    (False, False)
    """
    sample = texts[:: len(texts) // 2000 + 1]
    words = ["".join(filter(str.isalpha, text)) for text in sample]
    letters, shortest = sum(map(len, words)), 2 if tokenizers.has_large_alphabet(sample) else 4
    varied = len(set(words)) > max(2, len(words) ** 0.5)
    return varied and letters >= shortest * len(words) and letters > 0.5 * sum(map(len, sample))


def _texts(values: Sequence[Any]) -> list[str]:
    return [tokenizers.normalize_text(str(value)[:LONGEST]) for value in values]


@dataclass(frozen=True)
class GivenValues:
    """A network sees them centred and at one scale, and `restore` takes its vectors back to theirs."""

    keys: CategoryEncoder
    matrix: Tensor
    centre: Tensor
    scale: float
    coverage: Coverage

    @classmethod
    def of(cls, vectors: Any, encoder: CategoryEncoder) -> Self:
        aligned = PretrainedTable.align(vectors, encoder, torch.Generator())
        table, found, coverage = aligned.weight, aligned.found, aligned.coverage
        centre = table[found].mean(0)
        length = float((table[found] - centre).square().sum(1).mean().sqrt()) or float(centre.norm()) or 1.0
        return cls(*keys_and_matrix(vectors), centre, length / LENGTH, coverage)

    @property
    def width(self) -> int:
        return len(self.centre)

    def look_up(self, values: pd.Index) -> Tensor:
        """A value with no vector gets zeros: the mean of the others."""
        places = torch.from_numpy(self.keys.transform(values)) - RESERVED
        return (self.matrix[places] - self.centre) / self.scale * (places >= 0)[:, None]

    def restore(self, vectors: Tensor) -> Tensor:
        return vectors * self.scale + self.centre

    def state(self) -> State:
        return {**vars(self), "keys": self.keys.categories, "coverage": vars(self.coverage)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        matrix, centre = torch.from_numpy(state["matrix"]), torch.from_numpy(state["centre"])
        if matrix.shape != (len(state["keys"]), len(centre)):
            raise ValueError("the given vectors do not match their keys")
        coverage = Coverage.from_state(state["coverage"])
        return cls(CategoryEncoder.from_categories(state["keys"]), matrix, centre, state["scale"], coverage)


class Values(NamedTuple):
    """What is known of each of some values."""

    rows: Tensor
    counts: Tensor  # of the other training rows that hold it
    spellings: Bags
    given: Tensor  # its pretrained vector, or zeros

    def take(self, places: Tensor) -> "Values":
        return Values(self.rows[places], self.counts[places], self.spellings.take(places), self.given[places])


@dataclass(frozen=True)
class CategoryField:
    encoder: CategoryEncoder
    counts: Tensor  # by row
    spelling: Spelling | None
    given: GivenValues | None

    @classmethod
    def fit(cls, values: pd.Index, cells: Bags, vectors: Any = None) -> Self:
        """`values` and `cells` are what `as_values` gives."""
        encoder = CategoryEncoder()
        rows = torch.from_numpy(encoder.fit_transform(values))
        counts = rows[cells.indices].bincount(minlength=len(encoder))
        counts[MISSING] = (cells.lengths == 0).sum()
        given = None if vectors is None else GivenValues.of(vectors, encoder)
        return cls(encoder, counts, Spelling.fit(encoder.categories), given)

    def describe(self, values: pd.Index, width: int, training: bool) -> Values:
        """These values, and then the missing one. A training row does not count itself, as a new row cannot."""
        rows = self._rows(values)
        spellings = self.spelling.bags([*values, ""]) if self.spelling else Bags.empty(len(rows), rows.device)
        given = torch.zeros(len(rows), width)
        if self.given:
            given[:-1] = self.given.look_up(values)
        return Values(rows, (self.counts[rows] - int(training)).clamp(min=0).float(), spellings, given)

    def first_rows(self, values: pd.Index, cells: Bags) -> Tensor:
        """The table row of each cell's first value."""
        cells = filled(cells, len(values))
        return self._rows(values)[cells.indices[cells.offsets[:-1]]]

    def state(self) -> State:
        return {
            "values": self.encoder.categories,
            "counts": self.counts,
            "spelling": self.spelling and self.spelling.state(),
            "given": self.given and self.given.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            CategoryEncoder.from_categories(state["values"]),
            torch.from_numpy(state["counts"]),
            state["spelling"] and Spelling.from_state(state["spelling"]),
            state["given"] and GivenValues.from_state(state["given"]),
        )

    def _rows(self, values: pd.Index) -> Tensor:
        """MISSING comes last. A value is also found as another dtype spells it: `1`, `1.0` and `True` are one."""
        rows = self.encoder.transform(values)
        unknown = np.flatnonzero(rows == UNKNOWN)
        if len(unknown):
            rows[unknown] = self._plain_rows.reindex(_plain(values[unknown]), fill_value=UNKNOWN)
        return torch.from_numpy(np.append(rows, MISSING))

    @cached_property
    def _plain_rows(self) -> pd.Series:
        rows = pd.Series(self.encoder.transform(self.encoder.categories), _plain(self.encoder.categories))
        return rows[~rows.index.duplicated()]


def averaged(cells: Bags) -> Bags:
    return replace(cells, weights=1 / cells.lengths[cells.owners])


def filled(cells: Bags, value_count: int) -> Bags:
    """With each empty cell given the place after the last value."""
    empty = (cells.lengths == 0).nonzero()[:, 0]
    return cells.joined(Bags.from_pairs(empty, torch.full_like(empty, value_count), len(cells)))


def _plain(values: pd.Index) -> pd.Index:
    text = values.astype(str).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.str.replace("(?i)^true$", "1", regex=True).str.replace("(?i)^false$", "0", regex=True)
