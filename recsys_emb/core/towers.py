"""Towers turn indices into unit vectors, whose dot products are cosines."""

from typing import Any

import torch
from torch import Tensor, nn

from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.ops.bags import Bags


class EmbeddingTower(nn.Module):
    """The direction of one ID's vector."""

    def __init__(self, table: Embedding) -> None:
        super().__init__()
        self.table = table

    def forward(self, indices: Tensor) -> Tensor:
        return directions(self.table(indices))


class BagTower(nn.Module):
    """The direction of a bag's pooled vector; zeros for an empty bag."""

    def __init__(self, table: EmbeddingBag) -> None:
        super().__init__()
        self.table = table

    def forward(self, bags: Bags) -> Tensor:
        return directions(self.table(bags.indices, bags.offsets[:-1], bags.weights))


def directions(vectors: Tensor) -> Tensor:
    return _Direction.apply(vectors)


class _Direction(torch.autograd.Function):
    """As torch's `normalize`, whose backward pass costs as much as a step's matrix products."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        scales = vectors.norm(dim=-1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        directions = vectors * scales
        context.save_for_backward(directions, scales)
        return directions

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        (gradient,), (directions, scales) = gradients, context.saved_tensors
        along = (gradient * directions).sum(-1, keepdim=True)
        return gradient.addcmul(directions, along, value=-1).mul_(scales)
