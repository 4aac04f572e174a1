"""Every kind of column as weighted bags, which is all that a linear tower needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features.cells import (
    as_numbers,
    as_values,
    as_vectors,
    decode_categorical,
    find_vector_columns,
    in_column,
    join_vector_columns,
    measure_of,
)
from recsys_emb.features.fields import NumberField
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import has_large_alphabet, normalize_text
from recsys_emb.features.vectors import MAX_COMPONENTS

BIN_COUNTS = (4, 16)  # a number's range is cut into quantile bins twice: coarsely, and finely
MAX_TEXT_LENGTH, MAX_TITLE_LENGTH = 2000, 60  # in characters
SPELLING_WEIGHT = 0.6  # of a title's characters, beside its words
NORM_POWER = 0.7  # under 1, so that a cell which says much counts for more than one which says little
ROWS_PER_CATEGORY = 10  # with more, each value can be learned by itself, and its n-grams add nothing


@dataclass(frozen=True)
class ColumnBags:
    """One way to read a column: as `values`, `text`, a `number` or a `vector`. A filled cell has about unit length."""

    column: str
    kind: str
    bags: Bags
    width: int  # the number of indices that the bags use

    @classmethod
    def of(cls, column: str, kind: str, bags: Bags) -> "ColumnBags":
        norm = float((bags.weights.square().sum() / (bags.lengths > 0).sum()).sqrt())
        return cls(column, kind, bags, int(bags.indices.max()) + 1).scaled(1 / (norm or 1))

    @property
    def label(self) -> str:
        return f"{self.column} ({self.kind})"

    def scaled(self, factor: float) -> "ColumnBags":
        return replace(self, bags=replace(self.bags, weights=self.bags.weights * factor))


def column_bags(frame: pd.DataFrame) -> list[ColumnBags]:
    """Read every column. Some are read in two ways: a whole number may be a code, and a category may be made of words.

    >>> frame = pd.DataFrame({"genres": ["a|b", "b|c", None], "price": [1.5, 2.0, 9.0], "plot": [[0.5, 1.0]] * 3})
    >>> [(found.column, found.kind) for found in column_bags(frame)]
    [('genres', 'values'), ('price', 'number'), ('plot', 'vector')]
    """
    found = []
    for name, column in join_vector_columns(frame).items():
        with in_column(name):
            found += [ColumnBags.of(name, kind, bags) for kind, bags in _bags_by_kind(column) if len(bags.indices)]
    return found


def concat_columns(columns: Sequence[ColumnBags], row_count: int) -> tuple[Bags, int]:
    """One bag for each row, in which every column has indices of its own; and the number of those."""
    if not columns:
        return Bags.empty(row_count, torch.device("cpu")), 1
    *starts, width = accumulate((column.width for column in columns), initial=0)
    owners = torch.cat([column.bags.owners for column in columns])
    indices = torch.cat([column.bags.indices + start for column, start in zip(columns, starts, strict=True)])
    weights = torch.cat([column.bags.weights for column in columns])
    return Bags.from_pairs(owners, indices, row_count, weights), width


@dataclass(frozen=True)
class StoredColumn:
    """A column that a model keeps: its cells and not their bags, as a value too rare for a bag may become common."""

    name: str
    sources: list[str]  # the table's columns that make it up: one, or a run that holds a vector
    measure: str  # `text`, `vector`, or as `measure_of` gives
    scales: dict[str, float]  # for each kind of bag that it is read as
    cells: np.ndarray | pd.Index  # by row; a gap is "" or NaN

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str, scales: dict[str, float], rows: np.ndarray, count: int) -> Self:
        """Store a column of the frame. `rows` says where, among `count` rows, each of the frame's belongs."""
        if "vector" in scales:
            sources, measure = find_vector_columns(frame).get(name, [name]), "vector"
        else:
            sources, measure = [name], measure_of(decode_categorical(frame[name])) or "text"
        cells = storable_cells(frame[sources], measure)
        return cls(name, sources, measure, scales, cells[:0]).with_cells(cells, rows, count)

    def with_rows(self, frame: pd.DataFrame, rows: np.ndarray) -> Self:
        """A copy in which those `rows` have the cells of the frame, whose columns are the `sources`."""
        with in_column(self.name):
            cells = storable_cells(frame, self.measure)
            if cells.shape[1:] != self.cells.shape[1:] and not np.isnan(cells).all():
                raise DataError(
                    f"Its vectors have {cells.shape[1]} numbers, but the fitted ones have {self.cells.shape[1]}. "
                    "Make them all with one model."
                )
        return self.with_cells(cells, rows, len(self.cells))

    def padded(self, count: int) -> Self:
        """A copy that gaps bring up to `count` rows."""
        return self.with_cells(self.cells[:0], np.arange(0), count)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, cells=self.cells[rows])

    def has_same_cells(self, other: Self) -> bool:
        if isinstance(self.cells, pd.Index):
            return bool(self.cells.equals(other.cells))
        return np.array_equal(self.cells, other.cells, equal_nan=True)

    def readings(self) -> Iterator[tuple[ColumnBags, float]]:
        """Each way that the column is read, with its scale."""
        for kind, scale in self.scales.items():
            bags = self._bags(kind)
            if len(bags.indices):
                yield ColumnBags.of(self.name, kind, bags), scale

    def _bags(self, kind: str) -> Bags:
        if kind == "vector":
            return _principal_components(self.cells)
        if kind == "number":
            return _quantile_bins(self.cells)
        column = pd.Series(self.cells)
        return _ngram_bags(column) if kind == "text" else _weight_by_idf(normalized_values(column)[1])

    def with_cells(self, cells: np.ndarray | pd.Index, rows: np.ndarray, count: int) -> Self:
        is_text = self.measure == "text"
        grown = np.full((count, *self.cells.shape[1:]), "" if is_text else np.nan, object if is_text else float)
        grown[: len(self.cells)] = self.cells
        grown[rows] = cells
        return replace(self, cells=pd.Index(grown, dtype=str) if is_text else grown)


