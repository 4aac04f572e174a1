"""Reasons: which items of a history did most for each item of its list."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Scores
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.histories import Histories

PartWeights = list[tuple[BlendComponent, Tensor]]

MAX_REASONS = 3
WINDOW = 20  # the latest items, which a scorer that cannot tell their contributions is tried without
ROUNDING = 1e-4  # of the largest contribution: anything less is no reason
CHUNK_ENTRIES, CHUNK_TERMS = 2**15, 2**21


def explain(blend: Blend, histories: Histories, scores: Scores, lists: Tensor) -> Tensor:
    """By (history, rank, MAX_REASONS): item rows, the strongest first, and -1 where they run out.

    `scores` are the blend's for these histories.
    """
    targets, reasons = lists.clamp(min=0), []
    weights = part_weights(blend, histories, scores, targets)
    for start, stop in histories.chunk_bounds(max(1, min(CHUNK_ENTRIES, CHUNK_TERMS // lists.shape[1]))):
        positives = histories.span(start, stop).positives()
        of_chunk = [(component, table[start:stop]) for component, table in weights]
        reasons.append(_top_reasons(contributions(of_chunk, positives, targets[start:stop]), positives))
    return torch.cat(reasons)


def part_weights(blend: Blend, histories: Histories, scores: Scores, targets: Tensor) -> PartWeights:
    """Each personal component, and by (history, target) how much the final score moves with its scorer's."""
    slopes = _ranker_slopes(blend, histories, scores, targets)
    multipliers = blend.multipliers(histories, scores, targets)
    return [(each, table * slopes.get(each.label, 1)) for each, table in multipliers if each.scorer.personal]


def contributions(weights: PartWeights, positives: Histories, targets: Tensor) -> Tensor:
    """By (entry, target): what it adds to that score, with every scorer at its weight."""
    total = torch.zeros(len(positives.indices), targets.shape[1], device=targets.device)
    for component, table in weights:
        read = component.visible(positives).positives()
        if not len(read.indices):
            continue
        terms = component.contributions(read, targets)
        if terms is None:
            terms = _leave_one_out(component, read, targets)
        terms *= table.index_select(0, read.owners)
        if read is positives:
            total += terms
        else:
            entries = positives.find(read)
            total[entries[entries >= 0]] += terms[entries >= 0]
    return total


def _ranker_slopes(blend: Blend, histories: Histories, scores: Scores, targets: Tensor) -> dict[str, Tensor]:
    """By component and then (history, target): how much any ranker's score moves with that component's."""
    if blend.ranker is None:
        return {}
    entries = Bags.from_matrix(targets)
    by_part = blend.part_scores(scores, entries)
    with torch.enable_grad():
        inputs = [part.requires_grad_() for part in by_part.values()]
        slopes = torch.autograd.grad(blend.ranker.scores(histories, entries, by_part).sum(), inputs)
    return {label: slope.view_as(targets) for label, slope in zip(by_part, slopes, strict=True)}


def _leave_one_out(component: BlendComponent, positives: Histories, targets: Tensor) -> Tensor:
    """How far each score falls when the entry is left out."""
    owners = positives.owners
    entries = (positives.distance_from_end < WINDOW).nonzero()[:, 0]
    copies = positives.take(owners[entries])
    without = copies.where(copies.indices != positives.indices[entries][copies.owners])
    whole = component.score(positives, targets)
    drops = torch.zeros(len(owners), targets.shape[1], device=targets.device)
    drops[entries] = whole[owners[entries]] - component.score(without, targets[owners[entries]])
    return drops


def _top_reasons(terms: Tensor, positives: Histories) -> Tensor:
    """The items of each history's largest positive terms. Of equal terms, the later entry comes first."""
    owners = positives.owners
    # The bits of a positive float sort as it does. The entry goes below them.
    keys = (terms.view(torch.int32).long() << 32) + torch.arange(len(owners), device=owners.device)[:, None]
    found = []
    for _ in range(MAX_REASONS):
        best = keys.new_zeros(len(positives), terms.shape[1])
        found.append(best.scatter_reduce_(0, owners[:, None].expand_as(keys), keys, "amax"))
        keys.masked_fill_(keys == best.index_select(0, owners), 0)
    largest = torch.stack(found, 2)
    sizes, entries = (largest >> 32).int().view(torch.float32), largest & 0xFFFFFFFF
    items = pad(positives.indices, (0, 1))[entries]
    return items.masked_fill(sizes <= ROUNDING * sizes[:, :, :1], -1)
