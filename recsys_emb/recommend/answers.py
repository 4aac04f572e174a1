"""Lists and scores from a fitted model, and their form as tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import Lists, Scores
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.model import Model

_SOURCES = pd.Index(["popular", "personal"])


def recommendations(
    model: Model, histories: Histories, k: int, allowed: Tensor, banned: Bags
) -> tuple[np.ndarray, dict[str, object]]:
    """Which history each result row is for, and the result's columns."""
    lists = Lists.blank(len(histories), min(k, len(model.items)), model.device)
    personal = torch.zeros(len(histories), dtype=torch.int64, device=model.device)
    for chosen, scores, is_personal in _by_source(model, histories):
        personal[chosen] = int(is_personal)
        lists.items[chosen], lists.scores[chosen] = scores.top(k, allowed, banned.take(chosen))
    owners, columns = as_columns(lists, "item_id", model.items.categories)
    columns["source"] = _SOURCES.take(personal.cpu().numpy()[owners])
    return owners, {**columns, **name_column(model, lists)}


def pair_scores(model: Model, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    places, distinct = pd.factorize(users)
    owners, wanted = (torch.from_numpy(rows).to(model.device) for rows in (places, items))
    positions = Bags.from_pairs(owners, torch.arange(len(items), device=model.device), len(distinct))
    histories = model.histories.take(torch.from_numpy(distinct).to(model.device))
    result = torch.empty(len(items), dtype=torch.float32, device=model.device)
    for chosen, scores, _ in _by_source(model, histories):
        mine = positions.take(chosen)
        result[mine.indices] = scores.at(Bags(mine.offsets, wanted[mine.indices], mine.weights))
    return result.cpu().numpy()


def as_columns(lists: Lists, id_column: str, known: pd.Index) -> tuple[np.ndarray, dict[str, object]]:
    """Which list each result row is from, and the ID, rank and score columns."""
    rows, scores = lists.items.cpu().numpy(), lists.scores.cpu().numpy()
    filled = rows >= 0
    owners, places = filled.nonzero()
    return owners, {
        id_column: known.take(rows[filled] - RESERVED),
        "rank": places + 1,
        "score": scores[filled],
    }


def name_column(model: Model, lists: Lists) -> dict[str, object]:
    if model.names is None:
        return {}
    return {"name": model.names.take(lists.items[lists.items >= 0].cpu().numpy())}


def _by_source(model: Model, histories: Histories) -> Iterator[tuple[Tensor, Scores, bool]]:
    """Which histories each blend answers for, its scores, and whether they are personal."""
    interests = histories.interests()
    warm = interests.where(~model.cold[interests.indices]).lengths > 0
    described = torch.zeros_like(warm)
    if model.by_features is not None and model.vector_member is not None and not warm.all():
        rest = (~warm).nonzero()[:, 0]
        described[rest] = model.vector_member.queries(histories.take(rest)).any(1)
    for blend, mine in ((model.blend, warm), (model.by_features, described), (model.fallback, ~warm & ~described)):
        if blend is not None and len(chosen := mine.nonzero()[:, 0]):
            yield chosen, blend.scores(histories.take(chosen)), blend is not model.fallback
