"""From the cells of a log whose columns are known to clean rows: what is dropped, what is a gap, and the counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError, option
from recsys_emb.events.event_types import MAX_TYPES
from recsys_emb.events.sessions import LONGEST_PAUSE
from recsys_emb.ids import ID_ROLES
from recsys_emb.io import layouts
from recsys_emb.io.cells import (
    NULLS,
    hash_codes,
    is_blank,
    is_gap,
    is_missing_id,
    may_be_missing_id,
    parse_ids,
    parse_numbers,
)
from recsys_emb.io.columns import ROLE_COLUMNS
from recsys_emb.io.event_times import fill_times, find_clock_column, find_time_outliers, parse_event_times
from recsys_emb.io.feedback import (
    find_rating_outliers,
    find_unrated,
    find_weight_outliers,
    parse_event_types,
    parse_opinions,
)
from recsys_emb.io.headerless import warn_of_missed_header
from recsys_emb.io.limits import MAX_NUMBER
from recsys_emb.io.summary import DataSummary, count_kinds, find_ranges, format_counts
from recsys_emb.io.table import Table

NO_WEIGHT = "weight of zero or less"
# Reasons for gaps, as the summary gives them.
RATING_OUTLIER, WEIGHT_OUTLIER, TIME_OUTLIER = "rating off the scale", "weight out of range", "time out of range"
ONE_USER_SHARE = 0.9  # of sessions. If fewer have just one user, their IDs are used again, as receipt numbers are


@dataclass(frozen=True)
class FileSchema:
    """How a file of interactions was read. A model keeps it, to read its updates in the same way."""

    header: list[str] | None
    width: int
    places: dict[str, int]  # the position of each role's column
    time_style: str | None
    given: dict[str, Any]  # `sep`, `encoding`, `header` and `layout` where they were given; `unrated` where found too
    item_names: int | None = None  # the position of their column


class ParsedRows(NamedTuple):
    """The arguments of `Interactions`. The index of the `events` is each one's row in the table."""

    events: pd.DataFrame
    summary: DataSummary
    schema: FileSchema
    item_names: pd.Series | None


