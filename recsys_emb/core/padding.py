"""Ragged sequences as one batch with a mask, and pooling that the padding cannot change."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.encoder import PADDING
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths, safe_divide
from recsys_emb.errors import DataError, SettingError

POOLINGS = ("mean", "sum", "max", "first", "last")


class Padded(NamedTuple):
    """A padded batch. Both tensors are (sequences, length), and the mask is True at real tokens."""

    indices: Tensor
    mask: Tensor


def pad(
    sequences: Iterable[ArrayLike | Tensor],
    max_length: int | None = None,
    *,
    padding_idx: int = PADDING,
    side: str = "right",
    keep: str = "first",
) -> Padded:
    """Pad sequences of indices to the length of the longest.

    Args:
        sequences: Lists, arrays or tensors of indices.
        max_length: The most tokens to keep of each.
        padding_idx: The index to pad with.
        side: Where the padding goes, `right` or `left`.
        keep: Whether a sequence that is too long keeps its `first` or `last` tokens.

    Returns:
        `indices` and `mask`, both (sequences, length). The mask is True at real tokens.

    Raises:
        DataError: A sequence is not made of whole numbers.

    >>> indices, mask = pad([[5, 6, 7], [8], []], max_length=2)
    >>> indices.tolist(), mask.sum(1).tolist()
    ([[5, 6], [8, 0], [0, 0]], [2, 1, 0])
    """
    checks.one_of("keep", keep, ("first", "last"))
    kept = slice(None)
    if max_length is not None:
        max_length = checks.whole_number("max_length", max_length)
        kept = slice(max_length) if keep == "first" else slice(-max_length, None)
    rows = [_as_indices(sequence, number)[kept] for number, sequence in enumerate(sequences)]
    flat = torch.cat(rows) if rows else torch.zeros(0, dtype=torch.int64)
    offsets = offsets_from_lengths(flat.new_tensor([len(row) for row in rows]))
    return pad_bags(Bags(offsets, flat, flat), padding_idx, checks.one_of("side", side, ("right", "left")))


def pad_bags(bags: Bags, padding_idx: int = PADDING, side: str = "right") -> Padded:
    """Bags as a padded batch. Its length is at least one, since torch's sequence layers refuse a length of zero."""
    longest = int(bags.lengths.max()) if len(bags) else 0
    positions = torch.arange(max(1, longest), device=bags.offsets.device)
    mask = (positions if side == "right" else positions.flip(0)) < bags.lengths[:, None]
    return Padded(bags.indices.new_full(mask.shape, padding_idx).masked_scatter(mask, bags.indices), mask)


def batch_by_length(lengths: Tensor, tokens: int) -> list[Tensor]:
    """Group rows of similar length, longest first, into batches that each pad to about this many `tokens`."""
    lengths, order = lengths.sort(descending=True, stable=True)
    batches, start = [], 0
    while start < len(order):
        batches.append(order[start : start + 1 + tokens // max(1, int(lengths[start]))])
        start += len(batches[-1])
    return batches


def masked_pool(vectors: Tensor, mask: Tensor, mode: str = "mean", weights: Tensor | None = None) -> Tensor:
    """Pool the real vectors of each sequence into one.

    Args:
        vectors: (sequences, length, width).
        mask: (sequences, length), True or 1 at real tokens.
        mode: `mean`, `sum`, `max`, `first` or `last`.
        weights: (sequences, length), for a weighted `mean` or `sum`.

    Returns:
        (sequences, width), with zeros for a sequence that has no real token.

    Raises:
        DataError: The mask does not match the vectors.
        SettingError: The mode is unknown, or takes no weights.

    >>> import torch
    >>> masked_pool(torch.tensor([[[2.0], [4.0], [9.0]]]), torch.tensor([[1, 1, 0]]))
    tensor([[3.]])
    """
    if checks.one_of("mode", mode, POOLINGS) not in ("mean", "sum") and weights is not None:
        raise SettingError(f"Weights cannot be used with mode={mode!r}. Use 'sum' or 'mean'.")
    mask = checked_mask(mask, vectors.shape[:-1])
    if mode == "max" and mask.shape[1]:
        return vectors.masked_fill(~mask[..., None], -torch.inf).amax(1).masked_fill(~mask.any(1, keepdim=True), 0)
    if mode in ("first", "last"):
        mask = mask & (mask.cumsum(1) == (1 if mode == "first" else mask.sum(1, keepdim=True)))
    factors = (mask if weights is None else weights.masked_fill(~mask, 0)).to(vectors.dtype)[..., None]
    sums = (vectors.masked_fill(~mask[..., None], 0) * factors).sum(1)  # even a NaN under the mask is ignored
    return safe_divide(sums, factors.sum(1)) if mode == "mean" else sums


def checked_mask(mask: Tensor, shape: torch.Size) -> Tensor:
    if mask.shape != shape or len(shape) != 2:
        raise DataError(
            f"Expected a batch of (sequences, length) and a mask to match, not {tuple(shape)} and {tuple(mask.shape)}."
        )
    return mask.bool()


def _as_indices(sequence: ArrayLike | Tensor, number: int) -> Tensor:
    try:
        row = sequence if isinstance(sequence, Tensor) else torch.from_numpy(np.array(sequence))
        if row.ndim == 1 and not (len(row) and row.is_floating_point()):
            return row.long()
    except (TypeError, ValueError, RuntimeError):
        pass
    raise DataError(f"Sequence {number} is not a list of whole numbers. Encode it first, with a CategoryEncoder.")
