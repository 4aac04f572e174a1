"""Ready vectors in a table: a column of arrays, the same as a text file holds it, or a run of numbered columns."""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError

FEWEST_COLUMNS = 8
_PRINTED = re.compile(r"\[([-+\d\s.,eE]|nan|inf)*\]")


def as_vectors(column: pd.Series, expected: bool = False) -> np.ndarray | None:
    """One row for each cell, of NaN where there is no vector. None unless the cells are arrays of floats.

    Lists of integers are codes, unless vectors are `expected`, or they have one length and repeat a value, as
    one-hot rows do.

    >>> as_vectors(pd.Series(["[0.5, 1]", None, "[2.  3.]"])).tolist()
    [[0.5, 1.0], [nan, nan], [2.0, 3.0]]
    """
    if not expected and pd.api.types.infer_dtype(column) not in ("mixed", "string", "unknown-array"):
        return None
    arrays = {}
    for place, cell in zip(np.flatnonzero(column.notna()), column.dropna(), strict=True):
        if (array := _as_array(cell)) is None:
            return None
        if len(array):
            arrays[place] = array
    widths = Counter(map(len, arrays.values()))
    has_floats = any(array.dtype.kind == "f" for array in arrays.values())
    if not (expected or has_floats or (len(widths) == 1 and any(len(set(a)) < len(a) for a in arrays.values()))):
        return None
    vectors = np.full((len(column), max(widths, key=widths.__getitem__, default=1)), np.nan)
    for place, array in arrays.items():
        if len(array) != vectors.shape[1]:
            raise DataError(
                f"The vector of {column.index.tolist()[place]!r} has {len(array)} numbers, but most have "
                f"{vectors.shape[1]}. Make them all with one model."
            )
        if not np.isfinite(array).all() and not np.isnan(array).all():
            raise DataError(
                f"The vector of {column.index.tolist()[place]!r} is not finite. Mend it, or leave it blank."
            )
        vectors[place] = array
    return vectors


def vector_runs(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Each run of columns of fractions, such as `plot_0`, `plot_1`, ..., under a name for the whole."""
    runs = defaultdict(list)
    for name, column in frame.items():
        is_float = pd.api.types.is_float_dtype(column)
        if is_float and (stem := re.fullmatch(r"(.*?)\d+", name)) and (column.dropna() % 1 != 0).any():
            runs[stem[1]].append(name)
    return {f"{names[0]} to {names[-1]}": names for names in runs.values() if len(names) >= FEWEST_COLUMNS}


def spread_vectors(frame: pd.DataFrame) -> pd.DataFrame:
    """With each of those runs made one column of arrays."""
    for name, names in vector_runs(frame).items():
        matrix = frame[names].to_numpy(np.float64, na_value=np.nan)
        rows = [row if np.isfinite(row).all() else None for row in matrix]
        frame = frame.drop(columns=names).assign(**{name: pd.Series(rows, frame.index)})
    return frame


def _as_array(cell: Any) -> np.ndarray | None:
    """None if the cell is no sequence of numbers."""
    if isinstance(cell, str):
        if not _PRINTED.fullmatch(text := cell.strip() or "[]"):
            return None
        if "..." in text:
            raise DataError("Its vectors were cut short with '...' when they were saved. Save them as Parquet.")
        try:
            numbers = np.array(text[1:-1].replace(",", " ").split(), float)
        except ValueError:
            return None
        return numbers if re.search("[.eEn]", text) else numbers.astype(np.int64)
    try:
        array = np.asarray(cell)
    except ValueError:
        return None
    return array if array.ndim == 1 and array.dtype.kind in "fiu" else None
