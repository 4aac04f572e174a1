"""Trials of one part's settings."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.effort import Purse
from recsys_emb.recommend.emphasis import Emphasis, emphasis_ladders
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.member import Member
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import PARTS, Job, Part
from recsys_emb.recommend.parts.base import Settings
from recsys_emb.recommend.search.climbing import Trial, climb
from recsys_emb.recommend.search.judge import Judge

Measure = Callable[[Member], np.ndarray]


class Tuner:
    """Each method takes a trial and gives one at least as good.

    That is by the NDCG of the part alone or else by `measure`, which must be what the trial was scored by.
    """

    def __init__(self, judge: Judge, options: Options, job: Job) -> None:
        self.judge, self.trials = judge, 0
        self._options, self._job = options, replace(job, progress=False)
        self._histories: dict[Feedback, Histories] = {}

    def first(self, name: str, feedback: Feedback, emphasis: Settings) -> Trial:
        part = PARTS[name].fit(self.train(feedback), self._options.settings, self._validating(feedback))
        return self._judged(part, feedback, self._options.settings, emphasis if part.personal else {})

    def emphasis(self, trial: Trial, fixed: Collection[str] = (), measure: Measure | None = None) -> Trial:
        purse = Purse(self._job.effort.rescorings if trial.member.part.personal else 0)

        def rescored(last: Trial, change: Settings) -> Trial | None:
            if not purse.pays():
                return None
            emphasis = {**last.member.emphasis.settings, **change}
            return self._judged(last.member.part, last.feedback, last.chosen, emphasis, measure)

        ladders = emphasis_ladders(self.train(Feedback()).interests(), powers_first=measure is not None)
        return climb(
            trial, lambda best: best.member.emphasis.telling(ladders), rescored, [*fixed, *trial.member.part.ignores]
        )

    def amounts(self, trial: Trial) -> Trial:
        """Amounts must never make the lists worse, so a fresh trial without them is made whatever it costs."""
        if not self.judge.train.amounts_vary:
            return trial
        ignored = replace(trial.feedback, use_amounts=False)
        without = self.first(trial.member.part.name, ignored, trial.member.emphasis.settings)
        return without if without.clearly_beats(trial) else trial

    def feedback(self, trial: Trial) -> Trial:
        purse, ladders = self._purse(), self.judge.train.feedback_ladders(self.train(trial.feedback), trial.feedback)
        return climb(
            trial,
            lambda _: ladders,
            lambda last, change: self._refitted(last, replace(last.feedback, **change), {}, purse),
        )

    def settings(self, trial: Trial, measure: Measure | None = None, share: float = 1) -> Trial:
        """For `share` of the usual work."""
        purse, histories = self._purse(share), self.train(trial.feedback).interests()
        return climb(
            trial,
            lambda best: best.member.part.ladders(histories, self._job),
            lambda last, change: self._refitted(last, last.feedback, change, purse, measure),
            fixed=[*self._options.settings, *["dim"] * (self._options.dim is not None)],
        )

    def asked(self, feedback: Feedback) -> Histories:
        """The validation users' histories, without the held-out rows."""
        return self._job.described(self.train(feedback)).take(self.judge.users)

    def _validating(self, feedback: Feedback) -> Job:
        def validate(part: Part) -> float:
            return float(self._alone(self._member(part, feedback, {}), feedback).mean())

        return replace(self._job, validate=validate)

    def _member(self, part: Part, feedback: Feedback, emphasis: Settings) -> Member:
        return Member(part, Emphasis.fit(self.train(feedback), emphasis, part, self._job.cold))

    def _alone(self, member: Member, feedback: Feedback) -> np.ndarray:
        return self.judge.ndcg(Blend([member]).scores(self.asked(feedback)))

    def _purse(self, share: float = 1) -> Purse:
        work = share * self._job.effort.work(len(self.train(Feedback()).indices))
        return Purse(self._job.effort.refits, work)

    def _refitted(
        self, last: Trial, feedback: Feedback, change: Settings, purse: Purse, measure: Measure | None = None
    ) -> Trial | None:
        start, chosen = last.member.part, {**last.chosen, **change}
        if not purse.pays(start.work(self.train(last.feedback), change)):
            return None
        part = start.fit(
            self.train(feedback), chosen, self._validating(feedback), start if self._options.warm_starts else None
        )
        return self._judged(part, feedback, chosen, last.member.emphasis.settings, measure)

    def _judged(
        self, part: Part, feedback: Feedback, chosen: Settings, emphasis: Settings, measure: Measure | None = None
    ) -> Trial:
        self.trials += 1
        member = self._member(part, feedback, emphasis)
        return Trial(member, feedback, chosen, measure(member) if measure else self._alone(member, feedback))

    def train(self, feedback: Feedback) -> Histories:
        if feedback not in self._histories:
            self._histories[feedback] = self.judge.train.histories(feedback).to(self._job.device)
        return self._histories[feedback]
