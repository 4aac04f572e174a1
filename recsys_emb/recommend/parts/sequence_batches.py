"""What a sequence model is trained on: windows of a history, the item after each place, and rivals."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import Padded, by_length, pad_bags
from recsys_emb.recommend.parts.base import Settings
from recsys_emb.recommend.parts.job import Change, Job
from recsys_emb.recommend.parts.rivals import Rivals


class SequenceBatch(NamedTuple):
    shown: Padded
    places: Tensor  # its real ones, in flat order
    following: Bags  # for each of those, the next item
    following_corrections: Tensor
    negatives: Tensor
    negative_corrections: Tensor


class SequenceBatches:
    """A history is cut into windows from its end, and a batch has windows of about one length.

    After a `change`, an epoch takes only a `share` of the windows, and first the latest of those whom it concerns.
    """

    def __init__(
        self, steps: Bags, settings: Settings, job: Job, change: Change | None = None, share: float = 1
    ) -> None:
        places = steps.where(steps.distance_from_end > 0)  # the last item has no successor
        following = steps.where(steps.distance_from_end < steps.lengths[steps.owners] - 1)
        ends = places.distance_from_end % settings["window"] == 0
        self.shown = replace(places, offsets=pad(ends.nonzero()[:, 0] + 1, (1, 0)))
        self.following = replace(following, offsets=self.shown.offsets)
        self.settings, self.share = settings, share
        self.urgent = torch.zeros(len(self.shown), dtype=torch.bool, device=job.device)
        if change is not None:
            self.urgent = (torch.isin(places.owners, change.users) & (places.distance_from_end == 0))[ends]
        self.size = job.crew.share_of(settings["batch_events"])
        self.rivals = Rivals(steps.indices, job)
        self.warm_items = self.rivals.corrections[RESERVED:].isfinite().nonzero()[:, 0] + RESERVED

    @property
    def is_empty(self) -> bool:
        return not len(self.shown)

    @property
    def contents(self) -> Iterable[Tensor]:
        return *vars(self.shown).values(), self.following.indices, self.following.weights

    def __iter__(self) -> Iterator[Callable[[], SequenceBatch]]:
        """It draws on torch's global generator, which the Trainer seeds."""
        chosen = (torch.rand(len(self.shown)) - self.urgent.float().cpu()).argsort()
        chosen = chosen[: math.ceil(self.share * len(chosen))]
        chosen = chosen[torch.randperm(len(chosen))]
        groups = by_length(self.shown.lengths.cpu()[chosen], self.size)
        batches = chosen[torch.cat(groups)].to(self.urgent.device).split([len(group) for group in groups])
        order = zip(torch.randperm(len(groups)).tolist(), self.rivals.seeds(), strict=False)
        return (partial(self._batch, batches[place], seed) for place, seed in order)

    def _batch(self, windows: Tensor, seed: int) -> SequenceBatch:
        shown, following = pad_bags(self.shown.take(windows)), self.following.take(windows)
        known = shown, shown.mask.flatten().nonzero()[:, 0], following
        corrections, count = self.rivals.corrections, self.settings["negatives"]
        if len(corrections) > count:
            return SequenceBatch(*known, corrections[following.indices], *self.rivals.drawn(count, seed))
        none = corrections.new_zeros(1)  # a full softmax needs no corrections
        return SequenceBatch(*known, none, self.warm_items, none)
