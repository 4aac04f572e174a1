"""Training a text classifier: cross-validation gives its epochs, its calibration and the training texts' vectors."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from recsys_emb.core.devices import move, seeded
from recsys_emb.core.trainer import Trainer
from recsys_emb.estimators import History, loss_history
from recsys_emb.supervision import Supervision
from recsys_emb.text.fields import EncodedTexts, apply_in_batches, make_batch, shuffle_by_length, take_texts
from recsys_emb.text.network import TextNetwork
from recsys_emb.validation.folds import Folds

MAX_EPOCHS = 40
MIN_JUDGED_TEXTS = 50  # fewer choose neither the epochs nor a calibration
MAX_JUDGED_TEXTS = 20_000  # after each epoch
MAX_ALIGNED_TEXTS, ALIGNMENT_PENALTY = 4000, 0.01
MAX_VALIDATION_ENTRIES = 10_000_000  # n-grams or tokens, over all folds: long texts get fewer folds
FINE_TUNE_FACTOR = 0.5
CALIBRATION_PENALTY = 2.0  # the pull of the log of the scale, and of each shift, toward zero

Batch: TypeAlias = tuple[int, EncodedTexts, Tensor, Tensor]  # which network it is for, texts, labels and weights


@dataclass(frozen=True)
class Hyperparameters:
    learning_rate: float  # at a width of 32
    dense_learning_rate: float
    damping: float  # at a width of 1
    rate_power: float  # the rates grow with the bits of a label to this power, since many classes take longer to learn
    batch_size: int
    few_texts: int  # up to so many get five folds; more get fewer, down to two, so that the trial takes no longer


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


class LabelledTexts(NamedTuple):
    texts: EncodedTexts
    labels: Tensor
    weights: Tensor

    def take(self, rows: Tensor) -> "LabelledTexts":
        return LabelledTexts(take_texts(self.texts, rows), self.labels[rows], self.weights[rows])


class TrainedText(NamedTuple):
    network: TextNetwork
    epochs: int
    history: History
    members: np.ndarray  # by text: the fold that held it out
    out_of_fold: Tensor  # by text: its vector as that fold's network gave it, in the space of `network`


@dataclass(frozen=True)
class TextTrainer:
    """Trains a network on labelled texts, by way of the core `Trainer`."""

    build: Callable[[Tensor], TextNetwork]  # gives a new network, which is to learn from these of the texts
    data: LabelledTexts
    hyperparameters: Hyperparameters
    seed: int
    device: torch.device
    progress: bool | None

    def fit(self, supervision: Supervision, validation: LabelledTexts | None, epochs: int | None) -> TrainedText:
        """Train a network for each fold, side by side so that all stop at one epoch, and then one on all the texts."""
        folds = supervision.folds(self._fold_count(), self.seed)
        subsets = [self._counted(mask) for mask in folds.train]
        trial, batches = self._make_trainer(subsets)
        judged = self._judged_texts(folds, validation)
        is_judged = validation is not None or sum(len(each.labels) for each in judged.values()) >= MIN_JUDGED_TEXTS

        def validate(networks: nn.ModuleList) -> float:
            return -round(self._calibrate(networks, judged).loss, 3)  # rounded, to stop once the gains are tiny

        stops_early = is_judged and (epochs is None or validation is not None)
        trial.fit(batches, epochs=epochs or MAX_EPOCHS, validate=validate if stops_early else None, patience=2)
        losses = [-record["score"] for record in trial.history if stops_early]
        everything = [self._counted(np.ones(len(self.data.labels), bool))]
        trainer, batches = self._make_trainer(everything)
        trainer.fit(batches, epochs=1 + int(np.argmin(losses)) if stops_early else len(trial.history))
        network = cast(TextNetwork, next(trainer.model.children())).requires_grad_(False)
        networks = cast(nn.ModuleList, trial.model)
        if is_judged:
            calibration = self._calibrate(networks, judged)
            network.head.weight.mul_(calibration.scale)
            network.head.bias.mul_(calibration.scale).add_(calibration.shifts.to(self.device))
        history = self._history(trial, subsets, losses) if stops_early else self._history(trainer, everything)
        out_of_fold = self._out_of_fold_vectors(networks, folds, network)
        return TrainedText(network, len(trainer.history), history, folds.member_of_row, out_of_fold)

    @property
    def _batch_size(self) -> int:
        return min(self.hyperparameters.batch_size, len(self.data.labels) // 50 + 2)

    def _counted(self, mask: np.ndarray) -> Tensor:
        """The texts of the mask, less those with no weight unless none has any."""
        counted = mask & (self.data.weights.numpy() > 0)
        return torch.from_numpy(np.flatnonzero(counted if counted.any() else mask))

    def _fold_count(self) -> int:
        """To train on all folds but one, for each in turn, costs as many passes as there are other folds."""
        count = len(self.data.labels)
        entries = sum(int(field.lengths.sum()) for field in self.data.texts.values())
        passes = min(MAX_VALIDATION_ENTRIES // (1 + entries), math.ceil(4 * self.hyperparameters.few_texts / count))
        return 2 if count < MIN_JUDGED_TEXTS else 1 + min(4, max(1, passes))

    def _judged_texts(self, folds: Folds, validation: LabelledTexts | None) -> dict[int, LabelledTexts]:
        """For each network that is judged, the texts that it is judged on."""
        if validation is not None:
            return dict.fromkeys(range(folds.serving), validation)
        rows = folds.judged_rows[self.data.weights.numpy()[folds.judged_rows] > 0]
        rows = np.random.default_rng(self.seed).permutation(rows)[:MAX_JUDGED_TEXTS]
        members = folds.member_of_row[rows]
        return {int(each): self.data.take(torch.from_numpy(rows[members == each])) for each in np.unique(members)}

    def _calibrate(self, networks: nn.ModuleList, judged: Mapping[int, LabelledTexts]) -> Calibration:
        logits = torch.cat([apply_in_batches(networks[at], each.texts, self.device) for at, each in judged.items()])
        labels = torch.cat([each.labels for each in judged.values()])
        weights = torch.cat([each.weights for each in judged.values()])
        shares = self.data.labels.bincount(self.data.weights).clamp(min=1e-3) / self.data.weights.sum()
        return _fit_calibration(logits, labels, weights, shares.log().float())

    def _out_of_fold_vectors(self, networks: nn.ModuleList, folds: Folds, final: TextNetwork) -> Tensor:
        """Each fold's space is mapped to the final network's, by texts that both have learned from."""

        def vectors(network: nn.Module, rows: np.ndarray) -> Tensor:
            texts = take_texts(self.data.texts, torch.from_numpy(rows))
            return apply_in_batches(cast(TextNetwork, network).vectors, texts, self.device).double()

        result = torch.zeros(len(self.data.labels), final.head.in_features)
        for member in np.unique(folds.member_of_row).tolist():
            known = np.random.default_rng(self.seed).permutation(np.flatnonzero(folds.train[member]))[
                :MAX_ALIGNED_TEXTS
            ]
            mapping = _linear_map(vectors(networks[member], known), vectors(final, known))
            held_out = np.flatnonzero(folds.member_of_row == member)
            result[held_out] = (vectors(networks[member], held_out) @ mapping).float()
        return result

    def _make_trainer(self, subsets: Sequence[Tensor]) -> tuple[Trainer, Callable[[], Iterator[Batch]]]:
        """A Trainer of one new network for each subset of the texts, and the batches of one epoch."""
        networks = nn.ModuleList()
        for subset in subsets:
            with seeded([self.seed], torch.device("cpu")):
                networks.append(self.build(subset))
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
        texts, labels, weights = move(self.data, self.device)

        def batches() -> Iterator[Batch]:
            for index, subset in enumerate(subsets):
                for rows in move(shuffle_by_length(self.data.texts, subset, self._batch_size), self.device):
                    yield index, make_batch(texts, rows), labels[rows], weights[rows]

        return trainer, batches

    def _history(self, trainer: Trainer, subsets: Sequence[Tensor], held_out_losses: Sequence[float] = ()) -> History:
        batch_count = sum(math.ceil(len(subset) / self._batch_size) for subset in subsets)
        return loss_history(trainer, sum(map(len, subsets)) / batch_count, held_out_losses)


def _loss(networks: nn.ModuleList, batch: Batch) -> Tensor:
    index, texts, labels, weights = batch
    return cross_entropy(networks[index](texts), labels, reduction="none") @ weights


def _linear_map(sources: Tensor, targets: Tensor) -> Tensor:
    """Ridge regression toward the identity, since the networks began with the same weights."""
    gram, identity = sources.T @ sources, torch.eye(sources.shape[1], dtype=sources.dtype)
    penalty = ALIGNMENT_PENALTY * gram.diagonal().mean() + 1e-12
    return identity + torch.linalg.solve(gram + penalty * identity, sources.T @ (targets - sources))


def _fit_calibration(logits: Tensor, labels: Tensor, weights: Tensor, log_shares: Tensor) -> Calibration:
    """Temperature scaling, with a shift for each class.

    Only a logit's distance from its class's `log_shares` is scaled, so that weak evidence favours no class.
    """
    evidence = (logits - log_shares).double()
    terms = torch.zeros(1 + len(log_shares), dtype=torch.float64, requires_grad=True)  # the log scale, then the shifts
    optimizer = torch.optim.LBFGS([terms], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        losses = cross_entropy(terms[0].exp() * evidence + log_shares + terms[1:], labels, reduction="none")
        mean = (losses @ weights.double() + CALIBRATION_PENALTY * terms.square().sum()) / weights.sum()
        mean.backward()
        return mean.detach()

    with torch.enable_grad():
        optimizer.step(loss)
        final_loss = float(loss())
    scale = float(terms.detach()[0].exp())
    return Calibration(scale, (terms.detach()[1:] + (1 - scale) * log_shares).float(), final_loss)
