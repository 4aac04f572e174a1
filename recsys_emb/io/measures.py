"""Columns of features whose text is really numbers or dates, as businesses write them, and their rows of totals."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.display import warn
from recsys_emb.errors import DataError
from recsys_emb.io.cells import (
    CODE,
    NUMBER,
    WITH_POINT,
    factorize_text,
    infer_plain_numbers,
    is_blank,
    is_gap,
    is_rare,
    parse_numbers,
    with_minus_signs,
)
from recsys_emb.io.frames import reader_of
from recsys_emb.io.table import Table
from recsys_emb.io.times import WRITTEN_DATE, parse_times

# After a number, other letters may make a label of it, such as 30代 or 3LDK.
USUAL_UNITS = {
    *(
        "",
        "$",
        "¥",
        "€",
        "£",
        "%",
        "千円",
        "万円",
        "百万円",
        "ドル",
        "pt",
        "個",
        "点",
        "件",
        "人",
        "名",
        "本",
        "枚",
        "台",
    ),
    *("回", "歳", "才", "秒", "分", "時間", "mg", "g", "kg", "mm", "cm", "m", "km", "m2", "坪", "ml", "mL", "L"),
}
_WITH_UNIT = rf"^(?P<minus>[-▲△]?)(?P<before>[$¥€£\\]?) ?(?P<number>{NUMBER}) ?(?P<after>[^\d\s|]{{0,4}}|m2)$"
_WITH_DECIMAL_POINT = {"¥", "$", "£"}  # beside these, a comma parts thousands
_INFINITIES = {name: float(name) for name in ("inf", "-inf", "infinity", "-infinity")}
_TOTAL = r"(?i)[\[【(<]?((grand |sub ?-?)?totals?|sum|[総合小]? ?合? ?計)[\]】)>:]?"


class WrittenForm(NamedTuple):
    """How a column's numbers or dates are written. A later, shorter column might not show it."""

    measure: str  # `number` or `moment`
    unit: str = ""
    style: str | None = None  # the decimal mark, or as in `Times`


def table_of(frame: pd.DataFrame) -> Table:
    """A DataFrame's columns just as they are, with none flattened."""
    cells = frame.reset_index(drop=True)
    return Table("The table", "memory", list(frame), cells.shape[1], len(cells), reader_of(cells), "row {}".format)


def infer_numbers(table: Table, cells: pd.Series) -> pd.Series:
    """A column of text as numbers, if that is what it holds apart from gaps. A rare word among them is one."""
    if not table.is_text:
        return infer_plain_numbers(cells)
    filled = cells.dropna()
    codes, text = factorize_text(filled)
    is_number = with_minus_signs(text).str.fullmatch(NUMBER)
    if text.str.fullmatch(CODE).any() or (len(text) and not is_number.any()):
        return cells
    lowered = text.str.lower()
    is_text = ~is_number & ~is_gap(text) & ~lowered.isin(list(_INFINITIES))
    strays = pd.Series(is_text.to_numpy(bool)[codes], filled.index)
    if strays.any():
        are_codes = text[is_number].str.isdigit().all() and text[is_text].str.fullmatch(r"[A-Z\d-]*\d[A-Z\d-]*").all()
        if are_codes or not is_rare(strays):
            return cells
        problem = f"is not a number like the others. Such cells are read as gaps: {strays.sum():,} in all."
        warn(str(table.bad_cell(filled, strays, problem)))
    infinities = pd.Series(lowered.map(_INFINITIES).to_numpy(float)[codes], filled.index).dropna()
    numbers = parse_numbers(table, filled[is_number.to_numpy(bool)[codes]], "Mend it, or leave it blank.")
    numbers = numbers.reindex(cells.index).fillna(infinities)
    digits = pd.Index(text[is_number].str.replace(",", ""))
    is_whole = len(filled) and (numbers.dropna() % 1 == 0).all() and ids.is_integer(ids.as_integers_if_plain(digits))
    return numbers.astype("Int64") if is_whole else numbers


def infer_measures(table: Table, cells: pd.Series) -> pd.Series:
    """A column of text as dates, or as numbers with one unit, if that is what it holds apart from gaps."""
    form = find_written_form(table, cells)
    return cells if form is None else parse_written(table, cells, form)[0]


