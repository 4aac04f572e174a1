"""A search of a large log is made on a sample of its users, so that its cost has a limit whatever the catalogue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from recsys_emb.core.encoder import RESERVED
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import sessions_as_users
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.histories import round_to_two_digits
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.search.search import SearchResult
from recsys_emb.recommend.side_features import FeatureBags
from recsys_emb.recommend.strengths import Feedback

MAX_SHARE = 0.7  # of the rows. A larger sample would save too little
MIN_USERS = 4  # in a sample, for each that the effort would validate on


@dataclass(frozen=True)
class UserSample:
    """All the rows of some users. They and their items are numbered afresh, and the `context` is cut to match."""

    log: EventLog
    context: FitContext

    @classmethod
    def draw(cls, log: EventLog, context: FitContext) -> Self | None:
        """None if the log is small enough to search whole."""
        has_rows = np.bincount(log.users, minlength=log.user_count) > 0
        share = max(context.effort.rows / len(log), MIN_USERS * context.effort.users / has_rows.sum())
        if share > MAX_SHARE:
            return None
        random = np.random.default_rng([context.seed, 3])
        is_drawn = random.random(log.user_count) < share
        sample = log.where(is_drawn[log.users])
        items = np.bincount(sample.items, minlength=log.item_count) > 0
        is_drawn[:RESERVED] = items[:RESERVED] = True
        sample = sample.renumber(is_drawn, items)
        if context.cold is not None:
            items = np.append(items, random.random(len(context.cold) - log.item_count) < share)
        item_rows, user_rows = (torch.from_numpy(np.flatnonzero(mask)) for mask in (items, is_drawn))
        warm_rows = item_rows[: sample.item_count]
        context = replace(
            context,
            item_count=sample.item_count,
            pretrained={
                name: replace(table, weight=table.weight[warm_rows], found=table.found[warm_rows])
                for name, table in context.pretrained.items()
            },
            item_features=_take(context.item_features, item_rows.to(context.device)),
            user_features=_take(context.user_features, user_rows.to(context.device)),
            cold=None if context.cold is None else context.cold[item_rows.to(context.device)],
        )
        return cls(sample, context)

    def scale_up(self, result: SearchResult, log: EventLog, config: Config, context: FitContext) -> SearchResult:
        """What a search of the sample decided, for the whole `log` and its `context`."""
        cases = [(self.log, self.context), (log, context)]
        baskets = result.baskets
        if baskets is not None:
            by_session = [(sessions_as_users(rows), each.for_sessions()) for rows, each in cases]
            baskets = replace(baskets, scorers=_scaled(baskets.scorers, by_session, result.feedback, config))
        return replace(
            result,
            scorers=_scaled(result.scorers, cases, result.feedback, config),
            fallback=replace(result.fallback, start=None),
            baskets=baskets,
            validation=result.validation and replace(result.validation, sampled_rows=len(self.log)),
        )


def _take(features: FeatureBags | None, rows: torch.Tensor) -> FeatureBags | None:
    if features is None:
        return None
    rows = rows[rows < len(features.bags)]  # anonymous sessions lie past the users
    return replace(features, bags=features.bags.take(rows), sparse=features.sparse.take(rows))


def _scaled(
    scorers: Sequence[ScorerConfig], cases: list[tuple[EventLog, FitContext]], feedback: Feedback, config: Config
) -> list[ScorerConfig]:
    """A setting whose default grows with the data, such as a penalty, keeps its ratio to that default.

    `cases` are the sample and then the whole.
    """
    histories = [build_histories(log, feedback).positives().to(context.device) for log, context in cases]
    scaled = []
    for scorer in scorers:
        given, settings = config.part(scorer.name).settings, dict(scorer.settings)
        small, large = (
            scorer.scorer.defaults(scorer.scorer.defensive_copy(each), settings, context)
            for each, (_, context) in zip(histories, cases, strict=True)
        )
        for name in (small.keys() & large.keys() & settings.keys()) - given.keys():
            if isinstance(settings[name], int | float) and small[name] and small[name] != large[name]:
                value = settings[name] * large[name] / small[name]
                settings[name] = max(1, round(value)) if isinstance(settings[name], int) else round_to_two_digits(value)
        scaled.append(replace(scorer, settings=settings, start=None))
    return scaled
