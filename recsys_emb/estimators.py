"""What the scikit-learn estimators of tables and text share: labels, seeds, training curves and saved parameters."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from recsys_emb import checks
from recsys_emb.core.trainer import Trainer
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.model_file import State

# Each class is weighed by its size to this power. On held-out texts a third of the way to balance had the best F1.
_POWERS = {"auto": -1 / 3, "balanced": -1.0}
History = list[dict[str, float]]


def label_column(y: Any, count: int, unit: str) -> np.ndarray:
    """One label for each of `count` texts or rows, as objects, or some kinds would be turned into floats."""
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    labels = column_or_1d(np.asarray(y).astype(object) if hasattr(y, "__array__") else np.array(y, object), warn=True)
    if len(labels) != count:
        raise DataError(f"There are {count:,} {unit}s but {len(labels):,} labels.")
    if pd.isna(labels).any():
        raise DataError(f"Label {pd.isna(labels).argmax()} is missing (NaN). Leave out the {unit}s that have no label.")
    return labels


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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


def seed_from(random_state: Any) -> int:
    if not isinstance(random_state, np.random.RandomState | None):
        checks.random_state_seed("random_state", random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def history_of(trainer: Trainer, rows_per_batch: float, held_out: Sequence[float] = ()) -> History:
    """Each epoch's `loss` for one row, from a Trainer whose loss is a sum; and any `held_out_loss`, to compare."""
    history = [{"loss": record["loss"] / rows_per_batch} for record in trainer.history]
    for record, loss in zip(history, held_out, strict=False):
        record["held_out_loss"] = loss
    return history


def pack_parameters(parameters: Mapping[str, Any]) -> State:
    """Objects, such as pretrained vectors, have done their work in `fit` and become None."""
    return {name: _plain(value) for name, value in parameters.items() if name != "device"}


def unpack_parameters(state: State) -> dict[str, Any]:
    return {name: dict(value["items"]) if isinstance(value, dict) else value for name, value in state.items()}


def pack_classes(classes: np.ndarray) -> State:
    return {"values": classes.tolist(), "dtype": classes.dtype.str}


def unpack_classes(state: State) -> np.ndarray:
    if (kind := np.dtype(state["dtype"])).kind not in "biufO":  # any other can have any size
        raise ValueError(f"classes cannot be of the type {kind}")
    return np.array(state["values"], kind)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):  # as pairs, since JSON would turn every key into text
        items = [[_scalar(key), _scalar(each)] for key, each in value.items()]
        return None if any(None in item for item in items) else {"items": items}
    if isinstance(value, list | tuple | set) or (isinstance(value, Iterable) and getattr(value, "ndim", 0) == 1):
        return [_scalar(each) for each in value]
    return _scalar(value)


def _scalar(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value if isinstance(value, str | int | float) else None
