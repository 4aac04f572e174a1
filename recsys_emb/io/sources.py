"""The one reader: any file, set of files or table in memory, as a `Table`."""

import io
import os
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd

from recsys_emb import checks
from recsys_emb.errors import DataError
from recsys_emb.io import csv, excel, limits
from recsys_emb.io.column_names import ALL_USUAL_NAMES, normalize_name, usual_roles
from recsys_emb.io.files import Files, is_files, list_files, open_unpacked
from recsys_emb.io.frames import Columns, is_frame, read_frame, read_json_lines, read_parquet, reader_of
from recsys_emb.io.header import HeaderGuess, are_alike, find_header, take_sample
from recsys_emb.io.table import Medium, Table, concat_tables, match_columns


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class SparseMatrix(Protocol):
    def tocoo(self) -> Any: ...


Source: TypeAlias = Files | pd.DataFrame | ArrowTable | SparseMatrix

PARQUET_SUFFIXES, PARQUET_START = (".parquet", ".pq"), b"PAR1\x15"
# By their first bytes, the files that hold tables but are not read here, and how to pass those.
_OTHER_FORMATS = {
    rb"SQLite format 3\0": "a SQLite database. Pass the result of a query, as in "
    "pd.read_sql('SELECT * FROM orders', sqlite3.connect(path)), or export that as CSV",
    rb".{8}DUCK..\0\0": "a DuckDB database. Pass the result of a query, as in "
    "duckdb.connect(path).sql('FROM orders').df(), or export that as Parquet",
    rb"ARROW1\0": "an Arrow (Feather) file. Pass pd.read_feather(path), or save it as Parquet",
    rb"\x80[\x02-\x05]": "a pickle, which can run code as it opens. If you trust it, pass pd.read_pickle(path)",
    rb"\x28\xb5\x2f\xfd": "packed with Zstandard. Unpack it first",
}


@dataclass(frozen=True)
class _Options:
    given_names: Collection[str]
    sep: str | None
    encoding: str | None
    header: bool | None
    allow_space: bool
    known_ids: Container[str]
    ragged: bool
    is_log: bool | None

    def find_header(self, sample: list[list[str]]) -> HeaderGuess:
        return find_header(sample, self.given_names, self.header, self.known_ids)


def read_table(
    source: Source,
    given_names: Collection[str] = (),
    *,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    allow_space: bool = True,
    known_ids: Container[str] = (),
    ragged: bool = False,
    is_log: bool | None = None,
) -> Table:
    """Read a table in the format that its type or extension shows.

    `given_names` are columns that the caller expects: with the usual names, they mark the header. `known_ids` are never
    the header of a list. `allow_space` says whether a space may be found to be the separator. If the rows are `ragged`,
    text and sheets give one column, with a list of each row's cells. `is_log` chooses among a workbook's tables.
    """
    if is_frame(source):
        columns = read_frame(source)
        origin = "The matrix" if hasattr(type(source), "tocoo") else "The DataFrame"
        labels = range(columns.length) if columns.labels is None else columns.labels
        return _from_columns(columns, origin, "memory", lambda row: f"row {labels[row]}", given_names)
    if not is_files(source):
        raise DataError(
            "Expected a path, a pandas, Polars or Arrow table, a SciPy sparse matrix or a list of paths, not "
            f"{type(source).__name__}."
        )
    header = None if header is None else checks.flag("header", header)
    options = _Options(given_names, sep, encoding, header, allow_space, known_ids, ragged, is_log)
    named: Any = source if isinstance(source, list | tuple) else [source]
    origin = os.fspath(named[0]) if len(named) == 1 else "The files"
    files = list_files(named)
    limits.check_size(origin, sum(file.stat().st_size for file in files))
    if len(files) == 1:
        return _read_file(files[0], options)
    return join_files(origin, {file: _read_file(file, options) for file in files})


def join_files(origin: str, tables: Mapping[Path, Table]) -> Table:
    """Several files' tables as one."""
    folder = Path(os.path.commonpath([file.absolute().parent for file in tables]))
    by_name = {file.absolute().relative_to(folder): table for file, table in tables.items()}
    return concat_tables(origin, {str(name): with_partitions(table, name) for name, table in by_name.items()})


def parquet_table(path: Path, given_names: Collection[str], content: bytes | None = None) -> Table:
    """No column is read until it is asked for."""
    return _from_columns(
        read_parquet(path, content), str(path), "typed file", lambda row: f"row {row + 1}", given_names
    )


