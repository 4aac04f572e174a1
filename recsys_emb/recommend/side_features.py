"""What a model keeps of its `items` or `users` table, so that an update can add to it."""

import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.solvers import Ridge
from recsys_emb.core.ops.svd import degree_normalize, randomized_svd
from recsys_emb.display import format_count
from recsys_emb.errors import DataError
from recsys_emb.features.column_bags import ColumnBags, StoredColumn, column_bags, concat_columns
from recsys_emb.io.cells import is_blank
from recsys_emb.io.id_lists import FittedColumns
from recsys_emb.io.model_file import State
from recsys_emb.io.side_tables import SideTable, read_side_table
from recsys_emb.io.table import Source

PATTERNS = 32
SCALES = (1.0, 0.35, 0.12)
PENALTY = 2.0
FOLDS, STEPS, MOST_ROWS = 4, 6, 20_000
STANDARD_ERRORS, STANDARD_ERRORS_OF_ONE = 3.0, 5.0  # over all targets, and for the best of them


@dataclass(frozen=True)
class FeatureBags:
    """The columns that passed, side by side. If none did, all are kept, but they serve cold rows alone."""

    bags: Bags
    width: int
    sparse: Bags  # without the vectors, of which every row has every index
    scales: list[float]  # by column; 0 if it did not pass

    @classmethod
    def screened(cls, columns: Sequence[ColumnBags], row_count: int, events: Bags, width: int, seed: int) -> Self:
        """`events` has a bag for each warm row: an item's users, or a user's items, of whom there are `width`."""
        scales = column_scales(columns, _patterns(events, width, seed), events.lengths, seed)
        return cls.of(columns, scales, row_count, events.offsets.device)

    @classmethod
    def of(cls, columns: Sequence[ColumnBags], scales: list[float], row_count: int, device: torch.device) -> Self:
        passed = [each.scaled(scale) for each, scale in zip(columns, scales, strict=True) if scale]
        kept = sorted(passed or columns, key=lambda each: each.kind == "vector")
        bags, total = concat_columns(kept, row_count)
        sparse = bags.where(bags.indices < sum(each.width for each in kept if each.kind != "vector"))
        return cls(bags.to(device), total, sparse.to(device), scales)

    @property
    def informative(self) -> bool:
        return any(self.scales)


def column_scales(columns: Sequence[ColumnBags], targets: Tensor, counts: Tensor, seed: int) -> list[float]:
    """For each column, the scale at which it best predicts the `targets` of rows that are held out whole.

    It is 0 if that is no better than luck. Only rows that have `counts` of events are used.
    """
    rows = counts.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:MOST_ROWS]]
    centred = targets[rows] - targets[rows].mean(0)
    return [_scale(each.bags.to(rows.device).take(rows), each.width, centred) for each in columns]


def _patterns(events: Bags, width: int, seed: int) -> Tensor:
    """Each row's direction among the strongest patterns of the interactions, and how many it has."""
    matrix, _ = degree_normalize(events, width, 0.3, 0.3)
    _, patterns = randomized_svd(matrix.transpose(width), matrix, PATTERNS, seed)
    return torch.cat([normalize(patterns), 0.2 * events.lengths[:, None].log()], 1)


def _scale(bags: Bags, width: int, targets: Tensor) -> float:
    folds = torch.arange(len(bags), device=targets.device) % FOLDS
    penalties = (PENALTY / torch.tensor(SCALES) ** 2).repeat_interleave(targets.shape[1]).to(targets.device)
    wanted = targets.repeat(1, len(SCALES))
    found = torch.zeros_like(wanted)
    for fold in range(FOLDS):
        table = Ridge(bags.where(folds[bags.owners] != fold), width).solve(wanted, penalties, STEPS)
        found += bag_sums(table, bags.where(folds[bags.owners] == fold))
    by_target = (wanted.square() - (wanted - found).square()).unflatten(1, (len(SCALES), -1))
    gains = by_target.sum(2)
    # A column that predicts one minor target would be lost in the noise of the others.
    passes = _is_clear(gains, STANDARD_ERRORS) or _is_clear(by_target, STANDARD_ERRORS_OF_ONE)
    return SCALES[int(gains.sum(0).argmax())] if passes else 0.0


def _is_clear(gains: Tensor, standard_errors: float) -> bool:
    return bool((gains.sum(0) > standard_errors * (gains - gains.mean(0)).norm(dim=0)).any())


def table_facts(warm: int, matched: int, cold: int, verdicts: Mapping[str, float] | None) -> dict[str, Any]:
    share = matched / max(1, warm)
    return {"in_data": warm, "matched": matched, "matched_share": share, "cold": cold, "columns": verdicts}


