"""Tables whose columns have types: pandas, Polars, Arrow, sparse matrices, Parquet and JSON Lines.

A column is converted only when it is asked for, and a nested one is flattened into columns such as `user.id`.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recsys_emb.errors import DataError
from recsys_emb.io.limits import check_memory, check_size, check_width

# Gives the columns at some positions: as many of their first cells as are asked for, or for None, all.
ColumnReader: TypeAlias = Callable[[Sequence[int], int | None], list[pd.Series]]
Keys: TypeAlias = tuple[Any, ...]  # that lead to a value inside a nested cell
MAX_FIELDS = 100  # a nested object with more keys is a map: its keys are data, and not names of columns
_LINES_PER_BATCH = 2**14
# Left to itself, Arrow turns a column of long integers with one gap into rounded floats.
_WITH_GAPS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # the years 1 to 9999, in days from 1970


class Columns(NamedTuple):
    names: list[Any]
    length: int
    read: ColumnReader
    labels: pd.Index | None = None  # of the rows, where pandas had an index


def is_frame(value: object) -> bool:
    """Whether the value is a table in memory, and not a single column or a list."""
    kind = type(value)
    is_arrow = hasattr(kind, "__arrow_c_stream__") and (hasattr(kind, "schema") or hasattr(kind, "columns"))
    return isinstance(value, pd.DataFrame) or is_arrow or hasattr(kind, "tocoo")


def to_frame(table: Any) -> pd.DataFrame:
    """A Polars or Arrow table as a DataFrame, column for column."""
    columns, _ = _in_memory(table)
    series = columns.read(range(len(columns.names)), None)
    return pd.DataFrame(dict(enumerate(series)), range(columns.length)).set_axis(columns.names, axis=1)


def read_frame(table: Any) -> Columns:
    """The columns of a table in memory. A sparse matrix gives the row, column and value of each entry but zeros."""
    if hasattr(table, "tocoo"):
        if table.ndim != 2:
            raise DataError(f"Expected a sparse matrix of users by items, not one of shape {table.shape}.")
        entries = table.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        table = pd.DataFrame(dict(enumerate((entries.row, entries.col, entries.data))))
    if isinstance(table, pd.DataFrame):
        check_width("The DataFrame", table.shape[1])
        names = table.columns
        while names.nlevels > 1 and names.get_level_values(0).nunique() == 1:  # as `pivot_table` names its values
            names = names.droplevel(0)
        columns = Columns(list(names), len(table), reader_of(table), table.index)
        is_object = (table.dtypes == "object").tolist()
        fields = [_keys_in(table.iloc[:, at].dropna()) if is_object[at] else [()] for at in range(table.shape[1])]
        return _flatten(columns, fields)
    return _from_schema(*_in_memory(table))


def reader_of(frame: pd.DataFrame) -> ColumnReader:
    return lambda positions, count: [frame.iloc[:count, position].reset_index(drop=True) for position in positions]


def _in_memory(table: Any) -> tuple[Columns, pa.Schema]:
    try:
        if hasattr(table, "get_columns"):  # Polars' lists of text come through the Arrow stream in an unusable form
            table = pa.table({series.name: _polars_to_arrow(series) for series in table.get_columns()})
        else:
            table = pa.table(table)
    except pa.ArrowException as error:
        raise DataError(f"The table has a column that pandas cannot hold ({error}). Cast it to text.") from None

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        return [_to_pandas(table[position][:count], table.column_names[position]) for position in positions]

    return Columns(table.column_names, len(table), read), table.schema


def _polars_to_arrow(series: Any) -> pa.Array:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow would get the objects' addresses in memory
        return pa.array([None if cell is None else str(cell) for cell in series.to_list()], pa.string())
    return series.to_arrow()


def _to_pandas(column: pa.ChunkedArray, name: str) -> pd.Series:
    kind = column.type
    try:
        if pa.types.is_time(kind):
            column = column.cast(pa.time64("us"), safe=False)
        elif pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.unit != "ns"):
            column = _without_infinite_dates(column)
        elif pa.types.is_nested(kind) and _keys_of(kind) != [()]:  # pandas would round a struct's integers beside a gap
            return pd.Series(column.to_pylist(), dtype=object)
        return pa.table({"cells": column}).to_pandas(types_mapper=_WITH_GAPS.get)["cells"]
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise DataError(f"pandas cannot hold the column {name!r} ({error}). Cast it to text.") from None


def _without_infinite_dates(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Databases write `infinity` as the largest number that the type holds. It becomes a gap."""
    if pa.types.is_date32(column.type):
        days = column.cast(pa.int32())
    else:
        per_second = {"s": 1, "ms": 10**3, "us": 10**6}[getattr(column.type, "unit", "ms")]
        days = pc.divide(column.cast(pa.int64()), 86_400 * per_second)
    return pc.if_else(pc.and_(pc.greater(days, _FIRST_DAY), pc.less_equal(days, _LAST_DAY)), column, None)


