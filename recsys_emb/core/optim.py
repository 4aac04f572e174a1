"""Training sparse tables: collecting their gradients by row, their optimisers, and freezing pretrained rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recsys_emb.core.layers import EmbeddingBase
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.row_updates import (
    ADAM_BETA1,
    ADAM_BETA2,
    RowGradient,
    adagrad_rows,
    adam_rows,
    add_to_rows,
    coalesce,
)


class SparseTable:
    """One weight, with the sparse layers (ours or torch's) that share it."""

    def __init__(self, weight: Tensor, layers: Sequence[nn.Module]) -> None:
        self.weight = weight
        self._own_layers = [layer for layer in layers if isinstance(layer, EmbeddingBase)]
        self._pieces: list[RowGradient] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Around a forward and backward pass, have our layers hand their gradients to this table."""
        self._pieces, self.weight.grad = [], None
        for layer in self._own_layers:
            layer.row_gradients = self._pieces
        try:
            yield
        finally:
            for layer in self._own_layers:
                layer.row_gradients = None

    def take_gradient(self) -> RowGradient | None:
        """Return and clear the coalesced gradient of the last pass; None if that did not use the table."""
        pieces, gradient = self._pieces, self.weight.grad
        self._pieces, self.weight.grad = [], None
        if gradient is not None and gradient.is_sparse:
            pieces.append(RowGradient(gradient._indices()[0], gradient._values()))
        elif gradient is not None:  # the loss used the whole table
            pieces.append(RowGradient(torch.arange(len(gradient), device=gradient.device), gradient))
        return coalesce(pieces) if pieces else None


def sparse_tables(model: nn.Module) -> dict[str, SparseTable]:
    """The weights of the model's sparse layers, by parameter name."""
    layers = [each for each in model.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag) and each.sparse]
    tables = {}
    for name, weight in model.named_parameters():
        sharing = [layer for layer in layers if layer.weight is weight]
        if sharing:
            tables[name] = SparseTable(weight, sharing)
    return tables


def clip_(gradients: list[Tensor], max_norm: float) -> None:
    """Scale dense gradients and the values of coalesced row gradients to a joint norm of at most `max_norm`."""
    if gradients:
        scale = (max_norm / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scale)


class RowOptimizer(ABC):
    """An optimiser of one table, whose step touches only the rows of its gradient."""

    default_rate: float

    def __init__(self, table: Tensor) -> None:
        self.table = table
        # In half precision, a running sum would soon stop growing.
        self.state = self._initial_state(table.detach(), torch.promote_types(table.dtype, torch.float32))

    def _initial_state(self, table: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
        return {}

    @abstractmethod
    def step(self, gradient: RowGradient, rate: float) -> None: ...


class RowSGD(RowOptimizer):
    default_rate = 0.1

    def step(self, gradient: RowGradient, rate: float) -> None:
        add_to_rows(self.table.detach(), gradient, -rate)


class RowAdagrad(RowOptimizer):
    """Adagrad with one running sum for each row, so its state is a small fraction of the table."""

    default_rate = 0.05

    def _initial_state(self, table: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
        return {"sums": table.new_zeros(len(table), dtype=dtype)}

    def step(self, gradient: RowGradient, rate: float) -> None:
        adagrad_rows(self.table.detach(), self.state["sums"], gradient, rate, epsilon=1e-10)


class RowAdam(RowOptimizer):
    """The arithmetic of `torch.optim.SparseAdam`. Its state is twice the table."""

    default_rate = 0.01

    def _initial_state(self, table: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
        steps = torch.zeros((), dtype=torch.int64, device="cpu")  # where it is read, so that no GPU is waited for
        means, squares = (jit.aligned(torch.empty_like(table, dtype=dtype)).zero_() for _ in range(2))
        return {"steps": steps, "means": means, "squares": squares}

    def step(self, gradient: RowGradient, rate: float) -> None:
        steps = int(self.state["steps"].add_(1))
        rate *= (1 - ADAM_BETA2**steps) ** 0.5 / (1 - ADAM_BETA1**steps)
        adam_rows(self.table.detach(), self.state["means"], self.state["squares"], gradient, rate)


OPTIMIZERS: dict[str, type[RowOptimizer]] = {"adagrad": RowAdagrad, "sparse-adam": RowAdam, "sgd": RowSGD}


class FreezeSchedule:
    """Holds pretrained rows still for their layer's `frozen_epochs`, and then lets them take `factor` of each step.

    It scales the step that was taken, not the gradient, whose size an adaptive optimiser would ignore. So it suits
    every optimiser, and the rows that had no pretrained vector learn at the full rate throughout.
    """

    def __init__(self, model: nn.Module, factor: float) -> None:
        layers = [layer for layer in model.modules() if isinstance(layer, EmbeddingBase) and layer.frozen_epochs]
        by_weight = {id(layer.weight): layer for layer in layers}
        parameters = model.named_parameters()
        self._layers = {name: by_weight[id(weight)] for name, weight in parameters if id(weight) in by_weight}
        self._factor = factor

    def last_unfreeze(self, before: int) -> int:
        """The last epoch before this one, counted from 0, in which some rows are unfrozen."""
        return max((layer.frozen_epochs for layer in self._layers.values() if layer.frozen_epochs < before), default=0)

    def is_waiting(self, epoch: int) -> bool:
        """Whether some rows are still frozen in this epoch."""
        return any(epoch < layer.frozen_epochs for layer in self._layers.values())

    @contextmanager
    def in_force(self, epoch: int) -> Iterator[None]:
        """Around a forward pass, tell the layers that their rows are looked after. Unfrozen ones then need no care."""
        for layer in self._layers.values():
            layer.may_train = True
        try:
            yield
        finally:
            for layer in self._layers.values():
                layer.may_train = epoch >= layer.frozen_epochs

    @contextmanager
    def scaling_step(self, epoch: int, by_row: Mapping[str, RowGradient]) -> Iterator[None]:
        """Around the optimisers' step, note where the rows were, and then pull the pretrained ones back."""
        starts = []
        for name, layer in self._layers.items():
            if name in by_row or layer.weight.grad is not None:
                table = layer.weight.detach()
                rows = by_row[name].rows if name in by_row else torch.arange(len(table), device=table.device)
                starts.append((layer, table, rows, table.index_select(0, rows)))
        yield
        for layer, table, rows, start in starts:
            factor = self._factor if epoch >= layer.frozen_epochs else 0.0
            shares = torch.where(layer.is_pretrained[rows], factor, 1.0)
            table.index_copy_(0, rows, start.lerp_(table.index_select(0, rows), shares[:, None].to(start.dtype)))
