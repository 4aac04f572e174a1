"""The two ways to train on a table: toward a target, with held-out folds; or without one, on what occurs together."""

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
from recsys_emb.features.category_tower import CategoryCells, use_held_out_gradient
from recsys_emb.features.fields import expand_numbers, with_mean_weights
from recsys_emb.tabular.config import TableConfig
from recsys_emb.tabular.network import ColumnTowers, EnsembleNetwork
from recsys_emb.tabular.schema import EncodedTable, Schema
from recsys_emb.tabular.targets import Target
from recsys_emb.validation.splits import stratified_folds

# With a target.
MEMBERS = 5  # of the ensemble; each holds out one fold
MAX_EPOCHS = 40
NEGLIGIBLE_LOSS = 1e-3
MIN_GAIN = 5e-4  # an epoch is worth its time if it saves this share of the held-out loss
MIN_GAIN_ROWS = 10_000  # an epoch of more rows than this takes longer, and must save more
PATIENCE_STEPS = 80

# Without a target.
UNSUPERVISED_BATCH_SIZE = 256
UNSUPERVISED_STEPS = 1000
MAX_UNSUPERVISED_EPOCHS = 100
UNSUPERVISED_INIT_STD = 0.02  # all-zero rows would have no gradient
PREDICTED_TERMS = 5  # how many of a number's terms the row's values must predict


class TrainedEnsemble(NamedTuple):
    network: EnsembleNetwork
    folds: Tensor  # by row: the member that did not learn from it
    epochs: int
    history: History


