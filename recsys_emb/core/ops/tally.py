"""Adding up the repeated indices of each bag, at a cost that follows the entries and not the width."""

import numpy as np
import torch

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags


def tallied(bags: Bags, width: int, k: int) -> Bags:
    """Each bag's k indices of largest total weight, and any that tie with the last, in no set order.

    Weights must not be negative. An index whose total is zero is left out.
    """
    if not jit.fused(bags.weights):
        return _by_sorting(bags, width, k)
    indices, totals = torch.from_numpy(np.empty(len(bags.indices), np.int64)), jit.empty(len(bags.indices))
    ends = bags.offsets[1:].clone()
    jit.run(_tally, len(bags), 256, bags.offsets, bags.indices, bags.weights, width, k, indices, totals, ends)
    # Each bag's result lies at the front of its old place, and a gap follows it.
    edges = torch.stack([bags.offsets[:-1], ends], 1).flatten()
    return Bags(edges, indices, totals).take(2 * torch.arange(len(bags)))


def _by_sorting(bags: Bags, width: int, k: int) -> Bags:
    pairs, places = (bags.owners * width + bags.indices).unique(return_inverse=True)
    totals, order = bags.weights.new_zeros(len(pairs)).index_add_(0, places, bags.weights).sort(descending=True)
    ranked = Bags.from_pairs(pairs[order] // width, pairs[order] % width, len(bags), totals)
    bars = ranked.weights[(ranked.offsets[:-1] + ranked.lengths.clamp(max=k) - 1)[ranked.owners]]
    return ranked.where((ranked.weights >= bars) & (ranked.weights > 0))


@jit.kernel
def _tally(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    width: int,
    k: int,
    found: np.ndarray,
    totals: np.ndarray,
    ends: np.ndarray,
) -> None:
    sums = np.zeros(width, np.float32)
    for bag in range(start, stop):
        first = last = offsets[bag]
        for entry in range(first, offsets[bag + 1]):
            found[last] = indices[entry]
            last += (sums[indices[entry]] == 0) & (weights[entry] > 0)
            sums[indices[entry]] += weights[entry]
        for place in range(first, last):
            totals[place], sums[found[place]] = sums[found[place]], 0
        bar = np.partition(totals[first:last], last - first - k)[last - first - k] if last - first > k else 0
        ends[bag] = first
        for place in range(first, last):
            found[ends[bag]], totals[ends[bag]] = found[place], totals[place]
            ends[bag] += totals[place] >= bar
