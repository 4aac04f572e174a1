"""The one reader: any file or DataFrame as a header and cells."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet
from python_calamine import CalamineError

from recsys_emb.errors import DataError
from recsys_emb.files.delimited import read_delimited
from recsys_emb.files.layout import SAMPLE_ROWS, Layout, find_layout
from recsys_emb.files.paths import PathLike, readable

Source: TypeAlias = PathLike | pd.DataFrame


@dataclass(frozen=True)
class Table:
    origin: str
    header: list[str] | None
    cells: pd.DataFrame  # columns by position; a row's label is its number among the rows read
    row_name: Callable[[int], str]
    is_text: bool  # the cells had no types of their own
    sep: str | None = None

    @property
    def width(self) -> int:
        return self.cells.shape[1]

    def label(self, column: int) -> str:
        """A column as a message names it."""
        return f"column {self.header[column]!r}" if self.header else f"column {column}"

    def bad_cell(self, cells: pd.Series, wrong: pd.Series, problem: str) -> DataError:
        """An error about the first of a column's `cells` that is `wrong`."""
        row = wrong.idxmax()
        cell = "the cell" if cells.isna()[row] else repr(str(cells[row])[:80])
        return DataError(f"{self.origin}, {self.row_name(row)}, {self.label(cells.name)}: {cell} {problem}")


def read_table(
    source: Source,
    given_names: Collection[str] = (),
    sep: str | None = None,
    encoding: str | None = None,
    spaces: bool = True,
) -> Table:
    """`given_names` are columns that the caller expects; with the usual names, they mark the header.

    `spaces` says whether a space may be found to be the separator.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "The DataFrame", lambda row: f"row {source.index[row]}")
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"Expected a path or a pandas DataFrame, not {type(source).__name__}.")
    path = readable(source)
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".jsonl", ".ndjson"):
        return _from_frame(_read_typed(path), str(path), lambda row: f"row {row + 1}")
    if suffix in (".xlsx", ".xls", ".ods"):
        sheet = _read_sheet(path)
        layout = find_layout(sheet.head(SAMPLE_ROWS).map(str.strip).to_numpy().tolist(), given_names)
        return _from_text(sheet[layout.start :], layout, path, lambda row: f"row {row + 1}")
    cells, layout, split = read_delimited(path, given_names, sep, encoding, spaces)
    table = _from_text(cells, layout, path, lambda row: f"line {split.line_of(layout.start + row)}")
    return replace(table, sep=split.sep)


def from_arrow(table: pa.Table) -> pd.DataFrame:
    # Without the mapper, one gap would turn a column of long integers into rounded floats.
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get, ignore_metadata=True)


def _from_frame(frame: pd.DataFrame, origin: str, row_name: Callable[[int], str]) -> Table:
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    header = None if unnamed else [str(name) for name in frame.columns]
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    return Table(origin, header, cells, row_name, is_text=False)


def _from_text(cells: pd.DataFrame, layout: Layout, path: Path, row_name: Callable[[int], str]) -> Table:
    trimmed = pd.DataFrame({column: _trimmed(cells[column]) for column in cells}, index=cells.index)
    while layout.header is None and trimmed.shape[1] > 1 and trimmed.iloc[:, -1].isna().all():
        trimmed = trimmed.iloc[:, :-1]  # from trailing separators
    header = layout.header and layout.header[: trimmed.shape[1]]
    return Table(str(path), header, trimmed.dropna(how="all"), row_name, is_text=True)


def _trimmed(cells: pd.Series) -> pd.Series:
    text = cells.astype("string[pyarrow]").str.strip()
    return text.mask(text == "")


def _read_typed(path: Path) -> pd.DataFrame:
    read = pa.parquet.read_table if path.suffix.lower() == ".parquet" else pa.json.read_json
    try:
        return from_arrow(read(path))
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"Cannot read {path}: {error}") from None


def _read_sheet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_excel(path, engine="calamine", header=None, dtype=str, keep_default_na=False)
    except CalamineError as error:
        raise DataError(f"Cannot read {path} as a spreadsheet: {error}") from None
