"""What the scikit-learn estimators of tables and text share: saving, seeds and training curves."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from recsys_emb import checks
from recsys_emb.core.devices import device_for_file, reports_full_gpu
from recsys_emb.core.trainer import Trainer
from recsys_emb.io.model_file import State, open_model, write_model
from recsys_emb.io.paths import PathLike, readable
from recsys_emb.pickling import SavedStateMixin

History: TypeAlias = list[dict[str, float]]  # one record for each epoch
RandomState: TypeAlias = int | np.random.RandomState | None
ModelT = TypeVar("ModelT")


@reports_full_gpu
class Estimator(SavedStateMixin, BaseEstimator, Generic[ModelT]):  # type: ignore[misc]
    """An estimator whose `fit` makes a model, which it can save, load and pickle."""

    _kind: ClassVar[str]  # as the model file names it
    _state_attributes = ("_fitted", "coverage_")
    _fitted: ModelT
    cv: Any = None  # for a pickle from before it was a parameter

    def save(self, path: PathLike) -> None:
        """Write one file that holds the whole model, with the words or categories of its training data.

        Args:
            path: The file to write or replace.

        Raises:
            NotFittedError: Before `fit`.
            FileError: If the file cannot be written.
            SettingError: If the file exists and is not a model, or the model uses a function, which only joblib keeps.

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
            device: `cpu`, `cuda`, or `auto` for a GPU if there is one and the file is large.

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
        resolved = device_for_file(device, readable(path))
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


def loss_history(trainer: Trainer, rows_per_batch: float, held_out_losses: Sequence[float] = ()) -> History:
    """Each epoch's `loss` per row, from a Trainer whose loss is a sum over the batch, and any `held_out_loss`."""
    history = [{"loss": record["loss"] / rows_per_batch} for record in trainer.history]
    for record, loss in zip(history, held_out_losses, strict=False):
        record["held_out_loss"] = loss
    return history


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
        items = [_to_scalar(item) for item in value]
        return None if None in items else items
    return _to_scalar(value)


def _to_scalar(value: object) -> str | int | float | None:
    value = value.item() if isinstance(value, np.generic) else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value if isinstance(value, str | int | float) else None
