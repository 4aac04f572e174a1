"""What a fit or an update hands to every part."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recsys_emb.recommend.effort import Effort
from recsys_emb.recommend.given_vectors import GivenVectors
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.training import Crew

if TYPE_CHECKING:
    from recsys_emb.recommend.parts.base import Part
    from recsys_emb.recommend.screening import Features

LEAST_WORK = 0.1


@dataclass(frozen=True)
class Job:
    """What all the parts of one fit share."""

    item_count: int
    dim: int | None
    effort: Effort
    seed: int
    device: torch.device
    progress: bool | None
    vectors: GivenVectors | None = None
    item_features: "Features | None" = None
    user_features: "Features | None" = None
    cold: Tensor | None = None  # by item, and with rows past `item_count` for those that only a table has
    validate: "Callable[[Part], float] | None" = None  # in a search: the score of a part on the held-out rows
    crew: Crew = field(default_factory=Crew)

    @property
    def has_features(self) -> bool:
        return self.item_features is not None or self.user_features is not None

    def described(self, histories: Histories) -> Histories:
        return histories.described(self.user_features.bags if self.user_features else None)

    def vectors_for(self, part: str) -> GivenVectors | None:
        return self.vectors if self.vectors and self.vectors.part == part else None


@dataclass(frozen=True)
class Change:
    """What an update brought."""

    users: Tensor  # who have new events
    unlearned: Tensor  # by item: whether its row is new, or someone has only now an interest in it
    share: float  # of all rows, those that are new

    @property
    def work(self) -> float:
        """The share of a whole fit's work that it deserves."""
        return max(LEAST_WORK, self.share**0.5)
