"""From a row to its target, for all the members of an ensemble at once."""

import torch
from torch import Tensor, nn

from recsys_emb.features.category_tower import Gates, MemberTable
from recsys_emb.tabular.head import Head
from recsys_emb.tabular.rows import Rows
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.towers import Towers

PAIR_TRUST = 0.7


class Network(nn.Module):
    """What a head makes of the row's vectors and numbers, plus a weight for each pair of its values.

    Each member has its own tables. There is a head for each too, or one that all share, which keeps their vectors
    in one space.
    """

    def __init__(self, schema: Schema, baseline: Tensor, members: int, heads: int) -> None:
        super().__init__()
        self.towers, self.head = Towers(schema, members), Head(schema, baseline, heads)
        self.pairs = MemberTable(len(schema.pairs.encoder), members, len(baseline))
        self.pair_gates = Gates(torch.full((len(schema.pairs),), PAIR_TRUST))

    def forward(self, rows: Rows) -> Tensor:
        """By member, row and output."""
        outputs = self.head(self.towers(rows), rows)
        if not rows.pairs.shape[1]:
            return outputs
        weights, gates = self.pairs(rows.pairs).to(outputs), self.pair_gates().to(outputs)  # in the head's precision
        return outputs + torch.einsum("rpmo,p->mro", weights, gates)