def parse_table(
    table: Table, schema: FileSchema, time_format: str | None, known: Mapping[str, pd.Index] | None = None
) -> ParsedRows:
    """Drop the unusable rows, and parse the rest. `known` are a model's IDs, by role."""
    places = {role: schema.places[role] for role in ROLE_COLUMNS if role in schema.places}
    rows = pd.DataFrame({role: table.column(position) for role, position in places.items()}, copy=False)
    dropped: dict[str, int] = {}
    gaps: dict[str, int] = {}
    returns = rows[:0]

    def cells(role: str) -> pd.Series:
        return rows[role].rename(places[role])

    def drop(unusable: pd.Series, role: str, reason: str) -> pd.DataFrame:
        if not unusable.any():
            return rows
        dropped[reason] = dropped.get(reason, 0) + int(unusable.sum())
        if unusable.all():
            raise DataError(f"{table.origin} has no usable rows ({format_counts(dropped)}). {column_remedy(role)}")
        return rows[~unusable]

    def drop_without(role: str, is_missing: pd.Series) -> pd.DataFrame:
        """A row with no user is kept if it has a session."""
        if role == "item" or "session" not in places:
            return drop(is_missing, role, f"blank {role}")
        kept = drop(is_missing & (rows["session"] == 0), role, "blank user")
        return kept.assign(is_anonymous=kept["is_anonymous"] | is_missing[kept.index])

    if "session" in places:
        rows = rows.assign(session=hash_codes(rows["session"]), is_anonymous="user" not in places)
    if "user" not in places:
        rows = drop(rows["session"] == 0, "session", "blank session")
    # Marks are judged after blanks, so that a row of totals, which has no item, does not pass for a user.
    with_gaps = [role for role in ID_ROLES if role in places and may_be_missing_id(rows[role]).any()]
    for role in with_gaps:
        rows = drop_without(role, is_blank(rows[role]))
    for role in with_gaps:
        rows = drop_without(role, is_missing_id(rows[role], known[role] if known else None))
    if "event" in places:
        rows = rows.assign(event=_parse_types(table, cells("event")))
    if "weight" in places:
        rows = rows.assign(weight=_parse_feedback(table, "weight", cells("weight")))
        if "event" in places:  # a view has no quantity, which some exports write as 0
            has_amounts = (rows["weight"] > 0).groupby(rows["event"], observed=True).transform("any")
            rows = rows.assign(weight=rows["weight"].mask((rows["weight"] == 0) & ~has_amounts))
        returns = rows[rows["weight"] < 0]
        if "session" in places:  # nothing tells whose purchase an anonymous return undoes
            returns = returns[~returns["is_anonymous"]]
        if known and len(returns) and (rows["weight"] <= 0).all():  # a day may bring nothing but returns
            dropped[NO_WEIGHT], rows = len(rows), rows[:0]
        rows = drop(rows["weight"] <= 0, "weight", NO_WEIGHT)
    columns = {"user_id": _parse_users(table, rows, places), "item_id": parse_ids(table, cells("item"))}
    if "rating" in places:
        columns["rating"], schema = _read_ratings(table, cells("rating"), schema, gaps)
    if "weight" in places:
        is_outlier = find_weight_outliers(rows["weight"])
        gaps |= {"blank weight": int(rows["weight"].isna().sum()), WEIGHT_OUTLIER: int(is_outlier.sum())}
        weights = rows["weight"].mask(is_outlier)
        columns["weight"] = weights.fillna(weights.median()) if weights.count() < len(weights) else weights
    if "time" in places:
        all_cells = pd.concat([rows["time"], returns["time"]]).sort_index() if len(returns) else rows["time"]
        all_times, style = parse_event_times(table, all_cells.rename(places["time"]), time_format, schema.time_style)
        is_outlier, kept = find_time_outliers(all_times), rows.index if len(returns) else slice(None)
        gaps["blank or unreadable time"] = int(all_times.loc[kept].isna().sum())
        gaps[TIME_OUTLIER] = int(is_outlier.loc[kept].sum())
        times = all_times.mask(is_outlier)
        columns["timestamp"] = fill_times(times.loc[kept], columns["user_id"])
        returns = returns.assign(time=times.loc[returns.index])
        schema = replace(schema, time_style=style)
    if "event" in places:
        columns["event_type"] = rows["event"]
    frame = pd.DataFrame(columns, copy=False)
    if "session" in places:
        frame["session"] = rows["session"]
        frame["user_id"] = _with_users_of_sessions(frame)
    if table.header is None and table.is_text and schema.given["header"] is None:
        warn_of_missed_header(table, frame)
    names = None if schema.item_names is None else _commonest_names(table.column(schema.item_names), frame["item_id"])
    summary = replace(_summarize(table, schema, frame, dropped, gaps), returns=len(returns))
    if len(returns):
        frame = pd.concat([frame, _parse_returns(table, places, returns, frame)])
    if "event" in places:
        frame["event_type"] = frame["event_type"].cat.remove_unused_categories()
    return ParsedRows(frame, summary, schema, names)


def _parse_users(table: Table, rows: pd.DataFrame, places: Mapping[str, int]) -> pd.Series:
    """The users' IDs, which are missing in the rows that are anonymous."""
    if "session" not in places or not rows["is_anonymous"].any():
        return parse_ids(table, rows["user"].rename(places["user"]))
    if rows["is_anonymous"].all():
        return pd.Series(pd.NA, rows.index, "Int64")
    users = parse_ids(table, rows["user"][~rows["is_anonymous"]].rename(places["user"]))
    return (users.astype("Int64") if ids.is_integer(users) else users).reindex(rows.index)


def _with_users_of_sessions(frame: pd.DataFrame) -> pd.Series:
    """Give the rows from before someone logged in to the one user whom their session has."""
    users, sessions = frame["user_id"], frame["session"]
    if not users.hasnans:
        return users
    named = frame[users.notna() & (sessions != 0)]
    has_one_user = named.groupby("session")["user_id"].transform("nunique") == 1
    if has_one_user.empty or has_one_user.mean() < ONE_USER_SHARE:
        return users
    firsts = named[has_one_user].drop_duplicates("session")
    # Not `set_index`, in which pandas 3.0 subtracts the hashes and overflows.
    owners = firsts.set_axis(pd.Index(firsts["session"])).reindex(pd.Index(sessions)).set_axis(frame.index)
    if "timestamp" in frame:
        owners = owners.where((owners["timestamp"] - frame["timestamp"]).abs() <= pd.Timedelta(LONGEST_PAUSE, "us"))
    users = users.fillna(owners["user_id"])
    return users.astype(np.int64) if users.dtype == "Int64" and not users.hasnans else users


def _parse_types(table: Table, cells: pd.Series) -> pd.Series:
    types = parse_event_types(cells)
    if len(types.cat.categories) > MAX_TYPES:
        raise DataError(
            f"{table.origin}: {table.label(cells.name)} has more than {MAX_TYPES} types of event, which is the limit. "
            f"{column_remedy('event')}"
        )
    return types


