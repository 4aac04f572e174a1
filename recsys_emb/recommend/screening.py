"""Which columns of a side table say anything of who has what, and how far each can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.ops.solvers import Ridge
from recsys_emb.core.ops.svd import degree_normalize, randomized_svd
from recsys_emb.features.column_bags import ColumnBags, concat_columns

PATTERNS = 32
SCALES = (1.0, 0.35, 0.12)
PENALTY = 2.0
FOLDS, STEPS, MOST_ROWS = 4, 6, 20_000
STANDARD_ERRORS, STANDARD_ERRORS_OF_ONE = 3.0, 5.0  # over all targets, and for the best of them


@dataclass(frozen=True)
class Features:
    """The columns that passed, side by side. If none did, all are kept, but they serve cold rows alone."""

    bags: Bags
    width: int
    sparse: Bags  # without the vectors, of which every row has every index
    scales: list[float]  # by column; 0 if it did not pass

    @classmethod
    def screened(cls, columns: Sequence[ColumnBags], row_count: int, events: Bags, width: int, seed: int) -> Self:
        """`events` has a bag for each warm row: an item's users, or a user's items, of whom there are `width`."""
        scales = column_scales(columns, _patterns(events, width, seed), events.lengths, seed)
        return cls.of(columns, scales, row_count, events.offsets.device)

    @classmethod
    def of(cls, columns: Sequence[ColumnBags], scales: list[float], row_count: int, device: torch.device) -> Self:
        passed = [each.scaled(scale) for each, scale in zip(columns, scales, strict=True) if scale]
        kept = sorted(passed or columns, key=lambda each: each.kind == "vector")
        bags, total = concat_columns(kept, row_count)
        sparse = bags.where(bags.indices < sum(each.width for each in kept if each.kind != "vector"))
        return cls(bags.to(device), total, sparse.to(device), scales)

    @property
    def informative(self) -> bool:
        return any(self.scales)


def column_scales(columns: Sequence[ColumnBags], targets: Tensor, counts: Tensor, seed: int) -> list[float]:
    """For each column, the scale at which it best predicts the `targets` of rows that are held out whole.

    It is 0 if that is no better than luck. Only rows that have `counts` of events are used.
    """
    rows = counts.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:MOST_ROWS]]
    centred = targets[rows] - targets[rows].mean(0)
    return [_scale(each.bags.to(rows.device).take(rows), each.width, centred) for each in columns]


def _patterns(events: Bags, width: int, seed: int) -> Tensor:
    """Each row's direction among the strongest patterns of the interactions, and how many it has."""
    matrix, _ = degree_normalize(events, width, 0.3, 0.3)
    _, patterns = randomized_svd(matrix.transpose(width), matrix, PATTERNS, seed)
    return torch.cat([normalize(patterns), 0.2 * events.lengths[:, None].log()], 1)


def _scale(bags: Bags, width: int, targets: Tensor) -> float:
    folds = torch.arange(len(bags), device=targets.device) % FOLDS
    penalties = (PENALTY / torch.tensor(SCALES) ** 2).repeat_interleave(targets.shape[1]).to(targets.device)
    wanted = targets.repeat(1, len(SCALES))
    found = torch.zeros_like(wanted)
    for fold in range(FOLDS):
        table = Ridge(bags.where(folds[bags.owners] != fold), width).solve(wanted, penalties, STEPS)
        found += bag_sums(table, bags.where(folds[bags.owners] == fold))
    by_target = (wanted.square() - (wanted - found).square()).unflatten(1, (len(SCALES), -1))
    gains = by_target.sum(2)
    # A column that predicts one minor target would be lost in the noise of the others.
    passes = _is_clear(gains, STANDARD_ERRORS) or _is_clear(by_target, STANDARD_ERRORS_OF_ONE)
    return SCALES[int(gains.sum(0).argmax())] if passes else 0.0


def _is_clear(gains: Tensor, standard_errors: float) -> bool:
    return bool((gains.sum(0) > standard_errors * (gains - gains.mean(0)).norm(dim=0)).any())
