"""Who did what: a file or DataFrame as one clean row for each event."""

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
from recsys_emb.io.cells import is_blank, parse_ids, parse_numbers
from recsys_emb.io.columns import (
    Column,
    by_usual_name,
    check_first_row,
    check_guesses,
    check_points,
    choices,
    find_columns,
    is_given,
)
from recsys_emb.io.header import normalize_name
from recsys_emb.io.limits import LARGEST_NUMBER
from recsys_emb.io.table import Source, Table, read_table
from recsys_emb.io.times import parse_event_times
from recsys_emb.markup import Displayed, for_a_notebook

FIELDS = {"user": "user_id", "item": "item_id", "rating": "rating", "weight": "weight", "time": "timestamp"}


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
        return asdict(self)

    def less(self, count: int, reason: str) -> "DataSummary":
        return replace(self, rows_kept=self.rows_kept - count, dropped=self.dropped | {reason: count})

    def __repr__(self) -> str:
        columns = ", ".join(
            f"{role} = {column if isinstance(column, str) else f'column {column}'}"
            for role, column in self.columns.items()
        )
        rows = f"{self.rows_read:,} read, {self.rows_kept:,} kept, {sum(self.dropped.values()):,} dropped"
        rows += f" ({_listed(self.dropped)})" * bool(self.dropped)
        guess = f"Encoding: {self.guessed_encoding}, by a guess. If names look garbled, pass {option('encoding')}\n"
        return guess * bool(self.guessed_encoding) + f"Columns: {escape_controls(columns)}\nRows: {rows}"


@dataclass(frozen=True)
class FileLayout:
    """What one file showed of how its like are to be read."""

    header: list[str] | None
    width: int
    places: dict[str, int]  # of each role
    time_style: str | None
    given: dict[str, Any]  # `sep`, `encoding` and `header`, each None unless it was given


class Interactions:
    """What `read_interactions` gives.

    `frame` has one row for each event, in file order: `user_id`, `item_id`, and those of `rating`, `weight`
    and `timestamp` that exist.
    """

    def __init__(self, frame: pd.DataFrame, summary: DataSummary, form: FileLayout) -> None:
        self.frame, self.form, self._summary = frame, form, summary

    def summary(self) -> DataSummary:
        return self._summary

    def without(self, rows: np.ndarray, reason: str) -> "Interactions":
        """`rows` is a mask."""
        return Interactions(self.frame[~rows], self._summary.less(int(rows.sum()), reason), self.form)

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
    """Read a path, a pandas, Polars or Arrow table, or a SciPy sparse matrix of users by items.

    A column is given by name or by position from 0, and `False` ignores one. Left out, it is found by its
    usual names or, with no header, by position: user, item, rating, time. `header` says whether there is one.

    >>> sales = pd.DataFrame({"顧客ID": [7, 7, None], "商品ID": ["007", "42", "42"], "数量": [2, -1, 1]})
    >>> read_interactions(sales).summary()
    Columns: user = 顧客ID, item = 商品ID, weight = 数量
    Rows: 3 read, 1 kept, 2 dropped (blank user: 1, weight of zero or less: 1)
    """
    given = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    reading: dict[str, Any] = {"sep": sep, "encoding": encoding, "header": header}
    table = read_table(source, [column for column in given.values() if isinstance(column, str)], **reading)
    if len(table.cells) == 0:
        raise DataError(f"{table.origin} has no rows of data.")
    form = FileLayout(table.header, table.width, find_columns(table, given), None, reading)
    guessed = [role for role in form.places if given[role] is None]
    interactions = parse_interactions(table, form, time_format, guessed)
    check_points(table, interactions.frame, form.places)
    del table
    pa.default_memory_pool().release_unused()  # or Arrow would keep what the cells took, twice the rows' own size
    return interactions


def parse_interactions(
    table: Table, form: FileLayout, time_format: str | None, guessed: Collection[str] = ()
) -> Interactions:
    """The roles that are `guessed` have places that nobody has confirmed."""
    found = form.places
    rows = pd.DataFrame({role: table.cells[column] for role, column in found.items()}, copy=False)
    dropped: dict[str, int] = {}

    def without(unusable: pd.Series, role: str, reason: str) -> pd.DataFrame:
        if not unusable.any():
            return rows
        dropped[reason] = int(unusable.sum())
        if unusable.all():
            raise DataError(f"{table.origin} has no usable rows ({_listed(dropped)}). {_remedy(role)}")
        return rows[~unusable]

    def cells(role: str) -> pd.Series:
        return rows[role].rename(found[role])

    for role in found:
        rows = without(is_blank(rows[role]), role, f"blank {role}")
    if "weight" in found:
        rows = rows.assign(weight=_parse(table, "weight", cells("weight")))
        rows = without(rows["weight"] <= 0, "weight", "weight of zero or less")
    columns = {FIELDS[role]: _parse(table, role, cells(role)) for role in found if role != "time"}
    if "time" in found:
        columns[FIELDS["time"]], style = parse_event_times(table, cells("time"), time_format, form.time_style)
        form = replace(form, time_style=style)
    frame = pd.DataFrame(columns, copy=False)
    if table.header is None:
        check_guesses(table, frame, {role: found[role] for role in guessed})
        if table.is_text and form.given["header"] is None:
            check_first_row(table, frame)
    names = {role: table.header[column] if table.header else column for role, column in found.items()}
    summary = DataSummary(names, len(table.cells), len(frame), dropped, table.guessed_encoding)
    return Interactions(frame.reset_index(drop=True), summary, form)


