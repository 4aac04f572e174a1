"""How much a search tries. It is counted in trials and arithmetic, never in seconds, so that a seed repeats."""

from dataclasses import dataclass, replace
from typing import Self

FEW_PAIRS, MANY_PAIRS = 50_000, 300_000
ALONE = 4  # a named method has the work that four costly parts would have had


@dataclass(frozen=True)
class Effort:
    users: int  # the most that are validated on
    rescorings: int  # for each part: trials that need no new fit
    refits: int  # for each part: trials that need one
    work_per_pair: float  # what a part's refits may cost, in the units of `Part.work`
    longest_training: float  # what one fit of `sequence` may cost, in the same units
    size: float  # scales the default width of the tables and length of training
    passes: int  # over the settings

    def work(self, pairs: int) -> float:
        """Small data gets that of `FEW_PAIRS`, and past `MANY_PAIRS` it grows only as the square root."""
        return self.work_per_pair * max(FEW_PAIRS, min(pairs, (pairs * MANY_PAIRS) ** 0.5))

    def alone(self) -> Self:
        return replace(self, work_per_pair=ALONE * self.work_per_pair, longest_training=ALONE * self.longest_training)


EFFORTS = {
    "quick": Effort(users=1500, rescorings=3, refits=2, work_per_pair=5e4, longest_training=3e11, size=0.5, passes=1),
    "normal": Effort(users=6000, rescorings=12, refits=8, work_per_pair=8e5, longest_training=1.3e12, size=1, passes=1),
    "thorough": Effort(
        users=20_000, rescorings=30, refits=16, work_per_pair=6e6, longest_training=5e12, size=2, passes=2
    ),
}


@dataclass
class Purse:
    """What is left to spend on one round of trials."""

    tries: int
    work: float = 0

    def pays(self, work: float = 0) -> bool:
        if not self.tries or work > self.work:
            return False
        self.tries, self.work = self.tries - 1, self.work - work
        return True
