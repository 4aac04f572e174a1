"""Later rows for a model: read as the fit's file was, and held to the IDs, ratings and times that the model has."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.events.event_types import Stage, usual_stage
from recsys_emb.events.log import EventLog
from recsys_emb.io.column_names import normalize_name
from recsys_emb.io.columns import (
    MAX_INSPECTED,
    ROLE_COLUMNS,
    Column,
    describe_choices,
    find_by_usual_name,
    find_event_column,
    find_id_columns,
    find_session_column,
    is_given,
)
from recsys_emb.io.contents import Contents, filled_sample
from recsys_emb.io.event_rows import RATING_OUTLIER, TIME_OUTLIER, WEIGHT_OUTLIER, FileSchema, parse_table
from recsys_emb.io.event_times import fill_times, find_time_outliers
from recsys_emb.io.feedback import find_off_scale, find_weight_outliers, parse_event_types
from recsys_emb.io.id_lists import check_not_swapped
from recsys_emb.io.interactions import (
    Interactions,
    check_keywords,
    check_unrated,
    from_parsed,
    read_events,
    with_one_item_to_a_row,
)
from recsys_emb.io.sources import Source
from recsys_emb.io.table import Table
from recsys_emb.io.times import look_like_times

NO_TIME = "no time, so the model's latest"  # a reason for gaps
_NO_AMOUNTS = "The model has no amounts to take them off. Fit it again with amounts, or leave those rows out."


class FittedRows(NamedTuple):
    """What a model has of its rows."""

    schema: FileSchema
    ids: Mapping[str, pd.Index]  # by role
    events: EventLog


def read_update(
    data: Source | Interactions | None, keywords: Mapping[str, Any], fitted: FittedRows, optional: bool
) -> Interactions | None:
    """Read new rows for a model. They need the roles that its fit had, though they may lack times and sessions.

    `keywords` say where this file differs from the fitted one. If the rows are `optional`, having none gives None.
    """
    check_keywords(data, keywords)
    rows = data if isinstance(data, Interactions | None) else _read_like_fitted(data, keywords, fitted, optional)
    if rows is None:
        return None
    for role in fitted.schema.places:
        if ROLE_COLUMNS[role] not in rows.frame and role not in ("time", "session"):
            raise DataError(
                f"The model was fitted with {role}s ({_fitted_label(fitted.schema, role)}), but these rows have none. "
                f"Add that column, or name it with {option(role)}."
            )
    if len(rows.returns) and fitted.events.amounts is None:
        raise DataError(f"These rows have returns. {_NO_AMOUNTS}")
    if fitted.events.types is None and "event_type" in rows.frame:
        _refuse_new_types(rows.frame["event_type"], rows.summary().columns["event"], fitted.schema)
    if fitted.events.sessions is None:
        rows = rows.without(rows.events["user_id"].isna().to_numpy(), "blank user")
    rows = _match_values(_match_ids(rows, fitted.ids), fitted.events)
    is_named = rows.file_schema.header is not None
    check_not_swapped(rows.frame.dropna(subset="user_id"), fitted.ids, "The new data", is_named)
    return rows


def _match_ids(rows: Interactions, known: Mapping[str, pd.Index]) -> Interactions:
    """A day's file may have been through a spreadsheet, and the loss of its zeros must not make everyone new."""
    events, columns, names = rows.events, {}, rows.item_names
    for role in ids.ID_ROLES:
        codes, distinct = ids.factorize(events[f"{role}_id"])
        matched = ids.match_zeros(distinct, known[role], f"The update's {role}s")
        if (codes < 0).any():  # anonymous rows
            matched = matched.astype("Int64" if ids.is_integer(matched) else matched.dtype)
        columns[f"{role}_id"] = pd.api.extensions.take(matched.array, codes, allow_fill=True)
        if role == "item" and names is not None:
            names = names.reindex(distinct, fill_value="").set_axis(matched)[~matched.duplicated()]
    return Interactions(events.assign(**columns), rows.summary(), rows.file_schema, names)


