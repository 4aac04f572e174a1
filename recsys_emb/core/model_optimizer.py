"""One step for a whole model: a row optimiser for each sparse table, and a torch optimiser for the other parameters."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.ops.row_updates import RowGradient, add_to_rows, touched_rows
from recsys_emb.core.optim import OPTIMIZERS, sparse_tables
from recsys_emb.errors import SettingError

DenseOptimizer: TypeAlias = torch.optim.Optimizer | Callable[[list[Any]], torch.optim.Optimizer]
ADJUSTABLE = ("learning_rate", "dense_learning_rate", "weight_decay", "l2")
_DENSE_FORMS = {"sgd": torch.optim.SGD, "sparse-adam": torch.optim.Adam}
_GROUP_KEYS = {"dense_learning_rate": "lr", "weight_decay": "weight_decay"}  # in a torch optimiser's `param_groups`


class ModelOptimizer:
    """All of a model's optimisers. The arguments are the Trainer's, and `settings` holds the `ADJUSTABLE` ones."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: str,
        damping: float,
        dense_optimizer: DenseOptimizer | None,
        settings: Mapping[str, float | None],
    ) -> None:
        row_optimizer = OPTIMIZERS[checks.one_of("optimizer", optimizer, OPTIMIZERS)]
        self.tables = sparse_tables(model)
        self.dense = [weight for name, weight in model.named_parameters() if name not in self.tables]
        self._by_table = {name: row_optimizer(table.weight) for name, table in self.tables.items()}
        if optimizer != "adagrad" and dense_optimizer is not None:
            self._require_tables("optimizer")
        elif optimizer != "adagrad" and not self.tables:  # it was asked for, and there is nothing else to train
            dense_optimizer = partial(_DENSE_FORMS[optimizer], lr=row_optimizer.default_rate)
        self._for_dense = _make_dense_optimizer(model, self.dense, dense_optimizer)
        self._table_settings = {"learning_rate": row_optimizer.default_rate, "weight_decay": 0.0, "l2": 0.0}
        if checks.non_negative_number("damping", damping):
            self._require_tables("damping")
            if optimizer != "adagrad":
                raise SettingError(f"damping is a setting of the optimizer 'adagrad', not of {optimizer!r}.")
            for adagrad in self._by_table.values():
                adagrad.state["sums"].fill_(damping)
        given = {name: value for name, value in settings.items() if value is not None}
        rates = [checks.positive_number(name, given[name]) for name in given if name.endswith("learning_rate")]
        if len(rates) == 2:
            self._require_tables("learning_rate, beside dense_learning_rate,")
            if not self.dense:  # a program that trains several models may well give both to each
                del given["dense_learning_rate"]
        for name, value in given.items():
            self.set(name, value)

    def get(self, name: str) -> float | None:
        if self.tables and name in self._table_settings:
            return self._table_settings[name]
        key = _GROUP_KEYS.get("dense_learning_rate" if name == "learning_rate" else name)
        return self._groups[0].get(key) if key and self._groups else None

    def set(self, name: str, value: object) -> None:
        """Change one of the `ADJUSTABLE` settings. One that would act on nothing is refused."""
        number = checks.non_negative_number(name, value)
        if name == "l2" and number:
            self._require_tables(name)
        if name == "dense_learning_rate" and not self.dense:
            raise SettingError("The model has only sparse tables, so dense_learning_rate is idle. Set learning_rate.")
        if name == "learning_rate" and not self.tables:
            name = "dense_learning_rate"
        if name in self._table_settings:
            self._table_settings[name] = number
        if name in _GROUP_KEYS:
            for group in self._groups:
                if _GROUP_KEYS[name] not in group:
                    raise SettingError(f"{name} is no setting of {type(self._for_dense).__name__}. Leave it out.")
                group[_GROUP_KEYS[name]] = number

    def step(self, by_row: Mapping[str, RowGradient], rate_factor: float) -> None:
        """Apply these gradients, and those that the dense parameters hold, at a multiple of the learning rates."""
        rate = self._table_settings["learning_rate"] * rate_factor
        l2, decay = self._table_settings["l2"], self._table_settings["weight_decay"]
        for name, gradient in by_row.items():
            if l2 or decay:
                table = self.tables[name].weight.detach()
                touched = touched_rows(table, gradient.rows)
                gradient = RowGradient(gradient.rows, gradient.values.add(touched.values, alpha=l2))
                add_to_rows(table, touched, -rate * decay)
            self._by_table[name].step(gradient, rate)
        if self._for_dense is None:
            return
        # The rates are put back, so that a torch scheduler on the user's optimiser finds what it set.
        rates = [group["lr"] for group in self._groups]
        for group in self._groups:
            group["lr"] = group["lr"] * rate_factor
        try:
            self._for_dense.step()
        finally:
            for group, own_rate in zip(self._groups, rates, strict=True):
                group["lr"] = own_rate

    def state_dict(self) -> dict[str, Any]:
        return {
            "tables": {name: optimizer.state for name, optimizer in self._by_table.items()},
            "dense": self._for_dense.state_dict() if self._for_dense else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, optimizer in self._by_table.items():
            for key, tensor in optimizer.state.items():
                tensor.copy_(state["tables"][name][key])
        if self._for_dense is not None:
            settings = self._for_dense.state_dict()["param_groups"]  # some of which depend on the device
            self._for_dense.load_state_dict({"state": state["dense"]["state"], "param_groups": settings})

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return self._for_dense.param_groups if self._for_dense else []

    def _require_tables(self, setting: str) -> None:
        if not self.tables:
            raise SettingError(
                f"{setting} is for sparse tables, and the model has none. Build its embedding layers with sparse=True, "
                "or leave that setting out."
            )


def _make_dense_optimizer(
    model: nn.Module, dense: list[nn.Parameter], given: DenseOptimizer | None
) -> torch.optim.Optimizer | None:
    if given is None:
        fused = all(weight.is_cuda and weight.is_floating_point() for weight in dense)
        return torch.optim.AdamW(dense, fused=fused) if dense else None
    if not dense:
        raise SettingError(
            "The model has only sparse tables, so dense_optimizer is idle. Choose theirs with optimizer."
        )
    optimizer = given(dense) if callable(given) else given
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise SettingError(
            f"dense_optimizer must be a torch optimiser, or a function that makes one of the parameters, not {given!r}."
        )
    if isinstance(optimizer, torch.optim.LBFGS):
        raise SettingError("dense_optimizer cannot be LBFGS, which needs the loss several times in a step.")
    held: set[Tensor] = {weight for group in optimizer.param_groups for weight in group["params"]}
    needed = {weight for weight in dense if weight.requires_grad} - held
    if missing := [name for name, weight in model.named_parameters() if weight in needed]:
        raise SettingError(f"dense_optimizer lacks {missing[0]!r}, which would never be trained. Add it, or freeze it.")
    return optimizer
