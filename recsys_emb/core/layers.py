"""`nn.Embedding` and `nn.EmbeddingBag`, able to hand the Trainer their gradients by row."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb import checks
from recsys_emb.core.initial import Init, fill_
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bag_sums import bag_sums
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.quotient import quotient
from recsys_emb.core.row_source import RowSource
from recsys_emb.errors import DataError, SettingError

_torch_sums = partial(functional.embedding_bag, mode="sum")


class Embedding(RowSource, nn.Embedding):  # type: ignore[misc]
    """One vector for each index. The row `padding_idx` is zeros and is never trained.

    The options are torch's, but `sparse` is the default and all of them go together. `init` is `unit` (rows of
    about unit length), `normal`, `uniform`, `xavier`, `zeros` or a function, and draws on `generator` if there is one.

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
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        init: Init = "unit",
        generator: torch.Generator | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        weight = _first_weight(num_embeddings, embedding_dim, padding_idx, init, generator, _weight)
        options = _checked(max_norm, norm_type, scale_grad_by_freq, sparse)
        nn.Embedding.__init__(self, num_embeddings, embedding_dim, padding_idx, _weight=weight, **options)
        self.init = init

    def forward(self, input: Tensor) -> Tensor:
        self._cap_norms(_indices(input))
        if not self.scale_grad_by_freq:
            return self._look_up(input)
        vectors, positions = self._rows_in_use(input)
        return functional.embedding(positions, vectors)


class EmbeddingBag(RowSource, nn.EmbeddingBag):  # type: ignore[misc]
    """One vector for each bag of indices: their `sum`, `mean` or `max`. An empty bag gives zeros.

    Bags are a padded batch, or flat indices with the offset at which each bag starts. Unlike torch's layer,
    this one takes `per_sample_weights` under `mean` too, and gives the weighted mean. The rest is as `Embedding`.

    >>> layer = EmbeddingBag.from_pretrained([[1.0], [5.0]])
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
        include_last_offset: bool = False,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        init: Init = "unit",
        generator: torch.Generator | None = None,
        _weight: Tensor | None = None,
    ) -> None:
        nn.EmbeddingBag.__init__(
            self,
            num_embeddings,
            embedding_dim,
            mode=checks.one_of("mode", mode, ("sum", "mean", "max")),
            include_last_offset=checks.flag("include_last_offset", include_last_offset),
            padding_idx=padding_idx,
            _weight=_first_weight(num_embeddings, embedding_dim, padding_idx, init, generator, _weight),
            **_checked(max_norm, norm_type, scale_grad_by_freq, sparse),
        )
        self.init = init

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        if self.mode == "max" and per_sample_weights is not None:
            raise SettingError("Weights cannot be used with mode='max'. Use 'sum' or 'mean'.")
        indices, starts, weights = self._flat(_indices(input), offsets, per_sample_weights)
        self._cap_norms(indices)
        pooled = self._pooled(indices, starts, weights)
        # Torch's modes disagree on the indices past a last offset, so they are pooled as one more bag.
        return pooled[:-1] if self.include_last_offset and offsets is not None else pooled

    def _pooled(self, indices: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
        if self.mode == "max":
            return self._maxima(indices, starts)
        weights = self.weight.new_ones(len(indices)) if weights is None else weights.to(self.weight.dtype)
        if self.padding_idx is not None:
            weights = weights.masked_fill(indices == self.padding_idx, 0)
        sums = self._sums(indices, starts, weights)
        if self.mode == "sum":
            return sums
        totals = _torch_sums(torch.zeros_like(indices), weights.new_ones(1, 1), starts, per_sample_weights=weights)
        return quotient(sums, totals)

    def _flat(
        self, input: Tensor, offsets: Tensor | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Either form of bags as flat indices, the start of each bag, and flat weights."""
        if weights is not None and weights.shape != input.shape:
            raise DataError(f"The weights have the shape {tuple(weights.shape)}, the indices {tuple(input.shape)}.")
        if input.ndim != (2 if offsets is None else 1):
            raise DataError("Bags are a 2-D padded batch with no offsets, or 1-D indices with offsets.")
        if offsets is None:
            offsets = torch.arange(len(input), device=input.device) * input.shape[1]
        return input.flatten().long(), offsets.long(), None if weights is None else weights.flatten()

    def _sums(self, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
        if self.row_gradients is None and not self.scale_grad_by_freq:
            return _torch_sums(
                indices,
                self.weight,
                starts,
                per_sample_weights=weights,
                sparse=self.sparse,
                padding_idx=self.padding_idx,
            )
        vectors, positions = self._rows_in_use(indices)
        if self.row_gradients is None or weights.requires_grad:
            return _torch_sums(positions, vectors, starts, per_sample_weights=weights)
        return bag_sums(vectors, Bags(functional.pad(starts, (0, 1), value=len(indices)), positions, weights))

    def _maxima(self, indices: Tensor, starts: Tensor) -> Tensor:
        vectors, positions = self._rows_in_use(indices)
        if self.padding_idx is not None:
            positions = positions.masked_fill(indices == self.padding_idx, len(vectors))
        return functional.embedding_bag(
            positions, functional.pad(vectors, (0, 0, 0, 1)), starts, mode="max", padding_idx=-1
        )


def _first_weight(
    rows: int, dim: int, padding: int | None, init: Init, generator: torch.Generator | None, given: Tensor | None
) -> Tensor:
    shape = checks.whole_number("num_embeddings", rows), checks.whole_number("embedding_dim", dim)
    weight = fill_(jit.roomy(torch.empty(shape)), init, generator) if given is None else given
    if padding is not None:
        weight[checks.whole_number("padding_idx", padding, least=-rows, most=rows - 1)] = 0
    return weight


def _checked(max_norm: float | None, norm_type: float, scale_grad_by_freq: bool, sparse: bool) -> dict[str, Any]:
    return {
        "max_norm": None if max_norm is None else checks.positive_number("max_norm", max_norm),
        "norm_type": norm_type if norm_type == torch.inf else checks.positive_number("norm_type", norm_type),
        "scale_grad_by_freq": checks.flag("scale_grad_by_freq", scale_grad_by_freq),
        "sparse": checks.flag("sparse", sparse),
    }


def _indices(input: Tensor) -> Tensor:
    if not isinstance(input, Tensor) or input.dtype not in (torch.int64, torch.int32):
        kind = input.dtype if isinstance(input, Tensor) else type(input).__name__
        raise DataError(f"Indices must be a tensor of int64 or int32, not {kind}. Use torch.as_tensor(...).long().")
    return input
