"""Which of an epoch's batches are this rank's."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from torch.utils.data import DistributedSampler

from recsys_emb.core.ranks import Ranks


def dealt(batches: Iterable[Any], ranks: Ranks, epoch: int) -> Iterator[Any]:
    """The ranks take turns, unless a `DistributedSampler` has dealt already. A batch that is a function is called.

    The first is drawn at once, so that a shuffle happens while all the ranks' generators are still alike.
    """
    sampler = getattr(getattr(batches, "batch_sampler", None), "sampler", getattr(batches, "sampler", None))
    if isinstance(sampler, DistributedSampler):
        sampler.set_epoch(epoch)
        ranks = Ranks()
    stream = iter(batches)
    own = islice(chain(list(islice(stream, 1)), stream), ranks.own, None, ranks.count)
    return (batch() if callable(batch) else batch for batch in own)
