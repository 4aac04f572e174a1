"""From a dataset to one without some users, or without some of their items."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb import checks, ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.errors import DataError, UnknownIdError
from recsys_emb.events.log import EventLog, pair_keys
from recsys_emb.io.id_lists import read_ids_or_pairs
from recsys_emb.io.paths import as_path
from recsys_emb.io.sources import is_table
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.lookup import (
    as_id_column,
    check_is_selection,
    describe_unknown,
    match_ids,
    refuse_slips_in_users,
)


class Erasure(NamedTuple):
    """What is left, and which rows of the earlier dataset those are."""

    dataset: Dataset
    kept_events: np.ndarray
    kept: dict[str, np.ndarray]  # by role, a mask of its table's rows

    @property
    def is_empty(self) -> bool:
        return all(mask.all() for mask in (self.kept_events, *self.kept.values()))


def erase(dataset: Dataset, erased: pd.DataFrame, unknown: str, keeps_unused: bool = False) -> Erasure:
    """Remove the users or pairs of a request and, unless `keeps_unused`, whatever no event or side table has left."""
    checks.one_of("unknown", unknown, ("raise", "ignore"))
    events = dataset.events
    user_rows = dataset.tables["user"].encoder.transform(erased["user_id"])
    has_pairs = "item_id" in erased
    if has_pairs:
        keys = pair_keys(user_rows, dataset.tables["item"].encoder.transform(erased["item_id"]))
        event_keys = events.pairs
        is_known = np.isin(keys, event_keys) & (user_rows != UNKNOWN)  # which anonymous rows have
    else:
        keys, event_keys, is_known = user_rows, events.users, user_rows != UNKNOWN
    is_forgotten = dataset.forgotten.find_users(erased["user_id"]) >= 0
    if has_pairs:
        is_forgotten |= dataset.forgotten.find_pairs(erased["user_id"], erased["item_id"]) >= 0
    if unknown == "raise" and not (is_known | is_forgotten).all():
        raise _unknown_error(erased[~is_known & ~is_forgotten])

    kept_events = ~np.isin(event_keys, keys[is_known])
    left = replace(dataset, events=events.where(kept_events))
    kept = {role: _rows_in_use(left, role) | keeps_unused for role in ids.ID_ROLES}
    if not has_pairs:
        kept["user"][user_rows[is_known]] = False
    is_new = is_known | ~is_forgotten
    cutoff = 0 if events.times is None else int(events.times.max(initial=np.iinfo(np.int64).min)) + 1
    sizes = _smallest_files(events, event_keys, kept_events).reindex(keys[is_new], fill_value=1).to_numpy()
    counter = "forgotten_pairs" if has_pairs else "forgotten_users"
    changes: Any = {counter: getattr(dataset.stats, counter) + len(np.unique(keys[is_known]))}
    if last := dataset.stats.last_update:
        changes["last_update"] = last | {"ranges": {}}
    left = replace(
        left,
        events=left.events.renumber(kept["user"], kept["item"]),
        tables={role: table.take(kept[role]) for role, table in dataset.tables.items()},
        summary=replace(dataset.summary, ranges={}),  # the first or the last time in a summary may be theirs
        stats=replace(dataset.stats, **changes),
        forgotten=dataset.forgotten.add(erased[is_new], cutoff, sizes),
    )
    return Erasure(left, kept_events, kept)


def read_request(dataset: Dataset, users: Any) -> pd.DataFrame:
    """The column `user_id` and, for pairs, `item_id`. Known IDs are spelled as the model has them."""
    if is_table(users):
        source, users = users, read_ids_or_pairs(users, "user", dataset.summary.columns, dataset.known_ids)
        if isinstance(source, os.PathLike) and not len(users) and not as_path(source).stat().st_size:
            raise DataError(f"Nothing was forgotten: {source} is empty, as a failed export leaves it.")
    else:
        check_is_selection(users, "user", dataset, "users")
    erased = users if isinstance(users, pd.DataFrame) else pd.DataFrame({"user_id": as_id_column(users, "users")})
    for name, column in erased.items():
        if column.isna().any():
            raise DataError(
                f"The {name} at position {column.isna().argmax()} is missing. Mend it, or leave the row out."
            )
    encoders = {f"{role}_id": table.encoder for role, table in dataset.tables.items()}
    erased = pd.DataFrame({name: match_ids(column, encoders[name]) for name, column in erased.items()})
    refuse_slips_in_users(erased["user_id"], encoders["user_id"], "users")  # even under `unknown="ignore"`
    return erased


def _unknown_error(unknown: pd.DataFrame) -> UnknownIdError:
    unknown = unknown.drop_duplicates()
    if "item_id" in unknown:
        problem = describe_unknown("pair", list(zip(unknown["user_id"], unknown["item_id"], strict=True)))
    else:
        problem = describe_unknown("user", unknown["user_id"].tolist())
    return UnknownIdError(
        f"Nothing was forgotten. {problem} To pass over any that the model lacks, pass unknown='ignore' "
        "(--unknown ignore)."
    )


def _rows_in_use(dataset: Dataset, role: str) -> np.ndarray:
    """An item that only forgotten users had must go, or its neighbours would give back the rest of their history."""
    table, in_use = dataset.tables[role], dataset.has_events(role)
    if table.features is not None and table.has_features:
        in_use |= table.features.listed
    in_use[:RESERVED] = True
    return in_use


def _smallest_files(events: EventLog, keys: np.ndarray, kept: np.ndarray) -> pd.Series:
    """By forgotten user or pair, how many of their rows without times mark a file as an old one.

    An old file that also has others' rows is known by those. One with theirs alone is known only by its size.
    """
    batches = events.batches
    rows = pd.DataFrame({"key": keys, "batch": batches})[~kept]
    alone = rows[~rows["batch"].isin(np.unique(batches[kept]))].value_counts().droplevel("batch")
    return pd.concat([rows["key"].value_counts(), alone]).groupby(level=0).min()
