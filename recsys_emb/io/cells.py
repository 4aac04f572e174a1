"""A column of cells as exact IDs, or as numbers."""

import re
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.excel import INEXACT
from recsys_emb.io.limits import MAX_ID_LENGTH
from recsys_emb.io.table import Table

_ROUNDED = r"-?\d[.,]\d+E\+\d\d"  # how a spreadsheet saves a long integer
_WITH_POINT = r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"  # 1,234.5
_WITH_COMMA = r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"  # 1.234,5
_SPACED = r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?"  # 1 234,5
NUMBER = rf"(?:{_WITH_POINT}|{_WITH_COMMA}|{_SPACED}|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)"


def parse_ids(table: Table, cells: pd.Series) -> pd.Series:
    """Parse cells, none of them blank, as IDs: int64 or text."""
    if ids.is_integer(cells):
        return cells
    try:
        codes, distinct = ids.factorize(cells)
    except DataError as error:
        raise DataError(f"{table.origin}, {table.label(cells.name)}: {error}") from None
    if table.medium != "memory" and not ids.is_integer(distinct):
        distinct = ids.as_integers_if_plain(distinct)
    if not ids.is_integer(distinct):
        _check_text_ids(table, cells, codes, distinct)
    return pd.Series(distinct.take(codes), cells.index)


def is_blank(cells: pd.Series) -> pd.Series:
    blank = cells.isna()
    if pd.api.types.is_numeric_dtype(cells) or pd.api.types.is_datetime64_any_dtype(cells):
        return blank
    if cells.dtype == object:  # it may hold arrays, which are slow to print
        return blank | cells.map(lambda cell: isinstance(cell, str) and not cell.strip()).astype(bool)
    return blank | (cells.astype(str).str.strip() == "")


def _check_text_ids(table: Table, cells: pd.Series, codes: np.ndarray, distinct: pd.Index) -> None:
    def error_at(wrong: np.ndarray, problem: str) -> DataError:
        return table.bad_cell(cells, pd.Series(np.asarray(wrong, bool)[codes], cells.index), problem)

    too_long = distinct.str.len() > MAX_ID_LENGTH
    if too_long.any():
        raise error_at(
            too_long, f"is longer than the limit of {MAX_ID_LENGTH:,} characters for an ID. Check the column."
        )
    remedy = "so that different IDs may have become one. Export the column again, as text."
    if table.medium == "sheet" and distinct.str.fullmatch(INEXACT).any():
        raise error_at(distinct.str.fullmatch(INEXACT), f"is a number too large to be exact, {remedy}")
    if table.is_text and distinct.str.fullmatch(_ROUNDED).any():
        error = error_at(distinct.str.fullmatch(_ROUNDED), f"looks like a number that a spreadsheet rounded, {remedy}")
        warnings.warn(str(error), stacklevel=1)


def parse_numbers(table: Table, cells: pd.Series, remedy: str) -> pd.Series:
    """Parse cells, none of them blank, as finite float64. A decimal comma is read where the column settles it."""
    numbers = _cast_numbers(table, cells)
    if numbers is None:
        numbers = _parse_written_numbers(table, cells)
    if not np.isfinite(numbers).all():
        raise table.bad_cell(cells, ~np.isfinite(numbers), f"is not a finite number. {remedy}")
    return numbers


def _cast_numbers(table: Table, cells: pd.Series) -> pd.Series | None:
    """The cells as float64 if a plain cast will do, which is much quicker than parsing."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_complex_dtype(cells):
        return cells.astype(np.float64)
    if not table.is_text or (table.sep == ";" and cells.str.contains(".", regex=False).any()):
        return None
    try:
        return pd.Series(np.array(pa.array(cells).cast(pa.float64())), cells.index)
    except pa.ArrowInvalid:
        return None


def _parse_written_numbers(table: Table, cells: pd.Series) -> pd.Series:
    """Parse numbers that may have thousands separators or decimal commas. Any other cell gives NaN."""
    codes, text = factorize_text(cells)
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
    return pd.Series(pd.to_numeric(text, errors="coerce").to_numpy(np.float64)[codes], cells.index)


def factorize_text(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each cell's position among the distinct cells, and those as text, with full-width digits made plain."""
    codes, distinct = pd.factorize(cells.map(str) if cells.dtype == object else cells)  # lists cannot be hashed
    text = pd.Series(distinct.astype(str)).str.strip()
    wide = text.str.contains(r"[^ -~]")
    return codes, text.mask(wide, text[wide].map(_normalize_digits))


def _normalize_digits(cell: str) -> str:
    return re.sub(r"^[−▲△](?=\d)", "-", unicodedata.normalize("NFKC", cell))  # Japanese accounts mark a loss with ▲