def _match_values(rows: Interactions, fitted: EventLog) -> Interactions:
    """An update may be too small to show its own outliers, so it is compared with the model's rows."""
    kept = {"rating": fitted.ratings, "weight": fitted.amounts, "timestamp": fitted.times}
    kept |= {"event_type": fitted.types, "session": fitted.sessions}
    frame = rows.events.drop(columns=[name for name, column in kept.items() if column is None], errors="ignore")
    gaps = Counter(rows.summary().gaps)
    if fitted.ratings is not None:
        is_off = find_off_scale(frame["rating"], fitted.ratings)
        frame["rating"] = frame["rating"].mask(is_off)
        gaps[RATING_OUTLIER] += int(is_off.sum())
    if fitted.amounts is not None:
        is_outlier = find_weight_outliers(frame["weight"], fitted.amounts[fitted.amounts > 0])
        weights = frame["weight"].mask(is_outlier)
        if weights.isna().any():
            frame["weight"] = weights.fillna(np.median(fitted.typical_amounts))
        gaps[WEIGHT_OUTLIER] += int(is_outlier.sum())
    if fitted.times is not None and "timestamp" not in frame:
        gaps[NO_TIME] += len(rows)
    elif fitted.times is not None:
        is_outlier = find_time_outliers(frame["timestamp"], fitted.times)
        frame["timestamp"] = fill_times(frame["timestamp"].mask(is_outlier), frame["user_id"])
        gaps[TIME_OUTLIER] += int(is_outlier.sum())
        if frame["timestamp"].isna().all():
            frame = frame.drop(columns="timestamp")
    return Interactions(frame, replace(rows.summary(), gaps=dict(+gaps)), rows.file_schema, rows.item_names)


def _read_like_fitted(
    source: Source, keywords: Mapping[str, Any], fitted: FittedRows, optional: bool
) -> Interactions | None:
    schema, given = fitted.schema, {role: keywords.get(role) for role in ROLE_COLUMNS}
    for role, column in given.items():
        if is_given(column) and role not in schema.places:
            raise SettingError(f"The model was fitted without {role}s. Leave out {option(role)}, or fit it again.")
    names = [column for column in (*given.values(), *_fitted_names(schema).values()) if isinstance(column, str)]
    changed = {name: keywords[name] for name in ("sep", "encoding", "header", "layout") if name in keywords}
    changed["unrated"] = check_unrated(keywords.get("unrated"))
    options = schema.given | {name: value for name, value in changed.items() if value is not None}
    users = fitted.ids["user"]
    first_user = int(users.max()) + 1 if ids.is_integer(users) and len(users) else len(users)
    table = read_events(source, names, options, first_user)
    if not len(table):
        if optional:
            return None
        raise DataError(f"{table.origin} has no rows of data.")
    given = {role: _match_column(table, role, schema) if column is None else column for role, column in given.items()}
    for role in ids.ID_ROLES:
        if given[role] is False and role in schema.places and (role == "item" or keywords.get(role) is None):
            remedy = describe_choices(table, role)
            if role == "user" and given["item"] is not False:
                remedy += f" A table of items goes in {option('items')}."
            raise DataError(f"{table.origin} lacks the {role}s' column ({_fitted_label(schema, role)}). {remedy}")
    places = find_id_columns(table, given)
    if "time" in schema.places and "time" not in places and keywords.get("time") is not False:
        _refuse_unnamed_times(table, places, schema)
    if "weight" not in schema.places and keywords.get("weight") is not False:
        _refuse_new_returns(table, places, schema)
    if options.get("unrated") is None:
        options["unrated"] = _unrated_beside(fitted.events.ratings)
    if "event" not in schema.places and keywords.get("event") is not False:
        ids_at = {"user": places.get("user", places.get("session", 0)), "item": places["item"]}
        position = find_event_column(Contents(table, ids_at), places.values(), by_cells="rating" not in places)
        if position is not None:
            name = table.header[position] if table.header else position
            _refuse_new_types(parse_event_types(table.column(position)), name, schema)
    schema = replace(schema, places=places, given=options, item_names=_match_item_names(table, schema))
    table = with_one_item_to_a_row(table, places)
    return from_parsed(parse_table(table, schema, keywords.get("time_format"), fitted.ids))


