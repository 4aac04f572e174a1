"""The `items` and `users` tables: matching them to the encoders, screening their columns, and storing those in use."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from recsys_emb.display import format_count, warn
from recsys_emb.errors import DataError, SettingError
from recsys_emb.features.cells import in_column, measure_of
from recsys_emb.features.column_bags import ColumnBags, StoredColumn, column_bags, concat_columns, storable_cells
from recsys_emb.features.vectors import MAX_COMPONENTS, Projection, TextEncoder, TextModels
from recsys_emb.io.cells import is_blank
from recsys_emb.io.model_file import State
from recsys_emb.io.side_tables import SideTable, read_side_table
from recsys_emb.io.sources import Source
from recsys_emb.io.summary import DataSummary

# Screening asks whether a column predicts the interactions' singular vectors, by cross-validated ridge regression.
SVD_RANK, RIDGE_PENALTY, RIDGE_STEPS, FOLDS, MAX_ROWS = 32, 2.0, 6, 4, 20_000
SCALES = (1.0, 0.35, 0.12)  # that a column may get
STANDARD_ERRORS, STANDARD_ERRORS_OF_ONE = 3.0, 5.0  # that its gain must reach: over all targets, or for the best one


@dataclass(frozen=True)
class SideFeatures:
    """A table as it was given to a fit or an update. `encoder` has a row added for each cold ID: one with no events."""

    table: SideTable
    encoder: CategoryEncoder
    embedded: Mapping[str, tuple[Projection, np.ndarray]] = field(default_factory=dict)  # what text models gave

    @classmethod
    def read(cls, source: Source, role: str, data: DataSummary, encoder: CategoryEncoder, as_features: bool) -> Self:
        """Read the table of a fit, which must match some of its IDs."""
        table = read_side_table(source, role, data, encoder.categories)
        if (encoder.transform(table.ids) == UNKNOWN).all():
            raise DataError(
                f"No ID in the {role}s table (such as {table.ids[:3].tolist()}) is among the {role}s in the data "
                f"(such as {encoder.categories[:3].tolist()}). Put the {role} ID in its first column, or call its "
                f"column '{role}_id'."
            )
        return cls.from_table(table, role, encoder, as_features)

    @classmethod
    def from_table(cls, table: SideTable, role: str, encoder: CategoryEncoder, as_features: bool) -> Self:
        """A table that is not taken `as_features` adds no IDs."""
        if len(table.ids):
            has_features = ~table.table.cells.drop(columns=table.id_column).apply(is_blank).all(axis=1).to_numpy(bool)
            if not has_features.any():
                raise DataError(f"{table.table.origin} holds nothing but IDs. Add columns that describe the {role}s.")
            if as_features:
                encoder = extend_encoder(encoder, table.ids[has_features], role, f"The {role}s table")
        return cls(table, encoder)

    def with_text_models(self, models: TextModels, dim: int | None) -> Self:
        """Each of their columns also gives one of vectors, which are at most `dim` wide."""
        embedded = {}
        for name, model in models.items():
            if name not in self.frame or measure_of(self.frame[name]):
                found = [label for label, column in self.frame.items() if not measure_of(column)]
                raise SettingError(f"There is a text model for {name!r}, but the items' columns of text are {found}.")
            if embedding_name(name) in self.frame:
                raise DataError(f"The items already have a column {embedding_name(name)!r}. Rename it.")
            with in_column(name):
                texts = storable_cells(self.frame[[name]], "text")
                encoder, vectors = TextEncoder.fit(model, texts, min(dim or MAX_COMPONENTS, MAX_COMPONENTS))
            embedded[name] = encoder.projection, vectors
        return replace(self, embedded=embedded)

    @cached_property
    def matches(self) -> tuple[np.ndarray, np.ndarray]:
        """The table's lines that have an encoder row, and those rows. They go by row, so the table's order is moot."""
        rows = self.encoder.transform(self.table.ids)
        lines = np.argsort(rows)[(rows == UNKNOWN).sum() :]
        return lines, rows[lines]

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The features of those lines."""
        embeddings = {embedding_name(name): list(vectors) for name, (_, vectors) in self.embedded.items()}
        return self.table.features().iloc[self.matches[0]].assign(**embeddings)

    @cached_property
    def columns(self) -> list[ColumnBags]:
        """Each way to read each column, with one bag for each encoder row."""
        rows, columns = torch.from_numpy(self.matches[1]), []
        for column in column_bags(self.frame):
            bags = Bags.from_pairs(
                rows[column.bags.owners], column.bags.indices, len(self.encoder), column.bags.weights
            )
            columns.append(replace(column, bags=bags))
        return columns


