"""A column of cells as numbers."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb.files.tables import Table

_WITH_POINT = r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"
_WITH_COMMA = r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"
_SPACED = r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?"
NUMBER = rf"(?:{_WITH_POINT}|{_WITH_COMMA}|{_SPACED}|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)"


def parse_numbers(table: Table, cells: pd.Series, remedy: str) -> pd.Series:
    """`cells`, none of them blank, as finite float64. A decimal comma is read where the column settles it."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
        numbers = cells.astype(np.float64)
    elif (plain := _plain_numbers(table, cells)) is not None:
        numbers = plain
    else:
        codes, text = distinct_text(cells)
        text = text.mask(text.str.fullmatch(_SPACED), text.str.replace(" ", ""))
        # Semicolons part the cells where the comma is the decimal mark, so there a point is in doubt too.
        marked = text.str.contains("[,.]" if table.sep == ";" else ",")
        if marked.any():
            point, comma = text.str.fullmatch(_WITH_POINT), text.str.fullmatch(_WITH_COMMA)
            if point.all() and comma.all():
                problem = "could hold a decimal mark or a thousands separator. Save the column with neither."
                raise table.bad_cell(cells, pd.Series(marked.to_numpy()[codes], cells.index), problem)
            if point.sum() >= comma.sum():
                text = text.mask(point, text.str.replace(",", ""))
            else:
                text = text.where(comma).str.replace(".", "").str.replace(",", ".")
        numbers = pd.Series(pd.to_numeric(text, errors="coerce").to_numpy(np.float64)[codes], cells.index)
    if not np.isfinite(numbers).all():
        raise table.bad_cell(cells, ~np.isfinite(numbers), f"is not a finite number. {remedy}")
    return numbers


def _plain_numbers(table: Table, cells: pd.Series) -> pd.Series | None:
    """The quick way, for a column that needs no thought."""
    if not table.is_text or (table.sep == ";" and cells.str.contains(".", regex=False).any()):
        return None
    try:
        return pd.Series(np.array(pa.array(cells).cast(pa.float64())), cells.index)
    except pa.ArrowInvalid:
        return None


def distinct_text(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each distinct cell once, with full-width digits made plain, and which of them each cell is."""
    codes, distinct = pd.factorize(cells.map(str) if cells.dtype == object else cells)  # lists cannot be hashed
    text = pd.Series(distinct.astype(str)).str.strip()
    wide = text.str.contains(r"[^ -~]")
    return codes, text.mask(wide, text[wide].map(_plain))


def _plain(cell: str) -> str:
    return re.sub(r"^[−▲△](?=\d)", "-", unicodedata.normalize("NFKC", cell))  # Japanese accounts mark a loss with ▲
