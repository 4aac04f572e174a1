"""Finding a model's sparse tables, and bringing their gradients to one form."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recsys_emb.core.ops.rows import RowGradient, coalesce
from recsys_emb.core.row_source import RowSource


class SparseTable:
    """One weight, with the sparse layers (ours or torch's) that share it."""

    def __init__(self, weight: Tensor, layers: list[nn.Module]) -> None:
        self.weight = weight
        self._ours = [layer for layer in layers if isinstance(layer, RowSource)]
        self._pieces: list[RowGradient] = []

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Wraps a forward and backward pass."""
        self._pieces, self.weight.grad = [], None
        for layer in self._ours:
            layer.row_gradients = self._pieces
        try:
            yield
        finally:
            for layer in self._ours:
                layer.row_gradients = None

    def take_gradient(self) -> RowGradient | None:
        """What the last pass gave, each row once; None if it did not use the table."""
        pieces, gradient = self._pieces, self.weight.grad
        self._pieces, self.weight.grad = [], None
        if gradient is not None and gradient.is_sparse:
            pieces.append(RowGradient(gradient._indices()[0], gradient._values()))
        elif gradient is not None:  # the loss used the whole table
            pieces.append(RowGradient(torch.arange(len(gradient), device=gradient.device), gradient))
        return coalesce(pieces) if pieces else None


def sparse_tables(model: nn.Module) -> dict[str, SparseTable]:
    """By parameter name."""
    layers = [each for each in model.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag) and each.sparse]
    tables = {}
    for name, weight in model.named_parameters():
        if sharing := [layer for layer in layers if layer.weight is weight]:
            tables[name] = SparseTable(weight, list(sharing))
    return tables


def clip_(gradients: list[Tensor], max_norm: float) -> None:
    """Scale dense gradients and the values of coalesced row gradients to a joint norm of at most `max_norm`."""
    if gradients:
        scale = (max_norm / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scale)
