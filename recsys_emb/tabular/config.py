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
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import seed_from, whole_number_or_auto
from recsys_emb.features.cells import measure_of
from recsys_emb.io.cells import infer_plain_numbers
from recsys_emb.io.frames import to_frame

TableLike: TypeAlias = pd.DataFrame | ArrayLike  # or a Polars or Arrow table
Column: TypeAlias = str | int  # a name or a position


@dataclass(frozen=True)
class TableConfig:
    """The checked parameters of one fit. None stands for an `auto` that only fitting can settle."""

    dims: Mapping[str, int | None]  # of every categorical column, in the table's order
    vectors: Mapping[str, KeyedVectors]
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
        vectors = {
            find_column(column, names, "vectors"): table for column, table in (parameters["vectors"] or {}).items()
        }
        default_dim, dims = parameters["dim"], {}
        if isinstance(default_dim, Mapping):
            dims = {find_column(column, names, "dim"): dim for column, dim in default_dim.items()}
            default_dim = "auto"
        categorical = _categorical_columns(frame, parameters["columns"], {*vectors, *dims})
        default_dim = whole_number_or_auto("dim", default_dim, checks.MAX_DIM)
        dims = {name: whole_number_or_auto("dim", dim, checks.MAX_DIM) for name, dim in dims.items()}
        return cls(
            {name: dims.get(name, None if name in vectors else default_dim) for name in names if name in categorical},
            vectors,
            whole_number_or_auto("epochs", parameters["epochs"]),
            seed_from(parameters["random_state"]),
            resolve_device(parameters["device"]),
            parameters["progress"],
        )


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


def _categorical_columns(frame: pd.DataFrame, columns: object, configured: set[str]) -> set[str]:
    """The columns to embed. The `configured` ones were given vectors or a width, so they are meant, integers or not."""
    if columns is None:
        return {name for name in frame if measure_of(infer_plain_numbers(frame[name])) is None} | configured
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    chosen = {find_column(column, list(frame), "columns") for column in columns}
    if stray := sorted(configured - chosen):
        raise SettingError(
            f"There are vectors or a dim for {format_names(stray)}, which columns leaves out. Add it there."
        )
    return chosen
