"""What a team would do with no recommender. A rule's list that runs short is filled from a simpler rule's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.pruning import pruned_product
from recsys_emb.core.ranking import Scores, SparseTerm
from recsys_emb.evaluation.holdout import Split
from recsys_emb.events.log import DAY, EventLog
from recsys_emb.events.sessions import number_sessions
from recsys_emb.io.interactions import Interactions
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.recommend.strengths import like_threshold
from recsys_emb.validation.splits import hold_out_after

PAIR = ["user_id", "item_id"]
RECENT_SHARE = 0.1  # of the liked rows
HALF_LIFE_DAYS = 120
MAX_PARTNERS = 400  # that are counted for an item

Lists = Iterator[tuple[str, pd.DataFrame]]  # each rule's name and lists


class TrainingRows(NamedTuple):
    """What the rules are given. The rows of `events` are those of `data.events`, and have their goal and `liked`."""

    data: Interactions
    events: EventLog

    @classmethod
    def of(cls, split: Split, liked: float | None) -> "TrainingRows":
        """Unless the least rating that is a like is given, these rows set it."""
        events = split.events.where(~split.held)
        return cls(split.training, replace(events, liked=like_threshold(events, liked)))

    def sales(self) -> pd.DataFrame:
        """The rows of the goal, oldest first. A rule gets what the model does: no credit for what was returned."""
        amounts, rows = self.events.net_amounts(), self.data.events.reset_index(drop=True)
        is_sale = self.events.is_goal & ~self.events.is_return
        if len(self.data.returns) and amounts[is_sale].any():
            rows, is_sale = rows.assign(weight=amounts), is_sale & (amounts > 0)
        rows = rows[is_sale].drop(columns="event_type", errors="ignore")
        return rows.sort_values("timestamp", kind="stable") if "timestamp" in rows else rows

    def likes(self) -> pd.DataFrame:
        sales = self.sales()
        return sales if self.events.liked is None else sales[~(sales["rating"] < self.events.liked)]

    def recent_likes(self) -> pd.DataFrame:
        """None without times. A heavy user has no say in what is recent."""
        likes = self.likes()
        likes = likes[self.events.is_typical[likes.index]]
        if "timestamp" not in likes or likes.empty:
            return likes[:0]
        return likes[hold_out_after(likes["timestamp"].to_numpy().view("int64"), RECENT_SHARE)]

    def is_seen(self) -> np.ndarray:
        """By row, whether it makes its item one that the user is done with."""
        return (self.events.is_goal & ~self.events.is_return) | self.events.is_standing_no()

    def seen_pairs(self) -> pd.DataFrame:
        return self.data.events[self.is_seen()][PAIR].dropna().infer_objects()

    def user_counts(self) -> pd.Series:
        """Indexed by ID, each item's users. An anonymous session is one."""
        return self.data.events["item_id"][~pd.Index(self.events.pairs).duplicated()].value_counts()


def user_baselines(
    train: TrainingRows, users: pd.Series, k: int, repeats: bool, only: pd.Series | None = None
) -> Lists:
    def is_wanted(rows: pd.DataFrame) -> pd.Series:
        return rows["user_id"].isin(users) & (only is None or rows["item_id"].isin(only))

    events, is_seen = train.events, train.is_seen()
    seen = None if repeats else train.seen_pairs()
    popular = dict(_popular(train, lambda model: model.recommend(users, k, only=only, exclude=seen), k))
    yield from popular.items()
    rest = popular.get("recent", popular["popular"])
    if events.types is not None and not is_seen.all():
        is_marked = (events.event_types.stages[events.types] >= 0) & ~np.isin(events.pairs, events.pairs[is_seen])
        rows = events.by_time(np.flatnonzero(is_marked))[::-1]
        rows = rows[np.argsort(-events.event_types.stages[events.types[rows]], kind="stable")]
        marked = train.data.events.iloc[rows]
        yield "marked", _fill(marked[is_wanted(marked)], rest, k)
    if not repeats:
        return
    likes, recent = train.likes(), train.recent_likes()
    latest_first = likes[is_wanted(likes)][::-1]  # the order of any ties that remain
    own = latest_first.groupby(PAIR, sort=False).size().reset_index(name="rows")
    # Most of a user's items tie on their count. Sales settle that, or the rule would be too easy to beat.
    sales = (recent if len(recent) else likes)["item_id"].value_counts()
    own["sales"] = sales.reindex(own["item_id"], fill_value=0).to_numpy()
    yield "buy-again", _fill(own.sort_values(["rows", "sales"], ascending=False), rest, k)
    if events.is_timed:
        ages = (likes["timestamp"].max() - latest_first["timestamp"]) / pd.Timedelta(DAY, "us")
        faded = latest_first.assign(rows=0.5 ** (ages / HALF_LIFE_DAYS)).groupby(PAIR, sort=False)["rows"].sum()
        yield "buy-again-lately", _fill(faded.sort_values(ascending=False, kind="stable").reset_index(), rest, k)