def tables_in_words(tables: Mapping[str, Any]) -> Iterator[str]:
    for role, table in tables.items():
        yield (
            f"Table of {role}: it has {table['matched']:,} of the {table['in_data']:,} {role} in the data "
            f"({table['matched_share']:.1%})" + f", and {format_count(table['cold'], 'cold one')}" * (table["cold"] > 0)
        )
        if table["columns"] is None:
            yield "  Only its names are used: features are for the methods auto, two-tower and sequence"
            continue
        used = [label for label, scale in table["columns"].items() if scale]
        unused = [label for label in table["columns"] if label not in used]
        if used:
            yield f"  Features: {', '.join(used)}"
        if unused:
            yield f"  No better than chance: {', '.join(unused)}"
        if not table["columns"]:
            yield f"  No two {role} have a feature in common, so it says nothing of them"


@dataclass(frozen=True)
class SideFeatures:
    """`encoder` has the rows of the one that was given, and then one for each cold ID: one with no interactions."""

    table: SideTable
    encoder: CategoryEncoder
    warm: int  # IDs in the interactions
    matched: int  # of those, the ones that the table has

    @classmethod
    def read(
        cls,
        source: Source,
        role: str,
        fitted: FittedColumns,
        encoder: CategoryEncoder,
        as_features: bool,
        may_be_new: bool = False,
    ) -> Self:
        """A table that is not taken `as_features` gives only names, and adds no IDs."""

        def is_known(values: Any) -> np.ndarray:
            return encoder.transform(values) != UNKNOWN

        table, known = read_side_table(source, role, fitted, is_known), encoder.categories
        if not (matched := int(is_known(table.ids).sum())) and not may_be_new:
            raise DataError(
                f"No ID in the {role}s table (such as {table.ids[:3].tolist()}) is among the {role}s in the data "
                f"(such as {known[:3].tolist()}). Put the {role} ID in its first column, and check any leading zeros."
            )
        if as_features:
            described = ~table.table.cells.drop(columns=table.id_column).apply(is_blank).all(axis=1).to_numpy(bool)
            if not described.any():
                raise DataError(f"{table.table.origin} holds nothing but IDs. Add columns that describe the {role}s.")
            encoder = extended(encoder, table.ids[described], role, f"The {role}s table")
        return cls(table, encoder, len(known), matched)

    def names(self, earlier: pd.Index | None = None) -> pd.Index | None:
        """By table row, in place of any `earlier` ones, which have a cell for each; "" where there is none."""
        names = self.table.names()
        if names is None:
            return earlier
        by_row = np.full(len(self.encoder), "", object) if earlier is None else earlier.to_numpy(object, copy=True)
        by_row[self.encoder.transform(names.index)] = names.to_numpy()
        by_row[:RESERVED] = ""
        return pd.Index(by_row, dtype=str)

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The table's lines that have a row, and those rows. They go by row, so that the table's order is moot."""
        rows = self.encoder.transform(self.table.ids)
        lines = np.argsort(rows)[(rows == UNKNOWN).sum() :]
        return lines, rows[lines]

    @cached_property
    def features(self) -> pd.DataFrame:
        """Of those lines."""
        return self.table.features().iloc[self.places[0]]

    @cached_property
    def columns(self) -> list[ColumnBags]:
        """With one bag for each table row."""
        found, owners = column_bags(self.features), torch.from_numpy(self.places[1])

        def by_row(bags: Bags) -> Bags:
            return Bags.from_pairs(owners[bags.owners], bags.indices, len(self.encoder), bags.weights)

        return [replace(each, bags=by_row(each.bags)) for each in found]

    def facts(self, scales: Sequence[float]) -> dict[str, Any]:
        """For a summary. There is a scale for each of `columns`."""
        return table_facts(self.warm, self.matched, len(self.encoder.categories) - self.warm, self.verdicts(scales))

    def verdicts(self, scales: Sequence[float]) -> dict[str, float]:
        return dict(zip((each.label for each in self.columns), scales, strict=True))


def extended(encoder: CategoryEncoder, values: Any, role: str, origin: str) -> CategoryEncoder:
    """A copy, with rows for the new IDs among `values`."""
    known = encoder.categories
    encoder = copy.copy(encoder).extend(values)
    if len(known) and ids.is_integer(known) and not ids.is_integer(encoder.categories):
        new = encoder.categories[len(known) :]
        odd = next(name for name in new if not ids.is_integer(ids.as_integers_if_plain(pd.Index([name]))))
        warnings.warn(f"{origin} has the ID {odd!r}, so all {role} IDs are now text.", stacklevel=2)
    return encoder


@dataclass(frozen=True)
class StoredFeatures:
    """Only the columns that are in use. `verdicts` has the scale of every one tried, or is None for names alone."""

    listed: np.ndarray  # by row, whether a table has had it
    verdicts: dict[str, float] | None = None
    columns: Sequence[StoredColumn] = ()

    @classmethod
    def of(cls, side: SideFeatures, scales: Sequence[float] | None) -> Self:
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

    def merged(self, side: SideFeatures) -> Self:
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

    def features(self, device: torch.device) -> FeatureBags | None:
        if self.verdicts is None:
            return None
        readings = [reading for column in self.columns for reading in column.readings()]
        return FeatureBags.of(
            [bags for bags, _ in readings], [scale for _, scale in readings], len(self.listed), device
        )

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
