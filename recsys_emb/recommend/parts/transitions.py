"""Which items come soon after which."""

from dataclasses import replace

import torch

from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.parts.sparse import strongest

FADED = 0.125  # what an item would count for, one step past the window
CELLS_AT_ONCE = 2**21
LONGEST_ROW, SHORTEST_ROW, LARGEST_TABLE = 400, 50, 2**24


def transitions(
    steps: Bags, item_count: int, window: int, reverse: float, powers: tuple[float, float] = (0, 0)
) -> Bags:
    """For each item, the others within `window` steps after it, and at `reverse` times the weight those before it.

    `steps` has each user's events in order. Counts are divided by `powers` of the two items' popularity.
    """
    places, owners = torch.arange(len(steps.indices), device=steps.indices.device), steps.owners
    onward = torch.arange(1, window + 1, device=places.device)
    pulls = FADED ** ((onward - 1) / window)
    distances, pulls = torch.cat([onward, -onward]), torch.cat([pulls, reverse * pulls])
    totals = steps.indices.bincount(steps.weights, item_count).float() + 1
    sources, targets = (steps.weights * totals[steps.indices] ** -power for power in powers)
    by_item = Bags.from_pairs(steps.indices, places, item_count, sources)
    itself = Bags.singles(torch.arange(item_count, device=places.device))

    def rows(events: Bags) -> Bags:
        here, users = events.indices[:, None], owners[events.indices, None]
        there = (here + distances).clamp_(steps.offsets[users], steps.offsets[users + 1] - 1)
        others = steps.indices[there]
        counted = (there - here == distances) & (others != steps.indices[here])
        weights = torch.outer(events.weights, pulls).mul_(targets[there]).mul_(counted)
        cells = Bags(events.offsets * len(distances), others.flatten(), weights.flatten())
        found = strongest(cells, itself, item_count, min(LONGEST_ROW, max(SHORTEST_ROW, LARGEST_TABLE // item_count)))
        return replace(found, indices=found.indices.int())

    return Bags.stacked([rows(by_item.span(*run)) for run in by_item.runs(CELLS_AT_ONCE // len(distances))])
