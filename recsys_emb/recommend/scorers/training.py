"""What the scorers that the Trainer fits share: their first rows, batches, sampled negatives, loss and updates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.local_sgd import LocalSGDTrainer
from recsys_emb.core.losses import LOSSES
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import WarmStart, item_singular_vectors, procrustes_rotation
from recsys_emb.core.trainer import Trainer
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import SearchSpace, SettingChecks, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.custom import Loss, TowerFactory, own_loss, weights_by_item
from recsys_emb.recommend.scorers.tables import VectorScorer, pad_rows

INIT_NOISE = 0.1  # the length of the random vector that is added to a row's first, of length 1
FROZEN_EPOCHS = 2  # of pretrained rows, unless the user or the search says otherwise
FOREVER = 10**9  # epochs
FINE_TUNE_FACTOR = 0.5
PATIENCE = 3
STATE_BY_ITEM = ("sums", "patterns", "given")  # what is kept for each item, beside its vectors


class TrainedScorer(VectorScorer):
    """Its rows and queries are of unit length. The rows start at singular vectors, which are worth several epochs.

    Beside its weights it keeps those vectors (`patterns`) and Adagrad's `sums`, so that an update can go on from them.
    """

    main_settings = ("epochs", "learning_rate", "loss")
    setting_checks: ClassVar[SettingChecks] = {
        "epochs": checks.whole_number,
        "learning_rate": checks.positive_number,
        "loss": partial(checks.one_of, choices=LOSSES),
        "temperature": checks.positive_number,
        "negatives": size_setting,
        "dim": checks.vector_width,
    }
    own_tower: ClassVar[TowerFactory | None] = None  # a user's code, which `Config` puts in a subclass
    own_loss: ClassVar[Loss | None] = None
    takes_features = True
    reweighting_power = 0.3  # a list's cosines lie close together, so a small factor moves an item far
    item_tables: ClassVar[tuple[str, ...]]  # its tensors of item rows; unless pretrained, only the first is trained

    @classmethod
    def loss_function(cls, settings: Settings) -> Loss:
        return LOSSES[settings["loss"]] if cls.own_loss is None else partial(own_loss, cls.own_loss)

    @classmethod
    def shared_defaults(cls, given: Settings, context: FitContext, dim: int = 128) -> dict[str, Any]:
        pretrained = context.pretrained.get(cls.name)
        dim = pretrained.weight.shape[1] if pretrained else given.get("dim", context.dim or dim)
        rate = round(0.02 * (128 / dim) ** 0.5, 3)  # so that a step turns a row as far at any width
        settings = {"dim": dim, "learning_rate": rate, "loss": given.get("loss", "softmax")}
        if pretrained:
            settings["freeze"] = FROZEN_EPOCHS if context.freeze is None else context.freeze
        return settings

    def names_by_item(self) -> list[str]:
        make = type(self).own_tower
        return super().names_by_item() + ([] if make is None else weights_by_item(make, self.settings["dim"]))

    def with_shared_search_space(self, own: SearchSpace, context: FitContext) -> SearchSpace:
        space: dict[str, Sequence] = {}
        if self.name in context.pretrained and context.freeze is None:
            space["freeze"] = (False, FROZEN_EPOCHS, True)
        space |= own
        dim, rate = self.settings["dim"], self.settings["learning_rate"]
        space["learning_rate"] = (2 * rate, rate, rate / 2, rate / 4)
        space["dim"] = [dim] if self.is_pretrained else sorted({dim, 32, 64, 128, 256})
        space["loss"] = tuple(LOSSES)
        return space

    @classmethod
    def svd_matrix(cls, histories: Histories, context: FitContext) -> Bags:
        """The matrix, with a column for each item, whose singular vectors the rows start at."""
        return histories

    @classmethod
    def initial_rows(cls, histories: Histories, dim: int, context: FitContext) -> tuple[Tensor, dict[str, Tensor]]:
        """The first item rows, and the tensor to keep of where they came from."""
        if pretrained := context.pretrained.get(cls.name):
            rows = normalize(pretrained.weight).to(context.device)
            rows[rows.norm(dim=1) == 0] = rows.mean(0)  # a row of zeros has no direction to turn from
            return rows, {"given": pretrained.found.to(context.device)}
        matrix = cls.svd_matrix(histories, context)
        vectors = item_singular_vectors(matrix, context.item_count, dim, context.seed, group=context.group)
        return normalize(INIT_NOISE * _random_rows(dim, context) + normalize(vectors, eps=1e-3)), {"patterns": vectors}

    def relearn(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Tensors:
        """Rows first follow the data's singular vectors, which gradients alone would take many epochs to do."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if name != "losses"}
        for name in tensors.keys() & self.names_by_item():
            tensors[name] = pad_rows(tensors[name], context.item_count)
        is_new = info.new_items & ~tensors["given"] if self.is_pretrained else info.new_items
        tensors["sums"] = tensors["sums"] * ~is_new
        if self.is_pretrained:
            random_rows = _random_rows(self.settings["dim"], context)
            for name in self.item_tables:
                tensors[name] = torch.where(is_new[:, None], random_rows, tensors[name])
        else:
            name, is_old = self.item_tables[0], ~is_new[:, None]
            start = WarmStart(tensors["patterns"] * is_old, info.cost_share)
            matrix = self.svd_matrix(histories, context)
            tensors[name], tensors["patterns"] = _follow_svd(tensors[name] * is_old, matrix, start, context)
        passes = info.cost_share * self.settings["epochs"]
        epochs = math.ceil(passes)
        return tensors | self.fine_tune(histories, tensors, epochs, Subsample(passes / epochs, info.users), context)

    @abstractmethod
    def fine_tune(
        self, histories: Histories, tensors: Tensors, epochs: int, subsample: "Subsample", context: FitContext
    ) -> dict[str, Tensor]:
        """Train on from these `tensors`, and give those that changed."""


