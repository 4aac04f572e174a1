"""What a search decided: enough to fit the model on all rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recsys_emb.recommend.blend import Member
from recsys_emb.recommend.emphasis import Emphasis
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.parts import PARTS, Job, Part
from recsys_emb.recommend.parts.base import Settings


@dataclass(frozen=True)
class Recipe:
    name: str
    weight: float | None = None
    settings: Settings = field(default_factory=dict)
    emphasis: Settings = field(default_factory=dict)
    start: Part | None = None

    def fit(self, histories: Histories, job: Job) -> Member:
        part = PARTS[self.name].fit(histories, self.settings, job, self.start)
        return Member(part, Emphasis.fit(histories, self.emphasis, part), self.weight)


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
