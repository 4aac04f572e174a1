"""Fitting a model on some rows, and judging it on the others."""

import copy
from typing import Any, overload

import pandas as pd

from recsys_emb import checks
from recsys_emb.core.encoder import UNKNOWN, CategoryEncoder
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.evaluation.baselines import PAIR, baseline_lists, is_among
from recsys_emb.evaluation.holdout import checked_holdout, split_rows
from recsys_emb.evaluation.judging import by_user, means
from recsys_emb.evaluation.result import Evaluation, paired_gain
from recsys_emb.evaluation.stars import RatingEvaluation, evaluate_stars
from recsys_emb.files.interactions import Interactions, as_interactions
from recsys_emb.files.tables import Source
from recsys_emb.recommend.ratings.rating_model import RatingModel
from recsys_emb.recommend.recommender import Recommender


@overload
def evaluate(data: Source | Interactions, *, model: RatingModel, **keywords: Any) -> RatingEvaluation: ...
@overload
def evaluate(data: Source | Interactions, *, model: Recommender | None = None, **keywords: Any) -> Evaluation: ...
def evaluate(
    data: Source | Interactions,
    *,
    model: Recommender | RatingModel | None = None,
    k: int = 10,
    split: str = "auto",
    holdout: Any = None,
    items: Source | None = None,
    users: Source | None = None,
    item_vectors: Any = None,
    freeze: bool | int | str = "auto",
    seed: int = 0,
    **columns: Any,
) -> Evaluation | RatingEvaluation:
    """Fit a copy of `model` on a split of `data`, and set its top-`k` lists beside those of simple baselines.

    `split` is `random`, `latest` (per user), `date` or `last` (one per user); `auto` takes the one most like the
    future. `holdout` is a fraction or, for `date`, a date or a period such as "30d". The rest is as for `fit`.
    A `RatingModel` is judged by its errors instead.
    """
    k, seed, holdout = checks.list_length(k), checks.seed_number(seed), checked_holdout(split, holdout)
    if not isinstance(model, Recommender | RatingModel | None):
        raise SettingError(f"model must be a Recommender, such as Recommender('als'), or a RatingModel, not {model!r}.")
    model = Recommender(seed=seed) if model is None else copy.copy(model)
    interactions = as_interactions(data, columns)
    if isinstance(model, RatingModel):
        if item_vectors is not None:
            raise SettingError("A RatingModel takes no item_vectors. Put them in a column of the items table.")
        return evaluate_stars(
            interactions, split_rows(interactions.frame, split, holdout, False, seed), model, items, users, seed
        )
    frame, options = interactions.frame, model._options
    chosen = split_rows(frame, split, holdout, options.repeats, seed, options.needs_order)
    train, test = frame[~chosen.held], frame[chosen.held]
    liked = options.liked_in(train)
    relevant = _relevant(test, train, liked, options.repeats)
    known = relevant["user_id"].isin(train["user_id"])
    truth, asked = relevant[known], relevant["user_id"][known].drop_duplicates()
    if truth.empty:
        raise DataError(
            f"There is nothing to judge: of {chosen.in_words}, none is a like by a user with other rows"
            f"{'' if options.repeats else ', of an item new to them'}. Try another {option('split')} or more data."
        )
    shown = Interactions(train, interactions.summary(), interactions._form)
    model.fit(shown, items=items, users=users, item_vectors=item_vectors, freeze=freeze)
    lists = {"model": model.recommend(asked, k), **dict(baseline_lists(train, asked, k, options.repeats, liked))}
    scores = {name: by_user(each, truth, k) for name, each in lists.items()}
    table = pd.DataFrame.from_dict({name: means(each) for name, each in scores.items()}, orient="index")
    catalogue = CategoryEncoder().fit(train["item_id"])
    offered = (catalogue.transform(each["item_id"].unique()) for each in lists.values())
    coverage = [(rows != UNKNOWN).sum() / len(catalogue.categories) for rows in offered]
    table.insert(table.shape[1] - 1, "coverage", coverage)
    best = table["ndcg"].drop("model").idxmax()
    return Evaluation(
        table=table,
        k=k,
        split=chosen.name,
        baseline=best,
        gain=paired_gain(scores["model"]["ndcg"].to_numpy(), scores[best]["ndcg"].to_numpy(), seed),
        data=interactions.summary(),
        held_out=chosen.in_words,
        test_rows=len(test),
        new_users=relevant["user_id"][~known].nunique(),
        liked=liked,
        repeats=options.repeats,
    )


def _relevant(test: pd.DataFrame, train: pd.DataFrame, liked: float | None, repeats: bool) -> pd.DataFrame:
    """The pairs whose latest held-out rating is a like, and that are new unless `repeats`."""
    if "timestamp" in test:
        test = test.sort_values("timestamp", kind="stable")
    test = test.drop_duplicates(PAIR, keep="last")
    pairs = (test if liked is None else test[test["rating"] >= liked])[PAIR]
    return pairs if repeats else pairs[~is_among(pairs, train)]
