"""A column of cells as gaps, as exact IDs, or as numbers."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys_emb import ids
from recsys_emb.errors import DataError
from recsys_emb.io.header import MIN_ROWS
from recsys_emb.io.limits import MAX_ID_LENGTH
from recsys_emb.io.table import Table

# What programs write for a missing value. These are gaps among codes too, where `NA` or `None` may be one of them.
NULLS = ("NULL", "\\N", "nan", "NaN", "<NA>", "#N/A", "(not set)")
_MARKS = (
    *("na", "n/a", "n.a.", "null", "none", "nil", "nan", "NaT", "undefined", "unknown", "missing", "不明", "なし"),
    *("?", "？", "-", "--", "–", "—", "―", "−", "－", "ー", ".", "0000-00-00", "0000-00-00 00:00:00"),
    *("unrated", "not rated", "未評価"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
GAP_MARKS = [*NULLS, *{spelling for mark in _MARKS for spelling in (mark, mark.upper(), mark.title())}]
_GUESTS = ("guest", "Guest", "GUEST", "anonymous", "Anonymous", "ゲスト", "非会員")  # many people, and so no ID
_ID_MARKS = [*GAP_MARKS, *_GUESTS]
# How a spreadsheet saves a long integer, and how pandas saves one that a float cannot hold.
_ROUNDED = r"-?(\d([.,]\d+)?[eE]\+\d\d?|9\d{15}\.0)"
WITH_POINT = r"[+-]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"  # 1,234.5
_WITH_COMMA = r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"  # 1.234,5
_SPACED = r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?"  # 1 234,5
NUMBER = rf"(?:{WITH_POINT}|{_WITH_COMMA}|{_SPACED}|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)"
CODE = r"0\d+|\d{16,}"  # as a number, it would lose its zeros or its last digits


def is_blank(cells: pd.Series, marks: Iterable[str] = ()) -> pd.Series:
    """Whether each cell is missing, all spaces, or one of the `marks`."""
    blank, kind = cells.isna(), cells.dtype.kind
    if kind in "biufcmM":
        return blank
    empty = {"", *marks}
    if cells.dtype == object:
        with suppress(TypeError):  # arrays cannot be hashed
            return blank | cells.isin(
                [cell for cell in cells.unique() if isinstance(cell, str) and cell.strip() in empty]
            )
        return blank | cells.map(lambda cell: isinstance(cell, str) and cell.strip() in empty).astype(bool)
    return blank | cells.astype(str).str.strip().isin(empty)


def is_gap(cells: pd.Series) -> pd.Series:
    """In a column of numbers or times, whether each cell is blank or has a mark such as `NULL` or `?`."""
    return is_blank(cells, GAP_MARKS)


def may_be_missing_id(cells: pd.Series) -> pd.Series:
    return is_blank(cells, _ID_MARKS)


def is_missing_id(cells: pd.Series, known: pd.Index | None = None) -> pd.Series:
    """Whether each cell is blank, or has a mark that is unlike the other IDs. No `known` ID is a mark."""
    gaps = may_be_missing_id(cells)
    if not gaps.any() or gaps.equals(blank := is_blank(cells)):
        return gaps
    others = ids.normalize(pd.Index(cells[~gaps].astype(str).unique()))
    shows_integers = len(others) > 2 or (known is not None and ids.is_integer(known))
    if shows_integers and others.str.fullmatch(r"-?\d+").all():
        marks = _ID_MARKS
    elif others.str.contains(r"[\d@]").all():
        marks = [*NULLS, *_GUESTS]
    else:
        marks = ["\\N"]
    return blank | is_blank(cells, [mark for mark in marks if known is None or mark not in known])


def is_rare(wrong: pd.Series) -> bool:
    """Whether so few of a column's cells are wrong, one in a hundred at most, that they are slips."""
    return len(wrong) >= MIN_ROWS and wrong.sum() <= max(1, len(wrong) // 100)


def parse_ids(table: Table, cells: pd.Series, known: pd.Index | None = None) -> pd.Series:
    """Parse cells, none of them missing, as IDs: int64 or text. They take the leading zeros of any `known` ones."""
    if pd.api.types.is_signed_integer_dtype(cells) and (known is None or ids.is_integer(known)):
        return cells.astype(np.int64)
    origin = f"{table.origin}, {table.label(cells.name)}"
    try:
        codes, distinct = ids.factorize(cells)
    except DataError as error:
        raise DataError(f"{origin}: {error}") from None
    _check_ids(table, cells, codes, distinct)
    distinct = ids.normalize(distinct)
    if table.parts is not None:
        codes, distinct = ids.match_zeros_across(table.parts[cells.index], codes, distinct, origin)
    if known is not None:
        distinct = ids.match_zeros(distinct, known, origin)
    if table.medium != "memory" and not ids.is_integer(distinct):
        distinct = ids.as_integers_if_plain(distinct)
    return pd.Series(distinct.take(codes), cells.index)


def hash_codes(cells: pd.Series) -> np.ndarray:
    """A 64-bit hash of each cell, however a number is written. It is 0 for a gap, or a number that was rounded."""
    is_filled, hashes = ~is_gap(cells).to_numpy(bool), np.zeros(len(cells), np.int64)
    codes, text = factorize_text(cells[is_filled])
    text = text.mask(text.str.fullmatch(r"\d{1,3}([,. ]\d{3})+"), text.str.replace(r"\D", "", regex=True))
    spellings = ids.without_zeros(ids.normalize(pd.Index(text, dtype=str)))
    distinct = pd.util.hash_array(spellings.to_numpy(object), categorize=False).view(np.int64)
    hashes[is_filled] = np.where(spellings.str.fullmatch(_ROUNDED), 0, distinct)[codes]
    return hashes


def _check_ids(table: Table, cells: pd.Series, codes: np.ndarray, distinct: pd.Index) -> None:
    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            raise table.bad_cell(cells, pd.Series(np.asarray(wrong, bool)[codes], cells.index), problem)

    rounded = (
        "is a number too large to be exact: a spreadsheet or a float has rounded it, so that different IDs may have "
        "become one. Export the column again from its source, as text."
    )
    if not ids.is_integer(distinct):
        too_long = f"is longer than the limit of {MAX_ID_LENGTH:,} characters for an ID. Check the column."
        refuse(distinct.str.len() > MAX_ID_LENGTH, too_long)
        is_exact = distinct.str.fullmatch(ids.ROUND_IN_R)
        refuse(distinct.str.strip().str.fullmatch(_ROUNDED) & ~is_exact, rounded)
        if cells.dtype.kind == "f":  # such as GA4's 1234567890.1700000001
            refuse(distinct.str.len() > 16, rounded)
    elif cells.dtype.kind == "f":  # pandas reads 4.90123E+12 as a float, whose digits after the sixth are zeros
        long = distinct[distinct >= 1e11].astype(str)
        if len(long) > 2 and long.str.fullmatch(r"\d{6}0+").all():
            refuse(distinct >= 1e11, rounded)


def infer_plain_numbers(cells: pd.Series) -> pd.Series:
    """A typed table's column of text as numbers, if only marks such as `?` kept pandas from reading it so.

    Text that is all digits was made text on purpose, and stays so. Among fractions, a rare word is a gap too.
    """
    if pd.api.types.infer_dtype(cells) not in ("string", "mixed", "mixed-integer") or cells.dtype == "category":
        return cells
    text = cells.dropna()
    sample = text.iloc[:: len(text) // 20 + 1]
    if not any(pd.api.types.is_scalar(cell) and re.fullmatch(NUMBER, str(cell).strip()) for cell in sample):
        return cells
    text = text.astype(str).str.strip()
    if text.str.fullmatch(CODE).any():
        return cells
    gaps = is_gap(text)
    numbers = pd.to_numeric(text.mask(gaps), errors="coerce")
    words = numbers.isna() & ~gaps
    if words.any() and not (is_rare(words) and (numbers % 1 > 0).any()):
        return cells
    if not words.any() and not gaps.any():
        return cells
    return pd.to_numeric(cells.mask(is_gap(cells)), errors="coerce").astype(np.float64)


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
    if not table.is_text or (_may_have_decimal_commas(table) and cells.str.contains(".", regex=False).any()):
        return None
    try:
        return pd.Series(np.array(pa.array(cells).cast(pa.float64())), cells.index)
    except pa.ArrowInvalid:
        return None


def _parse_written_numbers(table: Table, cells: pd.Series) -> pd.Series:
    """Parse numbers that may have thousands separators or decimal commas. Any other cell gives NaN."""
    codes, text = factorize_text(cells)
    text = with_minus_signs(text)
    text = text.mask(text.str.fullmatch(_SPACED), text.str.replace(" ", ""))
    marked = text.str.contains("[,.]" if _may_have_decimal_commas(table) else ",")
    if marked.any():
        point, comma = text.str.fullmatch(WITH_POINT), text.str.fullmatch(_WITH_COMMA)
        if table.decimal is None and point.all() and comma.all() and not _shows_thousands(table, text):
            problem = "could hold a decimal mark or a thousands separator. Save the column with neither."
            problem += " (embed also takes --decimal.)"
            raise table.bad_cell(cells, pd.Series(marked.to_numpy()[codes], cells.index), problem)
        if table.decimal == "." or (table.decimal is None and point.sum() >= comma.sum()):
            text = text.mask(point, text.str.replace(",", ""))
        else:
            text = text.where(comma).str.replace(".", "").str.replace(",", ".")
    return pd.Series(pd.to_numeric(text, errors="coerce").to_numpy(np.float64)[codes], cells.index)


def _may_have_decimal_commas(table: Table) -> bool:
    """Semicolons part the cells where the comma is the decimal mark, so there a point is in doubt too."""
    return table.decimal == "," or (table.decimal is None and table.sep == ";")


def _shows_thousands(table: Table, text: pd.Series) -> bool:
    """Whether a comma before three digits parts thousands, as it does in Japanese, Chinese and Korean.

    It does too if 980 stands beside 1,800. With decimals, those would be 980,000 and 1,800, or else 980 and 1,8.
    """
    if table.sep == ";":
        return False
    if re.search("[\u3040-\u9fff\uac00-\ud7af\uff66-\uff9f]", "".join(table.header or ())):
        return True
    bare = text[~text.str.contains(",")].str.lstrip("+-")
    return bool(len(bare) and (bare.str.len() <= 3).all() and text.str.contains(r",\d\d0$").any())


def with_minus_signs(text: pd.Series) -> pd.Series:
    """Accounts write a negative number as `(1)` or as `1-`."""
    return text.str.replace(r"^\(([\d., ]+)\)$", r"-\1", regex=True).str.replace(r"^([\d., ]+)-$", r"-\1", regex=True)


def factorize_text(cells: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each cell's position among the distinct cells, and those as text, with full-width digits made plain."""
    codes, distinct = pd.factorize(cells.map(str) if cells.dtype == object else cells)  # lists cannot be hashed
    text = pd.Series(distinct.astype(str)).str.strip()
    wide = text.str.contains(r"[^ -~]")
    return codes, text.mask(wide, text[wide].map(_normalize_digits))


def _normalize_digits(cell: str) -> str:
    return re.sub(r"^[−▲△](?=\d)", "-", unicodedata.normalize("NFKC", cell))  # Japanese accounts mark a loss with ▲