def train_supervised(
    schema: Schema, table: EncodedTable, target: Target, labels: Tensor, config: TableConfig, shared_head: bool
) -> TrainedEnsemble:
    """Train all members side by side, each on all folds but its own. The held-out folds set the gates and the stop."""
    with seeded([config.seed], torch.device("cpu")):
        heads, bias = 1 if shared_head else MEMBERS, target.initial_bias(labels)
        network = build_for_training(lambda: EnsembleNetwork(schema, bias, MEMBERS, heads), config.device)
    folds = torch.from_numpy(stratified_folds(target.strata(labels), MEMBERS, config.seed) % MEMBERS)
    table, labels, folds, members = move((table, labels, folds, torch.arange(MEMBERS)[:, None]), config.device)
    batch_size = _supervised_batch_size(table.size)
    held_out_losses: list[float] = []

    def batches() -> Iterator[tuple[EncodedTable, Tensor, Tensor]]:
        for rows in torch.randperm(table.size).to(config.device).split(batch_size):
            yield table.take(rows), labels[rows], folds[rows] == members

    def loss(network: EnsembleNetwork, batch: tuple[EncodedTable, Tensor, Tensor]) -> Tensor:
        inputs, batch_labels, is_held_out = batch
        losses = target.losses(network(inputs), batch_labels)
        use_held_out_gradient(network, (losses * is_held_out).sum())
        return (losses * ~is_held_out).sum()

    def validate(network: EnsembleNetwork) -> float:
        held_out_loss = target.losses(table.apply(network, folds), labels.cpu()).mean()
        held_out_losses.append(float(held_out_loss))
        time_penalty = len(trainer.history) * MIN_GAIN * max(1, table.size / MIN_GAIN_ROWS) ** 0.5
        return -float(held_out_loss.clamp(min=NEGLIGIBLE_LOSS).log()) - time_penalty

    trainer = Trainer(
        network,
        loss,
        learning_rate=0.05,
        damping=0.125,
        dense_learning_rate=3e-3,
        average=True,
        seed=config.seed,
        device=config.device,
        progress=config.progress,
        distributed=False,
    )
    trainer.fit(
        batches,
        epochs=config.epochs or MAX_EPOCHS,
        validate=None if config.epochs else validate,
        patience=max(2, PATIENCE_STEPS * batch_size // table.size),
    )
    epochs = config.epochs or 1 + int(np.argmax([record["score"] for record in trainer.history]))
    history = loss_history(trainer, (MEMBERS - 1) * table.size / math.ceil(table.size / batch_size), held_out_losses)
    return TrainedEnsemble(network.requires_grad_(False), folds, epochs, history)


def _supervised_batch_size(row_count: int) -> int:
    """A size that gives a short table enough steps, and does not waste a long one's time on small steps.

    >>> [_supervised_batch_size(count) for count in (100, 4000, 50_000, 400_000, 10**7)]
    [16, 100, 512, 2000, 4096]
    """
    return max(16, min(row_count // 40, 512), min(row_count // 200, 4096))


def train_unsupervised(schema: Schema, table: EncodedTable, config: TableConfig) -> tuple[ColumnTowers, History]:
    """Train the towers by masking: a random half of each row's values must predict the rest of the row."""
    with seeded([config.seed], torch.device("cpu")):
        model = build_for_training(lambda: _MaskedValueModel(schema), config.device)
        for tower, names in zip(model.towers.groups, schema.groups.values(), strict=True):
            seen = torch.cat([schema.categories[name].counts > 0 for name in names])
            tower.get_parameter("own.table.weight").detach().normal_(std=UNSUPERVISED_INIT_STD).mul_(seen[:, None])
            tower.get_parameter("subwords.table.table.weight").detach().normal_(std=UNSUPERVISED_INIT_STD)
            tower.get_submodule("gates").requires_grad_(False)
    table = move(table, config.device)
    batch_count = math.ceil(table.size / UNSUPERVISED_BATCH_SIZE)
    epochs = config.epochs or min(math.ceil(UNSUPERVISED_STEPS / batch_count), MAX_UNSUPERVISED_EPOCHS)
    trainer = Trainer(
        model,
        learning_rate=0.1,
        damping=1e-4,
        dense_learning_rate=0.01,
        seed=config.seed,
        device=config.device,
        progress=config.progress,
        distributed=False,
    ).fit(lambda: _masked_batches(table, batch_count), epochs=epochs)
    return model.towers.requires_grad_(False), loss_history(trainer, table.size / batch_count)


def has_no_context(table: EncodedTable) -> bool:
    """Whether each row has just one value, and no number, so that nothing occurs together."""
    return not table.numbers.numel() and sum(len(cells.bags.indices) for cells in table.cells) == table.size


class _MaskedValueModel(nn.Module):
    """A row's visible values predict its numbers, and pick each column's masked values out of the whole batch's."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.towers = ColumnTowers(schema, members=1)
        self.queries = nn.Linear(self.towers.width, self.towers.width)
        self.numbers = nn.Parameter(torch.zeros(self.towers.width, len(schema.numbers) * PREDICTED_TERMS))

    def forward(self, batch: tuple[EncodedTable, list[CategoryCells]]) -> Tensor:
        visible, masked = batch
        context = self.towers(visible)[0]
        errors = context @ self.numbers - expand_numbers(visible.numbers)[..., :PREDICTED_TERMS].flatten(1)
        loss = errors.square().sum() / 2
        queries, start = self.queries(context), 0
        for tower, cells in zip(self.towers.groups, masked, strict=True):
            targets = tower(cells)[:, :, 0]
            stop = start + targets[0].numel()
            scores = torch.einsum("qcd,tcd->cqt", queries[:, start:stop].reshape(targets.shape), targets)
            present = (cells.bags.lengths > 0).view(visible.size, -1).T
            negatives = scores.masked_fill(~present[:, None], -torch.inf).flatten(0, 1)
            mean = sampled_softmax_loss(scores.diagonal(0, 1, 2).flatten(), negatives, weights=present.flatten())
            loss = loss + mean * present.sum()
            start = stop
        return loss


def _masked_batches(table: EncodedTable, count: int) -> Iterator[tuple[EncodedTable, list[CategoryCells]]]:
    """Batches of rows with their visible values only, each with the values to predict."""
    predicts_itself = has_no_context(table)
    for rows in torch.randperm(table.size).to(table.numbers.device).tensor_split(count):
        batch, visible, masked = table.take(rows), [], []
        for cells in batch.cells:
            is_visible = torch.rand_like(cells.bags.weights) < 0.5
            visible.append(_select_values(cells, is_visible))
            masked.append(_select_values(cells, is_visible if predicts_itself else ~is_visible))
        yield batch._replace(cells=visible), masked


def _select_values(cells: CategoryCells, keep: Tensor) -> CategoryCells:
    return cells.with_bags(with_mean_weights(cells.bags.where(keep)))