class Subsample(NamedTuple):
    """In an update, an epoch takes only a `share` of the examples, and first those of the `users` with new events."""

    share: float
    users: Tensor


class Negatives(NamedTuple):
    """The items that a batch's targets must beat."""

    items: Tensor  # ascending
    corrections: Tensor  # to add to their scores
    target_corrections: Tensor  # to add to the targets' scores
    accidental_hits: Tensor  # the cells of (query, negative), in flat order, where the item is the query's own


class NegativeSampler:
    """Draws items by the square root of their popularity. The logQ correction of the scores undoes that bias."""

    def __init__(self, events: Bags, context: FitContext) -> None:
        chances = context.item_counts(events).double().clamp(min=1).sqrt()
        if context.cold is not None:
            chances *= ~context.cold[: context.item_count]
        self._corrections = -(chances / chances.mean()).log().float()
        self._cumulative = chances.cumsum(0) / chances.sum()
        self._warm_items = chances[RESERVED:].nonzero()[:, 0] + RESERVED

    def sample(self, count: int, seed: int, targets: Tensor, own: Bags) -> Negatives:
        """The distinct items among `count` draws. `own` has each query's items that are no negatives for it."""
        generator = torch.Generator(self._cumulative.device).manual_seed(seed)
        uniform = torch.rand(count, generator=generator, dtype=torch.float64, device=generator.device)
        items, repeats = torch.searchsorted(self._cumulative[:-1], uniform).unique(return_counts=True)
        corrections = self._corrections[items] + repeats.log()
        return Negatives(items, corrections, self._corrections[targets], _accidental_hits(items, own))

    def every_item(self, own: Bags) -> Negatives:
        """For a full softmax, which needs no corrections."""
        zero = self._corrections.new_zeros(1)
        return Negatives(self._warm_items, zero, zero, _accidental_hits(self._warm_items, own))


class Batches(ABC):
    """An epoch's batches, of this process's users."""

    def __init__(self, events: Bags, size: int, settings: Settings, context: FitContext) -> None:
        self.events, self.size, self.settings = events, size, settings
        self.sampler = NegativeSampler(events, context)

    def __call__(self) -> list[Callable[[], Any]]:
        """Each comes as a function, so that it is made only when its turn comes."""
        groups = self.shuffle()
        seed = int(torch.randint(2**31, ()))
        return [partial(self.make, group, seed + number) for number, group in enumerate(groups)]

    @abstractmethod
    def shuffle(self) -> Iterable[Tensor]:
        """The examples of each batch. It draws on torch's global generator, which the Trainer seeds."""

    @abstractmethod
    def make(self, examples: Tensor, seed: int) -> Any: ...


