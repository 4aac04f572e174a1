"""What each route asks of the model, for a batch of requests at once, and the results as JSON."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb.apps.server.batcher import Answer
from recsys_emb.apps.server.schemas import RankRequest, SearchRequest, Visit
from recsys_emb.apps.server.watcher import LoadedModel
from recsys_emb.core.encoder import UNKNOWN
from recsys_emb.errors import SettingError
from recsys_emb.recommend import query
from recsys_emb.recommend.baskets import basket_histories
from recsys_emb.recommend.filters import Filters
from recsys_emb.recommend.lookup import IdLookup, find_items, find_users
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.rank import search_items
from recsys_emb.recommend.rules import Rules
from recsys_emb.recommend.selection import ListOptions


class ListQuery(NamedTuple):
    """Whom a list is for, and the filters that may differ within a batch."""

    subject: Any  # a user's ID, or a `Visit`
    only: list[str] | None
    exclude: list[str] | None
    where: dict[str, Any] | None

    @classmethod
    def split(cls, subject: Any, options: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """The query, and the rest of the `options`, which a batch must share."""
        shared, where = dict(options), None
        only, exclude, rules = shared.pop("only"), shared.pop("exclude"), shared["rules"]
        if rules and isinstance(rules.get("where"), dict):
            where, shared["rules"] = rules["where"], {key: rules[key] for key in rules if key != "where"} or None
        return cls(subject, only, exclude, where), shared

    @property
    def filters(self) -> tuple[Any, ...]:
        return self.only, self.exclude, self.where

    def allowed(self, model: Model) -> torch.Tensor:
        _refuse_joined_ids(model, self.only, self.exclude)
        allowed = Filters.read(model, self.only, self.exclude).allowed
        by_rule = Rules.resolve(model.dataset, {}, None if self.where is None else {"where": self.where}).allowed
        return allowed if by_rule is None else allowed & by_rule.to(model.device)


def for_users(
    loaded: LoadedModel, queries: list[ListQuery], repeats: bool | None, unknown: str, **options: Any
) -> list[Answer]:
    model, config, rows = loaded.model._model, loaded.model._config, []
    for each in queries:
        user = IdLookup.find(each.subject, model.users, "users")
        rows.append((user.require_known("user") if unknown == "raise" else user).rows)
    checked, filters = ListOptions.checked(model, config.rules, **options), _read_filters(model, queries)
    histories = model.histories.take(torch.from_numpy(np.concatenate(rows)).to(model.device))
    banned = histories.banned(config.repeats if repeats is None else repeats)
    return _split_lists(*query.recommend_for_histories(model, histories, checked, filters, banned), len(queries))


def for_baskets(
    loaded: LoadedModel, queries: list[ListQuery], repeats: bool | None, lookalikes: bool, **options: Any
) -> list[Answer]:
    model, config, visits = loaded.model._model, loaded.model._config, [each.subject for each in queries]
    checked, filters = ListOptions.checked(model, config.rules, **options), _read_filters(model, queries)
    users = [visit.user for visit in visits]
    histories = basket_histories(model, [visit.basket for visit in visits], users, [visit.events for visit in visits])
    lists = query.recommend_for_baskets(model, histories, checked, filters, repeats, config.repeats, lookalikes)
    answers = _split_lists(*lists, len(queries))
    for answer, visit, user_row in zip(answers, visits, find_users(users, model.users), strict=True):
        rows = find_items(visit.items, model.dataset.tables["item"], "items") if visit.items else ()
        answer["unknown_items"] = [item for item, row in zip(visit.items, rows, strict=True) if row == UNKNOWN]
        answer["unknown_user"] = visit.user is not None and bool(user_row == UNKNOWN)
    return answers


def rank(loaded: LoadedModel, requests: list[RankRequest], **options: Any) -> list[Answer]:
    tables = (
        loaded.model.rank(each.candidates, user=each.user, basket=each.basket, events=each.events, **options)
        for each in requests
    )
    return [{"items": _to_records(table)} for table in tables]


def audiences(loaded: LoadedModel, items: list[str], **options: Any) -> list[Answer]:
    return [{"users": users} for users in _split_by(loaded.model.audience(items, **options), items)]


def vectors(loaded: LoadedModel, visits: list[Visit]) -> list[Answer]:
    found = [loaded.model.vector_for(visit.basket, user=visit.user, events=visit.events) for visit in visits]
    return [{"vector": vector.tolist(), "space_id": loaded.space_id} for vector in found]


def similar_items(loaded: LoadedModel, items: list[str], **options: Any) -> list[Answer]:
    _refuse_joined_ids(loaded.model._model, options["only"], options["exclude"])
    table = loaded.model.similar_items(items, **options)
    # In an answer, `item_id` is the item that was found, so the two columns change names.
    table = table.rename(columns={"item_id": "similar_id", "similar_id": "item_id"})
    return [{"items": found} for found in _split_by(table, items)]


def search(loaded: LoadedModel, requests: list[SearchRequest], in_features: bool, **options: Any) -> list[Answer]:
    model = loaded.model._model
    checked = ListOptions.checked(model, {}, **options)
    tables = (search_items(model, each.q, each.user, checked, in_features) for each in requests)
    return [{"items": _to_records(table.drop(columns="rank")), "total": table.attrs["total"]} for table in tables]


def _read_filters(model: Model, queries: list[ListQuery]) -> Filters:
    if len({repr(each.filters) for each in queries}) == 1:
        return Filters(queries[0].allowed(model))
    return Filters.from_masks([each.allowed(model) for each in queries])


def _refuse_joined_ids(model: Model, *filters: list[str] | None) -> None:
    """Refuse known IDs that are joined by commas. Unknown items are ignored, so `only=1,2` would offer nothing."""
    with_commas = [text for listed in filters for text in listed or () if "," in text]
    if not with_commas:
        return
    unknown = pd.Series(with_commas)[model.items.transform(with_commas) == UNKNOWN]
    parts = unknown.str.split(",").explode()
    if (is_known := model.items.transform(parts) != UNKNOWN).any():
        text = with_commas[parts.index[is_known.argmax()]]
        raise SettingError(f"{text[:100]!r} looks like several IDs. Give each apart, as in only=1&only=2.")


def _split_lists(owners: np.ndarray, columns: query.Columns, count: int) -> list[Answer]:
    table = query.as_table({"query": owners, **columns})
    return [{"items": items} for items in _split_by(table, range(count))]


def _split_by(table: pd.DataFrame, subjects: Iterable[str | int]) -> list[list[dict[str, Any]]]:
    """By its first column, which has the subject of each row."""
    answers, column = defaultdict(list), table.columns[0]
    for item in _to_records(table):
        answers[str(item.pop(column))].append(item)
    return [answers[str(subject)] for subject in subjects]


def _to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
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
