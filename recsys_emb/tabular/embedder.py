"""`CategoryEmbedder`: dense features for any model, from a table's categorical columns.

These are entity embeddings (Guo and Berkhahn, "Entity Embeddings of Categorical Variables", 2016), cross-fitted.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import TransformerMixin
from torch import Tensor

from recsys_emb.core.devices import reports_full_gpu
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.display import warn
from recsys_emb.errors import DataError, SettingError
from recsys_emb.estimators import History, RandomState
from recsys_emb.features.vectors import TextModel
from recsys_emb.supervision import ClassWeight, Splitter
from recsys_emb.tabular.base import TableEstimator
from recsys_emb.tabular.columns import ColumnTypes, TypedColumns
from recsys_emb.tabular.config import Column, TableConfig, TableLike, find_column, format_names, has_column_names
from recsys_emb.tabular.model import Labels, TableModel
from recsys_emb.tabular.network import ColumnTowers
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import ClassTarget
from recsys_emb.tabular.unsupervised import has_no_context, train_unsupervised
from recsys_emb.validation.folds import combine_hashes


@reports_full_gpu
class CategoryEmbedder(TransformerMixin, TableEstimator):  # type: ignore[misc]
    """Replaces each categorical column by vectors, learned for `y` or, without it, from what occurs together.

    Args:
        dim: The width of each column's vectors, or a dict of widths by column. `auto` follows the number of values.
        columns: Exactly the columns to embed, by name or position. By default, text, categories, booleans and lists.
        vectors: A dict from a column to the pretrained vectors that start it.
        text_models: A dict from a column to a sentence-transformers model's name, or a function of a list of texts.
        target_type: `classes` or `number`. `auto` takes floats, and integers with over 20 values, for a number.
        epochs: The number of passes. Under `auto`, held-out rows choose it if there is a `y`.
        cv: The inner folds: their number, a scikit-learn splitter, or a list of splits. By default there are five.
        class_weight: `balanced`, or a dict from a class to a factor on the weights of its rows.
        random_state: A seed or `RandomState`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one and the table is large.
        progress: Whether to show a progress bar. By default, only on a terminal or in a notebook.

    Attributes:
        dims_, epochs_, target_type_: What `auto` came to.
        history_: The losses of each epoch.
        coverage_: For each column with `vectors`, which of its values had one.
        feature_importances_: With `y`, each input column's share of the held-out loss that shuffling it adds.

    >>> people = pd.DataFrame({"県": ["東京都", "沖縄県", "東京都", None], "年齢": [31, 45, 28, 52]})
    >>> embedder = CategoryEmbedder(epochs=2).set_output(transform="pandas")
    >>> embedder.fit_transform(people, [1, 0, 1, 0]).columns.tolist()
    ['県_0', '県_1', '年齢']
    """

    _kind = "CategoryEmbedder"
    _is_embedder = True

    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, KeyedVectors] | None = None,
        text_models: Mapping[Any, TextModel] | None = None,
        target_type: str = "auto",
        epochs: int | str = "auto",
        cv: Splitter = None,
        class_weight: ClassWeight = None,
        random_state: RandomState = None,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            dim,
            columns=columns,
            vectors=vectors,
            text_models=text_models,
            epochs=epochs,
            cv=cv,
            random_state=random_state,
            device=device,
            progress=progress,
        )
        self.target_type = target_type
        self.class_weight = class_weight

    @property
    def target_type_(self) -> str | None:
        if self._model.target is None:
            return None
        return "classes" if isinstance(self._model.target, ClassTarget) else "number"

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Learn the vectors of every categorical column.

        Args:
            X: A pandas, Polars or Arrow table, or a 2-D array.
            y: One class or number for each row, or None.
            sample_weight: How much each row counts in the loss.
            groups: Each row's customer or the like, whose rows are held out together. By default, repeats are found.
            X_val, y_val: A validation set. It decides when to stop, and is not learned from.

        Returns:
            The embedder itself.

        Raises:
            DataError, SettingError: If the data, or a parameter, cannot be used.

        >>> CategoryEmbedder(epochs=1).fit([["tea", "S"], ["pot", "L"]]).dims_
        {'x0': 2, 'x1': 2}
        """
        frame, config = self._check_fit_input(X)
        labels = Labels(y, sample_weight, groups, X_val, y_val, self.target_type, self.class_weight, self.cv)
        if y is None:
            if idle := [
                name for name, value in labels._asdict().items() if value is not None and name != "target_type"
            ]:
                raise SettingError(f"{idle[0]} is for learning a target, and there is no y. Leave it out.")
            model = _fit_without_target(frame, has_column_names(X), config)
        else:
            model = TableModel.fit(frame, has_column_names(X), labels, config, is_embedder=True)
        if not model.schema.categories and not model.schema.arrays:
            warn("No column is categorical, so none is embedded. Name integer codes in columns.")
        return self._set_model(model, config.device)

    def fit_transform(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> np.ndarray | pd.DataFrame:
        """Fit, and embed the training rows. With `y`, each gets vectors that were learned without it.

        Args:
            X, y, sample_weight, groups, X_val, y_val: As for `fit`.

        Returns:
            A table like that of `transform`.

        Raises:
            DataError, SettingError: As for `fit`.

        >>> CategoryEmbedder(dim=3, epochs=1).fit_transform([["tea"], ["pot"]], [0, 1]).shape
        (2, 3)
        """
        model = self.fit(X, y, sample_weight, groups, X_val=X_val, y_val=y_val)._model
        frame = self._match_columns(X)
        members = None if model.training_rows is None else model.training_rows.members
        return self._assemble(frame, model.schema.types.read(frame), members)

    def transform(self, X: TableLike) -> np.ndarray | pd.DataFrame:
        """Embed rows. Unseen and missing values get vectors too, and a training row gets those learned without it.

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
        frame, members = self._match_columns(X), None
        columns, training_rows = self._model.schema.types.read(frame), self._model.training_rows
        if training_rows is not None:
            positions = training_rows.find(combine_hashes(columns.hashes().to_numpy()))
            members = np.where(positions < 0, -1, training_rows.members[positions])
        return self._assemble(frame, columns, members)

    def column_vectors(self, column: Column) -> pd.DataFrame:
        """Give the vector of each value that a column held in `fit`.

        Args:
            column: Its name or position.

        Returns:
            What `transform` gives those values in new rows, indexed by value.

        Raises:
            SettingError: If the column was not embedded.
            NotFittedError: Before `fit`.

        >>> CategoryEmbedder(epochs=1).fit([["tea"], ["pot"]], [0, 1]).column_vectors(0).index.tolist()
        ['pot', 'tea']
        """
        schema = self._model.schema
        name = find_column(column, [*schema.names, *schema.types.date_parts], "column")
        if name not in schema.categories:
            raise SettingError(f"{name!r} was not embedded. These were: {format_names(schema.categories)}.")
        values = schema.categories[name].encoder.categories
        blank = schema.types.read(pd.DataFrame(np.nan, range(len(values)), schema.names))
        columns = blank._replace(values={**blank.values, name: (values, Bags.singles(torch.arange(len(values))))})
        vectors = self._slice_column(name, self._model.outputs(columns))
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

    def _slice_column(self, name: str, vectors: Tensor) -> np.ndarray:
        """One column's part of the towers' joined vectors."""
        schema = self._model.schema
        return schema.categories[name].unstandardize(vectors[:, schema.slices[name]]).double().numpy()

    def _output_names(self, name: str, stem: str) -> list[str]:
        names = [f"{stem}_{index}" for index in range(self.dims_[name])] if name in self.dims_ else [stem]
        for column, part in self._model.schema.types.parts_of(name).items():
            names += self._output_names(column, f"{stem}_{part}")
        return names

    def _assemble(
        self, frame: pd.DataFrame, columns: TypedColumns, members: np.ndarray | None
    ) -> np.ndarray | pd.DataFrame:
        """The output table. It is all floats, unless a column of text passes through."""
        schema, vectors, pieces = self._model.schema, self._model.outputs(columns, members), []
        for name in [each for source in schema.names for each in (source, *schema.types.parts_of(source))]:
            if name in schema.categories:
                pieces.append(pd.DataFrame(self._slice_column(name, vectors), frame.index))
            elif name in schema.numbers:
                pieces.append(pd.Series(columns.numbers[name], frame.index))
            elif name in schema.arrays:
                arrays = columns.vectors[name]
                if schema.arrays[name].is_reduced:
                    arrays = schema.project(name, arrays)
                pieces.append(pd.DataFrame(np.broadcast_to(arrays, (len(frame), self.dims_[name])), frame.index))
            else:
                pieces.append(frame[name])
        table = pd.concat(pieces, axis=1, ignore_index=True)
        container = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if container == "default":
            return table.to_numpy(copy=True)
        return table.set_axis(self.get_feature_names_out(), axis=1)


def _fit_without_target(frame: pd.DataFrame, by_name: bool, config: TableConfig) -> TableModel:
    types = ColumnTypes.infer(frame, config)
    columns = types.read(frame)
    schema = Schema.fit(types, columns, torch.arange(len(frame)), config, outputs=0, to_predict=False)
    if not schema.categories:
        return TableModel(schema, by_name, ColumnTowers(schema, members=1), 0, History())
    table = schema.encode(columns, training=True)
    if has_no_context(table):
        warn("With one column and no y, vectors can only tell values apart. Give more.")
    towers, history = train_unsupervised(schema, table, config)
    return TableModel(schema, by_name, towers, len(history), history)
