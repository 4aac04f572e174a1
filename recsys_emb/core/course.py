"""How far one call of `Trainer.fit` has come."""

import math
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn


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

    def note(self, score: float, model: nn.Module, counts: bool) -> None:
        if score > self.best_score:
            self.best_score, self.waited = score, 0
            self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}
        else:
            self.waited += counts
