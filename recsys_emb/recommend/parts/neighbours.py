"""Ridge regression of each item on the others, as in EASE (Steck, 2019), with no items x items matrix."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.ops.pruning import prune
from recsys_emb.core.ops.spectrum import leading_patterns
from recsys_emb.core.ops.splicing import spliced
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.balance import balanced
from recsys_emb.recommend.parts.base import Change, Job, Ladders, Part, Settings, SparsePart, padded
from recsys_emb.recommend.recency import rounded

LARGEST_TABLE = 2**24  # weights
FEWEST_ROWS, ROWS, PRIOR, POWER, OVERFULL = 256, 1, 1, 1, 1.5
ROUNDING = 1e-4  # of an item's weight for itself: anything less is no true neighbour


class Neighbours(SparsePart):
    """With Z the balanced users x items matrix, the weights are B = Zᵀ (ZZᵀ + penalty)⁻¹ Z, less the diagonal.

    The `rank` largest eigenvalues s of ZZᵀ are treated exactly, and the rest as if equal to the least of them, c.
    Then (penalty + c) B = ZᵀZ - ZᵀU (s - c) / (s + penalty) UᵀZ: co-occurrence, less a thin product. That is
    formed a block of rows at a time, and each row is cut to its strongest `neighbours`. Raising the weights to
    the power `sharpness` quiets the weak ones, which are mostly chance.
    """

    name = "neighbours"
    public_settings: ClassVar = {"penalty": checks.positive_number}

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        pairs, lengths, counts = len(histories.indices), histories.lengths, histories.indices.bincount()
        # The larger the groups that an ordinary pair is in, the larger the eigenvalues that the penalty must meet.
        crowding = math.sqrt(float(lengths.square().sum()) * float(counts.square().sum())) / max(1, pairs)
        usual_length = pairs // max(1, int((lengths > 0).sum()))
        # A long history sums many rows, so that more of their weak weights tell.
        wanted = int(job.effort.size * min(10 * usual_length, 1000))
        affordable_rank = int(2e11 / job.item_count**2) // 32 * 32
        return {
            "penalty": rounded(max(100, 2 * crowding, 4 * pairs / job.item_count)),
            "item_power": 0.25,
            "user_power": 0.2,
            "sharpness": 1.2,
            "rank": int(job.effort.size * min(max(32, affordable_rank), max(128, min(256, pairs // 800 // 32 * 32)))),
            "neighbours": min(max(400, wanted), max(50, LARGEST_TABLE // job.item_count)),
        }

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        if start is not None and start.changes(settings) == {"sharpness"}:
            weights = _sharpened(start.tensors["weights"], settings["sharpness"] / start.settings["sharpness"])
            return {**start.tensors, "weights": weights}
        ridge = _Ridge(histories, settings, job)
        rows = [rows for _, _, rows in ridge.blocks(torch.arange(job.item_count, device=job.device))]
        return {**vars(Bags.stacked(rows)), "patterns": ridge.patterns, "totals": ridge.totals}

    def relearn(self, histories: Histories, change: Change, job: Job) -> Mapping[str, Tensor]:
        """Only the rows of the items that have changed most are formed again. By symmetry they give their columns."""
        count, settings = job.item_count, self.settings
        budget = max(FEWEST_ROWS, int(ROWS * change.work * count))
        if budget >= count / 2:
            return self.learn(histories, settings, job, None)
        ridge = _Ridge(histories, settings, job, padded(self.tensors["patterns"], count))
        then, fullness = padded(self.tensors["totals"], count), padded(self.table.lengths, count) / settings["neighbours"]
        drift = (ridge.totals - then).abs() / (then + PRIOR) ** POWER
        stale = (change.unlearned & (ridge.totals > 0)) | (fullness > OVERFULL)
        stale[drift.topk(budget).indices] = True
        # A full row takes in what beats its weakest weight. The bar follows its length, which so stays near the limit.
        weakest = torch.segment_reduce(self.table.weights.abs(), "min", offsets=self.table.offsets).nan_to_num(posinf=0)
        bars = _sharpened(padded(weakest, count), 1 / settings["sharpness"]) * fullness**2
        bars = bars.masked_fill(stale, torch.inf) / ridge.scales**2
        pieces = []
        for items, block, rows in ridge.blocks(stale.nonzero()[:, 0]):
            places, others = (block.abs() > torch.outer(ridge.scales[items] ** 2, bars)).nonzero(as_tuple=True)
            mirrored = block[places, others] * (ridge.scales[others] / ridge.scales[items[places]]) ** 2
            pieces.append((items[rows.owners], rows.indices.long(), rows.weights))
            pieces.append((others, items[places], _sharpened(mirrored, settings["sharpness"])))
        owners, indices, weights = map(torch.cat, zip(*pieces, strict=True))
        table = spliced(self.table, stale, Bags.from_pairs(owners, indices, count, weights))
        return {**vars(table), "patterns": ridge.patterns, "totals": torch.where(stale, ridge.totals, then)}

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        return {
            "penalty": [rounded(self.settings["penalty"] * 2.0**step) for step in range(6, -7, -1)],
            "sharpness": (1.0, 1.2, 1.4, 1.6),
            "item_power": (0.5, 0.38, 0.25, 0.12, 0.0),
            "user_power": (0.0, 0.2, 0.4),
        }

    def work(self, histories: Histories, change: Settings) -> float:
        table, rank = 400 * len(self.tensors["weights"]), self.settings["rank"]
        if set(change) == {"sharpness"}:
            return table
        spectrum = rank * (100 * len(histories.indices) + 20 * rank * len(histories))
        return (
            6 * table + spectrum + 60 * float(histories.lengths.square().sum()) + self.item_count**2 * (rank / 2 + 50)
        )


class _Ridge:
    """B, with the balancing of its rows and columns undone, so that it takes and gives plain strengths."""

    def __init__(self, histories: Histories, settings: Settings, job: Job, earlier: Tensor | None = None) -> None:
        by_user, self.scales = balanced(histories, job.item_count, settings["item_power"], settings["user_power"])
        self._settings, self._by_item = settings, by_user.transpose(job.item_count)
        values, self.patterns = leading_patterns(by_user, self._by_item, settings["rank"], job.seed, earlier)
        self._values, self.totals = values, histories.indices.bincount(histories.weights, job.item_count).float()
        columns = 1 / (self.scales * (values[0] + settings["penalty"]))
        self._targets = replace(by_user, weights=by_user.weights * columns[by_user.indices])
        self._thin = DotTable(self.patterns * columns[:, None])

    def blocks(self, items: Tensor) -> Iterator[tuple[Tensor, Tensor, Bags]]:
        """Some of the `items` at a time: their whole rows, and those rows as the table holds them."""
        values, scales, sources = self._values, self.scales[items], self._by_item.take(items)
        excess = self.patterns[items] * (values - values[0]) / (values + self._settings["penalty"])
        sources = replace(sources, weights=sources.weights * scales[sources.owners])
        thin, shared = DenseTerm(-excess * scales[:, None], self._thin), SparseTerm(sources, self._targets)
        for start, stop, block in Scores(len(self.scales), thin, [shared]).blocks():
            own = torch.arange(stop - start, device=items.device), items[start:stop]
            floors = ROUNDING * block[own].abs()
            block[own] = 0
            rows = prune(block, self._settings["neighbours"], floors)
            weights = _sharpened(rows.weights, self._settings["sharpness"])
            yield items[start:stop], block, Bags(rows.offsets, rows.indices.int(), weights)


def _sharpened(weights: Tensor, power: float) -> Tensor:
    return weights.abs().pow_(power).copysign_(weights)
