"""A two-tower network: a bag of the history against an item embedding, trained by sampled softmax (Yi et al., 2019)."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.ops.bags import Bags, bag_sums
from recsys_emb.core.towers import BagTower, EmbeddingTower, frozen_bag_layer
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, Tensors, with_earlier_losses
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.custom import OwnBagTower, tower_inputs
from recsys_emb.recommend.scorers.tables import Shapes
from recsys_emb.recommend.scorers.training import (
    STATE_BY_ITEM,
    Batches,
    Negatives,
    Subsample,
    TrainedScorer,
    TrainingRun,
    corrected_loss,
    item_embedding,
)

DEFAULT_WORK = 6e11  # what the default number of epochs may cost
CHUNK_HISTORIES = 256  # that a user's own tower is given at once
FROM_SCRATCH = {"dim", "learning_rate", "loss"}  # a change of these cannot go on from an earlier fit


class TwoTower(TrainedScorer):
    """In training, a random half of each history is hidden and the other half must find it, by cosine."""

    name = "two-tower"
    description = "tastes learned by a two-tower network"
    setting_checks: ClassVar = {**TrainedScorer.setting_checks, "batch_users": checks.whole_number}
    is_shardable = True
    vector_copies = (3, 6)
    item_tables = ("history_table", "table")
    item_tensors = (*item_tables, *STATE_BY_ITEM)
    quantized = ("history_table", "patterns")

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return context.effort.name != "quick" or cls.name in context.pretrained

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        settings = {
            **cls.shared_defaults(given, context),
            "temperature": 0.08,
            "negatives": 2048 if given.get("loss", "softmax") == "softmax" else 512,
            "batch_users": min(256, max(32, int(context.group.total(len(histories))) // 8)),
        }
        affordable = DEFAULT_WORK / context.group.total(_epoch_work(histories, settings, context.item_count))
        return {"epochs": int(context.effort.size * min(12, max(4, affordable))), **settings}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        if start is not None and _can_warm_start(start, start.changed_settings(settings)):
            rows, tensors = start.tensors["history_table"], dict(start.tensors)
        else:
            rows, tensors = cls.initial_rows(histories, settings["dim"], context)
            start = None
        network = _Network(cls, rows, rows, tensors, settings.get("freeze", False), settings, context.seed)
        batches, epochs = _UserBatches(histories, network, settings, context), _epochs_left(settings, start)
        return with_earlier_losses(start, tensors | _train(network, batches, epochs, tensors.get("sums"), context))

    def fine_tune(
        self, histories: Histories, tensors: Tensors, epochs: int, subsample: Subsample, context: FitContext
    ) -> dict[str, Tensor]:
        item_rows = tensors["table" if self.is_pretrained else "history_table"]
        history_rows, freeze = tensors["history_table"], self.is_frozen
        network = _Network(type(self), item_rows, history_rows, tensors, freeze, self.settings, context.seed)
        batches = _UserBatches(histories, network, self.settings, context, subsample)
        return _train(network, batches, epochs, tensors["sums"], context)

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        epochs = self.settings["epochs"]
        own = {"epochs": (epochs, 2 * epochs, 4 * epochs), "temperature": (0.035, 0.055, 0.08, 0.12, 0.2, 0.3)}
        return self.with_shared_search_space(own, context)

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        settings = {**self.settings, **change}
        epochs = _epochs_left(settings, self if _can_warm_start(self, change) else None)
        return epochs * _epoch_work(histories, settings, self.item_count)

    @torch.no_grad()
    def queries(self, histories: Histories) -> Tensor:
        tower = self._user_tower
        if not _is_padded(tower):
            return tower(*histories.arguments)
        chunks = (histories.span(at, at + CHUNK_HISTORIES) for at in range(0, max(1, len(histories)), CHUNK_HISTORIES))
        return torch.cat([tower(*tower_inputs(chunk, is_padded=True)) for chunk in chunks])

    def query_terms(self, histories: Histories) -> Tensor | None:
        if type(self).own_tower is not None:
            return None
        rows = self.tensors["history_table"]
        lengths = bag_sums(rows, histories).norm(dim=1).clamp(min=1e-12)
        return rows[histories.indices] * (histories.weights / lengths[histories.owners])[:, None]

    def tensor_shapes(self) -> Shapes:
        return super().tensor_shapes() | {"history_table": (self.item_count, self.settings["dim"])}

    @cached_property
    def table(self) -> Tensor:
        """Only pretrained rows have a table apart from the history's."""
        if self.is_pretrained:
            return self.tensors["table"]
        table = normalize(self.tensors["history_table"])
        table[:RESERVED] = 0
        return table

    @cached_property
    def _user_tower(self) -> nn.Module:
        rows = self.tensors["history_table"]
        if (make := type(self).own_tower) is None:
            return BagTower(frozen_bag_layer(rows))
        return OwnBagTower(make, Embedding.from_pretrained(rows), self.tensors, seed=0).verified(self.tensors)


