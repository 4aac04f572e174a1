"""A column's cells in a form that a model file can hold, so that later rows can join them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features.bag_kinds import components, folded_values, intervals, ngrams, shared
from recsys_emb.features.cells import as_numbers, as_values, in_column, measure_of, uncoded
from recsys_emb.features.column_bags import ColumnBags
from recsys_emb.features.vector_cells import as_vectors, vector_runs


@dataclass(frozen=True)
class KeptColumn:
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
