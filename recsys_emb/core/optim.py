"""Optimisers for one table. Each takes a coalesced row gradient and touches only those rows."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.row_steps import FIRST_DECAY, SECOND_DECAY, adagrad_rows, adam_rows, add_to_rows
from recsys_emb.core.ops.rows import RowGradient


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

    def _initial_state(self, table: Tensor) -> dict[str, Tensor]:
        steps = torch.zeros((), dtype=torch.int64, device="cpu")  # where it is read, so that no GPU is waited for
        return {"steps": steps, **{name: jit.roomy(torch.empty_like(table)).zero_() for name in ("means", "squares")}}

    def step(self, gradient: RowGradient) -> None:
        steps = int(self.state["steps"].add_(1))
        rate = self.learning_rate * (1 - SECOND_DECAY**steps) ** 0.5 / (1 - FIRST_DECAY**steps)
        adam_rows(self.table.detach(), self.state["means"], self.state["squares"], gradient, rate)


OPTIMIZERS: dict[str, type[RowOptimizer]] = {"adagrad": RowAdagrad, "sparse-adam": RowAdam, "sgd": RowSGD}
