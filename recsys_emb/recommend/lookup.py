"""The IDs in a call's arguments: refusing what only looks like IDs, and finding the table rows of the rest."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.errors import DataError, SettingError, UnknownIdError
from recsys_emb.io.column_names import usual_roles
from recsys_emb.recommend.dataset import Dataset, EntityTable

FEW_IDS = 100  # up to this many are looked up one by one, which is faster


@dataclass(frozen=True)
class IdLookup:
    """The IDs that a request is about, once each and in the order asked, with their table rows."""

    labels: pd.Index  # known IDs in their fitted form, unknown ones as given
    rows: np.ndarray

    @classmethod
    def all_known(cls, encoder: CategoryEncoder) -> Self:
        return cls(encoder.categories, np.arange(RESERVED, len(encoder)))

    @classmethod
    def find(cls, values: ids.Ids, encoder: CategoryEncoder, argument: str) -> Self:
        few: list[Any] = values if isinstance(values, list) else [values]
        if 0 < len(few) <= FEW_IDS and all(type(value) in (str, int, np.int64) for value in few):
            rows = np.array(list(dict.fromkeys(map(encoder.row, few))))  # the usual request, so it is quick
            if UNKNOWN not in rows:
                return cls(encoder.categories.take(rows - RESERVED), rows)
        column = as_id_column(values, argument)
        codes, distinct = ids.factorize(column)
        if (codes < 0).any():
            raise DataError(f"The ID at position {codes.argmin()} is missing. Leave it out.")
        # Text could have had its zeros, so the user "7" may be someone else than "007". A number could not.
        rows = find_rows(distinct, encoder) if ids.is_integer(distinct) else encoder.transform(distinct)
        known = rows != UNKNOWN
        if known.all():
            rows = pd.unique(rows)
            return cls(encoder.categories.take(rows - RESERVED), rows)
        labels = column.to_numpy(object)[np.unique(codes, return_index=True)[1]]
        labels[known] = encoder.inverse_transform(rows[known])
        is_first = ~(known & pd.Index(rows).duplicated())
        has_one_type = pd.api.types.infer_dtype(labels) in ("integer", "string")
        return cls(pd.Index(labels[is_first].tolist(), dtype=None if has_one_type else object), rows[is_first])

    def require_known(self, role: str) -> Self:
        if (self.rows == UNKNOWN).any():
            raise UnknownIdError(describe_unknown(role, self.labels[self.rows == UNKNOWN].tolist()))
        return self


def describe_unknown(role: str, unknown: Sequence[object]) -> str:
    more = f" and {len(unknown) - 3:,} more" if len(unknown) > 3 else ""
    return (
        f"Unknown {role} {', '.join(map(repr, unknown[:3]))}{more}: not in the data that the model was fitted on. "
        "IDs are matched as text, so check the spelling and any leading zeros."
    )


def as_id_column(values: Any, argument: str) -> pd.Series:
    """One ID or many as a Series. Anything else would pass for IDs that nobody has, and so do nothing."""
    if isinstance(values, Mapping) or callable(values):
        raise SettingError(f"{argument} takes IDs, not a {type(values).__name__}. Pass a list of those that you mean.")
    column = ids.as_column(values.to_flat_index() if isinstance(values, pd.MultiIndex) else values)
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        raise SettingError(f"{argument} takes IDs, not True and False. Select them by that mask, as in ids[mask].")
    if kind.startswith("mixed") or kind == "unknown-array":
        for value in column:
            if isinstance(value, tuple | Mapping | os.PathLike | bool):
                raise SettingError(
                    f"{argument} takes IDs, and {value!r:.80} is none. Pass pairs as a table, and a file as a Path."
                )
    return column


def find_rows(values: Any, encoder: CategoryEncoder) -> np.ndarray:
    """The table row of each ID. One that is unknown is looked for with leading zeros, which numbers and sheets lose."""
    codes, distinct = ids.factorize(values)
    rows = np.append(encoder.transform(distinct), UNKNOWN)  # the last is for the code -1 of a missing value
    unknown = np.flatnonzero(rows[:-1] == UNKNOWN)
    if len(unknown) and not ids.is_integer(encoder.categories):
        spellings = ids.normalize(distinct[unknown]).astype(str)
        is_bare = np.asarray(spellings.str.fullmatch("0|[1-9][0-9]*"), bool)
        if is_bare.any():
            padded = ids.match_zeros(spellings[is_bare], encoder.categories, "The request")
            rows[unknown[is_bare]] = encoder.transform(padded)
    return rows[codes]


def match_ids(values: pd.Series, encoder: CategoryEncoder) -> pd.Series:
    """The IDs, with the known ones spelled as the encoder has them."""
    rows, matched = find_rows(values, encoder), values.to_numpy(object, copy=True)
    matched[rows != UNKNOWN] = encoder.inverse_transform(rows[rows != UNKNOWN])
    return pd.Series(matched, dtype=object)


def find_items(values: Any, items: EntityTable, argument: str) -> np.ndarray:
    """The rows of the items in a filter or a basket. A list may hold unknown IDs, but not what is plainly no ID."""
    column = as_id_column(values, argument)
    rows = find_rows(column, items.encoder)
    if not len(rows) or (rows != UNKNOWN).any():
        return rows
    first = column.iloc[0]
    # Only for a lone `str`: the server passes lists, and must not tell which files exist.
    if isinstance(values, str) and os.path.isfile(first):  # noqa: PTH113  # `Path.is_file` raises for a long name
        raise SettingError(f"{argument}={first!r} is taken as an item's ID. To read that file, pass Path({first!r}).")
    if isinstance(values, str):
        raise SettingError(
            f"{argument} takes item IDs, and {values!r:.100} is not one that the model knows. Text is not read as a "
            "file, a condition or a search. Pass a list of IDs or, for a filter's file, a pathlib.Path."
        )
    if isinstance(first, str) and first and items.names is not None and first in items.names:
        raise SettingError(f"{argument} takes item IDs, and {first!r:.100} is a name. catalogue() has the ID of each.")
    return rows


def holds_values_by_item(values: Any, dataset: Dataset) -> bool:
    """Whether this is a Series of numbers, such as ratings, whose index has the items. Otherwise it holds IDs."""
    if not isinstance(values, pd.Series) or values.dtype.kind not in "iuf" or values.empty:
        return False
    items, index, roles = dataset.tables["item"].encoder, values.index, usual_roles([str(values.name)])
    item_names = (dataset.summary.columns["item"], "similar_id")
    if "item" in roles or values.name in item_names or index.nlevels > 1:
        return False
    if "item" in usual_roles([str(index.name)]) or index.name in item_names:
        return True
    is_known = (items.transform(index) != UNKNOWN) & (not index.equals(pd.RangeIndex(len(index))))
    if is_known.any() and not ids.is_integer(index):
        return True
    # What is left has integers for its index. They may be items, or the row numbers of a filtered table.
    if roles & {"rating", "weight"}:
        if is_known.all():
            return True
        raise SettingError(f"This Series holds {values.name!r:.40}, but has no items for its index. Set them as that.")
    ratings = dataset.events.ratings
    is_on_scale = ratings is not None and values.between(np.nanmin(ratings), np.nanmax(ratings)).all()
    return bool(values.name is None and is_known.any() and (is_on_scale or (items.transform(values) == UNKNOWN).all()))
