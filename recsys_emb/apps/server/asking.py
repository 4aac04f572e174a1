"""The library's calls, each for many subjects at once, and its tables as the items of answers."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from recsys_emb.apps.server.watching import Served

Answer = list[dict[str, Any]]


def for_users(served: Served, users: list[str], **options: Any) -> list[Answer]:
    return _split(served.model.recommend(users, **options), "user_id", users)


def for_baskets(served: Served, baskets: list[list[str]], **options: Any) -> list[Answer]:
    return _split(served.model.recommend_for_each(baskets, **options), "basket", range(len(baskets)))


def similar_to(served: Served, items: list[str], **options: Any) -> list[Answer]:
    table = served.model.similar_items(items, **options)
    return _split(table.rename(columns={"item_id": "asked", "similar_id": "item_id"}), "asked", items)


def matching(served: Served, searches: list[str], k: int) -> list[Answer]:
    return [_items(served.finder.find(words, k)) for words in searches]


def _split(table: pd.DataFrame, column: str, subjects: Iterable[Any]) -> list[Answer]:
    answers = defaultdict(list)
    for item in _items(table):
        answers[str(item.pop(column))].append(item)
    return [answers[str(subject)] for subject in subjects]


def _items(table: pd.DataFrame) -> Answer:
    """IDs are text, since JavaScript would round a long integer."""
    names = table.columns.tolist()
    items = [dict(zip(names, row, strict=True)) for row in table.to_numpy(object).tolist()]
    for item in items:
        item["item_id"] = str(item["item_id"])
        if "because" in item:
            item["because"] = list(map(str, item["because"]))
    return items
