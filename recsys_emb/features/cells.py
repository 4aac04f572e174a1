"""The cells of a table's column as values, numbers or vectors, whatever its dtype."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features.tokenizers import Tokens
from recsys_emb.io.cells import is_gap, is_rare

MIN_VECTOR_COLUMNS = 8  # fewer numbered columns are taken for separate numbers
_VALUE_SEPARATOR = re.compile("[|｜]")
_PRINTED_VECTOR = re.compile(r"\[([-+\d\s.,eE]|nan|inf)*\]")
# What a column measures, by what pandas infers of its cells.
_MEASURES = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("datetime", "datetime64", "date"), "moment"),
    **dict.fromkeys(("timedelta", "timedelta64"), "span"),
}


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Put the column's name before any `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"Column {name!r}: {error}") from None


def decode_categorical(column: pd.Series) -> pd.Series:
    """The column, with the `category` dtype replaced by that of its values."""
    return column.astype(object).infer_objects() if column.dtype == "category" else column


def measure_of(column: pd.Series) -> str | None:
    """`number`, `moment` (a date) or `span` (a duration); None for text, categories, booleans, lists and mixtures."""
    return _MEASURES.get(pd.api.types.infer_dtype(column))


def as_numbers(column: pd.Series, measure: str) -> np.ndarray:
    """The cells as float64, with NaN for a gap, a mark such as `?`, or a rare word. Times are in seconds, from 1970."""
    cells = column.astype(object) if column.dtype == "category" else column
    if cells.dtype.kind == "O":
        cells = cells.mask(is_gap(cells))
    if measure == "span":
        numbers = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
    elif measure != "number":
        moments = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
        numbers = (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
    elif measure_of(cells) in (None, "number"):
        numbers = pd.to_numeric(cells, errors="coerce")
    else:  # pandas would take a time for a number
        numbers = pd.Series(np.nan, cells.index)
    wrong = numbers.isna() & cells.notna()
    if wrong.any() and not is_rare(wrong[cells.notna()]):
        row = wrong.argmax()
        expected = {"number": "a number", "moment": "a date", "span": "a duration"}[measure]
        raise DataError(
            f"Row {row} holds {str(cells.iloc[row])[:80]!r}, which is not {expected} like those of the fit."
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def as_values(column: pd.Series) -> tuple[pd.Index, Bags]:
    """The sorted distinct values, and for each cell a bag of indices into them, in order and without repeats.

    A list, or text such as `a|b|c`, holds several values. A missing or blank cell holds none.

    >>> values, cells = as_values(pd.Series(["b | a", None, ["a", 7]]))
    >>> values.tolist(), cells.lengths.tolist(), cells.indices.tolist()
    (['7', 'a', 'b'], [2, 0, 2], [1, 2, 0, 1])
    """
    if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer", "unknown-array"):
        values, cells = _split_cells(column.tolist())
    else:
        codes, values = ids.factorize(column)
        cells = Bags.singles(torch.from_numpy(codes.astype(np.int64)))
        if not ids.is_integer(values) and values.str.contains(_VALUE_SEPARATOR.pattern).any():
            values, by_code = _split_cells([*values, None])  # the last serves the code -1 of a missing cell
            cells = by_code.take(cells.indices % len(by_code))
    order = values.argsort()
    if not ids.is_integer(values):
        order = order[np.asarray(values.str.strip() != "", bool)[order]]
    # Blank and missing values get the rank -1.
    ranks = torch.full((len(values) + 1,), -1).index_copy_(0, torch.from_numpy(order), torch.arange(len(order)))
    indices, width = ranks[cells.indices], max(1, len(order))
    entries = (cells.owners * width + indices)[indices >= 0].unique()
    return values[order], Bags.from_pairs(entries // width, entries % width, len(cells))


def as_vectors(column: pd.Series, expected: bool = False) -> np.ndarray | None:
    """One row for each cell, of NaN where there is no vector. None unless the cells are arrays of floats.

    Lists of integers are codes, unless vectors are `expected`, or they have one length and most repeat a value, as
    one-hot rows do.

    >>> as_vectors(pd.Series(["[0.5, 1]", None, "[2.  3.]"])).tolist()
    [[0.5, 1.0], [nan, nan], [2.0, 3.0]]
    """
    if not expected and pd.api.types.infer_dtype(column) not in ("mixed", "string", "unknown-array"):
        return None
    arrays = {}
    for row, cell in zip(np.flatnonzero(column.notna()), column.dropna(), strict=True):
        if (array := _parse_array(cell)) is None:
            return None
        if len(array):
            arrays[row] = array
    widths = Counter(map(len, arrays.values()))
    has_floats = any(array.dtype.kind == "f" for array in arrays.values())
    if not (expected or has_floats):
        repeating = sum(len(set(array)) < len(array) for array in arrays.values())
        if len(widths) != 1 or 2 * repeating <= len(arrays):
            return None
    width = max(widths, key=widths.__getitem__, default=1)
    vectors = np.full((len(column), width), np.nan)
    for row, array in arrays.items():
        if len(array) != width:
            raise DataError(
                f"The vector of {column.index.tolist()[row]!r} has {len(array)} numbers, but most have {width}. "
                "Make them all with one model."
            )
        if not np.isfinite(array).all() and not np.isnan(array).all():
            raise DataError(f"The vector of {column.index.tolist()[row]!r} is not finite. Mend it, or leave it blank.")
        vectors[row] = array
    return vectors


def find_vector_columns(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Each run of numbered columns of fractions, such as `plot_0`, `plot_1`, ..., under a name for the whole."""
    runs = defaultdict(list)
    for name, column in frame.items():
        if pd.api.types.is_float_dtype(column):
            numbered = re.fullmatch(r"(.*?)\d+", name)
            if numbered and (column.dropna() % 1 != 0).any():
                runs[numbered[1]].append(name)
    return {f"{names[0]} to {names[-1]}": names for names in runs.values() if len(names) >= MIN_VECTOR_COLUMNS}


def join_vector_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """The table, with each run that `find_vector_columns` gives made one column of arrays."""
    for name, names in find_vector_columns(frame).items():
        matrix = frame[names].to_numpy(np.float64, na_value=np.nan)
        rows = [row if np.isfinite(row).all() else None for row in matrix]
        frame = frame.drop(columns=names).assign(**{name: pd.Series(rows, frame.index)})
    return frame


def _split_cells(cells: list[Any]) -> tuple[pd.Index, Bags]:
    tokens = Tokens.from_lists(map(_split_cell, cells))
    return tokens.values.cat.categories, tokens.as_bags(tokens.values.cat.codes.to_numpy(np.int64, copy=True))


def _split_cell(cell: Any) -> Iterable[object]:
    if isinstance(cell, str):
        parts = _VALUE_SEPARATOR.split(cell)
        return map(str.strip, parts) if len(parts) > 1 else parts
    if isinstance(cell, dict):  # a rare value still shares its key
        return [*cell, *(f"{key}={value}" for key, value in cell.items() if value is not None)]
    return cell if pd.api.types.is_list_like(cell) else [cell]


def _parse_array(cell: object) -> np.ndarray | None:
    """The numbers of a sequence, or of one printed as text. None if the cell is neither."""
    if isinstance(cell, str):
        text = cell.strip() or "[]"
        if not _PRINTED_VECTOR.fullmatch(text):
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
