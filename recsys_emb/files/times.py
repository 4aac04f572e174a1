"""A column of cells as times."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.files.numbers import distinct_text, parse_numbers
from recsys_emb.files.tables import Table

_UNIT = "datetime64[us]"
_REMEDY = f"Mend it, describe the column with {option('time_format')}, or ignore it with time=False (--time none)."
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d/%b/%y", "%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_DATE_ORDERS = {"dmy": ("%d/%m/%y", "%d/%m/%Y"), "mdy": ("%m/%d/%y", "%m/%d/%Y"), "ymd": ("%y/%m/%d",)}
_SMALL = 1e8  # as an epoch, before 1974


class Times(NamedTuple):
    """`style` is what the column settled and a shorter one might not: a format, a date order, `days` or `seconds`."""

    values: pd.Series
    style: str | None = None


def parse_times(table: Table, cells: pd.Series, time_format: str | None, style: str | None = None) -> Times:
    """`cells`, none of them blank, as times without a zone: in UTC where they had one.

    `style` is that of an earlier file, and holds wherever it fits.
    """
    if pd.api.types.is_datetime64_any_dtype(cells):
        return Times(_to_time(cells))
    if time_format is None and style and "%" in style:
        with suppress(DataError):
            return parse_times(table, cells, style)
    if time_format is None and pd.api.types.is_numeric_dtype(cells):
        return _from_numbers(parse_numbers(table, cells, _REMEDY), style)
    codes, text = distinct_text(cells)
    if time_format is None and text.str.fullmatch(r"-?\d+([.,]\d+)?").mean() > 0.5:
        return _from_numbers(parse_numbers(table, cells, _REMEDY), style)
    attempts = [Times(_to_time(text, time_format), time_format)] if time_format is not None else _readings(text)
    readings = {name: pd.Series(attempt.to_numpy()[codes], cells.index) for attempt, name in attempts}
    whole = [Times(reading, name) for name, reading in readings.items() if reading.notna().all()]
    if not whole:
        closest = max(readings.values(), key=pd.Series.count)
        raise table.bad_cell(cells, closest.isna(), f"is not a time like the others. {_REMEDY}")
    first, *others = [each for each in whole if each.style == style] or whole
    for other in others:
        if (differs := other.values != first.values).any():
            problem = f"could be day first or month first. Say which with {option('time_format')}, as in %d/%m/%Y."
            raise table.bad_cell(cells, differs, problem)
    return Times(first.values) if others else first


def _readings(text: pd.Series) -> Iterator[Times]:
    """The column as year-first times or, where that fails, in each other order of day, month and year."""
    text = text.str.replace(r"^(\d{4})年 ?(\d+)月 ?(\d+)日 ?", r"\1-\2-\3 ", regex=True)
    text = text.str.replace(r"(\d+)時(\d+)分(\d+)秒", r"\1:\2:\3", regex=True)
    text = text.str.replace(r"(\d+)時(\d+)分", r"\1:\2", regex=True).str.removesuffix("UTC").str.strip()
    year_first = _to_time(text.where(text.str.match(r"\d{4}")), "ISO8601")
    if year_first.notna().all():
        yield Times(year_first)
        return
    slashed = text.str.replace(r"^(\d+)[.-](\w+)[.-]", r"\1/\2/", regex=True)
    with duckdb.connect() as connection:
        connection.register("cells", pa.table({"cell": pa.array(slashed, pa.string())}))
        for order, dates in _DATE_ORDERS.items():
            formats = [date + clock for date in (*dates, *_NAMED_MONTHS) for clock in _CLOCKS]
            parsed = connection.execute("SELECT try_strptime(cell, ?) AS time FROM cells", [formats]).df()
            yield Times(year_first.fillna(parsed["time"].astype(_UNIT)), order)


def _from_numbers(numbers: pd.Series, style: str | None) -> Times:
    """Dates such as 20240304, a spreadsheet's days, or an epoch in the unit that its size suggests."""
    if numbers.between(19000101, 21001231).all() and (numbers % 1 == 0).all():
        dates = _to_time(numbers.astype(np.int64).astype(str), "%Y%m%d")
        if dates.notna().all():
            return Times(dates)
    if numbers.abs().max() >= _SMALL:
        style = None
    elif style not in ("days", "seconds"):  # these are 1970 to 2100 as days; as seconds, all on one day of 1970
        style = "days" if numbers.between(25569, 73050).all() else "seconds"
    if style == "days":
        numbers = ((numbers - 25569) * 86400).round(3)
    microseconds = numbers * 1e6
    while microseconds.abs().max() > 1e17:  # past the year 5000, so the unit is a finer one
        microseconds /= 1000
    return Times(pd.Series(microseconds.round().to_numpy(np.int64).view(_UNIT), numbers.index), style)


def _to_time(cells: pd.Series, time_format: str | None = None) -> pd.Series:
    try:
        times = pd.to_datetime(cells, format=time_format, utc=True, errors="coerce", cache=False)
    except (ValueError, TypeError) as error:
        raise SettingError(f"Cannot use time_format {time_format!r}: {error}") from None
    return times.dt.tz_localize(None).astype(_UNIT)
