"""A fitted text model: how it is made from texts, and its saved state."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.devices import build_for_training, load_network
from recsys_emb.core.layers import suggest_dim
from recsys_emb.core.pretrained import Coverage
from recsys_emb.errors import SettingError
from recsys_emb.estimators import History
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import Tokenizer
from recsys_emb.io.model_file import State
from recsys_emb.text.fields import Field, GivenWords, Texts, TokenField, in_batches
from recsys_emb.text.network import Network, bag_width, start
from recsys_emb.text.training import RECIPES, Fitting
from recsys_emb.text.word_vectors import WordVectors

TOWERS = tuple(RECIPES)
FEW_TEXTS = 2000  # with fewer, pretrained vectors are frozen for an epoch; with more, that only slowed the learning


@dataclass(frozen=True)
class Options:
    """None stands for an `auto` that only fitting can settle."""

    tower: str
    dim: int | None
    vectors: str | PathLike[str] | WordVectors | None
    freeze: bool | int
    tokenizer: Tokenizer
    max_length: int
    epochs: int | None

    @classmethod
    def checked(cls, given: Mapping[str, Any], text_count: int) -> Self:
        auto = {name for name, value in given.items() if isinstance(value, str) and value == "auto"}
        if not isinstance(given["vectors"], str | PathLike | WordVectors | None):
            raise SettingError(
                f"vectors must be a path or WordVectors, not a {type(given['vectors']).__name__}. "
                "WordVectors(...) takes a DataFrame or a dict."
            )
        return cls(
            checks.one_of("tower", given["tower"], TOWERS),
            None if "dim" in auto else checks.whole_number("dim", given["dim"], most=checks.LARGEST_DIM),
            given["vectors"],
            checks.freeze_setting(int(text_count < FEW_TEXTS) if "freeze" in auto else given["freeze"]),
            tokenizers.check_tokenizer(given["tokenizer"]),
            checks.whole_number("max_length", given["max_length"], most=10_000),
            None if "epochs" in auto else checks.whole_number("epochs", given["epochs"]),
        )

    def tokenizer_for(self, texts: Sequence[str]) -> Tokenizer:
        return tokenizers.resolve_tokenizer(self.tokenizer, texts, needs_words=self.vectors is not None)


@dataclass(frozen=True)
class TextModel:
    fields: Mapping[str, Field]
    network: Network
    epochs: int
    history: History
    coverage: Coverage | None

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        labels: Tensor,
        tokenizer: Tokenizer,
        options: Options,
        seed: int,
        device: torch.device,
        progress: bool | None,
    ) -> Self:
        class_count = int(labels.max()) + 1
        fields: dict[str, Field] = {}
        given = None
        if options.tower != "bag" or options.vectors is not None:
            tokens = TokenField.fit(texts, tokenizer, options.max_length)
            given = None if options.vectors is None else GivenWords.of(options.vectors, tokens, tokenizer)
            fields["tokens"] = given.field if given else tokens
        if options.tower == "bag":
            fields |= {unit: NgramField.fit(unit, texts, tokenizer) for unit in ("words", "characters")}
        dim = _width(options, fields, given, class_count)

        def build(texts: Texts, labels: Tensor) -> Network:
            network = build_for_training(lambda: Network(options.tower, fields, dim, class_count), device)
            return start(network, texts, labels, given, options.freeze)

        fitting = Fitting(
            build, _read(texts, fields, tokenizer), labels, RECIPES[options.tower], seed, device, progress
        )
        return cls(fields, *fitting.run(options.epochs), given.coverage if given else None)

    def logits(self, texts: Sequence[str], tokenizer: Tokenizer) -> Tensor:
        return in_batches(self.network, _read(texts, self.fields, tokenizer), self.network.device)

    def vectors(self, texts: Sequence[str], tokenizer: Tokenizer) -> Tensor:
        return in_batches(self.network.vectors, _read(texts, self.fields, tokenizer), self.network.device)

    def state(self) -> State:
        return {
            "fields": {name: field.state() for name, field in self.fields.items()},
            "tower": self.network.kind,
            "dim": self.network.dim,
            "weights": {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()},
            "epochs": self.epochs,
            "history": self.history,
            "coverage": self.coverage and asdict(self.coverage),
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        fields: dict[str, Field] = {
            name: (TokenField if name == "tokens" else NgramField).from_state(saved)
            for name, saved in state["fields"].items()
        }
        class_count = len(state["classes"]["values"])
        network = load_network(lambda: Network(state["tower"], fields, state["dim"], class_count), state["weights"])
        coverage = state["coverage"] and Coverage.from_state(state["coverage"])
        return cls(fields, network.to(device).eval(), state["epochs"], state["history"], coverage)


def _read(texts: Sequence[str], fields: Mapping[str, Field], tokenizer: Tokenizer) -> Texts:
    return {name: field.rows(texts, tokenizer) for name, field in fields.items()}


def _width(options: Options, fields: Mapping[str, Field], given: GivenWords | None, class_count: int) -> int:
    if given is not None:
        if options.dim not in (None, width := given.table.shape[1]):
            raise SettingError(f"dim is {options.dim}, but the vectors are {width} wide. Leave dim out.")
        return width
    if options.dim is not None or options.tower == "bag":
        return options.dim or bag_width(class_count)
    return max(suggest_dim(len(fields["tokens"].encoder), words=True), min(2 * class_count, 256))
