"""The IDs in a call's arguments: refusing what only looks like IDs, and finding the table rows of the rest."""

import os
import re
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
MIN_MASK = 5  # so many zeros and ones are a mask
FILE_NAME = re.compile(r"(?i).*\.(csv|tsv|txt|dat|xlsx?|parquet|jsonl?|gz|zip)")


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
        if (rows := _find_few_known(values if isinstance(values, list) else [values], encoder)) is not None:
            rows = np.array(list(dict.fromkeys(rows)))
            return cls(encoder.categories.take(rows - RESERVED), rows)
        column = as_id_column(values, argument)
        codes, distinct = ids.factorize(column)
        if (codes < 0).any():
            raise DataError(f"The ID at position {codes.argmin()} is missing. Leave it out.")
        rows = _find_exactly(distinct, encoder)
        known = rows != UNKNOWN
        if known.all():
            rows = pd.unique(rows)
            return cls(encoder.categories.take(rows - RESERVED), rows)
        is_first = ~(known & pd.Index(rows).duplicated())
        given = column.iloc[np.unique(codes, return_index=True)[1]]
        return cls(label_ids(given[is_first], rows[is_first], encoder), rows[is_first])

    def require_known(self, role: str) -> Self:
        if (self.rows == UNKNOWN).any():
            raise UnknownIdError(describe_unknown(role, self.labels[self.rows == UNKNOWN].tolist()))
        return self


def _find_few_known(values: Any, encoder: CategoryEncoder) -> np.ndarray | None:
    """The rows of a short list of known IDs, as most requests have, with none of pandas's fixed costs. Else None."""
    if not isinstance(values, list) or not 0 < len(values) <= FEW_IDS:
        return None
    rows = []
    for value in values:
        if type(value) not in (str, int, np.int64) or (row := encoder.row(value)) == UNKNOWN:
            return None
        rows.append(row)
    return np.array(rows)


def label_ids(given: pd.Series | pd.Index, rows: np.ndarray, encoder: CategoryEncoder) -> pd.Index:
    """For a result: the known IDs in their fitted form, and the unknown ones as given."""
    known = rows != UNKNOWN
    if known.all():
        return encoder.categories.take(rows - RESERVED)
    labels = given.to_numpy(object, copy=True)
    labels[known] = encoder.inverse_transform(rows[known])
    has_one_type = pd.api.types.infer_dtype(labels) in ("integer", "string")
    return pd.Index(labels.tolist(), dtype=None if has_one_type else object)


def describe_unknown(role: str, unknown: Sequence[object]) -> str:
    more = f" and {len(unknown) - 3:,} more" if len(unknown) > 3 else ""
    return (
        f"Unknown {role} {', '.join(map(repr, unknown[:3]))}{more}: not in the data that the model was fitted on. "
        "IDs are matched as text, so check the spelling and any leading zeros."
    )


def describe_unknown_items(unknown: Sequence[object], dataset: Dataset) -> str:
    table = dataset.item_table
    if table is None or table.among(pd.Index(list(dict.fromkeys(map(str, unknown))))).frame.empty:
        return describe_unknown("item", unknown)
    return (
        f"Unknown item {', '.join(map(repr, unknown[:3]))}: the items' table is not enough for this model, which knows "
        "only items that have rows. To go by features, fit auto, two-tower or sequence with the table."
    )


def as_id_column(values: Any, argument: str) -> pd.Series:
    """One ID or many as a Series. Anything else would pass for IDs that nobody has, and so do nothing."""
    if isinstance(values, Mapping) or callable(values):
        raise SettingError(f"{argument} takes IDs, not a {type(values).__name__}. Pass a list of those that you mean.")
    if len(getattr(values, "shape", ())) == 2 or hasattr(type(values), "collect"):
        if getattr(values, "shape", (0, 0))[1] != 1:
            raise DataError(f"Expected one column of IDs for {argument}, not a whole {type(values).__name__}.")
        values = np.asarray(values)[:, 0]
    column = ids.as_column(values.to_flat_index() if isinstance(values, pd.MultiIndex) else values)
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        raise SettingError(f"{argument} takes IDs, not True and False. Select them by that mask, as in ids[mask].")
    if kind.startswith("mixed") or kind == "unknown-array":
        for value in column:
            if isinstance(value, tuple | Mapping | os.PathLike | bool):
                raise SettingError(
                    f"{argument} takes IDs, and {value!r:.80} is none. Where pairs are taken, pass them as a table."
                )
    return column


