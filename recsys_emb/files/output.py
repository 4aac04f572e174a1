"""Writing a table of results, in the format that the file's extension names."""

from pathlib import Path

import pandas as pd
import xlsxwriter

from recsys_emb.errors import SettingError
from recsys_emb.files.paths import PathLike, replacing, writable

FORMATS = (".csv", ".parquet", ".jsonl", ".xlsx")
SHEET_ROWS = 1_048_575


def output_path(path: PathLike) -> Path:
    """Checks the name before any work is done."""
    file = writable(path)
    if file.suffix.lower() not in FORMATS:
        raise SettingError(f"Cannot tell what format {file} should have. End it with one of: {', '.join(FORMATS)}.")
    return file


def write_table(frame: pd.DataFrame, path: PathLike, raw: bool = False) -> None:
    """In a `.csv`, text that a spreadsheet would run as a formula gets a leading apostrophe, unless `raw`."""
    suffix = output_path(path).suffix.lower()
    with replacing(path) as temporary:
        if suffix == ".csv":
            temporary.write_bytes(as_csv(frame if raw else frame.apply(_without_formulas)))
        elif suffix == ".parquet":
            frame.to_parquet(temporary, index=False)
        elif suffix == ".jsonl":
            frame.to_json(temporary, orient="records", lines=True, force_ascii=False, double_precision=15)
        else:
            _write_sheet(frame, temporary)


def as_csv(frame: pd.DataFrame) -> bytes:
    return frame.to_csv(index=False, lineterminator="\n").encode()


def _without_formulas(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column) or column.empty:
        return column
    risky = column.str.match(r"\s*[=+\-@]|[\t\r]") & ~column.str.fullmatch(r"[+-]?\d+(\.\d+)?")
    return column.mask(risky, "'" + column)


def _write_sheet(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) > SHEET_ROWS:
        raise SettingError(f"A spreadsheet holds {SHEET_ROWS:,} rows, not {len(frame):,}. Write .csv or .parquet.")
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for column, name in enumerate(frame):
            # IDs are text even when they are integers: a spreadsheet keeps only 15 digits of a number.
            is_text = name.endswith("_id") or not pd.api.types.is_numeric_dtype(frame[name])
            write = sheet.write_string if is_text else sheet.write_number
            sheet.write_string(0, column, name)
            for row, value in enumerate(frame[name].astype(str) if is_text else frame[name], start=1):
                write(row, column, value)
