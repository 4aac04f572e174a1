"""A bag of the history against an item embedding, fitted by the Trainer."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.losses import bpr_loss, sampled_softmax_loss
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.towers import BagTower, EmbeddingTower
from recsys_emb.core.trainer import Trainer
from recsys_emb.recommend.events import Histories
from recsys_emb.recommend.parts.base import Job, Ladders, Part, Settings, VectorPart, rungs

LOSSES = {"softmax": sampled_softmax_loss, "bpr": bpr_loss}


class TwoTower(VectorPart):
    """In training, a random half of each history is hidden and the other half must find it, by cosine."""

    name = "two-tower"
    leverage = 0.2  # a list's cosines lie close together, so a small factor moves an item far
    public_settings: ClassVar = {
        "epochs": checks.whole_number,
        "learning_rate": checks.positive_number,
        "loss": partial(checks.one_of, choices=LOSSES),
    }

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        dim = job.dim or 128
        return {
            "dim": dim,
            "epochs": int(job.effort.size * min(16, max(4, 8_000_000 // max(1, len(histories.indices))))),
            "learning_rate": round(0.1 * (128 / dim) ** 0.5, 3),  # a step turns a row as far at any width
            "loss": "softmax",
            "temperature": 0.08,
            "negatives": 512 if given.get("loss") == "bpr" else 2048,
            "batch_users": min(256, max(32, len(histories) // 8)),
        }

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        towers = _Towers(job.item_count, settings, job.seed)
        trainer = Trainer(
            towers,
            learning_rate=settings["learning_rate"],
            seed=job.seed,
            device=job.device,
            progress=job.progress,
        )
        (optimizer,) = trainer.state_dict()["tables"].values()
        state, epochs = (
            {"history_table": towers.user.table.weight.detach(), "sums": optimizer["sums"]},
            settings["epochs"],
        )
        if start is not None and all(
            start.settings[name] == settings[name] for name in ("dim", "learning_rate", "loss")
        ):
            for name, tensor in state.items():
                tensor.copy_(start.tensors[name])
            epochs = max(epochs - start.settings["epochs"], -(-epochs // 3))
        batches = _Batches(histories, settings, job, seed=job.seed ^ epochs)
        if len(batches.users):
            trainer.fit(batches, epochs=epochs)
        with torch.no_grad():
            table = towers.item(torch.arange(job.item_count, device=job.device))
        table[:RESERVED] = 0
        return {"table": table, **state}

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        epochs, rate = self.settings["epochs"], self.settings["learning_rate"]
        return {
            "epochs": (epochs, 2 * epochs, 4 * epochs),
            "temperature": (0.035, 0.055, 0.08, 0.12, 0.2, 0.3),
            "learning_rate": (2 * rate, rate, rate / 2, rate / 4),
            "dim": rungs(self.settings["dim"], 32, 64, 128, 256),
            "loss": tuple(LOSSES),
        }

    def work(self, histories: Histories) -> float:
        steps = len(histories) / self.settings["batch_users"]
        negatives = min(self.settings["negatives"], self.item_count)
        per_epoch = 1e8 * steps + self.settings["dim"] * (400 * len(histories.indices) + 8 * negatives * len(histories))
        return self.settings["epochs"] * per_epoch

    def queries(self, histories: Histories) -> Tensor:
        return self._user_tower(histories)

    @cached_property
    def _user_tower(self) -> BagTower:
        return BagTower(EmbeddingBag.from_pretrained(self.tensors["history_table"], mode="sum"))


class _Batch(NamedTuple):
    shown: Bags
    hidden: Bags
    hidden_corrections: Tensor  # added to scores, to undo the uneven drawing of negatives
    negatives: Tensor
    negative_corrections: Tensor
    own: tuple[Tensor, Tensor]  # (user, negative) where the negative is in that user's history


class _Towers(nn.Module):
    def __init__(self, item_count: int, settings: Settings, seed: int) -> None:
        super().__init__()
        items = Embedding(item_count, settings["dim"], generator=torch.Generator().manual_seed(seed))
        bags = EmbeddingBag.from_pretrained(items.weight, mode="sum")
        bags.weight = items.weight  # one table for both towers learns faster than two, and as much
        self.item, self.user = EmbeddingTower(items), BagTower(bags)
        self.temperature = settings["temperature"]
        self.loss = LOSSES[settings["loss"]]

    def forward(self, batch: _Batch) -> Tensor:
        queries, owners = self.user(batch.shown) / self.temperature, batch.hidden.owners
        positives = (queries.index_select(0, owners) * self.item(batch.hidden.indices)).sum(1)
        negatives = torch.addmm(batch.negative_corrections, queries, self.item(batch.negatives).T)
        negatives[batch.own] = -torch.inf
        # A long history counts for more than a short one, but not in proportion.
        weights = batch.hidden.weights * (batch.shown.lengths > 0)[owners] * batch.hidden.lengths[owners].rsqrt()
        return self.loss(positives + batch.hidden_corrections, negatives, owners=owners, weights=weights)


class _Batches:
    """Batches of users, not of rows: all of a user's hidden items share one query and one set of negatives."""

    def __init__(self, histories: Histories, settings: Settings, job: Job, seed: int) -> None:
        self.bags = Bags(histories.offsets, histories.indices, histories.weights)
        self.users = (histories.lengths > 1).nonzero()[:, 0]
        self.settings = settings
        self.generator = torch.Generator(job.device).manual_seed(seed)
        chances = histories.indices.bincount(minlength=job.item_count).double().clamp(min=1).sqrt()
        self.cumulative = chances.cumsum(0) / chances.sum()
        self.corrections = -(chances / chances.mean()).log().float()

    def __iter__(self) -> Iterator[_Batch]:
        shuffled = self.users[self._uniform(len(self.users)).argsort()]
        for users in shuffled.split(self.settings["batch_users"]):
            bags = self.bags.take(users)
            hide = self._uniform(len(bags.indices)) < 0.5
            hidden = bags.where(hide)
            drawn = torch.searchsorted(self.cumulative[:-1], self._uniform(self.settings["negatives"]))
            negatives, repeats = drawn.unique(return_counts=True)
            places = torch.searchsorted(negatives[:-1], bags.indices)
            own = replace(bags, indices=places).where(negatives[places] == bags.indices)
            yield _Batch(
                bags.where(~hide),
                hidden,
                self.corrections[hidden.indices],
                negatives,
                self.corrections[negatives] + repeats.log(),
                (own.owners, own.indices),
            )

    def _uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self.generator, dtype=torch.float64, device=self.generator.device)
