"""A second validation period for a running log, just before the first.

However many users a period has, it has only a few best-sellers, and what is learned from it is partly about those.
Held-out users cannot show that, since they took the same best-sellers. Another period can.
"""

from dataclasses import dataclass, replace
from typing import Self

from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.component import BlendComponent
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.ranker import Ranker, recount
from recsys_emb.recommend.reweighting import LEARNED, Reweighting
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.search.learning_to_rank import Components
from recsys_emb.recommend.search.ranker_training import ranker_gain
from recsys_emb.recommend.search.tuner import Tuner
from recsys_emb.recommend.search.validation import ValidationSet, hold_out
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.recommend.strengths import Feedback

SHARE = 0.3  # of the weights and coefficients. The later period, being more like the future, has the rest


@dataclass(frozen=True)
class EarlierPeriod:
    """The `components` that have a weight, as fitted on the rows before it."""

    tuner: Tuner
    feedback: Feedback
    components: Components

    @classmethod
    def fit(
        cls, chosen: Components, later: ValidationSet, feedback: Feedback, config: Config, context: FitContext
    ) -> Self | None:
        """None unless the split is by date, and this period too has enough users."""
        if later.split != "date" or not any(component.scorer.personal for component in chosen.values()):
            return None
        validation = ValidationSet.for_users(later.train, hold_out(later.train, "date", context), "date", context)
        if validation is None:
            return None
        tuner, context = Tuner(validation, config, context), replace(context, progress=False)
        histories, statistics = tuner.train_histories(feedback), tuner.statistics(feedback)
        # There is no warm start, since the later scorers have seen this period's answers.
        components = {
            name: ScorerConfig.from_component(component, warm_start=False).fit(histories, context, statistics)
            for name, component in chosen.items()
            if component.weight != 0
        }
        return cls(tuner, feedback, components)

    def steadied(self, chosen: Components, statistics: Statistics) -> Components:
        """The `chosen`, whose `statistics` these are, with part of what this period teaches."""
        pool = self.tuner.pool(self.components, self.feedback)
        learned = self.tuner.learn(self.components, pool, self.feedback).components
        return chosen | {name: _between(chosen[name], other, statistics) for name, other in learned.items()}

    def gain(self, ranker: Ranker, chosen: Blend) -> float:
        """What the ranker gains here, after a blend with the weights and factors of the `chosen` one."""
        statistics, components = self.tuner.statistics(self.feedback), []
        for component in chosen.components:
            if own := self.components.get(component.scorer.name):
                reweighting = Reweighting.fit(statistics, component.reweighting.settings, own.scorer)
                components.append(replace(own, weight=component.weight, reweighting=reweighting))
        blend = Blend(components, recount(ranker, statistics))
        return ranker_gain(blend, self.tuner.query_histories(self.feedback), self.tuner.validation)


def _between(later: BlendComponent, earlier: BlendComponent, statistics: Statistics) -> BlendComponent:
    settings = dict(later.reweighting.settings)
    for name in LEARNED:
        if difference := earlier.reweighting.settings[name] - settings[name]:  # which a given one does not have
            settings[name] = round(settings[name] + SHARE * difference, 2) + 0.0  # never -0.0
    weight = None if later.weight is None else later.weight + SHARE * ((earlier.weight or 0) - later.weight)
    return replace(later, weight=weight, reweighting=Reweighting.fit(statistics, settings, later.scorer))
