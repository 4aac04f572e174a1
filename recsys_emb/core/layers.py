"""`nn.Embedding` and `nn.EmbeddingBag`, able to hand the Trainer their gradients by row."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb import checks
from recsys_emb.core.ops.rows import RowGradient, distinct
from recsys_emb.errors import SettingError


class RowSource:
    """What our layers share. Outside a Trainer's step they give gradients just as torch's own layers do."""

    weight: Tensor
    padding_idx: int | None
    row_gradients: list[RowGradient] | None = None  # a list while a Trainer collects them

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """A layer over these vectors, which it shares unless a padding row has to be zeroed."""
        layer = cls(*embeddings.shape, _weight=embeddings.detach(), **options)  # type: ignore[call-arg]
        layer.weight.requires_grad_(not freeze)
        return layer

    def _look_up(self, rows: Tensor) -> Tensor:
        return _CollectedLookup.apply(self.weight, rows, self.row_gradients, self.padding_idx)


class Embedding(RowSource, nn.Embedding):  # type: ignore[misc]
    """One vector for each index. The row `padding_idx` is zeros and is never trained.

    Rows start at about unit length, drawn from `generator` if there is one.

    >>> layer = Embedding(5, 3, padding_idx=0)
    >>> layer(torch.tensor([[4, 0]]))[0, 1].tolist()
    [0.0, 0.0, 0.0]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = True,
        generator: torch.Generator | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        weight = _initial_weight(num_embeddings, embedding_dim, padding_idx, generator, _weight)
        super().__init__(num_embeddings, embedding_dim, padding_idx, sparse=sparse, _weight=weight)

    def forward(self, input: Tensor) -> Tensor:
        if self.row_gradients is None:
            return super().forward(input)
        return self._look_up(input)


class EmbeddingBag(RowSource, nn.EmbeddingBag):  # type: ignore[misc]
    """One vector for each bag of indices: their `sum`, `mean` or `max`. An empty bag gives zeros.

    Bags are a padded batch, or flat indices with the offset at which each bag starts. Unlike torch's layer,
    this one takes `per_sample_weights` under `mean` too, and gives the weighted mean.

    >>> layer = EmbeddingBag(2, 1)
    >>> layer.weight.data = torch.tensor([[1.0], [5.0]])
    >>> layer(torch.tensor([[0, 1]]), per_sample_weights=torch.tensor([[3.0, 1.0]])).tolist()
    [[2.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        mode: str = "mean",
        sparse: bool = True,
        generator: torch.Generator | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        if checks.one_of("mode", mode, ("sum", "mean", "max")) == "max" and sparse:
            raise SettingError("torch has no sparse gradient for mode='max'. Pass sparse=False.")
        weight = _initial_weight(num_embeddings, embedding_dim, padding_idx, generator, _weight)
        super().__init__(
            num_embeddings, embedding_dim, mode=mode, sparse=sparse, _weight=weight, padding_idx=padding_idx
        )

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        if self.mode == "max":
            if per_sample_weights is not None:
                raise SettingError("Weights cannot be used with mode='max'. Use 'sum' or 'mean'.")
            return super().forward(input, offsets)
        weights = self.weight.new_ones(input.shape) if per_sample_weights is None else per_sample_weights
        if self.padding_idx is not None:
            weights = weights * (input != self.padding_idx)
        sums = self._weighted_sums(input, offsets, weights)
        if self.mode == "sum":
            return sums
        totals = functional.embedding_bag(
            torch.zeros_like(input), weights.new_ones(1, 1), offsets, mode="sum", per_sample_weights=weights
        )
        return sums / torch.where(totals == 0, 1, totals)

    def _weighted_sums(self, indices: Tensor, offsets: Tensor | None, weights: Tensor) -> Tensor:
        if self.row_gradients is None:
            table, sparse, padding = self.weight, self.sparse, self.padding_idx
        else:  # the bags are summed from a small dense table of just their rows
            rows, positions = distinct(indices.reshape(-1).long())
            table, sparse, padding, indices = self._look_up(rows), False, None, positions.view_as(indices)
        return functional.embedding_bag(
            indices,
            table,
            offsets,
            mode="sum",
            sparse=sparse,
            per_sample_weights=weights,
            padding_idx=padding,
        )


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


def _initial_weight(
    rows: int, dim: int, padding: int | None, generator: torch.Generator | None, given: Tensor | None
) -> Tensor:
    shape = checks.whole_number("num_embeddings", rows), checks.whole_number("embedding_dim", dim)
    if given is None:
        weight = torch.empty(shape).normal_(std=dim**-0.5, generator=generator)
    else:
        weight = given if padding is None else given.clone()
    if padding is not None:
        weight[checks.whole_number("padding_idx", padding, least=-rows, most=rows - 1)] = 0
    return weight
