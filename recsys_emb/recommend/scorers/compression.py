"""Making fitted tables small: rounding their numbers, and dropping the weights of a sparse one that matter least.

Both are done as a model is fitted and not as it is saved, so that saving changes no answer.
"""

import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.pruning import pruned_product

SIGNIFICANT_BITS = 6  # so a number moves by under 1.6%, which is far less than the noise in a fitted weight
MIN_QUANTIZED = 2**16  # numbers. A smaller table is left as it is
MIN_ROW = 20  # weights, which even the rarest item keeps
SAMPLED_WEIGHTS = 2**18  # which are enough to find a threshold
_DROPPED_BITS = 24 - SIGNIFICANT_BITS


def quantize(table: Tensor) -> Tensor:
    """Round a large table. It stays float32, and a model file leaves out the bits that are now zero.

    >>> quantize(torch.full((MIN_QUANTIZED,), -0.3))[0].item()
    -0.296875
    """
    if table.numel() < MIN_QUANTIZED:
        return table
    bits = jit.aligned(table.new_empty(table.shape)).view(torch.int32)
    torch.add(table.contiguous().view(torch.int32), 1 << (_DROPPED_BITS - 1), out=bits)
    return bits.bitwise_and_(-1 << _DROPPED_BITS).view(torch.float32)


def prune_table(table: Bags, popularity: Tensor, density: float) -> Bags:
    """Keep about this share of an item-to-item table's weights.

    They are ranked by their size times the root of their row's `popularity`, since that row is read so much more often.
    """
    if density >= 1 or not len(table.indices):
        return table
    sizes, scales = table.weights.abs(), (popularity[: len(table)] + 1).sqrt()
    sample = torch.arange(0, len(sizes), len(sizes) // SAMPLED_WEIGHTS + 1, device=sizes.device)
    ranked = (sizes[sample] * scales[torch.searchsorted(table.offsets, sample, right=True) - 1]).sort().values
    threshold = ranked[min(int((1 - density) * len(ranked)), len(ranked) - 1)]
    rows = Bags.singles(torch.arange(len(table), device=sizes.device))
    strongest = pruned_product(rows, table, len(table), MIN_ROW)
    least = (threshold / scales).scatter_reduce_(0, strongest.owners, strongest.weights.abs(), "amin")
    return table.where(sizes >= table.by_entry(least))
