"""Who did what: a file or DataFrame as one clean row for each event."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from recsys_emb import checks
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.files.columns import Column, find_columns
from recsys_emb.files.id_columns import is_blank, parse_ids
from recsys_emb.files.numbers import parse_numbers
from recsys_emb.files.tables import Source, Table, read_table
from recsys_emb.files.times import parse_times

FIELDS = {"user": "user_id", "item": "item_id", "rating": "rating", "weight": "weight", "time": "timestamp"}


@dataclass(frozen=True, repr=False)
class DataSummary:
    """Which column became what, and what became of the rows: read = kept + dropped."""

    columns: dict[str, str | int]
    rows_read: int
    rows_kept: int
    dropped: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        columns = ", ".join(
            f"{role} = {column if isinstance(column, str) else f'column {column}'}"
            for role, column in self.columns.items()
        )
        rows = f"{self.rows_read:,} read, {self.rows_kept:,} kept, {sum(self.dropped.values()):,} dropped"
        return f"Columns: {columns}\nRows: {rows}" + (f" ({_listed(self.dropped)})" if self.dropped else "")


@dataclass(frozen=True)
class Form:
    """What one file showed of how its like are to be read."""

    header: list[str] | None
    width: int
    places: dict[str, int]  # of each role
    time_style: str | None
    sep: str | None  # if it was given
    encoding: str | None  # likewise


class Interactions:
    """What `read_interactions` gives.

    `frame` has one row for each event, in file order: `user_id`, `item_id`, and those of `rating`, `weight`
    and `timestamp` that exist.
    """

    def __init__(self, frame: pd.DataFrame, summary: DataSummary, form: Form) -> None:
        self.frame = frame
        self._summary, self._form = summary, form

    def summary(self) -> DataSummary:
        return self._summary

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"Interactions\n{self._summary}"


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
) -> Interactions:
    """Read a path or a DataFrame.

    A column is given by name or by position from 0, and `False` ignores one. Left out, it is found by its
    usual names or, with no header, by position: user, item, rating, time.

    >>> sales = pd.DataFrame({"顧客ID": [7, 7, None], "商品ID": ["007", "42", "42"], "数量": [2, -1, 1]})
    >>> read_interactions(sales).summary()
    Columns: user = 顧客ID, item = 商品ID, weight = 数量
    Rows: 3 read, 1 kept, 2 dropped (blank user: 1, weight of zero or less: 1)
    """
    given = {"user": user, "item": item, "rating": rating, "weight": weight, "time": time}
    table = read_table(source, [column for column in given.values() if isinstance(column, str)], sep, encoding)
    if len(table.cells) == 0:
        raise DataError(f"{table.origin} has no rows of data.")
    form = Form(table.header, table.width, find_columns(table, given), None, sep, encoding)
    return parse_interactions(table, form, time_format)


def parse_interactions(table: Table, form: Form, time_format: str | None) -> Interactions:
    found = form.places
    rows = pd.DataFrame({role: table.cells[column] for role, column in found.items()}, copy=False)
    dropped: dict[str, int] = {}

    def without(unusable: pd.Series, reason: str) -> pd.DataFrame:
        if not unusable.any():
            return rows
        dropped[reason] = int(unusable.sum())
        if unusable.all():
            raise DataError(f"{table.origin} has no usable rows ({_listed(dropped)}). Check its columns.")
        return rows[~unusable]

    def cells(role: str) -> pd.Series:
        return rows[role].rename(found[role])

    for role in found:
        rows = without(is_blank(rows[role]), f"blank {role}")
    if "weight" in found:
        rows = rows.assign(weight=_parse(table, "weight", cells("weight")))
        rows = without(rows["weight"] <= 0, "weight of zero or less")
    columns = {FIELDS[role]: _parse(table, role, cells(role)) for role in found if role != "time"}
    if "time" in found:
        columns[FIELDS["time"]], style = parse_times(table, cells("time"), time_format, form.time_style)
        form = replace(form, time_style=style)
    frame = pd.DataFrame(columns, copy=False).reset_index(drop=True)
    names = {role: table.header[column] if table.header else column for role, column in found.items()}
    return Interactions(frame, DataSummary(names, len(table.cells), len(frame), dropped), form)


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
    remedy = f"Mend it, choose another column with {option(role)}, or use none: {role}=False (--{role} none)."
    numbers = parse_numbers(table, cells, remedy)
    if role == "rating" and table.header is None and numbers.min() > 1e6:
        problem = f"is too large for a rating. If the column holds times, pass time={cells.name} (--time {cells.name})."
        raise table.bad_cell(cells, numbers > 1e6, problem)
    return numbers


def _listed(dropped: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
