"""Training on a table toward a target: an ensemble whose members each hold out a fold."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.devices import build_for_training, move, seeded
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, loss_history
from recsys_emb.features.category_tower import use_held_out_gradient
from recsys_emb.supervision import Supervision
from recsys_emb.tabular.config import TableConfig
from recsys_emb.tabular.network import EnsembleNetwork
from recsys_emb.tabular.schema import EncodedTable, Schema
from recsys_emb.tabular.targets import Target
from recsys_emb.validation.folds import Folds

MEMBERS = 5  # of the ensemble, unless `cv` says otherwise
MAX_EPOCHS = 40
NEGLIGIBLE_LOSS = 1e-3
MIN_GAIN = 5e-4  # an epoch is worth its time if it saves this share of the held-out loss
MIN_GAIN_ROWS = 10_000  # an epoch of more rows than this takes longer, and must save more
MAX_JUDGED_ROWS = 25_000  # after each epoch
PATIENCE_STEPS = 80
LONG_TABLE = 100_000  # rows, from which each epoch gains under half of what the last did
VERY_LONG_TABLE = 250_000  # rows, from which there are fewer members
GATE_BATCH_SIZE = 512  # the gates need a second backward pass, so with larger batches they learn only from some


class LabelledTable(NamedTuple):
    table: EncodedTable
    labels: Tensor
    weights: Tensor

    def take(self, rows: Tensor) -> "LabelledTable":
        return LabelledTable(self.table.take(rows), self.labels[rows], self.weights[rows])


class TrainedEnsemble(NamedTuple):
    network: EnsembleNetwork
    epochs: int
    history: History


def choose_folds(supervision: Supervision, seed: int, is_embedder: bool) -> Folds:
    """The members' folds. A very long table gains little from many, and only an embedder must hold out every row."""
    if len(supervision.labels) < VERY_LONG_TABLE or supervision.fold_count or supervision.splits is not None:
        return supervision.folds(MEMBERS, seed)
    return supervision.folds(3, seed) if is_embedder else supervision.folds(10, seed).first(2)


def train_supervised(
    schema: Schema,
    target: Target,
    rows: LabelledTable,
    folds: Folds,
    validation: LabelledTable | None,
    config: TableConfig,
    in_one_space: bool,
) -> TrainedEnsemble:
    """Train all members side by side. Held-out rows set the gates and, with no `validation` set, the stop."""
    with seeded([config.seed], torch.device("cpu")):
        bias = target.initial_bias(rows.labels, rows.weights)
        network = build_for_training(lambda: EnsembleNetwork(schema, bias, len(folds)), config.device)
    if in_one_space:
        network.head.start_alike()
    judged, members = validation, None
    if judged is None:
        chosen = np.random.default_rng(config.seed).permutation(folds.judged_rows)[:MAX_JUDGED_ROWS]
        judged, members = rows.take(torch.from_numpy(chosen)), torch.from_numpy(folds.member_of_row[chosen])
    is_judged = folds.held_out & (np.arange(len(folds)) >= folds.first_judged)[:, None]
    rows, trains, judges = move((rows, torch.from_numpy(folds.train), torch.from_numpy(is_judged)), config.device)
    size = rows.table.size
    batch_size = _supervised_batch_size(size)
    held_out_losses: list[float] = []
    min_gain = MIN_GAIN * max(1, size / MIN_GAIN_ROWS) ** 0.5
    gates_learn = cycle([True] + [False] * (batch_size // GATE_BATCH_SIZE - 1))

    def batches() -> Iterator[tuple[LabelledTable, Tensor, Tensor]]:
        for batch in torch.randperm(size).to(config.device).split(batch_size):
            yield rows.take(batch), trains[:, batch], judges[:, batch]

    def loss(network: EnsembleNetwork, batch: tuple[LabelledTable, Tensor, Tensor]) -> Tensor:
        (inputs, labels, weights), is_trained, is_held_out = batch
        losses = target.losses(network(inputs), labels) * weights
        use_held_out_gradient(network, (losses * is_held_out).sum() if next(gates_learn) else None)
        return (losses * is_trained).sum()

    def validate(network: EnsembleNetwork) -> float:
        losses = target.losses(judged.table.apply(network, folds.serving, members), judged.labels)
        held_out_losses.append(float(losses @ judged.weights / judged.weights.sum().clamp(min=1e-12)))
        time_penalty = 0 if size >= LONG_TABLE else len(trainer.history) * min_gain  # a callback stops a long one
        return -math.log(max(held_out_losses[-1], NEGLIGIBLE_LOSS)) - time_penalty

    def next_will_not_pay(_: Trainer) -> bool:
        return len(held_out_losses) > 1 and held_out_losses[-1] > (1 - 2 * min_gain) * held_out_losses[-2]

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
        validate=validate if validation or not config.epochs else None,
        patience=max(2, PATIENCE_STEPS * batch_size // size),
        callbacks=[next_will_not_pay] if size >= LONG_TABLE else [],
    )
    epochs = 1 + int(np.argmax([record.get("score", epoch) for epoch, record in enumerate(trainer.history)]))
    history = loss_history(trainer, folds.train.sum() / math.ceil(size / batch_size), held_out_losses)
    return TrainedEnsemble(network.requires_grad_(False), epochs, history)


def _supervised_batch_size(row_count: int) -> int:
    """A size that gives a short table enough steps, and does not waste a long one's time on small steps.

    >>> [_supervised_batch_size(count) for count in (100, 4000, 50_000, 400_000, 10**7)]
    [16, 100, 512, 2000, 4096]
    """
    return max(16, min(row_count // 40, 512), min(row_count // 200, 4096))
