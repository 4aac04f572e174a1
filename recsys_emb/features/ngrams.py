"""Word and character n-grams, each as a 64-bit hash. Saved models hold these hashes, so they must never change.

Hashes spare making a string of every n-gram. At 64 bits a collision is too rare to matter.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags
from recsys_emb.features.tokenizers import Tokenizer, Tokens, has_large_alphabet, normalize_text, tokenize
from recsys_emb.io.model_file import State

MAX_NGRAMS = 500_000  # in one field
MAX_NGRAM_SIZE = 5
CHUNK_CHARACTERS = 500_000  # the text whose n-grams are held in memory at once
SAMPLE_CHARACTERS = 20_000_000  # which are enough to find the commonest
FEW_TEXTS = 200  # with fewer, even a character n-gram that only one text has is kept


@dataclass(frozen=True)
class NgramField:
    """Reads a text as the bag of its distinct n-grams. Unknown ones are left out."""

    unit: str  # `words` or `characters`
    sizes: tuple[int, int]  # the smallest n and the largest
    encoder: CategoryEncoder

    @classmethod
    def fit(cls, unit: str, texts: Sequence[str], tokenizer: Tokenizer) -> Self:
        if unit == "words":
            sizes, min_count = (1, 2), 1
        else:
            sizes = (1, 4) if has_large_alphabet(texts) else (3, 5)
            min_count = 1 if len(texts) < FEW_TEXTS else 2
        field = cls(unit, sizes, CategoryEncoder())
        hashes = counts = np.zeros(0, np.int64)
        for chunk in _chunks(texts[:: sum(map(len, texts)) // SAMPLE_CHARACTERS + 1]):
            hashes, counts = _add_counts(hashes, counts, field._hashes(chunk, tokenizer).indices.numpy())
        commonest = np.argsort(-counts, kind="stable")[: min(MAX_NGRAMS, np.count_nonzero(counts >= min_count))]
        return replace(field, encoder=CategoryEncoder.from_categories(hashes[commonest]))

    def transform(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        """For each text, the table rows of its known n-grams."""
        return Bags.concat([self._transform_chunk(chunk, tokenizer) for chunk in _chunks(texts)])

    def state(self) -> State:
        return {"unit": self.unit, "sizes": list(self.sizes), "hashes": self.encoder.categories.astype("int64")}

    @classmethod
    def from_state(cls, state: State) -> Self:
        shortest, longest = (checks.whole_number("an n-gram's size", n, most=MAX_NGRAM_SIZE) for n in state["sizes"])
        return cls(state["unit"], (shortest, longest), CategoryEncoder.from_categories(state["hashes"]))

    def _transform_chunk(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        hashes = self._hashes(texts, tokenizer)
        bags = replace(hashes, indices=torch.from_numpy(self.encoder.transform(hashes.indices.numpy())))
        return bags.where(bags.indices >= RESERVED)

    def _hashes(self, texts: Sequence[str], tokenizer: Tokenizer) -> Bags:
        if self.unit == "characters":
            return character_ngrams(texts, self.sizes)
        return word_ngrams(tokenize(texts, tokenizer), self.sizes)


def _chunks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    numbers = np.cumsum([len(text) for text in texts]) // CHUNK_CHARACTERS
    cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(texts)]
    return (texts[start:stop] for start, stop in pairwise(cuts))


def _add_counts(hashes: np.ndarray, counts: np.ndarray, more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct hashes, ascending, and how often each has come, once `more` have."""
    new, new_counts = np.unique(more, return_counts=True)
    places = hashes.searchsorted(new)
    is_known = places < hashes.searchsorted(new, side="right")
    counts[places[is_known]] += new_counts[is_known]
    places = places[~is_known]
    return np.insert(hashes, places, new[~is_known]), np.insert(counts, places, new_counts[~is_known])


def word_ngrams(tokens: Tokens, sizes: tuple[int, int]) -> Bags:
    """For each text, its distinct runs of `sizes[0]` to `sizes[1]` tokens. The indices are their hashes."""
    digests = [hashlib.blake2b(str(word).encode(), digest_size=8).digest() for word in tokens.values.cat.categories]
    symbols = np.frombuffer(b"".join(digests), "<u8")
    return _hash_bags(tokens.offsets, symbols[tokens.values.cat.codes.to_numpy()], sizes)


def character_ngrams(texts: Sequence[str], sizes: tuple[int, int]) -> Bags:
    """The same as `word_ngrams`, for the characters of each normalised text, spaces included.

    >>> character_ngrams(["ねこねこ", ""], (1, 2)).lengths.tolist()  # ね こ, and ^ね ねこ こね こ$
    [6, 0]
    """
    texts = [normalize_text(text) for text in texts]
    symbols = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4").astype(np.uint64)
    return _hash_bags(np.cumsum([0, *map(len, texts)]), symbols, sizes)


def _hash_bags(offsets: np.ndarray, symbols: np.ndarray, sizes: tuple[int, int]) -> Bags:
    offsets, hashes = _hash_ngrams(offsets, symbols, *sizes)
    return Bags(torch.from_numpy(offsets), torch.from_numpy(hashes), torch.ones(len(hashes)))


@jit.kernel
def _hash_ngrams(offsets: np.ndarray, symbols: np.ndarray, min_n: int, max_n: int) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and distinct hashes of each text's n-grams.

    A text is read with a space before and after it, so that its first and last words look like any other.
    """
    hashes = np.empty((len(symbols) + 2 * len(offsets)) * (max_n - min_n + 1), np.int64)
    ends, space = np.zeros_like(offsets), np.uint64(32)
    for text in range(len(offsets) - 1):
        start, stop, filled = offsets[text], offsets[text + 1], ends[text]
        for first in range(start - 1, stop if stop > start else start - 1):
            state = np.uint64(0x243F6A8885A308D3)
            for last in range(first, min(first + max_n, stop + 1)):
                state = (state ^ (symbols[last] if start <= last < stop else space)) * np.uint64(0x9E3779B97F4A7C15)
                state ^= state >> np.uint64(29)
                if last - first + 1 >= min_n and last >= start:
                    hashes[filled] = np.int64(state)
                    filled += 1
        ends[text + 1] = ends[text] + _sort_distinct(hashes[ends[text] : filled])
    return ends, hashes[: ends[-1]]


@jit.helper
def _sort_distinct(values: np.ndarray) -> int:
    """Put the distinct values first, ascending, and give their number. Shell's sort compiles sooner than NumPy's."""
    gap = len(values)
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for position in range(gap, len(values)):
            value, place = values[position], position
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
    count = min(1, len(values))
    for value in values:
        if value != values[count - 1]:
            values[count] = value
            count += 1
    return count
