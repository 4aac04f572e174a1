"""Baskets as histories: what people are doing now, on top of anything that the model has stored of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.errors import DataError, SettingError
from recsys_emb.events.event_types import EventTypes, Stage, type_name, usual_stage
from recsys_emb.events.log import EventLog
from recsys_emb.io.feedback import is_off_scale
from recsys_emb.io.updates import FittedRows, read_update
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.lookup import as_id_column, find_items, find_users, holds_values_by_id
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.model import Model

Basket: TypeAlias = ids.Ids | Mapping[Any, float] | pd.DataFrame
Events: TypeAlias = str | int | Iterable[str | int | None] | None  # one type for a whole basket, or one for each item
Baskets: TypeAlias = Iterable[Basket] | Mapping[Any, Basket]
_ARGUMENT, _USER_COLUMN = "items", "the user of the basket"


def split_baskets(baskets: Baskets) -> tuple[pd.Index, list[Any]]:
    """The baskets' keys, or else their positions; and the baskets."""
    if not pd.api.types.is_list_like(baskets) or isinstance(baskets, pd.DataFrame):
        raise DataError(
            f"Expected a list, dict or Series of baskets, not a {type(baskets).__name__}. From a table of rows, "
            "pass rows.groupby('order')['item'].agg(list)."
        )
    pairs = list(baskets.items() if isinstance(baskets, Mapping | pd.Series) else enumerate(baskets))
    for key, basket in pairs:
        if not pd.api.types.is_list_like(basket):
            raise DataError(f"The basket {key!r} is {basket!r:.60}, not a list of items. For one, use recommend_for.")
    return pd.Index([key for key, _ in pairs], tupleize_cols=False), [basket for _, basket in pairs]


def for_each_basket(argument: str, given: Any, keys: pd.Index) -> list[Any]:
    """One value for all baskets, a list in their order, or a dict or Series by their keys, as a list."""
    if not pd.api.types.is_list_like(given):
        return [given] * len(keys)
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and not keys.equals(pd.RangeIndex(len(keys)))):
        by_key = dict(given.items())
        if missing := [key for key in keys if key not in by_key]:
            raise DataError(f"{argument} has nothing for the basket {missing[0]!r:.60}. Give None where there is none.")
        return [by_key[key] for key in keys]
    values = list(given)
    if len(values) != len(keys):
        raise DataError(f"{argument} must have one entry for each of the {len(keys):,} baskets, not {len(values):,}.")
    return values


def basket_histories(model: Model, baskets: Sequence[Any], users: Sequence[Any], events: Sequence[Events]) -> Histories:
    """For each basket, its user's history as if its rows had been added. Unknown items and users are left out.

    Its `baskets` have the lists and mappings alone. A table holds rows of the past, as a history does.
    """
    if not baskets:
        return model.histories.span(0, 0)
    rows, is_table = _read_baskets(model, baskets, events)
    user_rows = find_users(users, model.users)
    if not len(rows) and model.has_stored_strengths:
        return model.histories.take(torch.from_numpy(user_rows).to(model.device))
    has_users = bool((user_rows != UNKNOWN).any())
    histories = build_histories(model.dataset.log.with_later_rows(user_rows, rows) if has_users else rows, model.scales)
    now = build_histories(rows.where(~is_table[rows.users]), model.scales) if has_users or is_table.any() else histories
    histories = replace(histories, baskets=now).to(model.device)
    if has_users and model.histories.features is not None:
        return replace(histories, features=model.histories.features.take(torch.from_numpy(user_rows).to(model.device)))
    return histories


def _read_baskets(model: Model, baskets: Sequence[Any], events: Sequence[Events]) -> tuple[EventLog, np.ndarray]:
    """A log with a user for each basket, and by basket whether it was a table."""
    stored = model.dataset.events
    lists, values, tables = [], {}, {}
    for position, basket in enumerate(baskets):
        if isinstance(basket, pd.DataFrame) and basket.shape[1] > 1:
            tables[position] = _read_table(model, basket, events[position])
            lists.append(tables[position]["item_id"].array)
        elif isinstance(basket, Mapping) or holds_values_by_id(basket, "item", model.dataset):
            lists.append(list(basket.keys()))
            values[position] = [value for _, value in basket.items()]
        else:
            lists.append(basket if isinstance(basket, list) else as_id_column(basket, _ARGUMENT).array)
    lengths = np.array(list(map(len, lists)), np.int64)
    ends, count = lengths.cumsum(), int(lengths.sum())
    spans = [slice(end - length, end) for end, length in zip(ends.tolist(), lengths.tolist(), strict=True)]
    items = _find_items(model, baskets, list(chain.from_iterable(lists)))
    columns: dict[str, Any] = {"times": model.dataset.end_time + np.arange(count)}
    if stored.ratings is not None:
        columns["ratings"] = np.full(count, np.nan)
    if stored.amounts is not None:
        columns["amounts"] = np.full(count, model.scales.median_amount)
    for position, given in values.items():
        name, numbers = _read_values(model, given)
        columns[name][spans[position]] = np.where(np.isnan(numbers), columns[name][spans[position]], numbers)
    events = list(events)
    for position, table in tables.items():
        events[position] = table["event_type"].tolist() if "event_type" in table else None
        for name, column in EventLog.from_frame(table, items[:0], items[:0]).columns.items():
            if name in columns:
                columns[name][spans[position]] = column
    event_types = stored.event_types
    if stored.types is not None or any(given is not None for given in events):
        columns["types"], event_types = _read_types(event_types, events, spans, count)
    owners = np.repeat(np.arange(len(baskets)), lengths)
    log = EventLog(
        owners, items, user_count=len(baskets), item_count=len(model.items), event_types=event_types, **columns
    )
    return log.where(items != UNKNOWN), np.isin(np.arange(len(baskets)), list(tables))


