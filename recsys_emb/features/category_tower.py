"""The vectors of categorical columns of one width, for several members of an ensemble at once."""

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
from recsys_emb.features.fields import CategoryField, Values, averaged, filled

HASTE = 16.0  # their logarithms move this much faster than other dense weights
RARITY_POWERS = (-1.0, -0.3)
OWN_TRUST, SPELLING_TRUST = 0.5, 1.0
HIDDEN_SHARE = 0.05  # of the values are taken for unseen in training, which trains the terms that an unseen value has


class Gates(nn.Module):
    """A low gate both shrinks its part and slows its learning, much as a strong penalty would."""

    start: Tensor

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", start)
        self.levels = nn.Parameter(torch.zeros_like(start))

    def forward(self) -> Tensor:
        return self.start * (HASTE * self.levels).exp()


def steer(model: nn.Module, held_out_loss: Tensor) -> None:
    """In the backward pass that follows, the gates get this loss's gradient in place of their own."""
    levels = [each.levels for each in model.modules() if isinstance(each, Gates)]
    gradients = torch.autograd.grad(held_out_loss, levels, retain_graph=True, materialize_grads=True)
    for level, gradient in zip(levels, gradients, strict=True):
        _replace_once(level, gradient)


def _replace_once(level: Tensor, gradient: Tensor) -> None:
    def replace(_: Tensor) -> Tensor:
        handle.remove()
        return gradient

    handle = level.register_hook(replace)


def rarity(counts: Tensor) -> Tensor:
    """Two measures, both 1 for what was never seen, that fade quickly and slowly as it becomes common."""
    exact = 1 + counts.double()  # in single precision, the last bit of a power depends on its place in the batch
    return torch.stack([exact**power for power in RARITY_POWERS], -1).to(counts)


class MemberTable(nn.Module):
    """Every member has rows of its own, so that not even the optimiser's state passes from one to another."""

    def __init__(self, row_count: int, members: int, width: int) -> None:
        super().__init__()
        self.members, self.table = members, Embedding(max(1, row_count) * members, width, init="zeros")

    def forward(self, rows: Tensor) -> Tensor:
        """The members are the last dimension but one."""
        return self.table(rows[..., None] * self.members + torch.arange(self.members, device=rows.device))

    def merge(self) -> None:
        """Leave one member, the mean of them all."""
        weight = self.table.weight.detach()
        self.members, self.table = 1, Embedding.from_pretrained(weight.unflatten(0, (-1, self.members)).mean(1))


@dataclass(frozen=True)
class Cells:
    """Row by row, one bag for each column. Its indices are places among `values`, which `columns` runs beside."""

    bags: Bags
    values: Values
    columns: Tensor
    column_count: int

    @classmethod
    def of(
        cls, fields: Sequence[CategoryField], cells: Sequence[tuple[pd.Index, Bags]], width: int, training: bool
    ) -> Self:
        """From what `as_values` gave for each column. The columns' rows follow one another in a tower's tables."""
        values = [field.describe(each, width, training) for field, (each, _) in zip(fields, cells, strict=True)]
        bags = [averaged(filled(each, len(distinct_values))) for distinct_values, each in cells]
        places = accumulate((len(each.rows) for each in values), initial=0)
        by_column = Bags.concat([_shifted(each, start) for each, start in zip(bags, places, strict=False)])
        rows, ngrams = _starts(fields)
        joined = Values(
            torch.cat([each.rows + start for each, start in zip(values, rows, strict=False)]),
            torch.cat([each.counts for each in values]),
            Bags.concat([_shifted(each.spellings, start) for each, start in zip(values, ngrams, strict=False)]),
            torch.cat([each.given for each in values]),
        )
        columns = torch.repeat_interleave(torch.tensor([len(each.rows) for each in values]))
        by_row = by_column.take(torch.arange(len(by_column)).view(len(fields), len(bags[0])).T.flatten())
        return cls(by_row, joined, columns, len(fields))

    def take(self, rows: Tensor) -> Self:
        cells = rows[:, None] * self.column_count + torch.arange(self.column_count, device=rows.device)
        return self.holding(self.bags.take(cells.flatten()))

    def holding(self, bags: Bags) -> Self:
        """Other bags of its values, with only the values that they use."""
        used, places = unique_with_inverse(bags.indices)
        return replace(
            self, bags=replace(bags, indices=places), values=self.values.take(used), columns=self.columns[used]
        )

    def to(self, device: torch.device) -> "Cells":
        values = Values._make(each.to(device) for each in self.values)
        return Cells(self.bags.to(device), values, self.columns.to(device), self.column_count)


class ValueTower(nn.Module):
    """A value's vector is a sum, and a cell's is the mean over its values.

    The terms are the value's own row, its spelling, its pretrained vector, and the column's rows for the unseen, which
    count for more the rarer the value is. All rows start at zero, so a row that was never trained adds nothing.
    """

    def __init__(self, fields: Sequence[CategoryField], width: int, members: int) -> None:
        super().__init__()
        rows, ngrams = _starts(fields)
        self.own, self.spelling = MemberTable(rows[-1], members, width), MemberTable(ngrams[-1], members, width)
        self.unseen = MemberTable(len(fields), members, len(RARITY_POWERS) * width)
        self.gates = Gates(torch.tensor([[OWN_TRUST], [SPELLING_TRUST]]).repeat(len(fields), 1, width))

    def forward(self, cells: Cells) -> Tensor:
        """By row, column, member and dimension."""
        places, values, kept = cells.bags.indices, cells.values, torch.ones_like(cells.bags.weights)
        if self.training:
            kept = (torch.rand_like(kept) >= HIDDEN_SHARE).to(kept)
        own_scales, spelling_scales = self.gates()[cells.columns, :, None].unbind(1)
        own = self.own(values.rows) * own_scales
        outer = values.given[:, None].expand_as(own)
        if len((spellings := values.spellings).indices):
            ngrams, ngram_positions = unique_with_inverse(spellings.indices)
            spelled = bag_sums(self.spelling(ngrams).flatten(1), replace(spellings, indices=ngram_positions))
            outer = outer + spelled.view_as(own) * spelling_scales
        offsets, weights = cells.bags.offsets, cells.bags.weights
        bags = Bags(2 * offsets, _woven(places, places + len(own)), _woven(weights * kept, weights))
        shape = (len(cells.bags) // cells.column_count, cells.column_count, *own.shape[1:])
        vectors = bag_sums(torch.cat([own, outer]).flatten(1), bags).view(shape)
        entries = replace(cells.bags, indices=torch.arange(len(kept), device=kept.device))
        rarities = bag_sums(rarity(values.counts[places] * kept), entries)
        unseen = self.unseen(torch.arange(cells.column_count, device=kept.device)).chunk(len(RARITY_POWERS), -1)
        for measure, vector in zip(rarities.T, unseen, strict=True):
            vectors = vectors.addcmul(measure.reshape(*shape[:2], 1, 1), vector)
        return vectors


def _starts(fields: Sequence[CategoryField]) -> tuple[list[int], list[int]]:
    """Where each column's own rows start, and its n-grams'. The totals come last."""
    rows = accumulate((len(field.encoder) for field in fields), initial=0)
    return list(rows), list(accumulate((len(field.spelling or ()) for field in fields), initial=0))


def _shifted(bags: Bags, start: int) -> Bags:
    return replace(bags, indices=bags.indices + start)


def _woven(even: Tensor, odd: Tensor) -> Tensor:
    return torch.stack([even, odd], 1).flatten()
