"""`TableClassifier` and `TableRegressor`, which predict a class or a number straight from a table."""

from __future__ import annotations

import warnings
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import nn

from recsys_emb.tabular.base import TableEstimator, TableModel
from recsys_emb.tabular.config import TableLike, format_names, has_column_names
from recsys_emb.tabular.network import EnsembleNetwork
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import ClassTarget, Target, fit_target
from recsys_emb.tabular.training import MEMBERS, train_supervised

MIN_WIDTH = 8  # of a column's vectors, under dim="auto"


class TablePredictor(TableEstimator):
    _target_type: ClassVar[str]

    def fit(self, X: TableLike, y: ArrayLike) -> Self:
        """Learn to predict `y`. Numbers need no scaling or imputing.

        Args:
            X: A pandas, Polars or Arrow table, or a 2-D array.
            y: One class, or one number, for each row.

        Returns:
            The estimator itself.

        Raises:
            DataError, SettingError: If the data, or a parameter, cannot be used.

        >>> from recsys_emb import TableRegressor
        >>> TableRegressor(epochs=1).fit([["tea", 1], ["pot", 2]], [4.5, 30]).dims_
        {'x0': 8}
        """
        frame, config = self._check_fit_input(X)
        target, labels = fit_target(y, len(frame), self._target_type)
        schema, table = Schema.fit(frame, config, target.outputs, MIN_WIDTH, cross=True)
        if unused := [name for name in schema.names if name not in {*schema.categories, *schema.numbers}]:
            warnings.warn(f"Not used, being neither numbers nor among columns: {format_names(unused)}.", stacklevel=2)
        network, _, epochs, history = train_supervised(schema, table, target, labels, config, shared_head=False)
        model = TableModel(schema, has_column_names(X), target, _with_double_head(network), epochs, history)
        return self._set_model(model, config.device)

    def _build_network(self, schema: Schema, target: Target) -> nn.Module:
        return _with_double_head(EnsembleNetwork(schema, torch.zeros(target.outputs), MEMBERS, MEMBERS))

    def _predict(self, X: TableLike) -> np.ndarray:
        assert self._model.target is not None
        return self._model.target.decode(self._outputs(self._match_columns(X)))


class TableClassifier(ClassifierMixin, TablePredictor):  # type: ignore[misc]
    """Predicts one of two classes, or of many, from categorical and numeric columns.

    Args:
        dim, columns, vectors, epochs, random_state, device, progress: As for `CategoryEmbedder`.

    Attributes:
        classes_: The sorted classes.
        dims_, epochs_, history_, coverage_: As for `CategoryEmbedder`.

    >>> import pandas as pd
    >>> people = pd.DataFrame({"職業": ["看護師", "学生"] * 20, "年齢": range(20, 60)})
    >>> model = TableClassifier(epochs=5, random_state=0).fit(people, ["夜", "昼"] * 20)
    >>> model.predict(pd.DataFrame({"職業": ["看護師"], "年齢": [33]})).tolist()
    ['夜']
    """

    _kind = "TableClassifier"
    _target_type = "classes"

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


class TableRegressor(RegressorMixin, TablePredictor):  # type: ignore[misc]
    """Predicts a number from categorical and numeric columns, by least squares.

    Args:
        dim, columns, vectors, epochs, random_state, device, progress: As for `CategoryEmbedder`.

    Attributes:
        dims_, epochs_, history_, coverage_: As for `CategoryEmbedder`.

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


def _with_double_head(network: EnsembleNetwork) -> EnsembleNetwork:
    network.head.double()  # in single precision, a row's answer would depend a little on the rows beside it
    return network
