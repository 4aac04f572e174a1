"""Writing a table of results, in the format that the file's extension names."""

import csv
import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_emb.errors import SettingError
from recsys_emb.files.paths import PathLike, replacing, writable
from recsys_emb.files.sheet_output import write_sheet

FORMATS = (".csv", ".parquet", ".jsonl", ".xlsx")
ROWS_AT_ONCE = 2**16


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
            _write_json_lines(frame, temporary)
        else:
            write_sheet(_with_lists_as_json(frame), temporary)


def as_csv(frame: pd.DataFrame) -> bytes:
    written = partial(_with_lists_as_json(frame).to_csv, index=False, lineterminator="\n")
    text = written()
    # Unless it ends the lines, a CR may be left bare, and would start a row of its own.
    return (written(quoting=csv.QUOTE_NONNUMERIC) if "\r" in text else text).encode()


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    """pandas' own writer rounds every number to 15 places."""
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json).encode
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for start in range(0, len(frame), ROWS_AT_ONCE):
            rows = frame.iloc[start : start + ROWS_AT_ONCE].copy()
            floats = rows.select_dtypes("floating")
            rows[floats.columns] = floats.where(floats.abs() < math.inf)
            cells, names = rows.astype(object).where(rows.notna(), None).to_numpy().tolist(), rows.columns.tolist()
            file.writelines(encode(dict(zip(names, row, strict=True))) + "\n" for row in cells)


def _as_json(cell: Any) -> Any:
    return cell.isoformat() if hasattr(cell, "isoformat") else cell.tolist() if hasattr(cell, "tolist") else str(cell)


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
    risky = text.str.match(r"\s*[=+\-@＝＋－＠]|[\t\r]") & ~text.str.fullmatch(r"[+-]?\d+(\.\d+)?")
    return text.mask(risky, "'" + text)


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype(str).mask(column.isna(), "")
