"""The tower of categorical columns, for all the members of an ensemble at once, with its gates and its input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import pandas as pd
import torch
from torch import Tensor, nn

from recsys_emb.core.layers import Embedding
from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.row_updates import unique_with_inverse
from recsys_emb.core.towers import FeatureTower
from recsys_emb.features.fields import CategoryField, ValueFeatures, fill_empty_cells, with_mean_weights

GATE_RATE_FACTOR = 16.0  # a gate's logarithm moves this much faster than other dense weights
RARITY_POWERS = (-1.0, -0.3)  # of a count: one measure that fades quickly, and one that fades slowly
INITIAL_OWN_GATE, INITIAL_SUBWORD_GATE = 0.5, 1.0
VALUE_DROPOUT = 0.05  # the share of values taken for unseen in training, which trains the terms of an unseen value


class CategoryTower(nn.Module):
    """Embeds columns of one width. A cell's vector is the mean over its values, and a value's is a sum.

    The terms are the value's own row, its subwords, its pretrained vector, and the column's rows for unseen values,
    which count for more the rarer the value is. All rows start at zero, so one that was never trained adds nothing.
    """

    def __init__(self, fields: Sequence[CategoryField], width: int, members: int) -> None:
        super().__init__()
        row_offsets, subword_offsets = _table_offsets(fields)
        self.own = EnsembleEmbedding(row_offsets[-1], members, width)
        self.subwords = FeatureTower(EnsembleEmbedding(subword_offsets[-1], members, width))
        self.unseen = EnsembleEmbedding(len(fields), members, len(RARITY_POWERS) * width)
        self.gates = ScaleGates(
            torch.tensor([[INITIAL_OWN_GATE], [INITIAL_SUBWORD_GATE]]).repeat(len(fields), 1, width)
        )

    def forward(self, cells: "CategoryCells") -> Tensor:
        """The vectors, of shape (rows, columns, members, width)."""
        indices, weights, values = cells.bags.indices, cells.bags.weights, cells.values
        kept = torch.ones_like(weights)
        if self.training:
            kept = (torch.rand_like(kept) >= VALUE_DROPOUT).to(kept)

        own_gates, subword_gates = self.gates()[cells.columns, :, None].unbind(1)
        own = self.own(values.rows) * own_gates
        content = values.pretrained[:, None].expand_as(own)  # the terms that a dropped value keeps
        if len(values.subwords.indices):
            content = content + self.subwords(*values.subwords.arguments) * subword_gates

        # Each value of a cell becomes two entries of its bag: one in `own` and one in `content`.
        bags = Bags(
            2 * cells.bags.offsets, _interleave(indices, indices + len(own)), _interleave(weights * kept, weights)
        )
        shape = (len(cells.bags) // cells.column_count, cells.column_count, *own.shape[1:])
        vectors = bag_sums(torch.cat([own, content]).flatten(1), bags).view(shape)

        entries = replace(cells.bags, indices=torch.arange(len(kept), device=kept.device))
        rarities = bag_sums(rarity(values.counts[indices] * kept), entries)
        unseen = self.unseen(torch.arange(cells.column_count, device=kept.device)).chunk(len(RARITY_POWERS), -1)
        for measure, vector in zip(rarities.T, unseen, strict=True):
            vectors = vectors.addcmul(measure.reshape(*shape[:2], 1, 1), vector)
        return vectors

    def rows_of_column(self, fields: Sequence[CategoryField], column: int) -> tuple[Tensor, Tensor, Tensor]:
        """In a tower of one member, views of a column's rows: for its values, its subwords, and unseen values."""
        own, subwords = (slice(*offsets[column : column + 2]) for offsets in _table_offsets(fields))
        unseen = self.unseen.table.weight[column].view(len(RARITY_POWERS), -1)
        return self.own.table.weight[own], self.subwords.get_parameter("table.table.weight")[subwords], unseen


