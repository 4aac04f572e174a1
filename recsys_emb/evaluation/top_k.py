"""A Recommender's lists beside those of simple rules, on rows that it was not fitted on."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from recsys_emb.core.encoder import UNKNOWN, CategoryEncoder
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, option
from recsys_emb.evaluation.baselines import PAIR, baseline_lists
from recsys_emb.evaluation.holdout import Holdout, split_rows
from recsys_emb.evaluation.metrics import is_listed, mean_metrics, metrics_by_user
from recsys_emb.evaluation.result import Metric, Result, Rows, breakdown, mean_intervals, paired_gain
from recsys_emb.io.interactions import Interactions
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.recommend.strengths import like_threshold


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result):
    """What `evaluate` found of a Recommender's lists. Printed, it ends with its `verdict`.

    Attributes:
        table: A row for the `model` and for each baseline. The columns are `recall`, `precision`, `ndcg`, `map`,
            `mrr`, `hit_rate`, `coverage` and `users`.
        baseline: The name of the baseline with the highest NDCG.
        gain: The model's NDCG less that baseline's: `mean`, and the `low` and `high` of its 95% interval.
        intervals: Each metric's `mean`, `low` and `high`, indexed by `metric` and the `name` of a row of `table`.
        by_history, by_popularity: Quality by the number of the user's training rows, and of the item's.
        model: The copy that was tested. It has seen only the training rows.
        k, split, liked, repeats: How the test was run.
        data: The summary of the rows that were read.
    """

    rules: ClassVar = {
        "popular": "the most popular items",
        "recent": "recently popular items",
        "buy-again": "each user's own past items",
    }
    measures: ClassVar = {
        "ndcg": Metric("NDCG", ".3f", "Hits count more near the top; 1 is perfect"),
        "hit_rate": Metric("Hit rate", ".1%", "Users whose list held a relevant item"),
        "recall": Metric("Recall", ".1%", "A user's relevant items that were listed"),
    }

    model: Recommender
    k: int
    test_rows: int
    new_users: int
    liked: float | None
    repeats: bool

    def _compare(self, model: pd.Series, baseline: pd.Series) -> tuple[str, str]:
        size = f"{abs(self.gain.mean) / baseline.ndcg:.0%} " if baseline.ndcg else ""
        difference = f"{size}better" if self.gain.mean > 0 else f"{size}worse"
        return (
            f"lists rank {difference if self.gain.mean else 'no better'}",
            f"its top {self.k} held something that the user went on to choose for {model.hit_rate:.1%} of users, and "
            f"the rule's for {baseline.hit_rate:.1%}",
        )

    def describe_test(self) -> list[str]:
        relevant = "any item" if self.liked is None else f"an item rated {self.liked:.4g} or more"
        if self.liked is not None and self.tested.test["rating"].isna().any():
            relevant += ", or not rated"
        lines = [
            f"Held out: {self.held_out} ({format_count(self.test_rows, 'row')})",
            f"Relevant: {relevant}, {'seen before or not' if self.repeats else 'if new to the user'}",
        ]
        if self.new_users:
            lines.append(f"Not scored: {format_count(self.new_users, 'user')} with no earlier rows")
        return [*lines, f"Lists: the top {self.k} of the whole catalogue"]

    def describe_gain(self) -> str:
        return f"NDCG gain over {self.baseline}: {self.gain}"


def evaluate_lists(
    data: Interactions,
    model: Recommender,
    fit_keywords: dict[str, Any],
    k: int,
    split: str,
    holdout: Holdout,
    seed: int,
) -> Evaluation:
    """This fits `model`, with the keywords in `fit_keywords`."""
    config = model._config
    chosen = split_rows(data, split, holdout, config.repeats, seed, config.main_scorer.needs_order)
    training, test = chosen.training, chosen.test
    train, liked = training.frame, like_threshold(chosen.events.where(~chosen.held), config.liked)
    relevant = chosen.relevant_rows(liked, config.repeats)[PAIR]
    is_known = relevant["user_id"].isin(train["user_id"])
    truth = relevant[is_known]
    if truth.empty:
        raise DataError(
            f"There is nothing to judge in {chosen.in_words}. It takes a user who has rows to learn from, and a liked "
            f"item among those held out{'' if config.repeats else ' that is new to them'}. Try another "
            f"{option('split')} or more data."
        )
    model.fit(training, **fit_keywords)
    users = truth["user_id"].drop_duplicates()
    lists = {"model": model.recommend(users, k), **dict(baseline_lists(training, users, k, config.repeats, liked))}

    by_user = {name: metrics_by_user(lists[name], truth, k) for name in lists}
    table = pd.DataFrame.from_dict({name: mean_metrics(by_user[name]) for name in lists}, orient="index")
    table.insert(table.shape[1] - 1, "coverage", _coverage(lists, train))
    by_metric = {metric: pd.DataFrame({name: by_user[name][metric] for name in lists}) for metric in by_user["model"]}
    intervals = {metric: mean_intervals(scores, 1) for metric, scores in by_metric.items()}
    ndcg, best = by_metric["ndcg"], table["ndcg"].drop("model").idxmax()
    found = pd.DataFrame({name: is_listed(truth, lists[name]) for name in lists}, truth["user_id"], dtype=float)
    return Evaluation(
        table=table,
        intervals=pd.concat(intervals, names=["metric", "name"]),
        by_history=breakdown(ndcg, ndcg.index, train["user_id"], 1),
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
        new_users=relevant["user_id"][~is_known].nunique(),
        liked=liked,
        repeats=config.repeats,
    )


def _coverage(lists: dict[str, pd.DataFrame], train: pd.DataFrame) -> list[float]:
    catalogue = CategoryEncoder().fit(train["item_id"])
    offered = (catalogue.transform(table["item_id"].unique()) for table in lists.values())
    return [(rows != UNKNOWN).sum() / len(catalogue.categories) for rows in offered]
