"""One way to hold things out while features are tuned: what is left to learn from, and how the rest is judged."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.emphasis import Emphasis
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import PARTS, Job
from recsys_emb.recommend.parts.base import Settings
from recsys_emb.recommend.parts.features import PENALTY
from recsys_emb.recommend.search.climbing import Trial, climb
from recsys_emb.recommend.search.judge import Judge
from recsys_emb.recommend.search.tuning import Tuner

SHARED = "features"  # the other part that knows features is `Options.towers`
PENALTIES = (24.0, 6.0, PENALTY, 0.4, 0.1)
FEWEST_USERS = 10  # to tune anything on
Team = dict[str, Member]


class Setup:
    """Items that have no training rows are cold here. With `strangers`, users are asked about without their history."""

    def __init__(self, judge: Judge, options: Options, job: Job, feedback: Feedback, strangers: bool = False) -> None:
        if job.cold is not None:
            counts = torch.from_numpy(np.bincount(judge.train.items, minlength=len(job.cold)))
            job = replace(job, cold=(counts == 0).to(job.device))
        self.judge, self.options, self.job, self.feedback = judge, options, job, feedback
        self.tuner, self.towers = Tuner(judge, options, job), options.towers
        asked = self.tuner.asked(feedback)
        self.asked: Histories = asked.where(asked.indices < 0) if strangers else asked

    def varied(self, judge: Judge, strangers: bool = False) -> "Setup":
        return Setup(judge, self.options, self.job, self.feedback, strangers)

    def adapted(self, team: Team, change: Settings | None = None) -> Team:
        """With emphasis and features learned from these rows, under a `change` of the towers' settings."""
        return {name: self._adapted(member, change or {}) for name, member in team.items()}

    def remixed(self, team: Team, change: Settings) -> Team:
        """With a change to the towers that needs no fit."""
        member = team[self.towers]
        assert member.towers is not None
        towers = replace(member.towers, settings={**member.towers.settings, **change})
        return team | {self.towers: replace(member, towers=towers)}

    def ndcg(self, team: Team) -> np.ndarray:
        return self.judge.ndcg(Blend(list(team.values())).scores(self.asked))

    def climbed(self, team: Team, name: str, ladder: Sequence[float]) -> Settings:
        """The best rung for one setting of the towers. `team` is `adapted` already."""

        def attempt(_: Trial, change: Settings) -> Trial:
            changed = self.adapted(team, change) if name.endswith("penalty") else self.remixed(team, change)
            return Trial(changed[self.towers], self.feedback, {}, self.ndcg(changed))

        best = climb(Trial(team[self.towers], self.feedback, {}, self.ndcg(team)), lambda _: {name: ladder}, attempt)
        return {name: best.settings[name]}

    def _adapted(self, member: Member, change: Settings) -> Member:
        histories, part = self.tuner.train(self.feedback), member.part
        if part.name == SHARED and "item_penalty" in change:
            part = PARTS[SHARED].fit(histories, {"penalty": change["item_penalty"]}, self.job)
        emphasis = Emphasis.fit(histories, member.emphasis.settings, part, self.job.cold)
        member = replace(member, part=part, emphasis=emphasis)
        if part.name != self.towers:
            return member
        return member.with_towers(histories, {**(member.towers.settings if member.towers else {}), **change}, self.job)