@dataclass(frozen=True)
class FeatureBags:
    """What scorers get: the columns that passed screening, as one bag a row. If none did, all serve cold rows alone."""

    bags: Bags
    width: int
    sparse: Bags  # without the vectors, of which every row has every index
    scales: list[float]  # by column; 0 if it did not pass

    @classmethod
    def screen(cls, side: SideFeatures, events: Bags, width: int, seed: int) -> Self:
        """`events` has a bag for each warm row: an item's users, or a user's items, of whom there are `width`."""
        matrix, _ = degree_normalize(events, width, 0.3, 0.3)
        _, vectors = randomized_svd(matrix.transpose(width), matrix, SVD_RANK, seed)
        targets = torch.cat([normalize(vectors), 0.2 * events.lengths[:, None].log()], 1)  # tastes, and popularity
        scales = column_scales(side.columns, targets, events.lengths, seed)
        return cls.from_columns(side.columns, scales, len(side.encoder), events.offsets.device)

    @classmethod
    def from_columns(
        cls, columns: Sequence[ColumnBags], scales: list[float], row_count: int, device: torch.device
    ) -> Self:
        passed = [column.scaled(scale) for column, scale in zip(columns, scales, strict=True) if scale]
        vectors_last = sorted(passed or columns, key=lambda column: column.kind == "vector")
        bags, width = concat_columns(vectors_last, row_count)
        sparse_width = sum(column.width for column in vectors_last if column.kind != "vector")
        return cls(bags.to(device), width, bags.where(bags.indices < sparse_width).to(device), scales)

    @property
    def informative(self) -> bool:
        return any(self.scales)


@dataclass(frozen=True)
class StoredFeatures:
    """What a model keeps of a table: the cells of the columns in use, so that an update can add to them."""

    listed: np.ndarray  # by row, whether a table has had it
    scales: dict[str, float] | None = None  # of every column that was screened, by label; None for names alone
    columns: Sequence[StoredColumn] = ()
    projections: Mapping[str, Projection] = field(default_factory=dict)  # by column whose text model is in use

    @classmethod
    def from_table(cls, side: SideFeatures, scales: Sequence[float] | None) -> Self:
        rows, count = side.matches[1], len(side.encoder)
        listed = np.isin(np.arange(count), rows)
        if scales is None:
            return cls(listed)
        by_label, in_use = {}, defaultdict[str, dict[str, float]](dict)
        for column, scale in zip(side.columns, scales, strict=True):
            by_label[column.label] = scale
            if scale or not any(scales):
                in_use[column.column][column.kind] = scale
        projections = {name: each for name, (each, _) in side.embedded.items() if embedding_name(name) in in_use}
        for name in projections:
            in_use.setdefault(name, {})  # its texts show which rows of a later table need the model
        columns = [StoredColumn.of(side.frame, name, kinds, rows, count) for name, kinds in in_use.items()]
        return cls(listed, by_label, columns, projections)

    def pad(self, count: int) -> Self:
        """Add blank rows, up to `count`."""
        listed = np.pad(self.listed, (0, count - len(self.listed)))
        return replace(self, listed=listed, columns=[column.padded(count) for column in self.columns])

    def merge(self, side: SideFeatures, text_models: TextModels) -> Self:
        """Take a later table's cells in place of the stored ones. There must be a row for each of its IDs already."""
        lines, rows = side.matches
        if not len(rows):
            return self
        before = {column.name: column for column in self.columns}
        columns, embeddings = dict(before), set(map(embedding_name, self.projections))
        for column in self.columns:
            if column.name in embeddings:
                continue
            frame = side.table.columns(column.sources, as_text=column.measure == "text")
            if frame is None and not self.listed[rows].all():
                warn(
                    f"{side.table.table.origin} lacks the column {column.name!r}, which the model uses. Known IDs "
                    "keep what they had there, and new ones are left blank."
                )
            if frame is not None:
                columns[column.name] = column.with_rows(frame.iloc[lines], rows)
        for name, projection in self.projections.items():
            changed = np.flatnonzero(columns[name].cells != before[name].cells)
            with in_column(name):
                vectors = TextEncoder(text_models[name], projection).transform(columns[name].cells[changed])
            columns[embedding_name(name)] = before[embedding_name(name)].with_cells(vectors, changed, len(self.listed))
        listed = self.listed | np.isin(np.arange(len(self.listed)), rows)
        return replace(self, listed=listed, columns=list(columns.values()))

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, listed=self.listed[rows], columns=[column.take(rows) for column in self.columns])

    def bags(self, device: torch.device) -> FeatureBags | None:
        if self.scales is None:
            return None
        readings = [reading for column in self.columns for reading in column.readings()]
        columns, scales = [column for column, _ in readings], [scale for _, scale in readings]
        return FeatureBags.from_columns(columns, scales, len(self.listed), device)

    def summary(self, warm: np.ndarray) -> dict[str, Any]:
        """`warm` is a mask of the rows that have events."""
        in_data, matched = int(warm.sum()), int((self.listed & warm).sum())
        cold = 0 if self.scales is None else int((self.listed & ~warm).sum())
        share = matched / max(1, in_data)
        return {"in_data": in_data, "matched": matched, "matched_share": share, "cold": cold, "columns": self.scales}

    def state(self) -> State:
        # Labels are the user's own text, so they are values in the file and never keys.
        scales = None if self.scales is None else list(self.scales.items())
        columns = {str(number): vars(column) for number, column in enumerate(self.columns)}
        projections = {
            str(at): {"name": name, **each.state()} for at, (name, each) in enumerate(self.projections.items())
        }
        return {"listed": self.listed, "verdicts": scales, "columns": columns, "projections": projections}

    @classmethod
    def from_state(cls, state: State) -> Self:
        scales = None if state["verdicts"] is None else dict(state["verdicts"])
        columns = [StoredColumn(**column) for column in state["columns"].values()]
        projections = {
            each["name"]: Projection(each["centre"], each["axes"]) for each in state.get("projections", {}).values()
        }
        return cls(state["listed"], scales, columns, projections)


