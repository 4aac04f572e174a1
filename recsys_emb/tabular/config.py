"""What a table's estimator is given: the table, the names of its columns, and the checked arguments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any, Self

import pandas as pd
import torch
from sklearn.utils import check_array

from recsys_emb import checks
from recsys_emb.core.devices import resolve_device
from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import seed_from
from recsys_emb.features.cells import measure_of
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


@dataclass(frozen=True)
class Options:
    """None stands for an `auto` that only fitting can settle."""

    dims: Mapping[str, int | None]  # of every categorical column, in the table's order
    vectors: Mapping[str, Any]
    epochs: int | None
    seed: int
    device: torch.device
    progress: bool | None

    @classmethod
    def checked(cls, given: Mapping[str, Any], frame: pd.DataFrame) -> Self:
        names, columns, dim = list(frame), given["columns"], given["dim"]
        if not isinstance(given["vectors"], Mapping | None):
            raise SettingError(
                "vectors must map a column to its vectors, as in vectors={'item': model.item_vectors()}."
            )
        vectors = {locate(column, names, "vectors"): each for column, each in (given["vectors"] or {}).items()}
        dims = {locate(key, names, "dim"): each for key, each in dim.items()} if isinstance(dim, Mapping) else {}
        if columns is None:  # a column that was given vectors or a width is meant, integers or not
            chosen = {name for name in names if measure_of(frame[name]) is None} | {*vectors, *dims}
        else:
            many = isinstance(columns, Iterable) and not isinstance(columns, str)
            chosen = {locate(column, names, "columns") for column in (columns if many else [columns])}
        if stray := sorted({*vectors, *dims} - chosen):
            raise SettingError(
                f"There are vectors or a dim for {listed(stray)}, which columns leaves out. Add it there."
            )
        usual = None if isinstance(dim, Mapping) else _number("dim", dim, checks.LARGEST_DIM)
        widths = {name: _number("dim", each, checks.LARGEST_DIM) for name, each in dims.items()}
        return cls(
            {name: widths.get(name, None if name in vectors else usual) for name in names if name in chosen},
            vectors,
            _number("epochs", given["epochs"]),
            seed_from(given["random_state"]),
            resolve_device(given["device"]),
            given["progress"],
        )


def _number(name: str, value: Any, most: int | None = None) -> int | None:
    return None if isinstance(value, str) and value == "auto" else checks.whole_number(name, value, most=most)
