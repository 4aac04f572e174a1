"""Coordinate search: one setting at a time, a rung at a time, for as long as the lists get better."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass

import numpy as np

from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.parts.base import Ladders, Settings

STANDARD_ERRORS = 1.0  # by which a gain must exceed zero; a smaller one is too likely to be luck


@dataclass(frozen=True)
class Trial:
    member: Member
    feedback: Feedback
    chosen: Settings  # the part's settings that were given or won; its others follow from these
    ndcg: np.ndarray  # for each validation user

    @property
    def score(self) -> float:
        return float(self.ndcg.mean())

    @property
    def settings(self) -> Settings:
        member = self.member
        towers = member.towers.settings if member.towers else {}
        return {**asdict(self.feedback), **member.part.settings, **member.emphasis.settings, **towers}

    def clearly_beats(self, other: "Trial") -> bool:
        return is_clear(self.ndcg - other.ndcg)


def is_clear(gains: np.ndarray) -> bool:
    """Whether the mean of these gains, one for each user, is more than luck."""
    return bool(gains.mean() > STANDARD_ERRORS * gains.std() / len(gains) ** 0.5)


def climb(
    best: Trial,
    ladders: Callable[[Trial], Ladders],
    attempt: Callable[[Trial, Settings], Trial | None],
    fixed: Collection[str] = (),
) -> Trial:
    """Each setting that is not `fixed` goes up its ladder, or failing that down it.

    `attempt` tries a change to a trial, and gives None if it cannot afford to.
    """
    done = set(fixed)
    while left := [(name, ladder) for name, ladder in ladders(best).items() if name not in done]:
        name, ladder = left[0]
        done.add(name)
        place = ladder.index(best.settings[name])
        for way in (ladder[place + 1 :], ladder[:place][::-1]):
            peak = best
            for value in way:
                trial = attempt(peak, {name: value})
                if trial is None or trial.score <= peak.score:
                    break
                peak = trial
            if peak.clearly_beats(best):
                best = peak
                break
    return best