def storable_cells(frame: pd.DataFrame, measure: str) -> np.ndarray:
    """The frame's one column, or its run of columns, in the form of `StoredColumn.cells`."""
    column = decode_categorical(frame.iloc[:, 0])
    if measure == "text":
        values, cells = as_values(column)
        parts = values.astype(str).to_numpy(object)[cells.indices.numpy()]
        return np.array(["|".join(parts[start:stop]) for start, stop in pairwise(cells.offsets.tolist())], object)
    if measure != "vector":
        return as_numbers(column, measure)
    if frame.shape[1] > 1:
        matrix = np.column_stack([as_numbers(source, "number") for _, source in frame.items()])
        return np.where(np.isfinite(matrix).all(1, keepdims=True), matrix, np.nan)
    if (vectors := as_vectors(column, expected=True)) is None:
        raise DataError("It held vectors at the fit, but here its cells are not all arrays of numbers.")
    return vectors


def _bags_by_kind(column: pd.Series) -> Iterator[tuple[str, Bags]]:
    column = decode_categorical(column)
    if (vectors := as_vectors(column)) is not None:
        yield "vector", _principal_components(vectors)
    elif measure := measure_of(column):
        numbers = as_numbers(column, measure)
        yield "number", _quantile_bins(numbers)
        known = numbers[~np.isnan(numbers)]
        if measure == "number" and (known == known.clip(-(2**52), 2**52).round()).all() and len(set(known)) > 2:
            yield "values", _weight_by_idf(as_values(pd.Series(numbers))[1])
    else:
        values, cells = normalized_values(column)
        yield "values", _weight_by_idf(cells)
        filled = int((cells.lengths > 0).sum())
        is_list = len(cells.indices) >= 1.5 * filled or pd.api.types.infer_dtype(column) == "mixed"
        if not is_list and not ids.is_integer(values) and len(values) * ROWS_PER_CATEGORY > filled:
            yield "text", _ngram_bags(column)


def normalized_values(column: pd.Series) -> tuple[pd.Index, Bags]:
    """What `as_values` gives, without differences of case or width."""
    values, cells = as_values(column)
    if ids.is_integer(values):
        return values, cells
    codes, normalized = values.map(normalize_text).factorize(sort=True)
    return normalized, replace(cells, indices=torch.from_numpy(codes)[cells.indices])


def _ngram_bags(column: pd.Series) -> Bags:
    """N-grams of characters for Japanese, of words for long texts, and of both for titles."""
    texts = [text[:MAX_TEXT_LENGTH] for text in column.astype(object).where(column.notna(), "").map(str)]

    def read(unit: str) -> Bags:
        return _weight_by_idf(NgramField.fit(unit, texts, unit).transform(texts, unit))

    if has_large_alphabet(texts):
        return read("characters")
    words = read("words")
    if sum(map(len, texts)) > MAX_TITLE_LENGTH * sum(map(bool, texts)):
        return words
    # By characters alone, a word would count by its length, and Dragonheart would be much like Dragon Ball.
    characters, width = read("characters"), len(words.indices.bincount())
    return words.joined(Bags(characters.offsets, characters.indices + width, SPELLING_WEIGHT * characters.weights))


def _weight_by_idf(cells: Bags) -> Bags:
    """Drop the indices that only one row has, and weight the rest by inverse document frequency."""
    counts = cells.indices.bincount()
    cells = cells.where(counts[cells.indices] > 1)
    weights = 1 + ((cells.lengths > 0).sum() / counts[cells.indices]).log()
    cells = Bags(cells.offsets, ((counts > 1).cumsum(0) - 1)[cells.indices], weights)
    norms = cells.owners.bincount(weights.square(), len(cells)).float().sqrt()
    return replace(cells, weights=weights / norms[cells.owners] ** NORM_POWER)


def _quantile_bins(numbers: np.ndarray) -> Bags:
    """Share each number between the two edges of its bin, so that any piecewise-linear curve can be learned."""
    missing, _, ranks = NumberField.fit(numbers).transform(numbers).T
    counts = torch.tensor(BIN_COUNTS)
    positions = ranks[:, None] * counts
    lower = positions.floor().minimum(counts - 1)
    indices = lower.long() + (counts + 1).cumsum(0) - (counts + 1)
    shares = torch.cat([1 - (positions - lower), positions - lower], 1) / counts.sqrt().repeat(2)
    return _matrix_bags(torch.cat([indices, indices + 1], 1), shares, missing == 0)


def _principal_components(vectors: np.ndarray) -> Bags:
    """The vectors, centred and projected on their principal axes. A missing vector is a row of NaN."""
    matrix = torch.from_numpy(vectors)
    filled = ~matrix.isnan().any(1)
    matrix = (matrix - matrix[filled].mean(0)).nan_to_num_()
    matrix = (matrix / matrix.abs().max().clamp(min=1e-300)).float()
    axes = torch.linalg.eigh((matrix.T @ matrix).double()).eigenvectors[:, -MAX_COMPONENTS:].float()
    return _matrix_bags(torch.arange(axes.shape[1]).expand(len(matrix), -1), matrix @ axes, filled)


def _matrix_bags(indices: Tensor, weights: Tensor, filled: Tensor) -> Bags:
    """One bag for each row of the two matrices, which is empty where the row is not `filled`."""
    bags = replace(Bags.from_matrix(indices), weights=weights.flatten())
    return bags.where(filled[bags.owners])
