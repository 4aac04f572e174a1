"""`TableClassifier` and `TableRegressor`, which predict a class or a number straight from a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from recsys_emb.core.devices import reports_full_gpu
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.display import warn
from recsys_emb.estimators import RandomState
from recsys_emb.features.vectors import TextModel
from recsys_emb.supervision import ClassWeight, Splitter
from recsys_emb.tabular.base import TableEstimator
from recsys_emb.tabular.config import TableLike, format_names, has_column_names
from recsys_emb.tabular.model import Labels, TableModel
from recsys_emb.tabular.targets import ClassTarget


@reports_full_gpu
class TablePredictor(TableEstimator):
    _target_type: ClassVar[str]

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Learn to predict `y`. Numbers need no scaling or imputing.

        Args:
            X: A pandas, Polars or Arrow table, or a 2-D array.
            y: One class, or one number, for each row.
            sample_weight: How much each row counts in the loss.
            groups: Each row's customer or the like, whose rows are held out together. By default, repeats are found.
            X_val, y_val: A validation set. It decides when to stop, and is not learned from.

        Returns:
            The estimator itself.

        Raises:
            DataError, SettingError: If the data, or a parameter, cannot be used.

        >>> from recsys_emb import TableRegressor
        >>> TableRegressor(epochs=1).fit([["tea", 1], ["pot", 2]], [4.5, 30]).dims_
        {'x0': 8}
        """
        frame, config = self._check_fit_input(X)
        labels = Labels(y, sample_weight, groups, X_val, y_val, self._target_type, self.class_weight, self.cv)
        model = TableModel.fit(frame, has_column_names(X), labels, config, is_embedder=False)
        schema = model.schema
        if unused := [
            name for name in schema.names if name not in {*schema.categories, *schema.numbers, *schema.arrays}
        ]:
            warn(f"Not used, being neither numbers nor among columns: {format_names(unused)}.")
        return self._set_model(model, config.device)

    def _predict(self, X: TableLike) -> np.ndarray:
        model = self._model
        assert model.target is not None
        return model.target.decode(model.outputs(model.schema.types.read(self._match_columns(X))))


@reports_full_gpu
class TableClassifier(ClassifierMixin, TablePredictor):  # type: ignore[misc]
    """Predicts one of two classes, or of many, from categorical and numeric columns.

    Args:
        dim, columns, vectors, text_models, epochs, cv, class_weight: As for `CategoryEmbedder`.
        random_state, device, progress: Likewise.

    Attributes:
        classes_: The sorted classes.
        dims_, epochs_, history_, coverage_, feature_importances_: As for `CategoryEmbedder`.

    >>> import pandas as pd
    >>> people = pd.DataFrame({"職業": ["看護師", "学生"] * 20, "年齢": range(20, 60)})
    >>> model = TableClassifier(epochs=5, random_state=0).fit(people, ["夜", "昼"] * 20)
    >>> model.predict(pd.DataFrame({"職業": ["看護師"], "年齢": [33]})).tolist()
    ['夜']
    """

    _kind = "TableClassifier"
    _target_type = "classes"

    def __init__(
        self,
        dim: int | str | Mapping[Any, int] = "auto",
        *,
        columns: Iterable[Any] | None = None,
        vectors: Mapping[Any, KeyedVectors] | None = None,
        text_models: Mapping[Any, TextModel] | None = None,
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
        self.class_weight = class_weight

    @property
    def classes_(self) -> np.ndarray:
        assert isinstance(self._model.target, ClassTarget)
        return self._model.target.values

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the class of each row.

        Args:
            X: A table with the columns of `fit`.

        Returns:
            For each row, the likeliest of `classes_`.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If the table lacks a column of the fit, or a cell cannot be read.

        >>> model = TableClassifier(epochs=5, random_state=0).fit([["tea"], ["pot"]] * 8, ["drink", "ware"] * 8)
        >>> model.predict([["pot"]]).tolist()
        ['ware']
        """
        return self.classes_[self.predict_proba(X).argmax(1)]

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: A table with the columns of `fit`.

        Returns:
            A matrix with one column for each of `classes_`.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If the table lacks a column of the fit, or a cell cannot be read.

        >>> TableClassifier(epochs=1).fit([["tea"], ["pot"]], [0, 1]).predict_proba([["cup"]]).shape
        (1, 2)
        """
        return self._predict(X)


@reports_full_gpu
class TableRegressor(RegressorMixin, TablePredictor):  # type: ignore[misc]
    """Predicts a number from categorical and numeric columns, by least squares.

    Args:
        dim, columns, vectors, text_models, epochs, cv, random_state, device, progress: As for `CategoryEmbedder`.

    Attributes:
        dims_, epochs_, history_, coverage_, feature_importances_: As for `CategoryEmbedder`.

    >>> model = TableRegressor(epochs=5, random_state=0).fit([["tea"], ["pot"]] * 8, [4.5, 30] * 8)
    >>> model.predict([["tea"], ["pot"]]).argmax().item()
    1
    """

    _kind = "TableRegressor"
    _target_type = "number"

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the number of each row.

        Args:
            X: A table with the columns of `fit`.

        Returns:
            One number for each row, in the units of `y`.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If the table lacks a column of the fit, or a cell cannot be read.

        >>> TableRegressor(epochs=1).fit([["tea"], ["pot"]], [4.5, 30]).predict([["cup"]]).shape
        (1,)
        """
        return self._predict(X)
