"""A column of cells as times."""

from collections.abc import Iterator

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb.errors import SettingError, option
from recsys_emb.files.numbers import distinct_text, parse_numbers
from recsys_emb.files.tables import Table

_UNIT = "datetime64[us]"
_REMEDY = f"Mend it, describe the column with {option('time_format')}, or ignore it with time=False (--time none)."
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d/%b/%y", "%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_DATE_ORDERS = (("%d/%m/%y", "%d/%m/%Y"), ("%m/%d/%y", "%m/%d/%Y"), ("%y/%m/%d",))


def parse_times(table: Table, cells: pd.Series, time_format: str | None) -> pd.Series:
    """`cells`, none of them blank, as times without a zone: in UTC where they had one."""
    if pd.api.types.is_datetime64_any_dtype(cells):
        return _to_time(cells)
    if time_format is None and pd.api.types.is_numeric_dtype(cells):
        return _from_numbers(parse_numbers(table, cells, _REMEDY))
    codes, text = distinct_text(cells)
    if time_format is None and text.str.fullmatch(r"-?\d+([.,]\d+)?").mean() > 0.5:
        return _from_numbers(parse_numbers(table, cells, _REMEDY))
    attempts = [_to_time(text, time_format)] if time_format is not None else list(_readings(text))
    readings = [pd.Series(attempt.to_numpy()[codes], cells.index) for attempt in attempts]
    whole = [reading for reading in readings if reading.notna().all()]
    if not whole:
        closest = max(readings, key=pd.Series.count)
        raise table.bad_cell(cells, closest.isna(), f"is not a time like the others. {_REMEDY}")
    for other in whole[1:]:
        if (other != whole[0]).any():
            problem = f"could be day first or month first. Say which with {option('time_format')}, as in %d/%m/%Y."
            raise table.bad_cell(cells, other != whole[0], problem)
    return whole[0]


def _readings(text: pd.Series) -> Iterator[pd.Series]:
    """The column as year-first times or, where that fails, in each other order of day, month and year."""
    text = text.str.replace(r"^(\d{4})年 ?(\d+)月 ?(\d+)日 ?", r"\1-\2-\3 ", regex=True)
    text = text.str.replace(r"(\d+)時(\d+)分(\d+)秒", r"\1:\2:\3", regex=True)
    text = text.str.replace(r"(\d+)時(\d+)分", r"\1:\2", regex=True).str.removesuffix("UTC").str.strip()
    year_first = _to_time(text.where(text.str.match(r"\d{4}")), "ISO8601")
    if year_first.notna().all():
        yield year_first
        return
    slashed = text.str.replace(r"^(\d+)[.-](\w+)[.-]", r"\1/\2/", regex=True)
    with duckdb.connect() as connection:
        connection.register("cells", pa.table({"cell": pa.array(slashed, pa.string())}))
        for dates in _DATE_ORDERS:
            formats = [date + clock for date in (*dates, *_NAMED_MONTHS) for clock in _CLOCKS]
            parsed = connection.execute("SELECT try_strptime(cell, ?) AS time FROM cells", [formats]).df()
            yield year_first.fillna(parsed["time"].astype(_UNIT))


def _from_numbers(numbers: pd.Series) -> pd.Series:
    """Dates such as 20240304, a spreadsheet's days, or an epoch in the unit that its size suggests."""
    if numbers.between(19000101, 21001231).all() and (numbers % 1 == 0).all():
        dates = _to_time(numbers.astype(np.int64).astype(str), "%Y%m%d")
        if dates.notna().all():
            return dates
    if numbers.between(25569, 73050).all():  # 1970 to 2100 as days; as seconds, all on one day of 1970
        numbers = ((numbers - 25569) * 86400).round(3)
    microseconds = numbers * 1e6
    while microseconds.abs().max() > 1e17:  # past the year 5000, so the unit is a finer one
        microseconds /= 1000
    return pd.Series(microseconds.round().to_numpy(np.int64).view(_UNIT), numbers.index)


def _to_time(cells: pd.Series, time_format: str | None = None) -> pd.Series:
    try:
        times = pd.to_datetime(cells, format=time_format, utc=True, errors="coerce", cache=False)
    except (ValueError, TypeError) as error:
        raise SettingError(f"Cannot use time_format {time_format!r}: {error}") from None
    return times.dt.tz_localize(None).astype(_UNIT)
