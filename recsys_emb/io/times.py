"""A column of cells as times: written dates in English or Japanese, epochs, and a spreadsheet's days."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.cells import factorize_text, is_rare, parse_numbers
from recsys_emb.io.csv import connect_duckdb
from recsys_emb.io.table import Table

WRITTEN_DATE = (
    r"((\d{4}|(令和|平成|昭和|[RHS])(\d\d?|元))[-/.年] ?\d\d?[-/.月] ?\d\d?日?"
    r"|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}"
    r"|[A-Za-z]{3,9} \d\d?, \d{4}|\d\d?/\d\d?/\d\d)( ?\(.\))?([ T]?(午[前後] ?)?\d\d?[:時].*)?"
)
_DTYPE = "datetime64[us]"
_HOURS = {"h": 1, "hour": 1, "時間": 1, "d": 24, "day": 24, "日": 24, "日間": 24, "w": 168, "week": 168, "週間": 168}
_REMEDY = f"Mend it, describe the column with {option('time_format')}, or ignore it with time=False (--time none)."
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_UNAMBIGUOUS_DATES = ("%d/%b/%y", "%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%Y/%m/%d")
_DATE_ORDERS = {"dmy": ("%d/%m/%y", "%d/%m/%Y"), "mdy": ("%m/%d/%y", "%m/%d/%Y"), "ymd": ("%y/%m/%d",)}
# %Y takes any number, so a year that comes out small was a day or a month.
_STRPTIME_SQL = "SELECT CASE WHEN year(t) > 999 THEN t END FROM (SELECT try_strptime(cell, ?) AS t FROM cells)"
_ZONED = r"^(?P<time>.*:[\d.]+)(?P<sign>[+-])(?P<hours>[01][0-9]):?(?P<minutes>[0-5][0-9])$"
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by length
_ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925, "R": 2018, "H": 1988, "S": 1925}  # the year before an era
# Substitutions that turn other spellings of a time into those above.
_RESPELLINGS: dict[str, Any] = {
    r"^(令和|平成|昭和|[RHS])(\d\d?|元)(?=[-/.年])": lambda era: str(_ERAS[era[1]] + int(era[2].replace("元", "1"))),
    r" ?\([月火水木金土日](曜日?)?\) ?|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ": " ",
    r"^(\d{4})年 ?(\d+)月 ?(\d+)日 ?": r"\1-\2-\3 ",
    r"(\d+)時(\d+)分(\d+)秒": r"\1:\2:\3",
    r"(\d+)時(\d+)分": r"\1:\2",
    r"(午前|午後) ?0?0:": r"\g<1>12:",
    r"午前 ?([\d:]+)": r"\1 AM",
    r"午後 ?([\d:]+)": r"\1 PM",
    r" ?(UTC|GMT)$": "",
    r" ?JST$": "+09:00",
    r" ([+-]\d\d:?\d\d)$": r"\1",
}
_MIN_EPOCH = 1e8  # seconds, or 1973. Smaller numbers may be a spreadsheet's days
_MAX_SECONDS = 3e11  # just past the year 9999. Larger numbers are in a finer unit
_DAY_1970, _DAY_2100 = 25569, 73050  # as a spreadsheet counts days


class Times(NamedTuple):
    """Parsed times, and the style that the column was found to have, which a shorter column might not show."""

    values: pd.Series
    style: str | None = None  # a format, a date order such as `dmy`, `days`, `seconds` or `epoch`


def parse_times(table: Table, cells: pd.Series, time_format: str | None, style: str | None = None) -> Times:
    """Parse cells, none of them blank, as times without a zone: in UTC where they had one.

    A few cells that are no times give NaT, as does one placeholder that is repeated. More are an error. `style` is that
    of an earlier file, and holds wherever it fits.
    """
    if pd.api.types.is_datetime64_any_dtype(cells):
        return Times(_to_time(cells))
    if time_format is None and style and "%" in style:
        with suppress(DataError):
            return parse_times(table, cells, style)
    if time_format is None and _are_numbers(cells):
        numbers = parse_numbers(table, cells, _REMEDY)
        candidates = [_from_numbers(numbers, style)]
        if style is None:
            _refuse_misread_dates(table, cells, numbers, candidates[0].values)
    else:
        codes, text = factorize_text(cells)
        found = _candidate_times(text) if time_format is None else [Times(_to_time(text, time_format), time_format)]
        candidates = [Times(pd.Series(times.values.to_numpy()[codes], cells.index), times.style) for times in found]
    most = max(times.values.count() for times in candidates)
    best = [times for times in candidates if times.values.count() == most]
    first, *others = [times for times in best if times.style == style] or best
    wrong = first.values.isna()
    is_placeholder = 2 * most > len(cells) and cells[wrong].astype(str).nunique() == 1
    if wrong.any() and not (is_rare(wrong) or is_placeholder):
        raise table.bad_cell(cells, wrong, f"is not a time like the others. {_REMEDY}")
    for other in others:
        differs = (other.values != first.values) & ~wrong
        if differs.any():
            if any(times.style == "ymd" for times in best):
                doubt, example = "year first, day first or month first", "%y/%m/%d or %d/%m/%y"
            else:
                doubt, example = "day first or month first", "%d/%m/%Y"
            problem = f"could be {doubt}. Say which with {option('time_format')}, as in {example}."
            raise table.bad_cell(cells, differs, problem)
    return Times(first.values) if others else first


def _refuse_misread_dates(table: Table, cells: pd.Series, numbers: pd.Series, times: pd.Series) -> None:
    """Refuse dates that would pass for epochs: 240304 in 1970, and 20240304100000000 or 2.02403E+13 in 2611."""
    step = len(numbers) // 1000 + 1
    sample = numbers.iloc[::step]
    short = sample[sample.between(1e5, 1e6, "left")].astype(np.int64).astype(str)
    are_short_dates = short.nunique() > 2 and _to_time(short, "%y%m%d").count() > 0.9 * len(sample)
    is_far = (sample.between(1.9e13, 2.1e13) | sample.between(1.9e16, 2.1e16)) & (times.iloc[::step].dt.year > 2500)
    if are_short_dates or is_far.mean() > 0.5:
        problem = (
            f"looks like a date written as digits. Describe it with {option('time_format')}, as in %y%m%d or "
            "%Y%m%d%H%M%S%f. If a spreadsheet has rounded it, export the column again, as text."
        )
        raise table.bad_cell(cells, numbers > 0, problem)


def look_like_times(cells: pd.Series) -> bool:
    """Whether most of these cells, none of them blank, are written dates, or numbers that make dates of our time."""
    if cells.empty or pd.api.types.is_datetime64_any_dtype(cells):
        return not cells.empty
    codes, text = factorize_text(cells)
    numbers = pd.to_numeric(text, errors="coerce").dropna().astype(np.float64)
    is_time = text.str.fullmatch(WRITTEN_DATE).astype(bool)
    if len(numbers):
        is_time[numbers.index] = _from_numbers(numbers, None).values.dt.year.between(1990, 2050)
    return is_time.to_numpy()[codes].mean() > 0.9


def _are_numbers(cells: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(cells):
        return True
    sample = factorize_text(cells.iloc[:: len(cells) // 1000 + 1])[1]
    return sample.str.fullmatch(r"-?\d+([.,]\d+)?([eE]\+?\d\d?)?").mean() > 0.5


def _candidate_times(text: pd.Series) -> Iterator[Times]:
    """Yield the column as year-first times or, where that fails, in each other order of day, month and year."""
    year_first = _parse_year_first(text)
    rest = text[year_first.isna()]
    if not rest.empty:
        for pattern, spelling in _RESPELLINGS.items():
            rest = rest.str.replace(pattern, spelling, regex=True).str.strip()
        year_first = year_first.fillna(_parse_year_first(rest))
    if year_first.notna().all():
        yield Times(year_first)
        return
    # DuckDB is given no zones, since with one it takes 30 February for 1 March.
    zones = rest.str.extract(_ZONED).fillna({"time": rest, "hours": "0", "minutes": "0"})
    hours, minutes = (zones["sign"].fillna("") + zones[unit] for unit in ("hours", "minutes"))
    offsets = pd.to_timedelta(60 * hours.astype(int) + minutes.astype(int), "min").astype("timedelta64[us]")
    slashed = zones["time"].str.replace(r"^(\d+)[.-](\w+)[.-]", r"\1/\2/", regex=True)
    with connect_duckdb() as connection:
        connection.register("cells", pa.table({"cell": pa.array(slashed, pa.string())}))
        for order, dates in _DATE_ORDERS.items():
            formats = [date + clock for date in (*dates, *_UNAMBIGUOUS_DATES) for clock in _CLOCK_FORMATS]
            parsed = connection.sql(_STRPTIME_SQL, params=[formats]).to_arrow_table()[0].to_pandas()
            yield Times(year_first.fillna(parsed.astype(_DTYPE).set_axis(rest.index) - offsets), order)


def _parse_year_first(text: pd.Series) -> pd.Series:
    return _to_time(text.where(text.str.match(r"\d{4}[^年]*$")), "ISO8601")


def _from_numbers(numbers: pd.Series, style: str | None) -> Times:
    """Parse dates such as 20240304, a spreadsheet's days, or an epoch, whichever most of the numbers are."""
    sample = numbers.iloc[:: len(numbers) // 10_000 + 1]
    sample = sample[sample > 0] if (sample > 0).any() else sample  # a zero is the usual placeholder
    digits = len(f"{sample.median():.0f}")
    # Where an earlier file had seconds, a few more of them may make dates by chance.
    form = None if (digits, style) in ((6, "seconds"), (10, "epoch")) else _COMPACT_FORMATS.get(digits)
    if form and _compact_dates(sample, digits, form).notna().mean() > 0.5:
        return Times(_compact_dates(numbers, digits, form))
    is_epoch = sample.abs().median() >= _MIN_EPOCH
    if is_epoch:
        style = "epoch"
    elif style not in ("days", "seconds"):  # as seconds, such days would all fall on one day of 1970
        style = "days" if sample.between(_DAY_1970, _DAY_2100).mean() > 0.9 else "seconds"
    if style == "days":
        numbers = ((numbers - _DAY_1970) * 86400).round(3)
    seconds = numbers.to_numpy()
    for _ in range(3 if is_epoch else 0):  # its size shows the unit of each, since two sources may have written them
        if seconds.max() >= _MAX_SECONDS:
            seconds = np.where(seconds < _MAX_SECONDS, seconds, seconds / 1000)
    is_time = np.abs(seconds) < _MAX_SECONDS
    times = (np.where(is_time, seconds, 0) * 1e6).round().astype(np.int64).view(_DTYPE)
    times[~is_time] = np.datetime64("NaT")
    return Times(pd.Series(times, numbers.index, copy=False), style)


def _compact_dates(numbers: pd.Series, digits: int, form: str) -> pd.Series:
    years = numbers // 10 ** (digits - 4)
    fits = (years.between(1900, 2100) | (years == 9999)) & (numbers % 1 == 0)
    codes, distinct = pd.factorize(numbers[fits].astype(np.int64))
    dates = _to_time(pd.Series(distinct.astype(str)), form).to_numpy()
    return pd.Series(dates[codes], numbers.index[fits]).reindex(numbers.index)


def _to_time(cells: pd.Series, time_format: str | None = None) -> pd.Series:
    try:
        times = pd.to_datetime(cells, format=time_format, utc=True, errors="coerce", cache=False)
    except (ValueError, TypeError) as error:
        raise SettingError(f"Cannot use time_format {time_format!r}: {error}") from None
    return times.dt.tz_localize(None).astype(_DTYPE)


def parse_period(given: object) -> pd.Timedelta | None:
    """A length of time, or None if this is not one.

    >>> parse_period("2週間"), parse_period("36 hours"), parse_period(14)
    (Timedelta('14 days 00:00:00'), Timedelta('1 days 12:00:00'), None)
    """
    with suppress(ValueError, OverflowError):
        if isinstance(given, datetime.timedelta | np.timedelta64):
            return pd.Timedelta(given) if pd.Timedelta(given) >= pd.Timedelta(0) else None
        if period := re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_HOURS)})s?", str(given).strip().lower()):
            return pd.Timedelta(hours=float(period[1]) * _HOURS[period[2]])
    return None
