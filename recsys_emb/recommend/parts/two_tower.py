"""A bag of the history against an item embedding, fitted by the Trainer."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

import torch
from torch import Tensor, nn

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.losses import LOSSES
from recsys_emb.core.ops.svd import WarmStart
from recsys_emb.core.towers import BagTower, EmbeddingTower
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Ladders, Part, Settings, going_on, padded
from recsys_emb.recommend.parts.job import Change, Job
from recsys_emb.recommend.parts.tower_rows import first_rows, given_rows, held, moved_rows, random_rows
from recsys_emb.recommend.parts.trained import TrainedPart
from recsys_emb.recommend.parts.training import Training
from recsys_emb.recommend.parts.user_batches import UserBatch, UserBatches

FIRST_WORK = 6e11  # what the default number of epochs may cost
FROM_SCRATCH = {"dim", "learning_rate", "loss"}  # a change of these cannot go on from an earlier fit


class TwoTower(TrainedPart):
    """In training, a random half of each history is hidden and the other half must find it, by cosine."""

    name = "two-tower"

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        settings = {
            **TwoTower.usual_settings(given, job),
            "temperature": 0.08,
            "negatives": 512 if given.get("loss") == "bpr" else 2048,
            "batch_users": min(256, max(32, len(histories) // 8)),
        }
        affordable = FIRST_WORK / _epoch_work(histories, settings, job.item_count)
        return {"epochs": int(job.effort.size * min(12, max(4, affordable))), **settings}

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        start = start if start and _can_go_on(start, start.changes(settings)) else None
        epochs, vectors = _epochs_left(settings, start), job.vectors_for(TwoTower.name)
        if vectors:
            rows, kept = given_rows(vectors, job), {"given": vectors.found.to(job.device)}
            tables = _apart(rows, rows, kept["given"], settings["freeze"])
        elif start:
            tables, kept = _tied(start.tensors["history_table"]), dict(start.tensors)
        else:
            rows, patterns = first_rows(histories, settings["dim"], job)
            tables, kept = _tied(rows), {"patterns": patterns}
        batches = UserBatches(histories, settings, job)
        return going_on(start, kept | _trained(_Towers(*tables, settings), batches, epochs, kept.get("sums"), job))

    def relearn(self, histories: Histories, change: Change, job: Job) -> Mapping[str, Tensor]:
        """Rows first follow the patterns of the data, which gradients alone would take many epochs to do."""
        kept = {name: padded(tensor, job.item_count) for name, tensor in self.tensors.items() if name != "losses"}
        fresh = (change.unlearned & ~kept["given"] if self.is_pretrained else change.unlearned)[:, None]
        if self.is_pretrained:
            starts = random_rows(self.settings["dim"], job)
            items, bags = (torch.where(fresh, starts, kept[name]) for name in ("table", "history_table"))
            tables = _apart(items, bags, kept["given"], self.is_frozen)
        else:
            earlier = WarmStart(kept["patterns"] * ~fresh, change.work)
            rows, kept["patterns"] = moved_rows(kept["history_table"] * ~fresh, earlier, histories, job)
            tables = _tied(rows)
        epochs = math.ceil(passes := change.work * self.settings["epochs"])
        batches = UserBatches(histories, self.settings, job, change, passes / epochs)
        return kept | _trained(_Towers(*tables, self.settings), batches, epochs, kept["sums"] * ~fresh[:, 0], job)

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        epochs = self.settings["epochs"]
        own = {"epochs": (epochs, 2 * epochs, 4 * epochs), "temperature": (0.035, 0.055, 0.08, 0.12, 0.2, 0.3)}
        return self.ladders_around(own, job)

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


def _can_go_on(start: Part, changed: Iterable[str]) -> bool:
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


def _trained(towers: "_Towers", batches: UserBatches, epochs: int, sums: Tensor | None, job: Job) -> dict[str, Tensor]:
    """`sums` are Adagrad's, from an earlier fit."""
    # A fit that goes on from another runs for another number of epochs, and so draws other batches.
    kept, _ = Training(towers, "item.table.weight", batches, epochs, job.seed ^ epochs, sums).lead(job)
    with torch.no_grad():
        table = towers.item(torch.arange(job.item_count, device=job.device))
    table[:RESERVED] = 0
    return kept | {"table": table, "history_table": towers.user.table.weight.detach()}


def _epochs_left(settings: Settings, start: Part | None) -> int:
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
