"""Texts as bags of the table rows of their n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features import tokenizers
from recsys_emb.features.ngrams import character_ngrams, word_ngrams
from recsys_emb.features.tokenizers import Tokenizer
from recsys_emb.features.tokens import Tokens
from recsys_emb.io.model_file import State

MOST_NGRAMS = 500_000  # of each kind
CHUNK = 5_000_000  # characters, whose n-grams are held at once
FEW_TEXTS = 200
LONGEST_NGRAM = 5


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
        return Bags.concat([self._known(texts[a:b], tokenizer) for a, b in pairwise(cuts)])

    def state(self) -> State:
        return {"unit": self.unit, "sizes": list(self.sizes), "hashes": self.encoder.categories.astype("int64")}

    @classmethod
    def from_state(cls, state: State) -> Self:
        least, most = (checks.whole_number("an n-gram's size", size, most=LONGEST_NGRAM) for size in state["sizes"])
        return cls(state["unit"], (least, most), CategoryEncoder.from_categories(state["hashes"]))

    def _known(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        hashes = self._hashes(texts, tokenizer)
        bags = replace(hashes, indices=torch.from_numpy(self.encoder.transform(hashes.indices.numpy())))
        return bags.where(bags.indices >= RESERVED)

    def _hashes(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        if self.unit == "characters":
            return character_ngrams(texts, self.sizes)
        return word_ngrams(Tokens.of(map(tokenizers.splitter(tokenizer), texts)), self.sizes)
