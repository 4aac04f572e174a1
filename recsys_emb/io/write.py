"""Writing results: a table in the format that the file's extension names, and vectors for other tools."""

import codecs
import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recsys_emb.errors import DataError, SettingError
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.excel import write_sheet
from recsys_emb.io.files import list_files
from recsys_emb.io.limits import MAX_LINE_BYTES
from recsys_emb.io.paths import PathLike, atomic_write, make_folder, replaceable, writable
from recsys_emb.io.sources import read_table
from recsys_emb.io.word_vectors import CHUNK_VECTORS, format_vectors

FORMATS = (".csv", ".parquet", ".jsonl", ".xlsx")
CHUNK_ROWS = 2**16  # that are held as Python objects, to be written as JSON
_EXPORT_ORDER = ID_ROLES[::-1]  # items first
_CONFIG_FILE, _SPACE_FILE = "projector_config.pbtxt", "space.json"
EXPORT_FILES = (
    *(f"{role}_{end}" for role in _EXPORT_ORDER for end in ("vectors.parquet", "vectors.tsv", "metadata.tsv")),
    _CONFIG_FILE,
    _SPACE_FILE,
)


def output_path(path: PathLike) -> Path:
    """Check the name of a table to write, before any work is done."""
    file = writable(path)
    if file.suffix.lower() not in FORMATS:
        raise SettingError(f"Cannot tell what format {file} should have. End it with one of: {', '.join(FORMATS)}.")
    return file


def check_not_an_input(path: PathLike, inputs: Sequence[PathLike]) -> None:
    target = writable(path)
    if target.exists() and any(map(target.samefile, list_files(inputs))):
        raise SettingError(f"{path} is also an input, and would be lost. Give the output another name.")


def lists_path(path: PathLike, inputs: Sequence[PathLike]) -> Path:
    """Check where lists are to be written. They may replace earlier lists, but no other table, such as the fit's."""
    check_not_an_input(output_path(path), inputs)
    return replaceable(path, "lists", _holds_no_other_table)


def _holds_no_other_table(file: Path) -> bool:
    if file.suffix.lower() in (".csv", ".jsonl"):
        with file.open("rb") as opened:  # only the start, since last night's lists may be large
            lines = opened.read(MAX_LINE_BYTES).strip().splitlines()
        return len(lines) < 2 or {b"item_id", b"rank", b"score"} <= set(re.findall(rb"\w+", lines[0]))
    try:
        return {"item_id", "rank", "score"} <= set(read_table(file, ["rank"]).header or ())
    except DataError:
        return False


def part_path(folder: PathLike, number: int, count: int) -> Path:
    """The path of one of `count` Parquet files that make one table. Parts left from another count are removed."""
    if Path(folder).suffix.lower() in set(FORMATS) - {".parquet"}:
        raise SettingError(f"Several processes write a folder of Parquet parts, so it cannot be called {folder}.")
    if Path(folder).is_file():
        raise SettingError(
            f"Several processes write a folder of parts. Remove {folder}, as it is a file, or rename it."
        )
    part = make_folder(folder) / f"part-{number:05}-of-{count:05}.parquet"
    for other in part.parent.glob(f"part-{'[0-9]' * 5}-of-{'[0-9]' * 5}.parquet"):
        if not other.stem.endswith(f"{count:05}"):
            other.unlink(missing_ok=True)
    return part


def write_table(frame: pd.DataFrame, path: PathLike, raw: bool = False, bom: bool = False) -> None:
    """Write a table. In a `.csv`, text that a spreadsheet would run as a formula gets an apostrophe, unless `raw`."""
    write_chunks([frame], path, raw, {}, bom)


def write_chunks(
    chunks: Iterable[pd.DataFrame], path: PathLike, raw: bool, types: Mapping[str, pa.DataType], bom: bool = False
) -> None:
    """Write one table, holding one chunk of its rows at a time. `types` fix those of some Parquet columns."""
    suffix = output_path(path).suffix.lower()
    with atomic_write(path) as temporary:
        if suffix == ".parquet":
            _write_parquet((_as_arrow(chunk, types) for chunk in chunks), temporary)
        elif suffix == ".xlsx":
            write_sheet(map(_with_lists_as_json, chunks), temporary)
        else:
            with temporary.open("wb") as file:
                file.writelines(as_csv(chunks, raw, bom) if suffix == ".csv" else _as_json_lines(chunks))


