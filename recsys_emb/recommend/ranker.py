"""The second stage under `auto`: a small network that corrects a blend's best candidates, and gives each a chance.

It scores each (history, item) on its own, with no regard to the other candidates. So a filter changes no score, and
any item can be scored.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from recsys_emb.core.devices import move
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import DenseTerm, Scores, TopK, distinct_items, top_among
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import Tensors
from recsys_emb.recommend.statistics import (
    ITEM_STATISTICS,
    PAIR_STATISTICS,
    USER_STATISTICS,
    Statistics,
    pair_statistics,
    user_statistics,
)

MAX_CORRECTION = 5.0  # to a logit, so that an item which the blend puts far down stays there
BEST_CANDIDATES, POPULAR_CANDIDATES = 100, 20
CHUNK_CANDIDATES = 2**16
_POPULARITY, _TREND = ITEM_STATISTICS.index("popularity"), ITEM_STATISTICS.index("fast_trend")


@dataclass(frozen=True)
class RankerInputs:
    """How a candidate becomes a row of numbers: the blend's score first, and then its user's statistics."""

    parts: Sequence[str]  # whose scores it is told, by their labels
    scale: float  # which brings a good score to where asinh turns from linear to logarithmic
    period: float | None
    items: Tensor  # the table of their statistics
    cold: Tensor

    @classmethod
    def count(cls, parts: Sequence[str], scale: float, period: float | None, statistics: Statistics) -> Self:
        return cls(parts, scale, period, statistics.item_table(period), statistics.cold)

    def candidates(self, scores: Scores, k: int, allowed: Tensor, banned: Bags, among: Bags | None = None) -> Tensor:
        """For lists of k: the best by the blend's `scores`, and the most popular of late. -1 is none."""
        best = scores.top(candidate_count(k), allowed, banned, candidates=among).items
        return self.with_popular(best, allowed, banned, among)

    def with_popular(self, best: Tensor, allowed: Tensor, banned: Bags, among: Bags | None) -> Tensor:
        """Each row of the `best` candidates, with the most popular of late that its filters allow."""
        queries, recent = self.items.new_ones(len(best), 1), self._recent_popularity
        rows = self._most_popular[: 4 * POPULAR_CANDIDATES + int(banned.lengths.max())]
        rows = rows[allowed[rows]]
        if among is None and len(rows) >= POPULAR_CANDIDATES + int(banned.lengths.max()):  # no other can be needed
            popular = top_among(queries, recent, rows.sort().values, POPULAR_CANDIDATES, banned)
        else:
            popular = Scores(len(recent), DenseTerm(queries, recent)).top(
                POPULAR_CANDIDATES, allowed, banned, candidates=among
            )
        return distinct_items([best, popular.items])

    @cached_property
    def _recent_popularity(self) -> Tensor:
        return self.items[:, _POPULARITY, None] + self.items[:, _TREND, None]

    @cached_property
    def _most_popular(self) -> Tensor:
        return (-self._recent_popularity[:, 0]).argsort(stable=True)

    def rows(self, histories: Histories, candidates: Bags, by_part: Mapping[str, Tensor]) -> Tensor:
        """A row for each candidate. The scores `by_part` add up to the blend's."""
        total = torch.stack(list(by_part.values())).sum(0)
        scores = torch.stack([total, *(by_part.get(name, torch.zeros_like(total)) for name in self.parts)], 1)
        scores = (self.scale * scores).asinh()
        users = user_statistics(histories.positives(), self.items[:, _POPULARITY])[candidates.owners]
        others = self.items[candidates.indices], pair_statistics(histories, candidates)
        return torch.cat([scores[:, :1], users, scores[:, 1:], *others], 1)