def _refuse_new_types(types: pd.Series, column: str | int, fitted: FileSchema) -> None:
    """A model without types would take a view for a purchase. A column that the fit passed over is meant to be."""
    was_passed_over = column in fitted.header if fitted.header else isinstance(column, int) and column < fitted.width
    if not was_passed_over and any(usual_stage(name) != Stage.PURCHASE for name in types.unique()):
        raise DataError(
            f"These rows have types of event ({column!r}), but the model was fitted without any. Fit it again with "
            "them, or pass event=False (--event none) to count every row alike."
        )


def _refuse_unnamed_times(table: Table, places: Mapping[str, int], fitted: FileSchema) -> None:
    """Rows with no times get the model's latest, which would be wrong for those whose times only have another name."""
    for position in range(min(table.width, MAX_INSPECTED)):
        if position not in places.values() and look_like_times(filled_sample(table, position)):
            raise DataError(
                f"{table.origin} lacks the times' column ({_fitted_label(fitted, 'time')}), but its "
                f"{table.label(position)} holds times. Name it with {option('time')}, or pass time=False (--time none)."
            )


def _refuse_new_returns(table: Table, places: Mapping[str, int], fitted: FileSchema) -> None:
    """A model without amounts would take a return for a purchase. A column that the fit passed over is meant to be."""
    passed_over = [position for position, name in enumerate(table.header or ()) if name in (fitted.header or ())]
    position = find_by_usual_name(table, "weight", {*places.values(), *passed_over})
    if position is not None and (Contents(table, places).numbers(position) < 0).any():
        raise DataError(f"{table.origin}, {table.label(position)} has returns. {_NO_AMOUNTS}")


def _unrated_beside(ratings: np.ndarray | None) -> float | bool:
    """The mark for "not rated" where the fit had none: -1, if that stands apart from the fitted scale."""
    rated = np.zeros(0) if ratings is None else ratings[~np.isnan(ratings)]
    return -1.0 if len(rated) and rated.min() >= 0 and rated.max() >= 3 else False


def _match_column(table: Table, role: str, fitted: FileSchema) -> Column:
    """Find a role by the fit's name for it, or else by a usual name that the fit did not pass over, or by position."""
    if role not in fitted.places:
        return False
    if table.header is not None:
        names = [normalize_name(name) for name in table.header]
        fitted_name = _fitted_names(fitted).get(role, "")
        if fitted_name and (fitted_name in table.header or normalize_name(fitted_name) in filter(None, names)):
            return fitted_name
        seen = set(map(normalize_name, fitted.header or ()))
        taken = {position for position, name in enumerate(names) if name in seen}
        usual = find_session_column(table, taken) if role == "session" else find_by_usual_name(table, role, taken)
        if usual is not None:
            return usual
        if role == "session" or (fitted.header and all(fitted.header)):
            return False
    position = fitted.places[role]
    # With fewer or more columns than the fit had, only the first two are sure.
    is_sure = table.width == fitted.width or (role in ids.ID_ROLES and position < 2 <= table.width)
    return position if is_sure else False


def _match_item_names(table: Table, fitted: FileSchema) -> int | None:
    if fitted.item_names is None:
        return None
    if fitted.header and table.header:
        name = fitted.header[fitted.item_names]
        return table.header.index(name) if name in table.header else None
    return fitted.item_names if table.width == fitted.width else None


def _fitted_names(fitted: FileSchema) -> dict[str, str]:
    return {role: fitted.header[position] for role, position in fitted.places.items() if fitted.header}


def _fitted_label(fitted: FileSchema, role: str) -> str:
    return repr(_fitted_names(fitted)[role]) if fitted.header else f"column {fitted.places[role]}"
