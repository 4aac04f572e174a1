"""A Recommender's lists beside those of simple rules, on rows that it was not fitted on."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from recsys_emb.core.encoder import RESERVED, UNKNOWN, IdEncoder
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, option
from recsys_emb.evaluation.baselines import HALF_LIFE_DAYS, PAIR, TrainingRows, basket_baselines, user_baselines
from recsys_emb.evaluation.holdout import Holdout, Split, encode_events, split_rows
from recsys_emb.evaluation.metrics import is_listed, metrics_by_user
from recsys_emb.evaluation.result import Metric, Result, Rows, breakdown, mean_intervals, paired_gain
from recsys_emb.events.sessions import are_ordered, sessions_as_users
from recsys_emb.io.interactions import Interactions
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.validation.baskets import basket_questions

MAX_BASKETS = 100_000
POPULAR_ITEMS, POPULAR_PART = 100, 0.1  # `popular_share` is of so many, or of this part of a small catalogue


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result):
    """What `evaluate` found of a Recommender's lists. Printed, it ends with its `verdict`.

    Attributes:
        table: A row for the `model` and for each baseline. The columns are `recall`, `precision`, `ndcg`, `map`,
            `mrr`, `hit_rate`, `coverage`, `novelty`, `popular_share` and `users`.
        baseline: The name of the baseline with the highest NDCG.
        gain: The model's NDCG less that baseline's: `mean`, and the `low` and `high` of its 95% interval.
        intervals: Each metric's `mean`, `low` and `high`, indexed by `metric` and the `name` of a row of `table`.
        by_history, by_popularity: NDCG by the number of the user's training rows, and the share of relevant items that
            were listed by the number of the item's. Each has `mean`, `low`, `high` and `count`, by `rows` and `name`.
        model: The copy that was tested. It has seen only the training rows.
        k, split, liked, goal, repeats, diversity, novelty: How the test was run.
        held_out, new_users: Which rows were held out, in words; and the users who were not scored, having no others.
        data: The summary of the rows that were read.
    """

    rules: ClassVar = {
        "popular": "the most popular items",
        "recent": "recently popular items",
        "buy-again": "each user's own past items",
        "buy-again-lately": f"each user's own past items, with a half-life of {HALF_LIFE_DAYS} days",
        "marked": "what each user has viewed, saved or put in a cart",
        "together": "the items most often in a session with the basket's",
        "own-items": "the basket's own items, latest first",
    }
    measures: ClassVar = {
        "ndcg": Metric("NDCG", ".3f", "Hits count more near the top; 1 is perfect"),
        "hit_rate": Metric("Hit rate", ".1%", "Users whose list held a relevant item"),
        "recall": Metric("Recall", ".1%", "A user's relevant items that were listed"),
    }
    meanings: ClassVar = {
        "recall": "The share of a user's relevant items that their list held.",
        "precision": "The share of a list's items that were relevant.",
        "ndcg": "Each relevant item in a list counts, and more near the top; a perfect list scores 1. So it can rise "
        "while the hit rate stays the same.",
        "map": "Mean average precision: the precision of the list down to each relevant item in it, averaged.",
        "mrr": "Mean reciprocal rank: 1 if the first relevant item is first in the list, 1/2 if second, and so on.",
        "hit_rate": "The share of lists that held at least one relevant item, wherever it stood.",
        "coverage": "The share of the items in the training rows that were in anyone's list.",
        "novelty": "How little known the listed items are, in bits: one more means half as many users.",
        "popular_share": f"The share of all the places in lists that went to the {POPULAR_ITEMS} most popular items, "
        "or to the top tenth of a small catalogue.",
    }

    model: Recommender
    k: int
    test_rows: int
    new_users: int
    liked: float | None
    repeats: bool
    goal: list[str]
    diversity: float
    novelty: float

    @property
    def subject(self) -> str:
        return "basket" if self.split == "sessions" else "user"

    @property
    def looks_ahead(self) -> bool:
        """Whether the held-out rows came after those that their user's list was made from."""
        return self.split in ("date", "latest", "last") and "timestamp" in self.tested.train

    def _compare(self, model: pd.Series, baseline: pd.Series) -> tuple[str, str]:
        size = f"{abs(self.gain.mean) / baseline.ndcg:.0%} " if baseline.ndcg else ""
        difference = f"{size}better" if self.gain.mean > 0 else f"{size}worse"
        hit = "something that the user went on to choose" if self.looks_ahead else "a held-out item"
        ours, theirs = (round(100 * row.hit_rate, 1) for row in (model, baseline))
        figures = f"its top {self.k} had {hit} for {ours:.1f}% of {self.subject}s, and the rule's for {theirs:.1f}%"
        if self.gain.mean and np.sign(self.gain.mean) * (ours - theirs) < 1:  # these figures seem to deny it
            figures += " (NDCG also counts how many hits a list has, and how near the top)"
        return f"lists rank {difference if self.gain.mean else 'no better'} by NDCG", figures

    def describe_test(self) -> list[str]:
        relevant = "any item" if self.liked is None else f"an item rated {self.liked:.4g} or more"
        if self.liked is not None and self.tested.test["rating"].isna().any():
            relevant += ", or not rated"
        if self.goal:
            relevant += f" with a {' or '.join(self.goal)}"
        unseen = "if it had none before" if self.goal else f"if new to the {self.subject}"
        lines = [
            f"Held out: {self.held_out} ({format_count(self.test_rows, 'row')})",
            f"Relevant: {relevant}, {'seen before or not' if self.repeats else unseen}",
        ]
        if self.new_users:
            lines.append(f"Not scored: {format_count(self.new_users, 'user')} with no training rows")
        options = [f"{name} {getattr(self, name):g}" for name in ("diversity", "novelty") if getattr(self, name)]
        if self.model._config.rules:
            options.append("its saved rules")
        used = f"; the model's have {' and '.join(options)}" if options else ""
        return [*lines, f"Lists: the top {self.k} of the whole catalogue{used}"]

    def describe_gain(self) -> str:
        return f"NDCG gain over {self.baseline}: {self.gain}"


