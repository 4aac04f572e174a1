"""What a Recommender was asked to be, checked."""

from dataclasses import dataclass
from typing import Any, Self

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.recommend.parts import PARTS

METHODS = ("auto", *PARTS)
LARGEST_DIM = 4096


@dataclass(frozen=True)
class Options:
    method: str
    dim: int | None
    repeats: bool
    liked: float | None
    seed: int
    settings: dict[str, Any]

    @classmethod
    def checked(cls, method: Any, dim: Any, repeats: Any, liked: Any, seed: Any, settings: dict[str, Any]) -> Self:
        public = {} if checks.one_of("method", method, METHODS) == "auto" else PARTS[method].public_settings
        for name in settings:
            if name not in public:
                remedy = f"Its settings are: {', '.join(public)}." if public else "It takes none."
                raise SettingError(f"The method {method!r} has no setting {name!r}. {remedy}")
        return cls(
            method,
            None if dim is None else checks.whole_number("dim", dim, most=LARGEST_DIM),
            checks.flag("repeats", repeats),
            None if liked is None else checks.finite_number("liked", liked),
            checks.seed_number(seed),
            {name: public[name](name, value) for name, value in settings.items() if value is not None},
        )