def find_rows(values: Any, encoder: CategoryEncoder) -> np.ndarray:
    """The table row of each ID. An unknown one may have been typed at full width, or have lost its leading zeros."""
    codes, distinct = ids.factorize(values)
    rows = np.append(encoder.transform(distinct), UNKNOWN)  # the last is for the code -1 of a missing value
    unknown = np.flatnonzero(rows[:-1] == UNKNOWN)
    if len(unknown) and not (ids.is_integer(distinct) and ids.is_integer(encoder.categories)):
        spellings = ids.normalize(distinct[unknown].astype(str).str.normalize("NFKC"))
        rows[unknown] = encoder.transform(spellings)
        is_bare = np.asarray(spellings.str.fullmatch("0|[1-9][0-9]*"), bool) & (rows[unknown] == UNKNOWN)
        if is_bare.any():
            padded = ids.match_zeros(spellings[is_bare], encoder.categories, "The request")
            rows[unknown[is_bare]] = encoder.transform(padded)
    return rows[codes]


def find_users(users: Sequence[Any], encoder: CategoryEncoder) -> np.ndarray:
    """The table row of each basket's user, who may be None."""
    if all(user is None for user in users):
        return np.full(len(users), UNKNOWN)
    if (known := _find_few_known(users, encoder)) is not None:
        return known
    if any(map(pd.api.types.is_list_like, users)):
        raise SettingError("A basket has one user. For many baskets, use recommend_for_each.")
    column, rows = as_id_column(list(users), "user"), np.empty(len(users), np.int64)
    is_text = np.array([isinstance(user, str) for user in users])
    for kind in (is_text, ~is_text):  # so that one basket's user does not depend on how another's is written
        rows[kind] = _find_exactly(column[kind], encoder)
    return rows


def _find_exactly(values: pd.Series | pd.Index, encoder: CategoryEncoder) -> np.ndarray:
    # Text could have had its zeros, so the user "7" may be someone else than "007". A number could not.
    return find_rows(values, encoder) if ids.is_integer(ids.factorize(values)[1]) else encoder.transform(values)


def match_ids(values: pd.Series, encoder: CategoryEncoder) -> pd.Series:
    """The IDs, with the known ones spelled as the encoder has them."""
    rows, matched = find_rows(values, encoder), values.to_numpy(object, copy=True)
    matched[rows != UNKNOWN] = encoder.inverse_transform(rows[rows != UNKNOWN])
    return pd.Series(matched, dtype=object)


def find_items(values: Any, items: EntityTable, argument: str) -> np.ndarray:
    """The rows of the items in a filter or a basket. A list may hold unknown IDs, but not what is plainly no ID."""
    if (known := _find_few_known(values, items.encoder)) is not None:
        return known
    column = as_id_column(values, argument)
    rows = find_rows(column, items.encoder)
    if not len(rows) or (rows != UNKNOWN).any():
        return rows
    first = column.iloc[0]
    refuse_file_name(values if isinstance(values, str) else first, argument, is_alone=isinstance(values, str))
    if isinstance(values, str):
        raise SettingError(
            f"{argument} takes item IDs, and {values!r:.100} is not one that the model knows. Text is not read as a "
            "condition or a search. Pass a list of IDs."
        )
    if isinstance(first, str) and first and items.names is not None and first in items.names:
        raise SettingError(f"{argument} takes item IDs, and {first!r:.100} is a name. catalogue() has the ID of each.")
    return rows


