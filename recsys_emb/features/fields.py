"""Fields: what is learned of one numeric or categorical column, so that any table's cells can be read as tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb import ids
from recsys_emb.core.encoder import PADDING, RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags, safe_divide
from recsys_emb.core.pretrained import Coverage, KeyedVectors, PretrainedTable, keys_and_matrix
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import has_large_alphabet, normalize_text
from recsys_emb.features.vectors import TextEncoder, TextFunction
from recsys_emb.io.model_file import State

QUANTILES = 256
PLAIN_TERMS, COSINE_TERMS = 3, 14  # that `expand_numbers` makes of each number
TERM_COUNT = PLAIN_TERMS + COSINE_TERMS
MAX_NUMBER = 1e150  # its square is finite

MISSING = PADDING  # a column has no padding, so that row serves its empty cells
MAX_VALUE_LENGTH = 100  # the characters of a value that its subwords come from
MIN_KNOWN_SUBWORDS = 0.1  # as a share of a value's n-grams; fewer are a coincidence
PRETRAINED_NORM = 3.0  # of the usual pretrained vector, as a network sees it


@dataclass(frozen=True)
class NumberField:
    """The distribution of a numeric column."""

    mean: float
    spread: float  # the standard deviation
    knots: np.ndarray  # the distinct quantiles
    ranks: np.ndarray  # the share of the rows below each of them

    @classmethod
    def fit(cls, numbers: np.ndarray) -> Self:
        known = np.sort(numbers[np.abs(numbers) < MAX_NUMBER])
        if not len(known) or known[0] == known[-1]:
            return cls(0.0, MAX_NUMBER**2, np.zeros(1), np.full(1, 0.5))
        knots = np.unique(known[np.linspace(0, len(known) - 1, QUANTILES).astype(int)])
        ranks = (known.searchsorted(knots, "left") + known.searchsorted(knots, "right")) / (2 * len(known))
        return cls(float(known.mean()), float(known.std()) or 1.0, knots, ranks)

    def transform(self, numbers: np.ndarray) -> Tensor:
        """For each number: whether it is missing, its standard score with the tails drawn in, and its rank."""
        missing = np.isnan(numbers)
        numbers = np.where(missing, self.mean, numbers).clip(-MAX_NUMBER, MAX_NUMBER)
        scores = 4 * np.arcsinh(((numbers - self.mean) / self.spread / 4).clip(-100, 100))
        return torch.from_numpy(np.stack([missing, scores, np.interp(numbers, self.knots, self.ranks)], 1)).float()

    def state(self) -> State:
        return dict(vars(self))


def expand_numbers(numbers: Tensor) -> Tensor:
    """The three terms of `NumberField.transform`, followed by cosines of the rank.

    High frequencies are faint, so that a smooth curve is learned first.
    """
    missing, scores, ranks = numbers.split(1, -1)
    frequencies = torch.arange(2, 2 + COSINE_TERMS, device=numbers.device)
    cosines = (torch.pi * frequencies * ranks).cos() * (2 / frequencies)
    return torch.cat([missing, scores, 3.4 * (ranks - 0.5), cosines], -1)


class ValueFeatures(NamedTuple):
    """What a tower is told of each of some categorical values."""

    rows: Tensor
    counts: Tensor  # of the other training rows that hold the value
    subwords: Bags
    pretrained: Tensor  # its standardised pretrained vector, or zeros

    @classmethod
    def concat(cls, parts: "Sequence[ValueFeatures]") -> "ValueFeatures":
        rows, counts, subwords, pretrained = zip(*parts, strict=True)
        return cls(torch.cat(rows), torch.cat(counts), Bags.concat(subwords), torch.cat(pretrained))

    def take(self, values: Tensor) -> "ValueFeatures":
        return ValueFeatures(
            self.rows[values], self.counts[values], self.subwords.take(values), self.pretrained[values]
        )


@dataclass(frozen=True)
class CategoryField:
    """The values of a categorical column, with their counts, their subwords and any pretrained vectors."""

    encoder: CategoryEncoder
    counts: Tensor  # by table row
    training_counts: Tensor  # as a training row sees them
    subwords: NgramField | None  # character n-grams; None for a column of codes
    pretrained: PretrainedTable | None = None  # every vector that was given, also for values that `fit` never saw
    centre: Tensor | float = 0.0  # a network sees a pretrained vector as (vector - centre) / scale
    scale: float = 1.0
    text_encoder: TextEncoder | None = None  # gives the pretrained vectors of values that come later

    @classmethod
    def fit(cls, values: pd.Index, cells: Bags, groups: Tensor, vectors: KeyedVectors | None = None) -> Self:
        """`values` and `cells` are what `as_values` gives, and `groups` has the number of each cell's group."""
        encoder = CategoryEncoder()
        rows = torch.from_numpy(encoder.fit_transform(_commonest_spellings(values, cells)))
        cells = fill_empty_cells(cells, len(values))
        occurrences = pad(rows, (0, 1), value=MISSING)[cells.indices]
        counts = occurrences.bincount(minlength=len(encoder))
        training_counts = count_outside_group(counts, occurrences, groups[cells.owners])
        texts = _as_texts(encoder.categories.tolist())
        subwords = NgramField.fit("characters", texts, "characters") if is_wordy(texts) else None
        if vectors is None:
            return cls(encoder, counts, training_counts, subwords)
        aligned = PretrainedTable.align(vectors, encoder, torch.Generator())
        found = aligned.weight[aligned.found]
        centre = found.mean(0)
        norm = float((found - centre).square().sum(1).mean().sqrt()) or float(centre.norm()) or 1.0
        pretrained = PretrainedTable.from_matrix(*keys_and_matrix(vectors), aligned.coverage)
        return cls(encoder, counts, training_counts, subwords, pretrained, centre, norm / PRETRAINED_NORM)

    @classmethod
    def fit_with_text_model(
        cls, values: pd.Index, cells: Bags, groups: Tensor, model: str | TextFunction, dim: int
    ) -> Self:
        distinct = _commonest_spellings(values, cells).unique()
        text_encoder, vectors = TextEncoder.fit(model, distinct.astype(str).tolist(), dim)
        return replace(cls.fit(values, cells, groups, pd.DataFrame(vectors, distinct)), text_encoder=text_encoder)

    def look_up(self, values: pd.Index, width: int, training: bool) -> ValueFeatures:
        """The features of these values, and then of the missing one."""
        rows, counts = self._rows(values), self.training_counts if training else self.counts
        subwords = _subword_bags(self.subwords, [*values, ""]) if self.subwords else Bags.empty(len(rows), rows.device)
        vectors = torch.zeros(len(rows), width)  # a value with no vector gets the mean of the others
        if self.pretrained:
            given, found = self._pretrained_vectors(self.pretrained, values, rows[:-1])
            vectors[:-1] = (given - self.centre) / self.scale * found[:, None]
        return ValueFeatures(rows, counts[rows].float(), subwords, vectors)

    def unstandardize(self, vectors: Tensor) -> Tensor:
        """Take a network's vectors back to the space of the pretrained ones, if there are any."""
        return vectors * self.scale + self.centre if self.pretrained else vectors

    def first_rows(self, values: pd.Index, cells: Bags) -> Tensor:
        """The table row of each cell's first value."""
        cells = fill_empty_cells(cells, len(values))
        return self._rows(values)[cells.indices[cells.offsets[:-1]]]

    def state(self) -> State:
        spelling = self.subwords.state() if self.subwords else None
        state = {"values": self.encoder.categories, "counts": self.counts, "spelling": spelling, "given": None}
        state["training_counts"] = self.training_counts
        if self.pretrained:
            state["given"] = {
                "keys": self.pretrained.encoder.categories,
                "matrix": self.pretrained.weight[RESERVED:],
                "centre": self.centre,
                "scale": self.scale,
                "coverage": self.pretrained.coverage.state(),
                "text_model": self.text_encoder.state() if self.text_encoder else None,
            }
        return state

    @classmethod
    def from_state(cls, state: State, functions: Iterator[TextFunction]) -> Self:
        """A text model that was a function is the next of the `functions`."""
        subwords = NgramField.from_state(state["spelling"]) if state["spelling"] else None
        counts, training_counts = map(
            torch.from_numpy, (state["counts"], state.get("training_counts", state["counts"]))
        )
        field = cls(CategoryEncoder.from_categories(state["values"]), counts, training_counts, subwords)
        if not (given := state["given"]):
            return field
        keys, matrix = CategoryEncoder.from_categories(given["keys"]), torch.from_numpy(given["matrix"])
        if matrix.shape != (len(given["keys"]), len(given["centre"])):
            raise ValueError("the given vectors do not match their keys")
        pretrained = PretrainedTable.from_matrix(keys, matrix, Coverage.from_state(given["coverage"]))
        if text := given.get("text_model"):
            function = None if text["model"] else next(functions, None)
            field = replace(field, text_encoder=TextEncoder.from_state(text, function))
        return replace(field, pretrained=pretrained, centre=torch.from_numpy(given["centre"]), scale=given["scale"])

    def _pretrained_vectors(self, table: PretrainedTable, values: pd.Index, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's vector, and whether it has one. A variant takes that of the spelling that `fit` kept."""
        sources = torch.from_numpy(table.encoder.transform(values))
        is_variant = (sources == UNKNOWN) & (rows >= RESERVED)
        spellings = self.encoder.categories[rows[is_variant].numpy() - RESERVED]
        sources[is_variant] = torch.from_numpy(table.encoder.transform(spellings))
        vectors, found = table.weight[sources], table.found[sources]
        if self.text_encoder is None:
            return vectors, found
        texts = values[~found.numpy()].astype(str).tolist()
        vectors[~found] = torch.from_numpy(self.text_encoder.transform(texts)).float()
        return vectors, torch.ones_like(found)

    def _rows(self, values: pd.Index) -> Tensor:
        """The table row of each value, and then `MISSING`."""
        rows = self.encoder.transform(values)
        unknown = np.flatnonzero(rows == UNKNOWN)
        if len(unknown):
            rows[unknown] = self._canonical_rows.reindex(canonical(values[unknown]), fill_value=UNKNOWN)
        return torch.from_numpy(np.append(rows, MISSING))

    @cached_property
    def _canonical_rows(self) -> pd.Series:
        rows = pd.Series(self.encoder.transform(self.encoder.categories), canonical(self.encoder.categories))
        return rows[~rows.index.duplicated()]


def is_wordy(texts: Sequence[str]) -> bool:
    """Whether values are made of words, and differ by them rather than by a number.

    >>> is_wordy(["nurse", "head nurse", "clerk"]), is_wordy(["営業", "営業部長", "看護師"])
    (True, True)
    >>> is_wordy(["product_1", "product_2", "product_3"]), is_wordy(["A", "B", "C"])
    (False, False)
    """
    sample = texts[:: len(texts) // 2000 + 1]
    words = ["".join(filter(str.isalpha, text)) for text in sample]
    letters = sum(map(len, words))
    min_length = 2 if has_large_alphabet(sample) else 4
    is_varied = len(set(words)) > max(2, len(words) ** 0.5)
    return is_varied and letters >= min_length * len(words) and letters > 0.5 * sum(map(len, sample))


def count_outside_group(counts: Tensor, rows: Tensor, groups: Tensor) -> Tensor:
    """The `counts` of a table's rows, less one group's part: a training row must not count what a new row cannot.

    `rows` and `groups` have an entry for each occurrence. One that is alone in its group may be left out.
    """
    pairs = torch.from_numpy(pd.unique(((groups << 32) + rows).numpy()))
    repeats = rows.bincount(minlength=len(counts)) - (pairs & (2**32 - 1)).bincount(minlength=len(counts))
    group_counts = counts - repeats
    return counts - counts / group_counts.clamp(min=1)


def with_mean_weights(cells: Bags) -> Bags:
    """The bags, weighted so that each one's sum is its mean."""
    return replace(cells, weights=1 / cells.lengths[cells.owners])


def fill_empty_cells(cells: Bags, value_count: int) -> Bags:
    """Give each empty cell the index after the last value, where `look_up` puts the missing one."""
    empty = (cells.lengths == 0).nonzero()[:, 0]
    return cells.joined(Bags.from_pairs(empty, torch.full_like(empty, value_count), len(cells)))


def _subword_bags(subwords: NgramField, values: Sequence[object]) -> Bags:
    """The known n-grams of each value, with weights of unit length."""
    texts = _as_texts(values)
    bags = subwords.transform(texts, "characters")
    shortest, longest = subwords.sizes
    possible = (longest - shortest + 1) * torch.tensor([len(text) for text in texts])
    bags = bags.where((bags.lengths >= MIN_KNOWN_SUBWORDS * possible)[bags.owners])
    return replace(bags, weights=safe_divide(bags.weights, bags.lengths[bags.owners].sqrt()))


def _as_texts(values: Sequence[object]) -> list[str]:
    return [normalize_text(str(value)[:MAX_VALUE_LENGTH]) for value in values]


def canonical(values: pd.Index) -> pd.Index:
    """One spelling for what dtypes and widths spell differently: `1`, `1.0` and `True` all become `1`."""
    if ids.is_integer(values):
        return values.astype(str)
    text = _without_width(values.astype(str)).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.str.replace("(?i)^true$", "1", regex=True).str.replace("(?i)^false$", "0", regex=True)


def _without_width(text: pd.Index) -> pd.Index:
    """Case is kept, since it tells some codes apart."""
    return text.str.normalize("NFKC").str.strip()


def _commonest_spellings(values: pd.Index, cells: Bags) -> pd.Index:
    """Each value, or the commonest of those that differ from it only in width or by outer spaces."""
    if ids.is_integer(values):
        return values
    counts = pd.Series(cells.indices.bincount(minlength=len(values)).numpy())
    return values[counts.groupby(_without_width(values).factorize()[0]).transform("idxmax").to_numpy(np.int64)]
