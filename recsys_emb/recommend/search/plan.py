"""What a search decided: enough to fit the model on all rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from recsys_emb.recommend.emphasis import Emphasis
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.parts import PARTS, Job, Part
from recsys_emb.recommend.parts.base import Settings


@dataclass(frozen=True)
class Recipe:
    name: str
    weight: float | None = None
    settings: Settings = field(default_factory=dict)
    emphasis: Settings = field(default_factory=dict)
    start: Part | None = None
    cold_weight: float = 0
    towers: Settings | None = None

    @classmethod
    def of(cls, member: Member, warm_start: bool) -> Self:
        """For the like of `member`, on other rows."""
        part, towers = member.part, member.towers.settings if member.towers else None
        start = part if warm_start else None
        return cls(part.name, member.weight, part.settings, member.emphasis.settings, start, member.cold_weight, towers)

    def fit(self, histories: Histories, job: Job) -> Member:
        part = PARTS[self.name].fit(histories, self.settings, job, self.start)
        member = Member(part, Emphasis.fit(histories, self.emphasis, part, job.cold), self.weight, self.cold_weight)
        return member if self.towers is None else member.with_towers(histories, self.towers, job)


@dataclass(frozen=True)
class Validation:
    """NDCG at `k` on the held-out rows, for each part alone and for the `blend`."""

    split: str
    users: int
    trials: int
    k: int
    ndcg: Mapping[str, float]


@dataclass(frozen=True)
class Plan:
    recipes: Sequence[Recipe]  # in order of merit
    fallback: Recipe = field(default_factory=lambda: Recipe("popular"))  # for those of whom nothing is known
    feedback: Feedback = field(default_factory=Feedback)
    validation: Validation | None = None
    fallback_weight: float = 0  # beside the feature towers, for users of whom only features are known
