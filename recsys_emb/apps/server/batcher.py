"""Answering together the questions that came while the model was busy. Eight lists cost about what three do alone."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pandas as pd

from recsys_emb.apps.server.watcher import Served, WatchedModel
from recsys_emb.errors import RecsysError

Answer = list[dict[str, Any]]
LARGEST_BATCH = 32

Ask = Callable[..., list[Answer]]  # from what is served, subjects and options, an answer for each subject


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


class Batcher:
    """No question waits for company. One thread answers, since several would only queue for Python's lock."""

    def __init__(self, watched: WatchedModel) -> None:
        self._watched, self._thread, self._lock = watched, ThreadPoolExecutor(1), threading.Lock()
        self._open: dict[Any, tuple[list[Any], Future]] = {}

    async def answer(self, ask: Ask, subject: Any, options: dict[str, Any]) -> Answer:
        kind = ask, repr(options)
        with self._lock:
            if kind not in self._open or len(self._open[kind][0]) == LARGEST_BATCH:
                subjects: list[Any] = []
                self._open[kind] = subjects, self._thread.submit(self._run, kind, subjects, options)
            subjects, batch = self._open[kind]
            place = len(subjects)
            subjects.append(subject)
        answer = (await asyncio.wrap_future(batch))[place]
        if isinstance(answer, RecsysError):
            raise answer
        return answer

    def _run(self, kind: tuple[Ask, str], subjects: list[Any], options: dict[str, Any]) -> list[Answer | RecsysError]:
        with self._lock:
            if self._open[kind][0] is subjects:
                del self._open[kind]
        return _answers(kind[0], self._watched.served, subjects, options)


def _answers(ask: Ask, served: Served, subjects: list[Any], options: dict[str, Any]) -> list[Answer | RecsysError]:
    """One client's unknown ID must not fail the others."""
    try:
        return [*ask(served, subjects, **options)]
    except RecsysError as error:
        return [error] if len(subjects) == 1 else [_answers(ask, served, [each], options)[0] for each in subjects]
