"""Reading and writing spreadsheets. Every cell is read as text, and text is written as text."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from recsys_emb.errors import DataError, SettingError
from recsys_emb.io import limits
from recsys_emb.io.limits import MAX_COLUMNS, MAX_SHEET_CELL, SHEET_CELLS, SHEET_ROWS

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits of a number
# In a sheet's XML. A cell is named by its column's letters and its row.
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>/]*)><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')
_MERGED_IN_ODS = re.compile(rb'number-rows-spanned="(?!1")')


class Sheet(NamedTuple):
    name: str
    cells: pd.DataFrame  # the filled rows as text, labelled by their numbers on the sheet
    uncomputed: dict[int, int]  # for each column that has formulas with no stored value, the row of one


def read_sheets(path: Path, file: IO[bytes]) -> list[Sheet]:
    """Read each visible sheet that has any cells."""
    try:
        formulas = {}
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                _check_archive(path, archive, file.seek(0, io.SEEK_END))
                formulas = dict(_uncomputed_formulas(archive))
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as book:
            sheets = [
                _read_sheet(book.get_sheet_by_name(sheet.name), formulas.get(sheet.name, {}))
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            ]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, SyntaxError) as error:
        raise DataError(f"Cannot read {path} as a spreadsheet: {error}. If it is text, name it .csv.") from None
    return [sheet for sheet in sheets if len(sheet.cells)]


def _read_sheet(sheet: CalamineSheet, uncomputed: dict[int, int]) -> Sheet:
    top, left = sheet.start or (0, 0)
    rows = [list(map(_cell_as_text, row)) for row in sheet.to_python()]
    filled = {number: row for number, row in enumerate(rows, top + 1) if any(row)}
    # Only the first of merged cells holds their value. Down a column they repeat it; along a row they are a title.
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first + 1 in filled and 0 <= column - left < sheet.width:
            for row in filter(any, rows[first - top + 1 : last - top + 1]):
                row[column - left] = filled[first + 1][column - left]
    cells = pd.DataFrame(filled.values(), list(filled), dtype=object)
    return Sheet(sheet.name, cells, {column - left: row for column, row in uncomputed.items()})


def _cell_as_text(cell: object) -> str:
    if isinstance(cell, float | int) and not isinstance(cell, bool) and cell % 1 == 0:
        return str(int(cell)) if abs(cell) < _EXACT_BELOW else f"{cell:.16e}"  # which is refused as an ID
    return str(cell).strip()


def _uncomputed_formulas(archive: zipfile.ZipFile) -> Iterator[tuple[str, dict[int, int]]]:
    """Yield each sheet's name and, for each column with formulas that were never computed, the row of one.

    Libraries that write formulas leave their values out, or store zeros and ask to have all computed on opening.
    """
    if "xl/workbook.xml" not in archive.namelist():
        return
    book, links = (
        ElementTree.parse(archive.open(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    members = {link.get("Id"): "xl/" + link.attrib["Target"].removeprefix("/xl/") for link in links.getroot()}
    may_hold_zeros = book.find("{*}calcPr[@fullCalcOnLoad]") is not None
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        member = next((members[value] for name, value in sheet.items() if name.endswith("}id") and value), None)
        rows_by_value = defaultdict[int, dict[bytes, int]](dict)
        for letters, row, attributes, value in _FORMULA.findall(archive.read(member) if member else b""):
            if value or b't="str"' not in attributes:  # the result may be empty text
                rows_by_value[_column_number(letters) - 1][value] = int(row)
        uncomputed = {
            column: rows.get(b"") or rows[b"0"]
            for column, rows in rows_by_value.items()
            if b"" in rows or (may_hold_zeros and set(rows) == {b"0"})
        }
        yield sheet.attrib["name"], uncomputed


def _check_archive(path: Path, archive: zipfile.ZipFile, packed_bytes: int) -> None:
    """Refuse a vast sheet: calamine takes memory for its whole rectangle, and ends the process if that fails."""
    size = sum(member.file_size for member in archive.infolist())
    limits.check_size(path, size)
    limits.check_compression_ratio(path, size, packed_bytes)
    for member in archive.infolist():
        with archive.open(member) as stream:
            letters, last_row = _far_corner(stream)
        if _column_number(letters) * last_row > SHEET_CELLS:
            raise DataError(
                f"{path} has a sheet that reaches column {letters[:4].decode()} and row {last_row:,}: more "
                f"than the limit of {SHEET_CELLS:,} cells. Clear any stray cell, or save it as CSV."
            )
        if member.filename == "content.xml" and _MERGED_IN_ODS.search(archive.read(member)):
            raise DataError(
                f"{path} has cells merged over rows, which in an .ods file read as blanks. Save it as .xlsx."
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters[:4])))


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
    import xlsxwriter  # here, so that the commands start sooner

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
