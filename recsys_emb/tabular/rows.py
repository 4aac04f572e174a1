"""A table's rows as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recsys_emb.core.devices import move
from recsys_emb.features.category_tower import Cells

ROWS_AT_ONCE = 2048


class Rows(NamedTuple):
    cells: Sequence[Cells]  # for each width, the categorical columns that have it
    readings: Tensor  # by row and numeric column
    pairs: Tensor  # by row and pair of columns: the table row of the two values together
    pair_counts: Tensor  # and the number of other training rows that hold them

    @property
    def size(self) -> int:
        return len(self.readings)

    def take(self, rows: Tensor) -> "Rows":
        return Rows(
            [each.take(rows) for each in self.cells], self.readings[rows], self.pairs[rows], self.pair_counts[rows]
        )

    @torch.no_grad()
    def answers(self, module: nn.Module, members: Tensor | None = None) -> Tensor:
        """`module` answers by member and row. Each row gets the answer of its one of `members`, or their mean."""
        device = next(module.parameters(), self.readings).device
        table, answers = move(self, device), []
        for rows in torch.arange(self.size, device=device).split(ROWS_AT_ONCE):
            each = module(table.take(rows))
            answers.append(each.mean(0) if members is None else each[members[rows], rows - rows[:1]])
        return torch.cat(answers).cpu()
