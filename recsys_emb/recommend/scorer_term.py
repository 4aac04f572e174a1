"""Asking a scorer for its scores, where they are no product with a table. What a user's own gives is checked here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.encoder import PADDING, RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import batch_by_length, pad_bags
from recsys_emb.core.ranking import unreserved_rows
from recsys_emb.errors import SettingError
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import CHUNK_CANDIDATES, Scorer

CHUNK_HISTORIES = 256


@dataclass(frozen=True)
class ScorerTerm:
    """One scorer's term of a blend's `Scores`. Its factors mean what those of a `SparseTerm` do."""

    scorer: Scorer
    queries: Histories
    cold: Tensor
    factors: Tensor
    norm_factors: Tensor | None
    row_factors: Tensor

    def at(self, entries: Bags) -> Tensor:
        scores = torch.zeros_like(entries.weights)
        positions = replace(entries, indices=torch.arange(len(scores), device=scores.device))
        for rows in batch_by_length(
            entries.lengths.cpu().clamp(min=CHUNK_CANDIDATES // CHUNK_HISTORIES), CHUNK_CANDIDATES
        ):
            rows = rows.to(scores.device)
            candidates, mask = pad_bags(entries.take(rows))
            found = score_known(self.scorer, self.queries.take(rows), candidates.long(), self.cold)
            scores[positions.take(rows).indices] = found[mask]
        return scores * self.factors[entries.indices] * (self.row_factors / self.norms()[:, 0])[entries.owners]

    def rows(self, start: int, stop: int) -> Tensor:
        scaled = [rows * self.factors / self._norms_of(rows) for rows in self._raw_rows(start, stop)]
        return torch.cat(scaled) * self.row_factors[start:stop, None]

    def norms(self) -> Tensor:
        """What each history's scores are divided by, as a column. Unless that is 1, it takes the whole row."""
        if self.norm_factors is None or not len(self.queries):
            return self.factors.new_ones(len(self.queries), 1)
        return torch.cat([self._norms_of(rows) for rows in self._raw_rows(0, len(self.queries))])

    def _raw_rows(self, start: int, stop: int) -> Iterator[Tensor]:
        known = int((~self.cold).nonzero()[-1]) + 1  # the cold items after the last warm one are new to the scorer
        is_item = (unreserved_rows(known, self.cold.device)) & ~self.cold[:known]
        for first in range(start, stop, CHUNK_HISTORIES):
            histories = self.queries.span(first, min(first + CHUNK_HISTORIES, stop))
            with torch.no_grad():
                scores = _checked(
                    self.scorer, self.scorer.score_all(self.scorer.defensive_copy(histories), known), histories, is_item
                )
            yield pad(scores, (0, len(self.cold) - known))

    def _norms_of(self, rows: Tensor) -> Tensor:
        if self.norm_factors is None:
            return rows.new_ones(())
        norms = (rows * self.norm_factors).norm(dim=1, keepdim=True)
        return torch.where(norms > 0, norms, 1)


@torch.no_grad()
def score_known(scorer: Scorer, histories: Histories, candidates: Tensor, cold: Tensor) -> Tensor:
    """`scorer.score`, but an item that it has not learned of scores zero."""
    is_item = (candidates >= RESERVED) & (~cold[candidates] | scorer.knows_cold)
    return _checked(
        scorer,
        scorer.score(scorer.defensive_copy(histories), candidates.masked_fill(~is_item, PADDING)),
        histories,
        is_item,
    )


def _checked(scorer: Scorer, given: object, histories: Histories, is_item: Tensor) -> Tensor:
    """As float32, and zero wherever there is no item or no history, for which a mean may well be NaN."""
    scores, shape = torch.as_tensor(given).to(histories.weights), (len(histories), is_item.shape[-1])
    if scores.shape != shape:
        raise SettingError(f"{scorer.name} must give scores in the shape {shape}, not {tuple(scores.shape)}.")
    scores = torch.where(is_item & ((histories.lengths[:, None] > 0) | (not scorer.personal)), scores, 0)
    if not scores.isfinite().all():
        raise SettingError(f"{scorer.name} gave a score that is not finite. Leave filters to the model, and give 0.")
    return scores