def basket_baselines(train: TrainingRows, baskets: pd.DataFrame, k: int, repeats: bool) -> Lists:
    """`baskets` has each one's rows, oldest first: its number as `user_id`, `item_id`, `item_row` and `is_seen`."""
    count = int(baskets["user_id"].max()) + 1
    seen = baskets[baskets["is_seen"] & (not repeats)]

    def for_baskets(model: Recommender) -> pd.DataFrame:
        return model.recommend_for_each(_lists_by_basket(seen, count), k, repeats=False).rename(
            columns={"basket": "user_id"}
        )

    popular = dict(_popular(train, for_baskets, k))
    yield from popular.items()
    together = _fill(_bought_together(train, baskets, seen, k), popular.get("recent", popular["popular"]), k)
    yield "together", together
    own = baskets.drop(seen.index)
    if len(own):
        own = own[~pd.MultiIndex.from_frame(own[PAIR]).isin(pd.MultiIndex.from_frame(seen[PAIR]))]
        yield "own-items", _fill(own[::-1], together, k)


def _lists_by_basket(rows: pd.DataFrame, count: int) -> list[list]:
    lists: list[list] = [[] for _ in range(count)]
    for basket, item in zip(rows["user_id"].tolist(), rows["item_id"].tolist(), strict=True):
        lists[basket].append(item)
    return lists


def _popular(train: TrainingRows, ask: Callable[[Recommender], pd.DataFrame], k: int) -> Lists:
    """What is popular and, with times, what is popular lately. `ask` gets the lists from such a model."""

    def lists_from(rows: pd.DataFrame) -> pd.DataFrame:
        liked = train.events.liked
        if "rating" in rows and not (rows["rating"] >= liked).any():
            rows = rows.drop(columns="rating")  # the recent ones may all be unrated
        model = Recommender("popular", repeats=True, liked=liked, device="cpu", progress=False, distributed=False)
        # The rows are read already, and a part of them must not be judged afresh.
        return ask(model.fit(Interactions(rows, train.data.summary(), train.data.file_schema, None)))[PAIR]

    overall, recent = lists_from(train.sales().sort_index()), train.recent_likes()
    yield "popular", overall
    if len(recent):
        yield "recent", _fill(lists_from(recent), overall, k)


def _bought_together(train: TrainingRows, baskets: pd.DataFrame, seen: pd.DataFrame, k: int) -> pd.DataFrame:
    """For each basket, the items most often in a session with its own. By cosine, or they would be best-sellers."""
    events, count = train.events, int(baskets["user_id"].max()) + 1
    width = max(events.item_count, int(baskets["item_row"].max()) + 1)

    def as_bags(owners: np.ndarray | pd.Series, items: np.ndarray | pd.Series, count: int) -> Bags:
        pairs = pd.DataFrame({"owner": np.asarray(owners), "item": np.asarray(items)}).drop_duplicates()
        return Bags.from_pairs(torch.tensor(pairs["owner"].to_numpy()), torch.tensor(pairs["item"].to_numpy()), count)

    is_counted = (events.net_amounts() > 0) & ~events.is_standing_no()
    numbers = number_sessions(events)
    sessions = as_bags(numbers[is_counted], events.items[is_counted], int(numbers.max()) + 1)
    sessions = replace(sessions, weights=sessions.indices.bincount()[sessions.indices].rsqrt())
    partners = pruned_product(sessions.transpose(width), sessions.narrowed(), width, MAX_PARTNERS)
    partners = partners.where(partners.indices != partners.owners)
    scores = Scores(width, sparse=[SparseTerm(as_bags(baskets["user_id"], baskets["item_row"], count), partners)])
    banned = as_bags(seen["user_id"], seen["item_row"], count)
    top = scores.top(k, torch.ones(width, dtype=torch.bool), banned, floor=0).items.numpy()
    item_ids = train.data.events["item_id"].set_axis(events.items)
    item_ids = item_ids[~item_ids.index.duplicated()]
    return pd.DataFrame({"user_id": (top >= 0).nonzero()[0], "item_id": item_ids[top[top >= 0]].to_numpy()})


def _fill(first: pd.DataFrame, rest: pd.DataFrame, k: int) -> pd.DataFrame:
    return pd.concat([first[PAIR], rest]).drop_duplicates().groupby("user_id").head(k)