def find_excluded(values: Any, items: EntityTable, argument: str) -> np.ndarray:
    """The same, and more: the log may be what lost its zeros, and a banned item must not be offered for that."""
    values = list(values) if pd.api.types.is_iterator(values) else values
    rows = find_items(values, items, argument)
    if (rows != UNKNOWN).all():
        return rows
    unknown = ids.factorize(ids.as_column(values)[rows == UNKNOWN])[1]
    return np.append(rows, items.encoder.transform(ids.without_zeros(unknown.astype(str))))


def refuse_file_name(unknown: object, argument: str, is_alone: bool) -> None:
    """Refuse an unknown ID that names a file. Only one that `is_alone` is looked for: the server passes lists."""
    # `Path.is_file` would raise for an ID that is too long to be a name.
    if isinstance(unknown, str) and (FILE_NAME.fullmatch(unknown) or (is_alone and os.path.isfile(unknown))):  # noqa: PTH113
        remedy = {"items": "Pass a list of them", "users": f"To read it, pass Path({unknown!r}) (--users)"}
        raise SettingError(
            f"{argument}={unknown!r} is taken as an ID, and not as a file. "
            f"{remedy.get(argument, f'To read it, pass Path({unknown!r})')}."
        )


def refuse_slips_in_users(users: pd.Series, encoder: CategoryEncoder, argument: str) -> None:
    """A file's name, or IDs that are joined by commas, must not pass for someone who never bought anything."""
    for user in users[encoder.transform(users) == UNKNOWN]:
        refuse_file_name(user, argument, is_alone=len(users) == 1 and argument == "users")
        if "," in str(user) and (encoder.transform(user.split(",")) != UNKNOWN).any():
            raise SettingError(f"{user!r:.100} looks like several users. Give each apart.")


def check_not_by_id(values: Any, role: str, dataset: Dataset, argument: str) -> None:
    """Refuse a Series such as `value_counts()` gives, whose numbers would be taken for IDs."""
    if holds_values_by_id(values, role, dataset):
        raise SettingError(f"{argument} takes {role} IDs, and this Series has them as its index. Pass its .index.")


def check_is_selection(values: Any, role: str, dataset: Dataset, argument: str) -> None:
    """Where each ID is wanted once, refuse a Series of values by ID, and a mask of zeros and ones."""
    check_not_by_id(values, role, dataset, argument)
    if isinstance(values, pd.Series | np.ndarray | list) and len(values) >= MIN_MASK:
        column = as_id_column(values, argument)
        if column.isin([0, 1]).all() and column.nunique() == 2 < len(dataset.known_ids[role]):
            raise SettingError(f"{argument} takes IDs, not a mask of 0 and 1. Select them, as in ids[mask == 1].")


def holds_values_by_id(values: Any, role: str, dataset: Dataset) -> bool:
    """Whether this is a Series of numbers, such as ratings, whose index has the IDs. Otherwise it holds them."""
    if not isinstance(values, pd.Series) or values.dtype.kind not in "iuf" or values.empty:
        return False
    encoder, index, roles = dataset.tables[role].encoder, values.index, usual_roles([str(values.name)])
    id_names = (dataset.summary.columns.get(role, f"{role}_id"), "similar_id")
    if role in roles or values.name in id_names or index.nlevels > 1:
        return False
    if role in usual_roles([str(index.name)]) or index.name in id_names:
        return True
    is_known = (encoder.transform(index) != UNKNOWN) & (not index.equals(pd.RangeIndex(len(index))))
    if is_known.any() and not ids.is_integer(index):
        return True
    # What is left has integers for its index. They may be IDs, or the row numbers of a filtered table.
    if roles & {"rating", "weight"}:
        if is_known.all():
            return True
        raise SettingError(
            f"This Series holds {values.name!r:.40}, but has no {role}s for its index. Set them as that."
        )
    if values.name is not None or not is_known.any():
        return False
    ratings = dataset.events.ratings if role == "item" else None
    is_on_scale = ratings is not None and values.between(np.nanmin(ratings), np.nanmax(ratings)).all()
    return bool(is_on_scale or (encoder.transform(values) == UNKNOWN).all())
