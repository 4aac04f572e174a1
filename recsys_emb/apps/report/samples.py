"""A few users, with what they had and what they were offered."""

from typing import Any, NamedTuple

import numpy as np

from recsys_emb.apps.items import labelled_items
from recsys_emb.evaluation.lists import Evaluation

PLACES = (0.1, 0.37, 0.63, 0.9)  # among the scored users, by the length of their history
SHOWN = 10
AGAIN = "having had it before"  # in place of an item that is its own reason


class Had(NamedTuple):
    label: str
    rating: float | None


class Offered(NamedTuple):
    label: str
    because: list[str]
    is_hit: bool


class Sample(NamedTuple):
    user: Any
    rows: int
    latest: list[Had]
    offered: list[Offered]
    relevant: int


def sample_users(result: Evaluation) -> list[Sample]:
    """They are chosen by their histories alone, so that good lists are not favoured."""
    train, judged = result.tested.train, result.tested.judged
    lengths = train["user_id"].value_counts().reindex(judged["user_id"].unique()).sort_values(kind="stable")
    labels = labelled_items(result.model)["label"].rename(str)

    def sample(user: Any) -> Sample:
        history, wanted = train[train["user_id"] == user], judged["item_id"][judged["user_id"] == user].astype(str)
        latest = (history.sort_values("timestamp", kind="stable") if "timestamp" in train else history)[::-1][:SHOWN]
        lists = result.model.recommend([user], min(result.k, SHOWN), explain=True)
        items = lists["item_id"].astype(str)
        offered = [
            Offered(labels[item], [AGAIN if each == item else labels[each] for each in map(str, because)], is_hit)
            for item, because, is_hit in zip(items, lists["because"], items.isin(wanted), strict=True)
        ]
        had = map(Had, labels[latest["item_id"].astype(str)], latest.get("rating", [None] * len(latest)))
        return Sample(user, len(history), list(had), offered, len(wanted))

    return [sample(user) for user in lengths.index[np.unique(np.multiply(PLACES, len(lengths)).astype(int))]]
