"""A Markov chain over items, counted within a window: the sequential rules of Ludewig and Jannach (2018)."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb import checks
from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.pruning import pruned_product
from recsys_emb.core.ops.sharded import gather_rows, pruned_sum
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.compression import prune_table
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.tables import ItemToItemScorer, affordable_row_length
from recsys_emb.validation.baskets import ORDERS, VISITS

POPULARITY_POWERS = 0.5, 0.12  # of the earlier and the later item; `Reweighting` goes on from there
WINDOW_DECAY = 0.125  # what an item would count for, one step past the window
MAX_ROW_LENGTH = 400
CHUNK_CELLS = 2**19


class MarkovChain(ItemToItemScorer):
    """The nth latest item of a history votes for its `transitions`, divided by n to the `recency_power`."""

    name = "follows"
    description = "items that people take soon after the user's latest"
    setting_checks: ClassVar = {
        "recency_power": checks.finite_number,
        "window": size_setting,
        "reverse": checks.non_negative_number,
        "density": checks.from_0_to_1,
    }
    quantized = ("weights",)
    needs_order = True
    takes_dislikes = True
    is_shardable = True
    ignored_reweighting = frozenset({"fade_visits"})  # it fades by position, which also tells apart rows of one time

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return context.split == VISITS or (histories.is_timed and context.split != ORDERS)

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"recency_power": 1.0, "window": 8, "reverse": 0.4, "density": 1.0}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        if start is not None and start.changed_settings(settings) == {"recency_power"}:
            return start.tensors
        count, group = context.item_count, context.group
        table = transitions(
            histories.in_order(), count, settings["window"], settings["reverse"], POPULARITY_POWERS, group
        )
        items = torch.arange(count, device=context.device)[group.own_rows(count)]
        table = gather_rows(table.narrowed(), items, count, group)
        return vars(prune_table(table, group.all_reduce_(histories.popularity(count)), settings.get("density", 1)))

    def queries(self, histories: Histories) -> Bags:
        decay = (histories.distance_from_end + 1) ** -self.settings["recency_power"]
        return replace(histories, weights=histories.weights * decay)

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"recency_power": (0.3, 0.6, 1.0, 1.5, 2.5, 4.0), "window": (20, 8, 3, 1), "reverse": (1.0, 0.4, 0.0)}

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        if set(change) == {"recency_power"}:
            return super().refit_cost(histories, change)
        return 4000 * {**self.settings, **change}["window"] * float(histories.counts.sum())


def transitions(
    sequences: Bags,
    item_count: int,
    window: int,
    reverse: float,
    powers: tuple[float, float] = (0, 0),
    group: ProcessGroup = ONE_PROCESS,
) -> Bags:
    """For each item, the others within `window` steps after it, and at `reverse` times the weight those before it.

    `sequences` has each user's events in order. Counts are divided by `powers` of the two items' popularity.
    Each process of a `group` has some of the users, and gets its `own_rows` of the result.
    """
    length = affordable_row_length(MAX_ROW_LENGTH, item_count)
    popularity = group.all_reduce_(sequences.indices.bincount(sequences.weights, item_count).float()) + 1
    counts = Bags.concat(_count_transitions(sequences, popularity, window, reverse, powers, length))
    return pruned_sum(counts, item_count, length, group)


def _count_transitions(
    sequences: Bags, popularity: Tensor, window: int, reverse: float, powers: tuple[float, float], length: int
) -> list[Bags]:
    """The rows, cut to this `length`, in blocks."""
    items, item_count = sequences.indices, len(popularity)
    distances = torch.arange(-window, window + 1, device=items.device)
    decay = WINDOW_DECAY ** ((distances.abs() - 1) / window) * torch.where(distances < 0, reverse, 1)
    source_weights, target_weights = (sequences.weights * popularity[items] ** -power for power in powers)
    # For each event, a view of those on both sides of it. It has a spare position, since no view can be empty.
    columns = items, sequences.owners, target_weights
    views = [pad(column, (window, window + 1)).unfold(0, len(distances), 1) for column in columns]
    events_by_item = Bags.from_pairs(items, torch.arange(len(items), device=items.device), item_count, source_weights)
    identity, rows = Bags.singles(torch.arange(item_count, device=items.device)).narrowed(), []
    for start, stop in events_by_item.chunk_bounds(CHUNK_CELLS // len(distances)):
        events = events_by_item.span(start, stop)
        others, users, weights = (view.index_select(0, events.indices) for view in views)
        counts = (users == users[:, window, None]) & (others != others[:, window, None])
        weights.mul_(decay).mul_(events.weights[:, None]).mul_(counts)
        cells = Bags(events.offsets * len(distances), others.flatten(), weights.flatten())
        rows.append(pruned_product(cells, identity, item_count, length))
    return rows