def latest_of_pairs(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each pair of a user and an item."""
    if "timestamp" in frame:
        frame = frame.sort_values("timestamp", kind="stable")
    return frame.drop_duplicates(["user_id", "item_id"], keep="last")


def as_interactions(data: Source | Interactions, columns: Mapping[str, Any]) -> Interactions:
    """What every `fit(data, **columns)` accepts."""
    check_keywords(data, columns)
    return data if isinstance(data, Interactions) else read_interactions(data, **columns)


def check_keywords(data: object, columns: Mapping[str, Any]) -> None:
    for keyword in columns:
        checks.one_of("keyword", keyword, read_interactions.__kwdefaults__ or ())
        if isinstance(data, Interactions):
            raise SettingError(f"These interactions are already read. Give {keyword}= to read_interactions.")


def _parse(table: Table, role: str, cells: pd.Series) -> pd.Series:
    if role in ("user", "item"):
        return parse_ids(table, cells)
    as_times = f" If it holds times, pass time={cells.name} (--time {cells.name})." * (table.header is None)
    numbers = parse_numbers(table, cells, _remedy(role) + as_times)
    if (huge := numbers.abs() > LARGEST_NUMBER).any():
        raise table.bad_cell(cells, huge, f"is past the limit of {LARGEST_NUMBER:g}. {_remedy(role)}")
    return numbers


def _remedy(role: str) -> str:
    none = f", or use none: {role}=False (--{role} none)" * (role not in ("user", "item"))
    return f"Mend it, or choose another column with {option(role)}{none}."


def _listed(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def read_update(
    data: Source | Interactions | None, keywords: Mapping[str, Any], fitted: FileLayout, optional: bool
) -> Interactions | None:
    """They have the roles that the fit had, though they may lack times. `keywords` say where this file differs.

    If they are `optional`, no rows give None and not an error.
    """
    check_keywords(data, keywords)
    rows = data if isinstance(data, Interactions | None) else _read_update(data, keywords, fitted, optional)
    if rows is None:
        return None
    for role in (role for role in fitted.places if FIELDS[role] not in rows.frame):
        if role != "time":
            raise DataError(
                f"The model was fitted with {role}s{_as_named(fitted, role)}, but these rows have none. "
                f"Add that column, or name it with {option(role)}."
            )
        if keywords.get("time") is not False:
            warnings.warn(
                f"The model was fitted with times{_as_named(fitted, role)}, but these rows have none. They get its "
                f"latest time, and would count twice if sent twice. Name their column with {option('time')}.",
                stacklevel=4,
            )
    return rows


def _read_update(
    source: Source, keywords: Mapping[str, Any], fitted: FileLayout, optional: bool
) -> Interactions | None:
    given = {role: keywords.get(role) for role in FIELDS}
    for role in (role for role, column in given.items() if is_given(column) and role not in fitted.places):
        raise SettingError(f"The model was fitted without {role}s. Leave out {option(role)}, or fit it again.")
    names = [column for column in (*given.values(), *_names(fitted).values()) if isinstance(column, str)]
    reading = {name: then if keywords.get(name) is None else keywords[name] for name, then in fitted.given.items()}
    table = read_table(source, names, **reading)
    if len(table.cells) == 0:
        if optional:
            return None
        raise DataError(f"{table.origin} has no rows of data.")
    given = {role: _place(table, role, fitted) if column is None else column for role, column in given.items()}
    for role in (role for role in ("user", "item") if given[role] is False):
        raise DataError(f"{table.origin} lacks the {role}s' column{_as_named(fitted, role)}. {choices(table, role)}")
    form = replace(fitted, places=find_columns(table, given), given=reading)
    return parse_interactions(table, form, keywords.get("time_format"))


def _place(table: Table, role: str, fitted: FileLayout) -> Column:
    """By the fit's name for it, or else by a usual name that the fit did not pass over, or else by position."""
    if role not in fitted.places:
        return False
    if table.header is not None:
        names = [normalize_name(name) for name in table.header]
        if (name := _names(fitted).get(role)) and (name in table.header or "" != normalize_name(name) in names):
            return name
        seen = set(map(normalize_name, fitted.header or ()))
        usual = by_usual_name(table, role, {place for place, name in enumerate(names) if name in seen})
        if usual is not None or (fitted.header and all(fitted.header)):
            return False if usual is None else usual
    if table.width == fitted.width:
        return fitted.places[role]
    # With fewer or more columns than the fit had, only the first two are sure.
    return fitted.places[role] if role in ("user", "item") and fitted.places[role] < 2 <= table.width else False


def _names(fitted: FileLayout) -> dict[str, str]:
    return {role: fitted.header[place] for role, place in fitted.places.items() if fitted.header}


def _as_named(fitted: FileLayout, role: str) -> str:
    return f" ({_names(fitted)[role]!r})" if fitted.header else f" (column {fitted.places[role]})"
