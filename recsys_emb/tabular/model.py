"""A fitted model of a table: how it is made, what it gives for a row, and its saved state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.devices import load_network
from recsys_emb.errors import SettingError
from recsys_emb.estimators import History
from recsys_emb.io.model_file import State
from recsys_emb.supervision import (
    ClassWeight,
    Splitter,
    Supervision,
    check_labels,
    check_sample_weight,
    check_validation_set,
    class_weights,
)
from recsys_emb.tabular.columns import ColumnTypes, TypedColumns
from recsys_emb.tabular.config import TableConfig, TableLike, match_columns
from recsys_emb.tabular.network import ColumnTowers, EnsembleNetwork
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.screening import permutation_importances, with_codes
from recsys_emb.tabular.statistics import Examples, TargetStatistics
from recsys_emb.tabular.targets import ClassTarget, Target, fit_target, target_from_state
from recsys_emb.tabular.training import LabelledTable, choose_folds, train_supervised
from recsys_emb.validation.folds import Folds, TrainingRows, combine_hashes


class Labels(NamedTuple):
    """The arguments of a fit that has a target, as they were given."""

    y: ArrayLike | None
    sample_weight: ArrayLike | None
    groups: ArrayLike | None
    X_val: TableLike | None
    y_val: ArrayLike | None
    target_type: str
    class_weight: ClassWeight
    cv: Splitter


@dataclass(frozen=True)
class TableModel:
    """Everything that `fit` learned."""

    schema: Schema
    has_column_names: bool  # or else the fitted table had only positions
    network: nn.Module  # an embedder's towers, or a predictor's whole network
    epochs: int
    history: History
    target: Target | None = None
    members: int = 1
    serving: int = 1  # the first so many members answer for new rows
    importances: np.ndarray | None = None
    training_rows: TrainingRows | None = None  # an embedder's
    statistics: TargetStatistics | None = None  # a predictor's

    @classmethod
    def fit(cls, frame: pd.DataFrame, by_name: bool, given: Labels, config: TableConfig, is_embedder: bool) -> Self:
        """Fit toward a target."""
        types = ColumnTypes.infer(frame, config)
        columns = types.read(frame)
        target, labels = fit_target(given.y, len(frame), given.target_type)
        weights = check_sample_weight(given.sample_weight, len(frame))
        factors = _class_factors(given.class_weight, target, labels, weights)
        hashes = columns.hashes()
        weights = weights if factors is None else weights * factors[labels.numpy()]
        supervision = Supervision.of(
            frame, labels.numpy(), weights, given.groups, given.cv, hashes.to_numpy(), config.seed
        )
        if config.finds_columns and not is_embedder:
            screened = with_codes(types, columns, supervision, config.seed)
            if screened != types:
                types, columns = screened, screened.read(frame)
        groups = torch.from_numpy(supervision.groups)
        schema = Schema.fit(types, columns, groups, config, target.outputs, to_predict=not is_embedder)
        table = schema.encode(columns, training=True)
        rows = LabelledTable(table, labels, torch.from_numpy(supervision.weights).float())
        validation = _validation_set(given, schema, by_name, target, factors)
        folds = choose_folds(supervision, config.seed, is_embedder)
        network, epochs, history = train_supervised(schema, target, rows, folds, validation, config, is_embedder)
        importances = _importances(frame, schema, target, network, rows, folds, config.seed)
        model = cls(schema, by_name, network, epochs, history, target, len(folds), folds.serving, importances)
        if is_embedder:
            training_rows = TrainingRows(combine_hashes(hashes.to_numpy()), folds.member_of_row)
            return replace(model, network=network.towers, training_rows=training_rows)
        held_out = torch.from_numpy(np.flatnonzero(folds.member_of_row >= 0))
        out_of_fold = torch.full((table.size, target.outputs), torch.nan)
        members = torch.from_numpy(folds.member_of_row)[held_out]
        out_of_fold[held_out] = table.take(held_out).apply(network, folds.serving, members)
        examples = Examples(out_of_fold, table.crosses, labels, rows.weights)
        cross_count = len(schema.crosses.encoder)
        statistics = TargetStatistics.fit(
            examples, hashes, cross_count, target, supervision, config.epochs, config.seed
        )
        return replace(model, network=_with_double_head(network), statistics=statistics)

    def outputs(self, columns: TypedColumns, members: np.ndarray | None = None) -> Tensor:
        """Each row's output. `members` has the one that held out a training row, and -1 for a new row."""
        if members is not None and (members >= 0).any():
            held_out = self.schema.encode(columns, training=True).apply(
                self.network, self.serving, torch.tensor(members)
            )
            if (members >= 0).all():
                return held_out
            return torch.where(torch.from_numpy(members < 0)[:, None], self.outputs(columns), held_out)
        table = self.schema.encode(columns)
        outputs = table.apply(self.network, self.serving)
        if self.statistics is None:
            return outputs
        return self.statistics.correct(outputs, table.crosses, columns.hashes(self.statistics.key))

    def state(self) -> State:
        return {
            "schema": self.schema.state(),
            "labelled": self.has_column_names,
            "target": None if self.target is None else self.target.state(),
            "weights": {name: tensor.cpu() for name, tensor in self.network.state_dict().items()},
            "epochs": self.epochs,
            "history": self.history,
            "members": self.members,
            "serving": self.serving,
            "importances": self.importances,
            "training_rows": None if self.training_rows is None else self.training_rows.state(),
            "statistics": None if self.statistics is None else self.statistics.state(),
        }

    @classmethod
    def from_state(cls, state: State, is_embedder: bool, functions: Sequence[Any], device: torch.device) -> Self:
        schema = Schema.from_state(state["schema"], iter(functions))
        target = target_from_state(state["target"]) if state["target"] else None
        # In format version 1, an embedder kept only the mean of its members, and subwords had no tower of their own.
        members = checks.whole_number("members", state.get("members", 1 if is_embedder else 5))
        weights = {name.replace(".spelling.", ".subwords.table."): each for name, each in state["weights"].items()}

        def build() -> nn.Module:
            if is_embedder or target is None:
                return ColumnTowers(schema, members)
            return _with_double_head(EnsembleNetwork(schema, torch.zeros(target.outputs), members))

        rows, statistics = state.get("training_rows"), state.get("statistics")
        return cls(
            schema,
            state["labelled"],
            load_network(build, weights).to(device),
            state["epochs"],
            state["history"],
            target,
            members,
            checks.whole_number("serving", state.get("serving", members), most=members),
            state.get("importances"),
            TrainingRows.from_state(rows, members) if rows else None,
            TargetStatistics.from_state(statistics, len(schema.crosses), target.outputs)
            if statistics and target
            else None,
        )


