"""What a Recommender was asked to be, checked."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.recommend.data import liked_from
from recsys_emb.recommend.scorers import SCORERS
from recsys_emb.recommend.scorers.context import EFFORTS, Effort

METHODS = ("auto", "als", "two-tower", "sequence", "neighbours", "popular")
_WIDTHS_ELSEWHERE = ("factors", "no_components", "n_factors")  # in implicit, LightFM and Surprise


@dataclass(frozen=True)
class Options:
    method: str
    dim: int | None
    effort: str
    repeats: bool
    liked: float | None
    seed: int
    settings: dict[str, Any]

    @classmethod
    def checked(
        cls, method: Any, dim: Any, effort: Any, repeats: Any, liked: Any, seed: Any, settings: dict[str, Any]
    ) -> Self:
        public = {} if checks.one_of("method", method, METHODS) == "auto" else SCORERS[method].public_settings
        for name in settings:
            if name not in public:
                remedy = f"Its settings are: {', '.join(public)}." if public else "It takes none."
                remedy += " The width of the vectors is dim." * (name in _WIDTHS_ELSEWHERE)
                raise SettingError(f"The method {method!r} has no setting {name!r}. {remedy}")
        return cls(
            method,
            None if dim is None else checks.whole_number("dim", dim, most=checks.LARGEST_DIM),
            checks.one_of("effort", effort, EFFORTS),
            checks.flag("repeats", repeats),
            None if liked is None else checks.finite_number("liked", liked),
            checks.seed_number(seed),
            {name: public[name](name, value) for name, value in settings.items() if value is not None},
        )

    @property
    def budget(self) -> Effort:
        return EFFORTS[self.effort] if self.method == "auto" else EFFORTS[self.effort].alone()

    @property
    def searches(self) -> bool:
        """A named method holds no rows out when it is given all its public settings."""
        return self.method == "auto" or len(self.settings) < len(SCORERS[self.method].public_settings)

    @property
    def takes_features(self) -> bool:
        return self.method in ("auto", "two-tower", "sequence")

    @property
    def needs_order(self) -> bool:
        """Where there are no times, it goes by the order of the file."""
        return self.method == "sequence"

    @property
    def towers(self) -> str:
        """The part whose towers take the features."""
        return "two-tower" if self.method == "auto" else self.method

    @property
    def warm_starts(self) -> bool:
        """A number of epochs that the user gave is counted from scratch."""
        return "epochs" not in self.settings

    def liked_in(self, frame: pd.DataFrame) -> float | None:
        return liked_from(frame["rating"].to_numpy("float64"), self.liked) if "rating" in frame else None
