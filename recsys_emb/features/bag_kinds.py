"""The four kinds of bag that a column's cells can become."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features import tokenizers
from recsys_emb.features.cells import as_values
from recsys_emb.features.ngram_field import NgramField
from recsys_emb.features.number_field import NumberField

INTERVALS = (4, 16)  # into which a number's range is cut: coarsely, and finely
WIDEST_VECTOR = 128
LONGEST_TEXT, LONGEST_TITLE = 2000, 60  # characters
LENGTH_POWER = 0.7  # under 1, so that a cell which says much counts for more than one which says little


def folded_values(column: pd.Series) -> tuple[pd.Index, Bags]:
    """As `as_values`, without differences of case or width."""
    values, cells = as_values(column)
    if ids.is_integer(values):
        return values, cells
    places, folded = values.map(tokenizers.normalised).factorize(sort=True)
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
