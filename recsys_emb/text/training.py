"""Training a text classifier: cross-validation chooses the epochs and a calibration, and then all texts train it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from recsys_emb.core.devices import move, seeded
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, loss_history
from recsys_emb.text.fields import EncodedTexts, apply_in_batches, make_batch, shuffle_by_length, take_texts
from recsys_emb.text.network import TextNetwork
from recsys_emb.validation.splits import stratified_folds

MAX_EPOCHS = 40
MIN_FOLD_SIZE = 10  # with smaller folds, no text is held out
MAX_VALIDATION_ENTRIES = 10_000_000  # n-grams or tokens, over all folds: long texts get fewer folds
FINE_TUNE_FACTOR = 0.5
CALIBRATION_PENALTY = 2.0  # the pull of the log of the scale, and of each shift, toward zero

Batch: TypeAlias = tuple[int, EncodedTexts, Tensor]  # the index of the network that it is for, texts, and labels


@dataclass(frozen=True)
class Hyperparameters:
    learning_rate: float  # at a width of 32
    dense_learning_rate: float
    damping: float  # at a width of 1
    rate_power: float  # the rates grow with the bits of a label to this power, since many classes take longer to learn
    batch_size: int
    held_out_texts: int  # up to five folds are held out in turn, to have this many


HYPERPARAMETERS = {
    "bag": Hyperparameters(0.012, 3e-3, 1.0, 1, 128, 2000),
    "mean": Hyperparameters(0.04, 3e-3, 0.01, 1, 32, 700),
    "lstm": Hyperparameters(0.06, 3e-3, 0.01, 1, 32, 500),
    "gru": Hyperparameters(0.06, 3e-3, 0.01, 1, 32, 500),
    "transformer": Hyperparameters(0.01, 1e-3, 0.01, 0.5, 32, 500),
}


class Calibration(NamedTuple):
    """Logits are best read as `scale * logits + shifts`, which has this mean log loss."""

    scale: float
    shifts: Tensor
    loss: float


@dataclass(frozen=True)
class TextTrainer:
    """Trains a network on labelled texts, by way of the core `Trainer`."""

    build: Callable[[Tensor], TextNetwork]  # gives a new network, which is to learn from these of the texts
    texts: EncodedTexts
    labels: Tensor
    hyperparameters: Hyperparameters
    seed: int
    device: torch.device
    progress: bool | None

    def fit(self, epochs: int | None) -> tuple[TextNetwork, int, History]:
        """The network, its number of epochs, and the curve that chose it. If `epochs` is given, no text is held out."""
        calibration, history = None, None
        if epochs is None and (folds := self._validation_folds()):
            epochs, calibration, history = self._cross_validate(folds)
        subsets = [torch.arange(len(self.labels))]
        trainer, batches = self._make_trainer(subsets)
        (network,) = trainer.fit(batches, epochs=epochs or MAX_EPOCHS).model.children()
        assert isinstance(network, TextNetwork)
        if calibration is not None:
            network.head.weight.detach().mul_(calibration.scale)
            network.head.bias.detach().mul_(calibration.scale).add_(calibration.shifts.to(self.device))
        return network.requires_grad_(False), len(trainer.history), history or self._history(trainer, subsets)

    @property
    def _batch_size(self) -> int:
        return min(self.hyperparameters.batch_size, len(self.labels) // 50 + 2)

    def _validation_folds(self) -> list[Tensor]:
        """A mask of the texts that each fold holds out. There are no folds if the texts are too few to spare."""
        count, wanted = len(self.labels), self.hyperparameters.held_out_texts
        folds = torch.from_numpy(stratified_folds(self.labels.numpy(), max(5, count // (2 * wanted)), self.seed))
        entries = sum(int(field.lengths.sum()) for field in self.texts.values())
        affordable = max(1, MAX_VALIDATION_ENTRIES // (1 + entries))
        masks = [folds == fold for fold in range(min(5, affordable, math.ceil(5 * wanted / count)))]
        return masks if int(masks[-1].sum()) >= MIN_FOLD_SIZE else []

    def _cross_validate(self, folds: Sequence[Tensor]) -> tuple[int, Calibration, History]:
        """Train one network for each fold, side by side, so that all stop at the epoch that is best for all."""
        subsets = [(~mask).nonzero()[:, 0] for mask in folds]
        held_out = [mask.nonzero()[:, 0] for mask in folds]
        trainer, batches = self._make_trainer(subsets)
        log_shares = (self.labels.bincount() / len(self.labels)).log()

        def calibrate(networks: nn.Module) -> Calibration:
            pairs = zip(networks.children(), held_out, strict=True)
            logits = [apply_in_batches(network, take_texts(self.texts, rows), self.device) for network, rows in pairs]
            return _fit_calibration(torch.cat(logits), self.labels[torch.cat(held_out)], log_shares)

        def validate(networks: nn.Module) -> float:
            return -round(calibrate(networks).loss, 3)  # rounded, to stop once the gains are too small to matter

        trainer.fit(batches, epochs=MAX_EPOCHS, validate=validate, patience=2)
        losses = [-record["score"] for record in trainer.history]
        return 1 + int(np.argmin(losses)), calibrate(trainer.model), self._history(trainer, subsets, losses)

    def _make_trainer(self, subsets: Sequence[Tensor]) -> tuple[Trainer, Callable[[], Iterator[Batch]]]:
        """A Trainer of one new network for each subset of the texts, and the batches of one epoch."""
        with seeded([self.seed], torch.device("cpu")):
            networks = nn.ModuleList(map(self.build, subsets))
        first = cast(TextNetwork, networks[0])
        dim = first.ngram_dim or first.dim
        rate_factor = min(6, math.log2(first.head.out_features)) ** self.hyperparameters.rate_power
        trainer = Trainer(
            networks,
            _loss,
            learning_rate=self.hyperparameters.learning_rate * (32 / dim) ** 0.5 * rate_factor,
            damping=self.hyperparameters.damping / dim,
            dense_learning_rate=self.hyperparameters.dense_learning_rate * rate_factor,
            fine_tune_factor=FINE_TUNE_FACTOR,
            average=True,
            seed=self.seed,
            device=self.device,
            progress=self.progress,
            distributed=False,
        )
        texts, labels = move((self.texts, self.labels), self.device)

        def batches() -> Iterator[Batch]:
            for index, subset in enumerate(subsets):
                for rows in move(shuffle_by_length(self.texts, subset, self._batch_size), self.device):
                    yield index, make_batch(texts, rows), labels[rows]

        return trainer, batches

    def _history(self, trainer: Trainer, subsets: Sequence[Tensor], held_out_losses: Sequence[float] = ()) -> History:
        batch_count = sum(math.ceil(len(subset) / self._batch_size) for subset in subsets)
        return loss_history(trainer, sum(map(len, subsets)) / batch_count, held_out_losses)


def _loss(networks: nn.ModuleList, batch: Batch) -> Tensor:
    index, texts, labels = batch
    return cross_entropy(networks[index](texts), labels, reduction="sum")


def _fit_calibration(logits: Tensor, labels: Tensor, log_shares: Tensor) -> Calibration:
    """Temperature scaling, with a shift for each class.

    Only a logit's distance from its class's `log_shares` is scaled, so that weak evidence favours no class.
    """
    evidence = (logits - log_shares).double()
    terms = torch.zeros(1 + len(log_shares), dtype=torch.float64, requires_grad=True)  # the log scale, then the shifts
    optimizer = torch.optim.LBFGS([terms], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = cross_entropy(terms[0].exp() * evidence + log_shares + terms[1:], labels, reduction="sum")
        mean = (total + CALIBRATION_PENALTY * terms.square().sum()) / len(labels)
        mean.backward()
        return mean.detach()

    with torch.enable_grad():
        optimizer.step(loss)
        final_loss = float(loss())
    scale = float(terms.detach()[0].exp())
    return Calibration(scale, (terms.detach()[1:] + (1 - scale) * log_shares).float(), final_loss)
