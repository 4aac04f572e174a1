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
from recsys_emb.recommend.merging import build_histories
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.scorers.context import Effort, FitContext
from recsys_emb.recommend.search.search import SearchResult
from recsys_emb.recommend.side_features import FeatureBags
from recsys_emb.recommend.strengths import Feedback

MAX_SHARE = 0.7  # of the rows. A larger sample would save too little
MIN_USERS = 4  # in a sample, for each that the effort would validate on


def sample_share(rows: int, users: int, effort: Effort) -> float:
    """Of the users of a log of this size, the share to search on."""
    share = max(effort.rows / rows, MIN_USERS * effort.users / users)
    return 1.0 if share > MAX_SHARE else share


def draw_users(count: int, share: float, seed: int) -> np.ndarray:
    """A mask of about that share of a table's rows."""
    return np.random.default_rng([seed, 3]).random(count) < share


@dataclass(frozen=True)
class UserSample:
    """All the rows of some users. They and their items are numbered afresh, and the `context` is cut to match."""

    log: EventLog
    context: FitContext

    @classmethod
    def draw(cls, log: EventLog, share: float, context: FitContext) -> Self:
        """The `log` needs no rows but those of `draw_users`."""
        is_drawn = draw_users(log.user_count, share, context.seed)
        sample = log.where(is_drawn[log.users])
        items = np.bincount(sample.items, minlength=log.item_count) > 0
        is_drawn[:RESERVED] = items[:RESERVED] = True
        sample = sample.renumber(is_drawn, items)
        if context.cold is not None:
            random = np.random.default_rng([context.seed, 4])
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

    def for_all_rows(self, result: SearchResult, config: Config) -> SearchResult:
        """What a search of the sample decided, ready to be fitted on the whole log."""
        baskets, feedback = result.baskets, result.feedback
        if baskets is not None:
            sessions, context = sessions_as_users(self.log), self.context.for_sessions()
            baskets = replace(baskets, scorers=_with_defaults(baskets.scorers, sessions, context, feedback, config))
        return replace(
            result,
            scorers=_with_defaults(result.scorers, self.log, self.context, feedback, config),
            fallback=replace(result.fallback, start=None),
            baskets=baskets,
            validation=result.validation and replace(result.validation, sampled_rows=len(self.log)),
        )


def _take(features: FeatureBags | None, rows: torch.Tensor) -> FeatureBags | None:
    if features is None:
        return None
    rows = rows[rows < len(features.bags)]  # anonymous sessions lie past the users
    return replace(features, bags=features.bags.take(rows), sparse=features.sparse.take(rows))


def _with_defaults(
    scorers: Sequence[ScorerConfig], log: EventLog, context: FitContext, feedback: Feedback, config: Config
) -> list[ScorerConfig]:
    """Note the sample's default of each setting that the user did not give."""
    histories, noted = build_histories(log, feedback).positives().to(context.device), []
    for scorer in scorers:
        defaults = scorer.scorer.defaults(scorer.scorer.defensive_copy(histories), scorer.settings, context)
        searched = {name: value for name, value in defaults.items() if name not in config.part(scorer.name).settings}
        noted.append(replace(scorer, sample_defaults=searched, start=None))
    return noted
