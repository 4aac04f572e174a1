"""What a log is searched for: its users' lists, its baskets, or each with scorers and weights of their own."""

from dataclasses import replace

import numpy as np
import torch

from recsys_emb.core.encoder import RESERVED
from recsys_emb.events.duplicates import find_pasted
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import are_ordered, has_baskets, sessions_as_users
from recsys_emb.recommend.blend import Blend, with_baskets
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.merging import build_histories, fit_scales
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.search.blend_weights import bootstrap_winners
from recsys_emb.recommend.search.search import ScorerConfig, SearchResult, fixed_result, search_scorers
from recsys_emb.recommend.search.validation import HOLDOUT, ValidationSet, hold_out
from recsys_emb.validation import splits
from recsys_emb.validation.baskets import ORDERS, VISITS, basket_questions

# The users' blend always has some say in a basket's list, for the items that no session has shown with another.
HISTORY_WEIGHTS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.9)
FIXED_BASKET_SCORERS, FIXED_HISTORY_WEIGHTS = (ScorerConfig("neighbours", 1.0),), (0.3, 0.5)


def run_search(log: EventLog, config: Config, context: FitContext) -> SearchResult:
    fixed = fixed_result(config, context, config.repeats or not log.is_goal.all())
    if not config.searches:
        return fixed
    if config.repeats:
        log = log.where(~find_pasted(log))
    split = splits.choose_split(log, HOLDOUT, config.main_scorer.needs_order)
    if splits.are_users_visits(log):
        split = "sessions"
    if split == "sessions" and context.user_features is not None:  # which only held-out users can tune
        split = "latest"
    held = hold_out(log, split, context)
    if split == "sessions":
        validation = _validate_baskets(log, held, log.where(~held), context)
        return fixed if validation is None else search_scorers(validation, config, context)[0]
    if config.method != "auto" or not has_baskets(log):
        validation = ValidationSet.for_users(log, held, split, context)
        return fixed if validation is None else search_scorers(validation, config, context)[0]

    # Both searches hold out the same later sessions, so that their blends can be weighed against each other.
    later = splits.hold_out_sessions(log, HOLDOUT, context.seed)
    held = later if split == "date" else held | later
    result, blend = fixed, None
    if (validation := ValidationSet.for_users(log, held, split, context)) is not None:
        result, blend, _ = search_scorers(validation, config, context)
    return _with_basket_search(result, blend, log, held, later, config, context)


def _with_basket_search(
    result: SearchResult,
    blend: Blend | None,
    log: EventLog,
    held: np.ndarray,
    later: np.ndarray,
    config: Config,
    context: FitContext,
) -> SearchResult:
    """Add scorers that learn from sessions to the users' `result`, whose `blend` was fitted without the `held` rows."""
    plain = context.for_sessions()
    validation = _validate_baskets(log, later, sessions_as_users(log.where(~later)), plain)
    if validation is None:
        return replace(result, baskets=SearchResult(FIXED_BASKET_SCORERS), history_weights=FIXED_HISTORY_WEIGHTS)
    if context.cold is not None:  # the two blends must be of one width
        validation = replace(validation, allowed=torch.arange(len(context.cold), device=context.device) >= RESERVED)
    plain = replace(plain, repeats=plain.repeats and validation.split == VISITS)
    baskets, basket_blend, tuner = search_scorers(validation, config, plain, result.feedback)
    baskets = replace(baskets, scorers=[scorer for scorer in baskets.scorers if scorer.weight])
    if blend is None:
        return replace(result, baskets=baskets, history_weights=FIXED_HISTORY_WEIGHTS)

    assert validation.askers is not None and validation.baskets is not None
    anonymous = tuner.query_histories(result.feedback)
    anonymous = replace(anonymous, baskets=anonymous)
    train = log.where(~held)
    joined = train.with_later_rows(validation.askers, validation.baskets)
    known = build_histories(joined, fit_scales(train, result.feedback)).to(context.device).take(validation.users)
    known = replace(known, baskets=anonymous.baskets)
    blends = basket_blend, blend
    weights = (
        _history_weight(*blends, anonymous, validation, context),
        _history_weight(*blends, known, validation, context),
    )
    return replace(result, baskets=baskets, history_weights=weights)


def _validate_baskets(log: EventLog, held: np.ndarray, train: EventLog, context: FitContext) -> ValidationSet | None:
    ordered = are_ordered(sessions_as_users(log))
    context = replace(context, repeats=context.repeats and ordered)
    questions = basket_questions(log, held, ordered, log.liked, context.repeats, context.effort.users, context.seed)
    return ValidationSet.for_baskets(log, questions, train, VISITS if ordered else ORDERS, context)


def _history_weight(
    baskets: Blend, users: Blend, histories: Histories, validation: ValidationSet, context: FitContext
) -> float:
    """The weight of the `users` blend beside that of the `baskets`."""
    ndcgs = [validation.ndcg(with_baskets(users, baskets, weight).scores(histories)) for weight in HISTORY_WEIGHTS]
    return float(np.median(np.array(HISTORY_WEIGHTS)[bootstrap_winners(np.stack(ndcgs), context.seed)]))
