"""A column of cells as exact IDs."""

import pandas as pd

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.files.tables import Table


def parse_ids(table: Table, cells: pd.Series) -> pd.Series:
    """`cells`, none of them blank, as int64 or as text."""
    if ids.is_integer(cells):
        return cells
    try:
        codes, distinct = ids.factorize(cells)
    except DataError as error:
        raise DataError(f"{table.origin}, {table.label(cells.name)}: {error}") from None
    if table.is_text:
        distinct = ids.as_integers_if_plain(distinct)
    return pd.Series(distinct.take(codes), cells.index)


def is_blank(cells: pd.Series) -> pd.Series:
    blank = cells.isna()
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_datetime64_any_dtype(cells):
        return blank
    if cells.dtype == object:  # it may hold arrays, which are slow to print
        return blank | cells.map(lambda cell: isinstance(cell, str) and not cell.strip()).astype(bool)
    return blank | (cells.astype(str).str.strip() == "")
