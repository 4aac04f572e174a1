"""What each column of a table holds, and reading its cells as values, numbers or vectors."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import DataError
from recsys_emb.features.cells import as_numbers, as_values, as_vectors, in_column, measure_of
from recsys_emb.features.fields import canonical
from recsys_emb.io.cells import infer_plain_numbers
from recsys_emb.io.measures import USUAL_UNITS, WrittenForm, find_totals, find_written_form, parse_written, table_of
from recsys_emb.io.table import Table
from recsys_emb.tabular.config import TableConfig
from recsys_emb.validation.folds import combine_hashes

MEASURES = ("number", "moment", "span", "blank")  # the last is of a column that had nothing in `fit`
CYCLES = {"weekday": "day_of_week", "month": "month", "hour": "hour"}  # with pandas' names for them
DATE_PARTS = (*CYCLES, "date")  # the last is the day itself, which only a predictor may embed
HASHED_DIMENSIONS = 8  # of a vector
_ZONE = r"(\d:\d\d[\d:.]*) ?(Z|UTC|GMT|JST|[+-]\d\d:?\d\d)$"


class TypedColumns(NamedTuple):
    """A table's cells, by column."""

    size: int
    values: Mapping[str, tuple[pd.Index, Bags]]  # as `as_values` gives them
    numbers: Mapping[str, np.ndarray]
    vectors: Mapping[str, np.ndarray]

    def hashes(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """One for each cell, whatever dtype it had. Saved models hold them, so they must never change."""
        columns = {}
        for name in [*self.values, *self.numbers, *self.vectors] if names is None else names:
            if name in self.numbers:
                columns[name] = _hash_numbers(self.numbers[name])
            elif name in self.values:
                columns[name] = _hash_cells(*self.values[name])
            else:
                first = self.vectors[name][:, :HASHED_DIMENSIONS]
                columns[name] = np.where(np.isnan(first[:, 0]), 0, combine_hashes(_hash_numbers(first)))
        return pd.DataFrame(columns, range(self.size), dtype=np.int64)


@dataclass(frozen=True)
class ColumnTypes:
    """What `fit` found each column to be. One that is of no type is left alone, and integer codes are of two."""

    names: list[str]
    categorical: list[str]
    measures: Mapping[str, str]  # of the numeric columns
    forms: Mapping[str, WrittenForm]  # of those of them that were text
    date_parts: Mapping[str, tuple[str, str]]  # further categorical columns: the date that each is of, and which part
    arrays: list[str]

    @classmethod
    def infer(cls, frame: pd.DataFrame, config: TableConfig) -> Self:
        if len(totals := find_totals(frame)):
            raise DataError(f"Row {totals[0]} is a row of totals, which would be learned as data. Leave it out.")
        table, categorical, measures, forms, date_parts, arrays = table_of(frame), [], {}, {}, {}, []
        for position, name in enumerate(frame):
            cells, is_named = table.column(position), name in config.named
            with in_column(name):
                if name not in config.vectors and name not in config.text_models and _holds_arrays(cells, is_named):
                    arrays.append(name)
                elif is_named:
                    categorical.append(name)
                elif measure := measure_of(infer_plain_numbers(cells)):
                    measures[name] = "blank" if cells.isna().all() else measure
                elif (form := find_written_form(table, cells)) and form.unit in USUAL_UNITS:
                    measures[name], forms[name] = form.measure, form
                elif config.finds_columns:
                    categorical.append(name)
                elif pd.api.types.is_bool_dtype(cells):
                    measures[name] = "number"
                if measures.get(name) == "moment":
                    clock = _clock_times(table, cells, forms.get(name))
                    for part in CYCLES:
                        if _date_part(clock, part).nunique() > 1 and f"{name}_{part}" not in frame:
                            date_parts[f"{name}_{part}"] = name, part
        return cls(list(frame), categorical, measures, forms, date_parts, arrays)

    def read(self, frame: pd.DataFrame) -> TypedColumns:
        """The cells of a table whose columns are the `names`."""
        table, values, numbers, vectors = table_of(frame), {}, {}, {}
        for position, name in enumerate(self.names):
            cells = table.column(position)
            with in_column(name):
                if name in self.categorical:
                    values[name] = as_values(cells)
                if name in self.measures:
                    numbers[name] = _read_numbers(table, cells, self.measures[name], self.forms.get(name))
                if name in self.arrays:
                    if (found := as_vectors(cells, expected=True)) is None:
                        raise DataError("It held vectors at the fit, but here its cells are not all arrays of numbers.")
                    vectors[name] = found
                if parts := self.parts_of(name):
                    clock = _clock_times(table, cells, self.forms.get(name))
                    values |= {each: as_values(_date_part(clock, part)) for each, part in parts.items()}
        return TypedColumns(len(frame), values, numbers, vectors)

    def parts_of(self, name: str) -> dict[str, str]:
        """The columns that a date gives, with the part that each is."""
        return {each: part for each, (source, part) in self.date_parts.items() if source == name}


def _holds_arrays(cells: pd.Series, is_named: bool) -> bool:
    """Arrays of several lengths are an error, but in a column that is named for embedding they are lists of values."""
    with suppress(*[DataError] if is_named else []):
        return as_vectors(cells) is not None
    return False


def _read_numbers(table: Table, cells: pd.Series, measure: str, form: WrittenForm | None) -> np.ndarray:
    if measure == "blank":
        with suppress(DataError):
            return as_numbers(cells, "number")
        return pd.to_numeric(cells.astype(str), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return as_numbers(_parsed(table, cells, form or WrittenForm(measure)), measure)


def _parsed(table: Table, cells: pd.Series, form: WrittenForm) -> pd.Series:
    """The cells, with what is written in this form parsed. `as_numbers` judges the rest."""
    if form.measure == "span" or measure_of(cells) or pd.api.types.is_bool_dtype(cells):
        return cells
    parsed = parse_written(table, cells, form)[0]
    is_other = parsed.isna() & cells.notna()
    return parsed.astype(object).mask(is_other, cells.astype(object)) if is_other.any() else parsed


def _clock_times(table: Table, cells: pd.Series, form: WrittenForm | None) -> pd.Series:
    """Times as their own clocks show them, since a weekend in Tokyo is not one in UTC."""
    if cells.dtype.kind == "M":
        return cells.dt.tz_localize(None)
    text = cells.astype(str).str.replace(_ZONE, r"\1", regex=True).where(cells.notna())
    return parse_written(table, text, form or WrittenForm("moment"))[0]


def _date_part(times: pd.Series, part: str) -> pd.Series:
    if part == "date":
        return (times - np.datetime64(0, "s")).dt.days.astype("Int64")
    return getattr(times.dt, CYCLES[part]).astype("Int64")


def _hash_cells(values: pd.Index, cells: Bags) -> np.ndarray:
    """The sum of the hashes of each cell's values."""
    hashes = pd.util.hash_array(canonical(values).to_numpy(object), categorize=False)[cells.indices.numpy()]
    return np.diff(np.append(np.uint64(0), hashes.cumsum())[cells.offsets.numpy()]).view(np.int64)


def _hash_numbers(numbers: np.ndarray) -> np.ndarray:
    """A fraction counts to single precision, which it keeps through a file."""
    with np.errstate(over="ignore"):
        rounded = np.where(numbers == numbers.round(), numbers, numbers.astype(np.float32)) + 0.0
    bits = np.where(np.isnan(numbers), np.inf, rounded).view(np.int64)
    return pd.util.hash_array(bits.ravel()).view(np.int64).reshape(bits.shape)
