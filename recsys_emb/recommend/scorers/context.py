"""What a fit or an update hands to every scorer."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from recsys_emb.core.distributed import ONE_PROCESS, ProcessGroup
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.pretrained import PretrainedTable
from recsys_emb.io.checkpoints import Checkpoint, checkpoint_in
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.side_features import FeatureBags

if TYPE_CHECKING:
    from recsys_emb.recommend.scorers.base import Scorer
    from recsys_emb.recommend.workers import Workers

FEW_PAIRS, MANY_PAIRS = 50_000, 300_000
FEW_USERS, MANY_ITEMS = 1000, 45_000  # past so many items, validation users are cut, but not below so few
NAMED_METHOD_FACTOR = 4  # a named method has the budget that four costly scorers would have had
MIN_COST_SHARE = 0.1


@dataclass(frozen=True)
class Effort:
    """How much a search tries. It is counted in trials and arithmetic, never in seconds, so that a seed repeats."""

    name: str
    users: int  # the most that are validated on
    rows: int  # about the most that are searched on
    rescorings: int  # for each scorer: trials that need no new fit
    refits: int  # for each scorer: trials that need one
    cost_per_pair: float  # what a scorer's refits may cost, in the units of `Scorer.refit_cost`
    longest_training: float  # what one fit of SASRec may cost, in the same units
    size: float  # scales the default width of the tables and length of training
    passes: int  # over the settings

    def budget(self, pairs: int) -> float:
        """What a scorer's refits may cost: at least that of `FEW_PAIRS`, and past `MANY_PAIRS` only a square root."""
        return self.cost_per_pair * max(FEW_PAIRS, min(pairs, (pairs * MANY_PAIRS) ** 0.5))

    def for_catalogue(self, item_count: int) -> Self:
        """Each trial ranks every item for every validation user, so a large catalogue gets fewer of those."""
        fewest = max(FEW_USERS, self.users // 3)
        return replace(self, users=min(self.users, max(fewest, self.users * MANY_ITEMS // item_count)))

    def for_named_method(self) -> Self:
        factor = NAMED_METHOD_FACTOR
        return replace(self, cost_per_pair=factor * self.cost_per_pair, longest_training=factor * self.longest_training)


EFFORTS = {
    "quick": Effort(
        "quick", 1500, 4_000_000, rescorings=3, refits=2, cost_per_pair=5e4, longest_training=3e11, size=0.5, passes=1
    ),
    "normal": Effort(
        "normal", 6000, 8_000_000, rescorings=12, refits=8, cost_per_pair=8e5, longest_training=1.3e12, size=1, passes=1
    ),
    "thorough": Effort(
        "thorough",
        20_000,
        32_000_000,
        rescorings=30,
        refits=16,
        cost_per_pair=6e6,
        longest_training=5e12,
        size=2,
        passes=2,
    ),
}


@dataclass
class TrainContext:
    """The other processes that can share a fit, and where its checkpoints go."""

    workers: "Workers | None" = None
    folder: Path | None = None
    _digest: str = ""  # of all runs so far

    def next_checkpoint(
        self, settings: object, tensors: Iterable[Tensor | None], group: ProcessGroup
    ) -> Checkpoint | None:
        """It is named after all that went into this run and those before it, so that no other fit resumes from it."""
        if self.folder is None:
            return None
        digest = hashlib.sha256(repr((self._digest, settings)).encode())
        for tensor in tensors:
            if tensor is not None:
                digest.update(tensor.cpu().contiguous().numpy().data)
        self._digest = hashlib.sha256(b"".join(group.all_gather_objects(digest.digest()))).hexdigest()
        return checkpoint_in(self.folder, self._digest) if group.is_main else None


@dataclass(frozen=True)
class FitContext:
    """What all the scorers of one fit share."""

    item_count: int
    dim: int | None
    effort: Effort
    seed: int
    device: torch.device
    progress: bool | None
    repeats: bool = False  # whether seen items may be recommended
    split: str | None = None  # how the search holds rows out, and so what is to be foreseen
    user_settings: Mapping[str, Collection[str]] = field(default_factory=dict)  # by scorer: given, and not tried
    pretrained: Mapping[str, PretrainedTable] = field(default_factory=dict)  # item vectors, by the scorer to start
    freeze: bool | int | None = None  # of those; None leaves it to the search
    item_features: FeatureBags | None = None
    user_features: FeatureBags | None = None
    cold: Tensor | None = None  # by item, and with rows past `item_count` for those that only a table has
    validate: "Callable[[Scorer], float] | None" = None  # in a search: the score of a scorer on the held-out rows
    training: TrainContext = field(default_factory=TrainContext)
    group: ProcessGroup = ONE_PROCESS  # the processes among which the users of the histories are divided

    def item_counts(self, histories: Bags) -> Tensor:
        """By item, its entries in the histories of all processes."""
        return self.group.all_reduce_(histories.indices.bincount(minlength=self.item_count))

    @property
    def has_features(self) -> bool:
        return self.item_features is not None or self.user_features is not None

    def for_sessions(self) -> Self:
        """For the scorers that learn from sessions. Features and pretrained vectors go to the users' scorers alone."""
        return replace(self, item_features=None, user_features=None, pretrained={}, freeze=None)

    def add_user_features(self, histories: Histories) -> Histories:
        return histories.with_features(self.user_features.bags if self.user_features else None)


@dataclass(frozen=True)
class UpdateInfo:
    """What an update brought, or a `forget` took away."""

    users: Tensor  # who have new events
    new_items: Tensor  # by item: whether its row must start afresh, as on its first positive event
    share: float  # of all rows, those that came or went
    kept_items: Tensor | None = None  # in a `forget`: the earlier row of each item that is left

    @property
    def cost_share(self) -> float:
        """The share of a whole fit's cost that the update deserves."""
        return max(MIN_COST_SHARE, self.share**0.5)
