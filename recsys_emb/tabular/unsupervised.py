"""Training the vectors of a table that has no target, on what occurs together in its rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from recsys_emb.core.devices import build_for_training, move, seeded
from recsys_emb.core.losses import sampled_softmax_loss
from recsys_emb.core.ops.bags import bag_sums
from recsys_emb.core.ops.svd import randomized_svd
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, loss_history
from recsys_emb.features.category_tower import CategoryCells, CategoryTower
from recsys_emb.features.fields import CategoryField, expand_numbers, with_mean_weights
from recsys_emb.features.vectors import Projection
from recsys_emb.tabular.config import TableConfig
from recsys_emb.tabular.network import ColumnTowers
from recsys_emb.tabular.schema import EncodedTable, Schema

UNSUPERVISED_BATCH_SIZE = 256
UNSUPERVISED_STEPS = 1000
MAX_UNSUPERVISED_EPOCHS = 100
UNSUPERVISED_INIT_STD = 0.02  # all-zero rows would have no gradient
PREDICTED_TERMS = 5  # how many of a number's terms the row's values must predict
MIN_DIVIDED_WIDTH = 4  # a narrower vector is all given to what was learned
MAX_ROTATED_ROWS = 20_000  # that the principal axes come from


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
    towers = model.towers.requires_grad_(False).eval()
    _arrange_dimensions(towers, schema, table, config.seed)
    return towers, loss_history(trainer, table.size / batch_count)


def has_no_context(table: EncodedTable) -> bool:
    """Whether each row has just one value, and no number, so that nothing occurs together."""
    return (
        not table.numbers.numel() + table.vectors.numel()
        and sum(len(cells.bags.indices) for cells in table.cells) == table.size
    )


def _arrange_dimensions(towers: ColumnTowers, schema: Schema, table: EncodedTable, seed: int) -> None:
    """Turn each column's vectors to their principal axes, which suit trees, and put the weakest to better use.

    The last dimension becomes the value's rarity. In a wordy column, half of them become its spelling.
    """
    rows = torch.arange(0, table.size, table.size // MAX_ROTATED_ROWS + 1, device=table.numbers.device)
    vectors = table.take(rows).apply(towers, serving=1).numpy()
    for tower, (width, names) in zip(towers.groups, schema.groups.items(), strict=True):
        fields = [schema.categories[name] for name in names]
        for position, (name, field) in enumerate(zip(names, fields, strict=True)):
            if field.pretrained or width < MIN_DIVIDED_WIDTH:
                continue
            own, subwords, unseen = cast(CategoryTower, tower).rows_of_column(fields, position)
            spelling = _spelling_vectors(field, width // 2, seed).to(own)
            kept, learned = width - spelling.shape[1] - 1, vectors[:, schema.slices[name]]
            axes = pad(torch.from_numpy(Projection.fit(learned, kept).axes), (0, width - kept)).to(own)
            for weights in (own, subwords, unseen):
                weights.copy_(weights @ axes)
            spread = max(float(learned.var(0).mean()) ** 0.5, UNSUPERVISED_INIT_STD)
            subwords[:, kept:-1] = spread * spelling
            unseen[-1, -1] = spread


def _spelling_vectors(field: CategoryField, rank: int, seed: int) -> Tensor:
    """Latent semantic analysis of the values' n-grams: a row for each n-gram, with which a value has unit variance."""
    if field.subwords is None:
        return torch.zeros(0, 0)
    count = len(field.subwords.encoder)
    bags = field.look_up(field.encoder.categories, 0, training=False).subwords
    idf = 1 + (len(bags) / (1 + bags.indices.bincount(minlength=count))).log()
    weighted = replace(bags, weights=bags.weights * idf[bags.indices])
    rows = normalize(randomized_svd(weighted, weighted.transpose(count), rank, seed)[1].flip(1), dim=0) * idf[:, None]
    return rows / bag_sums(rows, bags).var(0).mean().sqrt().clamp(min=1e-6)


class _MaskedValueModel(nn.Module):
    """A row's visible values predict its numbers, and pick each column's masked values out of the whole batch's."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.towers = ColumnTowers(schema, members=1)
        self.queries = nn.Linear(self.towers.width, self.towers.width)
        terms = len(schema.numbers) * PREDICTED_TERMS + sum(field.components for field in schema.arrays.values())
        self.numbers = nn.Parameter(torch.zeros(self.towers.width, terms))

    def forward(self, batch: tuple[EncodedTable, list[CategoryCells]]) -> Tensor:
        visible, masked = batch
        context = self.towers(visible)[0]
        errors = context @ self.numbers - torch.cat(
            [expand_numbers(visible.numbers)[..., :PREDICTED_TERMS].flatten(1), visible.vectors], 1
        )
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
