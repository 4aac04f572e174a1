"""What makes two IDs the same: they are matched as text, and held as int64 or as text."""

from collections.abc import Iterable
from decimal import Decimal
from typing import TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.errors import DataError

Id: TypeAlias = int | str
Ids: TypeAlias = Id | Iterable[Id]  # one, or a list, array, Series or Index of them

ID_ROLES = ("user", "item")  # the roles whose columns hold IDs
ROUND_IN_R = r"[1-9](\.[0-9]{1,4})?e\+0[5-9]"  # R writes 100000 as 1e+05, and loses no digit by it
_PADDED = r"0[0-9]+"
_MIN_PADDED = 10  # so many IDs with leading zeros, all of one width, show that it is a rule


def as_column(ids: object) -> pd.Series:
    """One ID or many as a Series. A `str` is one ID, and no value is converted on the way."""
    if isinstance(ids, pd.Series | pd.Index):
        return pd.Series(ids.array, dtype=ids.dtype, copy=False)
    if hasattr(ids, "__array__"):
        array = np.atleast_1d(np.asarray(ids))
        if array.ndim > 1:
            raise DataError(f"Expected one column of IDs, but got a table of shape {array.shape}.")
        return pd.Series(array, copy=False)
    values = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    # Left to infer a type, pandas would round long integers that stand beside a float or a gap.
    return pd.Series(values, dtype=object)


def factorize(ids: object) -> tuple[np.ndarray, pd.Index]:
    """Each ID's position among the distinct IDs (-1 if missing), and those IDs, as int64 or as text.

    >>> codes, distinct = factorize([7, "7", "007", None, 7.0])
    >>> codes.tolist(), distinct.tolist()
    ([0, 0, 1, -1, 0], ['7', '007'])
    """
    try:
        return _factorize(as_column(ids))
    except (TypeError, NotImplementedError, UnicodeError) as error:
        raise DataError(f"An ID must be one number or one piece of text ({error}).") from None


def _factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    codes, distinct = pd.factorize(column)
    values = distinct.astype(distinct.categories.dtype) if distinct.dtype == "category" else distinct
    if pd.api.types.is_signed_integer_dtype(values):
        return codes, values.astype(np.int64)
    if pd.api.types.infer_dtype(values) == "string":
        return codes, values.astype(str)
    exact = [_int_or_text(value) for value in values.to_numpy()]
    if all(isinstance(value, int) for value in exact):
        return codes, pd.Index(exact, dtype=np.int64)
    merged, text = pd.factorize(pd.Index([str(value) for value in exact]))
    return np.append(merged, -1)[codes], text


def is_integer(ids: pd.Index | pd.Series) -> bool:
    return ids.dtype == np.int64


def as_integers_if_plain(text: pd.Index) -> pd.Index:
    """Text IDs as int64 if every one of them prints back unchanged.

    >>> as_integers_if_plain(pd.Index(["7", "-1"])).tolist()
    [7, -1]
    >>> as_integers_if_plain(pd.Index(["7", "007"])).tolist()
    ['7', '007']
    """
    try:
        integers = pc.cast(pa.array(text, pa.large_string()), pa.int64())
    except pa.ArrowInvalid:
        return text
    candidates = pd.Index(integers.to_numpy())
    return candidates if (candidates.astype(str) == text).all() else text


def normalize(ids: pd.Index) -> pd.Index:
    """IDs of users or items, less what programs add to them: outer spaces, a whole number's decimals, and `="..."`.

    >>> normalize(pd.Index([" tea ", "17850.0", "1.000000000", "1e+05", "1.50", '="007"'])).tolist()
    ['tea', '17850', '1', '100000', '1.50', '007']
    """
    if is_integer(ids):
        return ids
    text = ids.str.strip().str.replace(r'^(?:(-?[0-9]+)\.0+|="([0-9]+)")$', r"\1\2", regex=True)
    is_round = text.str.fullmatch(ROUND_IN_R)
    if not is_round.any():
        return text
    cells = text.to_numpy(object, copy=True)
    cells[is_round] = [str(_int_or_text(float(cell))) for cell in text[is_round]]
    return pd.Index(cells, dtype=str)


