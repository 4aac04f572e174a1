"""Who did what: a file or DataFrame as one clean row for each event."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb import checks
from recsys_emb.display import escape_controls
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.cells import is_blank, parse_ids, parse_numbers
from recsys_emb.io.columns import (
    ROLE_COLUMNS,
    Column,
    check_guesses,
    describe_choices,
    find_by_usual_name,
    find_columns,
    is_given,
    warn_of_float_ids,
    warn_of_missed_header,
)
from recsys_emb.io.header import normalize_name
from recsys_emb.io.limits import MAX_NUMBER
from recsys_emb.io.table import Source, Table, read_table
from recsys_emb.io.times import parse_event_times
from recsys_emb.markup import Displayed, for_a_notebook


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


@dataclass(frozen=True, repr=False)
class DataSummary(Displayed):
    """Which column became what, and what became of the rows: read = kept + dropped."""

    columns: dict[str, str | int]
    rows_read: int
    rows_kept: int
    dropped: dict[str, int]
    guessed_encoding: str | None = field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Give the summary as plain values.

        Returns:
            `columns` (by role), `rows_read`, `rows_kept`, `dropped` (counts by reason) and `guessed_encoding`.

        >>> read_interactions(pd.DataFrame({"user": [1, None], "item": 7})).summary().to_dict()["dropped"]
        {'blank user': 1}
        """
        return asdict(self)

    def with_dropped(self, count: int, reason: str) -> DataSummary:
        """The summary after `count` more rows are dropped."""
        return replace(self, rows_kept=self.rows_kept - count, dropped=self.dropped | {reason: count})

    def __repr__(self) -> str:
        columns = ", ".join(
            f"{role} = {column}" if isinstance(column, str) else f"{role} = column {column}"
            for role, column in self.columns.items()
        )
        text = f"Columns: {escape_controls(columns)}\n"
        text += f"Rows: {self.rows_read:,} read, {self.rows_kept:,} kept, {sum(self.dropped.values()):,} dropped"
        if self.dropped:
            text += f" ({_format_counts(self.dropped)})"
        if self.guessed_encoding:
            remedy = f"If names look garbled, pass {option('encoding')}"
            text = f"Encoding: {self.guessed_encoding}, by a guess. {remedy}\n{text}"
        return text


@dataclass(frozen=True)
class FileSchema:
    """How a file of interactions was read. A model keeps it, to read its updates in the same way."""

    header: list[str] | None
    width: int
    places: dict[str, int]  # the position of each role's column
    time_style: str | None
    given: dict[str, Any]  # `sep`, `encoding` and `header`, each None unless it was given


