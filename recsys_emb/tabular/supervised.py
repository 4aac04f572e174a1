"""Training toward a target. Each member of the network never learns from one fold of the rows.

Those rows set the gates and say when to stop, and their vectors know nothing of their own targets.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.devices import move
from recsys_emb.core.seeding import seeded
from recsys_emb.core.trainer import Trainer
from recsys_emb.features.gates import steer
from recsys_emb.tabular.network import Network
from recsys_emb.tabular.options import Options
from recsys_emb.tabular.rows import Rows
from recsys_emb.tabular.schema import Schema
from recsys_emb.tabular.targets import Target
from recsys_emb.validation.splits import stratified_folds

MEMBERS = 5
MOST_EPOCHS = 40
SMALLEST_BATCH, LARGEST_BATCH, FEWEST_BATCHES = 16, 512, 40


class Trained(NamedTuple):
    network: Network
    folds: Tensor  # by row: the member that did not learn from it
    epochs: int


def train(schema: Schema, rows: Rows, target: Target, truth: Tensor, options: Options, one_head: bool) -> Trained:
    with seeded([options.seed], torch.device("cpu")):
        network = Network(schema, target.baseline(truth), MEMBERS, 1 if one_head else MEMBERS)
    folds = torch.from_numpy(stratified_folds(target.strata(truth), MEMBERS, options.seed) % MEMBERS)
    rows, truth, folds, members = move((rows, truth, folds, torch.arange(MEMBERS)[:, None]), options.device)

    def loss(network: Network, batch: Tensor) -> Tensor:
        losses, held = target.losses(network(rows.take(batch)), truth[batch]), folds[batch] == members
        steer(network, (losses * held).sum())
        return (losses * ~held).sum()

    def score(network: Network) -> float:
        """Rounded, so that training stops once the gains are too small to matter."""
        return round(-float(target.losses(rows.answers(network, folds), truth.cpu()).mean().clamp(min=1e-3).log()), 3)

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
    )
    size = min(max(SMALLEST_BATCH, rows.size // FEWEST_BATCHES), LARGEST_BATCH)
    trainer.fit(
        lambda: torch.randperm(rows.size).split(size),
        epochs=options.epochs or MOST_EPOCHS,
        validate=None if options.epochs else score,
        patience=max(2, 2 * FEWEST_BATCHES * size // rows.size),
    )
    epochs = options.epochs or 1 + int(np.argmax([epoch["score"] for epoch in trainer.history]))
    return Trained(network.requires_grad_(False), folds, epochs)
