"""The one reader: any file, or table in memory, as a header and cells."""

import os
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import pandas as pd

from recsys_emb import checks
from recsys_emb.errors import DataError
from recsys_emb.io.csv import DelimitedText, check_separator, find_separator, read_delimited, read_text
from recsys_emb.io.excel import read_sheet
from recsys_emb.io.frames import is_frame, read_json_lines, read_parquet, to_frame
from recsys_emb.io.header import ALL_USUAL_NAMES, HeaderGuess, find_header, normalize_name
from recsys_emb.io.limits import check_width, compression_of
from recsys_emb.io.paths import PathLike, readable


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class SparseMatrix(Protocol):
    def tocoo(self) -> Any: ...


Source: TypeAlias = PathLike | pd.DataFrame | ArrowTable | SparseMatrix
Medium: TypeAlias = Literal["text", "sheet", "typed file", "memory"]


@dataclass(frozen=True)
class Table:
    """A header and cells, with what is needed to point at one of them in an error message."""

    origin: str  # the file's path, or words such as "The DataFrame"
    medium: Medium
    header: list[str] | None
    cells: pd.DataFrame  # columns by position; no two rows have the same label
    row_name: Callable[[int], str]  # from a row's label to words such as "line 7"
    sep: str | None = None
    guessed_encoding: str | None = None

    @property
    def width(self) -> int:
        return self.cells.shape[1]

    @property
    def is_text(self) -> bool:
        """Whether the cells had no types of their own."""
        return self.medium in ("text", "sheet")

    def promote_first_row(self) -> "Table":
        """The table with its first row as its header."""
        return replace(self, header=self.cells.iloc[0].fillna("").astype(str).tolist(), cells=self.cells.iloc[1:])

    def label(self, column: int) -> str:
        """A column as a message names it."""
        return f"column {self.header[column][:80]!r}" if self.header else f"column {column}"

    def bad_cell(self, cells: pd.Series, wrong: pd.Series, problem: str) -> DataError:
        """An error about the first of a column's `cells` that is `wrong`."""
        row = wrong.idxmax()
        cell = "the cell" if cells.isna()[row] else repr(str(cells[row])[:80])
        return DataError(f"{self.origin}, {self.row_name(row)}, {self.label(cells.name)}: {cell} {problem}")


def read_table(
    source: Source,
    given_names: Collection[str] = (),
    *,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    allow_space: bool = True,
    known_ids: Container[str] = (),
) -> Table:
    """Read a table in the format that its type or extension shows.

    `given_names` are columns that the caller expects: with the usual names, they mark the header. `known_ids` are never
    the header of a list. `allow_space` says whether a space may be found to be the separator.
    """
    header = None if header is None else checks.flag("header", header)
    if is_frame(source):
        frame = _with_index(to_frame(source), given_names)
        origin = "The matrix" if hasattr(type(source), "tocoo") else "The DataFrame"
        return _from_frame(frame, origin, "memory", lambda row: f"row {frame.index[row]}")
    if not isinstance(source, str | os.PathLike):
        raise DataError(
            f"Expected a path, a pandas, Polars or Arrow table, or a SciPy sparse matrix, not {type(source).__name__}."
        )
    path = readable(source)
    header_in = partial(find_header, given_names=given_names, has_header=header, known_ids=known_ids)
    suffix = (path.with_suffix("") if compression_of(path) else path).suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _from_frame(read_parquet(path), str(path), "typed file", lambda row: f"row {row + 1}")
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _from_text(*read_sheet(path, header_in), path, "sheet", lambda row: f"row {row}")
    text, guessed_encoding = read_text(path, encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        frame = read_json_lines(path, text)
        table = _from_frame(frame, str(path), "typed file", lambda row: f"line {frame.index[row]}")
        return replace(table, guessed_encoding=guessed_encoding)
    sep = find_separator(text, given_names, allow_space) if sep is None else check_separator(sep)
    content = DelimitedText.split_at(text, sep)
    sample = content.sample()
    guess = header_in(sample)
    cells = read_delimited(path, content, sample, guess)
    table = _from_text(cells, guess, path, "text", lambda row: f"line {content.line_of(guess.data_start + row)}")
    return replace(table, sep=content.sep, guessed_encoding=guessed_encoding)


def is_table(value: object) -> bool:
    """Whether an argument that may also be IDs is a table. There a `str` is one ID, and never a path."""
    return isinstance(value, os.PathLike) or is_frame(value)


def _with_index(frame: pd.DataFrame, given_names: Collection[str]) -> pd.DataFrame:
    """Add index levels that have known names, as `groupby` leaves them, as last columns, so that no other moves."""
    if _is_unnamed(frame):
        return frame
    known = ALL_USUAL_NAMES.union(map(normalize_name, given_names)).difference(map(normalize_name, frame.columns))
    levels = [name for name in frame.index.names if isinstance(name, str) and normalize_name(name) in known]
    return frame.assign(**{name: frame.index.get_level_values(name) for name in levels}) if levels else frame


def _is_unnamed(frame: pd.DataFrame) -> bool:
    return frame.shape[1] > 0 and list(frame.columns) == list(range(frame.shape[1]))


def _from_frame(frame: pd.DataFrame, origin: str, medium: Medium, row_name: Callable[[int], str]) -> Table:
    check_width(origin, frame.shape[1])
    header = None if _is_unnamed(frame) else [str(name) for name in frame.columns]
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    return Table(origin, medium, header, cells, row_name)


def _from_text(
    cells: pd.DataFrame, guess: HeaderGuess, path: Path, medium: Medium, row_name: Callable[[int], str]
) -> Table:
    columns = {position: _strip(cells[position]) for position in cells}
    names = dict(enumerate(guess.names or ()))
    while len(columns) > 1 and not names.get(len(columns) - 1) and columns[len(columns) - 1].isna().all():
        columns.popitem()  # from trailing separators
    rows = pd.DataFrame(columns, index=cells.index).dropna(how="all")
    header = None if guess.names is None else guess.names[: len(columns)]
    return Table(str(path), medium, header, _drop_repeated_headers(rows, header) if header else rows, row_name)


def _strip(cells: pd.Series) -> pd.Series:
    text = cells.astype("string[pyarrow]").str.strip()
    return text.mask(text == "")


def _drop_repeated_headers(rows: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Drop the copies of the header that are left where files were joined, or printed in pages."""
    repeats = rows
    for position, name in enumerate(header):
        repeats = repeats[repeats[position].fillna("") == name]
        if repeats.empty:
            return rows
    return rows.drop(repeats.index)
