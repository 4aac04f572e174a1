"""Dynamic batching: requests that come while the model is busy share one call. Eight lists cost about three alone."""

import asyncio
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pandas as pd

from recsys_emb.apps.server.schemas import RankRequest, Visit
from recsys_emb.apps.server.watcher import LoadedModel, WatchedModel
from recsys_emb.errors import RecsysError

MAX_BATCH_SIZE = 32

Answer = list[dict[str, Any]]  # the `items` of one response
# Takes a `LoadedModel`, a list of subjects (users, baskets, items or searches) and options, and answers each subject.
Handler = Callable[..., list[Answer]]


class Batcher:
    """Joins requests that have the same handler and options. None waits for a batch to fill."""

    def __init__(self, watched: WatchedModel) -> None:
        self._watched = watched
        self._executor = ThreadPoolExecutor(1)  # several threads would only queue for the GIL
        self._lock = threading.Lock()
        self._waiting: dict[tuple[Handler, str], tuple[list[Any], Future]] = {}  # the batches that can still be joined

    async def answer(self, handler: Handler, subject: str | Visit, options: dict[str, Any]) -> Answer:
        key = handler, repr(options)
        with self._lock:
            if key not in self._waiting or len(self._waiting[key][0]) == MAX_BATCH_SIZE:
                subjects: list[Any] = []
                self._waiting[key] = subjects, self._executor.submit(self._run, key, subjects, options)
            subjects, future = self._waiting[key]
            position = len(subjects)
            subjects.append(subject)
        answer = (await asyncio.wrap_future(future))[position]
        if isinstance(answer, RecsysError):
            raise answer
        return answer

    def _run(self, key: tuple[Handler, str], subjects: list, options: dict[str, Any]) -> list[Answer | RecsysError]:
        with self._lock:
            if self._waiting[key][0] is subjects:
                del self._waiting[key]
        return _answer_each(key[0], self._watched.current, subjects, options)


def _answer_each(handler: Handler, loaded: LoadedModel, subjects: list, options: dict) -> list[Answer | RecsysError]:
    """An answer or an error for each subject. A failed batch is tried one by one, so that a bad ID fails alone."""
    try:
        return list(handler(loaded, subjects, **options))
    except RecsysError as error:
        if len(subjects) == 1:
            return [error]
        return [_answer_each(handler, loaded, [subject], options)[0] for subject in subjects]


def for_users(loaded: LoadedModel, users: list[str], **options: Any) -> list[Answer]:
    return _split_by(loaded.model.recommend(users, **options), users)


def for_baskets(loaded: LoadedModel, visits: list[Visit], **options: Any) -> list[Answer]:
    options |= {"users": [visit.user for visit in visits], "events": [visit.events for visit in visits]}
    table = loaded.model.recommend_for_each([visit.basket for visit in visits], **options)
    return _split_by(table, range(len(visits)))


def rank(loaded: LoadedModel, requests: list[RankRequest], **options: Any) -> list[Answer]:
    tables = (
        loaded.model.rank(each.candidates, user=each.user, basket=each.basket, events=each.events, **options)
        for each in requests
    )
    return list(map(_to_records, tables))


def audiences(loaded: LoadedModel, items: list[str], **options: Any) -> list[Answer]:
    return _split_by(loaded.model.audience(items, **options), items)


def vectors(loaded: LoadedModel, visits: list[Visit]) -> list[Answer]:
    found = [loaded.model.vector_for(visit.basket, user=visit.user, events=visit.events) for visit in visits]
    return [[{"vector": vector.tolist(), "space_id": loaded.space_id}] for vector in found]


def similar_items(loaded: LoadedModel, items: list[str], **options: Any) -> list[Answer]:
    table = loaded.model.similar_items(items, **options)
    # In an answer, `item_id` is the item that was found, so the two columns change names.
    return _split_by(table.rename(columns={"item_id": "similar_id", "similar_id": "item_id"}), items)


def search_items(loaded: LoadedModel, searches: list[str], k: int) -> list[Answer]:
    return [_to_records(loaded.search.find(words, k)) for words in searches]


def _split_by(table: pd.DataFrame, subjects: Iterable[str | int]) -> list[Answer]:
    """By its first column, which has the subject of each row."""
    answers, column = defaultdict(list), table.columns[0]
    for item in _to_records(table):
        answers[str(item.pop(column))].append(item)
    return [answers[str(subject)] for subject in subjects]


def _to_records(table: pd.DataFrame) -> Answer:
    """A dict for each row. IDs become text, since JavaScript would round a long integer."""
    names = table.columns.tolist()
    items = [dict(zip(names, map(_to_json, row), strict=True)) for row in table.to_numpy(object).tolist()]
    for item in items:
        item |= {name: str(item[name]) for name in ("item_id", "user_id") if name in item}
        if "because" in item:
            item["because"] = list(map(str, item["because"]))
    return items


def _to_json(cell: object) -> Any:
    if cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and not math.isfinite(cell)):
        return None
    return cell.isoformat() if isinstance(cell, pd.Timestamp) else cell
