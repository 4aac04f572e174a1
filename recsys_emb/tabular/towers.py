"""The vectors of all of a table's categorical columns, side by side."""

from typing import Self

import torch
from torch import Tensor, nn

from recsys_emb.features.category_tower import MemberTable, ValueTower
from recsys_emb.tabular.rows import Rows
from recsys_emb.tabular.schema import Schema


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