class Keywords(NamedTuple):
    """What the model's `fit` is given, and what the calls that make its lists are."""

    fit: dict[str, Any]
    lists: dict[str, Any]


class ListScores(NamedTuple):
    table: pd.DataFrame  # indexed by the name of the lists
    by_user: dict[str, pd.DataFrame]  # by that name


class _Answers(NamedTuple):
    """What was asked of the model and the rules, and what they gave. A basket's number stands as its `user_id`."""

    truth: pd.DataFrame
    lists: dict[str, pd.DataFrame]
    askers: pd.Series  # of each row that the lists were made from
    new_users: int = 0


def evaluate_lists(
    data: Interactions,
    model: Recommender,
    keywords: Keywords,
    k: int,
    split: str,
    holdout: Holdout,
    seed: int,
) -> Evaluation:
    """This fits `model`."""
    config = model._config
    events = config.settle(encode_events(data.events))
    chosen = split_rows(data, events, split, holdout, config.repeats, seed, config.needs_order)
    rows, test = TrainingRows.of(chosen, config.liked), chosen.test
    train = rows.data.frame
    answer = _answer_baskets if chosen.name == "sessions" else _answer_users
    truth, lists, askers, new_users = answer(chosen, rows, model, keywords, k, seed)

    table, by_user = score_lists(lists, truth, rows, k)
    by_metric = {metric: pd.DataFrame({name: by_user[name][metric] for name in lists}) for metric in by_user["model"]}
    intervals = {metric: mean_intervals(scores, 1) for metric, scores in by_metric.items()}
    ndcg, best = by_metric["ndcg"], table["ndcg"].drop("model").idxmax()
    found = pd.DataFrame({name: is_listed(truth, lists[name]) for name in lists}, truth["user_id"], dtype=float)
    return Evaluation(
        table=table,
        intervals=pd.concat(intervals, names=["metric", "name"]),
        by_history=breakdown(ndcg, ndcg.index, askers, 1),
        by_popularity=breakdown(found, truth["item_id"], train["item_id"], 1),
        split=chosen.name,
        baseline=best,
        gain=paired_gain(ndcg["model"].to_numpy(), ndcg[best].to_numpy(), seed),
        data=chosen.data.summary(),
        held_out=chosen.in_words,
        model=model,
        tested=Rows(train, test, truth),
        k=k,
        test_rows=len(test),
        new_users=new_users,
        liked=rows.events.liked,
        repeats=config.repeats,
        goal=list(filter(events.event_types.is_goal, events.event_types.names)),
        **keywords.lists,
    )


