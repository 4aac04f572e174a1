"""Every kind of column as weighted bags, which is all that a linear tower needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features.bag_kinds import components, folded_values, intervals, ngrams, shared
from recsys_emb.features.cells import as_numbers, as_values, in_column, measure_of, uncoded
from recsys_emb.features.vector_cells import as_vectors, spread_vectors

ROWS_PER_CATEGORY = 10  # with more, each value can speak for itself, and its spelling adds nothing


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


def side_by_side(columns: Sequence[ColumnBags], row_count: int) -> tuple[Bags, int]:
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
