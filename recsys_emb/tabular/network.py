"""From a row's vectors and numbers to its target, for all the members of an ensemble at once."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, silu

from recsys_emb.features.gates import Gates
from recsys_emb.features.number_field import TERM_COUNT, terms
from recsys_emb.features.value_tower import RARITY_POWERS, MemberTable, rarity
from recsys_emb.tabular.rows import Rows
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.towers import Towers
from recsys_emb.tabular.tune import o


class Network(nn.Module):
    """The sum of a linear reading of the row, a weight for each pair of its values, and a small gated perceptron.

    Each member has its own tables. There is a head for each too, or one that all share, which keeps their vectors
    in one space.
    """

    def __init__(self, schema: Schema, baseline: Tensor, members: int, heads: int) -> None:
        super().__init__()
        self.towers = Towers(schema, members)
        self.pairs = MemberTable(len(schema.pairs.encoder), members, len(baseline))
        self.pair_gates = Gates(torch.where(schema.pairs.is_single, o.p1, o.p2))
        for t in self.towers.groups:
            t.own.table.weight.data.view(-1, members, t.own.table.weight.shape[1]).normal_().mul_(o.init)
        self.head = Head(schema, baseline, heads)

    def forward(self, rows: Rows) -> Tensor:
        """By member, row and output."""
        vectors = self.towers(rows, o.hide * self.training)
        outputs = self.head(vectors, rows)
        if not rows.pairs.shape[1]:
            return outputs
        return outputs + torch.einsum(
            "rpmo,p->mro", self.pairs(rows.pairs), dropout(self.pair_gates(), o.pdrop, self.training)
        )


class Head(nn.Module):
    def __init__(self, schema: Schema, baseline: Tensor, heads: int) -> None:
        super().__init__()
        count, outputs, width = len(schema.numbers), len(baseline), sum(schema.widths.values())
        rarities = len(schema.pairs) * len(RARITY_POWERS)
        H = o.H if heads > 1 else o.EH
        self.number_gates, self.depth_gate = Gates(torch.ones(count, 2)), Gates(torch.ones(1))
        spreads = torch.tensor([0.4] * 3 + [0.1] * (TERM_COUNT - 3))[:, None]
        self.numbers = nn.Parameter(torch.randn(heads, count, TERM_COUNT, o.nd) * spreads)
        self.direct = Layer(heads, width + count * TERM_COUNT + rarities, outputs, 0.0)
        self.first = Layer(heads, width + count * o.nd + rarities, 2 * H, o.g1)
        self.second = Layer(heads, H, H, 1.0)
        self.last = Layer(heads, 2 * H, outputs, o.g3)
        with torch.no_grad():
            self.first.bias.normal_(std=0.1)
            self.direct.bias.copy_(baseline)
            for name, span in schema.spans.items():
                if not schema.categories[name].given:  # its first dimensions begin as its effect on the target
                    self.direct.weight[:, span] = torch.eye(schema.widths[name], outputs) * o.eye

    def forward(self, vectors: Tensor, rows: Rows) -> Tensor:
        def joined(*pieces: Tensor) -> Tensor:
            return torch.cat([piece.to(self.numbers).expand(len(vectors), -1, -1) for piece in pieces], 2)

        plain, waves = self.number_gates().split(1, 1)
        numbers = terms(rows.readings.to(self.numbers)) * torch.cat(
            [plain.expand(-1, 3), waves.expand(-1, TERM_COUNT - 3)], 1
        )
        rarities = (rarity(rows.pair_counts.to(self.numbers)) - 0.3).flatten(1)
        embedded = torch.einsum("rnt,hntd->hrnd", numbers, self.numbers).flatten(2)
        values, switches = self.first(joined(vectors, embedded, o.cs * rarities)).chunk(2, 2)
        hidden = dropout(values * silu(switches), o.drop, self.training)
        deep = self.last(torch.cat([hidden, silu(self.second(hidden))], 2))
        return self.direct(joined(vectors, numbers.flatten(1), rarities)) + deep * self.depth_gate()


class Layer(nn.Module):
    """A linear layer for each head."""

    def __init__(self, heads: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(heads, inputs, outputs) * gain / max(1, inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight + self.bias
