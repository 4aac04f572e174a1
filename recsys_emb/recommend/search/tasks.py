"""What a log is searched for: its users' lists, its baskets, or each with scorers and weights of their own."""

from dataclasses import dataclass, replace
from functools import cached_property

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
from recsys_emb.recommend.scorers.repeats import RepeatModel
from recsys_emb.recommend.search.blend_weights import bootstrap_winners
from recsys_emb.recommend.search.search import ScorerConfig, SearchResult, fixed_result, search_scorers
from recsys_emb.recommend.search.tuner import Tuner
from recsys_emb.recommend.search.validation import HOLDOUT, ValidationSet, hold_out
from recsys_emb.recommend.strengths import Feedback
from recsys_emb.validation import splits
from recsys_emb.validation.baskets import ORDERS, VISITS, basket_questions

# The users' blend always has some say in a basket's list, for the items that no session has shown with another.
HISTORY_WEIGHTS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.9)
OWN_ITEM_WEIGHTS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)
FIXED_BASKETS, FIXED_HISTORY_WEIGHTS = SearchResult([ScorerConfig("neighbours", 1.0)]), (0.3, 0.5)


def run_search(log: EventLog, config: Config, context: FitContext) -> SearchResult:
    fixed = fixed_result(config, context, config.repeats or not log.is_goal.all())
    if not config.searches:
        return fixed
    if config.repeats:
        log = log.where(~find_pasted(log))
    split = (
        "sessions"
        if splits.are_users_visits(log)
        else splits.choose_split(log, HOLDOUT, config.main_scorer.needs_order)
    )
    if split == "sessions" and context.user_features is not None:  # which only held-out users can tune
        split = "latest"
    held = hold_out(log, split, context)
    if split == "sessions":
        found = BasketSearch(log, held, log.where(~held), config, context).run()
        return fixed if found is None else found[0]

    has_own_scorers = config.method == "auto" and has_baskets(log)
    if has_own_scorers:  # both searches hold out the later sessions, so that their blends can be weighed together
        later = splits.hold_out_sessions(log, HOLDOUT, context.seed)
        held = later if split == "date" else held | later
    validation = ValidationSet.for_users(log, held, split, context)
    result, blend = (fixed, None) if validation is None else search_scorers(validation, config, context)
    if not has_own_scorers:
        return result
    search = BasketSearch(log, later, sessions_as_users(log.where(~later)), config, context.for_sessions())
    baskets, basket_blend = search.run(result.feedback) or (FIXED_BASKETS, None)
    weights = FIXED_HISTORY_WEIGHTS
    if blend is not None and basket_blend is not None:
        weights = search.history_weights(blend, basket_blend, log.where(~held), result.feedback)
    baskets = replace(baskets, scorers=[scorer for scorer in baskets.scorers if scorer.weight])
    return replace(result, baskets=baskets, history_weights=weights)


@dataclass(frozen=True)
class BasketSearch:
    """A search whose scorers learn from the sessions in `train`, and answer for baskets from those `held` out."""

    log: EventLog
    held: np.ndarray
    train: EventLog  # with a user for each session
    config: Config
    context: FitContext

    def run(self, feedback: Feedback | None = None) -> tuple[SearchResult, Blend] | None:
        """As `search_scorers`. None if the baskets are too few."""
        if self._validation is None:
            return None
        result, blend = search_scorers(self._validation, self.config, self._context(self.config.repeats), feedback)
        if self._split == VISITS and self.config.method == "auto" and not self.config.repeats:
            result = self._with_own_items(result, blend)
        return result, blend

    def history_weights(self, users: Blend, baskets: Blend, train: EventLog, feedback: Feedback) -> tuple[float, float]:
        """The weight of the `users` blend, fitted on `train`, for an anonymous basket and for a known user's."""
        validation = self._validation
        assert validation is not None and validation.askers is not None and validation.baskets is not None
        alone = validation.basket_histories(feedback)
        known = build_histories(
            train.with_later_rows(validation.askers, validation.baskets), fit_scales(train, feedback)
        )

        def best_weight(histories: Histories) -> float:
            queries = replace(histories.to(self.context.device), baskets=alone).take(validation.users)
            blends = (with_baskets(users, baskets, weight) for weight in HISTORY_WEIGHTS)
            return self._best(HISTORY_WEIGHTS, [validation.ndcg(blend.scores(queries)) for blend in blends])

        return best_weight(alone), best_weight(known)

    @cached_property
    def _split(self) -> str:
        return VISITS if are_ordered(sessions_as_users(self.log)) else ORDERS

    @cached_property
    def _validation(self) -> ValidationSet | None:
        return self._validate(self._context(self.config.repeats))

    def _context(self, repeats: bool) -> FitContext:
        """An order never asks for an item that it has already."""
        return replace(self.context, repeats=repeats and self._split == VISITS, split=self._split)

    def _validate(self, context: FitContext) -> ValidationSet | None:
        log, is_ordered = self.log, self._split == VISITS
        questions = basket_questions(
            log, self.held, is_ordered, log.liked, context.repeats, context.effort.users, context.seed
        )
        validation = ValidationSet.for_baskets(log, questions, self.train, self._split, context)
        if validation is None or context.cold is None or context.has_features:
            return validation
        # These scorers take no features, but must be as wide as those that do.
        return replace(validation, allowed=torch.arange(len(context.cold), device=context.device) >= RESERVED)

    def _with_own_items(self, result: SearchResult, blend: Blend) -> SearchResult:
        """Visitors go back to what they have seen, so a request may ask for `repeats` though the fit did not."""
        context = self._context(repeats=True)
        validation = self._validate(context)
        if validation is None or any(scorer.name == RepeatModel.name for scorer in result.scorers):
            return result
        validation = replace(
            validation, allowed=torch.arange(len(blend.components[0].cold), device=context.device) >= RESERVED
        )
        tuner = Tuner(validation, self.config, context)
        own, queries = (
            tuner.first_trial(RepeatModel.name, result.feedback, {}).component,
            tuner.query_histories(result.feedback),
        )
        blends = (Blend([*blend.components, replace(own, weight=weight)]) for weight in OWN_ITEM_WEIGHTS)
        weight = self._best(OWN_ITEM_WEIGHTS, [validation.ndcg(blend.scores(queries)) for blend in blends])
        added = ScorerConfig.from_component(replace(own, weight=weight), warm_start=False)
        return replace(result, scorers=[*result.scorers, added]) if weight else result

    def _best(self, weights: tuple[float, ...], ndcgs: list[np.ndarray]) -> float:
        return float(np.median(np.array(weights)[bootstrap_winners(np.stack(ndcgs), self.context.seed)]))
