"""Dense features for any model, from a table's categorical columns."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.base import TransformerMixin
from torch import Tensor, nn

from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import History
from recsys_emb.tabular.base import TableEstimator, TableModel
from recsys_emb.tabular.config import is_labelled, listed, locate
from recsys_emb.tabular.network import Towers
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import Classes, fit_target
from recsys_emb.tabular.training import is_alone, train_supervised, train_unsupervised


class CategoryEmbedder(TransformerMixin, TableEstimator):  # type: ignore[misc]
    """Replaces each categorical column by vectors, learned for `y` or, without it, from what occurs together.

    Text, category, boolean and list columns are found, or `columns` names exactly those to embed. The others pass
    through. `dim` is a width, or a dict of them by column. `vectors` maps a column to the pretrained vectors that
    start it. `target_type` is `classes` or `number`, where `y` leaves a doubt.

    >>> people = pd.DataFrame({"県": ["東京都", "沖縄県", "東京都", None], "年齢": [31, 45, 28, 52]})
    >>> embedder = CategoryEmbedder(random_state=0).set_output(transform="pandas")
    >>> embedder.fit_transform(people, [1, 0, 1, 0]).columns.tolist()
    ['県_0', '県_1', '年齢']
    """

    _kind = "CategoryEmbedder"

    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, Any] | None = None,
        target_type: str = "auto",
        epochs: int | str = "auto",
        random_state: Any = None,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            dim,
            columns=columns,
            vectors=vectors,
            epochs=epochs,
            random_state=random_state,
            device=device,
            progress=progress,
        )
        self.target_type = target_type

    @property
    def target_type_(self) -> str | None:
        target = self._model.target
        return None if target is None else "classes" if isinstance(target, Classes) else "number"

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Use this for the training rows: with `y`, each gets vectors that were learned without it."""
        frame, vectors = self._fit(X, y)
        return self._output(frame, self._answers(frame) if vectors is None else vectors)

    def transform(self, X: Any) -> Any:
        frame = self._aligned(X)
        return self._output(frame, self._answers(frame))

    def column_vectors(self, column: Any) -> pd.DataFrame:
        """What `transform` gives each value that the column held in `fit`, indexed by value."""
        schema = self._model.schema
        if (name := locate(column, schema.names, "column")) not in schema.categories:
            raise SettingError(f"{name!r} was not embedded. These were: {listed(schema.categories)}.")
        values = schema.categories[name].encoder.categories
        frame = pd.DataFrame(np.nan, range(len(values)), schema.names).assign(**{name: values})
        vectors = self._column(name, self._answers(frame))
        if len(values) and set(values) <= {"False", "True"}:
            values = pd.Index(values == "True")
        return pd.DataFrame(vectors, values.rename(name), self._names_out(name, name))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        fitted = self._model.schema.names
        given = fitted if input_features is None else list(input_features)
        if hasattr(self, "feature_names_in_") and given != fitted:
            raise SettingError(f"input_features is not equal to feature_names_in_: {listed(fitted)}.")
        if len(given) != len(fitted):
            raise SettingError(f"input_features should have length equal to the {len(fitted)} columns of fit.")
        names = pd.Index([each for pair in zip(fitted, given, strict=True) for each in self._names_out(*pair)])
        if names.has_duplicates:
            raise DataError(f"Two columns of the output would be called {names[names.duplicated()][0]!r}. Rename one.")
        return names.to_numpy(object)

    @classmethod
    def _blank(cls, schema: Schema, target: Any) -> nn.Module:
        return Towers(schema, members=1)

    def _fit(self, X: Any, y: Any) -> tuple[pd.DataFrame, Tensor | None]:
        """The table and, with `y`, its vectors out of fold."""
        frame, options = self._begin(X)
        target, truth = (None, None) if y is None else fit_target(y, len(frame), self.target_type)
        schema, rows = Schema.fit(frame, options, target.outputs if target else 1, least_width=0, paired=False)
        vectors = None
        if not schema.categories:
            warnings.warn("No column is categorical, so none is embedded. Name integer codes in columns.", stacklevel=3)
            towers, epochs, history = Towers(schema, members=1), 0, History()
        elif target is None or truth is None:
            if is_alone(rows):
                warnings.warn("With one column and no y, vectors can only tell values apart. Give more.", stacklevel=3)
            towers, history = train_unsupervised(schema, rows, options)
            epochs = len(history)
        else:
            network, folds, epochs, history = train_supervised(schema, rows, target, truth, options, one_head=True)
            vectors = rows.answers(network.towers, folds)
            towers = network.towers.merged()
        self._set_model(TableModel(schema, is_labelled(X), target, towers, epochs, history), options.device)
        return frame, vectors

    def _column(self, name: str, vectors: Tensor) -> np.ndarray:
        schema = self._model.schema
        given, vectors = schema.categories[name].given, vectors[:, schema.spans[name]]
        return (given.restore(vectors) if given else vectors).double().numpy()

    def _names_out(self, name: str, stem: str) -> list[str]:
        return [f"{stem}_{place}" for place in range(self.dims_[name])] if name in self.dims_ else [stem]

    def _output(self, frame: pd.DataFrame, vectors: Tensor) -> Any:
        """Floats, unless a column of text passes through."""
        schema = self._model.schema
        pieces = [
            pd.DataFrame(self._column(name, vectors), frame.index)
            if name in schema.categories
            else pd.Series(schema.read_numbers(frame, name), frame.index)
            if name in schema.numbers
            else frame[name]
            for name in schema.names
        ]
        table = pd.concat(pieces, axis=1, ignore_index=True)
        container = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        return (
            table.to_numpy(copy=True)
            if container == "default"
            else table.set_axis(self.get_feature_names_out(), axis=1)
        )
