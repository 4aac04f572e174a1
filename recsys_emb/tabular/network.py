"""The network from a table's row to its target, for all the members of an ensemble at once.

It adds a linear term, a factorisation machine (Rendle, "Factorization Machines", 2010), a small perceptron and
feature crosses. The names of the modules' attributes are keys of the model file.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, silu

from recsys_emb.features.category_tower import RARITY_POWERS, CategoryTower, EnsembleEmbedding, ScaleGates, rarity
from recsys_emb.features.fields import COSINE_TERMS, PLAIN_TERMS, TERM_COUNT, expand_numbers
from recsys_emb.tabular.schema import EncodedTable, Schema

HIDDEN_WIDTH = 64
NUMBER_WIDTH = 4  # of the vector that the perceptron gets for a number
DROPOUT = 0.1
RARITY_CENTRE, RARITY_SCALE = 0.3, 3.0  # they standardise the rarity of a feature cross
MAX_FACTORS = 32  # of the factorisation machine
INITIAL_FACTOR_GATE, INITIAL_CROSS_GATE = 2.0, 0.7


class EnsembleNetwork(nn.Module):
    """What a head makes of the row's vectors and numbers, plus a weight for each pair of its values.

    Each member has its own tables and its own head. A shared head would learn held-out customers by their numbers.
    """

    def __init__(self, schema: Schema, bias: Tensor, members: int) -> None:
        super().__init__()
        self.towers = ColumnTowers(schema, members)
        self.head = PredictionHead(schema, bias, members)
        self.pairs = EnsembleEmbedding(len(schema.crosses.encoder), members, len(bias))
        self.pair_gates = ScaleGates(torch.full((len(schema.crosses),), INITIAL_CROSS_GATE))

    def forward(self, table: EncodedTable) -> Tensor:
        """The outputs, of shape (members, rows, outputs)."""
        outputs = self.head(self.towers(table), table)
        if not table.crosses.shape[1]:
            return outputs
        weights, gates = self.pairs(table.crosses).to(outputs), self.pair_gates().to(outputs)  # in the head's precision
        return outputs + torch.einsum("rpmo,p->mro", weights, gates)


class ColumnTowers(nn.Module):
    """One tower for each width of categorical column."""

    def __init__(self, schema: Schema, members: int) -> None:
        super().__init__()
        self.members = members
        self.width = sum(schema.widths.values())
        self.groups = nn.ModuleList(
            CategoryTower([schema.categories[name] for name in names], width, members)
            for width, names in schema.groups.items()
        )

    def forward(self, table: EncodedTable) -> Tensor:
        """All the columns' vectors side by side, of shape (members, rows, width)."""
        groups = zip(self.groups, table.cells, strict=True)
        vectors = [tower(cells).permute(2, 0, 1, 3).flatten(2) for tower, cells in groups]
        return torch.cat([table.numbers.new_zeros(self.members, table.size, 0), *vectors], 2)


