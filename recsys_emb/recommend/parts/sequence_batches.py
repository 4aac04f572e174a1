"""What a sequence model is trained on: windows of a history, the item after each place, and rivals."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import Padded, by_length, pad_bags
from recsys_emb.recommend.parts.base import Change, Job, Settings
from recsys_emb.recommend.parts.rivals import Rivals


class SequenceBatch(NamedTuple):
    shown: Padded
    following: Bags  # for each real place of `shown`, the next item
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
        places = steps.where(steps.later > 0)  # the last item has no successor
        following = steps.where(steps.later < steps.lengths[steps.owners] - 1)
        ends = places.later % settings["window"] == 0
        self.shown = replace(places, offsets=pad(ends.nonzero()[:, 0] + 1, (1, 0)))
        self.following = replace(following, offsets=self.shown.offsets)
        self.settings, self.share = settings, share
        self.urgent = torch.zeros(len(self.shown), dtype=torch.bool)
        if change is not None:
            self.urgent = (torch.isin(places.owners, change.users) & (places.later == 0))[ends].cpu()
        self.rivals = Rivals(steps.indices, job)

    def __iter__(self) -> Iterator[SequenceBatch]:
        """It draws on torch's global generator, which the Trainer seeds."""
        chosen = (torch.rand(len(self.shown)) - self.urgent.float()).argsort()
        chosen = chosen[: math.ceil(self.share * len(chosen))]
        chosen = chosen[torch.randperm(len(chosen))]
        groups = by_length(self.shown.lengths.cpu()[chosen], self.settings["batch_events"])
        for place in torch.randperm(len(groups)).tolist():
            rows = chosen[groups[place]].to(self.shown.offsets.device)
            yield self._batch(pad_bags(self.shown.take(rows)), self.following.take(rows))

    def _batch(self, shown: Padded, following: Bags) -> SequenceBatch:
        corrections, count = self.rivals.corrections, self.settings["negatives"]
        if len(corrections) > count:
            drawn = self.rivals.drawn(torch.rand(count, dtype=torch.float64).to(corrections.device))
            return SequenceBatch(shown, following, corrections[following.indices], *drawn)
        every = corrections[RESERVED:].isfinite().nonzero()[:, 0] + RESERVED  # a full softmax, less the cold items
        return SequenceBatch(shown, following, corrections.new_zeros(1), every, corrections.new_zeros(1))
