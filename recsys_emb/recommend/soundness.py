"""Whether the pieces of a loaded model fit together. Kernels check no bounds, and a checksum can be forged."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.parts import SparsePart

_BAGS = ("offsets", "indices", "weights")
SPARE_FEATURES = 2**20  # that may be numbered, beyond those that occur
_SIZES = ("nearest", "strongest", "neighbours", "rank", "negatives", "window")
LARGEST_SIZE = 2**16


def check_log(log: EventLog, user_count: int, item_count: int) -> None:
    _need(log.user_count <= user_count and log.item_count <= item_count, "the counts of users and items")
    for rows, count in ((log.users, log.user_count), (log.items, log.item_count)):
        _need(rows.dtype == np.int64 and ((rows >= RESERVED) & (rows < count)).all(), "the events")
    for column in (log.users, log.items, log.ratings, log.amounts, log.times):
        _need(column is None or (column.shape == (len(log),) and np.isfinite(column).all()), "the events")


def check_bags(bags: Bags, width: int | None = None) -> None:
    """With no `width`, the indices are of features."""
    offsets, indices, weights = bags.offsets, bags.indices, bags.weights
    _need(offsets.dtype == torch.int64 and indices.dtype in (torch.int32, torch.int64), "the types of indices")
    _need(weights.dtype == torch.float32 and bool(weights.isfinite().all()), "the weights")
    _need(offsets.ndim == 1 and indices.shape == weights.shape == (int(offsets[-1]),), "the lengths of rows")
    _need(bool(offsets[0] == 0 and (offsets >= 0).all() and (offsets.diff() >= 0).all()), "the lengths of rows")
    width = len(indices) + SPARE_FEATURES if width is None else width
    _need(not len(indices) or 0 <= int(indices.min()) <= int(indices.max()) < width, "the indices")


def check_member(member: Member, warm_count: int, item_count: int) -> None:
    """Items from `warm_count` on are cold."""
    part, emphasis, what = member.part, member.emphasis, f"the tables of {member.part.name}"
    by_item = (emphasis.sources, emphasis.targets, emphasis.cold)
    _need(all(each.shape == (item_count,) for each in by_item) and bool(emphasis.cold[warm_count:].all()), what)
    _need((item_count if part.knows_cold else warm_count) <= part.item_count <= item_count, what)
    _need(member.is_finite and all(each.dtype in _types(name) for name, each in member.tensors().items()), what)
    sizes = [value for name, value in part.settings.items() if name in _SIZES]
    _need(all(isinstance(size, int) and 0 <= size <= LARGEST_SIZE for size in sizes), what)
    if isinstance(part, SparsePart):
        check_bags(Bags(*(part.tensors[name] for name in _BAGS)), None if part.knows_cold else part.item_count)
    for name, tensor in part.tensors.items():
        _need(name in _BAGS or name.startswith("tower.") or _fits(name, tensor, member), what)


def _fits(name: str, tensor: Tensor, member: Member) -> bool:
    rows, dim = member.part.item_count, member.part.settings.get("dim", 1)
    if name == "losses":
        return tensor.ndim == 1
    if name == "patterns":
        return tensor.ndim == 2 and len(tensor) == rows
    shapes = {"table": (rows, dim), "history_table": (rows, dim), "whitener": (dim, dim)}
    return tensor.shape == shapes.get(name, (rows,))


def _types(name: str) -> tuple[torch.dtype, ...]:
    if name in ("offsets", "indices", "counts"):
        return torch.int32, torch.int64
    return (torch.bool,) if name in ("cold", "given") else (torch.float32,)


def _need(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} are out of order")