def corrected_loss(
    queries: Tensor,
    item_tower: Callable[[Tensor], Tensor],
    targets: Tensor,
    negatives: Negatives,
    loss: Loss,
    temperature: float,
    weights: Tensor,
    owners: Tensor | None = None,
) -> Tensor:
    """The loss of each of the `targets` against the negatives, by cosine. `owners` gives each target's query."""
    queries = queries / temperature
    by_target = queries if owners is None else queries.index_select(0, owners)
    target_scores = (by_target * item_tower(targets)).sum(1) + negatives.target_corrections
    scores = torch.addmm(negatives.corrections, queries, item_tower(negatives.items).T)
    scores.detach().view(-1).index_fill_(0, negatives.accidental_hits, -torch.inf)  # these get no gradient anyway
    return loss(target_scores, scores, owners=owners, weights=weights)


def item_embedding(rows: Tensor, given: Tensor | None, freeze: bool | int) -> Embedding:
    """A table to train, in which `freeze` binds only the `given` rows."""
    table = Embedding.from_pretrained(rows, freeze=False)
    return table if given is None else table.set_freeze(FOREVER if freeze is True else freeze, given)


@dataclass(frozen=True)
class TrainingRun:
    """One run of the Trainer."""

    network: nn.Module
    table: str  # the name of its item table
    batches: Batches
    epochs: int
    seed: int
    sums: Tensor | None = None  # Adagrad's for that table, from an earlier fit

    def start(
        self, context: FitContext, validate: Callable[[Any], float] | None = None
    ) -> tuple[dict[str, Tensor], list[float]]:
        """Train. It gives the `sums` and `losses` for the scorer to keep, and each epoch's validation score."""
        settings = sorted(self.batches.settings.items()), self.epochs, self.seed, validate is None
        pretrained = [table.weight for table in context.pretrained.values()]
        inputs = [*vars(self.batches.events).values(), context.cold, *pretrained]
        group = context.group
        checkpoint = context.training.next_checkpoint(settings, inputs, group)
        trainer = (Trainer if group.size == 1 else LocalSGDTrainer)(
            self.network,
            learning_rate=self.batches.settings["learning_rate"],
            dense_learning_rate=2e-3,
            fine_tune_factor=FINE_TUNE_FACTOR,
            seed=self.seed,
            device=context.device,
            progress=context.progress,
            distributed=group.size > 1,
        )
        sums = trainer.state_dict()["tables"][self.table]["sums"]
        if self.sums is not None:
            sums.copy_(self.sums)
        if group.total((self.batches.events.lengths > 1).any()):  # one event gives nothing to predict from
            trainer.fit(self.batches, epochs=self.epochs, validate=validate, patience=PATIENCE, checkpoint=checkpoint)
        losses = torch.tensor([record["loss"] for record in trainer.history]).to(context.device)
        return {"sums": sums, "losses": losses}, [record.get("score", 0) for record in trainer.history]


def _accidental_hits(negatives: Tensor, own: Bags) -> Tensor:
    columns = torch.searchsorted(negatives[:-1], own.indices)
    return (own.owners * len(negatives) + columns)[negatives[columns] == own.indices]


def _random_rows(dim: int, context: FitContext) -> Tensor:
    rows = torch.randn(context.item_count, dim, generator=torch.Generator().manual_seed(context.seed))
    return normalize(rows).to(context.device)


def _follow_svd(rows: Tensor, matrix: Bags, start: WarmStart, context: FitContext) -> tuple[Tensor, Tensor]:
    """Move each row as its item's singular vector has moved, keeping what training added. A new row is of zeros.

    It gives the rows and the new singular vectors.
    """
    vectors = item_singular_vectors(matrix, context.item_count, rows.shape[1], context.seed, start)
    # They are found up to a rotation, so they are turned to where the earlier ones lay.
    before = normalize(start.vectors, eps=1e-3)
    vectors = vectors @ procrustes_rotation(normalize(vectors, eps=1e-3), before)
    rows = torch.where(rows.any(1, keepdim=True), rows, INIT_NOISE * _random_rows(rows.shape[1], context))
    moved = rows + normalize(vectors, eps=1e-3) - before
    return normalize(moved) * rows.norm(dim=1, keepdim=True).clamp(min=1), vectors