def read_parquet(path: Path, content: bytes | None) -> Columns:
    """The columns of a Parquet file, or of its unpacked `content`."""

    def open_file(metadata: Any = None) -> pa.parquet.ParquetFile:
        return pa.parquet.ParquetFile(path if content is None else pa.BufferReader(content), metadata=metadata)

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        names = [schema.names[position] for position in positions]
        try:
            with open_file(metadata) as file:
                if count is None or not metadata.num_rows:
                    _check_parquet_size(path, metadata, names)
                    table = file.read(names)
                else:
                    table = pa.table(next(file.iter_batches(count, columns=names)))
            return [_to_pandas(table[name], name) for name in names]
        except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
            raise DataError(f"Cannot read {path} as Parquet: {error}") from None

    try:
        with open_file() as file:
            metadata, schema = file.metadata, file.schema_arrow
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"Cannot read {path} as Parquet: {error}") from None
    check_width(path, metadata.num_columns)
    return _from_schema(Columns(schema.names, metadata.num_rows, read), schema)


def _check_parquet_size(path: Path, metadata: Any, names: Iterable[str]) -> None:
    wanted, paths = set(names), [column.path for column in metadata.schema]
    leaves = [leaf for leaf, name in enumerate(paths) if name in wanted or name.partition(".")[0] in wanted]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    stored = sum(group.column(leaf).total_uncompressed_size for group in groups for leaf in leaves)
    size = max(stored, 4 * metadata.num_rows * len(leaves))  # a run of equal values is stored once
    check_size(path, size)
    check_memory(path, 2 * size)


def _from_schema(columns: Columns, schema: pa.Schema) -> Columns:
    """Flatten Arrow's columns, and restore pandas' index, which may be in the metadata alone."""
    fields = [_keys_of(field.type) for field in schema]
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    for index in indexes:
        if isinstance(index, dict):
            labels = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            if len(labels) == columns.length:  # the metadata outlives a change of rows
                columns = columns._replace(labels=labels)
        elif index in columns.names:
            position = columns.names.index(index)
            is_named = not index.startswith("__index_level_")
            if len(indexes) == 1:
                labels = pd.Index(columns.read([position], None)[0])
                columns = columns._replace(labels=labels.rename(index if is_named else None))
            if not is_named:
                fields[position] = []
    return _flatten(columns, fields)


def _keys_of(kind: pa.DataType) -> list[Keys]:
    """The keys of each value inside a type. One that has no fields has only the empty keys."""
    if pa.types.is_struct(kind) and 0 < kind.num_fields <= MAX_FIELDS:
        return [(field.name, *keys) for field in kind for keys in _keys_of(field.type)]
    return _keys_of(kind.value_type) if pa.types.is_list(kind) or pa.types.is_large_list(kind) else [()]


def _keys_in(cells: Iterable[Any], depth: int = 10) -> list[Keys]:
    """As `_keys_of`, for Python objects, none of them missing. Objects nested past `depth` are left whole."""
    values = chain.from_iterable(cell if _is_list(cell) else [cell] for cell in cells)
    first = next(values, None)
    if not isinstance(first, dict) or not depth:
        return [()]
    children: dict[Any, list[object]] = {}
    for record in chain([first], values):
        if not isinstance(record, dict) or len(children) > MAX_FIELDS:
            return [()]
        for key, value in record.items():
            children.setdefault(key, []).extend([] if value is None else [value])
    return [(key, *keys) for key, child in children.items() for keys in _keys_in(child, depth - 1)] or [()]


def _flatten(columns: Columns, fields: list[list[Keys]]) -> Columns:
    """A column for each of the `fields` of each column. A list of objects gives columns of lists."""
    leaves = [(position, keys) for position, all_keys in enumerate(fields) for keys in all_keys]

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        wanted = [leaves[position] for position in positions]
        parents = list(dict.fromkeys(parent for parent, _ in wanted))
        cells = dict(zip(parents, columns.read(parents, count), strict=True))
        return [
            _infer_type([_pick(cell, keys) for cell in cells[parent]]) if keys else cells[parent]
            for parent, keys in wanted
        ]

    names = [".".join(map(str, (columns.names[at], *keys))) if keys else columns.names[at] for at, keys in leaves]
    return columns._replace(names=names, read=read)


def _pick(cell: Any, keys: Keys) -> object:
    if not keys:
        return cell
    if _is_list(cell):
        return [_pick(element, keys) for element in cell]
    return _pick(cell.get(keys[0]), keys[1:]) if isinstance(cell, dict) else None


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list) or getattr(cell, "ndim", 0) > 0


def read_json_lines(path: Path, text: str) -> tuple[Columns, list[int]]:
    """A column for each key, and the line number of each row."""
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
    values = list(columns.values())
    fields = [_keys_in(cell for cell in cells if cell is not None) for cells in values]

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        return [_infer_type(values[position][:count]) for position in positions]

    return _flatten(Columns(list(columns), len(numbers), read), fields), numbers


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
        f'{path}, line {number}: expected one JSON object to a line, such as {{"user_id": 1, "item_id": 2}} ({fault}). '
        "If the file is one array, pass pd.read_json(path, dtype=False)."
    )


def _infer_type(values: list[object]) -> pd.Series:
    """The values as a typed column or, if no one type holds them all exactly, as Python objects."""
    try:
        if {dict, list}.isdisjoint(map(type, values)):
            return _to_pandas(pa.chunked_array([pa.array(values)]), "")
    except UnicodeError as error:
        raise DataError(f"A cell has an escape that is half of a character ({error}). Mend it.") from None
    except (pa.ArrowException, OverflowError):
        pass
    return pd.Series(values, dtype=object)
