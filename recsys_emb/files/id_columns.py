"""A column of cells as exact IDs."""

import warnings

import numpy as np
import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.files.limits import LONGEST_ID
from recsys_emb.files.sheets import INEXACT
from recsys_emb.files.tables import Table

_ROUNDED = r"-?\d[.,]\d+E\+\d\d"


def parse_ids(table: Table, cells: pd.Series) -> pd.Series:
    """`cells`, none of them blank, as int64 or as text."""
    if ids.is_integer(cells):
        return cells
    try:
        codes, distinct = ids.factorize(cells)
    except DataError as error:
        raise DataError(f"{table.origin}, {table.label(cells.name)}: {error}") from None
    if table.medium != "memory" and not ids.is_integer(distinct):
        distinct = ids.as_integers_if_plain(distinct)
    if not ids.is_integer(distinct):
        _check_text(table, cells, codes, distinct)
    return pd.Series(distinct.take(codes), cells.index)


def is_blank(cells: pd.Series) -> pd.Series:
    blank = cells.isna()
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_datetime64_any_dtype(cells):
        return blank
    if cells.dtype == object:  # it may hold arrays, which are slow to print
        return blank | cells.map(lambda cell: isinstance(cell, str) and not cell.strip()).astype(bool)
    return blank | (cells.astype(str).str.strip() == "")


def _check_text(table: Table, cells: pd.Series, codes: np.ndarray, distinct: pd.Index) -> None:
    def first(wrong: np.ndarray, problem: str) -> DataError:
        return table.bad_cell(cells, pd.Series(np.asarray(wrong, bool)[codes], cells.index), problem)

    if (too_long := distinct.str.len() > LONGEST_ID).any():
        raise first(too_long, f"is longer than the limit of {LONGEST_ID:,} characters for an ID. Check the column.")
    remedy = "so that different IDs may have become one. Export the column again, as text."
    if table.medium == "sheet" and (inexact := distinct.str.fullmatch(INEXACT)).any():
        raise first(inexact, f"is a number too large to be exact, {remedy}")
    if table.is_text and (rounded := distinct.str.fullmatch(_ROUNDED)).any():
        warnings.warn(str(first(rounded, f"looks like a number that a spreadsheet rounded, {remedy}")), stacklevel=1)