def as_csv(chunks: Iterable[pd.DataFrame], raw: bool, bom: bool = False) -> Iterator[bytes]:
    """Without a byte order mark, Excel takes UTF-8 for the local encoding."""
    if bom:
        yield codecs.BOM_UTF8
    for number, chunk in enumerate(map(_with_lists_as_json, chunks)):
        to_csv = partial(
            (chunk if raw else _escape_table(chunk)).to_csv, index=False, header=number == 0, lineterminator="\n"
        )
        text = to_csv()
        # Unless it ends the lines, a CR may be left bare, and would start a row of its own.
        yield (to_csv(quoting=csv.QUOTE_NONNUMERIC) if "\r" in text else text).encode()


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables)
    with pa.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _as_arrow(frame: pd.DataFrame, types: Mapping[str, pa.DataType]) -> pa.Table:
    # An unknown ID may be text among integers, and a Parquet column has one type.
    mixed = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "mixed-integer"]
    mixed += [name for name in frame if types.get(name) == pa.large_string()]
    table = pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, "string")), preserve_index=False)
    fields = [field.with_type(types.get(field.name, field.type)) for field in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata))


def _as_json_lines(chunks: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    # Not DuckDB, which turns integer IDs into text if one ID of their column is text, and renames a column `X` that
    # stands beside `x`. Not pandas, which rounds every number to 15 places.
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_json).encode
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK_ROWS):
            rows = chunk.iloc[start : start + CHUNK_ROWS].copy()
            floats = rows.select_dtypes("floating")
            rows[floats.columns] = floats.where(floats.abs() < math.inf)
            cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
            names = rows.columns.tolist()
            yield "".join(encode(dict(zip(names, row, strict=True))) + "\n" for row in cells).encode()


def _as_json(cell: object) -> object:
    if hasattr(cell, "isoformat"):
        return cell.isoformat()
    return cell.tolist() if hasattr(cell, "tolist") else str(cell)


def _with_lists_as_json(frame: pd.DataFrame) -> pd.DataFrame:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    lists = [name for name, column in frame.items() if len(column) and isinstance(column.iloc[0], list)]
    return frame.assign(**{name: frame[name].map(encode) for name in lists})


def _escape_table(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.apply(_escape_formulas).set_axis(_escape_formulas(pd.Series(frame.columns)), axis=1)


def _escape_formulas(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column) or column.empty:
        return column
    text = column.astype(str).mask(column.isna(), "")
    risky = text.str.match(r"\s*[=+\-@＝＋－＠]|[\t\r]") & ~text.str.fullmatch(r"[+-]?\d+(\.\d+)?")
    return text.mask(risky, "'" + text)


def write_export(
    path: PathLike,
    items: pd.DataFrame,
    names: pd.Index | None,
    users: pd.DataFrame,
    facts: Mapping[str, object],
    raw: bool,
) -> None:
    """Write vectors, indexed by ID, as Parquet and as projector files. No file is replaced until all are written."""
    folder = make_folder(path)
    labels = items.index.to_frame(index=False)
    with ExitStack() as stack:
        files = {name: stack.enter_context(atomic_write(folder / name)) for name in EXPORT_FILES}
        space = str(facts["space_id"])
        _export_role(
            "item", labels if names is None else labels.assign(name=names), items.to_numpy(), space, files, raw
        )
        _export_role("user", users.index.to_frame(index=False), users.to_numpy(), space, files, raw)
        files[_SPACE_FILE].write_text(json.dumps(facts, indent=1) + "\n")
        files[_CONFIG_FILE].write_text("".join(map(_config, _EXPORT_ORDER)))


def _export_role(
    role: str, labels: pd.DataFrame, vectors: np.ndarray, space: str, files: Mapping[str, Path], raw: bool
) -> None:
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pa.Table.from_pandas(labels, preserve_index=False).append_column("vector", column)
    pa.parquet.write_table(table.replace_schema_metadata({"space_id": space}), files[f"{role}_vectors.parquet"])
    with files[f"{role}_vectors.tsv"].open("wb") as stream:
        for start in range(0, len(vectors), CHUNK_VECTORS):
            stream.writelines(row + b"\n" for row in format_vectors(vectors[start : start + CHUNK_VECTORS], "\t"))
    files[f"{role}_metadata.tsv"].write_bytes(_projector_metadata(labels, raw))


def _projector_metadata(labels: pd.DataFrame, raw: bool) -> bytes:
    """The labels as TSV. The projector knows no quoting, and sees a header only if the first line has a tab."""
    cells = labels.astype(str).replace("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]", " ", regex=True)
    rows = (cells if raw else cells.apply(_escape_formulas)).to_numpy().tolist()
    header = [labels.columns.tolist()] if labels.shape[1] > 1 else []
    return "".join("\t".join(row) + "\n" for row in header + rows).encode()


def _config(role: str) -> str:
    paths = f'tensor_path: "{role}_vectors.tsv" metadata_path: "{role}_metadata.tsv"'
    return f'embeddings {{ tensor_name: "{role}s" {paths} }}\n'
