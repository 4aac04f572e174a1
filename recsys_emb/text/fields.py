"""How a classifier reads texts: as fields of table rows, in batches of about one length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.devices import move
from recsys_emb.core.encoder import PADDING, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import by_length, pad_bags
from recsys_emb.core.pretrained import Coverage, PretrainedTable
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import Tokenizer, Tokens
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.io.word_vectors import read_vectors
from recsys_emb.text.word_vectors import WordVectors

LONGEST_SPELLING = 50  # characters
Texts = Mapping[str, Any]  # by field, the `Bags` or `Sequences` that it gave, or a batch of them
BATCH_TOKENS = 4096
SPARE_WORDS = 30_000  # from the top of the vectors: later texts may use words that the training texts did not


class PaddedSequences(NamedTuple):
    """A batch of `Sequences`, with the rows and spellings of its own tokens alone."""

    places: Tensor
    mask: Tensor
    rows: Tensor
    spellings: Bags


@dataclass(frozen=True)
class Sequences:
    """Texts in order, as places in a list of their distinct tokens. Each place has a table row and a spelling."""

    texts: Bags
    rows: Tensor
    spellings: Bags

    @property
    def lengths(self) -> Tensor:
        return self.texts.lengths

    def take(self, texts: Tensor) -> Self:
        return replace(self, texts=self.texts.take(texts))

    def padded(self) -> PaddedSequences:
        places, mask = pad_bags(self.texts)
        used, places = places.unique(return_inverse=True)
        return PaddedSequences(places, mask, self.rows[used], self.spellings.take(used))

    def to(self, device: torch.device) -> "Sequences":
        return Sequences(self.texts.to(device), self.rows.to(device), self.spellings.to(device))


@dataclass(frozen=True)
class TokenField:
    """A text's first tokens. Unknown ones share a row, but differ by the n-grams of their spelling."""

    max_length: int
    encoder: CategoryEncoder
    spelling: NgramField

    @classmethod
    def fit(cls, texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Self:
        encoder = CategoryEncoder(by_frequency=True).fit(_tokens(texts, tokenizer, max_length).values)
        return cls(max_length, encoder, NgramField.fit("characters", _spelled(encoder.categories), tokenizer))

    def rows(self, texts: Sequence[str], tokenizer: Tokenizer) -> Sequences:
        tokens, places = _tokens(texts, tokenizer, self.max_length), CategoryEncoder()
        sequences = tokens.as_bags(places.fit_transform(tokens.values))
        rows = np.concatenate([[PADDING, UNKNOWN], self.encoder.transform(places.categories)])
        spellings = self.spelling.rows(["", "", *_spelled(places.categories)], tokenizer)
        return Sequences(sequences, torch.from_numpy(rows), spellings)

    def state(self) -> State:
        return {"max_length": self.max_length, "tokens": self.encoder.categories, "spelling": self.spelling.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoder = CategoryEncoder.from_categories(state["tokens"])
        return cls(
            checks.whole_number("max_length", state["max_length"]), encoder, NgramField.from_state(state["spelling"])
        )


Field = NgramField | TokenField


def _tokens(texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Tokens:
    return Tokens.of(map(tokenizers.splitter(tokenizer), texts), max_length)


def _spelled(tokens: pd.Index) -> list[str]:
    return [str(token)[:LONGEST_SPELLING] for token in tokens.tolist()]


def take(texts: Texts, rows: Tensor) -> Texts:
    return {name: field.take(rows) for name, field in texts.items()}


def batch(texts: Texts, rows: Tensor) -> Texts:
    """As a network takes them."""
    return {name: field.padded() if name == "tokens" else field for name, field in take(texts, rows).items()}


def shuffled(texts: Texts, rows: Tensor, size: int) -> list[Tensor]:
    """These rows in batches, drawn with torch's global generator."""
    groups = rows[(_lengths(texts)[rows] * (1 + 0.3 * torch.rand(len(rows)))).argsort()].split(size)
    return [groups[place] for place in torch.randperm(len(groups)).tolist()]


def in_batches(function: Callable[[Texts], Tensor], texts: Texts, device: torch.device) -> Tensor:
    """The function's row for each text, on the CPU."""
    batches = by_length(_lengths(texts) + 4, BATCH_TOKENS) or [torch.arange(0)]
    texts = move(texts, device)
    with torch.no_grad():
        results = [function(batch(texts, rows.to(device))) for rows in batches]
    return torch.cat(results).cpu()[torch.cat(batches).argsort()]


def _lengths(texts: Texts) -> Tensor:
    """N-grams are not padded, so there every text counts alike."""
    return texts["tokens"].lengths + 1 if "tokens" in texts else torch.ones_like(texts["words"].lengths)


@dataclass(frozen=True)
class GivenWords:
    """Pretrained vectors by row of `field`, centred and brought to one scale. `coverage` is of the training texts."""

    field: TokenField
    table: Tensor
    found: Tensor
    coverage: Coverage

    @classmethod
    def of(cls, vectors: PathLike | WordVectors, field: TokenField, tokenizer: Tokenizer) -> Self:
        words = field.encoder.categories.astype(str)
        if isinstance(vectors, WordVectors):
            frame = vectors.to_frame().rename(str)
        else:
            frame = read_vectors(vectors, only=set(words), spare=SPARE_WORDS)
        if not callable(tokenizer):  # "Paris" serves for "paris" unless that has a vector of its own
            plain = frame.index.map(tokenizers.normalize_text)
            frame = frame.set_axis(plain)[(plain == frame.index) | ~plain.isin(frame.index)]
            frame = frame[~frame.index.duplicated()]
        needed, spare = frame.index.isin(words), np.arange(len(frame)) < SPARE_WORDS
        # The rows that `match` draws are not used, so they must not come from the caller's generator.
        aligned = PretrainedTable.align(frame[needed | spare], field.encoder, torch.Generator())
        table, found, coverage = aligned.weight, aligned.found, aligned.coverage
        others = frame[spare & ~needed]
        encoder = CategoryEncoder.from_categories(words.append(others.index))
        table = torch.cat([table, torch.tensor(others.to_numpy())])
        found = torch.cat([found, found.new_ones(len(others))])
        table -= table[found].mean(0)
        return cls(replace(field, encoder=encoder), table / table[found].std().clamp(min=1e-30), found, coverage)