def _find_items(model: Model, baskets: Sequence[Any], items: list[Any]) -> np.ndarray:
    if items and isinstance(items[0], list):
        raise DataError(
            "A basket is a list of item IDs, and this holds lists. For many baskets, use recommend_for_each."
        )
    is_phrase = len(baskets) == 1 and isinstance(baskets[0], str)
    return find_items(baskets[0] if is_phrase else items, model.dataset.tables["item"], _ARGUMENT)


def _read_table(model: Model, table: pd.DataFrame, events: Events) -> pd.DataFrame:
    """One person's rows, read as those of an update are."""
    if events is not None:
        raise SettingError("A table of rows has its types of event in a column. Leave events out.")
    dataset = model.dataset
    if table.empty:
        return pd.DataFrame({"item_id": []})
    column = dataset.summary.columns.get("user")
    if isinstance(column, str) and column in table and table[column].nunique() > 1:
        raise DataError(f"A basket is one person's, and this table has several in {column!r}. Give one's rows.")
    schema = replace(dataset.schema, places={"user": 0} | dataset.schema.places)
    fitted = FittedRows(schema, dataset.known_ids, dataset.events)
    rows = read_update(table.assign(**{_USER_COLUMN: 0}), {"user": _USER_COLUMN}, fitted, optional=False)
    assert rows is not None
    return rows.events


def _read_values(model: Model, given: list[Any]) -> tuple[str, np.ndarray]:
    """One basket's `ratings` or, if the model has amounts and no ratings, its `amounts`."""
    events, scale = model.dataset.events, model.scales.ratings
    try:
        values = pd.array(given, "Float64").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError(
            f"A basket that maps items to ratings needs numbers, not {given[:3]!r:.100}. Types of event go in events."
        ) from None
    if np.isinf(values).any():
        raise DataError("A basket's ratings must be finite.")
    if scale is None:
        if events.amounts is None:
            raise SettingError(
                "The model was fitted without ratings, so it has no scale for these. Pass a list of items, and "
                "events such as 'purchase' and 'dislike'."
            )
        return "amounts", values.clip(min=0)
    levels = scale.levels
    if pd.api.types.infer_dtype(given) == "boolean":  # a like or a dislike, on any scale
        values = np.where(values == 0, min(0, levels[0]), max(levels[-1], scale.liked))
    if (is_off := is_off_scale(values, levels, len(events))).any():
        raise DataError(
            f"The rating {values[is_off][0]:g} is off the model's scale, which runs from {levels[0]:g} to "
            f"{levels[-1]:g}. A basket maps each item to its rating."
        )
    return "ratings", values


def _read_types(
    known: EventTypes, events: Sequence[Events], spans: Sequence[slice], count: int
) -> tuple[np.ndarray, EventTypes]:
    """The code of each row's type, and the types with any new ones. Where none is given, it is the goal."""
    types = known if known.names else known.extended(["purchase"])  # the type of all of a plain log's rows
    goal = types.names[types.goals.argmax()]
    codes = np.full(count, types.names.index(goal), np.int16)
    for given, span in zip(events, spans, strict=True):
        if given is None:
            continue
        if isinstance(given, Mapping):
            raise SettingError("events takes one type for all the items, or a list with one for each, not a dict.")
        length = span.stop - span.start
        values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given] * length
        if len(values) != length:
            raise DataError(f"events must have one type for each of the {length} items, not {len(values)}.")
        names = [goal if value is None else type_name(value) for value in values]
        for name in dict.fromkeys(names):
            if name not in types.names:
                if usual_stage(name) == Stage.UNKNOWN:
                    choices = ", ".join(map(repr, known.names[:20] or ("view", "cart", "purchase", "dislike")))
                    raise SettingError(f"{name!r:.60} is no type of event that the model knows, such as {choices}.")
                types = types.extended([name])
        codes[span] = list(map(types.names.index, names))
    return codes, types
