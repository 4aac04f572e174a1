"""Trials of one part's settings."""

from dataclasses import replace
from typing import Any

from recsys_emb.recommend.blend import Blend, Member
from recsys_emb.recommend.emphasis import Emphasis, emphasis_ladders
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import PARTS, Job, Part
from recsys_emb.recommend.parts.base import Ladders, Settings
from recsys_emb.recommend.search.climbing import Trial, climb
from recsys_emb.recommend.search.judge import Judge


class Tuner:
    """Each method takes a trial and gives one at least as good. `work` is what one round of refits may cost."""

    def __init__(self, judge: Judge, options: Options, job: Job, work: float) -> None:
        self.judge, self.trials = judge, 0
        self._options, self._job, self._work = options, replace(job, progress=False), work
        self._histories: dict[Feedback, Histories] = {}

    def first(self, name: str, feedback: Feedback, emphasis: Settings) -> Trial:
        part = PARTS[name].fit(self.train(feedback), self._options.settings, self._job)
        return self._judged(part, feedback, self._options.settings, emphasis if part.personal else {})

    def emphasis(self, trial: Trial) -> Trial:
        def rescored(last: Trial, change: dict[str, Any]) -> Trial:
            return self._judged(
                last.member.part, last.feedback, last.chosen, {**last.member.emphasis.settings, **change}
            )

        if not trial.member.part.personal:
            return trial
        ladders = emphasis_ladders(self.train(trial.feedback).interests())
        return climb(trial, lambda best: best.member.emphasis.telling(ladders), rescored, self._job.effort.rescorings)

    def feedback(self, trial: Trial) -> Trial:
        def refitted(last: Trial, change: dict[str, Any]) -> Trial:
            return self._refitted(last, replace(last.feedback, **change), last.chosen)

        ladders = self.judge.train.feedback_ladders(self.train(trial.feedback))
        return climb(trial, lambda best: ladders, refitted, self._refits(trial))

    def settings(self, trial: Trial) -> Trial:
        def ladders(best: Trial) -> Ladders:
            return best.member.part.ladders(self.train(best.feedback).interests(), self._job)

        def refitted(last: Trial, change: dict[str, Any]) -> Trial:
            return self._refitted(last, last.feedback, {**last.chosen, **change})

        given = [*self._options.settings, *["dim"] * (self._options.dim is not None)]
        return climb(trial, ladders, refitted, self._refits(trial), given)

    def asked(self, feedback: Feedback) -> Histories:
        """The validation users' histories, without the held-out rows."""
        return self.train(feedback).take(self.judge.users)

    def _refits(self, trial: Trial) -> int:
        return min(self._job.effort.refits, int(self._work / trial.member.part.work(self.train(trial.feedback))))

    def _refitted(self, last: Trial, feedback: Feedback, chosen: Settings) -> Trial:
        start = last.member.part
        part = start.fit(self.train(feedback), chosen, self._job, start if self._options.warm_starts else None)
        return self._judged(part, feedback, chosen, last.member.emphasis.settings)

    def _judged(self, part: Part, feedback: Feedback, chosen: Settings, emphasis: Settings) -> Trial:
        self.trials += 1
        member = Member(part, Emphasis.fit(self.train(feedback), emphasis, part))
        return Trial(member, feedback, chosen, self.judge.ndcg(Blend([member]).scores(self.asked(feedback))))

    def train(self, feedback: Feedback) -> Histories:
        if feedback not in self._histories:
            self._histories[feedback] = self.judge.train.histories(feedback).to(self._job.device)
        return self._histories[feedback]