class Interactions:
    """The clean rows that `read_interactions` gives. Every `fit`, `update` and `evaluate` takes them as they are.

    Attributes:
        frame: A row for each event, in file order: `user_id`, `item_id`, and any of `rating`, `weight`, `timestamp`.

    >>> read_interactions(pd.DataFrame({"customer": [7], "sku": ["007"]})).frame.to_dict("list")
    {'user_id': [7], 'item_id': ['007']}
    """

    def __init__(self, frame: pd.DataFrame, summary: DataSummary, file_schema: FileSchema) -> None:
        self.frame, self.file_schema, self._summary = frame, file_schema, summary

    def summary(self) -> DataSummary:
        """Say which column became what, and how many rows were read, kept and dropped.

        Returns:
            A summary to print, or to turn into plain values with `to_dict()`.

        >>> read_interactions(pd.DataFrame({"customer": [7], "sku": ["007"]})).summary().columns
        {'user': 'customer', 'item': 'sku'}
        """
        return self._summary

    def without(self, rows: np.ndarray, reason: str) -> Interactions:
        """A copy without the rows that a mask marks, which its summary counts as dropped for this reason."""
        return Interactions(self.frame[~rows], self._summary.with_dropped(int(rows.sum()), reason), self.file_schema)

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
) -> Interactions:
    """Read who did what, as one clean row for each event.

    A column is given by name or by position from 0, and `False` ignores one. Left out, it is found by its
    usual names or, with no header, by position: user, item, rating, time.

    Args:
        source: A path; a pandas, Polars or Arrow table; or a SciPy sparse matrix of users by items.
        user, item: The columns of IDs.
        rating, weight, time: The columns of opinions such as stars, of amounts such as plays, and of times.
        time_format: How the times are written, as in `"%d/%m/%Y"`. By default it is found.
        sep, encoding: A text file's separator and encoding. By default they are found.
        header: Whether a text file or spreadsheet has a header. By default that is found.

    Returns:
        The rows, less those with a blank cell in use or a weight of zero or less, which its summary counts.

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
    """
    given = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    options: dict[str, Any] = {"sep": sep, "encoding": encoding, "header": header}
    table = read_table(source, [column for column in given.values() if isinstance(column, str)], **options)
    if len(table.cells) == 0:
        raise DataError(f"{table.origin} has no rows of data.")
    layout = FileSchema(table.header, table.width, find_columns(table, given), None, options)
    guessed = [role for role in layout.places if given[role] is None]
    interactions = _parse_table(table, layout, time_format, guessed)
    warn_of_float_ids(table, interactions.frame, layout.places)
    del table
    pa.default_memory_pool().release_unused()  # or Arrow would keep what the cells took, twice the rows' own size
    return interactions


def as_interactions(data: Source | Interactions, columns: Mapping[str, Any]) -> Interactions:
    """Read the arguments of a `fit(data, **columns)`."""
    _check_keywords(data, columns)
    return data if isinstance(data, Interactions) else read_interactions(data, **columns)


def read_update(
    data: Source | Interactions | None, keywords: Mapping[str, Any], fitted: FileSchema, optional: bool
) -> Interactions | None:
    """Read new rows for a model. They need the roles that its fit had, though they may lack times.

    `keywords` say where this file differs from the `fitted` one. If the rows are `optional`, having none gives None.
    """
    _check_keywords(data, keywords)
    rows = data if isinstance(data, Interactions | None) else _read_like_fitted(data, keywords, fitted, optional)
    if rows is None:
        return None
    missing = [role for role in fitted.places if ROLE_COLUMNS[role] not in rows.frame]
    for role in missing:
        problem = f"The model was fitted with {role}s ({_fitted_label(fitted, role)}), but these rows have none."
        if role != "time":
            raise DataError(f"{problem} Add that column, or name it with {option(role)}.")
        if keywords.get("time") is not False:
            result = "They get its latest time, and would count twice if sent twice."
            warnings.warn(f"{problem} {result} Name their column with {option('time')}.", stacklevel=4)
    return rows


def latest_of_pairs(frame: pd.DataFrame) -> pd.DataFrame:
    """The latest row for each pair of a user and an item."""
    if "timestamp" in frame:
        frame = frame.sort_values("timestamp", kind="stable")
    return frame.drop_duplicates(["user_id", "item_id"], keep="last")


def _check_keywords(data: object, keywords: Mapping[str, Any]) -> None:
    for keyword in keywords:
        checks.one_of("keyword", keyword, ReadOptions.__annotations__)
        if isinstance(data, Interactions):
            raise SettingError(f"These interactions are already read. Give {keyword}= to read_interactions.")


