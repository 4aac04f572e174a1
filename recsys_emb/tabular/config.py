"""What a table's estimator is given: the table, the names of its columns, and the checked parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any, Self, TypeAlias

import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from recsys_emb import checks
from recsys_emb.core.devices import GPU_ROWS, resolve_device
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import seed_from, whole_number_or_auto
from recsys_emb.features.vectors import TextModels, check_text_models
from recsys_emb.io.frames import to_frame

TableLike: TypeAlias = pd.DataFrame | ArrayLike  # or a Polars or Arrow table
Column: TypeAlias = str | int  # a name or a position


@dataclass(frozen=True)
class TableConfig:
    """The checked parameters of one fit. None stands for an `auto` that only fitting can settle."""

    named: set[str]  # the columns that the user wants embedded
    finds_columns: bool  # whether other text is embedded too
    dims: Mapping[str, int | None]  # those given by column
    default_dim: int | None
    vectors: Mapping[str, KeyedVectors]
    text_models: TextModels
    epochs: int | None
    seed: int
    device: torch.device
    progress: bool | None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], frame: pd.DataFrame) -> Self:
        names = list(frame)
        if not isinstance(parameters["vectors"], Mapping | None):
            raise SettingError(
                "vectors must map a column to its vectors, as in vectors={'item': model.item_vectors()}."
            )

        def by_name(keyword: str, given: Mapping[Any, Any]) -> dict[str, Any]:
            return {find_column(column, names, keyword): value for column, value in given.items()}

        vectors = by_name("vectors", parameters["vectors"] or {})
        text_models = by_name("text_models", check_text_models(parameters["text_models"]))
        for name, table in vectors.items():
            if name in text_models or isinstance(table, str) or callable(table):
                raise SettingError(f"{name!r} takes either a table in vectors, or a name or function in text_models.")
        dims = by_name("dim", parameters["dim"]) if isinstance(parameters["dim"], Mapping) else {}
        default_dim = "auto" if isinstance(parameters["dim"], Mapping) else parameters["dim"]
        return cls(
            _named_columns(names, parameters["columns"], {*vectors, *text_models, *dims}),
            parameters["columns"] is None,
            {name: whole_number_or_auto("dim", dim, checks.MAX_DIM) for name, dim in dims.items()},
            whole_number_or_auto("dim", default_dim, checks.MAX_DIM),
            vectors,
            text_models,
            whole_number_or_auto("epochs", parameters["epochs"]),
            seed_from(parameters["random_state"]),
            resolve_device(parameters["device"], is_large=len(frame) >= GPU_ROWS),
            parameters["progress"],
        )

    def dim_of(self, name: str) -> int | None:
        """Of a categorical column. Given vectors have a width of their own."""
        return self.dims.get(name, None if name in self.vectors else self.default_dim)


def has_column_names(X: TableLike) -> bool:
    return isinstance(X, pd.DataFrame | pd.Series) or hasattr(X, "__arrow_c_stream__")


def as_frame(X: TableLike) -> pd.DataFrame:
    """A pandas, Polars or Arrow table, or a 2-D array, as a DataFrame whose column names are all text."""
    if isinstance(X, str | PathLike):
        raise DataError(f"Expected a table, not the path {str(X)!r}. Read it first, as with pd.read_csv.")
    if isinstance(X, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(X)
    elif has_column_names(X):
        frame = to_frame(X.to_frame() if hasattr(X, "to_frame") else X)
    else:
        dtype = None if hasattr(X, "dtype") else object  # or a list's numbers would become text
        frame = pd.DataFrame(check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=0))
    frame = frame.set_axis([column_name(label) for label in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise DataError(f"More than one column is called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame


def match_columns(X: TableLike, names: list[str], by_name: bool, estimator: str) -> pd.DataFrame:
    """The fitted columns of `X`: by name if both it and the fitted table have names, or else by position."""
    frame = as_frame(X)
    if by_name and has_column_names(X):
        if missing := [name for name in names if name not in frame]:
            raise DataError(f"The table lacks {format_names(missing)}, which fit had. It has {format_names(frame)}.")
        return frame[names]
    if frame.shape[1] != len(names):
        raise DataError(
            f"X has {frame.shape[1]} features, but {estimator} is expecting {len(names)} features as "
            f"input: {format_names(names)}."
        )
    return frame.set_axis(names, axis=1)


def column_name(label: object) -> str:
    """The label as text. An array's columns are `x0`, `x1`, ..., as in scikit-learn."""
    return f"x{label}" if isinstance(label, Integral) else str(label)


def find_column(column: object, names: Sequence[str], keyword: str) -> str:
    """The name of a column that the argument `keyword` gives by its label or, failing that, by its position."""
    if isinstance(column, bool):
        raise SettingError(f"{keyword} takes the names or positions of columns, not {column!r}.")
    if column_name(column) in names:
        return column_name(column)
    if isinstance(column, Integral) and 0 <= int(column) < len(names):
        return names[int(column)]
    raise SettingError(f"{keyword} names {column!r}, which is none of the table's columns: {format_names(names)}.")


def format_names(names: Iterable[str]) -> str:
    """The first column names, quoted, for a message."""
    quoted = [repr(name[:40]) for name in names]
    return ", ".join(quoted if len(quoted) <= 30 else [*quoted[:30], "..."])


def _named_columns(names: list[str], columns: object, configured: set[str]) -> set[str]:
    """The `configured` ones were given vectors or a width, so they are meant, integers or not."""
    if columns is None:
        return configured
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    chosen = {find_column(column, names, "columns") for column in columns}
    if stray := sorted(configured - chosen):
        raise SettingError(f"There is a setting for {format_names(stray)}, which columns leaves out. Add it there.")
    return chosen
