"""Batches of texts of about one length, so that little work goes on padding."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from recsys_emb.core.devices import move

Texts = Mapping[str, Any]  # by field, the `Bags` or `Sequences` that it gave
BATCH_TOKENS = 4096


def take(texts: Texts, rows: Tensor) -> Texts:
    return {name: field.take(rows) for name, field in texts.items()}


def shuffled(texts: Texts, rows: Tensor, size: int) -> list[Tensor]:
    """These rows in batches, drawn with torch's global generator."""
    groups = rows[(_lengths(texts)[rows] * (1 + 0.3 * torch.rand(len(rows)))).argsort()].split(size)
    return [groups[place] for place in torch.randperm(len(groups)).tolist()]


def in_batches(function: Callable[[Texts], Tensor], texts: Texts, device: torch.device) -> Tensor:
    """The function's row for each text, on the CPU."""
    lengths, order = _lengths(texts).sort(descending=True)
    results: list[Tensor] = []
    start = 0
    with torch.no_grad():
        while start < len(order) or not results:
            rows = order[start : start + 1 + BATCH_TOKENS // int(lengths[start : start + 1].sum() + 4)]
            results.append(function(move(take(texts, rows), device)).cpu())
            start += len(rows)
    return torch.cat(results)[order.argsort()]


def _lengths(texts: Texts) -> Tensor:
    """N-grams are not padded, so there every text counts alike."""
    return texts["tokens"].lengths + 1 if "tokens" in texts else torch.ones_like(texts["words"].lengths)