class _Batch(NamedTuple):
    shown: tuple[Tensor, Tensor, Tensor]  # as the user tower takes them
    shown_lengths: Tensor
    hidden: Bags
    negatives: Negatives


class _UserBatches(Batches):
    """Batches of users, not of rows: all of a user's hidden items share one query and one set of negatives."""

    def __init__(
        self,
        histories: Histories,
        network: "_Network",
        settings: Settings,
        context: FitContext,
        subsample: Subsample | None = None,
    ) -> None:
        events = Bags(histories.offsets, histories.indices, histories.weights)
        super().__init__(events, settings["batch_users"], settings, context)
        self.users = (histories.lengths > 1).nonzero()[:, 0]
        self.subsample, self.is_padded = subsample, _is_padded(network.user)

    def shuffle(self) -> Iterable[Tensor]:
        users = self.users[torch.randperm(len(self.users)).to(self.users.device)]
        if self.subsample is not None:
            by_priority = (~torch.isin(users, self.subsample.users)).int().argsort(stable=True)
            users = users[by_priority[: math.ceil(self.subsample.share * len(users))].sort().values]
        return users.split(self.size) if len(users) else []

    def make(self, examples: Tensor, seed: int) -> _Batch:
        bags = self.events.take(examples)
        hide = torch.rand_like(bags.weights) < 0.5
        shown, hidden = bags.where(~hide), bags.where(hide)
        negatives = self.sampler.sample(self.settings["negatives"], seed, hidden.indices, own=bags)
        return _Batch(tower_inputs(shown, self.is_padded), shown.lengths, hidden, negatives)


class _Network(nn.Module):
    """The two towers share one table, which learns faster than two, and as much.

    With pretrained rows, which `given` marks, the history has a table of its own. So users can be learned in the
    space of items that stand still.
    """

    def __init__(
        self,
        scorer: type[TwoTower],
        item_rows: Tensor,
        history_rows: Tensor,
        tensors: Tensors,
        freeze: bool | int,
        settings: Settings,
        seed: int,
    ) -> None:
        super().__init__()
        items = item_embedding(item_rows, tensors.get("given"), freeze)
        history = Embedding.from_pretrained(history_rows, freeze=False) if "given" in tensors else items
        self.item, make = EmbeddingTower(items), scorer.own_tower
        self.user = BagTower(history) if make is None else OwnBagTower(make, history, tensors, seed)
        self.loss, self.temperature = scorer.loss_function(settings), settings["temperature"]

    def forward(self, batch: _Batch) -> Tensor:
        shown, shown_lengths, hidden, negatives = batch
        owners = hidden.owners
        # A long history counts for more than a short one, but not in proportion.
        weights = hidden.weights * (shown_lengths > 0)[owners] * hidden.lengths[owners].rsqrt()
        queries = self.user(*shown)
        return corrected_loss(
            queries, self.item, hidden.indices, negatives, self.loss, self.temperature, weights, owners
        )


def _train(
    network: _Network, batches: Batches, epochs: int, sums: Tensor | None, context: FitContext
) -> dict[str, Tensor]:
    seed = context.seed ^ epochs  # a fit that goes on from another has other epochs, and so draws other batches
    tensors, _ = TrainingRun(network, "item.table.weight", batches, epochs, seed, sums).start(context)
    if network.item.table is not network.user.table:
        with torch.no_grad():
            tensors["table"] = network.item(torch.arange(context.item_count, device=context.device))
        tensors["table"][:RESERVED] = 0
    if isinstance(network.user, OwnBagTower):
        tensors |= network.user.weights()
    return tensors | {"history_table": cast(Tensor, network.user.table.weight).detach()}


def _is_padded(tower: nn.Module) -> bool:
    return isinstance(tower, OwnBagTower) and tower.is_padded


def _can_warm_start(start: Scorer, changed: Iterable[str]) -> bool:
    """A freeze is counted from the pretrained vectors, so a fit that has them always starts there."""
    return not start.is_pretrained and FROM_SCRATCH.isdisjoint(changed)


def _epochs_left(settings: Settings, start: Scorer | None) -> int:
    """After a warm start, the epochs that it lacks; but at least a third, to take in new rows or settings."""
    epochs = settings["epochs"]
    return epochs if start is None else max(epochs - start.settings["epochs"], math.ceil(epochs / 3))


def _epoch_work(histories: Histories, settings: Settings, item_count: int) -> float:
    users, pairs = int((histories.lengths > 1).sum()), len(histories.indices)
    steps = users // settings["batch_users"] + 1
    per_negative = users * 3 * settings["dim"] if settings["loss"] == "softmax" else pairs * 300
    return 1.5e8 * steps + min(settings["negatives"], item_count) * per_negative + 250 * settings["dim"] * pairs
