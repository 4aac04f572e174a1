"""Which items of a history did most for each item of its list."""

import torch
from torch import Tensor

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Scores, SparseTerm
from recsys_emb.recommend.blend import Blend, BlendComponent
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers import LinearScorer, SparseScorer

MOST_REASONS = 3
WINDOW = 20  # the latest items, which a part that is not linear is tried without
ROUNDING = 1e-4  # of the largest contribution: anything less is no reason
ENTRIES_AT_ONCE, TERMS_AT_ONCE = 2**15, 2**21


def explain(blend: Blend, histories: Histories, lists: Tensor) -> Tensor:
    """(history, place, MOST): item rows, the strongest first, and -1 where they run out."""
    interests, targets = histories.interests(), lists.clamp(min=0)
    found = []
    for start, stop in interests.runs(max(1, min(ENTRIES_AT_ONCE, TERMS_AT_ONCE // lists.shape[1]))):
        some = interests.span(start, stop)
        found.append(_strongest(contributions(blend, some, targets[start:stop]), some))
    return torch.cat(found)


def contributions(blend: Blend, interests: Histories, targets: Tensor) -> Tensor:
    """(entry, target): what each entry adds to each score, with every part at the scale that it has in the blend."""
    total = torch.zeros(len(interests.indices), targets.shape[1], device=targets.device)
    for component, multipliers in blend.multipliers(interests, targets) if len(total) else ():
        if isinstance(component.scorer, LinearScorer):
            total += component.contributions(interests, targets) * multipliers[interests.owners]
        elif component.scorer.personal:
            total += _missed(component, interests, targets) * multipliers[interests.owners]
    return total


def _missed(component: BlendComponent, interests: Histories, targets: Tensor) -> Tensor:
    """How far each score falls when the entry is left out."""
    owners, device = interests.owners, targets.device
    entries = (interests.distance_from_end < WINDOW).nonzero()[:, 0]
    copies = interests.take(owners[entries])
    without = copies.where(copies.indices != interests.indices[entries][copies.owners])
    falls = torch.zeros(len(owners), targets.shape[1], device=device)
    whole = _part_scores(component, interests, targets)
    falls[entries] = whole[owners[entries]] - _part_scores(component, without, targets[owners[entries]])
    return falls


def _part_scores(component: BlendComponent, histories: Histories, targets: Tensor) -> Tensor:
    if isinstance(component.scorer, SparseScorer):
        scores = Scores(
            len(component.reweighting.cold), sparse=[SparseTerm(component.bags(histories), component.scorer.table)]
        )
        return scores.at(Bags.from_matrix(targets)).view_as(targets)
    queries, rows = component.queries(histories), component.rows()
    return torch.stack([rows[target].mul_(queries).sum(1) for target in targets.T], 1)


def _strongest(terms: Tensor, interests: Histories) -> Tensor:
    """Of equal terms, the later entry comes first."""
    owners, found = interests.owners, []
    entries = torch.arange(len(owners), device=owners.device)[:, None]
    items = torch.cat([interests.indices, interests.indices.new_full((1,), -1)])

    def largest(values: Tensor, floor: int) -> Tensor:
        start = values.new_full((len(interests), terms.shape[1]), floor)
        return start.scatter_reduce_(0, owners[:, None].expand_as(values), values, "amax")

    terms = terms * (terms > ROUNDING * largest(terms, 0)[owners])
    for _ in range(MOST_REASONS):
        best = largest(torch.where((terms > 0) & (terms == largest(terms, 0)[owners]), entries, -1), -1)
        terms = terms * (entries != best[owners])
        found.append(items[best])
    return torch.stack(found, 2)