def is_table(value: object) -> bool:
    """Whether an argument that may also be IDs is a table. There a `str` is one ID, and never a path."""
    return isinstance(value, os.PathLike) or is_frame(value)


def _read_file(path: Path, options: _Options) -> Table:
    with open_unpacked(path, _OTHER_FORMATS) as (suffix, stream):
        is_parquet = suffix in PARQUET_SUFFIXES or stream.peek(5).startswith(PARQUET_START)  # as in Hive's folders
        if is_parquet or suffix in excel.SUFFIXES:
            content = None if stream.seekable() else limits.read_within_limits(path, iter(stream.read1, b""))
            if not is_parquet:
                return _read_workbook(path, stream if content is None else io.BytesIO(content), options)
            return parquet_table(path, options.given_names, content)
        text, guessed_encoding = csv.read_text(path, stream, options.encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        columns, lines = read_json_lines(path, text)
        table = _from_columns(columns, str(path), "typed file", lambda row: f"line {lines[row]}", ())
    else:
        table = _read_delimited(path, text, options)
    return replace(table, guessed_encoding=guessed_encoding)


def with_partitions(table: Table, name: Path) -> Table:
    """Add the columns that Spark and Hive keep only in the names of folders, such as `date=2024-03-04`."""
    for key, has_value, value in (part.partition("=") for part in name.parent.parts):
        if has_value and table.header and normalize_name(key) not in map(normalize_name, table.header):
            cell = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            table = table.with_column(key, pd.Index([cell], dtype="string").repeat(len(table)))
    return table


def _from_columns(
    columns: Columns, origin: str, medium: Medium, row_name: Callable[[int], str], given_names: Collection[str]
) -> Table:
    """Index levels that have known names, as `groupby` leaves them, become last columns."""
    width, labels = len(columns.names), columns.labels
    limits.check_width(origin, width)
    header = None if width and columns.names == list(range(width)) else [str(name) for name in columns.names]
    table = Table(origin, medium, header, width, columns.length, columns.read, row_name)
    if labels is None:
        return table
    known = ALL_USUAL_NAMES.union(map(normalize_name, given_names)).difference(map(normalize_name, header or ()))
    levels = [name for name in labels.names if header is not None and name and normalize_name(name) in known]
    for name in levels:
        table = table.with_column(str(name), labels.get_level_values(name))
    are_positions = labels.name is None and labels.equals(pd.RangeIndex(len(labels)))
    return table if levels or labels.nlevels > 1 or are_positions else replace(table, labels=labels)


def _read_delimited(path: Path, text: str, options: _Options) -> Table:
    if options.sep is not None:
        sep = csv.check_separator(options.sep)
    elif options.ragged:
        sep = csv.find_list_separator(text)
    else:
        sep = csv.find_separator(text, options.given_names, options.allow_space)
    content = csv.DelimitedText.split_at(text, sep)
    if options.ragged:
        return _from_lists(str(path), "text", dict(csv.strict_records(path, content)), "line")
    sample = content.sample()
    guess = options.find_header(sample)
    cells = csv.read_delimited(path, content, sample, guess)
    table = _from_text(cells, guess, str(path), "text", lambda row: f"line {content.line_of(guess.data_start + row)}")
    return replace(table, sep=content.sep)


def _read_workbook(path: Path, file: Any, options: _Options) -> Table:
    """Read the first of the sheets whose header is most like what is wanted, and every sheet like it."""
    sheets = excel.read_sheets(path, file)
    if not sheets:
        raise DataError(f"{path} has no rows of data.")
    if options.ragged:
        rows = {sheet.name: dict(zip(sheet.cells.index, sheet.cells.to_numpy(), strict=True)) for sheet in sheets}
        parts = {f"sheet {name!r}": _from_lists(str(path), "sheet", rows[name], "row") for name in rows}
        return concat_tables(str(path), parts)
    samples = [take_sample(sheet.cells.to_numpy().tolist()) for sheet in sheets]
    guesses = [options.find_header(sample) for sample in samples]
    tables = [_from_sheet(path, sheet, guess) for sheet, guess in zip(sheets, guesses, strict=True)]
    given = set(map(normalize_name, options.given_names))

    def likeness(number: int) -> tuple[int, ...]:
        table = tables[number]
        found = len(given.intersection(map(normalize_name, table.header or ())))
        if not options.is_log:  # the names are alternatives, of which a log may have several
            found = min(found, 1)
        return found, table.has_user_and_item == options.is_log, guesses[number].known_names > 1

    first = max(range(len(sheets)), key=likeness)
    chosen, parts = tables[first], {}
    for sheet, sample, table in zip(sheets, samples, tables, strict=True):
        if table.header is None and table is not chosen:  # a table that outgrew its sheet may go on without a header
            if table.width == chosen.width and are_alike(sample, samples[first][guesses[first].data_start :]):
                parts[sheet.name] = replace(table, header=chosen.header)
        elif table is chosen or _belong_together(table, chosen):
            parts[sheet.name] = table
    whole = concat_tables(str(path), {f"sheet {name!r}": table for name, table in parts.items()})
    return replace(whole, sheets={sheet.name: sheet.name in parts for sheet in sheets}) if len(sheets) > 1 else whole


def _belong_together(table: Table, other: Table) -> bool:
    """Whether two sheets are parts of one table.

    Logs go by their roles and not their names, so that a renamed column is an error and no sheet is lost in silence.
    """
    if table.has_user_and_item and other.has_user_and_item:
        return usual_roles(table.header) - {"name"} == usual_roles(other.header) - {"name"}
    return table.usual_names == other.usual_names and bool(match_columns(table, other) or match_columns(other, table))


def _from_sheet(path: Path, sheet: excel.Sheet, guess: HeaderGuess) -> Table:
    cells = sheet.cells.iloc[guess.data_start :]
    table = _from_text(cells, guess, str(path), "sheet", lambda row: f"row {cells.index[row]}")

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        if count is None and (uncomputed := sheet.uncomputed.keys() & positions):
            position = min(uncomputed)
            raise DataError(
                f"{path}, sheet {sheet.name!r}, row {sheet.uncomputed[position]}, {table.label(position)}: the formula "
                "has no stored value. Open the file in a spreadsheet program and save it, or write values instead."
            )
        return table.read(positions, count)

    return replace(table, read=read)


def _from_lists(origin: str, medium: Medium, rows: dict[int, Any], unit: str) -> Table:
    numbers = [number for number, cells in rows.items() if any(cells)]
    frame = pd.DataFrame({0: pd.Series([list(rows[number]) for number in numbers], dtype=object)})
    return Table(origin, medium, None, 1, len(frame), reader_of(frame), lambda row: f"{unit} {numbers[row]}")


def _from_text(
    cells: pd.DataFrame, guess: HeaderGuess, origin: str, medium: Medium, row_name: Callable[[int], str]
) -> Table:
    """The table, less empty rows and the copies of the header that are left where files were joined, or paged."""
    width, names = cells.shape[1], guess.names or []
    while width > 1 and not any(names[width - 1 : width]) and _strip(cells.iloc[:, width - 1]).isna().all():
        width -= 1  # from trailing separators
    header = None if guess.names is None else names[:width]
    columns = [column.reset_index(drop=True) for _, column in cells.items()]

    def read(positions: Sequence[int], count: int | None) -> list[pd.Series]:
        if count is not None:
            return [_strip(columns[position].iloc[:count]) for position in positions]
        for position in positions:
            columns[position] = _strip(columns[position])  # in place of the raw cells, which take as much memory
        return [columns[position] for position in positions]

    table = Table(origin, medium, header, width, len(cells), read, row_name)
    dropped = np.concatenate([_rows_equal_to(cells, row) for row in ([""] * width, header) if row] or [np.arange(0)])
    return table.take(np.delete(np.arange(len(cells)), dropped)) if len(dropped) else table


def _strip(cells: pd.Series) -> pd.Series:
    text = cells.astype("string[pyarrow]").str.strip()
    is_empty = (text == "").fillna(False)
    return text.mask(is_empty) if is_empty.any() else text


def _rows_equal_to(cells: pd.DataFrame, row: list[str]) -> np.ndarray:
    rows = np.arange(len(cells))
    for position, cell in enumerate(row):
        column = cells.iloc[:, position] if position == 0 else cells.iloc[:, position].iloc[rows]
        rows = rows[(column.astype("string[pyarrow]").str.strip().fillna("") == cell).to_numpy(bool)]
        if not len(rows):
            break
    return rows
