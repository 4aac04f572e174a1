"""The cells of a table's column, as values or as numbers, whatever its dtype."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features.tokens import Tokens

_BAR = re.compile("[|｜]")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_MOMENTS = ("datetime", "datetime64", "date")
_SPANS = ("timedelta", "timedelta64")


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
