"""The one reader: any file, or table in memory, as a header and cells."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import pandas as pd

from recsys_emb import checks
from recsys_emb.errors import DataError
from recsys_emb.io.csv import Splitting, checked_separator, find_separator, read_delimited, read_text
from recsys_emb.io.excel import read_sheet
from recsys_emb.io.frames import is_frame, read_json_lines, read_parquet, to_frame
from recsys_emb.io.header import ALL_USUAL_NAMES, Layout, find_layout, normalize_name
from recsys_emb.io.limits import PACKINGS, check_width
from recsys_emb.io.paths import PathLike, readable


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class SparseMatrix(Protocol):
    def tocoo(self) -> Any: ...


Source: TypeAlias = PathLike | pd.DataFrame | ArrowTable | SparseMatrix
Medium: TypeAlias = Literal["text", "sheet", "typed file", "memory"]


@dataclass(frozen=True)
class Table:
    origin: str
    medium: Medium
    header: list[str] | None
    cells: pd.DataFrame  # columns by position; no two rows have the same label
    row_name: Callable[[int], str]
    sep: str | None = None
    guessed_encoding: str | None = None

    @property
    def width(self) -> int:
        return self.cells.shape[1]

    @property
    def is_text(self) -> bool:
        """Whether the cells had no types of their own."""
        return self.medium in ("text", "sheet")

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
    spaces: bool = True,
) -> Table:
    """`given_names` are columns that the caller expects; with the usual names, they mark the header.

    `spaces` says whether a space may be found to be the separator.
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
    path, layout_of = readable(source), partial(find_layout, given_names=given_names, has_header=header)
    suffix = (path.with_suffix("") if path.suffix.lower() in PACKINGS else path).suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _from_frame(read_parquet(path), str(path), "typed file", lambda row: f"row {row + 1}")
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _from_text(*read_sheet(path, layout_of), path, "sheet", lambda row: f"row {row}")
    text, guess = read_text(path, encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        frame = read_json_lines(path, text)
        table = _from_frame(frame, str(path), "typed file", lambda row: f"line {frame.index[row]}")
        return replace(table, guessed_encoding=guess)
    split = Splitting.at(text, find_separator(text, given_names, spaces) if sep is None else checked_separator(sep))
    layout = layout_of(sample := split.sample())
    cells = read_delimited(path, split, sample, layout)
    table = _from_text(cells, layout, path, "text", lambda row: f"line {split.line_of(layout.start + row)}")
    return replace(table, sep=split.sep, guessed_encoding=guess)


def is_table(value: object) -> bool:
    """Where an argument may be IDs too: there a `str` is one ID, and never a path."""
    return isinstance(value, os.PathLike) or is_frame(value)


def _with_index(frame: pd.DataFrame, given_names: Collection[str]) -> pd.DataFrame:
    """Levels that have known names, as `groupby` leaves them, become columns. They go last, so that none moves."""
    if _is_unnamed(frame):
        return frame
    known = ALL_USUAL_NAMES.union(map(normalize_name, given_names)).difference(map(normalize_name, frame.columns))
    levels = [name for name in frame.index.names if isinstance(name, str) and normalize_name(name) in known]
    return frame.assign(**{name: frame.index.get_level_values(name) for name in levels}) if levels else frame


def _is_unnamed(frame: pd.DataFrame) -> bool:
    return list(frame.columns) == list(range(frame.shape[1])) != []


def _from_frame(frame: pd.DataFrame, origin: str, medium: Medium, row_name: Callable[[int], str]) -> Table:
    check_width(origin, frame.shape[1])
    header = None if _is_unnamed(frame) else [str(name) for name in frame.columns]
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    return Table(origin, medium, header, cells, row_name)


def _from_text(
    cells: pd.DataFrame, layout: Layout, path: Path, medium: Medium, row_name: Callable[[int], str]
) -> Table:
    columns, names = {place: _trimmed(cells[place]) for place in cells}, dict(enumerate(layout.header or ()))
    while len(columns) > 1 and not names.get(len(columns) - 1) and columns[len(columns) - 1].isna().all():
        columns.popitem()  # from trailing separators
    rows = pd.DataFrame(columns, index=cells.index).dropna(how="all")
    header = layout.header and layout.header[: len(columns)]
    return Table(str(path), medium, header, _without_repeats(rows, header) if header else rows, row_name)


def _trimmed(cells: pd.Series) -> pd.Series:
    text = cells.astype("string[pyarrow]").str.strip()
    return text.mask(text == "")


def _without_repeats(rows: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Files that were joined, or printed in pages, have their header again."""
    repeats = rows
    for place, name in enumerate(header):
        if (repeats := repeats[repeats[place].fillna("") == name]).empty:
            return rows
    return rows.drop(repeats.index)
