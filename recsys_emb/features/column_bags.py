"""Every kind of column as weighted bags, which is all that a linear tower needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features import tokenizers
from recsys_emb.features.cells import as_numbers, as_values, in_column, measure_of
from recsys_emb.features.ngram_field import NgramField
from recsys_emb.features.number_field import NumberField
from recsys_emb.features.vector_cells import as_vectors, spread_vectors

INTERVALS = (4, 16)  # into which a number's range is cut: coarsely, and finely
WIDEST_VECTOR = 128
LONGEST_TEXT, LONGEST_TITLE = 2000, 60  # characters
ROWS_PER_CATEGORY = 10  # with more, each value can speak for itself, and its spelling adds nothing
LENGTH_POWER = 0.7  # under 1, so that a cell which says much counts for more than one which says little


@dataclass(frozen=True)
class ColumnBags:
    """One way to read a column: as `values`, `text`, a `number` or a `vector`. A filled cell has about unit length."""

    column: str
    kind: str
    bags: Bags
    width: int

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
            found += [_normalised(name, kind, bags) for kind, bags in _readings(column) if len(bags.indices)]
    return found


def side_by_side(columns: Sequence[ColumnBags], row_count: int) -> tuple[Bags, int]:
    """One bag for each row, in which every column has indices of its own; and the number of those."""
    *starts, width = accumulate((each.width for each in columns), initial=0)
    if not columns:
        return Bags.empty(row_count, torch.device("cpu")), 1
    pieces = [(c.bags.owners, c.bags.indices + start, c.bags.weights) for c, start in zip(columns, starts, strict=True)]
    owners, indices, weights = map(torch.cat, zip(*pieces, strict=True))
    return Bags.from_pairs(owners, indices, row_count, weights), width


def _readings(column: pd.Series) -> Iterator[tuple[str, Bags]]:
    column = column.astype(object).infer_objects() if column.dtype == "category" else column
    if (vectors := as_vectors(column)) is not None:
        yield "vector", _components(vectors)
    elif measure := measure_of(column):
        numbers = as_numbers(column, measure)
        yield "number", _intervals(numbers)
        known = numbers[~np.isnan(numbers)]
        if measure == "number" and (known == known.clip(-(2**52), 2**52).round()).all() and len(set(known)) > 2:
            yield "values", _shared(as_values(pd.Series(numbers))[1])
    else:
        values, cells = _folded_values(column)
        yield "values", _shared(cells)
        filled = int((cells.lengths > 0).sum())
        is_list = len(cells.indices) >= 1.5 * filled or pd.api.types.infer_dtype(column) == "mixed"
        if not is_list and not ids.is_integer(values) and len(values) * ROWS_PER_CATEGORY > filled:
            yield "text", _shared(_ngrams(column))


def _folded_values(column: pd.Series) -> tuple[pd.Index, Bags]:
    """As `as_values`, without differences of case or width."""
    values, cells = as_values(column)
    if ids.is_integer(values):
        return values, cells
    places, folded = values.map(tokenizers.normalised).factorize(sort=True)
    return folded, replace(cells, indices=torch.from_numpy(places)[cells.indices])


def _ngrams(column: pd.Series) -> Bags:
    """Of characters in titles and in Japanese, and of words in longer texts."""
    texts = [text[:LONGEST_TEXT] for text in column.astype(object).where(column.notna(), "").map(str)]
    is_long = sum(map(len, texts)) > LONGEST_TITLE * sum(map(bool, texts))
    unit = "words" if is_long and not tokenizers.has_large_alphabet(texts) else "characters"
    return NgramField.fit(unit, texts, unit).rows(texts, unit)


def _shared(cells: Bags) -> Bags:
    """Without what only one row has, and weighted by inverse document frequency."""
    counts = cells.indices.bincount()
    cells = cells.where(counts[cells.indices] > 1)
    weights = 1 + ((cells.lengths > 0).sum() / counts[cells.indices]).log()
    cells = Bags(cells.offsets, ((counts > 1).cumsum(0) - 1)[cells.indices], weights)
    lengths = cells.owners.bincount(weights.square(), len(cells)).float().sqrt()
    return replace(cells, weights=weights / lengths[cells.owners] ** LENGTH_POWER)


def _intervals(numbers: np.ndarray) -> Bags:
    """A number is shared between the two ends of the interval that its rank is in, so any curve can be learned."""
    missing, _, ranks = NumberField.fit(numbers).read(numbers).T
    counts = torch.tensor(INTERVALS)
    places = ranks[:, None] * counts
    lower = places.floor().minimum(counts - 1)
    indices = lower.long() + (counts + 1).cumsum(0) - (counts + 1)
    shares = torch.cat([1 - (places - lower), places - lower], 1) / counts.sqrt().repeat(2)
    return _filled_rows(torch.cat([indices, indices + 1], 1), shares, missing == 0)


def _components(vectors: np.ndarray) -> Bags:
    """Centred, and turned to their principal axes. A missing vector is a row of NaN."""
    matrix = torch.from_numpy(vectors)
    filled = ~matrix.isnan().any(1)
    matrix = (matrix - matrix[filled].mean(0)).nan_to_num_()
    matrix = (matrix / matrix.abs().max().clamp(min=1e-300)).float()
    axes = torch.linalg.eigh((matrix.T @ matrix).double()).eigenvectors[:, -WIDEST_VECTOR:].float()
    return _filled_rows(torch.arange(axes.shape[1]).expand(len(matrix), -1), matrix @ axes, filled)


def _filled_rows(indices: torch.Tensor, weights: torch.Tensor, filled: torch.Tensor) -> Bags:
    bags = Bags(torch.arange(len(indices) + 1) * indices.shape[1], indices.flatten(), weights.flatten())
    return bags.where(filled[bags.owners])


def _normalised(column: str, kind: str, bags: Bags) -> ColumnBags:
    length = float((bags.weights.square().sum() / (bags.lengths > 0).sum()).sqrt())
    return ColumnBags(column, kind, bags, int(bags.indices.max()) + 1).scaled(1 / (length or 1))
