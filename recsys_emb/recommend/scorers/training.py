"""What the parts that the Trainer fits have in common."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from recsys_emb import checks
from recsys_emb.core.distributed import ProcessGroup
from recsys_emb.core.layers import Embedding
from recsys_emb.core.losses import LOSSES
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import WarmStart, item_singular_vectors, procrustes_rotation
from recsys_emb.core.trainer import Trainer
from recsys_emb.recommend.scorers.base import SearchSpace, Settings, VectorScorer, sorted_values
from recsys_emb.recommend.scorers.context import FitContext, GivenVectors

if TYPE_CHECKING:
    from recsys_emb.recommend.scorers.base import Settings
    from recsys_emb.recommend.scorers.context import FitContext

NOISE = 0.1
FOR_GOOD = 10**9  # epochs
FINE_TUNE_FACTOR = 0.5
PATIENCE = 3
FROZEN_EPOCHS = 2


class NegativeSampler:
    """They are drawn by the square root of their popularity. `corrections`, added to scores, undo that."""

    def __init__(self, events: Tensor, context: FitContext) -> None:
        chances = events.bincount(minlength=context.item_count).double().clamp(min=1).sqrt()
        if context.cold is not None:
            chances *= ~context.cold[: context.item_count]
        self.corrections = -(chances / chances.mean()).log().float()
        self._cumulative = chances.cumsum(0) / chances.sum()
        self._ranks = context.training.ranks.size

    def seeds(self) -> Iterator[int]:
        """One for each batch of an epoch. The ranks' batches of one step get the same, as one process's batch would."""
        first = int(torch.randint(2**31, ()))
        return (first + place // self._ranks for place in itertools.count())

    def drawn(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """The distinct items among so many draws, and their corrections."""
        generator = torch.Generator(self._cumulative.device).manual_seed(seed)
        uniform = torch.rand(count, generator=generator, dtype=torch.float64, device=generator.device)
        items, repeats = torch.searchsorted(self._cumulative[:-1], uniform).unique(return_counts=True)
        return items, self.corrections[items] + repeats.log()


def random_rows(dim: int, context: FitContext) -> Tensor:
    rows = torch.randn(context.item_count, dim, generator=torch.Generator().manual_seed(context.seed))
    return normalize(rows).to(context.device)


def given_rows(vectors: GivenVectors, context: FitContext) -> Tensor:
    rows = normalize(vectors.table).to(context.device)
    rows[rows.norm(dim=1) == 0] = rows.mean(0)  # a row of zeros has no direction to turn from
    return rows


def held(rows: Tensor, given: Tensor, freeze: bool | int) -> Embedding:
    """A table in which `freeze` binds only the `given` rows."""
    return Embedding.from_pretrained(rows).set_freeze(FOR_GOOD if freeze is True else freeze, given)


def first_rows(histories: Bags, dim: int, context: FitContext) -> tuple[Tensor, Tensor]:
    """The rows, and the patterns that they came from."""
    patterns = item_singular_vectors(histories, context.item_count, dim, context.seed)
    return normalize(NOISE * random_rows(dim, context) + normalize(patterns, eps=1e-3)), patterns


def moved_rows(rows: Tensor, earlier: WarmStart, histories: Bags, context: FitContext) -> tuple[Tensor, Tensor]:
    """Each row moves as its item has among the patterns, and keeps what training added. A new row is of zeros."""
    patterns = item_singular_vectors(histories, context.item_count, rows.shape[1], context.seed, earlier)
    # Patterns are found up to a rotation, so they are turned to where the earlier ones lay.
    before = normalize(earlier.patterns, eps=1e-3)
    patterns = patterns @ procrustes_rotation(normalize(patterns, eps=1e-3), before)
    rows = torch.where(rows.any(1, keepdim=True), rows, NOISE * random_rows(rows.shape[1], context))
    moved = rows + normalize(patterns, eps=1e-3) - before
    return normalize(moved) * rows.norm(dim=1, keepdim=True).clamp(min=1), patterns


class Batches(Protocol):
    settings: "Settings"

    @property
    def is_empty(self) -> bool: ...

    @property
    def contents(self) -> Iterable[Tensor]: ...

    def __iter__(self) -> Any: ...


@dataclass(frozen=True)
class TrainingRun:
    towers: nn.Module
    table: str  # the name of the item table
    batches: Batches
    epochs: int
    seed: int
    sums: Tensor | None = None  # Adagrad's for that table, from an earlier fit

    def lead(
        self, context: "FitContext", validate: Callable[[Any], float] | None = None
    ) -> tuple[dict[str, Tensor], list[float]]:
        """Adagrad's `sums` and each epoch's `losses`, for the part to keep; and each epoch's score."""
        facts = sorted(self.batches.settings.items()), self.epochs, self.seed, validate is None
        given = context.vectors.table if context.vectors else None
        checkpoint = context.training.checkpoint(facts, [*self.batches.contents, context.cold, given])
        context.training.ranks.broadcast(self, context.device)
        trainer = self.run(
            context.training.ranks, context.device, context.progress, validate=validate, checkpoint=checkpoint
        )
        losses = torch.tensor([record["loss"] for record in trainer.history]).to(context.device)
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
    while isinstance(message := ranks.broadcast(None, device), TrainingRun):
        message.run(ranks, device)
    return message


class TrainedScorer(VectorScorer):
    """Its rows and queries are of unit length."""

    leverage = 0.3  # a list's cosines lie close together, so a small factor moves an item far
    public_settings: ClassVar = {
        "epochs": checks.whole_number,
        "learning_rate": checks.positive_number,
        "loss": partial(checks.one_of, choices=LOSSES),
    }

    @classmethod
    def usual_settings(cls, given: Settings, context: FitContext, usual_dim: int = 128) -> dict[str, Any]:
        vectors = context.vectors_for(cls.name)
        dim = vectors.table.shape[1] if vectors else given.get("dim", context.dim or usual_dim)
        rate = round(0.02 * (128 / dim) ** 0.5, 3)  # so that a step turns a row as far at any width
        freeze = {"freeze": FROZEN_EPOCHS if vectors.freeze is None else vectors.freeze} if vectors else {}
        return {"dim": dim, "learning_rate": rate, "loss": given.get("loss", "softmax"), **freeze}

    def ladders_around(self, own: SearchSpace, context: FitContext) -> SearchSpace:
        """Those of the usual settings, and its `own` in their place among them."""
        dim, rate = self.settings["dim"], self.settings["learning_rate"]
        searches_freeze = (
            context.vectors is not None and context.vectors.scorer == self.name and context.vectors.freeze is None
        )
        return {
            **({"freeze": (False, FROZEN_EPOCHS, True)} if searches_freeze else {}),
            **own,
            "learning_rate": (2 * rate, rate, rate / 2, rate / 4),
            "dim": [dim] if self.is_pretrained else sorted_values(dim, 32, 64, 128, 256),
            "loss": tuple(LOSSES),
        }
