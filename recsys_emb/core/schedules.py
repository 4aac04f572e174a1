"""How a fit goes from epoch to epoch: its learning-rate schedule, and when it stops early."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, repeat
from typing import TypeAlias

from torch import Tensor, nn

from recsys_emb import checks

Schedule: TypeAlias = str | Callable[[float], float]
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


def rate_factors(schedule: Schedule | None, epoch: int, epochs: int, steps: int) -> Iterator[float]:
    """Without end, the factor on the learning rates at each step of an epoch that should have so many `steps`.

    The schedule is read at the middle of a step, so that neither the first of a warm-up nor the last is wasted.

    >>> factors = rate_factors("linear", epoch=1, epochs=2, steps=2)
    >>> [next(factors) for _ in range(3)]
    [0.375, 0.125, 0.125]
    """
    if schedule is None:
        return repeat(1.0)
    function = schedule if callable(schedule) else SCHEDULES[checks.one_of("schedule", schedule, SCHEDULES)]
    shares = ((epoch + (min(step, steps - 1) + 0.5) / steps) / epochs for step in count())
    return (checks.non_negative_number("The schedule's factor", function(share)) for share in shares)


@dataclass
class EarlyStopping:
    """The best epoch of one call of `fit`, and how long it has waited for a better one. Checkpoints hold the fields."""

    first_epoch: int
    best_score: float = -math.inf
    best_weights: dict[str, Tensor] | None = None
    waited: int = 0  # epochs with no gain
    is_stopped: bool = False  # by a callback

    def update(self, score: float, model: nn.Module, in_grace_period: bool) -> None:
        """Record an epoch's validation score. In a grace period, an epoch with no gain is not counted."""
        if score > self.best_score:
            self.best_score = score
            self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}
            self.waited = 0
        elif not in_grace_period:
            self.waited += 1
