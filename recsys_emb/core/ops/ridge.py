"""Ridge regression from bags to vectors: the table of an `nn.EmbeddingBag`, solved for rather than trained."""

import torch
from torch import Tensor

from recsys_emb.core.ops.bag_sums import bag_sums
from recsys_emb.core.ops.bags import Bags

_TINY = 1e-30


class Ridge:
    """For one set of bags, whose indices are below `width`, and any number of problems."""

    def __init__(self, bags: Bags, width: int) -> None:
        self.bags, self._transposed = bags, bags.transpose(width)
        self._energies = bags.indices.bincount(bags.weights.square(), width).float()[:, None]

    def solve(self, targets: Tensor, penalty: Tensor | float, steps: int, prior: Tensor | float = 0.0) -> Tensor:
        """The table that lowers |its bags' sums - targets|² + penalty |table - prior|², by conjugate gradients.

        Each column is a problem of its own, and may have its own penalty.

        >>> ridge = Ridge(Bags.singles(torch.tensor([0, 0, 1])), 2)
        >>> ridge.solve(torch.tensor([[1.0], [5.0], [4.0]]), penalty=1, steps=2).tolist()
        [[2.0], [2.0]]
        """
        residual = bag_sums(targets.contiguous(), self._transposed) + penalty * prior
        scales = 1 / (self._energies + penalty)
        table, direction = torch.zeros_like(residual), residual * scales
        size = (residual * direction).sum(0)
        for _ in range(steps):
            image = bag_sums(bag_sums(direction, self.bags), self._transposed) + penalty * direction
            rate = size / ((direction * image).sum(0) + _TINY)
            table.addcmul_(rate, direction)
            scaled = residual.addcmul_(rate, image, value=-1) * scales
            previous, size = size, (residual * scaled).sum(0)
            direction = scaled.addcmul_(size / (previous + _TINY), direction)
        return table
