"""Vectors for other tools: Parquet for an index or a database, and TSV for TensorBoard's embedding projector."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from recsys_emb.files.output import without_formulas
from recsys_emb.files.paths import PathLike, made_folder, replacing
from recsys_emb.files.vector_output import printed

ROLES = ("item", "user")
CONFIG = "projector_config.pbtxt"
FILES = (*(f"{role}_{end}" for role in ROLES for end in ("vectors.parquet", "vectors.tsv", "metadata.tsv")), CONFIG)
ROWS_AT_ONCE = 4096


def write_export(path: PathLike, items: pd.DataFrame, names: pd.Index | None, users: pd.DataFrame, raw: bool) -> None:
    """The frames hold vectors and are indexed by ID. No file is replaced until all are written."""
    folder, labels = made_folder(path), items.index.to_frame(index=False)
    with ExitStack() as stack:
        files = {name: stack.enter_context(replacing(folder / name)) for name in FILES}
        _write("item", labels if names is None else labels.assign(name=names), items.to_numpy(), files, raw)
        _write("user", users.index.to_frame(index=False), users.to_numpy(), files, raw)
        files[CONFIG].write_text("".join(map(_config, ROLES)))


def _write(role: str, labels: pd.DataFrame, vectors: np.ndarray, files: Mapping[str, Path], raw: bool) -> None:
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = pa.Table.from_pandas(labels, preserve_index=False).append_column("vector", column)
    pa.parquet.write_table(table.replace_schema_metadata(), files[f"{role}_vectors.parquet"])
    with files[f"{role}_vectors.tsv"].open("wb") as stream:
        for start in range(0, len(vectors), ROWS_AT_ONCE):
            stream.writelines(row + b"\n" for row in printed(vectors[start : start + ROWS_AT_ONCE], "\t"))
    files[f"{role}_metadata.tsv"].write_bytes(_metadata(labels, raw))


def _metadata(labels: pd.DataFrame, raw: bool) -> bytes:
    """The projector knows no quoting, and takes the first line for a header only if it has a tab."""
    cells = labels.astype(str).replace("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]", " ", regex=True)
    rows = (cells if raw else cells.apply(without_formulas)).to_numpy().tolist()
    header = [labels.columns.tolist()] * (labels.shape[1] > 1)
    return "".join("\t".join(row) + "\n" for row in header + rows).encode()


def _config(role: str) -> str:
    paths = f'tensor_path: "{role}_vectors.tsv" metadata_path: "{role}_metadata.tsv"'
    return f'embeddings {{ tensor_name: "{role}s" {paths} }}\n'