@dataclass(frozen=True)
class Ranker:
    """Its logit is the blend's score on a log scale, plus a correction. Platt scaling then makes that a chance."""

    inputs: RankerInputs
    tensors: Tensors

    def scores(self, histories: Histories, candidates: Bags, by_part: Mapping[str, Tensor]) -> Tensor:
        """The chance of each candidate."""
        chunks = []
        for start, stop in candidates.chunk_bounds(CHUNK_CANDIDATES):
            chunk, span = (
                candidates.span(start, stop),
                slice(int(candidates.offsets[start]), int(candidates.offsets[stop])),
            )
            parts = {name: scores[span] for name, scores in by_part.items()}
            rows = self.inputs.rows(histories.span(start, stop), chunk, parts)
            bounded = rows.clamp(*self.tensors["bounds"])  # it is not asked about what it has never met
            ranking = logits(rows[:, 0], bounded, self.inputs.cold[chunk.indices], self.tensors)
            platt = self.tensors["calibration"]
            chunks.append((calibration_inputs(ranking, bounded) * platt[1:]).sum(1).add(platt[0]).sigmoid())
        return torch.cat(chunks)

    def state(self) -> State:
        inputs = {each.name: getattr(self.inputs, each.name) for each in fields(self.inputs)}
        state: State = move({**inputs, "tensors": dict(self.tensors)}, torch.device("cpu"))
        return state

    @classmethod
    def from_state(cls, state: State | None, item_count: int, device: torch.device) -> Self | None:
        if state is None:
            return None
        items, cold = (torch.from_numpy(state[name]).to(device) for name in ("items", "cold"))
        tensors = {name: torch.from_numpy(array).to(device) for name, array in state["tensors"].items()}
        require_valid(items.shape == (item_count, len(ITEM_STATISTICS)) and cold.shape == (item_count,), "the ranker")
        for tensor in (items, *tensors.values()):
            require_valid(tensor.dtype == torch.float32 and tensor.isfinite().all(), "the ranker")
        ranker = cls(RankerInputs(list(state["parts"]), float(state["scale"]), state["period"], items, cold), tensors)
        ranker._check_shapes()
        return ranker

    def _check_shapes(self) -> None:
        width = 1 + len(USER_STATISTICS) + len(self.inputs.parts) + len(ITEM_STATISTICS) + PAIR_STATISTICS
        hidden = len(self.tensors["hidden.bias"])
        shapes = {
            "hidden.weight": (hidden, width),
            "hidden.bias": (hidden,),
            "output.weight": (1, hidden),
            "slope": (1,),
            "bounds": (2, width),
            "calibration": (2 + len(USER_STATISTICS),),
        }
        require_valid({name: tensor.shape for name, tensor in self.tensors.items()} == shapes, "the ranker")
        require_valid(self.inputs.cold.dtype == torch.bool, "the ranker")


@dataclass(frozen=True)
class RankedScores:
    """A ranker's scores. They are asked for as a blend's `Scores` are, but the best are sought among candidates."""

    ranker: Ranker
    histories: Histories
    scores: Scores  # of the blend
    part_scores: Callable[[Scores, Bags], Mapping[str, Tensor]]  # its method of that name

    def top(self, k: int, allowed: Tensor, banned: Bags, candidates: Bags | None = None) -> TopK:
        items = self.ranker.inputs.candidates(self.scores, k, allowed, banned, candidates)
        chances, order = self.chances(items).sort(descending=True, stable=True)
        lists, found = TopK.empty(len(items), min(k, self.scores.width), items.device), min(k, items.shape[1])
        lists.items[:, :found], lists.scores[:, :found] = items.gather(1, order[:, :found]), chances[:, :found]
        return lists

    def chances(self, items: Tensor) -> Tensor:
        """The chances of a table of candidates, with a row for each history. The item -1 gets -1."""
        entries = Bags.from_matrix(items).where(items.flatten() >= 0)
        return torch.full(items.shape, -1.0, device=items.device).masked_scatter(items >= 0, self.at(entries))

    def at(self, entries: Bags) -> Tensor:
        return self.ranker.scores(self.histories, entries, self.part_scores(self.scores, entries))


def candidate_count(k: int) -> int:
    return max(BEST_CANDIDATES, 2 * k)


def recount(ranker: Ranker | None, statistics: Statistics) -> Ranker | None:
    """The same network, if there is one, told of the items as they now are."""
    if ranker is None:
        return None
    inputs = ranker.inputs
    return replace(ranker, inputs=inputs.count(inputs.parts, inputs.scale, inputs.period, statistics))


def corrections(rows: Tensor, is_cold: Tensor, weights: Tensors) -> Tensor:
    """The network's own output. It knows nothing of cold items, and leaves them where the blend has them."""
    hidden = silu(linear(rows, weights["hidden.weight"], weights["hidden.bias"]))
    output = linear(hidden, weights["output.weight"])[..., 0]
    return MAX_CORRECTION * (output / MAX_CORRECTION).tanh() * ~is_cold


def logits(blend_scores: Tensor, rows: Tensor, is_cold: Tensor, weights: Tensors) -> Tensor:
    return weights["slope"] * blend_scores + corrections(rows, is_cold, weights)


def calibration_inputs(ranking: Tensor, rows: Tensor) -> Tensor:
    """The logit, and what is known of its user: some take more than others."""
    return torch.cat([ranking[:, None], rows[:, 1 : 1 + len(USER_STATISTICS)]], 1)