class PredictionHead(nn.Module):
    """The sum of a linear term, a factorisation machine, and a small perceptron whose first layer is gated."""

    array_columns: Tensor  # the column of each dimension of the joined arrays

    def __init__(self, schema: Schema, bias: Tensor, heads: int) -> None:
        super().__init__()
        number_count, outputs = len(schema.numbers), len(bias)
        categorical_width = sum(schema.widths.values()) + len(schema.crosses) * len(RARITY_POWERS)
        components = torch.tensor([field.components for field in schema.arrays.values()], dtype=torch.int64)
        categorical_width += int(components.sum())
        self.register_buffer("array_columns", torch.repeat_interleave(components), persistent=False)
        self.array_gates = ScaleGates(torch.ones(len(components))) if schema.arrays else None
        self.number_gates = ScaleGates(torch.ones(number_count, 2))
        self.depth_gate = ScaleGates(torch.ones(1))
        stds = torch.tensor([0.4] * PLAIN_TERMS + [0.1] * COSINE_TERMS)[:, None]
        self.numbers = nn.Parameter(torch.randn(heads, number_count, TERM_COUNT, NUMBER_WIDTH) * stds)
        self.direct = EnsembleLinear(heads, categorical_width + number_count * TERM_COUNT, outputs, gain=0.0)
        self.products = FactorizationMachine(schema, heads, outputs)
        self.first = EnsembleLinear(heads, categorical_width + number_count * NUMBER_WIDTH, 2 * HIDDEN_WIDTH, gain=1.0)
        self.second = EnsembleLinear(heads, HIDDEN_WIDTH, HIDDEN_WIDTH, gain=1.0)
        self.last = EnsembleLinear(heads, 2 * HIDDEN_WIDTH, outputs, gain=0.7)
        with torch.no_grad():
            self.first.bias.normal_(std=0.1)
            self.direct.bias.copy_(bias)
            for name, dimensions in schema.slices.items():
                if not schema.categories[name].pretrained:  # its first dimensions begin as its effect on the target
                    self.direct.weight[:, dimensions] = torch.eye(schema.widths[name], outputs)

    @torch.no_grad()
    def start_alike(self) -> None:
        """Give every head the first one's weights. With tables that start at zero, that keeps them in one space."""
        for weight in (self.numbers, *self.first.parameters(), *self.second.parameters(), *self.last.parameters()):
            weight[1:] = weight[0]

    def forward(self, vectors: Tensor, table: EncodedTable) -> Tensor:
        vectors = vectors.to(self.numbers)
        plain_gates, cosine_gates = self.number_gates().split(1, 1)
        gates = torch.cat([plain_gates.expand(-1, PLAIN_TERMS), cosine_gates.expand(-1, COSINE_TERMS)], 1)
        terms = expand_numbers(table.numbers.to(vectors)) * gates
        rarities = (rarity(table.cross_counts.to(vectors)) - RARITY_CENTRE).flatten(1)
        number_vectors = torch.einsum("rnt,hntd->hrnd", terms, self.numbers).flatten(2)
        arrays = table.vectors.to(vectors)
        if self.array_gates is not None:
            arrays = arrays * self.array_gates()[self.array_columns]
        values, switches = self.first(_concat(vectors, number_vectors, RARITY_SCALE * rarities, arrays)).chunk(2, 2)
        hidden = values * silu(switches)
        if self.training:  # the members share one mask, since drawing it is slow
            hidden = hidden * dropout(torch.ones_like(hidden[0]), DROPOUT)
        deep = self.last(hidden, silu(self.second(hidden))) * self.depth_gate()
        return self.direct(vectors, torch.cat([terms.flatten(1), rarities, arrays], 1)) + self.products(vectors) + deep


class FactorizationMachine(nn.Module):
    """The dot products of every two columns' vectors, without the first dimension, which is a value's own effect."""

    factor_mask: Tensor  # by dimension of the joined vector and by factor: 1 where the one is the other
    columns: Tensor  # the column of each of those dimensions

    def __init__(self, schema: Schema, heads: int, outputs: int) -> None:
        super().__init__()
        widths = torch.tensor([schema.widths[name] for name in schema.slices], dtype=torch.int64)
        columns = torch.repeat_interleave(widths)
        dimensions = torch.arange(len(columns)) - (widths.cumsum(0) - widths)[columns]
        factors = torch.arange(1, min(max(schema.widths.values(), default=1), 1 + MAX_FACTORS))
        self.register_buffer("factor_mask", (dimensions[:, None] == factors).float(), persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.gates = ScaleGates(torch.full((len(widths),), INITIAL_FACTOR_GATE))
        # Each class starts with factors of its own, since what all classes get alike changes no probability.
        initial = torch.arange(len(factors))[:, None] % outputs == torch.arange(outputs)
        self.weight = nn.Parameter(initial.repeat(heads, 1, 1) / max(1, len(widths) - 1) ** 0.5)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors * self.gates()[self.columns]
        return ((vectors @ self.factor_mask).square() - vectors.square() @ self.factor_mask) @ self.weight / 2


class EnsembleLinear(nn.Module):
    """A linear layer for each head."""

    def __init__(self, heads: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(heads, inputs, outputs) * gain / max(1, inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, outputs))

    def forward(self, *pieces: Tensor) -> Tensor:
        """Of the pieces side by side, which spares joining them. One that the heads share has no dimension for them."""
        outputs: Tensor = self.bias
        for piece, weight in zip(pieces, self.weight.split([piece.shape[-1] for piece in pieces], 1), strict=True):
            if piece.ndim == 2:
                outputs = outputs + torch.einsum("ri,hio->hro", piece, weight)
            elif weight.shape[2] == 1:  # a product with one row is quicker than one with one column
                outputs = outputs + (weight.mT @ piece.mT).mT
            else:
                outputs = outputs + piece @ weight
        return outputs


def _concat(vectors: Tensor, *pieces: Tensor) -> Tensor:
    """Join along the last dimension. A piece that the members share is repeated for each."""
    return torch.cat([vectors, *(piece.expand(len(vectors), -1, -1) for piece in pieces)], 2)
