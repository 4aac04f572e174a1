"""Predicting a class or a number straight from a table."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import nn

from recsys_emb.tabular.base import TableEstimator, TableModel
from recsys_emb.tabular.config import is_labelled, listed
from recsys_emb.tabular.network import Network
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import Classes, fit_target
from recsys_emb.tabular.training import MEMBERS, train_supervised

LEAST_WIDTH = 8


class TablePredictor(TableEstimator):
    _target_type: ClassVar[str]

    def fit(self, X: Any, y: Any) -> Self:
        frame, options = self._begin(X)
        target, truth = fit_target(y, len(frame), self._target_type)
        schema, rows = Schema.fit(frame, options, target.outputs, LEAST_WIDTH, paired=True)
        if unused := [name for name in schema.names if name not in {*schema.categories, *schema.numbers}]:
            warnings.warn(f"Not used, being neither numbers nor among columns: {listed(unused)}.", stacklevel=2)
        network, _, epochs, history = train_supervised(schema, rows, target, truth, options, one_head=False)
        return self._set_model(
            TableModel(schema, is_labelled(X), target, _exact(network), epochs, history), options.device
        )

    @classmethod
    def _blank(cls, schema: Schema, target: Any) -> nn.Module:
        return _exact(Network(schema, torch.zeros(target.outputs), MEMBERS, MEMBERS))

    def _decoded(self, X: Any) -> np.ndarray:
        assert self._model.target is not None
        return self._model.target.decode(self._answers(self._aligned(X)))


class TableClassifier(ClassifierMixin, TablePredictor):  # type: ignore[misc]
    """Predicts one of two classes, or of many, from categorical and numeric columns. The arguments are those of
    `CategoryEmbedder`.

    >>> import pandas as pd
    >>> people = pd.DataFrame({"職業": ["看護師", "学生"] * 20, "年齢": range(20, 60)})
    >>> model = TableClassifier(random_state=0).fit(people, ["夜", "昼"] * 20)
    >>> model.predict(pd.DataFrame({"職業": ["看護師"], "年齢": [33]})).tolist()
    ['夜']
    """

    _kind, _target_type = "TableClassifier", "classes"

    @property
    def classes_(self) -> np.ndarray:
        assert isinstance(self._model.target, Classes)
        return self._model.target.values

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`."""
        return self._decoded(X)


class TableRegressor(RegressorMixin, TablePredictor):  # type: ignore[misc]
    """Predicts a number, by least squares. The arguments are those of `CategoryEmbedder`."""

    _kind, _target_type = "TableRegressor", "number"

    def predict(self, X: Any) -> np.ndarray:
        return self._decoded(X)


def _exact(network: Network) -> Network:
    """In single precision, a row's answer would depend a little on the rows beside it."""
    network.head.double()
    return network
