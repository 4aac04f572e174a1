"""Training a classifier's network: held-out texts say for how long, and then it is trained on them all."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from recsys_emb.core.devices import move, seeded
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, loss_history
from recsys_emb.text.fields import Texts, batch, in_batches, shuffled, take
from recsys_emb.text.network import Network
from recsys_emb.validation.splits import stratified_folds

PRIOR = 2.0  # the pull of the log of the scale, and of each shift, toward zero
FEWEST_HELD = 10
MOST_EPOCHS = 40
TRIAL_ENTRIES = 10_000_000  # n-grams or tokens, over all folds: long texts get fewer folds
FINE_TUNE_FACTOR = 0.5


class Calibration(NamedTuple):
    """Logits are best read as `scale * logits + shifts`, which has this mean log loss."""

    scale: float
    shifts: Tensor
    loss: float


def calibrate(logits: Tensor, labels: Tensor, log_shares: Tensor) -> Calibration:
    """Only a logit's distance from its class's `log_shares` is scaled, so that weak evidence favours no class."""
    evidence, terms = (logits - log_shares).double(), torch.zeros(1 + len(log_shares), dtype=torch.float64)
    optimiser = torch.optim.LBFGS([terms.requires_grad_()], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = cross_entropy(terms[0].exp() * evidence + log_shares + terms[1:], labels, reduction="sum")
        mean = (total + PRIOR * terms.square().sum()) / len(labels)
        mean.backward()
        return mean.detach()

    with torch.enable_grad():
        optimiser.step(loss)
        reached = float(loss())
    scale = float(terms.detach()[0].exp())
    return Calibration(scale, (terms.detach()[1:] + (1 - scale) * log_shares).float(), reached)


@dataclass(frozen=True)
class Recipe:
    learning_rate: float  # at a width of 32
    dense_learning_rate: float
    damping: float  # at a width of 1
    haste: float  # the rates grow with the bits of a label to this power, since many classes take longer to learn
    batch_size: int
    held_texts: int  # up to five folds are held out in turn, to have this many


RECIPES = {
    "bag": Recipe(0.012, 3e-3, 1.0, 1, 128, 2000),
    "mean": Recipe(0.04, 3e-3, 0.01, 1, 32, 700),
    "lstm": Recipe(0.06, 3e-3, 0.01, 1, 32, 500),
    "gru": Recipe(0.06, 3e-3, 0.01, 1, 32, 500),
    "transformer": Recipe(0.01, 1e-3, 0.01, 0.5, 32, 500),
}


@dataclass(frozen=True)
class Fitting:
    """`build(texts, labels)` gives a new network for those texts."""

    build: Callable[[Texts, Tensor], Network]
    texts: Texts
    labels: Tensor
    recipe: Recipe
    seed: int
    device: torch.device
    progress: bool | None

    def run(self, epochs: int | None) -> tuple[Network, int, History]:
        """The network, its number of epochs, and the curve that chose it. If it is given, no text is held out."""
        calibration, history = None, None
        if epochs is None and (held := self._held_out()):
            epochs, calibration, history = self._trial(held)
        trainer, batches = self._trainer(subsets := [torch.arange(len(self.labels))])
        (network,) = trainer.fit(batches, epochs=epochs or MOST_EPOCHS).model.children()
        assert isinstance(network, Network)
        if calibration is not None:
            network.head.weight.detach().mul_(calibration.scale)
            network.head.bias.detach().mul_(calibration.scale).add_(calibration.shifts.to(self.device))
        return network.requires_grad_(False), len(trainer.history), history or self._history(trainer, subsets)

    def _held_out(self) -> list[Tensor]:
        """Masks of the texts; none if there are too few to spare."""
        count, wanted = len(self.labels), self.recipe.held_texts
        folds = torch.from_numpy(stratified_folds(self.labels.numpy(), max(5, count // (2 * wanted)), self.seed))
        affordable = max(1, TRIAL_ENTRIES // (1 + sum(int(field.lengths.sum()) for field in self.texts.values())))
        held = [folds == fold for fold in range(min(5, affordable, math.ceil(5 * wanted / count)))]
        return held if int(held[-1].sum()) >= FEWEST_HELD else []

    def _trial(self, held: Sequence[Tensor]) -> tuple[int, Calibration, History]:
        """One network for each fold, trained side by side so that all stop at the epoch that is best for all."""
        trainer, batches = self._trainer(subsets := [(~mask).nonzero()[:, 0] for mask in held])
        tests = [mask.nonzero()[:, 0] for mask in held]
        log_shares = (self.labels.bincount() / len(self.labels)).log()

        def calibrated(networks: nn.Module) -> Calibration:
            pairs = zip(networks.children(), tests, strict=True)
            logits = [in_batches(network, take(self.texts, rows), self.device) for network, rows in pairs]
            return calibrate(torch.cat(logits), self.labels[torch.cat(tests)], log_shares)

        # Rounded, so that training stops once the gains are too small to matter.
        trainer.fit(batches, epochs=MOST_EPOCHS, validate=lambda each: -round(calibrated(each).loss, 3), patience=2)
        losses = [-epoch["score"] for epoch in trainer.history]
        return 1 + int(np.argmin(losses)), calibrated(trainer.model), self._history(trainer, subsets, losses)

    def _history(self, trainer: Trainer, subsets: Sequence[Tensor], held_out: Sequence[float] = ()) -> History:
        batches = sum(math.ceil(len(subset) / self._batch_size) for subset in subsets)
        return loss_history(trainer, sum(map(len, subsets)) / batches, held_out)

    @property
    def _batch_size(self) -> int:
        return min(self.recipe.batch_size, len(self.labels) // 50 + 2)

    def _trainer(self, subsets: Sequence[Tensor]) -> tuple[Trainer, Callable[[], Iterator]]:
        with seeded([self.seed], torch.device("cpu")):
            networks = nn.ModuleList(self.build(take(self.texts, rows), self.labels[rows]) for rows in subsets)
        first = cast(Network, networks[0])
        dim = first.ngram_dim or first.dim
        haste = min(6, math.log2(first.head.out_features)) ** self.recipe.haste
        trainer = Trainer(
            networks,
            lambda networks, given: cross_entropy(networks[given[0]](given[1]), given[2], reduction="sum"),
            learning_rate=self.recipe.learning_rate * (32 / dim) ** 0.5 * haste,
            damping=self.recipe.damping / dim,
            dense_learning_rate=self.recipe.dense_learning_rate * haste,
            fine_tune_factor=FINE_TUNE_FACTOR,
            average=True,
            seed=self.seed,
            device=self.device,
            progress=self.progress,
            distributed=False,
        )
        texts, labels = move((self.texts, self.labels), self.device)
        return trainer, lambda: self._batches(texts, labels, subsets)

    def _batches(self, texts: Texts, labels: Tensor, subsets: Sequence[Tensor]) -> Iterator[tuple[int, Texts, Tensor]]:
        for network, subset in enumerate(subsets):
            for rows in move(shuffled(self.texts, subset, self._batch_size), self.device):
                yield network, batch(texts, rows), labels[rows]
