"""Training toward a target. Each member of the network never learns from one fold of the rows.

Those rows set the gates and say when to stop, and their vectors know nothing of their own targets.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.devices import build_for_training, move, seeded
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, history_of
from recsys_emb.features.category_tower import steer
from recsys_emb.tabular.network import Network
from recsys_emb.tabular.options import Options
from recsys_emb.tabular.rows import Rows
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import Target
from recsys_emb.validation.splits import stratified_folds

MEMBERS = 5
MOST_EPOCHS = 40
NEGLIGIBLE_LOSS = 1e-3
TOLL, TOLL_ROWS = 5e-4, 10_000  # an epoch is worth its time if it saves this share of the loss; a longer one, more
PATIENT_STEPS = 80


class Trained(NamedTuple):
    network: Network
    folds: Tensor  # by row: the member that did not learn from it
    epochs: int
    history: History


def train(schema: Schema, rows: Rows, target: Target, truth: Tensor, options: Options, one_head: bool) -> Trained:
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
    history = history_of(trainer, (MEMBERS - 1) * rows.size / math.ceil(rows.size / size), held_out)
    return Trained(network.requires_grad_(False), folds, epochs, history)


def _batch_size(row_count: int) -> int:
    """A short table still needs steps enough, and a long one would waste its time on small ones.

    >>> [_batch_size(count) for count in (100, 4000, 50_000, 400_000, 10**7)]
    [16, 100, 512, 2000, 4096]
    """
    return max(16, min(row_count // 40, 512), min(row_count // 200, 4096))
