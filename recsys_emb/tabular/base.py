"""What the estimators of tables share: their parameters, their fitted attributes and saving."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import Tags

from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import Estimator, RandomState
from recsys_emb.features.vectors import TextModel
from recsys_emb.io.model_file import State
from recsys_emb.supervision import ClassWeight, Splitter
from recsys_emb.tabular.config import (
    TableConfig,
    TableLike,
    as_frame,
    column_name,
    match_columns,
)
from recsys_emb.tabular.model import TableModel

logger = logging.getLogger(__name__)


class TableEstimator(Estimator[TableModel]):
    _is_embedder: ClassVar[bool] = False
    # For a pickle from before these were parameters.
    text_models: Mapping[Any, TextModel] | None = None
    class_weight: ClassWeight = None

    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, KeyedVectors] | None = None,
        text_models: Mapping[Any, TextModel] | None = None,
        epochs: int | str = "auto",
        cv: Splitter = None,
        random_state: RandomState = None,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        self.dim = dim
        self.columns = columns
        self.vectors = vectors
        self.text_models = text_models
        self.epochs = epochs
        self.cv = cv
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
        self.dims_, self.n_features_in_ = (
            schema.widths | {name: field.width for name, field in schema.arrays.items()},
            len(schema.names),
        )
        logger.info("%s has %d columns, trained for %s epochs", type(self).__name__, len(schema.names), model.epochs)
        self.epochs_, self.history_ = model.epochs, model.history
        self.coverage_ = {name: f.pretrained.coverage for name, f in schema.categories.items() if f.pretrained}
        for name in ("feature_names_in_", "feature_importances_"):
            self.__dict__.pop(name, None)
        if model.importances is not None:
            self.feature_importances_ = model.importances
        if model.has_column_names and schema.names != list(map(column_name, range(len(schema.names)))):
            self.feature_names_in_ = np.array(schema.names, object)
        return self

    def _match_columns(self, X: TableLike) -> pd.DataFrame:
        return match_columns(X, self._model.schema.names, self._model.has_column_names, type(self).__name__)

    def _model_state(self) -> State:
        return self._model.state()

    def _code(self) -> list[Any]:
        return self._model.schema.text_functions() if "_fitted" in vars(self) else []

    def _restore(self, state: State) -> None:
        model = TableModel.from_state(state, self._is_embedder, self._supplied, self._device)
        self._set_model(model, self._device)

    def _check_savable(self) -> None:
        if self._code():
            raise SettingError(
                "A model file holds no code, so it cannot hold a text model that is a function. Give the name or the "
                "folder of a sentence-transformers model, or keep this one with joblib."
            )

    def _check_loaded(self) -> None:
        schema = self._model.schema
        if not self._model.outputs(schema.types.read(schema.example_table())).isfinite().all():
            raise ValueError("its answers are not finite")
