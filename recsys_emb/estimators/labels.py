"""What `y` holds, and how much each class counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from recsys_emb import checks
from recsys_emb.errors import DataError, SettingError

# Each class is weighed by its size to this power. On held-out texts a third of the way to balance had the best F1.
_POWERS = {"auto": -1 / 3, "balanced": -1.0}


def column(y: Any, count: int, unit: str) -> np.ndarray:
    """One label for each of `count` texts or rows, as objects, or some kinds would be turned into floats."""
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.asarray(y).astype(object) if hasattr(y, "__array__") else np.array(y, object), warn=True)
    if len(labels) != count:
        raise DataError(f"There are {count:,} {unit}s but {len(labels):,} labels.")
    if pd.isna(labels).any():
        raise DataError(f"Label {pd.isna(labels).argmax()} is missing (NaN). Leave out the {unit}s that have no label.")
    return labels


def encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each label's place among them."""
    kind = pd.api.types.infer_dtype(labels)
    if kind not in ("string", "integer", "floating", "boolean", "empty"):
        raise DataError(f"Labels must all be strings, numbers or booleans, and these are {kind}. Convert them to str.")
    labels = labels if kind == "string" else np.array(labels.tolist())
    with np.errstate(invalid="ignore"):  # it casts an infinity before it refuses it
        check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError(f"It takes two classes or more, and the labels hold at most one class: {classes.tolist()}.")
    return classes, codes


def class_weights(class_weight: Any, classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        return np.bincount(codes) ** _POWERS[checks.one_of("class_weight", class_weight, _POWERS)]
    names = classes.tolist()
    for name in class_weight:
        if name not in names and not set(names) <= set(class_weight):  # a fold may lack a class
            raise SettingError(f"class_weight names {name!r}, which is none of the classes: {names}.")
    return np.array([checks.positive_number("class_weight", class_weight.get(name, 1)) for name in names])
