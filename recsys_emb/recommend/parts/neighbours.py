"""Ridge regression of each item on the others: EASE (Steck, 2019), without its items x items matrix."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags, running_total
from recsys_emb.core.ops.product import DotTable
from recsys_emb.core.ops.pruning import prune
from recsys_emb.core.ops.spectrum import leading_patterns
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.base import Job, Ladders, Part, Settings, SparsePart
from recsys_emb.recommend.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.recency import rounded

LARGEST_TABLE = 2**24  # weights
ROUNDING = 1e-4  # of an item's weight for itself: anything less is no true neighbour


class Neighbours(SparsePart):
    """With Z the users x items matrix, scaled down for long histories and popular items, B = Zᵀ (ZZᵀ + penalty)⁻¹ Z.

    The `rank` largest eigenvalues s of ZZᵀ are treated exactly, and the rest as if equal to the least of them, c.
    Then (penalty + c) B = ZᵀZ - ZᵀU (s - c) / (s + penalty) UᵀZ: co-occurrence, less a thin product. That is
    formed a block of rows at a time, and each row is cut to its strongest `neighbours`. Raising the weights to
    the power `sharpness` quiets the weak ones, which are mostly chance.
    """

    name = "neighbours"
    public_settings: ClassVar = {"penalty": checks.positive_number}

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        # A long history sums many rows, so that more of their weak weights tell.
        usual_length = len(histories.indices) // max(1, int((histories.lengths > 0).sum()))
        affordable = int(2e11 / job.item_count**2) // 32 * 32
        return {
            "penalty": max(
                100.0, rounded(2 * math.sqrt(_crowding(histories.lengths) * _crowding(histories.indices.bincount())))
            ),
            "item_power": 0.25,
            "user_power": 0.2,
            "sharpness": 1.1,
            "rank": int(job.effort.size * min(256, max(16, affordable))),
            "neighbours": min(max(200, 10 * usual_length), 1000, max(50, LARGEST_TABLE // job.item_count)),
        }

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        scales = (histories.indices.bincount(histories.weights, job.item_count).float() + 1) ** -settings["item_power"]
        by_user = _scaled(histories, scales, settings["user_power"])
        by_item = by_user.transpose(job.item_count)
        values, patterns = leading_patterns(by_user, by_item, settings["rank"], job.seed)
        excess = patterns * (values - values[0]) / (values + settings["penalty"])
        columns = 1 / (scales * (values[0] + settings["penalty"]))  # the scaling is undone on the way out
        weights = Scores(
            job.item_count,
            DenseTerm(-excess * scales[:, None], DotTable(patterns * columns[:, None])),
            [SparseTerm(_weighted(by_item, scales[by_item.owners]), _weighted(by_user, columns[by_user.indices]))],
        )
        lengths, indices, kept = [], [], []
        for first, _, block in weights.blocks():
            rounding = ROUNDING * block.diagonal(first).abs()
            block.diagonal(first).zero_()
            rows = prune(block, settings["neighbours"])
            rows = rows.where(rows.weights.abs() > rounding[rows.owners])
            lengths.append(rows.lengths)
            indices.append(rows.indices.int())
            kept.append(rows.weights * rows.weights.abs() ** (settings["sharpness"] - 1))
        return {"offsets": running_total(torch.cat(lengths)), "indices": torch.cat(indices), "weights": torch.cat(kept)}

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        return {
            "penalty": [rounded(self.settings["penalty"] * 2.0**step) for step in range(-6, 7)],
            "sharpness": (0.9, 1.1, 1.3, 1.5),
            "item_power": (0.5, 0.38, 0.25, 0.12, 0.0),
            "user_power": (0.0, 0.2, 0.4),
        }

    def work(self, histories: Histories) -> float:
        meetings = float(histories.lengths.square().sum())
        rank = self.settings["rank"]
        return self.item_count**2 * (rank + 64) + 100 * meetings + 50 * rank * len(histories.indices)


def _scaled(histories: Histories, item_scales: Tensor, user_power: float) -> Bags:
    """Z keeps the overall size of the unscaled matrix, so that `penalty` is in the units that EASE's has."""
    weights = (
        histories.weights * item_scales[histories.indices] * (histories.lengths + 1.0)[histories.owners] ** -user_power
    )
    return Bags(histories.offsets, histories.indices, weights * (histories.weights.norm() / weights.norm()))


def _crowding(counts: Tensor) -> float:
    """The size of the group that an ordinary event is in."""
    return float(counts.square().sum() / counts.sum().clamp(min=1))


def _weighted(bags: Bags, factors: Tensor) -> Bags:
    return replace(bags, weights=bags.weights * factors)
