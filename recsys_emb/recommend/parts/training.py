"""One run of the Trainer for a part. Under torchrun the first rank makes each run, and the others join in."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor, nn

from recsys_emb.core.distributed import ProcessGroup
from recsys_emb.core.trainer import Trainer
from recsys_emb.io.model_file import Checkpoint, checkpoint_in

if TYPE_CHECKING:
    from recsys_emb.recommend.parts.base import Settings
    from recsys_emb.recommend.parts.job import Job

FINE_TUNE_FACTOR = 0.5
PATIENCE = 3
MOST_SHARES = 16  # of one batch. With more ranks than this, their joint batch grows


class Batches(Protocol):
    settings: "Settings"

    @property
    def is_empty(self) -> bool: ...

    @property
    def contents(self) -> Iterable[Tensor]: ...

    def __iter__(self) -> Any: ...


@dataclass
class Crew:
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
class Training:
    towers: nn.Module
    table: str  # the name of the item table
    batches: Batches
    epochs: int
    seed: int
    sums: Tensor | None = None  # Adagrad's for that table, from an earlier fit

    def lead(self, job: "Job", validate: Callable[[Any], float] | None = None) -> tuple[dict[str, Tensor], list[float]]:
        """Adagrad's `sums` and each epoch's `losses`, for the part to keep; and each epoch's score."""
        facts = sorted(self.batches.settings.items()), self.epochs, self.seed, validate is None
        given = job.vectors.table if job.vectors else None
        checkpoint = job.crew.checkpoint(facts, [*self.batches.contents, job.cold, given])
        job.crew.ranks.broadcast(self, job.device)
        trainer = self.run(job.crew.ranks, job.device, job.progress, validate=validate, checkpoint=checkpoint)
        losses = torch.tensor([record["loss"] for record in trainer.history]).to(job.device)
        return {"sums": self._sums_of(trainer), "losses": losses}, [
            record.get("score", 0) for record in trainer.history
        ]

    def run(self, ranks: ProcessGroup, device: torch.device, progress: bool | None = False, **options: Any) -> Trainer:
        trainer = Trainer(
            self.towers,
            learning_rate=self.batches.settings["learning_rate"],
            dense_learning_rate=2e-3,
            fine_tune_factor=FINE_TUNE_FACTOR,
            seed=self.seed,
            device=device,
            progress=progress,
            distributed=ranks.size > 1,
        )
        if self.sums is not None:
            self._sums_of(trainer).copy_(self.sums)
        if not self.batches.is_empty:
            trainer.fit(self.batches, epochs=self.epochs, patience=PATIENCE, **options)
        return trainer

    def _sums_of(self, trainer: Trainer) -> Tensor:
        return trainer.state_dict()["tables"][self.table]["sums"]


def follow(ranks: ProcessGroup, device: torch.device) -> Any:
    """Join in the first rank's runs until it sends something else, and give that."""
    message: Any
    while isinstance(message := ranks.broadcast(None, device), Training):
        message.run(ranks, device)
    return message
