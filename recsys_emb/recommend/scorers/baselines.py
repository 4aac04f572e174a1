"""Scorers that only count: what is popular, and what is popular lately."""

from typing import ClassVar

from torch import Tensor

from recsys_emb import checks
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, SettingChecks, Settings, Tensors
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.tables import DenseScorer


class Popular(DenseScorer):
    """One column, each item's total strength, against a constant query."""

    name = "popular"
    description = "the most popular items"
    main_settings: ClassVar[tuple[str, ...] | None] = ()
    setting_checks: ClassVar[SettingChecks] = {}
    personal = False
    discovers = False
    needs_positives = False

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        return {"table": histories.popularity(context.item_count, settings.get("half_life_days"))[:, None]}

    def queries(self, histories: Histories) -> Tensor:
        return self.table.new_ones(len(histories), 1)


class RecentlyPopular(Popular):
    """Popularity in which an event's strength halves every `half_life_days`."""

    name = "recent"
    description = "recently popular items"
    main_settings = ("half_life_days",)
    needs_positives = True  # ages are measured from the latest like
    setting_checks: ClassVar = {"half_life_days": checks.positive_number}

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return histories.is_timed

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        return {"half_life_days": histories.default_half_life()}

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        return {"half_life_days": histories.half_lives()}
