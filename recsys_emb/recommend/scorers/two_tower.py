"""A bag of the history against an item embedding, fitted by the Trainer."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.losses import LOSSES
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import WarmStart
from recsys_emb.core.towers import BagTower, EmbeddingTower
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, pad_rows, with_earlier_losses
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.training import (
    NegativeSampler,
    TrainedScorer,
    TrainingRun,
    first_rows,
    given_rows,
    held,
    moved_rows,
    random_rows,
)

FIRST_WORK = 6e11  # what the default number of epochs may cost
FROM_SCRATCH = {"dim", "learning_rate", "loss"}  # a change of these cannot go on from an earlier fit


class UserBatch(NamedTuple):
    shown: Bags
    hidden: Bags
    hidden_corrections: Tensor  # added to scores, to undo the uneven drawing of negatives
    negatives: Tensor
    negative_corrections: Tensor
    own: Tensor  # the cells of (user, negative), in flat order, where the negative is in that user's history


class UserBatches:
    """Batches of users, not of rows: all of a user's hidden items share one query and one set of negatives.

    After a `change`, an epoch takes only a `share` of the users, and first those whom it concerns.
    """

    def __init__(
        self,
        histories: Histories,
        settings: Settings,
        context: FitContext,
        change: UpdateInfo | None = None,
        share: float = 1,
    ) -> None:
        self.bags = Bags(histories.offsets, histories.indices, histories.weights)
        self.users = (histories.lengths > 1).nonzero()[:, 0]
        self.settings, self.change, self.share = settings, change, share
        self.size = context.training.share_of(settings["batch_users"])
        self.rivals = NegativeSampler(histories.indices, context)
        self.places = torch.full(
            (context.item_count,), -1, device=context.device
        )  # of each item among a step's negatives

    @property
    def is_empty(self) -> bool:
        return not len(self.users)

    @property
    def contents(self) -> Iterable[Tensor]:
        return vars(self.bags).values()

    def __iter__(self) -> Iterator[Callable[[], UserBatch]]:
        """It draws on torch's global generator, which the Trainer seeds."""
        batches = zip(self._shuffled().split(self.size), self.rivals.seeds(), strict=False)
        return (partial(self._batch, users, seed) for users, seed in batches)

    def _batch(self, users: Tensor, seed: int) -> UserBatch:
        bags = self.bags.take(users)
        hide = torch.rand_like(bags.weights) < 0.5
        hidden = bags.where(hide)
        negatives, corrections = self.rivals.drawn(self.settings["negatives"], seed)
        self.places[negatives] = torch.arange(len(negatives), device=negatives.device)
        places = self.places[bags.indices]
        self.places.index_fill_(0, negatives, -1)
        own = (bags.owners * len(negatives) + places)[places >= 0]
        return UserBatch(
            bags.where(~hide), hidden, self.rivals.corrections[hidden.indices], negatives, corrections, own
        )

    def _shuffled(self) -> Tensor:
        users = self.users[torch.randperm(len(self.users)).to(self.users.device)]  # alike on any rank's device
        if self.change is None:
            return users
        places = (~torch.isin(users, self.change.users)).int().argsort(stable=True)
        return users[places[: math.ceil(self.share * len(users))].sort().values]


