"""Optimisers for one table. Each takes a coalesced row gradient and touches only those rows."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from recsys_emb.core.ops.rows import RowGradient, adagrad_rows, add_to_rows


class RowOptimizer(ABC):
    default_rate: float

    def __init__(self, table: Tensor, learning_rate: float | None = None) -> None:
        self.table = table
        self.learning_rate = self.default_rate if learning_rate is None else learning_rate
        self.state = self._initial_state(table.detach())

    def _initial_state(self, table: Tensor) -> dict[str, Tensor]:
        return {}

    @abstractmethod
    def step(self, gradient: RowGradient) -> None: ...


class RowSGD(RowOptimizer):
    default_rate = 0.1

    def step(self, gradient: RowGradient) -> None:
        add_to_rows(self.table.detach(), gradient, -self.learning_rate)


class RowAdagrad(RowOptimizer):
    """Adagrad with one running sum for each row, so its state is a small fraction of the table."""

    default_rate = 0.05

    def _initial_state(self, table: Tensor) -> dict[str, Tensor]:
        return {"sums": table.new_zeros(len(table))}

    def step(self, gradient: RowGradient) -> None:
        adagrad_rows(self.table.detach(), self.state["sums"], gradient, self.learning_rate, epsilon=1e-10)


class RowAdam(RowOptimizer):
    """The arithmetic of `torch.optim.SparseAdam`. Its state is twice the table."""

    default_rate = 0.01
    decays = (0.9, 0.999)

    def _initial_state(self, table: Tensor) -> dict[str, Tensor]:
        return {
            "means": torch.zeros_like(table),
            "squares": torch.zeros_like(table),
            "steps": table.new_zeros(()),
        }

    def step(self, gradient: RowGradient) -> None:
        (rows, values), (first, second) = gradient, self.decays
        steps = self.state["steps"].add_(1)
        means = self.state["means"].index_select(0, rows).lerp_(values, 1 - first)
        squares = self.state["squares"].index_select(0, rows).lerp_(values.square(), 1 - second)
        self.state["means"].index_copy_(0, rows, means)
        self.state["squares"].index_copy_(0, rows, squares)
        unbiased = (1 - second**steps).sqrt() / (1 - first**steps)
        change = means.div_(squares.sqrt_().add_(1e-8)).mul_(unbiased)
        add_to_rows(self.table.detach(), RowGradient(rows, change), -self.learning_rate)


OPTIMIZERS: dict[str, type[RowOptimizer]] = {"adagrad": RowAdagrad, "sparse-adam": RowAdam, "sgd": RowSGD}
