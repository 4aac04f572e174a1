"""How a new table starts: its width, and its first values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from recsys_emb import checks

Init = str | Callable[[Tensor], Any]
_FILLS: dict[str, Callable[[Tensor, torch.Generator | None], Tensor]] = {
    "unit": lambda weight, generator: weight.normal_(std=weight.shape[1] ** -0.5, generator=generator),
    "normal": lambda weight, generator: weight.normal_(generator=generator),
    "uniform": lambda weight, generator: weight.uniform_(-0.5, 0.5, generator=generator).div_(weight.shape[1]),
    "xavier": lambda weight, generator: nn.init.xavier_uniform_(weight, generator=generator),
    "zeros": lambda weight, generator: weight.zero_(),
}
_WORD_WIDTHS = ((5_000, 50), (10_000, 64), (30_000, 100), (60_000, 128), (100_000, 200), (500_000, 300))


def suggest_dim(n_categories: int, *, words: bool = False) -> int:
    """A width to start from, which validation may overrule.

    For categories it is the fourth root of their number, rounded up. Words mean more than a code does, and get
    the customary 50 to 100 on little data, 100 to 300 on more and 512 on much, judged by the vocabulary's size.

    >>> suggest_dim(47), suggest_dim(10_000), suggest_dim(20_000, words=True)
    (3, 10, 100)
    """
    count = checks.whole_number("n_categories", n_categories)
    if checks.flag("words", words):
        return next((width for most, width in _WORD_WIDTHS if count <= most), 512)
    root = round(count**0.25)
    return max(2, root + (root**4 < count))


def fill_(weight: Tensor, init: Init, generator: torch.Generator | None) -> Tensor:
    """`init` is a name, or a function that fills a tensor in place."""
    if callable(init):
        init(weight)
        return weight
    return _FILLS[checks.one_of("init", init, _FILLS)](weight, generator)
