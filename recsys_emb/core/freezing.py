"""Holding pretrained rows still for some epochs, and slow after that."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from recsys_emb.core.ops.rows import RowGradient
from recsys_emb.core.row_source import RowSource


class FreezeSchedule:
    """It shortens the step that was taken, not the gradient, whose size an adaptive optimiser would ignore.

    So it suits every optimiser, and the rows that had no pretrained vector learn at the full rate throughout.
    """

    def __init__(self, model: nn.Module, factor: float) -> None:
        held = {id(each.weight): each for each in model.modules() if isinstance(each, RowSource) and each.frozen_epochs}
        self._layers = {name: held[id(weight)] for name, weight in model.named_parameters() if id(weight) in held}
        self._factor = factor

    def last_thaw(self, before: int) -> int:
        """The last epoch, counted from 0, in which some rows first move."""
        return max((layer.frozen_epochs for layer in self._layers.values() if layer.frozen_epochs < before), default=0)

    @contextmanager
    def restraining(self, epoch: int, by_row: Mapping[str, RowGradient]) -> Iterator[None]:
        """Wraps the optimisers' step."""
        starts = []
        for name, layer in self._layers.items():
            if name in by_row or layer.weight.grad is not None:
                table = layer.weight.detach()
                rows = by_row[name].rows if name in by_row else torch.arange(len(table), device=table.device)
                starts.append((layer, table, rows, table.index_select(0, rows)))
        yield
        for layer, table, rows, start in starts:
            shares = torch.where(layer.is_pretrained[rows], self._factor * (epoch >= layer.frozen_epochs), 1.0)
            table.index_copy_(0, rows, start.lerp_(table.index_select(0, rows), shares[:, None].to(start.dtype)))
