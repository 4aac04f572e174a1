"""Towers that turn one ID, or a weighted bag of IDs or features, into a vector."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recsys_emb.core.layers import EmbeddingBag
from recsys_emb.core.ops.bags import Bags, bag_sums, scatter_pool
from recsys_emb.core.ops.row_updates import unique_with_inverse
from recsys_emb.core.ops.solvers import Ridge

RIDGE_STEPS = 20


class EmbeddingTower(nn.Module):
    """One ID's vector, at unit length, so that dot products are cosines.

    Args:
        table: The embedding layer of the IDs.

    >>> from recsys_emb.core import Embedding
    >>> EmbeddingTower(Embedding.from_pretrained([[0.0, 2.0]]))(torch.tensor([0])).tolist()
    [[0.0, 1.0]]
    """

    def __init__(self, table: nn.Embedding) -> None:
        super().__init__()
        self.table = table

    def forward(self, indices: Tensor) -> Tensor:
        """Look rows up.

        Args:
            indices: In any shape.

        Returns:
            A unit vector in place of each index.

        >>> from recsys_emb.core import Embedding
        >>> EmbeddingTower(Embedding(9, 4))(torch.tensor([5, 6])).shape
        torch.Size([2, 4])
        """
        return l2_normalize(self.table(indices))


class FeatureTower(nn.Module):
    """The weighted sum of the vectors of a thing's features, such as an item's tags or the n-grams of a category.

    Train it, or `solve` for it where the vectors that it should give are known.

    Args:
        table: The layer with a row for each feature: an `Embedding`, or an `EmbeddingBag`, which pools by its mode.

    >>> from recsys_emb.core import Embedding
    >>> FeatureTower(Embedding.from_pretrained([[1.0], [5.0]]))(torch.tensor([0, 1, 1]), torch.tensor([0, 2])).tolist()
    [[6.0], [5.0]]
    """

    def __init__(self, table: nn.Module) -> None:
        super().__init__()
        self.table = table

    @classmethod
    def solve(
        cls, indices: Tensor, offsets: Tensor, weights: Tensor, *, targets: Tensor, features: int, penalty: float = 1.0
    ) -> Self:
        """Find the table by ridge regression, with no training.

        Args:
            indices, offsets, weights: The bags, as for `forward`.
            targets: (bags, width), what each bag's sum should be.
            features: The number of rows of the table.
            penalty: On the squares of the table.

        Returns:
            A tower with a frozen table.

        >>> bags = torch.tensor([0, 0]), torch.tensor([0, 1]), torch.ones(2)
        >>> FeatureTower.solve(*bags, targets=torch.tensor([[1.0], [5.0]]), features=1)(*bags).tolist()
        [[2.0], [2.0]]
        """
        rows = Ridge(_as_bags(indices, offsets, weights), features).solve(targets, penalty, RIDGE_STEPS)
        return cls(frozen_bag_layer(rows))

    def forward(self, indices: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Turn each bag into one vector.

        Args:
            indices: Those of all the bags, one bag after another.
            offsets: Where each bag starts.
            weights: One for each index; by default 1.

        Returns:
            (bags, width), with zeros for an empty bag.

        >>> from recsys_emb.core import Embedding
        >>> FeatureTower(Embedding(9, 4))(torch.tensor([5, 6, 7]), torch.tensor([0, 2])).shape
        torch.Size([2, 4])
        """
        if isinstance(self.table, nn.EmbeddingBag):
            return self.table(indices, offsets, weights)
        if torch.compiler.is_exporting():
            vectors = self.table(indices)
            weights = torch.ones_like(indices) if weights is None else weights
            return scatter_pool(vectors, offsets.long(), weights.to(vectors.dtype), "sum")
        rows, positions = unique_with_inverse(indices.long())
        vectors = self.table(rows)
        return bag_sums(vectors.flatten(1), _as_bags(positions, offsets, weights)).unflatten(1, vectors.shape[1:])


class BagTower(FeatureTower):
    """A bag's summed vector at unit length, as for the items of a user's history.

    Args:
        table: As for `FeatureTower`.

    >>> from recsys_emb.core import Embedding
    >>> BagTower(Embedding.from_pretrained([[1.0], [5.0]]))(torch.tensor([0, 1]), torch.tensor([0, 2])).tolist()
    [[1.0], [0.0]]
    """

    def forward(self, indices: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Turn each bag into one vector.

        Args:
            indices, offsets, weights: As for `FeatureTower`.

        Returns:
            (bags, width): unit vectors, but zeros for an empty bag.

        >>> from recsys_emb.core import Embedding
        >>> BagTower(Embedding(9, 4))(torch.tensor([5, 6, 7]), torch.tensor([0, 2])).shape
        torch.Size([2, 4])
        """
        return l2_normalize(super().forward(indices, offsets, weights))


def frozen_bag_layer(rows: Tensor) -> EmbeddingBag:
    """A layer that sums these rows, and shares their memory."""
    return EmbeddingBag(rows.shape[0], rows.shape[1], mode="sum", _weight=rows).requires_grad_(False)


def _as_bags(indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Bags:
    weights = torch.ones(len(indices), device=indices.device) if weights is None else weights
    return Bags(pad(offsets.long(), (0, 1), value=len(indices)), indices, weights)


def l2_normalize(vectors: Tensor) -> Tensor:
    return _L2Normalize.apply(vectors)


class _L2Normalize(torch.autograd.Function):
    """Torch's `normalize` with a faster backward pass: torch's own costs as much as a step's matrix products."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        scales = vectors.norm(dim=-1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        directions = vectors * scales
        context.save_for_backward(directions, scales)
        return directions

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        gradient = gradients[0]
        directions, scales = context.saved_tensors
        along = (gradient * directions).sum(-1, keepdim=True)
        return gradient.addcmul(directions, along, value=-1).mul_(scales)
