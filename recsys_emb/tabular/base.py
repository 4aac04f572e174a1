"""What the estimators of tables share: their parameters, the matching of columns, and their saved state."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags
from torch import Tensor, nn

from recsys_emb.core.devices import load_network
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import DataError
from recsys_emb.estimators import Estimator, History, RandomState
from recsys_emb.io.model_file import State
from recsys_emb.tabular.config import TableConfig, TableLike, as_frame, column_name, format_names, has_column_names
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import Target, target_from_state


@dataclass(frozen=True)
class TableModel:
    """Everything that `fit` learned."""

    schema: Schema
    has_column_names: bool  # or else the fitted table had only positions
    target: Target | None
    network: nn.Module
    epochs: int
    history: History


class TableEstimator(Estimator[TableModel]):
    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, KeyedVectors] | None = None,
        epochs: int | str = "auto",
        random_state: RandomState = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def _check_fit_input(self, X: TableLike) -> tuple[pd.DataFrame, TableConfig]:
        frame = as_frame(X)
        if 0 in frame.shape:
            raise DataError(f"The table has {len(frame)} rows and {frame.shape[1]} columns. It needs some of each.")
        return frame, TableConfig.from_parameters(self.get_params(deep=False), frame)

    def _set_model(self, model: TableModel, device: torch.device) -> Self:
        schema = model.schema
        model.network.eval().requires_grad_(False)
        self._fitted, self._device = model, device
        self.dims_, self.n_features_in_ = dict(schema.widths), len(schema.names)
        self.epochs_, self.history_ = model.epochs, model.history
        self.coverage_ = {name: f.pretrained.coverage for name, f in schema.categories.items() if f.pretrained}
        self.__dict__.pop("feature_names_in_", None)
        if model.has_column_names and schema.names != list(map(column_name, range(len(schema.names)))):
            self.feature_names_in_ = np.array(schema.names, object)
        return self

    def _match_columns(self, X: TableLike) -> pd.DataFrame:
        """The fitted columns of `X`: by name if both it and the fitted table have names, or else by position."""
        names, frame = self._model.schema.names, as_frame(X)
        if self._model.has_column_names and has_column_names(X):
            if missing := [name for name in names if name not in frame]:
                raise DataError(
                    f"The table lacks {format_names(missing)}, which fit had. It has {format_names(frame)}."
                )
            return frame[names]
        if frame.shape[1] != len(names):
            raise DataError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting {len(names)} features as "
                f"input: {format_names(names)}."
            )
        return frame.set_axis(names, axis=1)

    def _outputs(self, frame: pd.DataFrame) -> Tensor:
        """The network's output for each row, averaged over its members."""
        return self._model.schema.encode(frame).apply(self._model.network)

    def _build_network(self, schema: Schema, target: Any) -> nn.Module:
        """A network of the shape that `fit` leaves, to load saved weights into."""
        raise NotImplementedError

    def _model_state(self) -> State:
        model = self._model
        return {
            "schema": model.schema.state(),
            "labelled": model.has_column_names,
            "target": None if model.target is None else model.target.state(),
            "weights": {name: tensor.cpu() for name, tensor in model.network.state_dict().items()},
            "epochs": model.epochs,
            "history": model.history,
        }

    def _restore(self, state: State) -> None:
        schema = Schema.from_state(state["schema"])
        target = target_from_state(state["target"]) if state["target"] else None
        # In format version 1, a column's subwords had no tower of their own.
        weights = {name.replace(".spelling.", ".subwords.table."): each for name, each in state["weights"].items()}
        network = load_network(lambda: self._build_network(schema, target), weights).to(self._device)
        model = TableModel(schema, state["labelled"], target, network, state["epochs"], state["history"])
        self._set_model(model, self._device)

    def _check_loaded(self) -> None:
        if not self._outputs(self._model.schema.example_table()).isfinite().all():
            raise ValueError("its answers are not finite")
