"""EASE (Steck, 2019): ridge regression of each item on the others, here with no items x items matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import product_at
from recsys_emb.core.ops.pruning import prune_rows, pruned_product, replace_rows_and_columns
from recsys_emb.core.ops.sharded import gather_rows, pruned_sum
from recsys_emb.core.ops.sparse import add_sparse_product
from recsys_emb.core.ops.svd import degree_normalize, randomized_svd
from recsys_emb.core.padding import pad_bags
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm
from recsys_emb.recommend.histories import Histories, round_to_two_digits
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.compression import prune_table
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.tables import ItemToItemScorer, affordable_row_length, pad_rows

MAX_HISTORY = 5000  # items. Counting co-occurrences takes time quadratic in the length of a history
TOLERANCE = 1e-4  # relative to an item's weight for itself: anything less is rounding error
HEAD_CELLS, MIN_HEAD = 2**27, 256  # all rows are computed in so many cells of the head, or at least so many columns
LARGE_CATALOGUE, WEIGHTS_PER_USER = 50_000, 40  # past so many items, most are rare, and get only so long a row
TAIL_CANDIDATES = 2  # for each of those weights: other columns in which a row is computed
MAX_VECTOR_NUMBERS = 11_000_000  # items x rank
CHUNK_CELLS = 2**24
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
    is_shardable = True
    main_settings = ("penalty",)
    setting_checks: ClassVar = {
        "penalty": checks.positive_number,
        "item_power": checks.finite_number,
        "user_power": checks.finite_number,
        "sharpness": checks.positive_number,
        "rank": size_setting,
        "neighbours": size_setting,
        "density": checks.from_0_to_1,
    }
    quantized = ("weights",)

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        histories, item_count = _truncate(histories), context.item_count
        lengths, counts, total = histories.lengths, context.item_counts(histories), context.group.total
        pairs = int(counts.sum())
        # The larger the groups that an ordinary pair is in, the larger the eigenvalues that the penalty must meet.
        group_size = math.sqrt(total(lengths.square().sum()) * float(counts.square().sum())) / max(1, pairs)
        # A long history sums many rows, so that more of their weak weights matter.
        mean_length = pairs // max(1, int(total((lengths > 0).sum())))
        neighbours = max(400, int(context.effort.size * min(10 * mean_length, 1000)))
        wanted_rank = max(128, min(256, pairs // 800 // 32 * 32))
        affordable_rank = max(32, MAX_VECTOR_NUMBERS // item_count // 32 * 32)
        return {
            "penalty": round_to_two_digits(max(100, 2 * group_size, 4 * pairs / item_count)),
            "item_power": 0.25,
            "user_power": 0.2,
            "sharpness": 1.2,
            "rank": int(context.effort.size * min(affordable_rank, wanted_rank)),
            "neighbours": affordable_row_length(neighbours, item_count),
            "density": 1.0,
        }

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        if start is not None and start.changed_settings(settings) == {"sharpness"}:
            power = settings["sharpness"] / start.settings["sharpness"]
            return {**start.tensors, "weights": _signed_power(start.tensors["weights"], power)}
        rows, items = _WeightMatrix(_truncate(histories), settings, context).own_rows()
        table = gather_rows(rows, items, context.item_count, context.group)
        # As each row was computed, to tell when it is stale.
        totals = context.group.all_reduce_(histories.popularity(context.item_count))
        return {**vars(prune_table(table, totals, settings.get("density", 1))), "totals": totals}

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
        table = _WeightMatrix(_truncate(histories), self.settings, context).refresh(self.table, stale)
        if self.settings.get("density", 1) < 1:  # the rows stay as long, on average, as they were
            table = prune_table(
                table, now, len(self.table.indices) * count / len(self.table) / max(1, len(table.indices))
            )
        return {**vars(table), "totals": torch.where(stale, now, then)}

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
        cells = self.item_count * _head_width(self.item_count)
        return 6 * table + svd + 60 * cooccurrences + cells * (rank / 2 + 50)


class _WeightMatrix:
    """B in factored form, with the normalisation undone so that it takes and gives plain strengths.

    A row is computed in the columns of the `head`, which are the commonest items, and in those of the tail that it
    meets most. Elsewhere it has little but the low-rank term, which is small unless the item is common.

    Of several processes, each counts co-occurrences among its own users, and finishes some of the rows.
    """

    def __init__(self, histories: Histories, settings: Settings, context: FitContext) -> None:
        count, group, user_counts = context.item_count, context.group, context.item_counts(histories)
        powers = settings["item_power"], settings["user_power"]
        by_user, self._scales = degree_normalize(histories, count, *powers, group)
        self._settings, self._group = settings, group
        self._by_item = by_user.transpose(count)
        values, self._vectors = randomized_svd(by_user, self._by_item, settings["rank"], context.seed, group=group)
        self._excess = (values - values[0]) / (values + settings["penalty"])
        self._column_scales = 1 / (self._scales * (values[0] + settings["penalty"]))
        by_user = Bags(by_user.offsets, by_user.indices, by_user.weights * self._column_scales[by_user.indices])
        self._head = (-user_counts).argsort(stable=True)[: _head_width(count)].sort().values
        places = self._head.new_full((count,), -1)
        places[self._head] = torch.arange(len(self._head), device=places.device)
        in_head = replace(by_user, indices=places[by_user.indices])
        self._in_head = in_head.where(in_head.indices >= 0).narrowed()
        self._lengths = torch.full_like(places, settings["neighbours"])  # the most weights of each row
        if count > LARGE_CATALOGUE:
            self._lengths.clamp_(max=WEIGHTS_PER_USER * user_counts.clamp(min=1))
        self._in_tail = by_user.where(in_head.indices < 0).narrowed()

    def own_rows(self) -> tuple[Bags, Tensor]:
        """This process's rows of the table, and their items."""
        every_item = torch.arange(len(self._scales), device=self._scales.device)
        items, rows = zip(*((block.items, self._pruned(block)) for block in self._blocks(every_item)), strict=True)
        return Bags.concat(rows), torch.cat(items)

    def refresh(self, table: Bags, stale: Tensor) -> Bags:
        """Give an earlier `table` new rows for the `stale` items, a mask. By symmetry, those give their columns."""
        sharpness, squares = self._settings["sharpness"], self._scales.square()
        # Another row takes in what beats its weakest weight, and more while it is short, so it stays near the limit.
        weakest = torch.segment_reduce(table.weights.abs(), "min", offsets=table.offsets).nan_to_num(posinf=0)
        thresholds = _signed_power(weakest, 1 / sharpness) * (table.lengths / self._settings["neighbours"]).square()
        thresholds = pad_rows(thresholds, len(stale)).masked_fill(stale, torch.inf) / squares
        cells = []
        for block in self._blocks(stale.nonzero()[:, 0]):
            items, rows = block.items, self._pruned(block)
            columns = block.columns().long()
            positions, places = (block.cells.abs() > squares[items, None] * thresholds[columns]).nonzero(as_tuple=True)
            others = columns[positions, places]
            mirrored = block.cells[positions, places] * squares[others] / squares[items][positions]
            cells.append((items[rows.owners], rows.indices.long(), rows.weights))
            cells.append((others, items[positions], _signed_power(mirrored, sharpness)))
        owners, indices, weights = map(torch.cat, zip(*cells, strict=True))
        return replace_rows_and_columns(table, stale, Bags.from_pairs(owners, indices, len(stale), weights))

    def _blocks(self, wanted: Tensor) -> Iterator["_Block"]:
        """The rows of some of the `wanted` items at a time."""
        vectors, head, group = self._vectors, self._head, self._group
        head_vectors = vectors[head] * self._column_scales[head, None]
        cells = CHUNK_CELLS if group.size == 1 else CHUNK_CELLS // 4  # there are copies to send and to receive
        height = max(2 * group.size, cells // len(head))  # so that every process has a row
        for items in wanted.tensor_split(math.ceil(len(wanted) / height)):
            users, mine = self._by_item.take(items), group.own_rows(len(items))
            users = replace(users, weights=users.weights * self._scales[items][users.owners])
            lengths = TAIL_CANDIDATES * self._lengths[items]
            tail = pruned_product(users, self._in_tail, len(vectors), lengths)
            tail = pruned_sum(tail, len(vectors), lengths[mine], group)
            items = items[mine]
            scales = self._scales[items]
            queries = vectors[items] * -self._excess * scales[:, None]
            tail.weights.addcmul_(product_at(queries, vectors, tail), self._column_scales[tail.indices])
            tail = tail.where(tail.indices != items[tail.owners])
            own = group.reduce_scatter(users.norms().square()) / scales + (queries * vectors[items]).sum(1)
            floors = TOLERANCE * (own * self._column_scales[items]).abs()
            for start, stop, block in self._head_cells(DenseTerm(queries, head_vectors), users):
                yield _Block.of(items[start:stop], head, block, tail.span(start, stop), floors[start:stop])

    def _head_cells(self, low_rank: DenseTerm, users: Bags) -> Iterator[tuple[int, int, Tensor]]:
        """As `Scores.blocks`, of this process's rows."""
        width, counts = len(self._head), SparseTerm(users, self._in_head)
        if self._group.size == 1:
            yield from Scores(width, low_rank, [counts]).blocks()
            return
        partial = users.weights.new_zeros(len(users), width)
        add_sparse_product(partial, counts)
        cells = self._group.reduce_scatter(partial).addmm_(low_rank.queries, low_rank.table.T)
        yield 0, len(cells), cells

    def _pruned(self, block: "_Block") -> Bags:
        """Its rows as the table holds them."""
        rows, columns = prune_rows(block.cells, self._lengths[block.items], block.floors), block.columns()
        starts = torch.arange(0, columns.numel(), columns.shape[1], device=columns.device)
        weights = _signed_power(rows.weights, self._settings["sharpness"])
        return Bags(rows.offsets, columns.take(rows.by_entry(starts) + rows.indices), weights)


class _Block(NamedTuple):
    """Some rows of B, less the diagonal. The `cells` of each are in the `head`, and then in its own `tail`."""

    items: Tensor
    head: Tensor
    tail: Tensor
    cells: Tensor
    floors: Tensor

    @classmethod
    def of(cls, items: Tensor, head: Tensor, cells: Tensor, tail: Bags, floors: Tensor) -> Self:
        rows, places = torch.arange(len(items), device=items.device), torch.searchsorted(head[:-1], items)
        cells[rows, places] *= head[places] != items
        columns, is_filled = pad_bags(tail)
        if len(tail.indices):
            cells = torch.cat([cells, cells.new_zeros(columns.shape).masked_scatter_(is_filled, tail.weights)], 1)
        return cls(items, head, columns[:, : cells.shape[1] - len(head)], cells, floors)

    def columns(self) -> Tensor:
        """The item of each cell."""
        return torch.cat([self.head.int().expand(len(self.items), -1), self.tail.int()], 1)


def _head_width(item_count: int) -> int:
    cells = HEAD_CELLS if item_count <= LARGE_CATALOGUE else HEAD_CELLS // 2  # short rows need fewer
    return min(item_count, max(MIN_HEAD, cells // item_count))


def _signed_power(weights: Tensor, power: float) -> Tensor:
    return weights.abs().pow_(power).copysign_(weights)


def _truncate(histories: Histories) -> Histories:
    if (histories.lengths > MAX_HISTORY).any():
        return histories.where(histories.distance_from_end < MAX_HISTORY)
    return histories
