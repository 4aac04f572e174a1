"""How much a search tries. It is counted in trials and arithmetic, never in seconds, so that a seed repeats."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    users: int  # the most that are validated on
    rescorings: int  # for each part: trials that need no new fit
    refits: int  # for each part: trials that need one
    work: float  # the most that a part's refits may cost, in the units of `Part.work`
    size: float  # scales the default width of the tables and length of training
    passes: int  # over the settings


EFFORTS = {
    "quick": Effort(users=1500, rescorings=5, refits=1, work=5e10, size=0.5, passes=1),
    "normal": Effort(users=5000, rescorings=16, refits=6, work=1.5e12, size=1, passes=1),
    "thorough": Effort(users=20_000, rescorings=40, refits=16, work=1.5e13, size=2, passes=2),
}
