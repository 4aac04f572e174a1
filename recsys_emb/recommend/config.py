"""A Recommender's arguments, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.base import Scorer, VectorScorer
from recsys_emb.recommend.scorers.context import EFFORTS, Effort
from recsys_emb.recommend.scorers.two_tower import TwoTower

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
    ) -> Self:
        public = {} if checks.one_of("method", method, METHODS) == "auto" else SCORERS[method].public_settings
        for name in settings:
            if name not in public:
                remedy = f"Its settings are: {', '.join(public)}." if public else "It takes none."
                if name in _DIM_ELSEWHERE:
                    remedy += " The width of the vectors is dim."
                raise SettingError(f"The method {method!r} has no setting {name!r}. {remedy}")
        return cls(
            method,
            None if dim is None else checks.whole_number("dim", dim, most=checks.MAX_DIM),
            checks.one_of("effort", effort, EFFORTS),
            checks.flag("repeats", repeats),
            None if liked is None else checks.finite_number("liked", liked),
            checks.seed_number(seed),
            {name: public[name](name, value) for name, value in settings.items() if value is not None},
        )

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
