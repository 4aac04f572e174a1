"""Reading and writing spreadsheets. Every cell is read as text, and text is written as text."""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import pandas as pd
import xlsxwriter
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from recsys_emb.errors import DataError, SettingError
from recsys_emb.io import limits
from recsys_emb.io.header import HeaderGuess, take_sample
from recsys_emb.io.limits import MAX_COLUMNS, MAX_SHEET_CELL, SHEET_CELLS, SHEET_ROWS

INEXACT = r"-?\d\.\d{16}e\+\d+"  # how `_cell_as_text` writes a number that is too large to be exact
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')  # in a sheet's XML: the column's letters, and the row


def read_sheet(path: Path, find_header: Callable[[list[list[str]]], HeaderGuess]) -> tuple[pd.DataFrame, HeaderGuess]:
    """Read the first sheet that has a header of known names, or else the first with any cells.

    Its rows of data are labelled by their numbers on the sheet.
    """
    try:
        _check_archive(path)
        sheets = dict(_visible_sheets(path))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise DataError(f"Cannot read {path} as a spreadsheet: {error}") from None
    if not sheets:
        raise DataError(f"{path} has no rows of data.")
    headers = {name: find_header(take_sample(cells.to_numpy().tolist())) for name, cells in sheets.items()}
    name = max(headers, key=lambda name: headers[name].known_names > 1)
    header = headers.pop(name)
    if alike := [other for other in headers if header.names and headers[other].names == header.names]:
        warnings.warn(
            f"{path}: only the sheet {name!r} is read, though {alike[0]!r} has the same columns. To use both, put "
            "their rows on one sheet.",
            stacklevel=1,
        )
    return sheets[name].iloc[header.data_start :], header


def _visible_sheets(path: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and filled rows of each visible sheet that has any."""
    with CalamineWorkbook.from_path(path) as book:
        for metadata in book.sheets_metadata:
            if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(metadata.name)
                first_number = sheet.start[0] + 1 if sheet.start else 1
                rows = (list(map(_cell_as_text, row)) for row in sheet.to_python())
                if filled := {number: row for number, row in enumerate(rows, first_number) if any(row)}:
                    yield metadata.name, pd.DataFrame(filled.values(), list(filled), dtype=object)


def _cell_as_text(cell: object) -> str:
    if isinstance(cell, float | int) and not isinstance(cell, bool) and cell % 1 == 0:
        return str(int(cell)) if abs(cell) < 2**53 else f"{cell:.16e}"
    return str(cell).strip()


def _check_archive(path: Path) -> None:
    """Refuse a vast sheet: calamine takes memory for its whole rectangle, and ends the process if that fails."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_size(path, size)
        limits.check_compression_ratio(path, size, path.stat().st_size)
        for member in archive.infolist():
            with archive.open(member) as stream:
                letters, last_row = _far_corner(stream)
            width = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:4])))
            if width * last_row > SHEET_CELLS:
                raise DataError(
                    f"{path} has a sheet that reaches column {letters[:4].decode()} and row {last_row:,}: more "
                    f"than the limit of {SHEET_CELLS:,} cells. Clear any stray cell, or save it as CSV."
                )


def _far_corner(stream: IO[bytes]) -> tuple[bytes, int]:
    """The letters of the last filled column, and the number of the last filled row, in a sheet's XML."""
    columns = {b""}
    last_row = 0
    tail = b""  # a tag may span two blocks
    while block := stream.read(limits.MAX_LINE_BYTES):
        if cells := _FILLED_CELL.findall(tail + block):
            columns.update(letters for letters, _ in cells)
            last_row = max(last_row, int(cells[-1][1][:9]))
        tail = block[-200:]
    return max(columns, key=lambda letters: (len(letters), letters)), last_row


def write_sheet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    held = []
    for chunk in chunks:
        held.append(chunk)
        _check_fits(sum(map(len, held)), SHEET_ROWS, "rows")
    frame = pd.concat(held, ignore_index=True)
    _check_fits(frame.shape[1], MAX_COLUMNS, "columns")
    book = io.BytesIO()
    # In memory, since the writer would hide a full disk behind an error of its own.
    with xlsxwriter.Workbook(book, {"nan_inf_to_errors": True, "in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for position, (name, column) in enumerate(frame.items()):
            cells = column.dropna()
            # IDs are text even when they are integers: a spreadsheet keeps only 15 digits of a number.
            is_id = cells.dtype.kind in "iu" and (name.endswith("_id") or not cells.between(-1e15, 1e15).all())
            is_text = is_id or cells.dtype.kind not in "iuf"
            write = sheet.write_string if is_text else sheet.write_number
            if is_text:
                cells = cells.astype(str)
                _check_fits(max(map(len, cells), default=0), MAX_SHEET_CELL, "characters in a cell")
            sheet.write_string(0, position, name)
            for row, value in cells.items():
                write(row + 1, position, value)
    path.write_bytes(book.getbuffer())


def _check_fits(count: int, most: int, unit: str) -> None:
    if count > most:
        raise SettingError(f"A spreadsheet holds {most:,} {unit}, and these results have more. Write .csv or .parquet.")
