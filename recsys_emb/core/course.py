"""How far one call of `Trainer.fit` has come."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

from torch import Tensor, nn

from recsys_emb.errors import SettingError


@runtime_checkable
class Store(Protocol):
    """As `recsys_emb.Checkpoint` is."""

    def save(self, state: dict[str, Any]) -> None: ...

    def load(self) -> dict[str, Any] | None: ...


@dataclass
class Course:
    first_epoch: int
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    waited: int = 0  # epochs with no gain

    @classmethod
    def saved_in(cls, saved: Mapping[str, Any], own: Mapping[str, Any], origin: str) -> Self:
        """From a `saved` state, which must have the shapes of the Trainer's `own`."""
        with suppress(AttributeError, LookupError, TypeError):
            if _shapes(saved) == _shapes(own):
                return cls(**saved["course"])
        raise SettingError(f"{origin} is of another model or optimizer. Give another name, or delete it to start over.")

    def note(self, score: float, model: nn.Module, counts: bool) -> None:
        if score > self.best_score:
            self.best_score, self.waited = score, 0
            self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}
        else:
            self.waited += counts


def _shapes(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{name: each.shape for name, each in part.items()} for part in (state["model"], *state["tables"].values())]
