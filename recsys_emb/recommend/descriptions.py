"""What a model keeps of its `items` or `users` table, so that an update can add to it."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from recsys_emb.features.column_bags import StoredColumn
from recsys_emb.io.model_file import State
from recsys_emb.recommend.screening import Features
from recsys_emb.recommend.side import Side
from recsys_emb.recommend.side_summary import table_facts


@dataclass(frozen=True)
class Descriptions:
    """Only the columns that are in use. `verdicts` has the scale of every one tried, or is None for names alone."""

    listed: np.ndarray  # by row, whether a table has had it
    verdicts: dict[str, float] | None = None
    columns: Sequence[StoredColumn] = ()

    @classmethod
    def of(cls, side: Side, scales: Sequence[float] | None) -> Self:
        rows, count = side.places[1], len(side.encoder)
        listed = np.isin(np.arange(count), rows)
        if scales is None:
            return cls(listed)
        used: dict[str, dict[str, float]] = defaultdict(dict)
        for each, scale in zip(side.columns, scales, strict=True):
            if scale or not any(scales):
                used[each.column][each.kind] = scale
        columns = [StoredColumn.of(side.features, name, kinds, rows, count) for name, kinds in used.items()]
        return cls(listed, side.verdicts(scales), columns)

    def padded(self, count: int) -> Self:
        listed = np.pad(self.listed, (0, count - len(self.listed)))
        return replace(self, listed=listed, columns=[column.padded(count) for column in self.columns])

    def merged(self, side: Side) -> Self:
        """With the table's cells in place of its own. It has a row for each of the side's already."""
        (lines, rows), columns = side.places, []
        for column in self.columns:
            frame = side.table.columns(column.sources, as_text=column.measure == "text")
            if frame is None:
                warnings.warn(
                    f"{side.table.table.origin} lacks the column {column.name!r}, which the model uses. Known IDs "
                    "keep what they had there, and new ones are left blank.",
                    stacklevel=2,
                )
            columns.append(column if frame is None else column.with_rows(frame.iloc[lines], rows))
        return replace(self, listed=self.listed | np.isin(np.arange(len(self.listed)), rows), columns=columns)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, listed=self.listed[rows], columns=[column.take(rows) for column in self.columns])

    def features(self, device: torch.device) -> Features | None:
        if self.verdicts is None:
            return None
        readings = [reading for column in self.columns for reading in column.readings()]
        return Features.of([bags for bags, _ in readings], [scale for _, scale in readings], len(self.listed), device)

    def facts(self, events: np.ndarray) -> dict[str, Any]:
        """For a summary. `events` are the rows of the log."""
        warm = np.bincount(events, minlength=len(self.listed)) > 0
        cold = 0 if self.verdicts is None else int((self.listed & ~warm).sum())
        return table_facts(int(warm.sum()), int((self.listed & warm).sum()), cold, self.verdicts)

    def state(self) -> State:
        # Labels are the user's own text, so they are values in the file and never keys.
        verdicts = None if self.verdicts is None else list(self.verdicts.items())
        columns = {str(place): vars(column) for place, column in enumerate(self.columns)}
        return {"listed": self.listed, "verdicts": verdicts, "columns": columns}

    @classmethod
    def from_state(cls, state: State) -> Self:
        verdicts = None if state["verdicts"] is None else dict(state["verdicts"])
        return cls(state["listed"], verdicts, [StoredColumn(**column) for column in state["columns"].values()])
