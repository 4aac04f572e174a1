"""`nn.Embedding` and `nn.EmbeddingBag`, able to hand the Trainer their gradients by row."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, Self, TypedDict, Unpack, cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

from recsys_emb import checks
from recsys_emb.core.encoder import PADDING, CategoryEncoder
from recsys_emb.core.initializers import Init, initial_weight, initialize_
from recsys_emb.core.ops.bags import Bags, bag_sums, safe_divide, scatter_pool
from recsys_emb.core.ops.row_updates import RowGradient, unique_with_inverse
from recsys_emb.core.pretrained import Coverage, KeyedVectors, PretrainedTable, as_matrix
from recsys_emb.errors import DataError, SettingError

FREEZE_NEEDS_FIT = (
    "freeze=n counts the epochs of a Trainer's fit, which is not what trains this layer. Use fit, or pass freeze=True "
    "and call the layer's requires_grad_() when its rows are to move."
)
_sum_bags = partial(functional.embedding_bag, mode="sum")


class LayerOptions(TypedDict, total=False):
    """The keywords that `from_pretrained` passes on to a layer."""

    padding_idx: int | None
    mode: str
    include_last_offset: bool
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool
    sparse: bool
    init: Init
    generator: torch.Generator | None
    device: torch.device | str | None
    dtype: torch.dtype | None


class EmbeddingBase(nn.Module):
    """What both layers share. Outside a Trainer's step, they give gradients just as torch's own layers do."""

    weight: Tensor
    padding_idx: int | None
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool
    sparse: bool
    init: Init
    is_pretrained: Tensor  # by row; only where there are frozen epochs
    frozen_epochs: int = 0
    may_train: bool = False  # despite frozen epochs: a Trainer is holding the rows still, or has let them go
    _pretrained_options: ClassVar[tuple[str, ...]]  # those that torch's `from_pretrained` takes by position
    coverage: Coverage | None = None
    row_gradients: list[RowGradient] | None = None  # a list while a Trainer collects them

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor | ArrayLike | KeyedVectors,
        freeze: bool | int = True,
        *arguments: int | float | bool | str | None,
        encoder: CategoryEncoder | None = None,
        **options: Unpack[LayerOptions],
    ) -> Self:
        """Make a layer from a copy of these vectors, as wide as they are, and float32 unless `dtype` is given.

        Args:
            embeddings: An array or tensor, taken by row; or, with an `encoder`, a DataFrame, dict or `WordVectors`.
            freeze: True, False, or the number of epochs before a Trainer fine-tunes the given rows at a lower rate.
            *arguments: The layer's other arguments, in the order of torch's `from_pretrained`.
            encoder: Matches the vectors to its values by key. A value with no vector gets a random one.
            **options: The same, by name.

        Returns:
            The layer. With an `encoder`, its `coverage` says how many values had a vector.

        Raises:
            DataError: The vectors are not finite rows of one length, or no key matches.

        >>> from recsys_emb import CategoryEncoder
        >>> encoder = CategoryEncoder().fit(["pot", "tea"])
        >>> Embedding.from_pretrained({"tea": [1.0, 0.0]}, encoder=encoder).coverage
        1 of 2 (50.0%) have a pretrained vector. Missing: 'pot'
        """
        freeze = checks.freeze_setting(freeze)
        by_position = dict(zip(cls._pretrained_options, arguments, strict=False))
        if len(by_position) < len(arguments) or by_position.keys() & options.keys():
            raise TypeError(f"After freeze come {', '.join(cls._pretrained_options)}, and each can be given once.")
        options.update(cast(LayerOptions, by_position))
        if encoder is None:
            table, coverage = as_matrix(embeddings), None
            found = table.new_ones(len(table), dtype=torch.bool)
        else:
            aligned = PretrainedTable.align(cast(KeyedVectors, embeddings), encoder, options.get("generator"))
            table, found, coverage = aligned.weight, aligned.found, aligned.coverage
            options.setdefault("padding_idx", PADDING)
        layer = cls(*table.shape, _weight=table, **options).set_freeze(freeze, found)
        layer.coverage = coverage
        return layer

    def set_freeze(self, freeze: bool | int, is_pretrained: Tensor) -> Self:
        """Freeze the whole table (True), nothing (False), or the pretrained rows for a number of epochs."""
        self.weight.requires_grad_(freeze is not True)
        if not isinstance(freeze, bool):
            self.frozen_epochs = freeze
            self.register_buffer("is_pretrained", is_pretrained.to(self.weight.device), persistent=False)
        return self

    def reset_parameters(self) -> None:
        initialize_(self.weight.detach(), self.init, None)
        self._fill_padding_idx_with_zero()  # type: ignore[operator]

    def _guard_frozen_rows(self, vectors: Tensor) -> Tensor:
        """Refuse a backward pass that would move rows during their frozen epochs."""
        if self.frozen_epochs and not self.may_train and vectors.requires_grad and not is_exporting():
            vectors.register_hook(_refuse_gradient)
        return vectors

    def _look_up_for_export(self, rows: Tensor) -> Tensor:
        """An exported graph cannot change its weights, so `max_norm` shortens the vectors that it gives."""
        vectors = functional.embedding(rows, self.weight)
        if self.max_norm is None:
            return vectors
        norms = torch.linalg.vector_norm(vectors, self.norm_type, dim=-1, keepdim=True)
        return vectors * (self.max_norm / norms.clamp(min=self.max_norm))

    def _look_up(self, rows: Tensor) -> Tensor:
        if self.row_gradients is None:
            return functional.embedding(rows, self.weight, self.padding_idx, sparse=self.sparse)
        return _CollectedLookup.apply(self.weight, rows, self.row_gradients, self.padding_idx)

    def _compact_table(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """A small dense table of just these rows, and the indices into it.

        Torch's limits on sparse gradients do not bind on that table, so every combination of options works.
        """
        flat = indices.reshape(-1).long()
        # Outside a Trainer there is nothing but torch, so that a model can be compiled.
        rows, positions = flat.unique(return_inverse=True) if self.row_gradients is None else unique_with_inverse(flat)
        vectors = self._look_up(rows)
        if self.scale_grad_by_freq and vectors.requires_grad:
            counts = torch.zeros_like(rows).index_add_(0, positions, torch.ones_like(positions)).clamp_(min=1)[:, None]
            vectors.register_hook(lambda gradient: gradient / counts)
        return vectors, positions.view(indices.shape)

    def _renorm(self, indices: Tensor) -> None:
        """Shorten the rows that are about to be looked up to `max_norm`, in place."""
        if self.max_norm is not None:
            # Through `.data`: torch's own way breaks the backward pass of any earlier use of the whole table.
            table = self.weight.data
            rows = indices.reshape(-1).long()
            table.index_copy_(0, rows, table.index_select(0, rows).renorm(self.norm_type, 0, self.max_norm))


class Embedding(EmbeddingBase, nn.Embedding):
    """One vector for each index. It is torch's layer, but sparse by default, and all its options go together.

    Args:
        num_embeddings, embedding_dim: The table's number of rows, and its width.
        padding_idx: A row that is zeros and is never trained.
        max_norm, norm_type: A row that is looked up is first shortened to this norm, in place.
        scale_grad_by_freq: Whether to divide a row's gradient by the number of times that it is in the batch.
        sparse: Whether gradients are by row, for the Trainer or a sparse optimiser.
        device, dtype: Of the table.
        init: `small` (a standard deviation of 0.01), `unit`, `normal`, `uniform`, `xavier`, `zeros`, or a function.
        generator: What the first values are drawn from.

    Attributes:
        weight: The table.
        coverage: After `from_pretrained` with an encoder, how many of its values had a vector.

    >>> Embedding(5, 3, padding_idx=0).weight[0].tolist()
    [0.0, 0.0, 0.0]
    """

    _pretrained_options = ("padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        init: Init = "small",
        generator: torch.Generator | None = None,
    ) -> None:
        shape = num_embeddings, embedding_dim
        weight = initial_weight(shape, padding_idx, init, generator, _weight, device, dtype)
        options = _check_options(max_norm, norm_type, scale_grad_by_freq, sparse)
        nn.Embedding.__init__(self, *shape, padding_idx, _weight=weight, _freeze=_freeze, **options)
        self.init = init

    def forward(self, input: Tensor) -> Tensor:
        """Look rows up.

        Args:
            input: Indices, as int64 or int32, in any shape.

        Returns:
            A vector in place of each index.

        Raises:
            DataError: `input` is not a tensor of such integers.

        >>> import torch
        >>> Embedding(5, 3)(torch.tensor([[4, 0]])).shape
        torch.Size([1, 2, 3])
        """
        _check_indices(input)
        if is_exporting():
            return self._look_up_for_export(input)
        self._renorm(input)
        if not self.scale_grad_by_freq:
            return self._guard_frozen_rows(self._look_up(input))
        vectors, positions = self._compact_table(input)
        return self._guard_frozen_rows(functional.embedding(positions, vectors))


class EmbeddingBag(EmbeddingBase, nn.EmbeddingBag):
    """One vector for each bag of indices. Unlike torch's layer, it can give a weighted mean.

    Args:
        num_embeddings, embedding_dim, padding_idx: As for `Embedding`. Padding is left out of a bag.
        mode: How a bag's vectors are pooled: `mean`, `sum` or `max`.
        include_last_offset: Whether the last offset closes the last bag.
        max_norm, norm_type, scale_grad_by_freq, sparse, device, dtype, init, generator: As for `Embedding`.

    Attributes:
        weight, coverage: As for `Embedding`.

    >>> import torch
    >>> EmbeddingBag(5, 3)(torch.tensor([2, 3, 4]), offsets=torch.tensor([0, 2])).shape
    torch.Size([2, 3])
    """

    _pretrained_options = (
        "max_norm",
        "norm_type",
        "scale_grad_by_freq",
        "mode",
        "sparse",
        "include_last_offset",
        "padding_idx",
    )

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        init: Init = "small",
        generator: torch.Generator | None = None,
    ) -> None:
        if isinstance(max_norm, int) and max_norm <= 0:
            raise SettingError(f"max_norm, the third argument, must be above zero. Was padding_idx={max_norm} meant?")
        nn.EmbeddingBag.__init__(
            self,
            num_embeddings,
            embedding_dim,
            mode=checks.one_of("mode", mode, ("sum", "mean", "max")),
            include_last_offset=checks.flag("include_last_offset", include_last_offset),
            padding_idx=padding_idx,
            _weight=initial_weight(
                (num_embeddings, embedding_dim), padding_idx, init, generator, _weight, device, dtype
            ),
            **_check_options(max_norm, norm_type, scale_grad_by_freq, sparse),
        )
        self.init = init

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        """Pool each bag's rows.

        Args:
            input: A 2-D padded batch of indices, or 1-D indices with `offsets`.
            offsets: Where each bag starts.
            per_sample_weights: A weight for each index, under `mean` or `sum`.

        Returns:
            (bags, embedding_dim), with zeros for an empty bag.

        Raises:
            DataError: The indices are not integers, or the shapes do not match.
            SettingError: There are weights under `max`.

        >>> import torch
        >>> layer = EmbeddingBag.from_pretrained([[1.0], [5.0]])
        >>> layer(torch.tensor([[0, 1]]), per_sample_weights=torch.tensor([[3.0, 1.0]]))
        tensor([[2.]])
        """
        if self.mode == "max" and per_sample_weights is not None:
            raise SettingError("Weights cannot be used with mode='max'. Use 'sum' or 'mean'.")
        indices, starts, weights = self._flatten_bags(_check_indices(input), offsets, per_sample_weights)
        if is_exporting():
            pooled = self._pool_for_export(indices, starts, weights)
        else:
            self._renorm(indices)
            pooled = self._guard_frozen_rows(self._pool(indices, starts, weights))
        # Torch's modes disagree on the indices past a last offset, so they are pooled as one more bag.
        return pooled[:-1] if self.include_last_offset and offsets is not None else pooled

    def _pool(self, indices: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
        if self.mode == "max":
            return self._pool_max(indices, starts)
        weights = self.weight.new_ones(len(indices)) if weights is None else weights.to(self.weight.dtype)
        if self.padding_idx is not None:
            weights = weights.masked_fill(indices == self.padding_idx, 0)
        sums = self._pool_sum(indices, starts, weights)
        if self.mode == "sum":
            return sums
        totals = _sum_bags(torch.zeros_like(indices), weights.new_ones(1, 1), starts, per_sample_weights=weights)
        return safe_divide(sums, totals)

    def _pool_for_export(self, indices: Tensor, starts: Tensor, weights: Tensor | None) -> Tensor:
        vectors = self._look_up_for_export(indices)
        weights = torch.ones_like(indices, dtype=vectors.dtype) if weights is None else weights.to(vectors.dtype)
        if self.padding_idx is not None:
            weights = weights.masked_fill(indices == self.padding_idx, 0)
        return scatter_pool(vectors, starts, weights, self.mode)

    def _flatten_bags(
        self, input: Tensor, offsets: Tensor | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Either form of bags as flat indices, the start of each bag, and flat weights."""
        if weights is not None and weights.shape != input.shape:
            raise DataError(f"The weights have the shape {tuple(weights.shape)}, the indices {tuple(input.shape)}.")
        if input.ndim != (2 if offsets is None else 1):
            raise DataError("Bags are a 2-D padded batch with no offsets, or 1-D indices with offsets.")
        if offsets is None:
            offsets = torch.arange(input.shape[0], device=input.device) * input.shape[1]
        return input.flatten().long(), offsets.long(), None if weights is None else weights.flatten()

    def _pool_sum(self, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
        if self.row_gradients is None and not self.scale_grad_by_freq:
            return _sum_bags(
                indices,
                self.weight,
                starts,
                per_sample_weights=weights,
                sparse=self.sparse,
                padding_idx=self.padding_idx,
            )
        vectors, positions = self._compact_table(indices)
        if self.row_gradients is None or weights.requires_grad:
            return _sum_bags(positions, vectors, starts, per_sample_weights=weights)
        return bag_sums(vectors, Bags(functional.pad(starts, (0, 1), value=len(indices)), positions, weights))

    def _pool_max(self, indices: Tensor, starts: Tensor) -> Tensor:
        vectors, positions = self._compact_table(indices)
        if self.padding_idx is not None:  # padding points to an extra last row, which torch then leaves out
            positions = positions.masked_fill(indices == self.padding_idx, len(vectors))
        return functional.embedding_bag(
            positions, functional.pad(vectors, (0, 0, 0, 1)), starts, mode="max", padding_idx=-1
        )


class _CollectedLookup(torch.autograd.Function):
    """A lookup whose backward pass appends to a list, and leaves the table's `.grad` alone."""

    @staticmethod
    def forward(context: Any, weight: Tensor, rows: Tensor, sink: list[RowGradient], padding: int | None) -> Tensor:
        context.rows = rows.reshape(-1).long()
        context.sink, context.padding = sink, padding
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


def _refuse_gradient(_: Tensor) -> None:
    raise SettingError(FREEZE_NEEDS_FIT)


def _check_options(max_norm: float | None, norm_type: float, scale_grad_by_freq: bool, sparse: bool) -> dict[str, Any]:
    return {
        "max_norm": None if max_norm is None else checks.positive_number("max_norm", max_norm),
        "norm_type": norm_type if norm_type == torch.inf else checks.positive_number("norm_type", norm_type),
        "scale_grad_by_freq": checks.flag("scale_grad_by_freq", scale_grad_by_freq),
        "sparse": checks.flag("sparse", sparse),
    }


def _check_indices(input: Tensor) -> Tensor:
    if not isinstance(input, Tensor) or input.dtype not in (torch.int64, torch.int32):
        kind = input.dtype if isinstance(input, Tensor) else type(input).__name__
        raise DataError(f"Indices must be a tensor of int64 or int32, not {kind}. Use torch.as_tensor(...).long().")
    return input