def _parse_returns(
    table: Table, places: Mapping[str, int], returns: pd.DataFrame, bought: pd.DataFrame
) -> pd.DataFrame:
    """The rows with a negative weight, in the columns of those `bought`. Their weights and times are parsed already."""
    columns = {ROLE_COLUMNS[role]: returns[role] for role in ("weight", "event", "session") if role in places}
    for role in ID_ROLES:
        known = ids.factorize(bought[f"{role}_id"])[1]
        columns[f"{role}_id"] = parse_ids(table, returns[role].rename(places[role]), known if len(known) else None)
    if "time" in places:  # with no time, a return may undo any purchase so far
        latest = pd.concat([bought["timestamp"], returns["time"]]).max()
        columns["timestamp"] = returns["time"].fillna(latest)
    return pd.DataFrame(columns).reindex(columns=bought.columns)


def _parse_feedback(table: Table, role: str, cells: pd.Series) -> pd.Series:
    """Ratings or amounts, with NaN for a gap."""
    filled = cells[~is_gap(cells)]
    remedy = column_remedy(role)
    if table.header is None:
        remedy += f" If it holds times, pass time={cells.name} (--time {cells.name}). {layouts.LAYOUT_REMEDY}"
    numbers = parse_opinions(filled) if role == "rating" else None
    if numbers is None:
        numbers = parse_numbers(table, filled, remedy)
    elif numbers.isna().any():
        raise table.bad_cell(filled, numbers.isna(), f"is neither a like nor a dislike. {remedy}")
    too_large = numbers.abs() > MAX_NUMBER
    if too_large.any():
        raise table.bad_cell(filled, too_large, f"is past the limit of {MAX_NUMBER:g}. {column_remedy(role)}")
    return numbers.reindex(cells.index)


def _read_ratings(
    table: Table, cells: pd.Series, schema: FileSchema, gaps: dict[str, int]
) -> tuple[pd.Series, FileSchema]:
    """The ratings, with NaN where there is none, and the schema with the mark for that. This counts the `gaps`."""
    ratings, unrated = _parse_feedback(table, "rating", cells), schema.given.get("unrated")
    gaps["blank rating"] = int(ratings.isna().sum())
    is_outlier = find_rating_outliers(
        ratings if unrated is None or unrated is False else ratings.mask(ratings == unrated)
    )
    gaps[RATING_OUTLIER] = int(is_outlier.sum())
    ratings = ratings.mask(is_outlier)
    unrated = find_unrated(ratings) if unrated is None else unrated
    if unrated is None or unrated is False:
        return ratings, schema
    gaps[f"rating of {unrated:g}, taken as not rated"] = int((ratings == unrated).sum())
    return ratings.mask(ratings == unrated), replace(schema, given=schema.given | {"unrated": unrated})


def _commonest_names(cells: pd.Series, items: pd.Series) -> pd.Series:
    cells = cells[items.index]
    named = pd.DataFrame({"item": items, "name": cells.astype(str).str.strip()})[~is_blank(cells, NULLS)]
    counts = named.groupby(["item", "name"], sort=False).size().sort_values(ascending=False, kind="stable")
    return counts.reset_index().drop_duplicates("item").set_index("item")["name"].rename_axis("item_id")


def _summarize(
    table: Table, schema: FileSchema, frame: pd.DataFrame, dropped: dict[str, int], gaps: dict[str, int]
) -> DataSummary:
    def name(position: int) -> str | int:
        return table.header[position] if table.header else position

    clock = find_clock_column(table, schema.places["time"]) if "time" in schema.places else None
    used = {*schema.places.values(), schema.item_names, clock}
    return DataSummary(
        columns={role: name(schema.places[role]) for role in ROLE_COLUMNS if role in schema.places},
        rows_read=len(table),
        rows_kept=len(frame),
        dropped=dropped,
        guessed_encoding=table.guessed_encoding,
        gaps={reason: count for reason, count in gaps.items() if count},
        ranges=find_ranges(frame),
        item_names=None if schema.item_names is None else name(schema.item_names),
        unused=[name(position) or position for position in range(table.width) if position not in used],
        sheets=table.sheets,
        **count_kinds(frame),
    )


def column_remedy(role: str) -> str:
    or_none = "" if role in ID_ROLES else f", or use none: {role}=False (--{role} none)"
    return f"Mend it, or choose another column with {option(role)}{or_none}."