def _answer_users(
    chosen: Split, train: TrainingRows, model: Recommender, keywords: Keywords, k: int, seed: int
) -> _Answers:
    repeats = model._config.repeats
    test, new_users = users_truth(chosen, train, repeats)
    model.fit(train.data, **keywords.fit)
    users = test["user_id"].drop_duplicates()
    lists = {"model": model.recommend(users, k, **keywords.lists), **dict(user_baselines(train, users, k, repeats))}
    return _Answers(test[PAIR], lists, train.data.frame["user_id"], new_users)


def users_truth(
    chosen: Split, train: TrainingRows, repeats: bool, only: pd.Series | None = None
) -> tuple[pd.DataFrame, int]:
    """The relevant rows of users who have training rows too, and the number of other users who have any."""
    relevant = chosen.relevant_rows(train.events.liked, repeats).dropna(subset=PAIR).infer_objects()
    if only is not None:
        relevant = relevant[relevant["item_id"].isin(only)]
    is_known = relevant["user_id"].isin(train.data.frame["user_id"])
    if not is_known.any():
        raise DataError(
            f"There is nothing to judge in {chosen.in_words}. It takes a user who has rows to learn from, and a liked "
            f"item among those held out{'' if repeats else ' that is new to them'}"
            f"{'' if only is None else ' and is in only'}. Try another {option('split')} or more data."
        )
    return relevant[is_known], relevant["user_id"][~is_known].nunique()


def _answer_baskets(
    chosen: Split, train: TrainingRows, model: Recommender, keywords: Keywords, k: int, seed: int
) -> _Answers:
    events, rows = chosen.events, chosen.data.events
    ordered = are_ordered(sessions_as_users(events))
    repeats = model._config.repeats and ordered
    questions = basket_questions(events, chosen.held, ordered, train.events.liked, repeats, MAX_BASKETS, seed)
    if not len(questions.answers) or not train.events.is_goal.any():
        raise DataError(
            f"There is nothing to judge in {chosen.in_words}. It takes earlier sessions, and a later one with two "
            f"items. Name the column of sessions with {option('session')}, or try another {option('split')}."
        )
    model.fit(train.data, **keywords.fit)
    shown = rows.iloc[questions.shown].reset_index(drop=True).assign(user_id=questions.owners)
    by_basket = shown.groupby("user_id")
    types = shown["event_type"].astype(str).groupby(questions.owners).agg(list) if "event_type" in shown else None
    answers = model.recommend_for_each(
        by_basket["item_id"].agg(list), k, events=types, repeats=repeats, **keywords.lists
    )
    is_seen = (events.is_goal | events.is_standing_no())[questions.shown]
    baskets = shown[PAIR].assign(item_row=events.items[questions.shown], is_seen=is_seen)
    lists = {
        "model": answers.rename(columns={"basket": "user_id"}),
        **dict(basket_baselines(train, baskets, k, repeats)),
    }
    truth = pd.DataFrame(enumerate(rows["item_id"].iloc[questions.answers]), columns=PAIR)
    return _Answers(truth, lists, shown["user_id"])


def score_lists(lists: dict[str, pd.DataFrame], truth: pd.DataFrame, train: TrainingRows, k: int) -> ListScores:
    """Each user's rows of the `lists` are best first."""
    counts = train.user_counts()
    catalogue = IdEncoder.from_categories(counts.index)  # commonest first
    shares = np.pad(counts.to_numpy(), (RESERVED, 0), constant_values=1) / len(np.unique(train.events.users))
    popular_count = min(POPULAR_ITEMS, math.ceil(POPULAR_PART * len(counts)))
    rows, by_user = {}, {}
    for name, table in lists.items():
        by_user[name] = metrics_by_user(table, truth, k)
        listed = catalogue.transform(table.groupby("user_id").head(k)["item_id"])
        known, places = listed[listed != UNKNOWN], max(1, len(listed))
        rows[name] = {
            **by_user[name].mean(),
            "coverage": len(np.unique(known)) / len(counts),
            "novelty": np.log2(1 / shares[listed]).sum() / places,
            "popular_share": (known < RESERVED + popular_count).sum() / places,
            "users": len(by_user[name]),
        }
    return ListScores(pd.DataFrame.from_dict(rows, orient="index"), by_user)