def embedding_name(column: str) -> str:
    """Of the column of vectors that a text model gives."""
    return f"{column}_embedding"


def merge_names(encoder: CategoryEncoder, *sources: pd.Series | None) -> pd.Index | None:
    """The name of each encoder row, or "". Each source is indexed by ID, and a later one's names stand."""
    given = [names[names != ""] for names in sources if names is not None]
    if not given:
        return None
    by_row = np.full(len(encoder), "", object)
    for names in given:
        by_row[encoder.transform(names.index)] = names.to_numpy()
    by_row[:RESERVED] = ""
    return pd.Index(by_row, dtype=str)


def describe_tables(tables: Mapping[str, Any]) -> Iterator[str]:
    """The lines of a printed summary, from each role's `StoredFeatures.summary`."""
    for role, table in tables.items():
        cold = f", and {format_count(table['cold'], 'cold one')}" if table["cold"] else ""
        yield (
            f"Table of {role}: it has {table['matched']:,} of the {table['in_data']:,} {role} in the data "
            f"({table['matched_share']:.1%}){cold}"
        )
        if table["columns"] is None:
            yield "  It gives names, rules and columns, but no features: those are for auto, two-tower and sequence"
            continue
        used = [label for label, scale in table["columns"].items() if scale]
        unused = [label for label in table["columns"] if label not in used]
        if used:
            yield f"  Features: {', '.join(used)}"
        if unused:
            yield f"  No better than chance: {', '.join(unused)}"
        if not table["columns"]:
            yield f"  No two {role} have a feature in common, so it says nothing of them"


def extend_encoder(encoder: CategoryEncoder, values: pd.Index | pd.Series, role: str, origin: str) -> CategoryEncoder:
    """A copy of the encoder, with rows for the new IDs among `values`."""
    known = encoder.categories
    encoder = copy.copy(encoder).extend(values)
    if len(known) and ids.is_integer(known) and not ids.is_integer(encoder.categories):
        new = encoder.categories[len(known) :]
        text = next(name for name in new if not ids.is_integer(ids.as_integers_if_plain(pd.Index([name]))))
        warn(f"{origin} has the ID {text!r}, so all {role} IDs are now text.")
    return encoder


def column_scales(columns: Sequence[ColumnBags], targets: Tensor, counts: Tensor, seed: int) -> list[float]:
    """For each column, the scale at which it best predicts the `targets` of rows that are held out whole.

    It is 0 if that is no better than luck. Only rows that have `counts` of events are used.
    """
    rows = counts.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:MAX_ROWS]]
    centred = targets[rows] - targets[rows].mean(0)
    return [_best_scale(column.bags.to(rows.device).take(rows), column.width, centred) for column in columns]


def _best_scale(bags: Bags, width: int, targets: Tensor) -> float:
    # To scale a column is to change its penalty, so all the scales are tried in one solve.
    penalties = (RIDGE_PENALTY / torch.tensor(SCALES) ** 2).repeat_interleave(targets.shape[1]).to(targets.device)
    wanted = targets.repeat(1, len(SCALES))
    folds = torch.arange(len(bags), device=targets.device) % FOLDS
    predicted = torch.zeros_like(wanted)
    for fold in range(FOLDS):
        table = Ridge(bags.where(folds[bags.owners] != fold), width).solve(wanted, penalties, RIDGE_STEPS)
        predicted += bag_sums(table, bags.where(folds[bags.owners] == fold))
    by_target = (wanted.square() - (wanted - predicted).square()).unflatten(1, (len(SCALES), -1))
    gains = by_target.sum(2)
    # A column that predicts one minor target would be lost in the noise of the others.
    passes = _any_significant(gains, STANDARD_ERRORS) or _any_significant(by_target, STANDARD_ERRORS_OF_ONE)
    return SCALES[int(gains.sum(0).argmax())] if passes else 0.0


def _any_significant(gains: Tensor, standard_errors: float) -> bool:
    return bool((gains.sum(0) > standard_errors * (gains - gains.mean(0)).norm(dim=0)).any())