@dataclass(frozen=True)
class CategoryCells:
    """The input of a `CategoryTower`."""

    bags: Bags  # row by row, one bag for each column, of indices into `values`
    values: ValueFeatures
    columns: Tensor  # the column of each of `values`
    column_count: int

    @classmethod
    def from_columns(
        cls,
        fields: Sequence[CategoryField],
        columns: Sequence[tuple[pd.Index, Bags]],
        width: int,
        training: bool,
    ) -> Self:
        """Join what `as_values` gave for each column. The columns' rows follow one another in a tower's tables."""
        row_offsets, subword_offsets = _table_offsets(fields)
        features, bags, value_offset = [], [], 0
        for column, (field, (values, cells)) in enumerate(zip(fields, columns, strict=True)):
            found = field.look_up(values, width, training)
            subwords = _shift(found.subwords, subword_offsets[column])
            features.append(found._replace(rows=found.rows + row_offsets[column], subwords=subwords))
            bags.append(_shift(with_mean_weights(fill_empty_cells(cells, len(values))), value_offset))
            value_offset += len(found.rows)
        by_column = Bags.concat(bags)
        by_row = by_column.take(torch.arange(len(by_column)).view(len(fields), len(bags[0])).T.flatten())
        value_columns = torch.repeat_interleave(torch.tensor([len(found.rows) for found in features]))
        return cls(by_row, ValueFeatures.concat(features), value_columns, len(fields))

    def take(self, rows: Tensor) -> Self:
        cells = rows[:, None] * self.column_count + torch.arange(self.column_count, device=rows.device)
        return self.with_bags(self.bags.take(cells.flatten()))

    def with_bags(self, bags: Bags) -> Self:
        """A copy with other bags of the same values, which keeps only the values that they use."""
        used, inverse = unique_with_inverse(bags.indices)
        return replace(
            self, bags=replace(bags, indices=inverse), values=self.values.take(used), columns=self.columns[used]
        )

    def to(self, device: torch.device) -> "CategoryCells":
        values = ValueFeatures._make(part.to(device) for part in self.values)
        return CategoryCells(self.bags.to(device), values, self.columns.to(device), self.column_count)


class EnsembleEmbedding(nn.Module):
    """A table in which every member has rows of its own, so that they share not even the optimiser's state."""

    def __init__(self, row_count: int, members: int, width: int) -> None:
        super().__init__()
        self.members = members
        self.table = Embedding(max(1, row_count) * members, width, init="zeros")

    def forward(self, rows: Tensor) -> Tensor:
        """The vectors, of shape (*rows.shape, members, width)."""
        return self.table(rows[..., None] * self.members + torch.arange(self.members, device=rows.device))


class ScaleGates(nn.Module):
    """Positive factors on a model's terms, learned from the held-out loss through `use_held_out_gradient`.

    A low gate both shrinks its term and slows its learning, much as a strong penalty would.
    """

    start: Tensor

    def __init__(self, initial: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", initial)
        self.levels = nn.Parameter(torch.zeros_like(initial))

    def forward(self) -> Tensor:
        return self.start * (GATE_RATE_FACTOR * self.levels).exp()


def use_held_out_gradient(model: nn.Module, held_out_loss: Tensor | None) -> None:
    """In the next backward pass, give the model's gates this loss's gradient, or none, in place of their own."""
    levels = [module.levels for module in model.modules() if isinstance(module, ScaleGates)]
    if held_out_loss is None:
        gradients = tuple(map(torch.zeros_like, levels))
    else:
        gradients = torch.autograd.grad(held_out_loss, levels, retain_graph=True, materialize_grads=True)
    for level, gradient in zip(levels, gradients, strict=True):
        _override_next_gradient(level, gradient)


def rarity(counts: Tensor) -> Tensor:
    """For each count, one measure for each of `RARITY_POWERS`. All are 1 for what was never seen."""
    exact = 1 + counts.double()  # in single precision, the last bit of a power depends on its place in the batch
    return torch.stack([exact**power for power in RARITY_POWERS], -1).to(counts)


def _override_next_gradient(parameter: Tensor, gradient: Tensor) -> None:
    def hook(_: Tensor) -> Tensor:
        handle.remove()
        return gradient

    handle = parameter.register_hook(hook)


def _table_offsets(fields: Sequence[CategoryField]) -> tuple[list[int], list[int]]:
    """Where each column starts in the table of values, and in that of subwords. The totals come last."""
    rows = [len(field.encoder) for field in fields]
    subwords = [len(field.subwords.encoder) if field.subwords else 0 for field in fields]
    return list(accumulate(rows, initial=0)), list(accumulate(subwords, initial=0))


def _shift(bags: Bags, offset: int) -> Bags:
    return replace(bags, indices=bags.indices + offset)


def _interleave(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], 1).flatten()
