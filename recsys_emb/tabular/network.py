"""From a row to its target, for all the members of an ensemble at once."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, silu

from recsys_emb.features.category_tower import RARITY_POWERS, Gates, MemberTable, ValueTower, rarity
from recsys_emb.features.fields import PLAIN_TERMS, TERM_COUNT, WAVES, terms
from recsys_emb.tabular.schema import Rows, Schema

HIDDEN, NUMBER_WIDTH, DROPOUT = 64, 4, 0.1
USUAL_RARITY, RARITY_SCALE = 0.3, 3.0
PRODUCT_TRUST, MOST_FACTORS = 2.0, 32
PAIR_TRUST = 0.7


class Towers(nn.Module):
    def __init__(self, schema: Schema, members: int) -> None:
        super().__init__()
        self.members, self.width = members, sum(schema.widths.values())
        self.groups = nn.ModuleList(
            ValueTower([schema.categories[name] for name in names], width, members)
            for width, names in schema.groups.items()
        )

    def forward(self, rows: Rows) -> Tensor:
        """By member and row."""
        pairs = zip(self.groups, rows.cells, strict=True)
        vectors = [tower(cells).permute(2, 0, 1, 3).flatten(2) for tower, cells in pairs]
        return torch.cat([rows.readings.new_zeros(self.members, rows.size, 0), *vectors], 2)

    def merged(self) -> Self:
        """With one member, whose vectors are the mean of them all."""
        for table in [each for each in self.modules() if isinstance(each, MemberTable)]:
            table.merge()
        self.members = 1
        return self


class Head(nn.Module):
    """The sum of a linear reading, the products of the columns' vectors, and a small gated perceptron."""

    def __init__(self, schema: Schema, baseline: Tensor, heads: int) -> None:
        super().__init__()
        count, outputs = len(schema.numbers), len(baseline)
        shared = sum(schema.widths.values()) + len(schema.pairs) * len(RARITY_POWERS)
        self.number_gates, self.depth_gate = Gates(torch.ones(count, 2)), Gates(torch.ones(1))
        spreads = torch.tensor([0.4] * PLAIN_TERMS + [0.1] * WAVES)[:, None]
        self.numbers = nn.Parameter(torch.randn(heads, count, TERM_COUNT, NUMBER_WIDTH) * spreads)
        self.direct = Layer(heads, shared + count * TERM_COUNT, outputs, gain=0.0)
        self.products = Products(schema, heads, outputs)
        self.first = Layer(heads, shared + count * NUMBER_WIDTH, 2 * HIDDEN, gain=1.0)
        self.second = Layer(heads, HIDDEN, HIDDEN, gain=1.0)
        self.last = Layer(heads, 2 * HIDDEN, outputs, gain=0.7)
        with torch.no_grad():
            self.first.bias.normal_(std=0.1)
            self.direct.bias.copy_(baseline)
            for name, span in schema.spans.items():
                if not schema.categories[name].given:  # its first dimensions begin as its effect on the target
                    self.direct.weight[:, span] = torch.eye(schema.widths[name], outputs)

    def forward(self, vectors: Tensor, rows: Rows) -> Tensor:
        vectors, (plain, waves) = vectors.to(self.numbers), self.number_gates().split(1, 1)
        gates = torch.cat([plain.expand(-1, PLAIN_TERMS), waves.expand(-1, WAVES)], 1)
        numbers = terms(rows.readings.to(vectors)) * gates
        rarities = (rarity(rows.pair_counts.to(vectors)) - USUAL_RARITY).flatten(1)
        embedded = torch.einsum("rnt,hntd->hrnd", numbers, self.numbers).flatten(2)
        values, switches = self.first(_joined(vectors, embedded, RARITY_SCALE * rarities)).chunk(2, 2)
        hidden = dropout(values * silu(switches), DROPOUT, self.training)
        deep = self.last(torch.cat([hidden, silu(self.second(hidden))], 2)) * self.depth_gate()
        return self.direct(_joined(vectors, numbers.flatten(1), rarities)) + self.products(vectors) + deep


class Products(nn.Module):
    """The dot products of every two columns' vectors, as in a factorisation machine.

    The first dimension is left out, being a value's effect on its own.
    """

    stacking: Tensor
    owners: Tensor

    def __init__(self, schema: Schema, heads: int, outputs: int) -> None:
        super().__init__()
        widths = torch.tensor([schema.widths[name] for name in schema.spans], dtype=torch.int64)
        owners = torch.repeat_interleave(widths)
        places = torch.arange(len(owners)) - (widths.cumsum(0) - widths)[owners]
        factors = torch.arange(1, min(max(schema.widths.values(), default=1), 1 + MOST_FACTORS))
        self.register_buffer("stacking", (places[:, None] == factors).float(), persistent=False)
        self.register_buffer("owners", owners, persistent=False)
        self.gates = Gates(torch.full((len(widths),), PRODUCT_TRUST))
        # Each class starts with factors of its own, since what all classes get alike changes no probability.
        start = torch.arange(len(factors))[:, None] % outputs == torch.arange(outputs)
        self.weight = nn.Parameter(start.repeat(heads, 1, 1) / max(1, len(widths) - 1) ** 0.5)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors * self.gates()[self.owners]
        return ((vectors @ self.stacking).square() - vectors.square() @ self.stacking) @ self.weight / 2


class Layer(nn.Module):
    """A linear layer for each head."""

    def __init__(self, heads: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(heads, inputs, outputs) * gain / max(1, inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.shape[2] == 1:  # the gradient of so thin a matrix product is slow
            return (inputs * self.weight.mT).sum(2, keepdim=True) + self.bias
        return inputs @ self.weight + self.bias


def _joined(vectors: Tensor, *pieces: Tensor) -> Tensor:
    """Side by side. A piece that the members share is repeated for each."""
    return torch.cat([vectors, *(piece.expand(len(vectors), -1, -1) for piece in pieces)], 2)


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
