"""Writing a table of results, in the format that the file's extension names."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recsys_emb.errors import SettingError
from recsys_emb.files.paths import PathLike, made_folder, replacing, writable
from recsys_emb.files.sheet_output import write_sheet

FORMATS = (".csv", ".parquet", ".jsonl", ".xlsx")
ROWS_AT_ONCE = 2**16


def output_path(path: PathLike) -> Path:
    """Checks the name before any work is done."""
    file = writable(path)
    if file.suffix.lower() not in FORMATS:
        raise SettingError(f"Cannot tell what format {file} should have. End it with one of: {', '.join(FORMATS)}.")
    return file


def part_path(folder: PathLike, number: int, count: int) -> Path:
    """For one of `count` Parquet files that are read as one table. Parts of an earlier, other count are removed."""
    if Path(folder).suffix.lower() in set(FORMATS) - {".parquet"}:
        raise SettingError(f"Several processes write a folder of Parquet parts, so it cannot be called {folder}.")
    part = made_folder(folder) / f"part-{number:05}-of-{count:05}.parquet"
    for other in part.parent.glob(f"part-{'[0-9]' * 5}-of-{'[0-9]' * 5}.parquet"):
        if not other.stem.endswith(f"{count:05}"):
            other.unlink(missing_ok=True)
    return part


def write_table(frame: pd.DataFrame, path: PathLike, raw: bool = False) -> None:
    """In a `.csv`, text that a spreadsheet would run as a formula gets a leading apostrophe, unless `raw`."""
    write_runs([frame], path, raw, {})


def write_runs(runs: Iterable[pd.DataFrame], path: PathLike, raw: bool, types: Mapping[str, pa.DataType]) -> None:
    """One table, of which a run of rows is held at a time. `types` settle those of some Parquet columns."""
    suffix = output_path(path).suffix.lower()
    with replacing(path) as temporary:
        if suffix == ".parquet":
            _write_parquet((_as_arrow(run, types) for run in runs), temporary)
        elif suffix == ".xlsx":
            write_sheet(map(_with_lists_as_json, runs), temporary)
        else:
            exact = runs if raw else map(_escaped, map(_with_lists_as_json, runs))
            with temporary.open("wb") as file:
                file.writelines(as_csv(exact) if suffix == ".csv" else _as_json_lines(runs))


def as_csv(runs: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    for place, run in enumerate(runs):
        written = partial(_with_lists_as_json(run).to_csv, index=False, header=not place, lineterminator="\n")
        text = written()
        # Unless it ends the lines, a CR may be left bare, and would start a row of its own.
        yield (written(quoting=csv.QUOTE_NONNUMERIC) if "\r" in text else text).encode()


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables)
    with pa.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _as_arrow(frame: pd.DataFrame, types: Mapping[str, pa.DataType]) -> pa.Table:
    """An unknown ID may be text among integers, and a Parquet column has one type."""
    mixed = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "mixed-integer"]
    mixed += [name for name in frame if types.get(name) == pa.large_string()]
    table = pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=False)
    fields = [field.with_type(types.get(field.name, field.type)) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata))


def _as_json_lines(runs: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """pandas' own writer rounds every number to 15 places."""
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json).encode
    for run in runs:
        for start in range(0, len(run), ROWS_AT_ONCE):
            rows = run.iloc[start : start + ROWS_AT_ONCE].copy()
            floats = rows.select_dtypes("floating")
            rows[floats.columns] = floats.where(floats.abs() < math.inf)
            cells, names = rows.astype(object).where(rows.notna(), None).to_numpy().tolist(), rows.columns.tolist()
            yield "".join(encode(dict(zip(names, row, strict=True))) + "\n" for row in cells).encode()


def _as_json(cell: Any) -> Any:
    return cell.isoformat() if hasattr(cell, "isoformat") else cell.tolist() if hasattr(cell, "tolist") else str(cell)


def _with_lists_as_json(frame: pd.DataFrame) -> pd.DataFrame:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    lists = [name for name, column in frame.items() if len(column) and isinstance(column.iloc[0], list)]
    return frame.assign(**{name: frame[name].map(encode) for name in lists})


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
