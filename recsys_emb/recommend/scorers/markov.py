"""What people take next, by counting."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.sparse import largest_totals
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers.base import ItemToItemScorer, Scorer, SearchSpace, Settings, row_length
from recsys_emb.recommend.scorers.context import FitContext

FADED = 0.125  # what an item would count for, one step past the window
CELLS_AT_ONCE = 2**19
LONGEST_ROW = 400
POWERS = 0.5, 0.12  # of the popularity of the earlier and the later item; emphasis tunes them from there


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


class MarkovChain(ItemToItemScorer):
    """The nth latest item of a history votes for its `transitions`, divided by n to the `recency_power`."""

    name = "follows"
    peaked = True
    ignores = frozenset({"fade_visits"})  # it fades by place, which also tells apart the rows of one time

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"recency_power": 1.0, "window": 8, "reverse": 0.4}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        if start is not None and start.changes(settings) == {"recency_power"}:
            return start.tensors
        table = transitions(histories.in_order(), context.item_count, settings["window"], settings["reverse"], POWERS)
        return {**vars(table), "indices": table.indices.int()}

    def queries(self, histories: Histories) -> Bags:
        return replace(
            histories, weights=histories.weights * (histories.distance_from_end + 1) ** -self.settings["recency_power"]
        )

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"recency_power": (0.3, 0.6, 1.0, 1.5, 2.5, 4.0), "window": (20, 8, 3, 1), "reverse": (1.0, 0.4, 0.0)}

    def work(self, histories: Histories, change: Settings) -> float:
        if set(change) == {"recency_power"}:
            return super().work(histories, change)
        return 4000 * {**self.settings, **change}["window"] * float(histories.counts.sum())
