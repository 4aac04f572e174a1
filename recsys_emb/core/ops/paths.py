"""The terms of a score that goes from a history's items to a target by way of a user or feature that they share."""

from dataclasses import replace

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.sparse import csr, run_with_scratch


def path_sums(histories: Bags, targets: Tensor, links: Bags, gates: Bags, width: int) -> Tensor:
    """By (history entry, target): Σ gate[v] x links[the entry's item, v] x links[target, v], times the entry's weight.

    `links` has a row of `width` for each item. `gates` has a bag for each history, of the columns v that count for it.

    >>> import torch
    >>> links = Bags(torch.tensor([0, 2, 4]), torch.tensor([0, 1, 0, 1]), torch.tensor([1.0, 2.0, 3.0, 4.0]))
    >>> first, second = Bags.singles(torch.tensor([0])), Bags.singles(torch.tensor([1]))
    >>> path_sums(first, torch.tensor([[1]]), links, gates=second, width=2).tolist()
    [[8.0]]
    """
    sums = histories.weights.new_zeros(len(histories.indices), targets.shape[1])
    if jit.use_kernel(sums):
        inputs = histories.offsets, histories.indices, targets.contiguous(), *csr(links.narrowed()), *csr(gates)
        run_with_scratch(_path_kernel, len(histories), width, *inputs, sums)
    elif len(gates.indices):
        entries = links.take(histories.indices)
        entry_gates = gates.find(replace(entries, offsets=entries.offsets[histories.offsets]))
        for column, target in enumerate(targets.T):
            rows = links.take(target)
            # The first place takes the links that have no gate, and is then multiplied by zero.
            through = sums.new_zeros(1 + len(gates.indices)).index_add_(0, 1 + gates.find(rows), rows.weights)
            terms = entries.weights * (through * pad(gates.weights, (1, 0)))[1 + entry_gates]
            sums[:, column] = sums.new_zeros(len(sums)).index_add_(0, entries.owners, terms)
    return sums * histories.weights[:, None]


@jit.kernel
def _path_kernel(
    start: int,
    stop: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    link_offsets: np.ndarray,
    link_indices: np.ndarray,
    link_weights: np.ndarray,
    gate_offsets: np.ndarray,
    gate_indices: np.ndarray,
    gate_weights: np.ndarray,
    sums: np.ndarray,
    gates: np.ndarray,
    places: np.ndarray,
) -> None:
    k = targets.shape[1]
    for bag in range(start, stop):
        first, last = gate_offsets[bag], gate_offsets[bag + 1]
        through = np.zeros((last - first, k), np.float32)
        for gate in range(first, last):
            gates[gate_indices[gate]], places[gate_indices[gate]] = gate_weights[gate], gate - first
        for j in range(k):
            for cell in range(link_offsets[targets[bag, j]], link_offsets[targets[bag, j] + 1]):
                column = np.uint64(link_indices[cell])
                if gates[column] != 0:
                    through[places[column], j] += gates[column] * link_weights[cell]
        for entry in range(offsets[bag], offsets[bag + 1]):
            for cell in range(link_offsets[indices[entry]], link_offsets[indices[entry] + 1]):
                column = np.uint64(link_indices[cell])
                if gates[column] != 0:
                    place, weight = np.uint64(places[column]), link_weights[cell]
                    for j in range(k):
                        sums[entry, j] += weight * through[place, j]
        for gate in range(first, last):
            gates[gate_indices[gate]] = 0
