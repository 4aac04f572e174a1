"""`CategoryEmbedder`: dense features for any model, from a table's categorical columns.

These are entity embeddings (Guo and Berkhahn, "Entity Embeddings of Categorical Variables", 2016), cross-fitted.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import TransformerMixin
from torch import Tensor, nn

from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import History, RandomState
from recsys_emb.tabular.base import TableEstimator, TableModel
from recsys_emb.tabular.config import Column, TableLike, find_column, format_names, has_column_names
from recsys_emb.tabular.network import ColumnTowers
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import ClassTarget, Target, fit_target
from recsys_emb.tabular.training import has_no_context, train_supervised, train_unsupervised


class CategoryEmbedder(TransformerMixin, TableEstimator):  # type: ignore[misc]
    """Replaces each categorical column by vectors, learned for `y` or, without it, from what occurs together.

    Args:
        dim: The width of each column's vectors, or a dict of widths by column. `auto` follows the number of values.
        columns: Exactly the columns to embed, by name or position. By default, text, categories, booleans and lists.
        vectors: A dict from a column to the pretrained vectors that start it.
        target_type: `classes` or `number`. `auto` takes floats, and integers with over 20 values, for a number.
        epochs: The number of passes. Under `auto`, held-out rows choose it if there is a `y`.
        random_state: A seed or `RandomState`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        progress: Whether to show a progress bar. By default, only on a terminal or in a notebook.

    Attributes:
        dims_, epochs_, target_type_: What `auto` came to.
        history_: The losses of each epoch.
        coverage_: For each column with `vectors`, which of its values had one.

    >>> people = pd.DataFrame({"県": ["東京都", "沖縄県", "東京都", None], "年齢": [31, 45, 28, 52]})
    >>> embedder = CategoryEmbedder(epochs=2).set_output(transform="pandas")
    >>> embedder.fit_transform(people, [1, 0, 1, 0]).columns.tolist()
    ['県_0', '県_1', '年齢']
    """

    _kind = "CategoryEmbedder"

    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, KeyedVectors] | None = None,
        target_type: str = "auto",
        epochs: int | str = "auto",
        random_state: RandomState = None,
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
        if self._model.target is None:
            return None
        return "classes" if isinstance(self._model.target, ClassTarget) else "number"

    def fit(self, X: TableLike, y: ArrayLike | None = None) -> Self:
        """Learn the vectors of every categorical column.

        Args:
            X: A pandas, Polars or Arrow table, or a 2-D array.
            y: One class or number for each row, or None.

        Returns:
            The embedder itself.

        Raises:
            DataError, SettingError: If the data, or a parameter, cannot be used.

        >>> CategoryEmbedder(epochs=1).fit([["tea", "S"], ["pot", "L"]]).dims_
        {'x0': 2, 'x1': 2}
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: TableLike, y: ArrayLike | None = None) -> np.ndarray | pd.DataFrame:
        """Fit, and embed the training rows. With `y`, each gets vectors that were learned without it.

        Args:
            X, y: As for `fit`.

        Returns:
            A table like that of `transform`, which on these rows would leak the target.

        Raises:
            DataError, SettingError: As for `fit`.

        >>> CategoryEmbedder(dim=3, epochs=1).fit_transform([["tea"], ["pot"]], [0, 1]).shape
        (2, 3)
        """
        frame, out_of_fold = self._fit(X, y)
        return self._assemble(frame, self._outputs(frame) if out_of_fold is None else out_of_fold)

    def transform(self, X: TableLike) -> np.ndarray | pd.DataFrame:
        """Embed new rows. Unseen and missing values get vectors too.

        Args:
            X: A table with the columns of `fit`.

        Returns:
            An array, or the table that `set_output` asks for. Column `a` becomes `a_0`, `a_1`, ... in its own place.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If the table lacks a column of the fit, or a cell cannot be read.

        >>> CategoryEmbedder(dim=3, epochs=1).fit([["tea"], ["pot"]], [0, 1]).transform([["cup"]]).shape
        (1, 3)
        """
        frame = self._match_columns(X)
        return self._assemble(frame, self._outputs(frame))

    def column_vectors(self, column: Column) -> pd.DataFrame:
        """Give the vector of each value that a column held in `fit`.

        Args:
            column: Its name or position.

        Returns:
            What `transform` gives those values, indexed by value.

        Raises:
            SettingError: If the column was not embedded.
            NotFittedError: Before `fit`.

        >>> CategoryEmbedder(epochs=1).fit([["tea"], ["pot"]], [0, 1]).column_vectors(0).index.tolist()
        ['pot', 'tea']
        """
        schema = self._model.schema
        name = find_column(column, schema.names, "column")
        if name not in schema.categories:
            raise SettingError(f"{name!r} was not embedded. These were: {format_names(schema.categories)}.")
        values = schema.categories[name].encoder.categories
        frame = pd.DataFrame(np.nan, range(len(values)), schema.names).assign(**{name: values})
        vectors = self._slice_column(name, self._outputs(frame))
        if len(values) and set(values) <= {"False", "True"}:
            values = pd.Index(values == "True")
        return pd.DataFrame(vectors, values.rename(name), self._output_names(name, name))

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Name the columns of `transform`.

        Args:
            input_features: Names for the input's columns, if the fitted table had none.

        Returns:
            An array of strings.

        >>> CategoryEmbedder(epochs=1).fit([["tea"], ["pot"]], [0, 1]).get_feature_names_out(["item"]).tolist()
        ['item_0', 'item_1']
        """
        fitted = self._model.schema.names
        stems = fitted if input_features is None else list(input_features)
        if hasattr(self, "feature_names_in_") and stems != fitted:
            raise SettingError(f"input_features is not equal to feature_names_in_: {format_names(fitted)}.")
        if len(stems) != len(fitted):
            raise SettingError(f"input_features should have length equal to the {len(fitted)} columns of fit.")
        names = pd.Index([name for names in map(self._output_names, fitted, stems) for name in names])
        if names.has_duplicates:
            raise DataError(f"Two columns of the output would be called {names[names.duplicated()][0]!r}. Rename one.")
        return names.to_numpy(object)

    def _fit(self, X: TableLike, y: ArrayLike | None) -> tuple[pd.DataFrame, Tensor | None]:
        """Fit, and return the table and, with `y`, its out-of-fold vectors."""
        frame, config = self._check_fit_input(X)
        target, labels = (None, None) if y is None else fit_target(y, len(frame), self.target_type)
        schema, table = Schema.fit(frame, config, target.outputs if target else 1, min_width=0, cross=False)
        out_of_fold = None
        if not schema.categories:
            warnings.warn("No column is categorical, so none is embedded. Name integer codes in columns.", stacklevel=3)
            towers, epochs, history = ColumnTowers(schema, members=1), 0, History()
        elif target is None or labels is None:
            if has_no_context(table):
                warnings.warn("With one column and no y, vectors can only tell values apart. Give more.", stacklevel=3)
            towers, history = train_unsupervised(schema, table, config)
            epochs = len(history)
        else:
            network, folds, epochs, history = train_supervised(schema, table, target, labels, config, shared_head=True)
            towers = network.towers
            out_of_fold = table.apply(towers, folds)
            towers.average_members()
        self._set_model(TableModel(schema, has_column_names(X), target, towers, epochs, history), config.device)
        return frame, out_of_fold

    def _build_network(self, schema: Schema, target: Target | None) -> nn.Module:
        return ColumnTowers(schema, members=1)

    def _slice_column(self, name: str, vectors: Tensor) -> np.ndarray:
        """One column's part of the towers' joined vectors."""
        schema = self._model.schema
        return schema.categories[name].unstandardize(vectors[:, schema.slices[name]]).double().numpy()

    def _output_names(self, name: str, stem: str) -> list[str]:
        return [f"{stem}_{index}" for index in range(self.dims_[name])] if name in self.dims_ else [stem]

    def _assemble(self, frame: pd.DataFrame, vectors: Tensor) -> np.ndarray | pd.DataFrame:
        """The output table. It is all floats, unless a column of text passes through."""
        schema, pieces = self._model.schema, []
        for name in schema.names:
            if name in schema.categories:
                pieces.append(pd.DataFrame(self._slice_column(name, vectors), frame.index))
            elif name in schema.numbers:
                pieces.append(pd.Series(schema.read_numbers(frame, name), frame.index))
            else:
                pieces.append(frame[name])
        table = pd.concat(pieces, axis=1, ignore_index=True)
        container = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if container == "default":
            return table.to_numpy(copy=True)
        return table.set_axis(self.get_feature_names_out(), axis=1)
