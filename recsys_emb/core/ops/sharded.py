"""Sparse matrices that are spread over processes: adding up their partial counts, and collecting their rows."""

from typing import TypeVar

import torch
from torch import Tensor

from recsys_emb.core.distributed import ProcessGroup
from recsys_emb.core.ops.bags import Bags, offsets_from_lengths
from recsys_emb.core.ops.pruning import pruned_product

B = TypeVar("B", bound=Bags)


def pruned_sum(partial: Bags, width: int, k: int | Tensor, group: ProcessGroup) -> Bags:
    """This rank's `own_rows` of the sum of every rank's matrix, each cut to its k largest cells.

    Each rank has cut its own rows already. So a cell that is weak for some of them comes out a little too small.
    """
    if group.size == 1:
        return partial
    row_counts, device = group.split_evenly(len(partial)), partial.offsets.device
    cell_counts = partial.offsets[offsets_from_lengths(torch.tensor(row_counts)).to(device)].diff().tolist()
    received = Bags(
        offsets_from_lengths(group.all_to_all(partial.lengths, row_counts)),
        group.all_to_all(partial.indices.int(), cell_counts),
        group.all_to_all(partial.weights, cell_counts),
    )
    # Each of this rank's rows has come once from every rank.
    terms = torch.arange(len(received), device=device).view(group.size, row_counts[group.rank]).T
    return pruned_product(Bags.from_matrix(terms), received, width, k)


def gather_rows(bags: B, rows: Tensor, count: int, group: ProcessGroup) -> B:
    """On the first rank, `count` bags, of which each rank has those numbered `rows`. The others get empty ones.

    It goes a column at a time, so that the first rank holds little more than the result.
    """
    if group.size == 1:
        return bags
    rows, lengths = group.gather(rows), group.gather(bags.lengths)
    offsets = offsets_from_lengths(lengths.new_zeros(count).index_copy_(0, rows, lengths))
    shifts = offsets[rows] - offsets_from_lengths(lengths)[:-1]
    places = shifts.repeat_interleave(lengths)
    places += torch.arange(len(places), device=places.device)
    fields = {"offsets": offsets}
    for name, values in vars(bags).items():
        if isinstance(values, Tensor) and name != "offsets":
            fields[name] = values.new_empty(len(places)).index_copy_(0, places, group.gather(values))
    return type(bags)(**fields)
