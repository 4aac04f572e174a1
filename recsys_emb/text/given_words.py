"""Pretrained word vectors, matched to a classifier's tokens."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.core.pretrained import Coverage, align_vectors
from recsys_emb.features import tokenizers
from recsys_emb.features.tokenizers import Tokenizer
from recsys_emb.io.paths import PathLike
from recsys_emb.io.word_vectors import read_vectors
from recsys_emb.text.fields import TokenField
from recsys_emb.text.word_vectors import WordVectors

SPARE_WORDS = 30_000  # from the top of the vectors: later texts may use words that the training texts did not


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
        table, found, coverage = align_vectors(frame[needed | spare], field.encoder, torch.Generator())
        others = frame[spare & ~needed]
        encoder = CategoryEncoder.from_categories(words.append(others.index))
        table = torch.cat([table, torch.tensor(others.to_numpy())])
        found = torch.cat([found, found.new_ones(len(others))])
        table -= table[found].mean(0)
        return cls(replace(field, encoder=encoder), table / table[found].std().clamp(min=1e-30), found, coverage)
