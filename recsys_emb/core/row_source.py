"""What a lookup and a bag share: pretrained rows, torch's options, and gradients by row for the Trainer."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb import checks
from recsys_emb.core.encoder import PADDING, CategoryEncoder
from recsys_emb.core.initial import Init, fill_
from recsys_emb.core.ops.rows import RowGradient, distinct
from recsys_emb.core.pretrained import Coverage, as_matrix, match


class RowSource(nn.Module):
    """Outside a Trainer's step it gives gradients just as torch's own layers do."""

    weight: Tensor
    padding_idx: int | None
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool
    sparse: bool
    init: Init
    is_pretrained: Tensor  # by row; only where there are frozen epochs
    frozen_epochs: int = 0
    coverage: Coverage | None = None
    row_gradients: list[RowGradient] | None = None  # a list while a Trainer collects them

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool | int = True, *, encoder: CategoryEncoder | None = None, **options: Any
    ) -> Self:
        """A layer over a copy of these vectors, and as wide as they are.

        They are taken by row or, given an `encoder`, matched to its values by key; `coverage` then reports on that.
        `freeze` is True, False, or the number of epochs for which a Trainer leaves the given rows alone, before
        it fine-tunes them at a lower rate.
        """
        freeze = checks.freeze_setting(freeze)
        if encoder is None:
            table, coverage = as_matrix(embeddings), None
            found = table.new_ones(len(table), dtype=torch.bool)
        else:
            table, found, coverage = match(embeddings, encoder, options.get("generator"))
            options.setdefault("padding_idx", PADDING)
        layer = cls(*table.shape, _weight=table, **options).hold(freeze, found)
        layer.coverage = coverage
        return layer

    def hold(self, freeze: bool | int, is_pretrained: Tensor) -> Self:
        self.weight.requires_grad_(freeze is not True)
        if not isinstance(freeze, bool):
            self.frozen_epochs = freeze
            self.register_buffer("is_pretrained", is_pretrained, persistent=False)
        return self

    def reset_parameters(self) -> None:
        fill_(self.weight.detach(), self.init, None)
        self._fill_padding_idx_with_zero()  # type: ignore[operator]

    def _look_up(self, rows: Tensor) -> Tensor:
        if self.row_gradients is None:
            return functional.embedding(rows, self.weight, self.padding_idx, sparse=self.sparse)
        return _CollectedLookup.apply(self.weight, rows, self.row_gradients, self.padding_idx)

    def _rows_in_use(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """A small dense table of just these rows, and the indices into it.

        Torch's limits on sparse gradients do not bind on that table, so every combination of options works.
        """
        flat = indices.reshape(-1).long()
        # Outside a Trainer there is nothing but torch, so that a model can be compiled or exported.
        rows, positions = flat.unique(return_inverse=True) if self.row_gradients is None else distinct(flat)
        vectors = self._look_up(rows)
        if self.scale_grad_by_freq and vectors.requires_grad:
            counts = torch.zeros_like(rows).index_add_(0, positions, torch.ones_like(positions)).clamp_(min=1)[:, None]
            vectors.register_hook(lambda gradient: gradient / counts)
        return vectors, positions.view(indices.shape)

    def _cap_norms(self, indices: Tensor) -> None:
        if self.max_norm is not None:
            # Through `.data`: torch's own way breaks the backward pass of any earlier use of the whole table.
            table, rows = self.weight.data, indices.reshape(-1).long()
            table.index_copy_(0, rows, table.index_select(0, rows).renorm(self.norm_type, 0, self.max_norm))


class _CollectedLookup(torch.autograd.Function):
    """A lookup whose backward pass appends to a list, and leaves the table's `.grad` alone."""

    @staticmethod
    def forward(context: Any, weight: Tensor, rows: Tensor, sink: list, padding: int | None) -> Tensor:
        context.rows, context.sink, context.padding = rows.reshape(-1).long(), sink, padding
        vectors = weight.new_empty(*rows.shape, weight.shape[1])
        torch.index_select(weight, 0, context.rows, out=vectors.view(-1, weight.shape[1]))
        return vectors

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, ...]:
        values = gradients[0].reshape(-1, gradients[0].shape[-1])
        if context.padding is not None:
            values = values * (context.rows != context.padding)[:, None]
        context.sink.append(RowGradient(context.rows, values))
        return None, None, None, None
