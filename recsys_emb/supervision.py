"""What a supervised estimator learns from beside `X`: labels, weights and groups, and the folds that they give."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, BaseShuffleSplit
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from recsys_emb import checks
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.model_file import State
from recsys_emb.validation.folds import MAX_SPLITS, Folds, Repeats

Splitter: TypeAlias = int | BaseCrossValidator | BaseShuffleSplit | Iterable[tuple[ArrayLike, ArrayLike]] | None
ClassWeight: TypeAlias = str | Mapping[Any, float] | None
STRATUM_SIZE = 20  # rows of a numeric target
LEVELS = 3  # of a numeric target, within which two rows are said to agree


@dataclass(frozen=True)
class Supervision:
    """The checked `y`, `sample_weight`, `groups` and `cv` of one fit."""

    labels: np.ndarray  # the indices of classes, or floats
    weights: np.ndarray  # with a mean of 1
    groups: np.ndarray  # by row, the number of those that share its fold
    repeats: Repeats | None  # if they, and not the user, gave the groups
    splits: list[Any] | None  # the user's
    fold_count: int | None  # likewise

    @classmethod
    def of(
        cls,
        X: Any,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: ArrayLike | None,
        cv: Splitter,
        hashes: np.ndarray,
        seed: int,
    ) -> Self:
        """`hashes` has one for each cell of `X`."""
        repeats = None
        if groups is not None:
            numbers = _number_groups(groups, len(labels))
        else:
            levels = labels if labels.dtype.kind == "i" else _ranks(labels) * LEVELS // len(labels)
            repeats = Repeats.find(hashes, pd.factorize(labels)[0], levels)
            numbers = repeats.groups(seed)
        weights = weights / weights[weights > 0].mean()
        if cv is None or isinstance(cv, Integral):
            count = None if cv is None else checks.whole_number("cv", cv, least=2, most=MAX_SPLITS)
            return cls(labels, weights, numbers, repeats, None, count)
        return cls(labels, weights, numbers, repeats, _splits(cv, X, labels, None if groups is None else numbers), None)

    @property
    def strata(self) -> np.ndarray:
        """The classes, or runs of close numbers, so that every fold has its part of the extremes."""
        return self.labels if self.labels.dtype.kind == "i" else _ranks(self.labels) // STRATUM_SIZE

    def folds(self, count: int, seed: int) -> Folds:
        """Those of `cv`, or else `count` of them. Either way, no group is both learned from and held out."""
        folds = Folds.of_groups(self.strata, self.groups, self.fold_count or count, seed)
        return folds if self.splits is None else folds.with_splits(self.splits, self.groups, seed)


def _ranks(numbers: np.ndarray) -> np.ndarray:
    """Equal numbers have one rank."""
    return np.sort(numbers).searchsorted(numbers)


def _splits(cv: Any, X: Any, labels: np.ndarray, groups: np.ndarray | None) -> list[Any]:
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise SettingError(f"cv must be a number of folds, a scikit-learn splitter or a list of splits, not {cv!r}.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # the folds still heed them
            splits = cv.split(X, labels, groups) if hasattr(cv, "split") else cv
            return [split for split, _ in zip(splits, range(MAX_SPLITS + 1), strict=False)]
    except ValueError as error:
        raise SettingError(f"cv cannot split these rows: {error}") from None


def _number_groups(groups: ArrayLike, count: int) -> np.ndarray:
    """Each row's group, from 0. A row whose group is missing is one by itself."""
    if isinstance(groups, str):
        raise DataError(f"groups takes a column's values, not its name. Pass X[{groups!r}].")
    column = np.asarray(groups, object)
    if column.shape != (count,):
        raise DataError(f"groups must have one value for each of the {count:,} rows, not the shape {column.shape}.")
    codes = pd.factorize(column)[0]
    numbers = pd.factorize(np.where(codes < 0, -1 - np.arange(count), codes))[0]
    if not numbers.any():
        raise DataError("All rows are in one group, so none can be held out. Give two groups or more.")
    return numbers


def check_sample_weight(sample_weight: ArrayLike | None, count: int) -> np.ndarray:
    try:
        weights = np.ones(count) if sample_weight is None else np.array(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"sample_weight must be numbers ({error}).") from None
    if weights.shape != (count,):
        raise DataError(
            f"sample_weight must have one number for each of the {count:,} rows, not the shape {weights.shape}."
        )
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        raise DataError(
            f"sample_weight must be finite and not negative, and row {wrong.argmax()} has {weights[wrong][0]}."
        )
    if not weights.any():
        raise DataError("Every sample weight is zero, so there is nothing to learn from.")
    return weights


def class_weights(class_weight: ClassWeight, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A factor for each class, as in scikit-learn. `weights` are those of the rows."""
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        checks.one_of("class_weight", class_weight, ["balanced"])
        totals = np.bincount(codes, weights, len(classes))
        return totals.mean() / np.where(totals > 0, totals, totals.mean())
    names = classes.tolist()
    for name in class_weight:
        if name not in names and not set(names) <= set(class_weight):  # a fold may lack a class
            raise SettingError(f"class_weight names {name!r}, which is none of the classes: {names}.")
    return np.array([checks.positive_number("class_weight", class_weight.get(name, 1)) for name in names])


def check_validation_set(X_val: object, y_val: object) -> bool:
    """Whether there is one."""
    if (X_val is None) != (y_val is None):
        raise SettingError("A validation set needs both X_val and y_val.")
    return X_val is not None


def find_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The index of each label of a validation set among the fitted classes."""
    codes = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
    if (codes < 0).any():
        raise DataError(f"y_val has the class {labels[codes.argmin()]!r}, which y lacks. Leave its rows out.")
    return codes


def check_labels(y: ArrayLike | None, count: int, unit: str) -> np.ndarray:
    """One label for each of `count` texts or rows. They are objects, or some kinds would be turned into floats."""
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.asarray(y).astype(object) if hasattr(y, "__array__") else np.array(y, object), warn=True)
    if len(labels) != count:
        raise DataError(f"There are {count:,} {unit}s but {len(labels):,} labels.")
    if pd.isna(labels).any():
        raise DataError(f"Label {pd.isna(labels).argmax()} is missing (NaN). Leave out the {unit}s that have no label.")
    return labels


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each label's index among them."""
    kind = pd.api.types.infer_dtype(labels)
    if kind not in ("string", "integer", "floating", "boolean", "empty"):
        raise DataError(f"Labels must all be strings, numbers or booleans, and these are {kind}. Convert them to str.")
    labels = labels if kind == "string" else np.array(labels.tolist())
    try:
        with np.errstate(invalid="ignore"):  # it casts an infinity before it refuses it
            check_classification_targets(labels)
    except ValueError as error:
        raise DataError(" ".join(str(error).split())) from None
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError(f"It takes two classes or more, and the labels hold at most one class: {classes.tolist()}.")
    return classes, codes


def pack_classes(classes: np.ndarray) -> State:
    return {"values": classes.tolist(), "dtype": classes.dtype.str}


def unpack_classes(state: State) -> np.ndarray:
    dtype = np.dtype(state["dtype"])
    if dtype.kind not in "biufO":  # any other can have any size
        raise ValueError(f"classes cannot be of the type {dtype}")
    return np.array(state["values"], dtype)
