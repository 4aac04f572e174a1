"""Ridge regression of each item on the others, as in EASE (Steck, 2019), with no items x items matrix."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.ops.sparse import prune_rows, replace_rows_and_columns
from recsys_emb.core.ops.svd import WarmStart, degree_normalize, randomized_svd
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.data import Histories, rounded
from recsys_emb.recommend.scorers.base import ItemToItemScorer, Scorer, SearchSpace, Settings, pad_rows, row_length
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo

ROUNDING = 1e-4  # of an item's weight for itself: anything less is no true neighbour
LONGEST_HISTORY = 5000  # every two items of one meet, so the time goes by the square of its length
FEWEST_ROWS = 200  # that an update forms again
OVERFULL = 1.5  # times the limit: a row that updates have made longer is formed again


class Weights:
    """B, with the balancing of its rows and columns undone, so that it takes and gives plain strengths."""

    def __init__(
        self, histories: Histories, settings: Settings, context: FitContext, earlier: WarmStart | None = None
    ) -> None:
        by_user, self._scales = degree_normalize(
            histories, context.item_count, settings["item_power"], settings["user_power"]
        )
        self._settings, self._by_item = settings, by_user.transpose(context.item_count)
        values, self.patterns = randomized_svd(by_user, self._by_item, settings["rank"], context.seed, earlier)
        self._values = values
        columns = 1 / (self._scales * (values[0] + settings["penalty"]))
        self._targets = replace(by_user, weights=by_user.weights * columns[by_user.indices])
        self._thin = DotTable(self.patterns * columns[:, None])

    def table(self) -> Bags:
        every = torch.arange(len(self._scales), device=self._scales.device)
        return Bags.concat([rows for _, _, rows in self._blocks(every)])

    def renewed(self, table: Bags, stale: Tensor) -> Bags:
        """An earlier `table`, with new rows for the `stale` items, a mask. By symmetry, those give their columns."""
        sharpness, squares = self._settings["sharpness"], self._scales.square()
        # Another row takes in what beats its weakest weight. The bar follows its length, which so stays near the limit.
        weakest = torch.segment_reduce(table.weights.abs(), "min", offsets=table.offsets).nan_to_num(posinf=0)
        bars = sharpened(weakest, 1 / sharpness) * (table.lengths / self._settings["neighbours"]).square()
        bars, cells = pad_rows(bars, len(stale)).masked_fill(stale, torch.inf) / squares, []
        for items, block, rows in self._blocks(stale.nonzero()[:, 0]):
            places, others = (block.abs() > torch.outer(squares[items], bars)).nonzero(as_tuple=True)
            mirrored = block[places, others] * squares[others] / squares[items][places]
            cells.append((items[rows.owners], rows.indices.long(), rows.weights))
            cells.append((others, items[places], sharpened(mirrored, sharpness)))
        owners, indices, weights = map(torch.cat, zip(*cells, strict=True))
        return replace_rows_and_columns(table, stale, Bags.from_pairs(owners, indices, len(stale), weights))

    def _blocks(self, items: Tensor) -> Iterator[tuple[Tensor, Tensor, Bags]]:
        """Some of the `items` at a time: their whole rows, and those rows as the table holds them."""
        values, scales, sources = self._values, self._scales[items], self._by_item.take(items)
        excess = self.patterns[items] * (values - values[0]) / (values + self._settings["penalty"])
        sources = replace(sources, weights=sources.weights * scales[sources.owners])
        thin, shared = DenseTerm(-excess * scales[:, None], self._thin), SparseTerm(sources, self._targets)
        for start, stop, block in Scores(len(self._scales), thin, [shared]).blocks():
            own = torch.arange(stop - start, device=items.device), items[start:stop]
            floors = ROUNDING * block[own].abs()
            block[own] = 0
            rows = prune_rows(block, self._settings["neighbours"], floors)
            weights = sharpened(rows.weights, self._settings["sharpness"])
            yield items[start:stop], block, Bags(rows.offsets, rows.indices.int(), weights)


def sharpened(weights: Tensor, power: float) -> Tensor:
    return weights.abs().pow_(power).copysign_(weights)


class EASE(ItemToItemScorer):
    """With Z the balanced users x items matrix, the weights are B = Zᵀ (ZZᵀ + penalty)⁻¹ Z, less the diagonal.

    The `rank` largest eigenvalues s of ZZᵀ are treated exactly, and the rest as if equal to the least of them, c.
    Then (penalty + c) B = ZᵀZ - ZᵀU (s - c) / (s + penalty) UᵀZ: co-occurrence, less a thin product. That is
    formed a block of rows at a time, and each row is cut to its strongest `neighbours`. Raising the weights to
    the power `sharpness` quiets the weak ones, which are mostly chance.
    """

    name = "neighbours"
    public_settings: ClassVar = {"penalty": checks.positive_number}

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        histories = _latest(histories)
        pairs, lengths, counts = len(histories.indices), histories.lengths, histories.indices.bincount()
        # The larger the groups that an ordinary pair is in, the larger the eigenvalues that the penalty must meet.
        crowding = math.sqrt(float(lengths.square().sum()) * float(counts.square().sum())) / max(1, pairs)
        usual_length = pairs // max(1, int((lengths > 0).sum()))
        # A long history sums many rows, so that more of their weak weights tell.
        wanted = int(context.effort.size * min(10 * usual_length, 1000))
        affordable_rank = int(2e11 / context.item_count**2) // 32 * 32
        return {
            "penalty": rounded(max(100, 2 * crowding, 4 * pairs / context.item_count)),
            "item_power": 0.25,
            "user_power": 0.2,
            "sharpness": 1.2,
            "rank": int(
                context.effort.size * min(max(32, affordable_rank), max(128, min(256, pairs // 800 // 32 * 32)))
            ),
            "neighbours": row_length(max(400, wanted), context.item_count),
        }

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        if start is not None and start.changes(settings) == {"sharpness"}:
            power = settings["sharpness"] / start.settings["sharpness"]
            return {**start.tensors, "weights": sharpened(start.tensors["weights"], power)}
        weights = Weights(_latest(histories), settings, context)
        return {**vars(weights.table()), "patterns": weights.patterns, "totals": _totals(histories, context)}

    def relearn(self, histories: Histories, change: UpdateInfo, context: FitContext) -> Mapping[str, Tensor]:
        """Of the items that are new, and those whose total strength has changed most since their rows were formed."""
        count = context.item_count
        budget = max(FEWEST_ROWS, int(change.work * count / 2))
        if 4 * budget >= count:
            return self.learn(histories, self.settings, context, None)
        then, now = pad_rows(self.tensors["totals"], count), _totals(histories, context)
        overfull = pad_rows(self.table.lengths, count) > OVERFULL * self.settings["neighbours"]
        stale = (change.unlearned & (now > 0)) | overfull
        stale[((now - then).abs() / (then + 1)).topk(budget).indices] = True
        weights = Weights(
            _latest(histories),
            self.settings,
            context,
            WarmStart(pad_rows(self.tensors["patterns"], count), change.work),
        )
        table = weights.renewed(self.table, stale)
        return {**vars(table), "patterns": weights.patterns, "totals": torch.where(stale, now, then)}

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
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


def _totals(histories: Histories, context: FitContext) -> Tensor:
    return histories.indices.bincount(histories.weights, context.item_count).float()
