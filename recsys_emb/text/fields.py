"""The ways in which a classifier reads a text. Each turns texts into bags of table rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import PADDING, RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import character_ngrams, word_ngrams
from recsys_emb.features.tokenizers import Tokenizer
from recsys_emb.features.tokens import Tokens
from recsys_emb.files.model_file import State

MOST_NGRAMS = 500_000  # of each kind
CHUNK = 5_000_000  # characters, whose n-grams are held at once
FEW_TEXTS = 200
LONGEST_SPELLING = 50  # characters


@dataclass(frozen=True)
class NgramField:
    """A text's distinct n-grams of `words` or of `characters`. Unknown ones are left out."""

    unit: str
    sizes: tuple[int, int]
    encoder: CategoryEncoder

    @classmethod
    def fit(cls, unit: str, texts: Sequence[str], tokenizer: Tokenizer) -> Self:
        sizes = (1, 2) if unit == "words" else (1, 4) if tokenizers.has_large_alphabet(texts) else (3, 5)
        least = 1 if unit == "words" or len(texts) < FEW_TEXTS else 2
        field = cls(unit, sizes, CategoryEncoder(least, by_frequency=True))
        sample = texts[:: sum(map(len, texts)) // (4 * CHUNK) + 1]
        commonest = field.encoder.fit(field._hashes(sample, tokenizer).indices.numpy()).categories[:MOST_NGRAMS]
        return replace(field, encoder=CategoryEncoder.from_categories(commonest))

    def rows(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        chunks = np.cumsum([len(text) for text in texts]) // CHUNK
        cuts = [0, *(np.flatnonzero(np.diff(chunks)) + 1), len(texts)]
        return Bags.stacked([self._known(texts[a:b], tokenizer) for a, b in pairwise(cuts)])

    def state(self) -> State:
        return {"unit": self.unit, "sizes": list(self.sizes), "hashes": self.encoder.categories.astype("int64")}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["unit"], tuple(state["sizes"]), CategoryEncoder.from_categories(state["hashes"]))

    def _known(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        hashes = self._hashes(texts, tokenizer)
        bags = replace(hashes, indices=torch.from_numpy(self.encoder.transform(hashes.indices.numpy())))
        return bags.where(bags.indices >= RESERVED)

    def _hashes(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        if self.unit == "characters":
            return character_ngrams(texts, self.sizes)
        return word_ngrams(Tokens.of(map(tokenizers.splitter(tokenizer), texts)), self.sizes)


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
        return cls(state["max_length"], encoder, NgramField.from_state(state["spelling"]))


Field = NgramField | TokenField


def _tokens(texts: Sequence[str], tokenizer: Tokenizer, max_length: int) -> Tokens:
    return Tokens.of(map(tokenizers.splitter(tokenizer), texts), max_length)


def _spelled(tokens: pd.Index) -> list[str]:
    return [str(token)[:LONGEST_SPELLING] for token in tokens.tolist()]