class TwoTower(TrainedScorer):
    """In training, a random half of each history is hidden and the other half must find it, by cosine."""

    name = "two-tower"

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        settings = {
            **TwoTower.usual_settings(given, context),
            "temperature": 0.08,
            "negatives": 512 if given.get("loss") == "bpr" else 2048,
            "batch_users": min(256, max(32, len(histories) // 8)),
        }
        affordable = FIRST_WORK / _epoch_work(histories, settings, context.item_count)
        return {"epochs": int(context.effort.size * min(12, max(4, affordable))), **settings}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        start = start if start and _can_go_on(start, start.changes(settings)) else None
        epochs, vectors = _epochs_left(settings, start), context.vectors_for(TwoTower.name)
        if vectors:
            rows, kept = given_rows(vectors, context), {"given": vectors.found.to(context.device)}
            tables = _apart(rows, rows, kept["given"], settings["freeze"])
        elif start:
            tables, kept = _tied(start.tensors["history_table"]), dict(start.tensors)
        else:
            rows, patterns = first_rows(histories, settings["dim"], context)
            tables, kept = _tied(rows), {"patterns": patterns}
        batches = UserBatches(histories, settings, context)
        return with_earlier_losses(
            start, kept | _trained(_Towers(*tables, settings), batches, epochs, kept.get("sums"), context)
        )

    def relearn(self, histories: Histories, change: UpdateInfo, context: FitContext) -> Mapping[str, Tensor]:
        """Rows first follow the patterns of the data, which gradients alone would take many epochs to do."""
        kept = {name: pad_rows(tensor, context.item_count) for name, tensor in self.tensors.items() if name != "losses"}
        fresh = (change.unlearned & ~kept["given"] if self.is_pretrained else change.unlearned)[:, None]
        if self.is_pretrained:
            starts = random_rows(self.settings["dim"], context)
            items, bags = (torch.where(fresh, starts, kept[name]) for name in ("table", "history_table"))
            tables = _apart(items, bags, kept["given"], self.is_frozen)
        else:
            earlier = WarmStart(kept["patterns"] * ~fresh, change.work)
            rows, kept["patterns"] = moved_rows(kept["history_table"] * ~fresh, earlier, histories, context)
            tables = _tied(rows)
        epochs = math.ceil(passes := change.work * self.settings["epochs"])
        batches = UserBatches(histories, self.settings, context, change, passes / epochs)
        return kept | _trained(_Towers(*tables, self.settings), batches, epochs, kept["sums"] * ~fresh[:, 0], context)

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        epochs = self.settings["epochs"]
        own = {"epochs": (epochs, 2 * epochs, 4 * epochs), "temperature": (0.035, 0.055, 0.08, 0.12, 0.2, 0.3)}
        return self.ladders_around(own, context)

    def work(self, histories: Histories, change: Settings) -> float:
        settings = {**self.settings, **change}
        epochs = _epochs_left(settings, self if _can_go_on(self, change) else None)
        return epochs * _epoch_work(histories, settings, self.item_count)

    def queries(self, histories: Histories) -> Tensor:
        return self._user_tower(histories)

    @cached_property
    def _user_tower(self) -> BagTower:
        rows = self.tensors["history_table"]
        return BagTower(EmbeddingBag(*rows.shape, mode="sum", _weight=rows).requires_grad_(False))


def _can_go_on(start: Scorer, changed: Iterable[str]) -> bool:
    """A freeze is counted from the given vectors, so a fit that has them always starts there."""
    return not start.is_pretrained and FROM_SCRATCH.isdisjoint(changed)


def _apart(items: Tensor, bags: Tensor, given: Tensor, freeze: bool | int) -> tuple[Embedding, EmbeddingBag]:
    """The history has a table of its own, so that users can be learned in the space of items that stand still."""
    return held(items, given, freeze), EmbeddingBag.from_pretrained(bags, freeze=False, mode="sum")


def _tied(rows: Tensor) -> tuple[Embedding, EmbeddingBag]:
    """One table for both towers learns faster than two, and as much."""
    items, bags = Embedding.from_pretrained(rows, freeze=False), EmbeddingBag(*rows.shape, mode="sum", _weight=rows)
    bags.weight = items.weight
    return items, bags


def _trained(
    towers: "_Towers", batches: UserBatches, epochs: int, sums: Tensor | None, context: FitContext
) -> dict[str, Tensor]:
    """`sums` are Adagrad's, from an earlier fit."""
    # A fit that goes on from another runs for another number of epochs, and so draws other batches.
    kept, _ = TrainingRun(towers, "item.table.weight", batches, epochs, context.seed ^ epochs, sums).lead(context)
    with torch.no_grad():
        table = towers.item(torch.arange(context.item_count, device=context.device))
    table[:RESERVED] = 0
    return kept | {"table": table, "history_table": towers.user.table.weight.detach()}


def _epochs_left(settings: Settings, start: Scorer | None) -> int:
    """From an earlier fit, the epochs that it lacks; but at least a third, to take in new rows or settings."""
    epochs = settings["epochs"]
    return epochs if start is None else max(epochs - start.settings["epochs"], math.ceil(epochs / 3))


def _epoch_work(histories: Histories, settings: Settings, item_count: int) -> float:
    users, negatives = int((histories.lengths > 1).sum()), min(settings["negatives"], item_count)
    steps = users // settings["batch_users"] + 1
    rivals = len(histories.indices) * 300 if settings["loss"] == "bpr" else users * 3 * settings["dim"]
    return 1.5e8 * steps + negatives * rivals + 250 * settings["dim"] * len(histories.indices)


class _Towers(nn.Module):
    def __init__(self, items: Embedding, bags: EmbeddingBag, settings: Settings) -> None:
        super().__init__()
        self.item, self.user = EmbeddingTower(items), BagTower(bags)
        self.temperature = settings["temperature"]
        self.loss = LOSSES[settings["loss"]]

    def forward(self, batch: UserBatch) -> Tensor:
        queries, owners = self.user(batch.shown) / self.temperature, batch.hidden.owners
        positives = (queries.index_select(0, owners) * self.item(batch.hidden.indices)).sum(1)
        negatives = torch.addmm(batch.negative_corrections, queries, self.item(batch.negatives).T)
        negatives.detach().view(-1).index_fill_(0, batch.own, -torch.inf)  # these get no gradient anyway
        # A long history counts for more than a short one, but not in proportion.
        weights = batch.hidden.weights * (batch.shown.lengths > 0)[owners] * batch.hidden.lengths[owners].rsqrt()
        return self.loss(positives + batch.hidden_corrections, negatives, owners=owners, weights=weights)
