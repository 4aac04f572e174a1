"""Training a table's network: toward a target with held-out folds, or else on what occurs together."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recsys_emb.core.devices import build_for_training, move, seeded
from recsys_emb.core.losses import sampled_softmax_loss
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, loss_history
from recsys_emb.features.category_tower import Cells, steer
from recsys_emb.features.fields import averaged, terms
from recsys_emb.tabular.config import Options
from recsys_emb.tabular.network import Network, Towers
from recsys_emb.tabular.schema import Rows, Schema
from recsys_emb.tabular.targets import Target
from recsys_emb.validation.splits import stratified_folds

MEMBERS = 5
MOST_EPOCHS = 40
NEGLIGIBLE_LOSS = 1e-3
TOLL, TOLL_ROWS = 5e-4, 10_000  # an epoch is worth its time if it saves this share of the loss; a longer one, more
PATIENT_STEPS = 80
BATCH_SIZE = 256
STEPS, MOST_UNSUPERVISED_EPOCHS = 1000, 100
SPREAD = 0.02  # all-zero rows would have no gradient
NUMBER_TERMS = 5


class Trained(NamedTuple):
    network: Network
    folds: Tensor  # by row: the member that did not learn from it
    epochs: int
    history: History


def train_supervised(
    schema: Schema, rows: Rows, target: Target, truth: Tensor, options: Options, one_head: bool
) -> Trained:
    with seeded([options.seed], torch.device("cpu")):
        heads = 1 if one_head else MEMBERS
        network = build_for_training(lambda: Network(schema, target.baseline(truth), MEMBERS, heads), options.device)
    folds = torch.from_numpy(stratified_folds(target.strata(truth), MEMBERS, options.seed) % MEMBERS)
    rows, truth, folds, members = move((rows, truth, folds, torch.arange(MEMBERS)[:, None]), options.device)

    def batches() -> Iterator[tuple[Rows, Tensor, Tensor]]:
        for some in torch.randperm(rows.size).to(options.device).split(size):
            yield rows.take(some), truth[some], folds[some] == members

    def loss(network: Network, batch: tuple[Rows, Tensor, Tensor]) -> Tensor:
        losses, held = target.losses(network(batch[0]), batch[1]), batch[2]
        steer(network, (losses * held).sum())
        return (losses * ~held).sum()

    held_out: list[float] = []

    def score(network: Network) -> float:
        error = target.losses(rows.answers(network, folds), truth.cpu()).mean()
        held_out.append(float(error))
        return (
            -float(error.clamp(min=NEGLIGIBLE_LOSS).log())
            - len(trainer.history) * TOLL * max(1, rows.size / TOLL_ROWS) ** 0.5
        )

    trainer = Trainer(
        network,
        loss,
        learning_rate=0.05,
        damping=0.125,
        dense_learning_rate=3e-3,
        weight_decay=0.01,
        average=True,
        seed=options.seed,
        device=options.device,
        progress=options.progress,
        distributed=False,
    )
    size = _batch_size(rows.size)
    trainer.fit(
        batches,
        epochs=options.epochs or MOST_EPOCHS,
        validate=None if options.epochs else score,
        patience=max(2, PATIENT_STEPS * size // rows.size),
    )
    epochs = options.epochs or 1 + int(np.argmax([epoch["score"] for epoch in trainer.history]))
    history = loss_history(trainer, (MEMBERS - 1) * rows.size / math.ceil(rows.size / size), held_out)
    return Trained(network.requires_grad_(False), folds, epochs, history)


def _batch_size(row_count: int) -> int:
    """A short table still needs steps enough, and a long one would waste its time on small ones.

    >>> [_batch_size(count) for count in (100, 4000, 50_000, 400_000, 10**7)]
    [16, 100, 512, 2000, 4096]
    """
    return max(16, min(row_count // 40, 512), min(row_count // 200, 4096))


def is_alone(rows: Rows) -> bool:
    """Whether each row has just one value, and no number, so that nothing occurs together."""
    return not rows.readings.numel() and sum(len(cells.bags.indices) for cells in rows.cells) == rows.size


class Cooccurrence(nn.Module):
    """A column's query, made from the shown values, must pick its hidden ones out of those of the whole batch."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.towers = Towers(schema, members=1)
        self.queries = nn.Linear(self.towers.width, self.towers.width)
        self.numbers = nn.Parameter(torch.zeros(self.towers.width, len(schema.numbers) * NUMBER_TERMS))

    def forward(self, batch: tuple[Rows, list[Cells]]) -> Tensor:
        rows, wanted = batch
        context = self.towers(rows)[0]
        loss = (context @ self.numbers - terms(rows.readings)[..., :NUMBER_TERMS].flatten(1)).square().sum() / 2
        queries, start = self.queries(context), 0
        for tower, cells in zip(self.towers.groups, wanted, strict=True):
            answers = tower(cells)[:, :, 0]
            stop = start + answers[0].numel()
            scores = torch.einsum("qcd,acd->cqa", queries[:, start:stop].reshape(answers.shape), answers)
            present = (cells.bags.lengths > 0).view(rows.size, -1).T
            rivals = scores.masked_fill(~present[:, None], -torch.inf).flatten(0, 1)
            mean = sampled_softmax_loss(scores.diagonal(0, 1, 2).flatten(), rivals, weights=present.flatten())
            loss, start = loss + mean * present.sum(), stop
        return loss


def train_unsupervised(schema: Schema, rows: Rows, options: Options) -> tuple[Towers, History]:
    with seeded([options.seed], torch.device("cpu")):
        model = build_for_training(lambda: Cooccurrence(schema), options.device)
        for tower, names in zip(model.towers.groups, schema.groups.values(), strict=True):
            seen = torch.cat([schema.categories[name].counts > 0 for name in names])
            tower.get_parameter("own.table.weight").detach().normal_(std=SPREAD).mul_(seen[:, None])
            tower.get_parameter("spelling.table.weight").detach().normal_(std=SPREAD)
            tower.get_submodule("gates").requires_grad_(False)
    rows, batches = move(rows, options.device), math.ceil(rows.size / BATCH_SIZE)
    epochs = options.epochs or min(math.ceil(STEPS / batches), MOST_UNSUPERVISED_EPOCHS)
    trainer = Trainer(
        model,
        learning_rate=0.1,
        damping=1e-4,
        dense_learning_rate=0.01,
        seed=options.seed,
        device=options.device,
        progress=options.progress,
        distributed=False,
    ).fit(lambda: _batches(rows, batches), epochs=epochs)
    return model.towers.requires_grad_(False), loss_history(trainer, rows.size / batches)


def _batches(rows: Rows, count: int) -> Iterator[tuple[Rows, list[Cells]]]:
    """Rows with the values that are shown, and the values that are wanted."""
    alone = is_alone(rows)
    for batch in map(rows.take, torch.randperm(rows.size).to(rows.readings.device).tensor_split(count)):
        shown = [torch.rand_like(cells.bags.weights) < 0.5 for cells in batch.cells]
        wanted = [_part(cells, mask if alone else ~mask) for cells, mask in zip(batch.cells, shown, strict=True)]
        yield batch._replace(cells=list(map(_part, batch.cells, shown))), wanted


def _part(cells: Cells, keep: Tensor) -> Cells:
    """The same cells, weighted for the mean of these values."""
    return cells.holding(averaged(cells.bags.where(keep)))
