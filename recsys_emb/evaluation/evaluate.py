"""Fitting a model on some rows, and judging it on the others."""

import copy
from typing import Any, overload

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.evaluation.holdout import checked_holdout
from recsys_emb.evaluation.ratings import RatingEvaluation, evaluate_stars
from recsys_emb.evaluation.top_k import Evaluation, evaluate_lists
from recsys_emb.io.interactions import Interactions, as_interactions
from recsys_emb.io.table import Source
from recsys_emb.recommend.ratings.model import RatingModel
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
    interactions, extras = as_interactions(data, columns), {"items": items, "users": users}
    if isinstance(model, Recommender):
        extras |= {"item_vectors": item_vectors, "freeze": freeze}
        return evaluate_lists(interactions, model, extras, k, split, holdout, seed)
    if item_vectors is not None:
        raise SettingError("A RatingModel takes no item_vectors. Put them in a column of the items table.")
    return evaluate_stars(interactions, model, extras, split, holdout, seed)
