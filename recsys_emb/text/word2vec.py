"""word2vec: skip-gram and CBOW with negative sampling, fitted by the Trainer.

Mikolov et al., "Distributed Representations of Words and Phrases and their Compositionality", 2013.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb.core.devices import build_for_training
from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.layers import Embedding, EmbeddingBag
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.pair_loss import pair_loss
from recsys_emb.core.ops.row_updates import unique_with_inverse
from recsys_emb.core.trainer import Trainer
from recsys_emb.errors import DataError
from recsys_emb.estimators import History
from recsys_emb.features.tokenizers import Tokens

LEARNING_RATE = 0.12  # at a width of 100
TOKENS_PER_COUNT = 20_000  # by default a word must occur once in so many tokens, or five times
MIN_TOKENS_READ = 1_000_000  # by default a small text gets more epochs, to come near this
MAX_SENTENCE_LENGTH = 1000  # text is also cut this often, so that one long sentence can fill many batches
MIN_STEPS_PER_EPOCH = 12
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 64, 16_384  # in tokens


@dataclass(frozen=True)
class Word2VecConfig:
    """The checked arguments of `WordVectors.train`."""

    method: str
    dim: int
    window: int
    negatives: int
    subsample: float | None
    min_count: int | None
    epochs: int | None
    seed: int


def train_word2vec(
    tokens: Tokens, config: Word2VecConfig, device: torch.device, progress: bool | None
) -> tuple[pd.DataFrame, History]:
    """Vectors indexed by word, commonest first, and each epoch's loss."""
    min_count = config.min_count or min(5, 1 + len(tokens.values) // TOKENS_PER_COUNT)
    encoder = CategoryEncoder(min_count, by_frequency=True)
    sentences = tokens.as_bags(encoder.fit_transform(tokens.values))
    sentences = sentences.where(sentences.indices >= RESERVED)
    if not (sentences.lengths > 1).any():
        raise DataError(
            f"There is nothing to learn from: no sentence has two words that occur at least min_count={min_count} "
            "times. Pass whole sentences, each a string or a list of tokens."
        )
    epochs = config.epochs or int(np.clip(MIN_TOKENS_READ // len(sentences.indices), 5, 50))
    model = build_for_training(lambda: _Word2Vec(len(encoder), config), device)
    rate = LEARNING_RATE * (100 / config.dim) ** 0.5
    sampler = WindowSampler(sentences.to(device), config.window, config.negatives, config.subsample)
    batches = sampler if config.method == "skip-gram" else lambda: map(WindowBatch.with_contexts, sampler)
    trainer = Trainer(model, learning_rate=rate, seed=config.seed, device=device, progress=progress, distributed=False)
    trainer.fit(batches, epochs=epochs)
    return pd.DataFrame(model.inputs.weight.detach()[RESERVED:].cpu().numpy(), encoder.categories), trainer.history


class WindowBatch(NamedTuple):
    words: Tensor
    is_context: Tensor  # a mask over `sliding_windows(words)`
    noise: Tensor  # the negatives of word n start at index n
    contexts: Tensor | None = None  # for CBOW, the words that the mask picks, one context after another

    def with_contexts(self) -> "WindowBatch":
        windows = sliding_windows(self.words, self.is_context.shape[1] // 2)
        return self._replace(contexts=windows.masked_select(self.is_context))


class WindowSampler:
    """The batches of an epoch. Each pass shuffles the sentences and draws afresh, with torch's global generator."""

    def __init__(self, sentences: Bags, window: int, negatives: int, subsample: float | None) -> None:
        self.window, self.negatives, self.device = window, negatives, sentences.indices.device
        cuts = torch.arange(0, len(sentences.indices), MAX_SENTENCE_LENGTH, device=self.device)
        self.sentences = Bags(torch.cat([sentences.offsets, cuts]).unique(), sentences.indices, sentences.weights)

        counts = sentences.indices.bincount().double()
        # In a tiny vocabulary every word is common, so none is skipped until it is commoner than the average.
        excess = counts / counts.sum() / max(subsample or 1, 1 / len(counts))
        self.keep_probabilities = ((excess.sqrt() + 1) / excess).clamp(max=1).float()
        kept_tokens = float((self.keep_probabilities * counts).sum())
        batch_size = min(MAX_BATCH_SIZE, max(MIN_BATCH_SIZE, kept_tokens / MIN_STEPS_PER_EPOCH))
        self.tokens_per_batch = int(batch_size * len(sentences.indices) / kept_tokens)  # before subsampling

        # Each word fills a share of this table that follows its count to the power ¾.
        cumulative, size = (counts**0.75).cumsum(0), max(2**16, 32 * len(counts))
        points = (torch.arange(size, dtype=torch.float64, device=self.device) + 0.5) / size
        self.noise_table = torch.searchsorted(cumulative / cumulative[-1], points)

    def __iter__(self) -> Iterator[WindowBatch]:
        distances = torch.arange(-self.window, self.window + 1, device=self.device).abs()
        distances[self.window] = self.window + 1  # a word is not its own context
        order = torch.randperm(len(self.sentences), device=self.device)
        batch_of_sentence = self.sentences.lengths[order].cumsum(0) // self.tokens_per_batch
        _, sizes = batch_of_sentence.unique_consecutive(return_counts=True)
        for chosen in order.split(sizes.tolist()):
            sentences = self.sentences.take(chosen)
            keep = torch.rand_like(sentences.weights) < self.keep_probabilities[sentences.indices]
            if keep.any():
                sentences = sentences.where(keep)
            words, owners = sentences.indices, sentences.owners + 1
            radii = torch.randint_like(words, 1, self.window + 1)  # so that near words count more
            is_context = (sliding_windows(owners, self.window) == owners[:, None]) & (distances <= radii[:, None])
            draws = torch.randint(len(self.noise_table), (len(words) + self.negatives - 1,), device=self.device)
            yield WindowBatch(words, is_context, self.noise_table[draws])


def sliding_windows(values: Tensor, radius: int) -> Tensor:
    """For each position, the values from `radius` before it to `radius` after it; 0 beyond the ends."""
    return functional.pad(values, (radius, radius)).unfold(0, 2 * radius + 1, 1)


class _Word2Vec(nn.Module):
    """Skip-gram picks each word's context out from noise, and CBOW the word from the mean of its context.

    All the contexts of a word share its negatives, which count once for each. That saves most of skip-gram's work.
    """

    def __init__(self, row_count: int, config: Word2VecConfig) -> None:
        super().__init__()
        layer = Embedding if config.method == "skip-gram" else EmbeddingBag
        generator = torch.Generator().manual_seed(config.seed)
        self.inputs = layer(row_count, config.dim, init="uniform", generator=generator)
        self.outputs = Embedding(row_count, config.dim, init="zeros")
        self.window, self.negatives = config.window, config.negatives

    def forward(self, batch: WindowBatch) -> Tensor:
        words, is_context, noise, contexts = batch
        rows, inverse = unique_with_inverse(torch.cat([words, noise]))
        centres, counts = inverse[: len(words)], is_context.sum(1, keepdim=True)
        if isinstance(self.inputs, Embedding):
            queries = self.inputs(words)
            positives, positive_weights = sliding_windows(centres, self.window), is_context.float()
        else:
            queries = self.inputs(contexts, (counts.cumsum(0) - counts)[:, 0])
            counts = counts.clamp(max=1)
            positives, positive_weights = centres[:, None], counts.float()
        negatives = inverse[len(words) :].unfold(0, self.negatives, 1)
        negative_weights = (negatives != centres[:, None]) * -counts.float()
        targets, weights = torch.cat([positives, negatives], 1), torch.cat([positive_weights, negative_weights], 1)
        return pair_loss(queries, self.outputs(rows), targets, weights) / len(words)
