"""The work of `recsys-emb embed`: reading a table, and putting vectors in place of its categorical columns."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb.apps.cli.output import note
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.side_tables import read_features
from recsys_emb.tabular.config import find_column, format_names
from recsys_emb.tabular.embedder import CategoryEmbedder


def fit_embedder(embedder: CategoryEmbedder, path: Path, target: str | None, **reading: Any) -> pd.DataFrame:
    """Fit the embedder and return the embedded table. Rows with a blank target are embedded, but not learned from."""
    categorical = list(embedder.columns or ())
    if target in categorical:
        raise SettingError(f"{target!r} is the target, so it cannot be embedded. Take it out of --columns.")
    required = [*categorical, target] if target else categorical
    table = read_features(path, required, categorical, **reading)
    embedder.set_output(transform="pandas")
    if target is None:
        vectors = embedder.fit_transform(table)
    else:
        features = table.drop(columns=find_column(target, list(table), "--target"))
        known = table[target].notna()
        if not known.any():
            raise DataError(f"{path}: the target {target!r} is blank in every row.")
        vectors = embedder.fit_transform(features[known], table[target][known])
        note(f"Learned for {target!r}, as {'classes' if embedder.target_type_ == 'classes' else 'a number'}.")
        if not known.all():
            vectors = pd.concat([vectors, embedder.transform(features[~known])]).sort_index()
            note(f"Rows with no target: {(~known).sum():,}. They are embedded, but were not learned from.")
    passed = table.drop(columns=[*embedder.dims_, target], errors="ignore")
    if integers := [name for name in passed if pd.api.types.is_integer_dtype(passed[name])]:
        note(
            f"Left as numbers: {format_names(integers)}. If some are codes, name all the columns to embed in --columns."
        )
    return _replace_columns(table, vectors, embedder.dims_)


def apply_embedder(embedder: CategoryEmbedder, path: Path, **reading: Any) -> pd.DataFrame:
    table = read_features(path, getattr(embedder, "feature_names_in_", []), embedder.dims_, **reading)
    return _replace_columns(table, embedder.set_output(transform="pandas").transform(table), embedder.dims_)


def _replace_columns(table: pd.DataFrame, vectors: pd.DataFrame, dims: dict[str, int]) -> pd.DataFrame:
    """The table with vectors for the columns in `dims`. The rest stay as read, even if the embedder knows them."""
    if missing := [name for name in dims if name not in table]:
        raise DataError(f"The table lacks {format_names(missing)}, which the embedder was fitted on.")
    note("Embedded: " + (", ".join(f"{name!r} in {width}" for name, width in dims.items()) or "nothing") + ".")
    pieces = [
        vectors[[f"{name}_{axis}" for axis in range(dims[name])]].astype(np.float32) if name in dims else table[name]
        for name in table
    ]
    result = pd.concat(pieces, axis=1)
    if duplicates := result.columns[result.columns.duplicated()].tolist():
        raise DataError(f"The table already has a column {duplicates[0]!r}. Rename it.")
    return result