def _parse_table(
    table: Table, layout: FileSchema, time_format: str | None, guessed: Collection[str] = ()
) -> Interactions:
    """Drop the unusable rows, and parse the rest. `guessed` are the roles whose columns the user did not name."""
    positions = layout.places
    rows = pd.DataFrame({role: table.cells[position] for role, position in positions.items()}, copy=False)
    dropped: dict[str, int] = {}

    def drop(unusable: pd.Series, role: str, reason: str) -> pd.DataFrame:
        if not unusable.any():
            return rows
        dropped[reason] = int(unusable.sum())
        if unusable.all():
            raise DataError(f"{table.origin} has no usable rows ({_format_counts(dropped)}). {_remedy(role)}")
        return rows[~unusable]

    def cells(role: str) -> pd.Series:
        return rows[role].rename(positions[role])

    for role in positions:
        rows = drop(is_blank(rows[role]), role, f"blank {role}")
    if "weight" in positions:
        rows = rows.assign(weight=_parse_column(table, "weight", cells("weight")))
        rows = drop(rows["weight"] <= 0, "weight", "weight of zero or less")
    columns = {ROLE_COLUMNS[role]: _parse_column(table, role, cells(role)) for role in positions if role != "time"}
    if "time" in positions:
        columns["timestamp"], style = parse_event_times(table, cells("time"), time_format, layout.time_style)
        layout = replace(layout, time_style=style)
    frame = pd.DataFrame(columns, copy=False)
    if table.header is None:
        check_guesses(table, frame, {role: positions[role] for role in guessed})
        if table.is_text and layout.given["header"] is None:
            warn_of_missed_header(table, frame)
    names = {role: table.header[position] if table.header else position for role, position in positions.items()}
    summary = DataSummary(names, len(table.cells), len(frame), dropped, table.guessed_encoding)
    return Interactions(frame.reset_index(drop=True), summary, layout)


def _parse_column(table: Table, role: str, cells: pd.Series) -> pd.Series:
    if role in ID_ROLES:
        return parse_ids(table, cells)
    hint = f" If it holds times, pass time={cells.name} (--time {cells.name})." if table.header is None else ""
    numbers = parse_numbers(table, cells, _remedy(role) + hint)
    too_large = numbers.abs() > MAX_NUMBER
    if too_large.any():
        raise table.bad_cell(cells, too_large, f"is past the limit of {MAX_NUMBER:g}. {_remedy(role)}")
    return numbers


def _remedy(role: str) -> str:
    or_none = "" if role in ID_ROLES else f", or use none: {role}=False (--{role} none)"
    return f"Mend it, or choose another column with {option(role)}{or_none}."


def _format_counts(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def _read_like_fitted(
    source: Source, keywords: Mapping[str, Any], fitted: FileSchema, optional: bool
) -> Interactions | None:
    given = {role: keywords.get(role) for role in ROLE_COLUMNS}
    for role, column in given.items():
        if is_given(column) and role not in fitted.places:
            raise SettingError(f"The model was fitted without {role}s. Leave out {option(role)}, or fit it again.")
    names = [column for column in (*given.values(), *_fitted_names(fitted).values()) if isinstance(column, str)]
    options = fitted.given | {name: keywords[name] for name in fitted.given if keywords.get(name) is not None}
    table = read_table(source, names, **options)
    if len(table.cells) == 0:
        if optional:
            return None
        raise DataError(f"{table.origin} has no rows of data.")
    given = {role: _match_column(table, role, fitted) if column is None else column for role, column in given.items()}
    for role in ID_ROLES:
        if given[role] is False:
            remedy = describe_choices(table, role)
            raise DataError(f"{table.origin} lacks the {role}s' column ({_fitted_label(fitted, role)}). {remedy}")
    layout = replace(fitted, places=find_columns(table, given), given=options)
    return _parse_table(table, layout, keywords.get("time_format"))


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
        usual = find_by_usual_name(table, role, {position for position, name in enumerate(names) if name in seen})
        if usual is not None:
            return usual
        if fitted.header and all(fitted.header):
            return False
    position = fitted.places[role]
    # With fewer or more columns than the fit had, only the first two are sure.
    is_sure = table.width == fitted.width or (role in ID_ROLES and position < 2 <= table.width)
    return position if is_sure else False


def _fitted_names(fitted: FileSchema) -> dict[str, str]:
    return {role: fitted.header[position] for role, position in fitted.places.items() if fitted.header}


def _fitted_label(fitted: FileSchema, role: str) -> str:
    return repr(_fitted_names(fitted)[role]) if fitted.header else f"column {fitted.places[role]}"