def _class_factors(class_weight: ClassWeight, target: Target, labels: Tensor, weights: np.ndarray) -> np.ndarray | None:
    if class_weight is None:
        return None
    if not isinstance(target, ClassTarget):
        raise SettingError("class_weight is for classes, and y is a number. Set target_type, or use sample_weight.")
    return class_weights(class_weight, target.values, labels.numpy(), weights)


def _validation_set(
    given: Labels, schema: Schema, by_name: bool, target: Target, factors: np.ndarray | None
) -> LabelledTable | None:
    if not check_validation_set(given.X_val, given.y_val):
        return None
    frame = match_columns(given.X_val, schema.names, by_name, "fit")
    labels = target.encode(check_labels(given.y_val, len(frame), "validation row"))
    weights = torch.ones(len(labels)) if factors is None else torch.from_numpy(factors).float()[labels]
    return LabelledTable(schema.encode(schema.types.read(frame)), labels, weights)


def _importances(
    frame: pd.DataFrame,
    schema: Schema,
    target: Target,
    network: nn.Module,
    rows: LabelledTable,
    folds: Folds,
    seed: int,
) -> np.ndarray:
    def losses(shuffled: pd.DataFrame, sources: Tensor) -> Tensor:
        table = schema.encode(schema.types.read(shuffled), training=True)
        outputs = table.apply(network, folds.serving, torch.from_numpy(folds.member_of_row)[sources])
        return target.losses(outputs, rows.labels[sources]) * rows.weights[sources]

    return permutation_importances(frame, folds.judged_rows, losses, seed)


def _with_double_head(network: EnsembleNetwork) -> EnsembleNetwork:
    network.head.double()  # in single precision, a row's answer would depend a little on the rows beside it
    return network
