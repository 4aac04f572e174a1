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
from recsys_emb.io.header import Layout, sample_of
from recsys_emb.io.limits import LONGEST_LINE, check_packing, check_size

MOST_CELLS = 50_000_000  # from the first that is filled to the last
INEXACT = r"-?\d\.\d{16}e\+\d+"  # how a number that is too large to be exact is written
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
SHEET_ROWS, SHEET_COLUMNS, LONGEST_CELL = 1_048_575, 16_384, 32_767


def read_sheet(path: Path, layout_of: Callable[[list[list[str]]], Layout]) -> tuple[pd.DataFrame, Layout]:
    """The first sheet that has a header of known names, or else the first with any cells.

    Its rows of data are labelled by their numbers on the sheet.
    """
    try:
        _check_archive(path)
        sheets = {name: (cells, layout_of(sample_of(cells.to_numpy().tolist()))) for name, cells in _sheets(path)}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise DataError(f"Cannot read {path} as a spreadsheet: {error}") from None
    if not sheets:
        raise DataError(f"{path} has no rows of data.")
    name = max(sheets, key=lambda name: sheets[name][1].recognised > 1)
    cells, layout = sheets.pop(name)
    if alike := [other for other, (_, its) in sheets.items() if layout.header and its.header == layout.header]:
        warnings.warn(
            f"{path}: only the sheet {name!r} is read, though {alike[0]!r} has the same columns. To use both, put "
            "their rows on one sheet.",
            stacklevel=1,
        )
    return cells.iloc[layout.start :], layout


def _sheets(path: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    with CalamineWorkbook.from_path(path) as book:
        for facts in book.sheets_metadata:
            if facts.typ == SheetTypeEnum.WorkSheet and facts.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(facts.name)
                rows = enumerate(sheet.to_python(), sheet.start[0] + 1 if sheet.start else 1)
                if filled := {number: cells for number, row in rows if any(cells := list(map(_cell_as_text, row)))}:
                    yield facts.name, pd.DataFrame(filled.values(), list(filled), dtype=object)


def _cell_as_text(cell: object) -> str:
    if isinstance(cell, float | int) and not isinstance(cell, bool) and cell % 1 == 0:
        return str(int(cell)) if abs(cell) < 2**53 else f"{cell:.16e}"
    return str(cell).strip()


def _check_archive(path: Path) -> None:
    """The reader takes memory for a sheet's whole rectangle, and ends the process if there is too little."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_size(path, size := sum(member.file_size for member in archive.infolist()))
        check_packing(path, size, path.stat().st_size)
        for member in archive.infolist():
            with archive.open(member) as stream:
                letters, last_row = _far_corner(stream)
            width = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:4])))
            if width * last_row > MOST_CELLS:
                raise DataError(
                    f"{path} has a sheet that reaches column {letters[:4].decode()} and row {last_row:,}: more "
                    f"than the limit of {MOST_CELLS:,} cells. Clear any stray cell, or save it as CSV."
                )


def _far_corner(stream: IO[bytes]) -> tuple[bytes, int]:
    columns, last_row, tail = {b""}, 0, b""
    while block := stream.read(LONGEST_LINE):
        if places := _FILLED_CELL.findall(tail + block):
            columns, last_row = columns | {letters for letters, _ in places}, max(last_row, int(places[-1][1][:9]))
        tail = block[-200:]
    return max(columns, key=lambda letters: (len(letters), letters)), last_row


def write_sheet(runs: Iterable[pd.DataFrame], path: Path) -> None:
    held = []
    for run in runs:
        held.append(run)
        _check(sum(map(len, held)), SHEET_ROWS, "rows")
    frame = pd.concat(held, ignore_index=True)
    _check(frame.shape[1], SHEET_COLUMNS, "columns")
    # In memory, since the writer would hide a full disk behind an error of its own.
    with xlsxwriter.Workbook(book := io.BytesIO(), {"nan_inf_to_errors": True, "in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for place, (name, column) in enumerate(frame.items()):
            cells, write = column.dropna(), sheet.write_number
            # IDs are text even when they are integers: a spreadsheet keeps only 15 digits of a number.
            is_id = cells.dtype.kind in "iu" and (name.endswith("_id") or not cells.between(-1e15, 1e15).all())
            if is_id or cells.dtype.kind not in "iuf":
                cells, write = cells.astype(str), sheet.write_string
                _check(max(map(len, cells), default=0), LONGEST_CELL, "characters in a cell")
            sheet.write_string(0, place, name)
            for row, value in cells.items():
                write(row + 1, place, value)
    path.write_bytes(book.getbuffer())


def _check(count: int, most: int, unit: str) -> None:
    if count > most:
        raise SettingError(f"A spreadsheet holds {most:,} {unit}, and these results have more. Write .csv or .parquet.")
