"""The `items` and `users` tables of a fit, matched to the encoders and read as bags."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features.column_bags import ColumnBags, column_bags
from recsys_emb.io.cells import is_blank
from recsys_emb.io.id_lists import FittedColumns
from recsys_emb.io.side_tables import SideTable, read_side_table
from recsys_emb.io.table import Source
from recsys_emb.recommend.side_summary import table_facts


@dataclass(frozen=True)
class Side:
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
