"""Which items come soon after which."""

import torch
from torch.nn.functional import pad

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.sparse import largest_totals
from recsys_emb.recommend.parts.sparse import row_length

FADED = 0.125  # what an item would count for, one step past the window
CELLS_AT_ONCE = 2**19
LONGEST_ROW = 400


def transitions(
    steps: Bags, item_count: int, window: int, reverse: float, powers: tuple[float, float] = (0, 0)
) -> Bags:
    """For each item, the others within `window` steps after it, and at `reverse` times the weight those before it.

    `steps` has each user's events in order. Counts are divided by `powers` of the two items' popularity.
    """
    places = torch.arange(len(steps.indices), device=steps.indices.device)
    distances = torch.arange(-window, window + 1, device=places.device)
    pulls = FADED ** ((distances.abs() - 1) / window) * torch.where(distances < 0, reverse, 1)
    totals = steps.indices.bincount(steps.weights, item_count).float() + 1
    sources, targets = (steps.weights * totals[steps.indices] ** -power for power in powers)
    # For each event, a view of those on both sides of it. It has a spare place, since no view can be empty.
    around = [
        pad(each, (window, window + 1)).unfold(0, len(distances), 1) for each in (steps.indices, steps.owners, targets)
    ]
    by_item = Bags.from_pairs(steps.indices, places, item_count, sources)
    longest = row_length(LONGEST_ROW, item_count)

    def rows(events: Bags) -> Bags:
        others, users, weights = (each.index_select(0, events.indices) for each in around)
        counted = (users == users[:, window, None]) & (others != others[:, window, None])
        weights.mul_(pulls).mul_(events.weights[:, None]).mul_(counted)
        cells = Bags(events.offsets * len(distances), others.flatten(), weights.flatten())
        return largest_totals(cells, item_count, longest)

    return Bags.concat([rows(by_item.span(*run)) for run in by_item.runs(CELLS_AT_ONCE // len(distances))])
