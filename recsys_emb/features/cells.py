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

_BAR = re.compile("[|｜]")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_MOMENTS = ("datetime", "datetime64", "date")
_SPANS = ("timedelta", "timedelta64")
FEWEST_COLUMNS = 8
_PRINTED = re.compile(r"\[([-+\d\s.,eE]|nan|inf)*\]")


@contextmanager
def in_column(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"Column {name!r}: {error}") from None


def uncoded(column: pd.Series) -> pd.Series:
    """A categorical column in the type of its values."""
    return column.astype(object).infer_objects() if column.dtype == "category" else column


def measure_of(column: pd.Series) -> str | None:
    """`number`, `moment` or `span`; None for text, categories, booleans, lists and mixtures."""
    kind = pd.api.types.infer_dtype(column)
    return "number" if kind in _NUMBERS else "moment" if kind in _MOMENTS else "span" if kind in _SPANS else None


def as_numbers(column: pd.Series, measure: str) -> np.ndarray:
    """As float64, with NaN for a gap. Times are in seconds, from 1970."""
    cells = column.astype(object) if column.dtype == "category" else column
    if pd.api.types.infer_dtype(cells) == "string":
        cells = cells.mask(cells.str.strip() == "")
    if measure == "number":
        numbers = pd.to_numeric(cells, errors="coerce") if measure_of(cells) in (None, measure) else cells.map(_gap)
    elif measure == "span":
        numbers = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
    else:
        moments = pd.to_datetime(cells, errors="coerce", utc=True, format="ISO8601")
        numbers = (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
    if (wrong := (numbers.isna() & cells.notna()).to_numpy()).any():
        expected = {"number": "a number", "moment": "an ISO date", "span": "a duration"}[measure]
        raise DataError(
            f"Row {wrong.argmax()} holds {str(cells.iloc[wrong.argmax()])[:80]!r}, which is not {expected}."
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def as_values(column: pd.Series) -> tuple[pd.Index, Bags]:
    """The distinct values, and each cell's places among them, in the order of the values and once each.

    A list, or text such as `a|b|c`, holds several values. A missing or blank cell holds none.

    >>> values, cells = as_values(pd.Series(["b | a", None, ["a", 7]]))
    >>> values.tolist(), cells.lengths.tolist(), cells.indices.tolist()
    (['7', 'a', 'b'], [2, 0, 2], [1, 2, 0, 1])
    """
    if pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer", "unknown-array"):
        values, cells = _split(column.tolist())
    else:
        codes, values = ids.factorize(column)
        cells = Bags.singles(torch.from_numpy(codes.astype(np.int64)))
        if not ids.is_integer(values) and values.str.contains(_BAR.pattern).any():
            values, by_code = _split([*values, None])
            cells = by_code.take(cells.indices % len(by_code))
    order = values.argsort()
    blank = np.zeros(len(values), bool) if ids.is_integer(values) else np.asarray(values.str.strip() == "", bool)
    order = order[~blank[order]]
    places = torch.full((len(values) + 1,), -1).index_copy_(0, torch.from_numpy(order), torch.arange(len(order)))
    places, width = places[cells.indices], max(1, len(order))
    entries = (cells.owners * width + places)[places >= 0].unique()
    return values[order], Bags.from_pairs(entries // width, entries % width, len(cells))


def _split(cells: list[Any]) -> tuple[pd.Index, Bags]:
    tokens = Tokens.of(map(_parts, cells))
    return tokens.values.cat.categories, tokens.as_bags(tokens.values.cat.codes.to_numpy(np.int64, copy=True))


def _parts(cell: Any) -> Iterable[Any]:
    if isinstance(cell, str):
        return map(str.strip, parts) if len(parts := _BAR.split(cell)) > 1 else parts
    return cell if pd.api.types.is_list_like(cell) else [cell]


def _gap(cell: Any) -> float:
    return np.nan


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
