"""Batches of texts of about one length, so that little work goes on padding."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from recsys_emb.core.devices import move
from recsys_emb.core.padding import by_length

Texts = Mapping[str, Any]  # by field, the `Bags` or `Sequences` that it gave, or a batch of them
BATCH_TOKENS = 4096


def take(texts: Texts, rows: Tensor) -> Texts:
    return {name: field.take(rows) for name, field in texts.items()}


def batch(texts: Texts, rows: Tensor) -> Texts:
    """As a network takes them."""
    return {name: field.padded() if name == "tokens" else field for name, field in take(texts, rows).items()}


def shuffled(texts: Texts, rows: Tensor, size: int) -> list[Tensor]:
    """These rows in batches, drawn with torch's global generator."""
    groups = rows[(_lengths(texts)[rows] * (1 + 0.3 * torch.rand(len(rows)))).argsort()].split(size)
    return [groups[place] for place in torch.randperm(len(groups)).tolist()]


def in_batches(function: Callable[[Texts], Tensor], texts: Texts, device: torch.device) -> Tensor:
    """The function's row for each text, on the CPU."""
    batches = by_length(_lengths(texts) + 4, BATCH_TOKENS) or [torch.arange(0)]
    texts = move(texts, device)
    with torch.no_grad():
        results = [function(batch(texts, rows.to(device))) for rows in batches]
    return torch.cat(results).cpu()[torch.cat(batches).argsort()]


def _lengths(texts: Texts) -> Tensor:
    """N-grams are not padded, so there every text counts alike."""
    return texts["tokens"].lengths + 1 if "tokens" in texts else torch.ones_like(texts["words"].lengths)
