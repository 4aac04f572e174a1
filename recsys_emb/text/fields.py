"""How a classifier reads texts: as fields of table rows, in batches of about one length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.devices import move
from recsys_emb.core.encoder import PADDING, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import batch_by_length, pad_bags
from recsys_emb.core.pretrained import PretrainedTable
from recsys_emb.features.ngrams import NgramField
from recsys_emb.features.tokenizers import Tokenizer, japanese_lemmas, normalize_text, tokenize
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.io.word_vectors import read_vectors
from recsys_emb.text.word_vectors import WordVectors

MAX_TOKEN_LENGTH = 50  # the characters of a token that its subwords come from
INFERENCE_BATCH_TOKENS = 4096
SPARE_WORDS = 30_000  # from the top of the vectors: later texts may use words that the training texts did not
MIN_LEMMA_GAIN = 0.05  # in the share of the words that have a vector, for Japanese to be read in dictionary forms

EncodedTexts: TypeAlias = Mapping[str, Any]  # by field: its `Bags` or `Sequences`, or in a batch `PaddedSequences`


@dataclass(frozen=True)
class TokenField:
    """Reads a text's first tokens, in order. Unknown ones share a row, but differ by their subwords."""

    max_length: int
    encoder: CategoryEncoder
    subwords: NgramField  # character n-grams
    lemmas: bool = False  # whether Japanese tokens are in their dictionary forms

    @classmethod
    def fit(cls, texts: Sequence[str], tokenizer: Tokenizer, max_length: int, lemmas: bool = False) -> Self:
        tokens = tokenize(texts, japanese_lemmas if lemmas else tokenizer, max_length)
        encoder = CategoryEncoder(by_frequency=True).fit(tokens.values)
        return cls(max_length, encoder, NgramField.fit("characters", _truncate(encoder.categories), tokenizer), lemmas)

    @classmethod
    def fit_with_vectors(
        cls, texts: Sequence[str], tokenizer: Tokenizer, max_length: int, vectors: PathLike | WordVectors
    ) -> tuple[Self, PretrainedTable]:
        """Some Japanese vectors, such as chiVe, have no inflected forms. For those, the field reads lemmas."""
        field = cls.fit(texts, tokenizer, max_length)
        by_lemma = cls.fit(texts, tokenizer, max_length, lemmas=True) if tokenizer == "ja" else field
        words, lemmas = (each.encoder.categories.astype(str) for each in (field, by_lemma))
        frame = _read_words(vectors, {*words, *lemmas}, tokenizer)
        if len(words) and lemmas.isin(frame.index).mean() > words.isin(frame.index).mean() + MIN_LEMMA_GAIN:
            field = by_lemma
        pretrained = _align_words(frame, field.encoder)
        return replace(field, encoder=pretrained.encoder), pretrained

    def transform(self, texts: Sequence[str], tokenizer: Tokenizer) -> "Sequences":
        tokens = tokenize(texts, japanese_lemmas if self.lemmas else tokenizer, self.max_length)
        distinct = CategoryEncoder()
        sequences = tokens.as_bags(distinct.fit_transform(tokens.values))
        rows = np.concatenate([[PADDING, UNKNOWN], self.encoder.transform(distinct.categories)])
        subwords = self.subwords.transform(["", "", *_truncate(distinct.categories)], tokenizer)
        return Sequences(sequences, torch.from_numpy(rows), subwords)

    def state(self) -> State:
        return {
            "max_length": self.max_length,
            "tokens": self.encoder.categories,
            "spelling": self.subwords.state(),
            "lemmas": self.lemmas,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        max_length = checks.whole_number("max_length", state["max_length"])
        encoder = CategoryEncoder.from_categories(state["tokens"])
        return cls(max_length, encoder, NgramField.from_state(state["spelling"]), state.get("lemmas", False))


Field: TypeAlias = NgramField | TokenField


class PaddedSequences(NamedTuple):
    """A batch of `Sequences`, with the rows and subwords of its own tokens alone."""

    indices: Tensor
    mask: Tensor
    rows: Tensor
    subwords: Bags


@dataclass(frozen=True)
class Sequences:
    """Texts as indices into a list of their distinct tokens, each of which has a table row and subwords."""

    texts: Bags
    rows: Tensor
    subwords: Bags

    @property
    def lengths(self) -> Tensor:
        return self.texts.lengths

    def take(self, texts: Tensor) -> Self:
        return replace(self, texts=self.texts.take(texts))

    def pad(self) -> PaddedSequences:
        indices, mask = pad_bags(self.texts)
        used, indices = indices.unique(return_inverse=True)
        return PaddedSequences(indices, mask, self.rows[used], self.subwords.take(used))

    def to(self, device: torch.device) -> "Sequences":
        return Sequences(self.texts.to(device), self.rows.to(device), self.subwords.to(device))


def _read_words(vectors: PathLike | WordVectors, words: set[str], tokenizer: Tokenizer) -> pd.DataFrame:
    """The vectors of at least these words and the spare ones, spelled as the tokeniser would."""
    if isinstance(vectors, WordVectors):
        frame = vectors.to_frame().rename(str)
    else:
        listed, matrix = read_vectors(vectors, only=words, spare=SPARE_WORDS)
        frame = pd.DataFrame(matrix, listed, copy=False)
    if callable(tokenizer):
        return frame
    normalized = frame.index.map(normalize_text)  # "Paris" serves for "paris" unless that has a vector of its own
    frame = frame.set_axis(normalized)[(normalized == frame.index) | ~normalized.isin(frame.index)]
    return frame[~frame.index.duplicated()]


def _align_words(frame: pd.DataFrame, vocabulary: CategoryEncoder) -> PretrainedTable:
    """The vectors of the vocabulary and then of the spare words, centred and brought to one scale.

    The table's `coverage` is of the vocabulary alone.
    """
    words = vocabulary.categories.astype(str)
    is_needed, is_top = frame.index.isin(words), np.arange(len(frame)) < SPARE_WORDS
    # The rows that `align` draws are not used, so they must not come from the caller's generator.
    aligned = PretrainedTable.align(frame[is_needed | is_top], vocabulary, torch.Generator())
    spare = frame[is_top & ~is_needed]
    encoder = CategoryEncoder.from_categories(words.append(spare.index))
    weight = torch.cat([aligned.weight, torch.tensor(spare.to_numpy())])
    found = torch.cat([aligned.found, aligned.found.new_ones(len(spare))])
    weight -= weight[found].mean(0)
    return PretrainedTable(encoder, weight / weight[found].std().clamp(min=1e-30), found, aligned.coverage)


def encode_texts(texts: Sequence[str], fields: Mapping[str, Field], tokenizer: Tokenizer) -> EncodedTexts:
    return {name: _compact(field.transform(texts, tokenizer)) for name, field in fields.items()}


def _compact(texts: Bags | Sequences) -> Bags | Sequences:
    """N-grams are most of the memory, and their weights are all 1."""
    if isinstance(texts, Sequences):
        return texts
    return Bags(texts.offsets, texts.indices.int(), torch.ones(1).expand(len(texts.indices)))


def take_texts(texts: EncodedTexts, rows: Tensor) -> EncodedTexts:
    return {name: field.take(rows) for name, field in texts.items()}


def make_batch(texts: EncodedTexts, rows: Tensor) -> EncodedTexts:
    """These texts, padded as a network takes them."""
    return {
        name: field.pad() if name == "tokens" else replace(field, indices=field.indices.long())
        for name, field in take_texts(texts, rows).items()
    }


def shuffle_by_length(texts: EncodedTexts, rows: Tensor, batch_size: int) -> list[Tensor]:
    """These rows in random batches of about one length, drawn with torch's global generator."""
    noisy_lengths = _lengths(texts)[rows] * (1 + 0.3 * torch.rand(len(rows)))
    batches = rows[noisy_lengths.argsort()].split(batch_size)
    return [batches[index] for index in torch.randperm(len(batches)).tolist()]


def apply_in_batches(function: Callable[[EncodedTexts], Tensor], texts: EncodedTexts, device: torch.device) -> Tensor:
    """The function's row for each text, on the CPU."""
    batches = batch_by_length(_lengths(texts) + 4, INFERENCE_BATCH_TOKENS) or [torch.arange(0)]
    texts = move(texts, device)
    with torch.no_grad():
        results = [function(make_batch(texts, rows.to(device))) for rows in batches]
    return torch.cat(results).cpu()[torch.cat(batches).argsort()]


def _lengths(texts: EncodedTexts) -> Tensor:
    """The lengths to batch by. N-grams are not padded, so without tokens every text counts alike."""
    return texts["tokens"].lengths + 1 if "tokens" in texts else torch.ones_like(texts["words"].lengths)


def _truncate(tokens: pd.Index) -> list[str]:
    return [str(token)[:MAX_TOKEN_LENGTH] for token in tokens.tolist()]
