"""Ragged sequences as one batch with a mask, and pooling that the padding cannot change."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.encoder import PADDING
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths, safe_divide
from recsys_emb.errors import DataError, SettingError

POOLINGS = ("mean", "sum", "max", "first", "last")


class Padded(NamedTuple):
    """Both are (sequences, places). The mask is True at real tokens, as an attention mask is."""

    indices: Tensor
    mask: Tensor


def pad(
    sequences: Iterable[Any],
    max_length: int | None = None,
    *,
    padding_idx: int = PADDING,
    side: str = "right",
    keep: str = "first",
) -> Padded:
    """Lists, arrays or tensors of indices, padded on one `side` to the length of the longest.

    Of one that is longer than `max_length`, the `first` or `last` tokens are kept.

    >>> indices, mask = pad([[5, 6, 7], [8], []], max_length=2)
    >>> indices.tolist(), mask.sum(1).tolist()
    ([[5, 6], [8, 0], [0, 0]], [2, 1, 0])
    """
    most = None if max_length is None else checks.whole_number("max_length", max_length)
    kept = slice(most) if checks.one_of("keep", keep, ("first", "last")) == "first" else slice(most and -most, None)
    rows = [_row(sequence, place)[kept] for place, sequence in enumerate(sequences)]
    flat = torch.cat(rows) if rows else torch.zeros(0, dtype=torch.int64)
    offsets = offsets_from_lengths(flat.new_tensor([len(row) for row in rows]))
    return pad_bags(Bags(offsets, flat, flat), padding_idx, checks.one_of("side", side, ("right", "left")))


def pad_bags(bags: Bags, padding_idx: int = PADDING, side: str = "right") -> Padded:
    """There is always one place, since torch's sequence layers refuse a length of zero."""
    places = torch.arange(max(1, int(bags.lengths.max())) if len(bags) else 1, device=bags.offsets.device)
    mask = (places if side == "right" else places.flip(0)) < bags.lengths[:, None]
    return Padded(bags.indices.new_full(mask.shape, padding_idx).masked_scatter(mask, bags.indices), mask)


def by_length(lengths: Tensor, places: int) -> list[Tensor]:
    """Rows in batches of about one length, each of which pads to about so many `places`. The longest come first."""
    lengths, order = lengths.sort(descending=True, stable=True)
    batches, start = [], 0
    while start < len(order):
        batches.append(order[start : start + 1 + places // max(1, int(lengths[start]))])
        start += len(batches[-1])
    return batches


def masked_pool(vectors: Tensor, mask: Tensor, mode: str = "mean", weights: Tensor | None = None) -> Tensor:
    """The `mean`, `sum`, `max`, `first` or `last` of each sequence's real vectors; zeros where it has none.

    `vectors` is (sequences, places, width). `mask` and `weights` are (sequences, places).

    >>> masked_pool(torch.tensor([[[2.0], [4.0], [9.0]]]), torch.tensor([[1, 1, 0]])).tolist()
    [[3.0]]
    """
    if checks.one_of("mode", mode, POOLINGS) not in ("mean", "sum") and weights is not None:
        raise SettingError(f"Weights cannot be used with mode={mode!r}. Use 'sum' or 'mean'.")
    mask = checked_mask(mask, vectors.shape[:-1])
    if mode == "max" and mask.shape[1]:
        return vectors.masked_fill(~mask[..., None], -torch.inf).amax(1).masked_fill(~mask.any(1, keepdim=True), 0)
    if mode in ("first", "last"):
        mask = mask & (mask.cumsum(1) == (1 if mode == "first" else mask.sum(1, keepdim=True)))
    shares = (mask if weights is None else weights.masked_fill(~mask, 0)).to(vectors.dtype)[..., None]
    sums = (vectors.masked_fill(~mask[..., None], 0) * shares).sum(1)  # even a NaN under the mask is ignored
    return safe_divide(sums, shares.sum(1)) if mode == "mean" else sums


def checked_mask(mask: Tensor, shape: torch.Size) -> Tensor:
    if mask.shape != shape or len(shape) != 2:
        raise DataError(
            f"Expected a batch of (sequences, places) and a mask to match, not {tuple(shape)} and {tuple(mask.shape)}."
        )
    return mask.bool()


def _row(sequence: Any, place: int) -> Tensor:
    try:
        row = sequence if isinstance(sequence, Tensor) else torch.from_numpy(np.array(sequence))
        if row.ndim == 1 and not (len(row) and row.is_floating_point()):
            return row.long()
    except (TypeError, ValueError, RuntimeError):
        pass
    raise DataError(f"Sequence {place} is not a list of whole numbers. Encode it first, with a CategoryEncoder.")
