"""Every kind of column as weighted bags, which is all that a linear tower needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features import tokenizers
from recsys_emb.features.cells import (
    as_numbers,
    as_values,
    as_vectors,
    in_column,
    measure_of,
    spread_vectors,
    uncoded,
    vector_runs,
)
from recsys_emb.features.fields import NumberField
from recsys_emb.features.ngrams import NgramField

INTERVALS = (4, 16)  # into which a number's range is cut: coarsely, and finely
WIDEST_VECTOR = 128
LONGEST_TEXT, LONGEST_TITLE = 2000, 60  # characters
LENGTH_POWER = 0.7  # under 1, so that a cell which says much counts for more than one which says little
ROWS_PER_CATEGORY = 10  # with more, each value can speak for itself, and its spelling adds nothing


def folded_values(column: pd.Series) -> tuple[pd.Index, Bags]:
    """As `as_values`, without differences of case or width."""
    values, cells = as_values(column)
    if ids.is_integer(values):
        return values, cells
    places, folded = values.map(tokenizers.normalize_text).factorize(sort=True)
    return folded, replace(cells, indices=torch.from_numpy(places)[cells.indices])


def ngrams(column: pd.Series) -> Bags:
    """Of characters in titles and in Japanese, and of words in longer texts."""
    texts = [text[:LONGEST_TEXT] for text in column.astype(object).where(column.notna(), "").map(str)]
    is_long = sum(map(len, texts)) > LONGEST_TITLE * sum(map(bool, texts))
    unit = "words" if is_long and not tokenizers.has_large_alphabet(texts) else "characters"
    return NgramField.fit(unit, texts, unit).rows(texts, unit)


def shared(cells: Bags) -> Bags:
    """Without what only one row has, and weighted by inverse document frequency."""
    counts = cells.indices.bincount()
    cells = cells.where(counts[cells.indices] > 1)
    weights = 1 + ((cells.lengths > 0).sum() / counts[cells.indices]).log()
    cells = Bags(cells.offsets, ((counts > 1).cumsum(0) - 1)[cells.indices], weights)
    lengths = cells.owners.bincount(weights.square(), len(cells)).float().sqrt()
    return replace(cells, weights=weights / lengths[cells.owners] ** LENGTH_POWER)


def intervals(numbers: np.ndarray) -> Bags:
    """A number is shared between the two ends of the interval that its rank is in, so any curve can be learned."""
    missing, _, ranks = NumberField.fit(numbers).read(numbers).T
    counts = torch.tensor(INTERVALS)
    places = ranks[:, None] * counts
    lower = places.floor().minimum(counts - 1)
    indices = lower.long() + (counts + 1).cumsum(0) - (counts + 1)
    shares = torch.cat([1 - (places - lower), places - lower], 1) / counts.sqrt().repeat(2)
    return _filled_rows(torch.cat([indices, indices + 1], 1), shares, missing == 0)


def components(vectors: np.ndarray) -> Bags:
    """Centred, and turned to their principal axes. A missing vector is a row of NaN."""
    matrix = torch.from_numpy(vectors)
    filled = ~matrix.isnan().any(1)
    matrix = (matrix - matrix[filled].mean(0)).nan_to_num_()
    matrix = (matrix / matrix.abs().max().clamp(min=1e-300)).float()
    axes = torch.linalg.eigh((matrix.T @ matrix).double()).eigenvectors[:, -WIDEST_VECTOR:].float()
    return _filled_rows(torch.arange(axes.shape[1]).expand(len(matrix), -1), matrix @ axes, filled)


def _filled_rows(indices: torch.Tensor, weights: torch.Tensor, filled: torch.Tensor) -> Bags:
    bags = replace(Bags.from_matrix(indices), weights=weights.flatten())
    return bags.where(filled[bags.owners])


@dataclass(frozen=True)
class ColumnBags:
    """One way to read a column: as `values`, `text`, a `number` or a `vector`. A filled cell has about unit length."""

    column: str
    kind: str
    bags: Bags
    width: int

    @classmethod
    def of(cls, column: str, kind: str, bags: Bags) -> "ColumnBags":
        length = float((bags.weights.square().sum() / (bags.lengths > 0).sum()).sqrt())
        return cls(column, kind, bags, int(bags.indices.max()) + 1).scaled(1 / (length or 1))

    @property
    def label(self) -> str:
        return f"{self.column} ({self.kind})"

    def scaled(self, factor: float) -> "ColumnBags":
        return replace(self, bags=replace(self.bags, weights=self.bags.weights * factor))


def column_bags(frame: pd.DataFrame) -> list[ColumnBags]:
    """Some columns are read in two ways: a whole number may be a code, and a category may be made of words.

    >>> frame = pd.DataFrame({"genres": ["a|b", "b|c", None], "price": [1.5, 2.0, 9.0], "plot": [[0.5, 1.0]] * 3})
    >>> [(each.column, each.kind) for each in column_bags(frame)]
    [('genres', 'values'), ('price', 'number'), ('plot', 'vector')]
    """
    found = []
    for name, column in spread_vectors(frame).items():
        with in_column(name):
            found += [ColumnBags.of(name, kind, bags) for kind, bags in _readings(column) if len(bags.indices)]
    return found


def concat_columns(columns: Sequence[ColumnBags], row_count: int) -> tuple[Bags, int]:
    """One bag for each row, in which every column has indices of its own; and the number of those."""
    *starts, width = accumulate((each.width for each in columns), initial=0)
    if not columns:
        return Bags.empty(row_count, torch.device("cpu")), 1
    pieces = [(c.bags.owners, c.bags.indices + start, c.bags.weights) for c, start in zip(columns, starts, strict=True)]
    owners, indices, weights = map(torch.cat, zip(*pieces, strict=True))
    return Bags.from_pairs(owners, indices, row_count, weights), width


def _readings(column: pd.Series) -> Iterator[tuple[str, Bags]]:
    column = uncoded(column)
    if (vectors := as_vectors(column)) is not None:
        yield "vector", components(vectors)
    elif measure := measure_of(column):
        numbers = as_numbers(column, measure)
        yield "number", intervals(numbers)
        known = numbers[~np.isnan(numbers)]
        if measure == "number" and (known == known.clip(-(2**52), 2**52).round()).all() and len(set(known)) > 2:
            yield "values", shared(as_values(pd.Series(numbers))[1])
    else:
        values, cells = folded_values(column)
        yield "values", shared(cells)
        filled = int((cells.lengths > 0).sum())
        is_list = len(cells.indices) >= 1.5 * filled or pd.api.types.infer_dtype(column) == "mixed"
        if not is_list and not ids.is_integer(values) and len(values) * ROWS_PER_CATEGORY > filled:
            yield "text", shared(ngrams(column))


@dataclass(frozen=True)
class StoredColumn:
    """Cells are kept and not their bags, since a value that was too rare for a bag may become common."""

    name: str
    sources: list[str]  # the table's columns that make it up: one, or a run that holds a vector
    measure: str  # `text`, `vector`, or as `measure_of` gives
    scales: dict[str, float]  # for each kind of bag that it is read as
    cells: np.ndarray | pd.Index  # by row; a gap is "" or NaN

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str, scales: dict[str, float], rows: np.ndarray, count: int) -> Self:
        """`rows` says where, among `count`, each of the frame's belongs."""
        if "vector" in scales:
            sources, measure = vector_runs(frame).get(name, [name]), "vector"
        else:
            sources, measure = [name], measure_of(uncoded(frame[name])) or "text"
        cells = _cells(frame[sources], measure)
        return cls(name, sources, measure, scales, cells[:0])._with(cells, rows, count)

    def with_rows(self, frame: pd.DataFrame, rows: np.ndarray) -> Self:
        """With the cells of the frame, which has the `sources`, in place of any that those `rows` had."""
        with in_column(self.name):
            cells = _cells(frame, self.measure)
            if cells.shape[1:] != self.cells.shape[1:] and not np.isnan(cells).all():
                raise DataError(
                    f"Its vectors have {cells.shape[1]} numbers, but the fitted ones have {self.cells.shape[1]}. "
                    "Make them all with one model."
                )
        return self._with(cells, rows, len(self.cells))

    def padded(self, count: int) -> Self:
        return self._with(self.cells[:0], np.arange(0), count)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, cells=self.cells[rows])

    def readings(self) -> Iterator[tuple[ColumnBags, float]]:
        """Each with its scale."""
        for kind, scale in self.scales.items():
            if len((bags := self._bags(kind)).indices):
                yield ColumnBags.of(self.name, kind, bags), scale

    def _bags(self, kind: str) -> Bags:
        if kind == "vector":
            return components(self.cells)
        if kind == "number":
            return intervals(self.cells)
        column = pd.Series(self.cells)
        return shared(ngrams(column) if kind == "text" else folded_values(column)[1])

    def _with(self, cells: np.ndarray | pd.Index, rows: np.ndarray, count: int) -> Self:
        is_text = self.measure == "text"
        grown = np.full((count, *self.cells.shape[1:]), "" if is_text else np.nan, object if is_text else float)
        grown[: len(self.cells)], grown[rows] = self.cells, cells
        return replace(self, cells=pd.Index(grown, dtype=str) if is_text else grown)


def _cells(frame: pd.DataFrame, measure: str) -> np.ndarray:
    column = uncoded(frame.iloc[:, 0])
    if measure == "text":
        values, cells = as_values(column)
        parts = values.astype(str).to_numpy(object)[cells.indices.numpy()]
        return np.array(["|".join(parts[start:stop]) for start, stop in pairwise(cells.offsets.tolist())], object)
    if measure != "vector":
        return as_numbers(column, measure)
    if frame.shape[1] > 1:
        matrix = np.column_stack([as_numbers(each, "number") for _, each in frame.items()])
        return np.where(np.isfinite(matrix).all(1, keepdims=True), matrix, np.nan)
    if (vectors := as_vectors(column, expected=True)) is None:
        raise DataError("It held vectors at the fit, but here its cells are not all arrays of numbers.")
    return vectors
