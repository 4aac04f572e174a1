"""A fit under torchrun. The first process leads, and asks all to take part in the steps that can be shared.

A scorer is shared by dividing the users. Either each process has read a `Shard` of its own, or the first has all the
histories, as in a search, and deals them out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch

from recsys_emb.core.distributed import ProcessGroup
from recsys_emb.events.event_types import EventTypes
from recsys_emb.events.log import EventLog
from recsys_emb.io.shards import ParquetLog
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.merging import scales_and_histories
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.scorers.base import Scorer, Settings, Tensors
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.shard import Outline, Shard
from recsys_emb.recommend.strengths import Feedback, Scales

T = TypeVar("T")
S = TypeVar("S", bound=Scorer)
MIN_ROWS, MIN_USERS = 25_000, 100  # for each process. With fewer, the first works alone


class _Call(NamedTuple):
    """Of a method of `Workers`."""

    name: str
    arguments: tuple[Any, ...]


class _Job(NamedTuple):
    """A `ScorerConfig` and its context, less what cannot be sent, such as a class with a user's tower."""

    name: str
    settings: Settings
    sample_defaults: Settings
    start: tuple[Settings, Tensors] | None
    context: FitContext

    @classmethod
    def of(cls, part: ScorerConfig, context: FitContext) -> "_Job":
        start = None if part.start is None else (part.start.settings, part.start.tensors)
        context = replace(
            context,
            progress=False,
            item_features=None,
            user_features=None,
            validate=None if context.validate is None else _left_to_the_first,
            training=replace(context.training, workers=None),
        )
        return cls(part.name, part.settings, part.sample_defaults, start, context)


class Workers:
    """Every process has one. The others `serve`, and only the first calls the rest of its public methods."""

    def __init__(self, group: ProcessGroup, scorers: Mapping[str, type[Scorer]], device: torch.device) -> None:
        group.require_own_devices(device)
        self.group, self._scorers, self._device = group, scorers, device
        self._shard: Shard | None = None

    def serve(self) -> Any:
        """Follow the first process's calls until it sends something else, and return that."""
        while isinstance(message := self.group.broadcast(cast(Any, None), self._device), _Call):
            getattr(self, message.name)(*message.arguments)
        return message

    def can_share(self, scorer: type[Scorer], histories: Histories) -> bool:
        least_rows, least_users = MIN_ROWS * self.group.size, MIN_USERS * self.group.size
        is_large = len(histories.indices) >= least_rows and int(histories.lengths.count_nonzero()) >= least_users
        return scorer.is_shardable and is_large and len(histories.indices.bincount()) >= 2 * self.group.size

    def share_fit(
        self, scorer: type[S], histories: Histories, given: Settings, context: FitContext, start: S | None
    ) -> S:
        """As `Scorer.fit`, of histories that the first process holds."""
        part, size = ScorerConfig(scorer, settings=given, start=start), self.group.size
        histories = replace(histories, features=None, baskets=None)
        users = torch.arange(len(histories), device=self._device)
        shards = [histories.take(users[rank::size]).positives().to(torch.device("cpu")) for rank in range(size)]
        self._tell_others(self._fit_dealt, _Job.of(part, context))
        own = self.group.scatter_objects(shards).to(self._device)
        del shards
        return cast(S, part.fit_scorer(own, replace(context, group=self.group)))

    def read_shards(self, source: object, keywords: Mapping[str, Any]) -> Outline | None:
        """Have each process read its own users. None if the source cannot be read so, or is too small to gain by it."""
        log = ParquetLog.find(source, keywords)
        if log is None or log.rows < MIN_ROWS * self.group.size:
            return None
        self._on_all(self._read, log)
        return None if self._shard is None else self._shard.outline

    def gather_sample(self, users: np.ndarray) -> EventLog:
        """The rows of the users in this mask."""
        return self._on_all(self._gather_sample, users)

    def fit_shards(
        self, parts: Sequence[ScorerConfig], settled: EventLog, feedback: Feedback, context: FitContext
    ) -> tuple[list[ScorerConfig], EventLog, tuple[Scales, Histories]]:
        """Fit the parts that are shardable, and then collect the whole log, with its scales and its histories.

        The `settled` log says which ratings are likes, and which types of event are the goal.
        """
        scales = self._on_all(self._merge, settled.liked, settled.event_types, feedback)
        fitted = []
        for part in parts:
            if part.scorer.is_shardable and context.item_count >= 2 * self.group.size:
                self._tell_others(self._fit_own, _Job.of(part, context))
                scorer = part.fit_scorer(self._positives(), replace(context, group=self.group))
                part = replace(part, fitted=scorer)
            fitted.append(part)
        events, histories = self._on_all(self._gather_all)
        return fitted, events, (scales, histories)

    def _tell_others(self, method: Callable[..., object], *arguments: Any) -> None:
        self.group.broadcast(_Call(method.__name__, arguments), self._device)

    def _on_all(self, method: Callable[..., T], *arguments: Any) -> T:
        self._tell_others(method, *arguments)
        return method(*arguments)

    def _read(self, log: ParquetLog) -> None:
        self._shard = Shard.read(log, self.group)

    def _gather_sample(self, users: np.ndarray) -> EventLog:
        assert self._shard is not None
        return self._shard.gather_events(users)

    def _merge(self, liked: float | None, event_types: EventTypes, feedback: Feedback) -> Scales:
        assert self._shard is not None
        self._shard = replace(self._shard, events=replace(self._shard.events, liked=liked, event_types=event_types))
        scales, self._histories = scales_and_histories(self._shard.events, feedback, self.group)
        self._shard = self._shard.compacted()
        return scales

    def _gather_all(self) -> tuple[EventLog, Histories]:
        shard, self._shard = self._shard, None
        assert shard is not None
        histories = shard.gather_histories(self._histories)
        del self._histories
        return shard.gather_events(), histories

    def _positives(self) -> Histories:
        return self._histories.to(self._device).positives()

    def _fit_dealt(self, job: _Job) -> None:
        self._help(job, self.group.scatter_objects(list[Histories]()).to(self._device))

    def _fit_own(self, job: _Job) -> None:
        self._help(job, self._positives())

    def _help(self, job: _Job, histories: Histories) -> None:
        scorer = self._scorers[job.name]
        start = None if job.start is None else scorer(*job.start)
        part = ScorerConfig(scorer, settings=job.settings, start=start, sample_defaults=job.sample_defaults)
        part.fit_scorer(histories, replace(job.context, device=self._device, group=self.group))


def _left_to_the_first(scorer: Scorer) -> float:
    """Stands for a search's validation in the other processes, so that they too train until it says to stop."""
    raise AssertionError("only the first process validates")
