"""Writing a table as a spreadsheet, in which text stays text."""

import io
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import xlsxwriter

from recsys_emb.errors import SettingError

SHEET_ROWS, SHEET_COLUMNS, LONGEST_CELL = 1_048_575, 16_384, 32_767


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
