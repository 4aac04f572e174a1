"""The ways in which a classifier reads a text. Each turns texts into bags of table rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.encoder import PADDING, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import pad_bags
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import Tokenizer, Tokens
from recsys_emb.io.model_file import State

LONGEST_SPELLING = 50  # characters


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
