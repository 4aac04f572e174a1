"""From a dataset to one with later rows and side tables, less those that it has already or has forgotten."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.errors import SettingError, option
from recsys_emb.events.duplicates import find_sent_again
from recsys_emb.events.log import EventLog
from recsys_emb.features.vectors import TextModels
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.side_tables import read_side_table
from recsys_emb.io.sources import Source
from recsys_emb.io.summary import DataSummary, find_ranges
from recsys_emb.io.updates import FittedRows, read_update
from recsys_emb.recommend.dataset import Dataset, EntityTable
from recsys_emb.recommend.item_table import ItemTable
from recsys_emb.recommend.side_features import SideFeatures, StoredFeatures, extend_encoder, merge_names

# Reasons for dropping a row, as the summary gives them.
SENT_AGAIN, FORGOTTEN = "already in the model", "forgotten"


class Addition(NamedTuple):
    """A dataset after an update, and what that brought."""

    dataset: Dataset
    events: EventLog
    has_features: bool  # to learn from

    @property
    def is_empty(self) -> bool:
        return not len(self.events) and not self.has_features


def read_rows(
    dataset: Dataset, data: Source | Interactions | None, keywords: Mapping[str, Any], tables: Mapping[str, Source]
) -> Interactions | None:
    """Read the arguments of an `update`."""
    if data is None and not tables:
        raise SettingError(f"There is nothing to update with. Give new rows, {option('items')} or {option('users')}.")
    return read_update(data, keywords, FittedRows(dataset.schema, dataset.known_ids, dataset.events), bool(tables))


def add(
    dataset: Dataset,
    rows: Interactions | None,
    sources: Mapping[str, Source],
    text_models: TextModels,
    keeps_item_table: bool = False,
) -> Addition:
    """`sources` are the side tables of `item` and of `user`, where they are given."""
    encoders = {role: table.encoder for role, table in dataset.tables.items()}
    events, summary = dataset.events.where(np.zeros(len(dataset.events), bool)), DataSummary({}, 0, 0, {})
    if rows is not None:
        rows = _drop_unwanted(rows, dataset)
        for role in ID_ROLES:
            encoders[role] = extend_encoder(encoders[role], rows.frame[f"{role}_id"], role, "The update")
        events, summary = (
            _encode(rows.events, encoders, dataset),
            replace(rows.summary(), ranges=find_ranges(rows.frame)),
        )
        if events.times is None and dataset.events.times is not None:
            latest = dataset.events.times.max() if len(dataset.events) else 0
            events = replace(events, times=np.full(len(events), latest))
    sides, suppressed = {}, 0
    for role, source in sources.items():
        sides[role], count = read_side(source, role, encoders[role], dataset)
        encoders[role], suppressed = sides[role].encoder, suppressed + count
    tables = {role: _extend(dataset.tables[role], encoders[role], sides.get(role), text_models) for role in ID_ROLES}
    tables["item"] = replace(tables["item"], names=_merge_names(dataset, encoders["item"], rows, sides.get("item")))
    counts = {f"new_{role}s": len(tables[role]) - len(dataset.tables[role]) for role in ID_ROLES}
    stats = replace(
        dataset.stats,
        updates=dataset.stats.updates + 1,
        rows_added=dataset.stats.rows_added + len(events),
        last_update=summary.to_dict() | counts | {"forgotten_in_table": suppressed},
    )
    grown = replace(dataset, events=dataset.events.append(events), tables=tables, stats=stats)
    if not keeps_item_table or "item" not in sides:
        return Addition(grown, events, bool(sides))
    table = sides["item"].table
    grown = replace(grown, item_table=dataset.item_table.merge(table) if dataset.item_table else ItemTable.read(table))
    return Addition(grown, events, "user" in sides or _have_item_features_changed(dataset, grown))


def _have_item_features_changed(before: Dataset, after: Dataset) -> bool:
    """Whether there are new items, or features of text or vectors have changed. Stock and prices train nothing."""
    old, new = before.tables["item"], after.tables["item"]
    if len(old) != len(new) or old.features is None or new.features is None or after.item_table is None:
        return len(old) != len(new)
    columns = zip(old.features.columns, new.features.columns, strict=True)
    return any(not first.has_same_cells(second) and after.item_table.is_text(first.name) for first, second in columns)


def _encode(frame: pd.DataFrame, encoders: Mapping[str, CategoryEncoder], dataset: Dataset) -> EventLog:
    users, items = (encoders[role].transform(frame[f"{role}_id"]) for role in ID_ROLES)
    return EventLog.from_frame(frame, users, items, dataset.events.event_types)


def _drop_unwanted(rows: Interactions, dataset: Dataset) -> Interactions:
    """Drop the rows that were forgotten or are in the model already, and returns of what nobody bought."""
    frame, stored, forgotten = rows.events, dataset.events, dataset.forgotten
    encoders = {role: copy.copy(dataset.tables[role].encoder).extend(frame[f"{role}_id"]) for role in ID_ROLES}
    events = _encode(frame, encoders, dataset)
    is_copy, is_erased = find_sent_again(events, stored), np.zeros(len(events), bool)
    entries = forgotten.find_users(frame["user_id"]), forgotten.find_pairs(frame["user_id"], frame["item_id"])
    is_other = (entries[0] < 0) & (entries[1] < 0)
    if not is_other.all():
        others = events.where(is_other)
        is_copy[is_other] |= find_sent_again(others, stored)  # the forgotten rows among them may have hidden a run
        is_old_file = bool(is_copy.any() or (len(others) and np.isin(others.pairs, stored.pairs).all()))
        times = None if stored.times is None else events.times
        for found in entries:
            is_erased |= forgotten.is_earlier(found, times, is_old_file) & ~is_copy
    is_kept = ~is_copy & ~is_erased
    is_stray = events.where(is_kept).is_stray_return(stored)
    return rows.without(is_erased, FORGOTTEN).without(is_copy[~is_erased], SENT_AGAIN).without(is_stray, "")


def read_side(source: Source, role: str, encoder: CategoryEncoder, dataset: Dataset) -> tuple[SideFeatures, int]:
    """The table without the users who were forgotten and have not come back, and the number of those."""
    as_features = dataset.tables[role].has_features
    if role == "user" and not as_features:
        raise SettingError(f"The model was fitted without a users table. Fit it again, with {option('users')}.")
    table = read_side_table(source, role, dataset.summary, encoder.categories)
    is_erased = np.zeros(len(table.ids), bool)
    if role == "user":
        is_erased = (dataset.forgotten.find_users(table.ids) >= 0) & (encoder.transform(table.ids) == UNKNOWN)
    return SideFeatures.from_table(table.where(~is_erased), role, encoder, as_features), int(is_erased.sum())


def _extend(
    table: EntityTable, encoder: CategoryEncoder, side: SideFeatures | None, text_models: TextModels
) -> EntityTable:
    """Give the table the rows of this encoder, and the cells of a later side table."""
    features = table.features
    if side is not None:
        features = (features or StoredFeatures(np.zeros(0, bool))).pad(len(encoder)).merge(side, text_models)
    return EntityTable(encoder, None if features is None else features.pad(len(encoder)))


def _merge_names(
    dataset: Dataset, encoder: CategoryEncoder, rows: Interactions | None, side: SideFeatures | None
) -> pd.Index | None:
    """The log names only the items that have no name yet, in a model that has names."""
    items = dataset.tables["item"]
    stored = None if items.names is None else pd.Series(items.names[RESERVED:], items.encoder.categories)
    in_log = None if rows is None or stored is None else rows.item_names
    return merge_names(encoder, in_log, stored, None if side is None else side.table.names())
