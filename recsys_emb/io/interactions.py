"""Who did what: a file or DataFrame as one clean row for each event."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb import checks
from recsys_emb.errors import DataError, SettingError, option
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
from recsys_emb.io.columns import (
    ROLE_COLUMNS,
    Column,
    find_id_columns,
    find_item_names,
    find_other_columns,
    find_session_column,
)
from recsys_emb.io.contents import Contents
from recsys_emb.io.csv import RaggedRowsError
from recsys_emb.io.event_times import fill_times, find_clock_column, find_time_outliers, parse_event_times
from recsys_emb.io.feedback import (
    find_rating_outliers,
    find_unrated,
    find_weight_outliers,
    look_like_amounts,
    parse_opinions,
)
from recsys_emb.io.headerless import warn_of_missed_header
from recsys_emb.io.limits import MAX_NUMBER
from recsys_emb.io.sources import Source, read_table
from recsys_emb.io.summary import DataSummary, find_ranges, format_counts
from recsys_emb.io.table import Table
from recsys_emb.markup import for_a_notebook

NO_WEIGHT = "weight of zero or less"
# Reasons for gaps, as the summary gives them.
RATING_OUTLIER, WEIGHT_OUTLIER, TIME_OUTLIER = "rating off the scale", "weight out of range", "time out of range"


class ReadOptions(TypedDict, total=False):
    """The keywords of `read_interactions`, which every call that reads interactions takes too."""

    user: Column
    item: Column
    rating: Column
    weight: Column
    time: Column
    time_format: str | None
    sep: str | None
    encoding: str | None
    header: bool | None
    layout: str | None
    unrated: float | bool | None


@dataclass(frozen=True)
class FileSchema:
    """How a file of interactions was read. A model keeps it, to read its updates in the same way."""

    header: list[str] | None
    width: int
    places: dict[str, int]  # the position of each role's column
    time_style: str | None
    given: dict[str, Any]  # `sep`, `encoding`, `header` and `layout` where they were given; `unrated` where found too
    item_names: int | None = None  # the position of their column
    session: int | None = None  # likewise


class Interactions:
    """The clean rows that `read_interactions` gives. Every `fit`, `update` and `evaluate` takes them as they are.

    Attributes:
        frame: A row for each event, in file order: `user_id`, `item_id`, and any of `rating`, `weight`, `timestamp`.
            The rating is NaN where the item was seen but not rated.
        returns: The rows with a negative `weight`, in the same columns. They are taken off earlier purchases.
        item_names: Where the log has them, the name of each item, indexed by ID.

    >>> read_interactions(pd.DataFrame({"customer": [7], "sku": ["007"]})).frame.to_dict("list")
    {'user_id': [7], 'item_id': ['007']}
    """

    def __init__(
        self, events: pd.DataFrame, summary: DataSummary, file_schema: FileSchema, item_names: pd.Series | None
    ) -> None:
        """`events` has the returns too, last, and any `session`."""
        self.item_names, self.file_schema, self._summary = item_names, file_schema, summary
        self._sessions = events.get("session")
        rows = events if self._sessions is None else events.drop(columns="session")
        count = len(rows) - int((rows["weight"] < 0).sum()) if "weight" in rows else len(rows)
        # One return with an ID that is text must not turn the others' integers into objects.
        self.frame, self.returns = rows.iloc[:count].infer_objects(), rows.iloc[count:]

    @property
    def events(self) -> pd.DataFrame:
        """All that a model takes: `frame` and then `returns`, with a hash of any `session`."""
        rows = pd.concat([self.frame, self.returns]) if len(self.returns) else self.frame
        return rows if self._sessions is None else rows.assign(session=self._sessions.reindex(rows.index, fill_value=0))

    def summary(self) -> DataSummary:
        """Say which column became what, how many rows were read, kept and dropped, and what they hold.

        Returns:
            A summary to print, or to turn into plain values with `to_dict()`.

        >>> read_interactions(pd.DataFrame({"customer": [7], "sku": ["007"]})).summary().columns
        {'user': 'customer', 'item': 'sku'}
        """
        return self._summary

    def without(self, rows: np.ndarray, reason: str) -> Interactions:
        """A copy without the `events` that a mask marks, which its summary counts as dropped for this reason."""
        if not rows.any():
            return self
        summary = self._summary.with_dropped(int(rows[: len(self)].sum()), reason)
        summary = replace(summary, returns=summary.returns - int(rows[len(self) :].sum()))
        return Interactions(self.events[~rows], summary, self.file_schema, self.item_names)

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"Interactions\n{self._summary}"

    def _repr_html_(self) -> str:
        return for_a_notebook(self._summary, "Interactions")


def read_interactions(
    source: Source,
    *,
    user: Column = None,
    item: Column = None,
    rating: Column = None,
    weight: Column = None,
    time: Column = None,
    time_format: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    layout: str = "rows",
    unrated: float | bool | None = None,
) -> Interactions:
    """Read who did what, as one clean row for each event.

    A column is given by name or by position from 0, and `False` ignores one. Left out, it is found by its
    name and its cells or, with no header, by position: user, item, rating or amount, time.

    Args:
        source: A file, folder, pattern or list of files; a pandas, Polars or Arrow table; or a SciPy sparse matrix.
        user, item: The columns of IDs.
        rating, weight, time: The columns of opinions such as stars, of amounts such as plays, and of times.
        time_format: How the times are written, as in `"%d/%m/%Y"`. By default it is found.
        sep, encoding: A text file's separator and encoding. By default they are found.
        header: Whether a text file or spreadsheet has a header. By default that is found.
        layout: What a row holds: one event (`rows`), items (`baskets`), a user and then items (`lists`), or a user's
            value for every item (`wide`).
        unrated: The rating that means "seen, but not rated", or False if none does. By default it is a -1 or 0 that
            stands apart from the scale. In a `wide` matrix it is the value of an empty cell.

    Returns:
        The rows, less those with no user, no item or a weight of zero or less; a negative one is a return, and
        is set apart. A rating, weight or time that is blank or far from all the others is a gap, and its row is kept.
        The summary counts them all.

    Raises:
        DataError: The table is malformed, ambiguous, empty or past a limit.
        SettingError: An argument cannot be used, such as one column for two roles.
        FileError: The file cannot be opened.
        TooLargeError: The file cannot fit in memory.

    >>> import pandas as pd
    >>> from recsys_emb import read_interactions
    >>> sales = pd.DataFrame({"顧客ID": [7, 7, None], "商品ID": ["007", "42", "42"], "数量": [2, -1, 1]})
    >>> read_interactions(sales).summary()
    Columns: user = 顧客ID, item = 商品ID, weight = 数量
    Rows: 3 read, 1 kept, 2 dropped (blank user: 1, weight of zero or less: 1)
    Returns: 1 of the dropped rows, each taken off any earlier purchase
    """
    given = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    unrated = check_unrated(unrated)
    options: dict[str, Any] = {"sep": sep, "encoding": encoding, "header": header, "layout": layout, "unrated": unrated}
    table = read_events(source, [column for column in given.values() if isinstance(column, str)], options)
    if not len(table):
        raise DataError(f"{table.origin} has no rows of data.")
    if layout == "wide" and table.width == 3 and rating is None and weight is None:
        given["weight" if look_like_amounts(table.column(2)) else "rating"] = 2
    places = find_id_columns(table, given)
    table = with_one_item_to_a_row(table, places)
    contents = Contents(table, {role: places[role] for role in ID_ROLES})
    places = find_other_columns(contents, given, places)
    names, session = find_item_names(contents, places.values()), find_session_column(table, places.values())
    schema = FileSchema(table.header, table.width, places, None, options, names, session)
    interactions = parse_table(table, schema, time_format)
    for role in places:
        if interactions.frame[ROLE_COLUMNS[role]].isna().all():
            raise DataError(f"{table.origin}: {table.label(places[role])} holds no {role}s. {_remedy(role)}")
    del table, contents
    pa.default_memory_pool().release_unused()  # or Arrow would keep what the cells took, twice the rows' own size
    return interactions


def as_interactions(data: Source | Interactions, columns: Mapping[str, Any]) -> Interactions:
    """Read the arguments of a `fit(data, **columns)`."""
    check_keywords(data, columns)
    return data if isinstance(data, Interactions) else read_interactions(data, **columns)


def check_keywords(data: object, keywords: Mapping[str, Any]) -> None:
    for keyword in keywords:
        checks.one_of("keyword", keyword, ReadOptions.__annotations__)
        if isinstance(data, Interactions):
            raise SettingError(f"These interactions are already read. Give {keyword}= to read_interactions.")


def check_unrated(unrated: float | None) -> float | None:
    return unrated if unrated is None or unrated is False else float(checks.finite_number("unrated", unrated))


def read_events(source: Source, names: Collection[str], options: Mapping[str, Any], first_user: int = 0) -> Table:
    """A table with a row for each event, whatever its layout. Rows that name no user count from `first_user`."""
    layout = checks.one_of("layout", options.get("layout") or "rows", layouts.LAYOUTS)
    header = options["header"]
    is_ragged = layout in ("baskets", "lists")
    try:
        table = read_table(
            source,
            names,
            sep=options["sep"],
            encoding=options["encoding"],
            header=header,
            ragged=is_ragged,
            is_log=True,
        )
    except RaggedRowsError as error:
        raise DataError(f"{error} {layouts.LAYOUT_REMEDY}") from None
    if layout == "rows" or not len(table):
        return table
    if is_ragged:
        return layouts.from_lists(table, layout == "lists", header, first_user)
    return layouts.from_wide(table, header, options.get("unrated"), first_user)


def with_one_item_to_a_row(table: Table, places: Mapping[str, int]) -> Table:
    """An order in JSON or Parquet may hold its items as a list."""
    if not table.is_text and layouts.holds_lists(table.column(places["item"])):
        return layouts.explode_lists(table, places["item"])
    return table


def parse_table(
    table: Table, schema: FileSchema, time_format: str | None, known: Mapping[str, pd.Index] | None = None
) -> Interactions:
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
            raise DataError(f"{table.origin} has no usable rows ({format_counts(dropped)}). {_remedy(role)}")
        return rows[~unusable]

    # Marks are judged after blanks, so that a row of totals, which has no item, does not pass for a user.
    with_gaps = [role for role in ID_ROLES if may_be_missing_id(rows[role]).any()]
    for role in with_gaps:
        rows = drop(is_blank(rows[role]), role, f"blank {role}")
    for role in with_gaps:
        rows = drop(is_missing_id(rows[role], known[role] if known else None), role, f"blank {role}")
    if "weight" in places:
        rows = rows.assign(weight=_parse_feedback(table, "weight", cells("weight")))
        returns = rows[rows["weight"] < 0]
        if known and len(returns) and (rows["weight"] <= 0).all():  # a day may bring nothing but returns
            dropped[NO_WEIGHT], rows = len(rows), rows[:0]
        rows = drop(rows["weight"] <= 0, "weight", NO_WEIGHT)
    columns = {ROLE_COLUMNS[role]: parse_ids(table, cells(role)) for role in ID_ROLES}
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
    frame = pd.DataFrame(columns, copy=False)
    if table.header is None and table.is_text and schema.given["header"] is None:
        warn_of_missed_header(table, frame)
    names = None if schema.item_names is None else _commonest_names(table.column(schema.item_names), frame["item_id"])
    summary = replace(_summarize(table, schema, frame, dropped, gaps), returns=len(returns))
    if len(returns):
        frame = pd.concat([frame, _parse_returns(table, places, returns, frame)])
    if schema.session is not None:
        frame["session"] = hash_codes(table.column(schema.session))[frame.index]
    return Interactions(frame.reset_index(drop=True), summary, schema, names)


def _parse_returns(
    table: Table, places: Mapping[str, int], returns: pd.DataFrame, bought: pd.DataFrame
) -> pd.DataFrame:
    """The rows with a negative weight, in the columns of those `bought`. Their weights and times are parsed already."""
    columns = {"weight": returns["weight"]}
    for role in ID_ROLES:
        known = pd.Index(bought[f"{role}_id"].unique())
        columns[f"{role}_id"] = parse_ids(table, returns[role].rename(places[role]), known if len(known) else None)
    if "time" in places:  # with no time, a return may undo any purchase so far
        latest = pd.concat([bought["timestamp"], returns["time"]]).max()
        columns["timestamp"] = returns["time"].fillna(latest)
    return pd.DataFrame(columns).reindex(columns=bought.columns)


def _parse_feedback(table: Table, role: str, cells: pd.Series) -> pd.Series:
    """Ratings or amounts, with NaN for a gap."""
    filled = cells[~is_gap(cells)]
    remedy = _remedy(role)
    if table.header is None:
        remedy += f" If it holds times, pass time={cells.name} (--time {cells.name}). {layouts.LAYOUT_REMEDY}"
    numbers = parse_opinions(filled) if role == "rating" else None
    if numbers is None:
        numbers = parse_numbers(table, filled, remedy)
    elif numbers.isna().any():
        raise table.bad_cell(filled, numbers.isna(), f"is neither a like nor a dislike. {remedy}")
    too_large = numbers.abs() > MAX_NUMBER
    if too_large.any():
        raise table.bad_cell(filled, too_large, f"is past the limit of {MAX_NUMBER:g}. {_remedy(role)}")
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
    used = {*schema.places.values(), schema.item_names, schema.session, clock}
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
        session=None if schema.session is None else str(name(schema.session)),
    )


def _remedy(role: str) -> str:
    or_none = "" if role in ID_ROLES else f", or use none: {role}=False (--{role} none)"
    return f"Mend it, or choose another column with {option(role)}{or_none}."
