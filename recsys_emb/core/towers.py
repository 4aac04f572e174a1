"""Towers turn indices into unit vectors, whose dot products are cosines."""

from torch import Tensor, nn
from torch.nn.functional import normalize

from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.ops.bags import Bags


class EmbeddingTower(nn.Module):
    """The direction of one ID's vector."""

    def __init__(self, table: Embedding) -> None:
        super().__init__()
        self.table = table

    def forward(self, indices: Tensor) -> Tensor:
        return normalize(self.table(indices), dim=-1)


class BagTower(nn.Module):
    """The direction of a bag's pooled vector; zeros for an empty bag."""

    def __init__(self, table: EmbeddingBag) -> None:
        super().__init__()
        self.table = table

    def forward(self, bags: Bags) -> Tensor:
        return normalize(self.table(bags.indices, bags.offsets[:-1], bags.weights), dim=-1)
