"""EASE (Steck, 2019): ridge regression of each item on the others, here with no items x items matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.sparse import prune_rows, replace_rows_and_columns
from recsys_emb.core.ops.svd import WarmStart, degree_normalize, randomized_svd
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.histories import Histories, round_to_two_digits
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.tables import ItemToItemScorer, affordable_row_length, pad_rows

MAX_HISTORY = 5000  # items. Counting co-occurrences takes time quadratic in the length of a history
TOLERANCE = 1e-4  # relative to an item's weight for itself: anything less is rounding error
MIN_ROWS = 200  # that an update computes again
OVERFULL = 1.5  # times the limit: a row that updates have made longer is computed again


class EASE(ItemToItemScorer):
    """With Z the normalised users x items matrix, the weights are B = Zᵀ (ZZᵀ + penalty)⁻¹ Z, less the diagonal.

    The `rank` largest eigenvalues s of ZZᵀ are treated exactly, and the rest as if equal to the least of them, c.
    Then (penalty + c) B = ZᵀZ - ZᵀU (s - c) / (s + penalty) UᵀZ: co-occurrence, less a low-rank product. That is
    computed a block of rows at a time, and each row is cut to its strongest `neighbours`. Raising the weights to
    the power `sharpness` quiets the weak ones, which are mostly chance.
    """

    name = "neighbours"
    description = "items that go with those in the user's history"
    takes_dislikes = True
    main_settings = ("penalty",)
    setting_checks: ClassVar = {
        "penalty": checks.positive_number,
        "item_power": checks.finite_number,
        "user_power": checks.finite_number,
        "sharpness": checks.positive_number,
        "rank": size_setting,
        "neighbours": size_setting,
    }

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        histories, item_count = _truncate(histories), context.item_count
        pairs, lengths, counts = len(histories.indices), histories.lengths, histories.indices.bincount()
        # The larger the groups that an ordinary pair is in, the larger the eigenvalues that the penalty must meet.
        group_size = math.sqrt(float(lengths.square().sum()) * float(counts.square().sum())) / max(1, pairs)
        # A long history sums many rows, so that more of their weak weights matter.
        mean_length = pairs // max(1, int((lengths > 0).sum()))
        neighbours = max(400, int(context.effort.size * min(10 * mean_length, 1000)))
        wanted_rank = max(128, min(256, pairs // 800 // 32 * 32))
        affordable_rank = max(32, int(5e11 / item_count**2) // 32 * 32)
        return {
            "penalty": round_to_two_digits(max(100, 2 * group_size, 4 * pairs / item_count)),
            "item_power": 0.25,
            "user_power": 0.2,
            "sharpness": 1.2,
            "rank": int(context.effort.size * min(affordable_rank, wanted_rank)),
            "neighbours": affordable_row_length(neighbours, item_count),
        }

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        if start is not None and start.changed_settings(settings) == {"sharpness"}:
            power = settings["sharpness"] / start.settings["sharpness"]
            return {**start.tensors, "weights": _signed_power(start.tensors["weights"], power)}
        matrix = _WeightMatrix(_truncate(histories), settings, context)
        totals = histories.popularity(context.item_count)  # as each row was computed, to tell when it is stale
        return {**vars(matrix.table()), "patterns": matrix.singular_vectors, "totals": totals}

    def relearn(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Tensors:
        """Compute only the stale rows: those of new items, and of the items whose popularity has changed most."""
        count = context.item_count
        budget = max(MIN_ROWS, int(info.cost_share * count / 2))
        if 4 * budget >= count:  # from a quarter of the rows, patching the table saves little
            return self.learn(histories, self.settings, context, None)
        then, now = pad_rows(self.tensors["totals"], count), histories.popularity(count)
        overfull = pad_rows(self.table.lengths, count) > OVERFULL * self.settings["neighbours"]
        stale = (info.new_items & (now > 0)) | overfull
        stale[((now - then).abs() / (then + 1)).topk(budget).indices] = True
        warm_start = WarmStart(pad_rows(self.tensors["patterns"], count), info.cost_share)
        matrix = _WeightMatrix(_truncate(histories), self.settings, context, warm_start)
        table = matrix.refresh(self.table, stale)
        return {**vars(table), "patterns": matrix.singular_vectors, "totals": torch.where(stale, now, then)}

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {
            "penalty": [round_to_two_digits(self.settings["penalty"] * 2.0**step) for step in range(6, -7, -1)],
            "sharpness": (1.0, 1.2, 1.4, 1.6),
            "item_power": (0.5, 0.38, 0.25, 0.12, 0.0),
            "user_power": (0.0, 0.2, 0.4),
        }

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        table, rank = 400 * len(self.tensors["weights"]), self.settings["rank"]
        if set(change) == {"sharpness"}:
            return table
        svd = rank * (100 * len(histories.indices) + 20 * rank * len(histories))
        cooccurrences = float(histories.lengths.clamp(max=MAX_HISTORY).square().sum())
        return 6 * table + svd + 60 * cooccurrences + self.item_count**2 * (rank / 2 + 50)


class _WeightMatrix:
    """B in factored form, with the normalisation undone so that it takes and gives plain strengths."""

    def __init__(
        self, histories: Histories, settings: Settings, context: FitContext, warm_start: WarmStart | None = None
    ) -> None:
        count = context.item_count
        by_user, self._scales = degree_normalize(histories, count, settings["item_power"], settings["user_power"])
        self._settings = settings
        self._by_item = by_user.transpose(count)
        self._eigenvalues, self.singular_vectors = randomized_svd(
            by_user, self._by_item, settings["rank"], context.seed, warm_start
        )
        column_scales = 1 / (self._scales * (self._eigenvalues[0] + settings["penalty"]))
        self._by_user = replace(by_user, weights=by_user.weights * column_scales[by_user.indices])
        self._low_rank = self.singular_vectors * column_scales[:, None]

    def table(self) -> Bags:
        every_item = torch.arange(len(self._scales), device=self._scales.device)
        return Bags.concat([rows for _, _, rows in self._blocks(every_item)])

    def refresh(self, table: Bags, stale: Tensor) -> Bags:
        """Give an earlier `table` new rows for the `stale` items, a mask. By symmetry, those give their columns."""
        sharpness, squares = self._settings["sharpness"], self._scales.square()
        # Another row takes in what beats its weakest weight, and more while it is short, so it stays near the limit.
        weakest = torch.segment_reduce(table.weights.abs(), "min", offsets=table.offsets).nan_to_num(posinf=0)
        thresholds = _signed_power(weakest, 1 / sharpness) * (table.lengths / self._settings["neighbours"]).square()
        thresholds = pad_rows(thresholds, len(stale)).masked_fill(stale, torch.inf) / squares
        cells = []
        for items, block, rows in self._blocks(stale.nonzero()[:, 0]):
            positions, others = (block.abs() > torch.outer(squares[items], thresholds)).nonzero(as_tuple=True)
            mirrored = block[positions, others] * squares[others] / squares[items][positions]
            cells.append((items[rows.owners], rows.indices.long(), rows.weights))
            cells.append((others, items[positions], _signed_power(mirrored, sharpness)))
        owners, indices, weights = map(torch.cat, zip(*cells, strict=True))
        return replace_rows_and_columns(table, stale, Bags.from_pairs(owners, indices, len(stale), weights))

    def _blocks(self, items: Tensor) -> Iterator[tuple[Tensor, Tensor, Bags]]:
        """Some of the `items` at a time, their whole rows, and those rows pruned as the table holds them."""
        values, scales, users = self._eigenvalues, self._scales[items], self._by_item.take(items)
        excess = self.singular_vectors[items] * (values - values[0]) / (values + self._settings["penalty"])
        low_rank = DenseTerm(-excess * scales[:, None], self._low_rank)
        cooccurrence = SparseTerm(replace(users, weights=users.weights * scales[users.owners]), self._by_user)
        for start, stop, block in Scores(len(self._scales), low_rank, [cooccurrence]).blocks():
            diagonal = torch.arange(stop - start, device=items.device), items[start:stop]
            floors = TOLERANCE * block[diagonal].abs()
            block[diagonal] = 0
            rows = prune_rows(block, self._settings["neighbours"], floors)
            weights = _signed_power(rows.weights, self._settings["sharpness"])
            yield items[start:stop], block, Bags(rows.offsets, rows.indices.int(), weights)


def _signed_power(weights: Tensor, power: float) -> Tensor:
    return weights.abs().pow_(power).copysign_(weights)


def _truncate(histories: Histories) -> Histories:
    if (histories.lengths > MAX_HISTORY).any():
        return histories.where(histories.distance_from_end < MAX_HISTORY)
    return histories
