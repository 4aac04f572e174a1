"""What the scikit-learn estimators of tables and text share: saving, labels, seeds and training curves."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from recsys_emb import checks
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.trainer import Trainer
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.model_file import State, open_model, write_model
from recsys_emb.io.paths import PathLike
from recsys_emb.pickling import SavedStateMixin

# Each class is weighted by its size to this power. On held-out texts a third of the way to balance had the best F1.
CLASS_WEIGHT_POWERS = {"auto": -1 / 3, "balanced": -1.0}

History: TypeAlias = list[dict[str, float]]  # one record for each epoch
RandomState: TypeAlias = int | np.random.RandomState | None
ModelT = TypeVar("ModelT")


class Estimator(SavedStateMixin, BaseEstimator, Generic[ModelT]):  # type: ignore[misc]
    """An estimator whose `fit` makes a model, which it can save, load and pickle."""

    _kind: ClassVar[str]  # as the model file names it
    _state_attributes = ("_fitted", "coverage_")
    _fitted: ModelT

    def save(self, path: PathLike) -> None:
        """Write one file that holds the whole model, with the words or categories of its training data.

        Args:
            path: The file to write or replace.

        Raises:
            NotFittedError: Before `fit`.
            FileError: If the file cannot be written.
            SettingError: If the file exists and is not a model, or a tokenizer is a function, which only joblib keeps.

        >>> import tempfile
        >>> from recsys_emb import TextClassifier
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     TextClassifier(epochs=1).fit(["good", "bad"], [1, 0]).save(f"{folder}/reviews.model")
        """
        checks.fitted(self, vars(self).get("_fitted"))
        self._check_savable()
        write_model(path, self._kind, self._state())

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        """Open a file that `save` wrote. It runs no code from the file.

        Args:
            path: The model file.
            device: `cpu`, `cuda`, or `auto` for a GPU if there is one.

        Returns:
            The fitted estimator. Parameters that were objects, such as `vectors`, are None.

        Raises:
            ModelFileError: If the file is damaged, of another kind, or from a newer release.
            FileError: If it cannot be opened.

        >>> import tempfile
        >>> from recsys_emb import TextClassifier
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     TextClassifier(epochs=1).fit(["good", "bad"], [1, 0]).save(f"{folder}/reviews.model")
        ...     TextClassifier.load(f"{folder}/reviews.model").classes_.tolist()
        [0, 1]
        """
        resolved = resolve_device(device)
        with open_model(path, cls._kind) as state:
            estimator = cls(**_unpack_parameters(state["parameters"]), device=device)
            estimator._device = resolved
            estimator._restore(state)
            estimator._check_loaded()
        return estimator

    @property
    def _model(self) -> ModelT:
        return checks.fitted(self, vars(self).get("_fitted"))

    def _state(self) -> State:
        if "_fitted" not in vars(self):
            return {}
        return {"parameters": _pack_parameters(self.get_params(deep=False)), **self._model_state()}

    def _model_state(self) -> State:
        """The saved state, apart from the parameters."""
        raise NotImplementedError

    def _check_savable(self) -> None:
        """Raise if a file cannot hold the model."""

    def _check_loaded(self) -> None:
        """Raise if the model cannot answer, so that this shows in `load` and not at some later request."""


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def whole_number_or_auto(name: str, value: object, most: int | None = None) -> int | None:
    """The checked number, or None for `auto`."""
    return None if is_auto(value) else checks.whole_number(name, value, most=most)


def seed_from(random_state: RandomState) -> int:
    if not isinstance(random_state, np.random.RandomState | None):
        checks.random_state_seed("random_state", random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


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


def class_weights(class_weight: str | Mapping[Any, float] | None, classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        power = CLASS_WEIGHT_POWERS[checks.one_of("class_weight", class_weight, CLASS_WEIGHT_POWERS)]
        return np.bincount(codes) ** power
    names = classes.tolist()
    for name in class_weight:
        if name not in names and not set(names) <= set(class_weight):  # a fold may lack a class
            raise SettingError(f"class_weight names {name!r}, which is none of the classes: {names}.")
    return np.array([checks.positive_number("class_weight", class_weight.get(name, 1)) for name in names])


def loss_history(trainer: Trainer, rows_per_batch: float, held_out_losses: Sequence[float] = ()) -> History:
    """Each epoch's `loss` per row, from a Trainer whose loss is a sum over the batch, and any `held_out_loss`."""
    history = [{"loss": record["loss"] / rows_per_batch} for record in trainer.history]
    for record, loss in zip(history, held_out_losses, strict=False):
        record["held_out_loss"] = loss
    return history


def pack_classes(classes: np.ndarray) -> State:
    return {"values": classes.tolist(), "dtype": classes.dtype.str}


def unpack_classes(state: State) -> np.ndarray:
    dtype = np.dtype(state["dtype"])
    if dtype.kind not in "biufO":  # any other can have any size
        raise ValueError(f"classes cannot be of the type {dtype}")
    return np.array(state["values"], dtype)


def _pack_parameters(parameters: Mapping[str, Any]) -> State:
    """The parameters as JSON. Objects, such as pretrained vectors, have done their work in `fit` and become None."""
    return {name: _to_json(value) for name, value in parameters.items() if name != "device"}


def _unpack_parameters(state: State) -> dict[str, Any]:
    return {name: dict(value["items"]) if isinstance(value, dict) else value for name, value in state.items()}


def _to_json(value: Any) -> Any:
    if isinstance(value, Mapping):  # as pairs, since JSON would turn every key into text
        pairs = [[_to_scalar(key), _to_scalar(item)] for key, item in value.items()]
        return None if any(None in pair for pair in pairs) else {"items": pairs}
    if isinstance(value, list | tuple | set) or (isinstance(value, Iterable) and getattr(value, "ndim", 0) == 1):
        return [_to_scalar(item) for item in value]
    return _to_scalar(value)


def _to_scalar(value: object) -> str | int | float | None:
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value if isinstance(value, str | int | float) else None
