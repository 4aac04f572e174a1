"""Who did what: a file or DataFrame as one clean row for each event."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb import checks
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io import layouts
from recsys_emb.io.columns import (
    ROLE_COLUMNS,
    Column,
    find_id_columns,
    find_item_names,
    find_other_columns,
)
from recsys_emb.io.contents import Contents
from recsys_emb.io.csv import RaggedRowsError
from recsys_emb.io.event_rows import FileSchema, ParsedRows, column_remedy, parse_table
from recsys_emb.io.feedback import (
    look_like_amounts,
)
from recsys_emb.io.sources import Source, read_table
from recsys_emb.io.summary import DataSummary, count_kinds
from recsys_emb.io.table import Table
from recsys_emb.markup import for_a_notebook

logger = logging.getLogger(__name__)


class ReadOptions(TypedDict, total=False):
    """The keywords of `read_interactions`, which every call that reads interactions takes too."""

    user: Column
    item: Column
    rating: Column
    weight: Column
    time: Column
    event: Column
    session: Column
    time_format: str | None
    sep: str | None
    encoding: str | None
    header: bool | None
    layout: str | None
    unrated: float | bool | None


class Interactions:
    """The clean rows that `read_interactions` gives. Every `fit`, `update` and `evaluate` takes them as they are.

    Attributes:
        frame: A row for each event, in file order: `user_id`, `item_id`, and any of `rating`, `weight`, `timestamp`
            and `event_type`. The rating is NaN where the item was seen but not rated, and the user is missing in an
            anonymous session.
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
        returns = summary.returns - int(rows[len(self) :].sum())
        summary = replace(summary, returns=returns, **count_kinds(self.frame[~rows[: len(self)]]))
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
    event: Column = None,
    session: Column = None,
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
        event, session: The columns of event types, such as `view` and `purchase`, and of the IDs of visits or orders.
            Where the user is blank or has no column, the session is an anonymous user.
        time_format: How the times are written, as in `"%d/%m/%Y"`. By default it is found.
        sep, encoding: A text file's separator and encoding. By default they are found.
        header: Whether a text file or spreadsheet has a header. By default that is found.
        layout: What a row holds: one event (`rows`), items (`baskets`), a user and then items (`lists`), or a user's
            value for every item (`wide`).
        unrated: The rating that means "seen, but not rated", or False if none does. By default it is a -1 or 0 that
            stands apart from the scale. In a `wide` matrix it is the value of an empty cell.

    Returns:
        The rows, less those with no item, with neither user nor session, or with a weight of zero or less; a negative
        one is a return, and is set apart. A rating, weight or time that is blank or far from all the others is a gap,
        and its row is kept. The summary counts them all.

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
    given |= {"event": event, "session": session}
    unrated = check_unrated(unrated)
    options: dict[str, Any] = {"sep": sep, "encoding": encoding, "header": header, "layout": layout, "unrated": unrated}
    names = [column for column in given.values() if isinstance(column, str)]
    interactions = from_parsed(parse_log(read_events(source, names, options), given, options, time_format))
    pa.default_memory_pool().release_unused()  # or Arrow would keep what the cells took, twice the rows' own size
    summary = interactions.summary()
    logger.info("Read %d rows, and kept %d", summary.rows_read, summary.rows_kept)
    return interactions


def parse_log(
    table: Table, given: Mapping[str, Column], options: dict[str, Any], time_format: str | None
) -> ParsedRows:
    """Find the columns whose roles are not `given`, and parse the rows."""
    if not len(table):
        raise DataError(f"{table.origin} has no rows of data.")
    if options["layout"] == "wide" and table.width == 3 and given["rating"] is None and given["weight"] is None:
        given = {**given, "weight" if look_like_amounts(table.column(2)) else "rating": 2}
    places = find_id_columns(table, given)
    table = with_one_item_to_a_row(table, places)
    contents = Contents(table, {"user": places.get("user", places.get("session", 0)), "item": places["item"]})
    places = find_other_columns(contents, given, places)
    schema = FileSchema(table.header, table.width, places, None, options, find_item_names(contents, places.values()))
    rows = parse_table(table, schema, time_format)
    for role in ("rating", "weight", "time"):
        if role in places and rows.events[ROLE_COLUMNS[role]].iloc[: rows.summary.rows_kept].isna().all():
            raise DataError(f"{table.origin}: {table.label(places[role])} holds no {role}s. {column_remedy(role)}")
    return rows


def from_parsed(rows: ParsedRows) -> Interactions:
    return Interactions(rows.events.reset_index(drop=True), rows.summary, rows.schema, rows.item_names)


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
