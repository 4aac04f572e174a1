"""What a fit or an update hands to every scorer."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.distributed import ProcessGroup
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.pretrained import PretrainedTable
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.model_file import Checkpoint, checkpoint_in
from recsys_emb.recommend.data import Histories

if TYPE_CHECKING:
    from recsys_emb.recommend.scorers.base import Scorer
    from recsys_emb.recommend.side_features import FeatureBags

MOST_SHARES = 16  # of one batch. With more ranks than this, their joint batch grows
FEW_PAIRS, MANY_PAIRS = 50_000, 300_000
ALONE = 4  # a named method has the work that four costly parts would have had
LEAST_WORK = 0.1


@dataclass
class TrainContext:
    """Who trains, and the `folder` of their checkpoints."""

    ranks: ProcessGroup = field(default_factory=ProcessGroup)
    folder: Path | None = None
    _runs: Any = field(default_factory=hashlib.sha256)

    def share_of(self, batch_size: int) -> int:
        return math.ceil(batch_size / min(self.ranks.size, MOST_SHARES))

    def checkpoint(self, facts: Any, tensors: Iterable[Tensor | None]) -> Checkpoint | None:
        """Named after all that went into this run and those before it, so that no other fit goes on from it."""
        if self.folder is None:
            return None
        self._runs.update(repr(facts).encode())
        for tensor in tensors:
            self._runs.update(b"" if tensor is None else tensor.cpu().contiguous().numpy())
        return checkpoint_in(self.folder, self._runs.hexdigest())


@dataclass(frozen=True)
class Effort:
    users: int  # the most that are validated on
    rescorings: int  # for each part: trials that need no new fit
    refits: int  # for each part: trials that need one
    work_per_pair: float  # what a part's refits may cost, in the units of `Part.work`
    longest_training: float  # what one fit of `sequence` may cost, in the same units
    size: float  # scales the default width of the tables and length of training
    passes: int  # over the settings

    def work(self, pairs: int) -> float:
        """Small data gets that of `FEW_PAIRS`, and past `MANY_PAIRS` it grows only as the square root."""
        return self.work_per_pair * max(FEW_PAIRS, min(pairs, (pairs * MANY_PAIRS) ** 0.5))

    def alone(self) -> Self:
        return replace(self, work_per_pair=ALONE * self.work_per_pair, longest_training=ALONE * self.longest_training)


EFFORTS = {
    "quick": Effort(users=1500, rescorings=3, refits=2, work_per_pair=5e4, longest_training=3e11, size=0.5, passes=1),
    "normal": Effort(users=6000, rescorings=12, refits=8, work_per_pair=8e5, longest_training=1.3e12, size=1, passes=1),
    "thorough": Effort(
        users=20_000, rescorings=30, refits=16, work_per_pair=6e6, longest_training=5e12, size=2, passes=2
    ),
}


@dataclass
class Budget:
    """What is left to spend on one round of trials."""

    tries: int
    work: float = 0

    def pays(self, work: float = 0) -> bool:
        if not self.tries or work > self.work:
            return False
        self.tries, self.work = self.tries - 1, self.work - work
        return True


@dataclass(frozen=True)
class GivenVectors:
    """By item row. `freeze` is None if it is left to the search."""

    scorer: str
    table: Tensor
    found: Tensor
    freeze: bool | int | None

    @classmethod
    def checked(
        cls, vectors: Any, freeze: Any, items: CategoryEncoder, method: str, dim: int | None, seed: int
    ) -> Self | None:
        freeze = None if isinstance(freeze, str) and freeze == "auto" else checks.freeze_setting(freeze)
        if vectors is None:
            if freeze:
                raise SettingError("There is nothing to freeze. Pass item_vectors= too.")
            return None
        if method in ("neighbours", "popular"):
            raise SettingError(f"The method {method!r} has no vectors to start. Fit auto, als, two-tower or sequence.")
        aligned = PretrainedTable.align(vectors, items, torch.Generator().manual_seed(seed))
        table, found = aligned.weight, aligned.found
        width = checks.whole_number("The width of item_vectors", table.shape[1], most=checks.LARGEST_DIM)
        if dim not in (None, width):
            raise SettingError(f"dim is {dim}, but item_vectors are {width} wide. Leave dim out: it follows them.")
        if not table.any():
            raise DataError("item_vectors are all zeros, which gives nothing to start from.")
        return cls("two-tower" if method == "auto" else method, table, found, freeze)


@dataclass(frozen=True)
class FitContext:
    """What all the parts of one fit share."""

    item_count: int
    dim: int | None
    effort: Effort
    seed: int
    device: torch.device
    progress: bool | None
    vectors: GivenVectors | None = None
    item_features: "FeatureBags | None" = None
    user_features: "FeatureBags | None" = None
    cold: Tensor | None = None  # by item, and with rows past `item_count` for those that only a table has
    validate: "Callable[[Scorer], float] | None" = None  # in a search: the score of a part on the held-out rows
    training: TrainContext = field(default_factory=TrainContext)

    @property
    def has_features(self) -> bool:
        return self.item_features is not None or self.user_features is not None

    def described(self, histories: Histories) -> Histories:
        return histories.described(self.user_features.bags if self.user_features else None)

    def vectors_for(self, scorer: str) -> GivenVectors | None:
        return self.vectors if self.vectors and self.vectors.scorer == scorer else None


@dataclass(frozen=True)
class UpdateInfo:
    """What an update brought."""

    users: Tensor  # who have new events
    unlearned: Tensor  # by item: whether its row is new, or someone has only now an interest in it
    share: float  # of all rows, those that are new

    @property
    def work(self) -> float:
        """The share of a whole fit's work that it deserves."""
        return max(LEAST_WORK, self.share**0.5)
