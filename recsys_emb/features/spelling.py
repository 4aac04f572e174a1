"""The character n-grams of a wordy column's values, through which an unseen value finds its neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import torch

from recsys_emb.core.ops.bags import Bags, safe_divide
from recsys_emb.features import tokenizers
from recsys_emb.features.ngram_field import NgramField
from recsys_emb.io.model_file import State

LONGEST = 100  # characters of a value
LEAST_KNOWN = 0.1  # of a value's n-grams; fewer are a coincidence


@dataclass(frozen=True)
class Spelling:
    ngrams: NgramField

    @classmethod
    def fit(cls, values: pd.Index) -> Self | None:
        """None for codes."""
        texts = _texts(values.tolist())
        return cls(NgramField.fit("characters", texts, "characters")) if is_wordy(texts) else None

    def __len__(self) -> int:
        return len(self.ngrams.encoder)

    def bags(self, values: Sequence[Any]) -> Bags:
        """The known n-grams of each value, with weights of unit length."""
        texts = _texts(values)
        bags, (least, most) = self.ngrams.rows(texts, "characters"), self.ngrams.sizes
        possible = (most - least + 1) * torch.tensor([len(text) for text in texts])
        bags = bags.where((bags.lengths >= LEAST_KNOWN * possible)[bags.owners])
        return replace(bags, weights=safe_divide(bags.weights, bags.lengths[bags.owners].sqrt()))

    def state(self) -> State:
        return self.ngrams.state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(NgramField.from_state(state))


def is_wordy(texts: Sequence[str]) -> bool:
    """Whether values are made of words, and differ by them rather than by a number.

    >>> is_wordy(["nurse", "head nurse", "clerk"]), is_wordy(["営業", "営業部長", "看護師"])
    (True, True)
    >>> is_wordy(["product_1", "product_2", "product_3"]), is_wordy(["A", "B", "C"])
    (False, False)
    """
    sample = texts[:: len(texts) // 2000 + 1]
    words = ["".join(filter(str.isalpha, text)) for text in sample]
    letters, shortest = sum(map(len, words)), 2 if tokenizers.has_large_alphabet(sample) else 4
    varied = len(set(words)) > max(2, len(words) ** 0.5)
    return varied and letters >= shortest * len(words) and letters > 0.5 * sum(map(len, sample))


def _texts(values: Sequence[Any]) -> list[str]:
    return [tokenizers.normalised(str(value)[:LONGEST]) for value in values]
