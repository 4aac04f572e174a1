"""What makes two IDs the same: they are matched as text, and held as int64 or as text."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.errors import DataError

Id: TypeAlias = int | str
Ids: TypeAlias = Id | Iterable[Id]  # one, or a list, array, Series or Index of them

ID_ROLES = ("user", "item")  # the roles whose columns hold IDs
_WHOLE = r"-?\d+"
_WITH_POINT = r"-?\d+\.0"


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


def in_form_of(values: object, known: pd.Index) -> pd.Series:
    """Add or remove `.0` so that IDs match the `known` ones: pandas saves integers with a gap as `17850.0`.

    >>> in_form_of(["17850.0", "7.0"], pd.Index([7])).tolist()
    ['17850', '7']
    >>> in_form_of([17850], pd.Index(["7.0"])).tolist()
    ['17850.0']
    """
    column = as_column(values)
    codes, distinct = factorize(column)
    if known.empty or distinct.empty:
        return column
    if has_points(distinct) and _all_match(known, _WHOLE):
        return as_column(distinct.str.removesuffix(".0").take(codes)).mask(codes < 0)
    if _all_match(distinct, _WHOLE) and has_points(known):
        return as_column((distinct.astype(str) + ".0").take(codes)).mask(codes < 0)
    return column


def has_points(ids: pd.Index | pd.Series) -> bool:
    """Whether every ID is an integer followed by `.0`."""
    return _all_match(ids.take([0]), _WITH_POINT) and _all_match(ids, _WITH_POINT)  # the first usually settles it


def _all_match(ids: pd.Index | pd.Series, pattern: str) -> bool:
    if is_integer(ids):
        return pattern == _WHOLE
    return bool(ids.str.fullmatch(pattern).all())


def _int_or_text(value: object) -> int | str:
    if isinstance(value, float | np.floating):
        if abs(float(value)) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
            raise DataError(
                f"The ID {float(value)!r} is a float too large to be exact. "
                "Load the column as text (dtype=str) or as integers."
            )
        return int(value) if value.is_integer() else str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and -(2**63) <= int(value) < 2**63:
        return int(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)
