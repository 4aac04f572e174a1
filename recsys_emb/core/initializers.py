"""How an embedding table starts: its width and its first values."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.ops import jit
from recsys_emb.errors import SettingError

Init = str | Callable[[Tensor], object]
_INITIALIZERS: dict[str, Callable[[Tensor, torch.Generator | None], Tensor]] = {
    "small": lambda weight, generator: weight.normal_(std=0.01, generator=generator),
    "unit": lambda weight, generator: weight.normal_(std=weight.shape[1] ** -0.5, generator=generator),
    "normal": lambda weight, generator: weight.normal_(generator=generator),
    "uniform": lambda weight, generator: weight.uniform_(-0.5, 0.5, generator=generator).div_(weight.shape[1]),
    "xavier": lambda weight, generator: nn.init.xavier_uniform_(weight, generator=generator),
    "zeros": lambda weight, generator: weight.zero_(),
}
# The largest vocabulary for each width.
_WORD_WIDTHS = ((5_000, 50), (10_000, 64), (30_000, 100), (60_000, 128), (100_000, 200), (500_000, 300))


def suggest_dim(n_categories: int, *, words: bool = False) -> int:
    """Suggest an embedding width to start from, which validation may overrule.

    Args:
        n_categories: The number of distinct values.
        words: Whether they are words, which mean more than a code does.

    Returns:
        For categories, the fourth root of their number, rounded up, and at least 2. For words, 50 to 512.

    >>> suggest_dim(47), suggest_dim(10_000), suggest_dim(20_000, words=True)
    (3, 10, 100)
    """
    count = checks.whole_number("n_categories", n_categories)
    if checks.flag("words", words):
        return next((width for limit, width in _WORD_WIDTHS if count <= limit), 512)
    root = round(count**0.25)
    return max(2, root + 1 if root**4 < count else root)


def initialize_(weight: Tensor, init: Init, generator: torch.Generator | None) -> None:
    if callable(init):
        init(weight)
    else:
        _INITIALIZERS[checks.one_of("init", init, _INITIALIZERS)](weight, generator)


def initial_weight(
    shape: tuple[int, int],
    padding: int | None,
    init: Init,
    generator: torch.Generator | None,
    weight: Tensor | None,
    device: torch.device | str | None,
    dtype: torch.dtype | None,
) -> Tensor:
    """A new table, or the `weight` that was given, with zeros in its padding row."""
    rows, dim = checks.whole_number("num_embeddings", shape[0]), checks.whole_number("embedding_dim", shape[1])
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise SettingError(f"dtype must be one of torch's floating-point types, such as torch.float64, not {dtype!r}.")
    if weight is None:
        weight = jit.aligned(torch.empty((rows, dim), dtype=dtype, device=generator.device if generator else device))
        initialize_(weight, init, generator)
    weight = weight.to(device=device, dtype=dtype)
    if padding is not None:
        weight.detach()[checks.whole_number("padding_idx", padding, least=-rows, most=rows - 1)] = 0
    return weight