def find_written_form(table: Table, cells: pd.Series) -> WrittenForm | None:
    """The form of a column of written dates, or of numbers with a unit or separators. A rare word is passed over.

    >>> prices = pd.DataFrame({"price": ["￥1,280", "980円", None]})
    >>> find_written_form(table_of(prices), table_of(prices).column(0))
    WrittenForm(measure='number', unit='¥', style='.')
    """
    if pd.api.types.infer_dtype(cells) != "string":
        return None
    sample = cells.dropna().iloc[:: len(cells) // 1000 + 1]
    if not any(re.search(r"\d", cell) for cell in sample):
        return None
    codes, text = factorize_text(cells[~is_gap(cells)])

    def nearly_all(matches: pd.Series) -> bool:
        return matches.any() and (matches.all() or is_rare(~pd.Series(matches.to_numpy(bool)[codes])))

    if nearly_all(text.str.fullmatch(WRITTEN_DATE)):
        form = WrittenForm("moment")
    elif nearly_all(text.str.fullmatch(_WITH_UNIT)):
        numbers, units = _split_units(text)
        (unit, *others) = set(units.dropna()) - {""} or {""}
        is_grouped = numbers.str.contains(",").any() and numbers.dropna().str.fullmatch(WITH_POINT).all()
        if others or (unit not in USUAL_UNITS and (units == "").any()) or not (unit or is_grouped):
            return None
        form = WrittenForm("number", unit)
    else:
        return None
    try:
        return parse_written(table, cells, form)[1]
    except DataError:
        warn(
            f"{table.origin}, {table.label(cells.name)}: cells such as {text.iloc[0]!r} have no one sure reading, so "
            "the column is text. Write dates as 2024-03-04, and numbers with no thousands separator."
        )
        return None


def parse_written(table: Table, cells: pd.Series, form: WrittenForm) -> tuple[pd.Series, WrittenForm]:
    """The cells that have this form, parsed, with gaps for the others; and the form with the style that they show."""
    filled = cells.dropna()
    codes, text = factorize_text(filled)
    if form.measure == "moment":
        dates = filled[text.str.fullmatch(WRITTEN_DATE).to_numpy(bool)[codes]]
        if dates.empty:
            return pd.Series(pd.NaT, cells.index, "datetime64[us]"), form
        times = parse_times(table, dates, None, form.style)
        if form.style and times.style not in (None, form.style):  # or one cell would change how all are read
            raise DataError(
                f"The dates were written in the order {form.style}, but some of these fit only {times.style}."
            )
        return times.values.reindex(cells.index), form._replace(style=times.style)
    written, units = _split_units(text)
    written = written.where(units.isin(["", form.unit]))
    has_points = written.dropna().str.fullmatch(WITH_POINT).all()
    mark = form.style or ("." if form.unit in _WITH_DECIMAL_POINT and has_points else table.decimal)
    numbers = pd.Series(written.to_numpy(object)[codes], filled.index, str, cells.name).dropna()
    numbers = parse_numbers(replace(table, decimal=mark), numbers, "Write it as the others are.").reindex(cells.index)
    is_whole = not written.str.contains(".", regex=False).any() and (numbers.dropna().abs() % 1 == 0).all()
    style = mark or ("." if has_points else ",")
    return numbers.astype("Int64") if is_whole and not (numbers.abs() > 1e15).any() else numbers, form._replace(
        style=style
    )


def _split_units(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each cell's number and its unit, both as text, or missing if it is no number. Shift-JIS's ¥ is a backslash."""
    pieces = text.str.extract(_WITH_UNIT)
    numbers = pieces["number"].mask(pieces["minus"].fillna("") != "", "-" + pieces["number"])
    units = (pieces["before"].fillna("") + pieces["after"].fillna("")).replace(["円", "\\"], "¥")
    return numbers, units.where(numbers.notna())


def find_totals(cells: pd.DataFrame) -> np.ndarray:
    """The positions of the rows of totals: a word such as 合計 or Total, and then nothing but numbers and blanks.

    Since a name may be such a word, the row must also leave out what the others have, or add up a column.

    >>> find_totals(pd.DataFrame({"firm": ["Total", "Shell", "Total"], "sales": [3, 4, 7]})).tolist()
    [2]
    """
    is_labelled = np.zeros(len(cells), bool)
    for _, column in cells.items():
        if pd.api.types.infer_dtype(column) in ("string", "mixed-integer"):
            codes, text = factorize_text(column.where(column.notna(), ""))
            is_labelled |= text.str.fullmatch(_TOTAL).to_numpy(bool)[codes]
    if not is_labelled.any() or is_labelled.all():
        return np.zeros(0, np.int64)
    is_always_filled = ~cells[~is_labelled].apply(is_blank).any().to_numpy(bool)
    blanks, totals = cells[is_labelled].apply(is_blank).to_numpy(bool), []
    for row, is_empty in zip(np.flatnonzero(is_labelled), blanks, strict=True):
        label, *rest = _as_plain_text(cells.iloc[row][~is_empty])
        if re.fullmatch(_TOTAL, label) and all(re.fullmatch(_WITH_UNIT, cell) for cell in rest):
            is_last = row == len(cells) - 1
            if (is_empty & is_always_filled).any() or (is_last and _ends_in_a_sum(cells, is_labelled)):
                totals.append(row)
    return np.array(totals, np.int64)


def _as_plain_text(cells: Iterable[object]) -> list[str]:
    codes, text = factorize_text(pd.Series(list(cells), dtype=object))
    return text.to_numpy()[codes].tolist()


def _ends_in_a_sum(cells: pd.DataFrame, is_labelled: np.ndarray) -> bool:
    """Whether a column's last cell is the sum of those above, with or without the ones that may be subtotals."""
    for _, column in cells.items():
        written = _split_units(pd.Series(_as_plain_text(column), dtype=str))[0].str.replace(",", "")
        numbers = pd.to_numeric(written, errors="coerce").to_numpy(float, na_value=np.nan)
        sums = np.nansum(numbers[:-1]), np.nansum(numbers[~is_labelled])
        if numbers[-1] != 0 and np.isclose(numbers[-1], sums).any():
            return True
    return False


def without_totals(table: Table) -> Table:
    """The table less its rows of totals, with a warning if it has any."""
    totals = find_totals(table.cells)
    if not len(totals):
        return table
    more = f", as are {len(totals) - 1:,} more" if len(totals) > 1 else ""
    warn(f"{table.origin}, {table.row_name(totals[0])}: this row of totals is left out{more}.")
    return table.take(np.delete(np.arange(len(table)), totals))
