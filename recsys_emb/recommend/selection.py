"""From scores to lists: the best candidates, any ranker, and then rules, novelty and variety."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import boost_columns, boosted, strike_out, top_k
from recsys_emb.core.ranking import Scores, TopK, distinct_items
from recsys_emb.errors import SettingError
from recsys_emb.recommend.caps import CappedLists
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.ranker import RankedScores, candidate_count
from recsys_emb.recommend.rerank import MAX_MMR_LIST, mmr, mmr_candidate_count, novelty_factors
from recsys_emb.recommend.rule_syntax import GivenRules, PlainRules
from recsys_emb.recommend.rules import Rules

PINNED = 1e30  # times its place from the end, a pinned item's score while lists are made
# A column of the items that has one of these names gets `item_` before it.
RESULT_COLUMNS = ("user_id", "basket", "similar_id", "rank", "score", "source", "pinned", "because", "because_names")


@dataclass(frozen=True)
class ListOptions:
    """What a request asks of its lists, besides filters."""

    k: int
    diversity: float
    novelty: float
    explain: bool
    exact: bool
    rules: Rules
    columns: dict[str, str]  # of the items, by their names in the result

    @classmethod
    def checked(
        cls,
        model: Model,
        saved_rules: PlainRules,
        k: int,
        rules: GivenRules = None,
        columns: str | Iterable[str] | None = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        explain: bool = False,
        exact: bool = False,
    ) -> Self:
        k = min(checks.list_length(k), len(model.items))
        diversity, novelty = checks.from_0_to_1("diversity", diversity), checks.from_0_to_1("novelty", novelty)
        if diversity and k > MAX_MMR_LIST:
            raise SettingError(f"With diversity, k must be at most {MAX_MMR_LIST:,}.")
        resolved = Rules.resolve(model.dataset, saved_rules, rules).to(model.device)
        explain, exact = checks.flag("explain", explain), checks.flag("exact", exact)
        return cls(k, diversity, novelty, explain, exact, resolved, _checked_columns(model, columns))


def _checked_columns(model: Model, columns: object) -> dict[str, str]:
    if columns is None:
        return {}
    given: list[Any] = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not all(isinstance(column, str) for column in given):
        raise SettingError(f"columns must be a list of the names of the items' columns, not {columns!r:.80}.")
    known = model.dataset.item_columns
    names = [known.find(column, "columns") for column in given if not known.is_id(column)]
    return {f"item_{name}" if name in RESULT_COLUMNS else name: name for name in names}


@dataclass(frozen=True)
class Selection:
    """How the lists of one request are chosen. `allowed` is by item, and has what the filters and rules let pass."""

    model: Model
    options: ListOptions
    allowed: Tensor
    floor: float = -math.inf  # a score must be above it

    @classmethod
    def of(cls, model: Model, options: ListOptions, allowed: Tensor, floor: float = -math.inf) -> Self:
        by_rules = options.rules.allowed
        return cls(model, options, allowed if by_rules is None else allowed & by_rules, floor)

    def top(self, scores: Scores | RankedScores, banned: Bags, among: Bags | None = None) -> TopK:
        """Lists of k. Each holds nothing that is `banned` for it, and only what is `among` its own candidates."""
        k, diversity = self.options.k, self.options.diversity
        length = mmr_candidate_count(k) if diversity else k
        if self._factors is None and self._capped is None and self.options.rules.pins is None:
            if isinstance(scores, RankedScores):
                lists = scores.top(length, self.allowed, banned, among)
            else:
                lists = scores.top(length, self.allowed, banned, self.floor, among)
            return mmr(lists, self.model.similarity_vectors, k, diversity) if diversity else lists

        if isinstance(scores, RankedScores):
            candidates = self._ranked_candidates(scores, length, banned, among)
        else:
            candidates = self._candidates(scores, length, banned, among)
        lists = self._finish(candidates)
        if self._novelty is None:
            return lists
        # Novelty chooses the items. To put the surest of them first costs it nothing, and spares much accuracy.
        lists = TopK(lists.items, boosted(lists.scores, 1 / self._novelty[lists.items]))
        return lists if diversity else self._in_order(lists)

    def is_pinned(self, items: Tensor) -> Tensor:
        return (self._pin_scores[items] > 0) & (items >= 0)

    def _candidates(self, scores: Scores, length: int, banned: Bags, among: Bags | None) -> TopK:
        """The best `length` of the whole catalogue, pins included, and any further ones that the caps reach down to."""
        found = []
        for start, stop, block in scores.blocks():
            if self._factors is not None:
                boost_columns(block, self._factors)
            if among is not None:
                own = among.span(start, stop)
                kept = block[own.owners, own.indices]
                block.fill_(-torch.inf)[own.owners, own.indices] = kept
            strike_out(block, banned.span(start, stop))
            found.append(self._best_of_block(block, length))
        width = max(lists.items.shape[1] for lists in found)
        return TopK.concat([lists.padded(width) for lists in found])

    def _best_of_block(self, block: Tensor, length: int) -> TopK:
        pins = self._pins
        true_scores = block[:, pins]
        block[:, pins] = torch.where(true_scores > -torch.inf, self._pin_scores[pins], true_scores)
        tops = []
        if self._capped is not None:
            tops.append(self._capped.top(block, self.floor))
        if self._capped is None or length > self.options.k:
            none = Bags.empty(len(block), block.device)
            tops.append(top_k(block, min(length, block.shape[1]), self.allowed, none, self.floor)[0])
        block[:, pins] = true_scores
        items = tops[0] if len(tops) == 1 else distinct_items(tops)
        lists = TopK(items, block.gather(1, items.clamp(min=0)).masked_fill(items < 0, 0))
        return lists if len(tops) == 1 else self._in_order(lists)

    def _ranked_candidates(self, scores: RankedScores, length: int, banned: Bags, among: Bags | None) -> TopK:
        best = self._candidates(scores.scores, candidate_count(length), banned, among).items
        items = scores.ranker.inputs.with_popular(best, self.allowed, banned, among)
        chances = scores.chances(items)
        return self._in_order(TopK(items, chances if self._factors is None else chances * self._factors[items]))

    def _finish(self, candidates: TopK) -> TopK:
        """From candidates in order to lists of k."""
        k, diversity, caps = self.options.k, self.options.diversity, self.options.rules.caps
        if diversity:
            vectors, is_pinned = self.model.similarity_vectors, self.is_pinned(candidates.items)
            varied = mmr(candidates, vectors, k, diversity, is_pinned, caps)
            # The others follow, in case the caps leave that list short.
            is_taken = torch.isin(Bags.from_matrix(candidates.items).pairs, Bags.from_matrix(varied.items).pairs)
            others = candidates.items.masked_fill(is_taken.view_as(candidates.items), -1)
            candidates = TopK(torch.cat([varied.items, others], 1), torch.cat([varied.scores, candidates.scores], 1))
        is_chosen = candidates.items >= 0 if self._capped is None else self._capped.choose(candidates.items)
        order = (~is_chosen).int().argsort(stable=True)[:, :k]
        items = candidates.items.masked_fill(~is_chosen, -1)
        return TopK(items.gather(1, order), candidates.scores.gather(1, order)).padded(k)

    def _in_order(self, lists: TopK) -> TopK:
        """Pins first, then by score, and empty places last."""
        keys = torch.where(self.is_pinned(lists.items), self._pin_scores[lists.items], lists.scores)
        order = keys.masked_fill(lists.items < 0, -torch.inf).argsort(descending=True, stable=True)
        return TopK(lists.items.gather(1, order), lists.scores.gather(1, order))

    @cached_property
    def _pins(self) -> Tensor:
        pins = self.options.rules.pins
        return self.allowed.new_zeros(0, dtype=torch.int64) if pins is None else pins[self.allowed[pins]]

    @cached_property
    def _pin_scores(self) -> Tensor:
        """By item; 0 unless it is pinned."""
        scores = torch.zeros(len(self.allowed), device=self.allowed.device)
        scores[self._pins] = PINNED * torch.arange(len(self._pins), 0, -1, device=scores.device)
        return scores

    @cached_property
    def _novelty(self) -> Tensor | None:
        novelty = self.options.novelty
        return novelty_factors(self.model.popularity_penalties, novelty) if novelty else None

    @cached_property
    def _factors(self) -> Tensor | None:
        boosts = self.options.rules.boosts
        if boosts is None or self._novelty is None:
            return self._novelty if boosts is None else boosts
        return boosts * self._novelty

    @cached_property
    def _capped(self) -> CappedLists | None:
        caps = self.options.rules.caps
        return None if caps is None else CappedLists(caps, self.options.k, self.allowed, self._pin_scores > 0)


def item_cells(model: Model, options: ListOptions, rows: np.ndarray) -> dict[str, object]:
    """The columns of a result that tell of these items: any `name`, and those that were asked for."""
    names = {} if model.names is None else {"name": model.names.take(rows)}
    asked = {label: name for label, name in options.columns.items() if label not in names}
    return names | {label: model.dataset.item_columns.shown(name, rows) for label, name in asked.items()}
