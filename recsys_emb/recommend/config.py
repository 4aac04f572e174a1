"""A Recommender's arguments, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from recsys_emb import checks
from recsys_emb.errors import SettingError, option
from recsys_emb.events.event_types import EventTypes, Stage, checked_types
from recsys_emb.events.log import EventLog
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.base import Scorer, VectorScorer
from recsys_emb.recommend.scorers.context import EFFORTS, Effort
from recsys_emb.recommend.scorers.two_tower import TwoTower
from recsys_emb.recommend.strengths import like_threshold

METHODS = ("auto", *(name for name, scorer in SCORERS.items() if scorer.is_method))
_DIM_ELSEWHERE = ("factors", "no_components", "n_factors")  # in implicit, LightFM and Surprise


@dataclass(frozen=True)
class Config:
    method: str
    dim: int | None
    effort: str
    repeats: bool
    liked: float | None
    seed: int
    settings: dict[str, Any]  # the method's own
    goal: tuple[str, ...] | None = None
    negative: tuple[str, ...] | None = None

    @classmethod
    def checked(
        cls,
        method: str,
        dim: int | None,
        effort: str,
        repeats: bool,
        liked: float | None,
        seed: int,
        settings: Mapping[str, object],
        goal: object = None,
        negative: object = None,
    ) -> Self:
        public = {} if checks.one_of("method", method, METHODS) == "auto" else SCORERS[method].public_settings
        for name in settings:
            if name not in public:
                remedy = f"Its settings are: {', '.join(public)}." if public else "It takes none."
                if name in _DIM_ELSEWHERE:
                    remedy += " The width of the vectors is dim."
                raise SettingError(f"The method {method!r} has no setting {name!r}. {remedy}")
        goals, negatives = checked_types("goal", goal), checked_types("negative", negative)
        if both := set(goals or ()) & set(negatives or ()):
            raise SettingError(f"The type {min(both)!r} cannot be both the goal and negative.")
        return cls(
            method,
            None if dim is None else checks.whole_number("dim", dim, most=checks.MAX_DIM),
            checks.one_of("effort", effort, EFFORTS),
            checks.flag("repeats", repeats),
            None if liked is None else checks.finite_number("liked", liked),
            checks.seed_number(seed),
            {name: public[name](name, value) for name, value in settings.items() if value is not None},
            goals,
            negatives,
        )

    def settle(self, log: EventLog) -> EventLog:
        """The log with the least rating that is a like, and with which types of event are the goal and a no."""
        log = replace(log, liked=like_threshold(log, self.liked))
        if log.types is not None:
            return replace(log, event_types=log.event_types.with_goal(self.goal, self.negative))
        if self.goal or self.negative:
            raise SettingError(
                f"{'goal' if self.goal else 'negative'} names types of event, and these rows have none. "
                f"Name their column with {option('event')}."
            )
        # A request may still name types. Where rows are ratings, a like is as good as one.
        return log if log.ratings is None else replace(log, event_types=EventTypes(goal_stage=Stage.FAVOURITE.value))

    @property
    def main_scorer(self) -> type[Scorer]:
        """The scorer that gets any features and pretrained vectors."""
        return _main_scorer(self.method)

    @property
    def search_effort(self) -> Effort:
        effort = EFFORTS[self.effort]
        return effort if self.method == "auto" else effort.for_named_method()

    @property
    def searches(self) -> bool:
        """A named method holds no rows out when it is given all its public settings."""
        return self.method == "auto" or len(self.settings) < len(self.main_scorer.public_settings)

    @property
    def warm_starts(self) -> bool:
        """A number of epochs that the user gave is counted from scratch."""
        return "epochs" not in self.settings


def _main_scorer(method: str) -> type[Scorer]:
    return TwoTower if method == "auto" else SCORERS[method]


def _any_of(methods: list[str]) -> str:
    return f"{', '.join(methods[:-1])} or {methods[-1]}"


# For messages.
METHODS_WITH_FEATURES = _any_of([method for method in METHODS if _main_scorer(method).takes_features])
METHODS_WITH_VECTORS = _any_of([method for method in METHODS if issubclass(_main_scorer(method), VectorScorer)])
