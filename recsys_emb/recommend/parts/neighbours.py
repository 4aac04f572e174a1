"""Ridge regression of each item on the others, as in EASE (Steck, 2019), with no items x items matrix."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.ops.pruning import prune
from recsys_emb.core.ops.spectrum import leading_patterns
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.balance import balanced
from recsys_emb.recommend.parts.base import Job, Ladders, Part, Settings, SparsePart
from recsys_emb.recommend.recency import rounded

LARGEST_TABLE = 2**24  # weights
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
        blocks = []
        for first, _, block in _ridge(histories, settings, job).blocks():
            floors = ROUNDING * block.diagonal(first).abs()
            block.diagonal(first).zero_()
            rows = prune(block, settings["neighbours"], floors)
            blocks.append(Bags(rows.offsets, rows.indices.int(), _sharpened(rows.weights, settings["sharpness"])))
        return vars(Bags.stacked(blocks))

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


def _ridge(histories: Histories, settings: Settings, job: Job) -> Scores:
    """B, with the balancing of its rows and columns undone, so that it takes and gives plain strengths."""
    by_user, scales = balanced(histories, job.item_count, settings["item_power"], settings["user_power"])
    by_item = by_user.transpose(job.item_count)
    values, patterns = leading_patterns(by_user, by_item, settings["rank"], job.seed)
    excess = patterns * (values - values[0]) / (values + settings["penalty"])
    columns = 1 / (scales * (values[0] + settings["penalty"]))
    sources = replace(by_item, weights=by_item.weights * scales[by_item.owners])
    targets = replace(by_user, weights=by_user.weights * columns[by_user.indices])
    thin = DenseTerm(-excess * scales[:, None], DotTable(patterns * columns[:, None]))
    return Scores(job.item_count, thin, [SparseTerm(sources, targets)])


def _sharpened(weights: Tensor, power: float) -> Tensor:
    return weights.abs().pow_(power).copysign_(weights)