def match_zeros(ids: pd.Index, known: pd.Index, origin: str = "") -> pd.Index:
    """A column's distinct IDs, with the leading zeros of the `known` ones where either side has lost or changed them.

    >>> match_zeros(pd.Index([7, 42]), pd.Index(["007", "100"])).tolist()
    ['007', '042']
    >>> match_zeros(pd.Index(["007", "042"]), pd.Index([7, 42])).tolist()
    ['7', '42']
    >>> match_zeros(pd.Index(["7", "042"]), pd.Index(["007"])).tolist()
    ['7', '042']
    """
    padded, known_padded = _padded(ids), _padded(known)
    if padded.empty and known_padded.empty:
        return ids
    if not (padded.empty or known_padded.empty):
        return _to_known_width(ids, padded, known) if len(known_padded) >= _MIN_PADDED else ids
    ids, known = ids.astype(str), known.astype(str)
    if known_padded.empty:
        is_rule = _one_width(ids) and without_zeros(padded).isin(known).sum() > 1
        return without_zeros(ids) if is_rule else ids
    stripped = without_zeros(known_padded)
    has_lost_zeros = (ids.isin(stripped) & ~ids.isin(known)).any()
    if (width := _one_width(known)) and (has_lost_zeros or len(known_padded) >= _MIN_PADDED):
        return _zero_pad(ids, width)
    if not has_lost_zeros:
        return ids
    ambiguous = ids[ids.isin(stripped[stripped.duplicated() | stripped.isin(known)])]
    if len(ambiguous):
        choices = " or ".join(map(repr, known[without_zeros(known) == ambiguous[0]]))
        raise DataError(
            f"{origin}: the IDs have lost their leading zeros, and {ambiguous[0]!r} could be {choices}. Export the "
            "column again, as text."
        )
    positions = stripped.drop_duplicates().get_indexer(ids)
    return ids.where(positions < 0, known_padded[~stripped.duplicated()][positions])


def _to_known_width(ids: pd.Index, padded: pd.Index, known: pd.Index) -> pd.Index:
    """Pad IDs to the width of the `known` ones, if that matches more of them than their own zeros did."""
    if not (width := _one_width(known)):
        return ids
    matched = _zero_pad(ids, width)
    gained = (matched.isin(known) & ~ids.isin(known)).sum()
    return matched if gained > max(2, padded.isin(known).sum()) else ids


def match_zeros_across(parts: np.ndarray, codes: np.ndarray, ids: pd.Index, origin: str) -> tuple[np.ndarray, pd.Index]:
    """Give the files or sheets that have lost their leading zeros those of the others.

    Each row has the number of its part, and the code of its ID among `ids`. The result is new codes and IDs.
    """
    is_padded = ids.isin(_padded(ids))[codes]
    has_zeros = np.isin(parts, np.unique(parts[is_padded]))
    if has_zeros.all() or not has_zeros.any():
        return codes, ids
    kept_codes, kept = pd.factorize(codes[has_zeros])
    lost_codes, lost = pd.factorize(codes[~has_zeros])
    codes = np.empty_like(codes)
    codes[has_zeros], codes[~has_zeros] = kept_codes, lost_codes + len(kept)
    known = ids[kept]
    merged, ids = pd.factorize(known.append(match_zeros(ids[lost], known.unique(), origin)))
    return merged[codes], ids


def _padded(ids: pd.Index) -> pd.Index:
    return ids[:0] if is_integer(ids) else ids[ids.str.fullmatch(_PADDED)]


def without_zeros(text: pd.Index) -> pd.Index:
    return text.str.replace(r"^0+([0-9]+)$", r"\1", regex=True)


def _zero_pad(text: pd.Index, width: int) -> pd.Index:
    return text.where(~text.str.fullmatch("[0-9]+"), without_zeros(text).str.zfill(width))


def _one_width(text: pd.Index) -> int | None:
    """The length of the IDs that are all digits, if they have but one."""
    widths = text[text.str.fullmatch("[0-9]+")].str.len().unique()
    return int(widths[0]) if len(widths) == 1 else None


def _int_or_text(value: object) -> int | str:
    if isinstance(value, float | np.floating):
        if abs(float(value)) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
            raise DataError(
                f"The ID {float(value)!r} is a float too large to be exact. "
                "Load the column as text (dtype=str) or as integers."
            )
        return int(value) if value.is_integer() else str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and -(2**63) <= int(value) < 2**63:
        return int(value)
    if isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
        # Some readers give a UUID as its 16 bytes.
        is_uuid = len(value) == 16 and (text.encode() != value or not text.isprintable())
        return str(UUID(bytes=value)) if is_uuid else text
    return str(value)
