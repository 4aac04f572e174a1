"""Ridge regression of each item on the others, as in EASE (Steck, 2019), with no items x items matrix."""

import math
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.svd import WarmStart
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Ladders, Part, Settings, padded
from recsys_emb.recommend.parts.job import Change, Job
from recsys_emb.recommend.parts.neighbour_weights import Weights, sharpened
from recsys_emb.recommend.parts.sparse import ItemToItemPart, row_length
from recsys_emb.recommend.recency import rounded

LONGEST_HISTORY = 5000  # every two items of one meet, so the time goes by the square of its length
FEWEST_ROWS = 200  # that an update forms again
OVERFULL = 1.5  # times the limit: a row that updates have made longer is formed again


class Neighbours(ItemToItemPart):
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
        histories = _latest(histories)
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
            "neighbours": row_length(max(400, wanted), job.item_count),
        }

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        if start is not None and start.changes(settings) == {"sharpness"}:
            power = settings["sharpness"] / start.settings["sharpness"]
            return {**start.tensors, "weights": sharpened(start.tensors["weights"], power)}
        weights = Weights(_latest(histories), settings, job)
        return {**vars(weights.table()), "patterns": weights.patterns, "totals": _totals(histories, job)}

    def relearn(self, histories: Histories, change: Change, job: Job) -> Mapping[str, Tensor]:
        """Of the items that are new, and those whose total strength has changed most since their rows were formed."""
        count = job.item_count
        budget = max(FEWEST_ROWS, int(change.work * count / 2))
        if 4 * budget >= count:
            return self.learn(histories, self.settings, job, None)
        then, now = padded(self.tensors["totals"], count), _totals(histories, job)
        overfull = padded(self.table.lengths, count) > OVERFULL * self.settings["neighbours"]
        stale = (change.unlearned & (now > 0)) | overfull
        stale[((now - then).abs() / (then + 1)).topk(budget).indices] = True
        weights = Weights(
            _latest(histories), self.settings, job, WarmStart(padded(self.tensors["patterns"], count), change.work)
        )
        table = weights.renewed(self.table, stale)
        return {**vars(table), "patterns": weights.patterns, "totals": torch.where(stale, now, then)}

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
        meetings = float(histories.lengths.clamp(max=LONGEST_HISTORY).square().sum())
        return 6 * table + spectrum + 60 * meetings + self.item_count**2 * (rank / 2 + 50)


def _latest(histories: Histories) -> Histories:
    return (
        histories.where(histories.distance_from_end < LONGEST_HISTORY)
        if (histories.lengths > LONGEST_HISTORY).any()
        else histories
    )


def _totals(histories: Histories, job: Job) -> Tensor:
    return histories.indices.bincount(histories.weights, job.item_count).float()
