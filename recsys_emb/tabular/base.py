"""What the estimators of tables share: their arguments, their columns and their file."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from recsys_emb.core.devices import load_network
from recsys_emb.errors import DataError
from recsys_emb.estimators import Estimator, History
from recsys_emb.io.model_file import State
from recsys_emb.tabular.config import Options, as_frame, is_labelled, listed
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import Target, target_from_state


class TableModel(NamedTuple):
    schema: Schema
    labelled: bool  # whether the table had names for its columns, and not just positions
    target: Target | None
    module: nn.Module
    epochs: int
    history: History


class TableEstimator(Estimator[TableModel]):
    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, Any] | None = None,
        epochs: int | str = "auto",
        random_state: Any = None,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        self.dim = dim
        self.columns = columns
        self.vectors = vectors
        self.epochs = epochs
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    @classmethod
    def _blank(cls, schema: Schema, target: Any) -> nn.Module:
        """A module of the shape that `fit` leaves."""
        raise NotImplementedError

    def _model_state(self) -> State:
        model = self._model
        return {
            "schema": model.schema.state(),
            "labelled": model.labelled,
            "target": None if model.target is None else model.target.state(),
            "weights": {name: tensor.cpu() for name, tensor in model.module.state_dict().items()},
            "epochs": model.epochs,
            "history": model.history,
        }

    def _restore(self, state: State) -> None:
        schema = Schema.from_state(state["schema"])
        target = target_from_state(state["target"]) if state["target"] else None
        module = load_network(lambda: self._blank(schema, target), state["weights"]).to(self._device)
        model = TableModel(schema, state["labelled"], target, module, state["epochs"], state["history"])
        self._set_model(model, self._device)

    def _check_loaded(self) -> None:
        if not self._answers(self._model.schema.example()).isfinite().all():
            raise ValueError("its answers are not finite")

    def _begin(self, X: Any) -> tuple[pd.DataFrame, Options]:
        frame = as_frame(X)
        if 0 in frame.shape:
            raise DataError(f"The table has {len(frame)} rows and {frame.shape[1]} columns. It needs some of each.")
        return frame, Options.checked(self.get_params(deep=False), frame)

    def _set_model(self, model: TableModel, device: torch.device) -> Self:
        self._device = device
        schema = model.schema
        model.module.eval().requires_grad_(False)
        self._fitted, self.epochs_, self.n_features_in_ = model, model.epochs, len(schema.names)
        self.dims_, self.history_ = dict(schema.widths), model.history
        self.coverage_ = {name: field.given.coverage for name, field in schema.categories.items() if field.given}
        self.__dict__.pop("feature_names_in_", None)
        if model.labelled and schema.names != [f"x{place}" for place in range(len(schema.names))]:
            self.feature_names_in_ = np.array(schema.names, object)
        return self

    def _aligned(self, X: Any) -> pd.DataFrame:
        """By name if both this table and the fitted one have names, else by position."""
        names, frame = self._model.schema.names, as_frame(X)
        if self._model.labelled and is_labelled(X):
            if missing := [name for name in names if name not in frame]:
                raise DataError(f"The table lacks {listed(missing)}, which fit had. It has {listed(frame)}.")
            return frame[names]
        if frame.shape[1] != len(names):
            raise DataError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting {len(names)} features as "
                f"input: {listed(names)}."
            )
        return frame.set_axis(names, axis=1)

    def _answers(self, frame: pd.DataFrame) -> torch.Tensor:
        return self._model.schema.read(frame).answers(self._model.module)
