"""A table of features: named columns, each of numbers or of text."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.files.layout import is_number_or_date
from recsys_emb.files.numbers import NUMBER, distinct_text, parse_numbers
from recsys_emb.files.tables import Source, Table, read_table
from recsys_emb.files.vocabulary import spelling

# These count only among numbers: as text, NA may be Namibia.
_GAPS = ("na", "n/a", "nan", "null", "none", "-", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
_INFINITIES = {name: float(name) for name in ("inf", "-inf", "infinity", "-infinity")}
_CODE = r"0\d+|\d{16,}"  # a number would lose its zeros, or its last digits
NEARLY_ALL = 0.9


def read_features(source: Source, names: Collection[str], codes: Collection[str], **reading: Any) -> pd.DataFrame:
    """Columns that are among `names` get that spelling, and those among `codes` stay text whatever they hold."""
    table = read_table(source, names, **reading)
    if table.header is None and len(table.cells):
        table = _headed(table, names)
    if table.cells.empty:
        raise DataError(f"{table.origin} has no rows.")
    header = [name or f"x{place}" for place, name in enumerate(table.header or ())]
    absent = {spelling(name): name for name in names if name not in header and spelling(name)}
    columns = pd.Index([name if name in names else absent.get(spelling(name), name) for name in header])
    if columns.has_duplicates:
        raise DataError(f"{table.origin} has more than one column {columns[columns.duplicated()][0]!r}. Rename one.")
    cells = {
        name: table.cells[place] if name in codes else typed(table, table.cells[place])
        for place, name in enumerate(columns)
    }
    return pd.DataFrame(cells).reset_index(drop=True)


def _headed(table: Table, names: Collection[str]) -> Table:
    """Where nothing marked a header, the first row is one unless it looks like the others."""
    first, rest = table.cells.iloc[0], table.cells.iloc[1:]
    header = first.fillna("").astype(str).tolist()
    is_named = not set(map(spelling, names)).isdisjoint(map(spelling, header))
    if not is_named and (any(map(is_number_or_date, header)) or rest.eq(first).any(axis=None)):
        place = f"{table.origin}, {table.row_name(table.cells.index[0])}"
        raise DataError(
            f"{place}: this looks like data, not a header. Put a row of column names above it or, if it is one, "
            "pass --header."
        )
    return replace(table, header=header, cells=rest)


def typed(table: Table, cells: pd.Series) -> pd.Series:
    """A text file's column as numbers, if that is what it holds."""
    if not table.is_text:
        return cells
    filled = cells.dropna()
    places, text = distinct_text(filled)
    is_number = text.str.fullmatch(NUMBER)
    if text.str.fullmatch(_CODE).any() or (len(text) and not is_number.any()):
        return cells
    lowered = text.str.lower()
    if (is_text := ~is_number & ~lowered.isin([*_GAPS, *_INFINITIES])).any():
        if is_number.mean() > NEARLY_ALL:
            stray = pd.Series(is_text.to_numpy(bool)[places], filled.index)
            warnings.warn(str(table.bad_cell(filled, stray, "is not a number, so the column is text.")), stacklevel=1)
        return cells
    infinities = pd.Series(lowered.map(_INFINITIES).to_numpy(float)[places], filled.index).dropna()
    numbers = parse_numbers(table, filled[is_number.to_numpy(bool)[places]], "Mend it, or leave it blank.")
    numbers = numbers.reindex(cells.index).fillna(infinities)
    is_whole = len(filled) and infinities.empty and ids.is_integer(ids.as_integers_if_plain(pd.Index(text[is_number])))
    return numbers.astype("Int64") if is_whole else numbers
