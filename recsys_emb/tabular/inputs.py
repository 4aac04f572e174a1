"""Tables as people hold them, and the names of their columns."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from os import PathLike
from typing import Any

import pandas as pd
from sklearn.utils import check_array

from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.frames import to_frame


def is_labelled(X: Any) -> bool:
    return isinstance(X, pd.DataFrame | pd.Series) or hasattr(X, "__arrow_c_stream__")


def as_frame(X: Any) -> pd.DataFrame:
    """A pandas, Polars or Arrow table, or a 2-D array, with text for the name of every column."""
    if isinstance(X, str | PathLike):
        raise DataError(f"Expected a table, not the path {str(X)!r}. Read it first, as with pd.read_csv.")
    if isinstance(X, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(X)
    elif is_labelled(X):
        frame = to_frame(X.to_frame() if hasattr(X, "to_frame") else X)
    else:
        kind = None if hasattr(X, "dtype") else object  # or a list's numbers would become text
        frame = pd.DataFrame(check_array(X, dtype=kind, ensure_all_finite=False, ensure_min_samples=0))
    frame = frame.set_axis([name_of(label) for label in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise DataError(f"More than one column is called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame


def name_of(label: Any) -> str:
    """An array's columns are `x0`, `x1`, ..., as in scikit-learn."""
    return f"x{label}" if isinstance(label, Integral) else str(label)


def locate(column: Any, names: Sequence[str], keyword: str) -> str:
    """A column that an argument gives by its label or, failing that, by its position."""
    if isinstance(column, bool):
        raise SettingError(f"{keyword} takes the names or positions of columns, not {column!r}.")
    if name_of(column) in names:
        return name_of(column)
    if isinstance(column, Integral) and 0 <= int(column) < len(names):
        return names[int(column)]
    raise SettingError(f"{keyword} names {column!r}, which is none of the table's columns: {listed(names)}.")


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:30]) + ", ..." * (len(shown) > 30)
