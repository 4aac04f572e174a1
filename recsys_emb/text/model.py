"""A text classifier's checked parameters and its fitted model: how that is made from texts, and its saved state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.devices import build_for_training, load_network, resolve_device
from recsys_emb.core.initializers import suggest_dim
from recsys_emb.core.pretrained import Coverage, PretrainedTable
from recsys_emb.errors import SettingError
from recsys_emb.estimators import History, is_auto, whole_number_or_auto
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import Tokenizer, check_tokenizer, normalize_text, resolve_tokenizer
from recsys_emb.io.model_file import State
from recsys_emb.supervision import Supervision
from recsys_emb.text.fields import Field, TokenField, apply_in_batches, encode_texts
from recsys_emb.text.network import TextNetwork, bag_width
from recsys_emb.text.training import HYPERPARAMETERS, LabelledTexts, TextTrainer
from recsys_emb.text.word_vectors import WordVectors
from recsys_emb.validation.folds import TrainingRows

TOWERS = tuple(HYPERPARAMETERS)
GPU_TEXTS, GPU_TEXTS_IN_BAGS = 2000, 200_000  # from which `auto` takes a GPU
FEW_TEXTS = 2000  # with fewer, pretrained vectors are frozen for an epoch; with more, that only slowed the learning


@dataclass(frozen=True)
class TextConfig:
    """The checked parameters of one fit. None stands for an `auto` that only fitting can settle."""

    tower: str
    dim: int | None
    vectors: str | PathLike[str] | WordVectors | None
    freeze: bool | int
    tokenizer: Tokenizer
    max_length: int
    epochs: int | None
    device: torch.device
    progress: bool | None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any], text_count: int) -> Self:
        vectors, freeze = parameters["vectors"], parameters["freeze"]
        if not isinstance(vectors, str | PathLike | WordVectors | None):
            raise SettingError(
                f"vectors must be a path or WordVectors, not a {type(vectors).__name__}. "
                "WordVectors(...) takes a DataFrame or a dict."
            )
        if is_auto(freeze):
            freeze = 1 if text_count < FEW_TEXTS else False
        tower = checks.one_of("tower", parameters["tower"], TOWERS)
        is_large = text_count >= (GPU_TEXTS_IN_BAGS if tower == "bag" else GPU_TEXTS)
        return cls(
            tower,
            whole_number_or_auto("dim", parameters["dim"], checks.MAX_DIM),
            vectors,
            checks.freeze_setting(freeze),
            check_tokenizer(parameters["tokenizer"]),
            checks.whole_number("max_length", parameters["max_length"], most=10_000),
            whole_number_or_auto("epochs", parameters["epochs"]),
            resolve_device(parameters["device"], is_large),
            parameters["progress"],
        )

    def tokenizer_for(self, texts: Sequence[str]) -> Tokenizer:
        return resolve_tokenizer(self.tokenizer, texts, needs_words=self.vectors is not None)


@dataclass(frozen=True)
class TextModel:
    """Everything that `fit` learned."""

    fields: Mapping[str, Field]  # `tokens`, or `words` and `characters`, or all three
    network: TextNetwork
    epochs: int
    history: History
    coverage: Coverage | None
    training_rows: TrainingRows | None  # None in format version 1
    out_of_fold: Tensor | None  # the vectors of those

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        supervision: Supervision,
        validation: tuple[Sequence[str], np.ndarray] | None,
        tokenizer: Tokenizer,
        config: TextConfig,
        seed: int,
    ) -> Self:
        """`validation` has texts and the indices of their classes."""
        labels, weights = torch.from_numpy(supervision.labels), torch.from_numpy(supervision.weights).float()
        fields: dict[str, Field] = {}
        pretrained = None
        if config.vectors is not None:
            fields["tokens"], pretrained = TokenField.fit_with_vectors(
                texts, tokenizer, config.max_length, config.vectors
            )
        elif config.tower != "bag":
            fields["tokens"] = TokenField.fit(texts, tokenizer, config.max_length)
        if config.tower == "bag":
            fields |= {unit: NgramField.fit(unit, texts, tokenizer) for unit in ("words", "characters")}
        class_count = int(labels.max()) + 1
        dim = _choose_width(config, fields, pretrained, class_count)
        encoded = encode_texts(texts, fields, tokenizer)

        def build(subset: Tensor) -> TextNetwork:
            network = build_for_training(lambda: TextNetwork(config.tower, fields, dim, class_count), config.device)
            network.initialize(encoded, labels, weights, subset, pretrained, config.freeze)
            return network

        data = LabelledTexts(encoded, labels, weights)
        judged = None
        if validation is not None:
            classes = torch.from_numpy(validation[1])
            judged = LabelledTexts(encode_texts(validation[0], fields, tokenizer), classes, torch.ones(len(classes)))
        trainer = TextTrainer(build, data, HYPERPARAMETERS[config.tower], seed, config.device, config.progress)
        network, epochs, history, members, out_of_fold = trainer.fit(supervision, judged, config.epochs)
        coverage = pretrained.coverage if pretrained else None
        return cls(fields, network, epochs, history, coverage, TrainingRows(hash_texts(texts), members), out_of_fold)

    def logits(self, texts: Sequence[str], tokenizer: Tokenizer) -> Tensor:
        return apply_in_batches(self.network, encode_texts(texts, self.fields, tokenizer), self.network.device)

    def vectors(self, texts: Sequence[str], tokenizer: Tokenizer) -> Tensor:
        """A training text gets the vector that was learned without it."""
        encoded = encode_texts(texts, self.fields, tokenizer)
        vectors = apply_in_batches(self.network.vectors, encoded, self.network.device)
        if self.training_rows is None or self.out_of_fold is None:
            return vectors
        positions = torch.tensor(self.training_rows.find(hash_texts(texts)))
        return torch.where(positions[:, None] < 0, vectors, self.out_of_fold[positions])

    def state(self) -> State:
        return {
            "fields": {name: field.state() for name, field in self.fields.items()},
            "tower": self.network.kind,
            "dim": self.network.dim,
            "weights": {name: tensor.cpu() for name, tensor in self.network.state_dict().items()},
            "epochs": self.epochs,
            "history": self.history,
            "coverage": self.coverage.state() if self.coverage else None,
            "training_rows": self.training_rows.state() if self.training_rows else None,
            "out_of_fold": self.out_of_fold,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        fields: dict[str, Field] = {
            name: (TokenField if name == "tokens" else NgramField).from_state(saved)
            for name, saved in state["fields"].items()
        }
        class_count = len(state["classes"]["values"])
        network = load_network(lambda: TextNetwork(state["tower"], fields, state["dim"], class_count), state["weights"])
        coverage = Coverage.from_state(state["coverage"]) if state["coverage"] else None
        rows, out_of_fold = None, None
        if state.get("training_rows"):
            rows, out_of_fold = TrainingRows.from_state(state["training_rows"]), torch.from_numpy(state["out_of_fold"])
            if out_of_fold.shape != (len(rows.hashes), network.head.in_features):
                raise ValueError("the training texts do not match their vectors")
        return cls(fields, network.to(device).eval(), state["epochs"], state["history"], coverage, rows, out_of_fold)


def hash_texts(texts: Sequence[str]) -> np.ndarray:
    """Saved models hold these, so they must never change."""
    return pd.util.hash_array(np.array([normalize_text(text) for text in texts], object)).view(np.int64)


def _choose_width(
    config: TextConfig, fields: Mapping[str, Field], pretrained: PretrainedTable | None, class_count: int
) -> int:
    if pretrained is not None:
        if config.dim not in (None, pretrained.dim):
            raise SettingError(f"dim is {config.dim}, but the vectors are {pretrained.dim} wide. Leave dim out.")
        return pretrained.dim
    if config.dim is not None:
        return config.dim
    if config.tower == "bag":
        return bag_width(class_count)
    return max(suggest_dim(len(fields["tokens"].encoder), words=True), min(2 * class_count, 256))
