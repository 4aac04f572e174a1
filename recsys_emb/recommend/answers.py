"""Lists and scores from a fitted model, and their form as tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import TopK
from recsys_emb.errors import SettingError
from recsys_emb.recommend import reasons, variety
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.model import Model

HISTORIES_AT_ONCE = 2**16
_SOURCES = pd.Index(["popular", "personal"])


@dataclass(frozen=True)
class Wanted:
    """What kind of list."""

    k: int
    diversity: float
    explain: bool

    @classmethod
    def checked(cls, k: Any, diversity: Any, explain: Any, model: Model) -> Self:
        k = min(checks.list_length(k), len(model.items))
        if not 0 <= checks.finite_number("diversity", diversity) <= 1:
            raise SettingError(f"diversity must be from 0 to 1, not {diversity!r}.")
        if diversity and k > variety.LONGEST_LIST:
            raise SettingError(f"With diversity, k must be at most {variety.LONGEST_LIST:,}.")
        return cls(k, float(diversity), checks.flag("explain", explain))


def recommendations(
    model: Model, histories: Histories, wanted: Wanted, allowed: Tensor, banned: Bags
) -> tuple[np.ndarray, dict[str, object]]:
    """Which history each result row is for, and the result's columns."""
    lists = TopK.blank(len(histories), wanted.k, model.device)
    personal = torch.zeros(len(histories), dtype=torch.int64, device=model.device)
    because = torch.full((len(histories) * wanted.explain, wanted.k, reasons.MOST), -1, device=model.device)
    for chosen, blend in _by_source(model, histories):
        some, barred = (
            (histories, banned) if len(chosen) == len(histories) else (histories.take(chosen), banned.take(chosen))
        )
        personal[chosen] = int(blend is not model.fallback)
        count = variety.candidates_for(wanted.k) if wanted.diversity else wanted.k
        found = blend.scores(some).top(count, allowed, barred)
        if wanted.diversity:
            found = variety.varied(found, model.likeness, wanted.k, wanted.diversity)
        lists.items[chosen], lists.scores[chosen] = found
        if wanted.explain:
            because[chosen] = reasons.reasons(blend, some, found.items)
    owners, columns = as_columns(lists, "item_id", model.items.categories)
    columns["source"] = _SOURCES.take(personal.cpu().numpy()[owners])
    columns |= name_column(model, lists)
    return owners, columns | (_reason_columns(model, because[lists.items >= 0]) if wanted.explain else {})


def pair_scores(model: Model, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    places, distinct = pd.factorize(users)
    owners, wanted = (torch.from_numpy(rows).to(model.device) for rows in (places, items))
    positions = Bags.from_pairs(owners, torch.arange(len(items), device=model.device), len(distinct))
    histories = model.histories.take(torch.from_numpy(distinct).to(model.device))
    result = torch.empty(len(items), dtype=torch.float32, device=model.device)
    for chosen, blend in _by_source(model, histories):
        mine, scores = positions.take(chosen), blend.scores(histories.take(chosen))
        result[mine.indices] = scores.at(Bags(mine.offsets, wanted[mine.indices], mine.weights))
    return result.cpu().numpy()


def as_columns(lists: TopK, id_column: str, known: pd.Index) -> tuple[np.ndarray, dict[str, object]]:
    """Which list each result row is from, and the ID, rank and score columns."""
    rows, scores = lists.items.cpu().numpy(), lists.scores.cpu().numpy()
    filled = rows >= 0
    owners, places = filled.nonzero()
    return owners, {
        id_column: known.take(rows[filled] - RESERVED),
        "rank": places + 1,
        "score": scores[filled],
    }


def name_column(model: Model, lists: TopK) -> dict[str, object]:
    if model.names is None:
        return {}
    return {"name": model.names.take(lists.items[lists.items >= 0].cpu().numpy())}


def _reason_columns(model: Model, because: Tensor) -> dict[str, object]:
    rows = because.cpu().numpy()
    ends, rows = (rows >= 0).sum(1).cumsum().tolist(), rows[rows >= 0]

    def as_lists(cells: list[Any]) -> pd.Series:
        return pd.Series([cells[start:stop] for start, stop in pairwise([0, *ends])], dtype=object)

    found = model.items.categories.take(rows - RESERVED).tolist()
    if model.names is None:
        return {"because": as_lists(found)}
    names = [name or str(item) for name, item in zip(model.names.take(rows).tolist(), found, strict=True)]
    return {"because": as_lists(found), "because_names": as_lists(names)}


def _by_source(model: Model, histories: Histories) -> Iterator[tuple[Tensor, Blend]]:
    """Runs of histories, each with the blend that answers for it."""
    interests = histories.interests()
    warm = interests.where(~model.cold[interests.indices]).lengths > 0
    described = torch.zeros_like(warm)
    if model.by_features is not None and model.vector_member is not None and not warm.all():
        rest = (~warm).nonzero()[:, 0]
        described[rest] = model.vector_member.queries(histories.take(rest)).any(1)
    for blend, mine in ((model.blend, warm), (model.by_features, described), (model.fallback, ~warm & ~described)):
        if blend is not None and len(chosen := mine.nonzero()[:, 0]):
            yield from ((run, blend) for run in chosen.split(HISTORIES_AT_ONCE))
