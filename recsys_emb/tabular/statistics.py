"""The predictors' second stage, which corrects their outputs by the mean target of the rows that share a cross.

These are target statistics, as in CatBoost (Prokhorenkova et al., 2018). A row's own come from other folds, so the
small network that weighs them can train for long, where tables of weights overfit within a few epochs.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from recsys_emb.core.devices import load_network, seeded
from recsys_emb.core.encoder import UNKNOWN, CategoryEncoder
from recsys_emb.core.trainer import Trainer
from recsys_emb.io.model_file import State
from recsys_emb.supervision import Supervision
from recsys_emb.tabular.network import EnsembleLinear
from recsys_emb.tabular.schema import INFERENCE_BATCH_SIZE
from recsys_emb.tabular.targets import Target
from recsys_emb.validation.folds import Folds, combine_hashes

MEMBERS, HIDDEN_WIDTH = 5, 32
FOLDS = 10  # of the statistics
MIN_ROWS = 100  # with fewer, nothing is corrected
MAX_EXAMPLES = 60_000  # rows x outputs, that a correction is trained on
MAX_EPOCHS, PATIENCE, LEARNING_RATE = 30, 3, 8e-3
STANDARD_ERRORS = 2.0  # by which the perceptrons must lower the held-out loss; their best epoch often gains 1 by luck


class Examples(NamedTuple):
    """Rows as the second stage learns from them."""

    outputs: Tensor  # the first stage's, out of fold; NaN for a row that no member held out
    crosses: Tensor
    labels: Tensor
    weights: Tensor


class Correction(nn.Module):
    """Draws the outputs toward the `prior`, and adds an ensemble of perceptrons that serve each output in turn."""

    centre: Tensor  # of the features
    prior: Tensor
    shrinkage: Tensor

    def __init__(self, cross_count: int, prior: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(1 + 2 * cross_count))
        self.register_buffer("prior", prior)
        self.register_buffer("shrinkage", torch.zeros(1))
        self.first = EnsembleLinear(MEMBERS, len(self.centre), HIDDEN_WIDTH, gain=1.0)
        self.last = EnsembleLinear(MEMBERS, HIDDEN_WIDTH, 1, gain=0.0)

    def forward(self, outputs: Tensor, features: Tensor) -> Tensor:
        """The corrected outputs, of shape (members, rows, outputs)."""
        hidden = silu(self.first((features - self.centre).flatten(0, 1)))
        return outputs.lerp(self.prior, self.shrinkage) + self.last(hidden).view(MEMBERS, *outputs.shape)


@dataclass(frozen=True)
class TargetStatistics:
    """Where rows repeat, what is true of a known customer misleads for a new one. So each has its own correction."""

    sums: Tensor  # by cross, and then by entity: the weight of its rows, and the sum of their standardised targets
    key: list[str]  # the columns that show an entity, if any do
    entities: CategoryEncoder
    for_new: Correction  # or for all rows, if there is no key
    for_known: Correction | None

    @classmethod
    def fit(
        cls,
        rows: Examples,
        hashes: pd.DataFrame,
        cross_count: int,
        target: Target,
        supervision: Supervision,
        epochs: int | None,
        seed: int,
    ) -> Self:
        key = list(hashes.columns[supervision.repeats.key]) if supervision.repeats else []
        entities, numbers, groups = CategoryEncoder.from_categories([]), np.arange(len(hashes)), supervision.groups
        if key:
            own = entities.fit_transform(combine_hashes(hashes[key].to_numpy()))
            rows = rows._replace(crosses=torch.cat([rows.crosses, cross_count + torch.from_numpy(own)[:, None]], 1))
        terms = _terms(rows, target)
        sums = _sum_by_cross(rows.crosses, terms, cross_count + len(entities))

        def fit_correction(is_wanted: np.ndarray, groups: np.ndarray, shrinks: bool = False) -> Correction:
            folds = Folds.of_groups(supervision.strata, groups, FOLDS, seed + 1)
            if supervision.splits is not None:
                folds = folds.with_splits(supervision.splits, groups, seed)
            chosen = folds.judged_rows[is_wanted[folds.judged_rows]]
            chosen = np.random.default_rng(seed).permutation(chosen)[: MAX_EXAMPLES // target.outputs]
            with seeded([seed], torch.device("cpu")):
                network = Correction(rows.crosses.shape[1], target.initial_bias(rows.labels, rows.weights))
            if len(chosen) >= MIN_ROWS and rows.crosses.shape[1]:
                sample = Examples(*(part[chosen] for part in rows))
                features = _features(sample.outputs, _out_of_fold_sums(rows.crosses, terms, sums, folds, chosen))
                sample_groups = pd.factorize(groups[chosen])[0]
                if shrinks:
                    network.shrinkage.fill_(_best_shrinkage(sample, sample_groups, network.prior, target))
                _train(network, sample, features, sample_groups, target, epochs, seed)
            return network.requires_grad_(False).double()

        is_usable = (supervision.weights > 0) & ~rows.outputs[:, 0].isnan().numpy()
        if not key:  # a copy of a row is as likely among new rows as it is here, so only the user's groups bind
            return cls(sums, key, entities, fit_correction(is_usable, numbers if supervision.repeats else groups), None)
        entity_sizes = np.bincount(own)[own]
        was_whole = np.bincount(groups)[groups] == entity_sizes
        for_new = fit_correction(is_usable & was_whole, pd.factorize(own)[0], shrinks=True)
        return cls(sums, key, entities, for_new, fit_correction(is_usable & (entity_sizes > 1), numbers))

    def correct(self, outputs: Tensor, crosses: Tensor, hashes: pd.DataFrame) -> Tensor:
        """`hashes` has those of the `key`."""
        if self.for_known is None:
            return self._apply(self.for_new, outputs, crosses)
        own = torch.from_numpy(self.entities.transform(combine_hashes(hashes.to_numpy())))[:, None]
        crosses = torch.cat([crosses, len(self.sums) - len(self.entities) + own], 1)
        new, known = (self._apply(network, outputs, crosses) for network in (self.for_new, self.for_known))
        return torch.where(own == UNKNOWN, new, known)

    def state(self) -> State:
        return {
            "sums": self.sums,
            "key": self.key,
            "entities": self.entities.categories.astype("int64"),
            "for_new": self.for_new.state_dict(),
            "for_known": None if self.for_known is None else self.for_known.state_dict(),
        }

    @classmethod
    def from_state(cls, state: State, crosses_of_a_row: int, outputs: int) -> Self:
        def load(weights: State) -> Correction:
            count = crosses_of_a_row + bool(state["key"])
            return load_network(lambda: Correction(count, torch.zeros(outputs)).double(), weights).requires_grad_(False)

        entities = CategoryEncoder.from_categories(state["entities"])
        for_known = load(state["for_known"]) if state["key"] else None
        return cls(torch.from_numpy(state["sums"]), state["key"], entities, load(state["for_new"]), for_known)

    def _apply(self, network: Correction, outputs: Tensor, crosses: Tensor) -> Tensor:
        batches = zip(outputs.split(INFERENCE_BATCH_SIZE), crosses.split(INFERENCE_BATCH_SIZE), strict=True)
        return torch.cat([network(own, _features(own, self.sums[rows].double())).mean(0) for own, rows in batches])


def _best_shrinkage(rows: Examples, groups: np.ndarray, prior: Tensor, target: Target) -> float:
    """The most that is within a standard error of the best, since the gates have seen these rows."""
    shares = torch.linspace(0, 1, 21)
    losses = target.losses(rows.outputs.lerp(prior, shares[:, None, None]), rows.labels) * rows.weights
    excess = (losses - losses[losses.sum(1).argmin()]).numpy()
    return max(float(share) for share, each in zip(shares, excess, strict=True) if not _exceeds(each, groups, 1.0))


def _exceeds(terms: np.ndarray, groups: np.ndarray, standard_errors: float) -> bool:
    """Whether a sum with a term for each row is so far above zero."""
    sums = np.bincount(groups, terms)
    return bool(sums.sum() > standard_errors * sums.std() * len(sums) ** 0.5)


def _train(
    network: Correction,
    rows: Examples,
    features: Tensor,
    groups: np.ndarray,
    target: Target,
    epochs: int | None,
    seed: int,
) -> None:
    """Train the perceptrons, each without one fold. Unless they clearly help there, they are left to add nothing."""
    members = torch.from_numpy(Folds.of_groups(np.zeros(len(groups)), groups, MEMBERS, seed).member_of_row)
    network.centre.copy_(features.mean((0, 1)))

    @torch.no_grad()
    def held_out_losses(network: Correction) -> Tensor:
        outputs = network(rows.outputs, features)[members, torch.arange(len(members))]
        return target.losses(outputs, rows.labels) * rows.weights

    def loss(network: Correction, batch: Tensor) -> Tensor:
        losses = target.losses(network(rows.outputs[batch], features[batch]), rows.labels[batch])
        return (losses * rows.weights[batch] * (members[batch] != torch.arange(MEMBERS)[:, None])).sum()

    before, size = held_out_losses(network), min(256, len(members) // 16)
    Trainer(
        network,
        loss,
        learning_rate=LEARNING_RATE,
        average=True,
        seed=seed,
        device="cpu",
        progress=False,
        distributed=False,
    ).fit(
        lambda: torch.randperm(len(members)).split(size),
        epochs=min(epochs or MAX_EPOCHS, MAX_EPOCHS),
        validate=lambda network: -round(float(held_out_losses(network).mean()), 4),
        patience=PATIENCE,
    )
    if not _exceeds((before - held_out_losses(network)).numpy(), groups, STANDARD_ERRORS):
        for weight in network.last.parameters():
            weight.detach().zero_()


def _terms(rows: Examples, target: Target) -> Tensor:
    """What each row adds to the `sums` of its crosses."""
    targets = (rows.labels[:, None] if target.outputs == 1 else one_hot(rows.labels, target.outputs)).float()
    weights = rows.weights[:, None]
    targets = targets - (targets * weights).sum(0) / weights.sum()
    spread = ((targets.square() * weights).sum() / weights.sum()).sqrt().clamp(min=1e-6)
    return torch.cat([weights, weights * targets / spread], 1)


def _sum_by_cross(crosses: Tensor, terms: Tensor, count: int) -> Tensor:
    entries = crosses.flatten()
    sums = [entries.bincount(term.double().repeat_interleave(crosses.shape[1]), count) for term in terms.T]
    return torch.stack(sums, 1).float()


def _out_of_fold_sums(crosses: Tensor, terms: Tensor, sums: Tensor, folds: Folds, chosen: np.ndarray) -> Tensor:
    """For the crosses of each chosen row, the sums over the training rows of the member that holds it out."""
    found = sums[crosses[chosen]]
    for member in np.unique(folds.member_of_row[chosen]):
        others, own = ~folds.train[member], folds.member_of_row[chosen] == member
        found[own] -= _sum_by_cross(crosses[others], terms[others], len(sums))[crosses[chosen[own]]]
    return found


def _features(outputs: Tensor, sums: Tensor) -> Tensor:
    """By row and output: the output itself, each cross's shrunken mean target, and each cross's rarity."""
    counts = 1 + sums[..., :1].clamp(min=0)
    rarities = (2 / counts.sqrt()).expand(-1, -1, outputs.shape[1])
    own = outputs if outputs.shape[1] == 1 else outputs.log_softmax(1) / 3
    return torch.cat([own[:, None], sums[..., 1:] / counts, rarities], 1).mT.contiguous()
