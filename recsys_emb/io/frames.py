"""Tables whose columns have types, as pandas DataFrames: Polars, Arrow, sparse matrices, Parquet and JSON Lines."""

import json
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recsys_emb.errors import DataError
from recsys_emb.io.limits import check_memory, check_size, check_width

_LINES_PER_BATCH = 2**14
# Left to itself, Arrow turns a column of long integers with one gap into rounded floats.
_WITH_GAPS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def is_frame(value: object) -> bool:
    """Whether the value is a table in memory, and not a single column or a list."""
    kind = type(value)
    is_arrow = hasattr(kind, "__arrow_c_stream__") and (hasattr(kind, "schema") or hasattr(kind, "columns"))
    return isinstance(value, pd.DataFrame) or is_arrow or hasattr(kind, "tocoo")


def to_frame(table: Any) -> pd.DataFrame:
    """A table as a DataFrame. A sparse matrix gives the row, column and value of each entry that is not zero."""
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "tocoo"):
        if table.ndim != 2:
            raise DataError(f"Expected a sparse matrix of users by items, not one of shape {table.shape}.")
        entries = table.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return pd.DataFrame(dict(enumerate((entries.row, entries.col, entries.data))))
    try:
        # Through the Arrow stream, Polars' lists of text come in a form that Arrow cannot turn into pandas.
        return _from_arrow(table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table))
    except pa.ArrowException as error:
        raise DataError(f"The table has a column that pandas cannot hold ({error}). Cast it to text.") from None


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_WITH_GAPS.get, ignore_metadata=True)


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        with pa.parquet.ParquetFile(path) as file:
            metadata = file.metadata
            check_width(path, metadata.num_columns)
            stored = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
            size = max(stored, 4 * metadata.num_rows * metadata.num_columns)  # a run of equal values is stored once
            check_size(path, size)
            check_memory(path, 2 * size)
            table = file.read()
        # pandas stores an index that has no name as a column, which is nobody's data.
        return _from_arrow(table.drop_columns([name for name in table.column_names if "__index_level_" in name]))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error}") from None


def read_json_lines(path: Path, text: str) -> pd.DataFrame:
    """A table with a column for each key. Its rows are labelled by their line numbers."""
    # Not DuckDB: it rounds a 19-digit ID beside a float, and puts an ID that looks like a UUID in lower case. With
    # its types turned off it only hands back JSON text, and its errors name the wrong line.
    lines = text.split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    columns: dict[str, list[object]] = {}
    for start in range(0, len(numbers), _LINES_PER_BATCH):
        batch = {number: lines[number - 1] for number in numbers[start : start + _LINES_PER_BATCH]}
        records = _parse_batch(path, batch)
        keys = dict.fromkeys(chain(columns, *records))
        check_width(path, len(keys))
        check_memory(path, 16 * len(keys) * (len(numbers) - start))
        for key in keys:
            if key not in columns:
                columns[key] = [None] * start
            columns[key] += [record.get(key) for record in records]
    try:
        typed = {key: _infer_type(values) for key, values in columns.items()}
        return pd.DataFrame(typed, range(len(numbers))).set_axis(numbers)
    except UnicodeError as error:
        raise DataError(f"{path} has an escape that is half of a character ({error}). Mend it.") from None


def _parse_batch(path: Path, lines: dict[int, str]) -> list[dict[str, object]]:
    """Parse numbered lines as one array, which is far faster. Only a fault is looked for line by line."""
    with suppress(ValueError, RecursionError):
        records: list[dict[str, object]] = json.loads("[" + ",\n".join(lines.values()) + "]")
        if len(records) == len(lines) and set(map(type, records)) == {dict}:
            return records
    return [_parse_record(path, number, line) for number, line in lines.items()]


def _parse_record(path: Path, number: int, line: str) -> dict[str, object]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        fault = getattr(error, "msg", error)
    else:
        if isinstance(record, dict):
            return record
        fault = f"it is a {type(record).__name__}"
    raise DataError(
        f'{path}, line {number}: expected one JSON object to a line, such as {{"user_id": 1, "item_id": 2}} ({fault}).'
    )


def _infer_type(values: list[object]) -> pd.Series:
    """The values as a typed column or, if no one type holds them all exactly, as Python objects."""
    try:
        return _from_arrow(pa.table({"values": values}))["values"]
    except (pa.ArrowException, OverflowError):
        return pd.Series(values, dtype=object)
