"""Fitting a model on some rows, and judging it on the others."""

from __future__ import annotations

import copy
from typing import Any, Unpack, overload

from recsys_emb import checks
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import SettingError
from recsys_emb.evaluation.holdout import GivenHoldout, checked_holdout
from recsys_emb.evaluation.ratings import RatingEvaluation, evaluate_ratings
from recsys_emb.evaluation.top_k import Evaluation, Keywords, evaluate_lists
from recsys_emb.io.interactions import Interactions, ReadOptions, as_interactions
from recsys_emb.io.sources import Source
from recsys_emb.recommend.ratings.model import RatingModel
from recsys_emb.recommend.recommender import Recommender


class EvaluateOptions(ReadOptions, total=False):
    k: int
    split: str
    holdout: GivenHoldout
    items: Source | None
    users: Source | None
    item_vectors: KeyedVectors | None
    freeze: bool | int | str
    diversity: float
    novelty: float
    seed: int


@overload
def evaluate(
    data: Source | Interactions, *, model: RatingModel, **keywords: Unpack[EvaluateOptions]
) -> RatingEvaluation: ...
@overload
def evaluate(
    data: Source | Interactions, *, model: Recommender | None = None, **keywords: Unpack[EvaluateOptions]
) -> Evaluation: ...
def evaluate(
    data: Source | Interactions,
    *,
    model: Recommender | RatingModel | None = None,
    k: int = 10,
    split: str = "auto",
    holdout: GivenHoldout = None,
    items: Source | None = None,
    users: Source | None = None,
    item_vectors: KeyedVectors | None = None,
    freeze: bool | int | str = "auto",
    diversity: float = 0.0,
    novelty: float = 0.0,
    seed: int = 0,
    **columns: Unpack[ReadOptions],
) -> Evaluation | RatingEvaluation:
    """Fit a copy of a model on some rows, and compare it with simple baselines on the others.

    Args:
        data: Interactions, as for `Recommender.fit`.
        model: A `Recommender`, by default `Recommender(seed=seed)`, or a `RatingModel`. It is left as it is.
        k: The length of the lists.
        split: `random`, `latest` (per user), `date`, `last` (one per user), or `sessions`, which judges the lists of
            baskets from later visits or orders. `auto` is the one most like the future.
        holdout: A fraction, by default 0.2. Under `date`, also the first date to hold out, or a period such as "30d".
        items, users, item_vectors, freeze: As for `Recommender.fit`.
        diversity, novelty: For the model's lists, as for `Recommender.recommend`.
        seed: Of the split and the intervals.
        **columns: The keywords of `read_interactions`.

    Returns:
        An `Evaluation` or, of a `RatingModel`, a `RatingEvaluation`. Print it, or take its `table`.

    Raises:
        DataError: The data cannot be read, or the split leaves nothing to judge.
        SettingError: An argument cannot be used.
        FileError: A file cannot be opened.

    >>> import pandas as pd
    >>> bought = pd.DataFrame({"user": [1, 1, 2, 2, 3, 3], "item": ["tea", "pot", "pot", "tea", "tea", "pot"]})
    >>> evaluate(bought, split="last").table.recall.to_dict()
    {'model': 1.0, 'popular': 1.0}
    """
    k, seed, holdout = checks.list_length(k), checks.seed_number(seed), checked_holdout(split, holdout)
    if not isinstance(model, Recommender | RatingModel | None):
        raise SettingError(f"model must be a Recommender, such as Recommender('als'), or a RatingModel, not {model!r}.")
    model = Recommender(seed=seed) if model is None else copy.copy(model)
    options = {
        "diversity": checks.from_0_to_1("diversity", diversity),
        "novelty": checks.from_0_to_1("novelty", novelty),
    }
    interactions = as_interactions(data, columns)
    fit_keywords: dict[str, Any] = {"items": items, "users": users}
    if isinstance(model, Recommender):
        fit_keywords |= {"item_vectors": item_vectors, "freeze": freeze}
        return evaluate_lists(interactions, model, Keywords(fit_keywords, options), k, split, holdout, seed)
    if any(options.values()):
        raise SettingError("diversity and novelty are for lists, and a RatingModel makes none. Leave them out.")
    if item_vectors is not None:
        raise SettingError("A RatingModel takes no item_vectors. Put them in a column of the items table.")
    return evaluate_ratings(interactions, model, fit_keywords, split, holdout, seed)
