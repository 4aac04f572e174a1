"""A Recommender's lists beside those of simple rules, on rows that it was not fitted on."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from recsys_emb.core.encoder import UNKNOWN, CategoryEncoder
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, option
from recsys_emb.evaluation.baselines import PAIR, baseline_lists, is_among
from recsys_emb.evaluation.holdout import HELD_OUT, Holdout, split_rows
from recsys_emb.evaluation.metrics import by_user, means
from recsys_emb.evaluation.result import Measure, Result, Rows, breakdown, estimates, paired_gain
from recsys_emb.io.interactions import Interactions, latest_of_pairs
from recsys_emb.recommend.recommender import Recommender


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result):
    """Print it, take the figures from `table`, or all the facts from `to_dict()`."""

    rules: ClassVar = {
        "popular": "the most popular items",
        "recent": "recently popular items",
        "buy-again": "each user's own past items",
    }
    measures: ClassVar = {
        "ndcg": Measure("NDCG", ".3f", "Hits count more near the top; 1 is perfect"),
        "hit_rate": Measure("Hit rate", ".1%", "Users whose list held a relevant item"),
        "recall": Measure("Recall", ".1%", "A user's relevant items that were listed"),
    }

    model: Recommender
    k: int
    test_rows: int
    new_users: int
    liked: float | None
    repeats: bool

    def _compared(self, ours: pd.Series, theirs: pd.Series) -> tuple[str, str]:
        size = f"{abs(self.gain.mean) / theirs.ndcg:.0%} " if theirs.ndcg else ""
        return (
            f"lists rank {size + ('better' if self.gain.mean > 0 else 'worse') if self.gain.mean else 'no better'}",
            f"its top {self.k} held something that the user went on to choose for {ours.hit_rate:.1%} of users, and "
            f"the rule's for {theirs.hit_rate:.1%}",
        )

    def test_in_words(self) -> list[str]:
        relevant = "any item" if self.liked is None else f"an item rated {self.liked:.4g} or more"
        return [
            f"Held out: {self.held_out} ({format_count(self.test_rows, 'row')})",
            f"Relevant: {relevant}, {'seen before or not' if self.repeats else 'if new to the user'}",
            *[f"Not scored: {format_count(self.new_users, 'user')} with no earlier rows"] * (self.new_users > 0),
            f"Lists: the top {self.k} of the whole catalogue",
        ]

    def gain_in_words(self) -> str:
        return f"NDCG gain over {self.baseline}: {self.gain}"


def evaluate_lists(
    data: Interactions, model: Recommender, extras: dict[str, Any], k: int, split: str, holdout: Holdout, seed: int
) -> Evaluation:
    """This fits `model`, with the keywords in `extras`."""
    options = model._options
    chosen = split_rows(data.frame, split, holdout, options.repeats, seed, options.needs_order)
    shown, test = data.without(chosen.held, HELD_OUT), data.frame[chosen.held]
    train, liked = shown.frame, options.liked_in(shown.frame)
    relevant = _relevant(test, train, liked, options.repeats)
    known = relevant["user_id"].isin(train["user_id"])
    truth, asked = relevant[known], relevant["user_id"][known].drop_duplicates()
    if truth.empty:
        raise DataError(
            f"There is nothing to judge in {chosen.in_words}. It takes a user who has rows to learn from, and a liked "
            f"item among those held out{'' if options.repeats else ' that is new to them'}. Try another "
            f"{option('split')} or more data."
        )
    model.fit(shown, **extras)
    lists = {"model": model.recommend(asked, k), **dict(baseline_lists(train, asked, k, options.repeats, liked))}
    scores = {name: by_user(each, truth, k) for name, each in lists.items()}
    table = pd.DataFrame.from_dict({name: means(each) for name, each in scores.items()}, orient="index")
    table.insert(table.shape[1] - 1, "coverage", _coverage(lists, train))
    by_metric = {metric: pd.DataFrame({name: scores[name][metric] for name in lists}) for metric in scores["model"]}
    ndcg, best = by_metric["ndcg"], table["ndcg"].drop("model").idxmax()
    found = pd.DataFrame({name: is_among(truth, each) for name, each in lists.items()}, truth["user_id"], dtype=float)
    return Evaluation(
        table=table,
        intervals=pd.concat({name: estimates(each, 1) for name, each in by_metric.items()}, names=["metric", "name"]),
        by_history=breakdown(ndcg, ndcg.index, train["user_id"], 1),
        by_popularity=breakdown(found, truth["item_id"], train["item_id"], 1),
        split=chosen.name,
        baseline=best,
        gain=paired_gain(ndcg["model"].to_numpy(), ndcg[best].to_numpy(), seed),
        data=data.summary(),
        held_out=chosen.in_words,
        model=model,
        tested=Rows(train, test, truth),
        k=k,
        test_rows=len(test),
        new_users=relevant["user_id"][~known].nunique(),
        liked=liked,
        repeats=options.repeats,
    )


def _relevant(test: pd.DataFrame, train: pd.DataFrame, liked: float | None, repeats: bool) -> pd.DataFrame:
    """The pairs whose latest held-out rating is a like, and that are new unless `repeats`."""
    test = latest_of_pairs(test)
    pairs = (test if liked is None else test[test["rating"] >= liked])[PAIR]
    return pairs if repeats else pairs[~is_among(pairs, train)]


def _coverage(lists: dict[str, pd.DataFrame], train: pd.DataFrame) -> list[float]:
    catalogue = CategoryEncoder().fit(train["item_id"])
    offered = (catalogue.transform(each["item_id"].unique()) for each in lists.values())
    return [(rows != UNKNOWN).sum() / len(catalogue.categories) for rows in offered]
