"""Writing a table of results, in the format that the file's extension names."""

import json
from pathlib import Path

import pandas as pd
import xlsxwriter

from recsys_emb.errors import SettingError
from recsys_emb.files.paths import PathLike, replacing, writable

FORMATS = (".csv", ".parquet", ".jsonl", ".xlsx")
SHEET_ROWS, SHEET_COLUMNS = 1_048_575, 16_384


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
            temporary.write_bytes(as_csv(frame if raw else _escaped(_with_lists_as_json(frame))))
        elif suffix == ".parquet":
            _without_mixtures(frame).to_parquet(temporary, index=False)
        elif suffix == ".jsonl":
            frame.to_json(
                temporary, orient="records", lines=True, force_ascii=False, double_precision=15, date_format="iso"
            )
        else:
            _write_sheet(_with_lists_as_json(frame), temporary)


def as_csv(frame: pd.DataFrame) -> bytes:
    return _with_lists_as_json(frame).to_csv(index=False, lineterminator="\n").encode()


def _with_lists_as_json(frame: pd.DataFrame) -> pd.DataFrame:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    lists = [name for name, column in frame.items() if len(column) and isinstance(column.iloc[0], list)]
    return frame.assign(**{name: frame[name].map(encode) for name in lists})


def _without_mixtures(frame: pd.DataFrame) -> pd.DataFrame:
    """An unknown ID may be text among integers, and a Parquet column has one type."""
    mixed = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "mixed-integer"]
    return frame.astype(dict.fromkeys(mixed, "string"))


def _escaped(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.apply(without_formulas).set_axis(without_formulas(pd.Series(frame.columns)), axis=1)


def without_formulas(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column) or column.empty:
        return column
    text = _as_text(column)
    risky = text.str.match(r"\s*[=+\-@]|[\t\r]") & ~text.str.fullmatch(r"[+-]?\d+(\.\d+)?")
    return text.mask(risky, "'" + text)


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype(str).mask(column.isna(), "")


def _write_sheet(frame: pd.DataFrame, path: Path) -> None:
    for count, most, unit in zip(frame.shape, (SHEET_ROWS, SHEET_COLUMNS), ("rows", "columns"), strict=True):
        if count > most:
            raise SettingError(f"A spreadsheet holds {most:,} {unit}, not {count:,}. Write .csv or .parquet.")
    with xlsxwriter.Workbook(path, {"nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        for place, (name, column) in enumerate(frame.reset_index(drop=True).items()):
            cells = column.dropna()
            # IDs are text even when they are integers: a spreadsheet keeps only 15 digits of a number.
            is_id = cells.dtype.kind in "iu" and (name.endswith("_id") or not cells.between(-1e15, 1e15).all())
            is_text = is_id or cells.dtype.kind not in "iuf"
            write = sheet.write_string if is_text else sheet.write_number
            sheet.write_string(0, place, name)
            for row, value in (cells.astype(str) if is_text else cells).items():
                write(row + 1, place, value)
