"""What a log is searched for: its users' lists, its baskets, or each with scorers and weights of their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from recsys_emb.core.ranking import unreserved_rows
from recsys_emb.events.duplicates import find_pasted
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import are_ordered, has_baskets, sessions_as_users
from recsys_emb.recommend.blend import ASKERS, Blend, with_baskets
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.merging import build_histories, fit_scales
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.ease import EASE
from recsys_emb.recommend.scorers.repeats import RepeatModel
from recsys_emb.recommend.search.blend_weights import bootstrap_winners
from recsys_emb.recommend.search.ranker_training import RankerTrial, try_ranker
from recsys_emb.recommend.search.sampling import UserSample
from recsys_emb.recommend.search.search import SearchResult, fixed_result, search_scorers
from recsys_emb.recommend.search.tuner import Tuner
from recsys_emb.recommend.search.validation import HOLDOUT, CandidatePool, ValidationSet, hold_out
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.recommend.strengths import Feedback
from recsys_emb.validation import splits
from recsys_emb.validation.baskets import ORDERS, VISITS, basket_questions

# The users' blend always has some say in a basket's list, for the items that no session has shown with another.
HISTORY_WEIGHTS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.9)
OWN_ITEM_WEIGHTS = (0.0, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6)
VISITS_PER_USER = 2  # that are validated on in place of one user: a visit is quick to score, and has one answer
MAX_WEIGHED = 3000  # baskets, which are enough to choose among those
# Where there are too few baskets to search.
FIXED_BASKETS = SearchResult([ScorerConfig(EASE, 0.6), ScorerConfig(RepeatModel, 0.4)])
FIXED_HISTORY_WEIGHTS = 0.3, 0.5


def run_search(log: EventLog, share: float, config: Config, context: FitContext) -> SearchResult:
    """Search on this share of the users."""
    if share >= 1 or not config.searches:
        return _search(log, config, context)
    sample = UserSample.draw(log, share, context)
    return sample.for_all_rows(_search(sample.log, config, sample.context), config)


def _search(log: EventLog, config: Config, context: FitContext) -> SearchResult:
    context = replace(context, effort=context.effort.for_catalogue(log.item_count))
    fixed = fixed_result(config, context, config.repeats or not log.is_goal.all())
    if not config.searches:
        return fixed
    if config.repeats:
        log = log.where(~find_pasted(log))
    split = splits.choose_split(log, HOLDOUT, config.needs_order)
    if splits.are_users_visits(log):
        split = "sessions"
    if split == "sessions" and context.user_features is not None:  # which only held-out users can tune
        split = "latest"
    held = hold_out(log, split, context)
    if split == "sessions":
        found = BasketSearch(log, held, log.where(~held), config, context).run()
        return fixed if found is None else found[0]

    has_own_scorers = config.is_auto and has_baskets(log)
    if has_own_scorers:  # both searches hold out the later sessions, so that their blends can be weighed together
        later = splits.hold_out_sessions(log, HOLDOUT, context.seed)
        held = later if split == "date" else held | later
    validation = ValidationSet.for_users(log, held, split, context)
    result, blend = (fixed, None) if validation is None else search_scorers(validation, config, context)
    if not has_own_scorers:
        return result
    search = BasketSearch(log, later, sessions_as_users(log.where(~later)), config, context.for_sessions())
    baskets, basket_blend = search.run(result.feedback) or (FIXED_BASKETS, None)
    baskets = replace(baskets, scorers=[scorer for scorer in baskets.scorers if scorer.weight])
    if blend is None or basket_blend is None:
        return replace(result, baskets=baskets, history_weights=FIXED_HISTORY_WEIGHTS)
    weights, trials = zip(*search.join(blend, basket_blend, log.where(~held), result.feedback), strict=True)
    for asker, trial in zip(ASKERS, trials, strict=True):
        baskets = baskets.with_gain(f"{asker}_ranker", trial.gain)
    rankers = trials[0].ranker, trials[1].ranker
    return replace(result, baskets=baskets, history_weights=(weights[0], weights[1]), basket_rankers=rankers)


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
        if self._split == VISITS and self.config.is_auto and not self.config.repeats:
            result = self._with_own_items(result, blend)
        return result, blend

    def join(
        self, users: Blend, baskets: Blend, train: EventLog, feedback: Feedback
    ) -> Iterator[tuple[float, RankerTrial]]:
        """For each of the `ASKERS`: the weight of the `users` blend, fitted on `train`, and a ranker over both."""
        validation = self._validation
        assert validation is not None and validation.askers is not None and validation.baskets is not None
        alone = validation.basket_histories(feedback)
        known = build_histories(
            train.with_later_rows(validation.askers, validation.baskets), fit_scales(train, feedback)
        )

        sample = validation.keep_users(torch.arange(len(validation.users), device=self.context.device) < MAX_WEIGHED)
        of_baskets = Blend([replace(component, reads_baskets=True) for component in baskets.components])
        context = replace(self.context, cold=users.components[0].cold)
        statistics = Statistics(build_histories(train, feedback).to(context.device), context)
        for histories in (alone, known):
            queries, asked = replace(histories.to(context.device), baskets=alone).take(sample.users), sample
            if not self.config.repeats:  # a known user is not offered their earlier items either
                asked = replace(sample, banned=queries.banned(repeats=False))
            weight = self._best_share(HISTORY_WEIGHTS, users, of_baskets, queries, asked)
            if self.config.has_ranker:
                yield weight, try_ranker(with_baskets(users, baskets, weight), queries, asked, statistics, context)
            else:
                yield weight, RankerTrial(None, None)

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
        if is_ordered:
            context = replace(context, effort=replace(context.effort, users=VISITS_PER_USER * context.effort.users))
        questions = basket_questions(
            log, self.held, is_ordered, log.liked, context.repeats, context.effort.users, context.seed
        )
        validation = ValidationSet.for_baskets(log, questions, self.train, self._split, context)
        if validation is None or context.cold is None or context.has_features:
            return validation
        # These scorers take no features, but must be as wide as those that do.
        return replace(validation, allowed=unreserved_rows(len(context.cold), context.device))

    def _with_own_items(self, result: SearchResult, blend: Blend) -> SearchResult:
        """Visitors go back to what they have seen, so a request may ask for `repeats` though the fit did not."""
        context = self._context(repeats=True)
        validation = self._validate(context)
        if validation is None or any(scorer.name == RepeatModel.name for scorer in result.scorers):
            return result
        validation = replace(validation, allowed=unreserved_rows(len(blend.components[0].cold), context.device))
        tuner = Tuner(validation, self.config, context)
        own, queries = (
            tuner.first_trial(RepeatModel.name, result.feedback, {}).component,
            tuner.query_histories(result.feedback),
        )
        share = self._best_share(OWN_ITEM_WEIGHTS, Blend([replace(own, weight=1.0)]), blend, queries, validation)
        if not share:
            return result
        others = [
            replace(scorer, weight=(1 - share) * (scorer.weight or 0), cold_weight=(1 - share) * scorer.cold_weight)
            for scorer in result.scorers
        ]
        return replace(result, scorers=[*others, ScorerConfig.from_component(replace(own, weight=share), False)])

    def _best_share(
        self, shares: tuple[float, ...], blend: Blend, other: Blend, queries: Histories, validation: ValidationSet
    ) -> float:
        """The best of these `shares` for `blend`, where the `other` has the rest."""
        pool = CandidatePool.of([blend, other], queries, validation)
        scores, other_scores = pool.blend_scores(blend.components), pool.blend_scores(other.components)
        ndcgs = np.stack([pool.ndcg(share * scores + (1 - share) * other_scores) for share in shares])
        return float(np.median(np.array(shares)[bootstrap_winners(ndcgs, self.context.seed)]))
