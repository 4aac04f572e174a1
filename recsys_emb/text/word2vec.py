"""Skip-gram and CBOW with negative sampling (Mikolov et al., 2013), fitted by the Trainer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb import checks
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

LONGEST_RUN = 1000  # tokens; text is also cut this often, so that one long sentence can fill many batches
FEWEST_STEPS, SMALLEST_BATCH, LARGEST_BATCH = 12, 64, 16_384
LEARNING_RATE = 0.12  # at a width of 100
TOKENS_PER_COUNT = 20_000  # by default a word must occur once in so many tokens, or five times
FEWEST_TOKENS_READ = 1_000_000


class Window(NamedTuple):
    words: Tensor
    near: Tensor  # by word: which of the places `around` it are its context
    noise: Tensor  # the negatives of word n start at place n
    contexts: Tensor | None = None  # the words that are `near`, one context after another

    def with_contexts(self) -> "Window":
        return self._replace(contexts=around(self.words, self.near.shape[1] // 2).masked_select(self.near))


class Windows:
    """Each pass shuffles the sentences and draws afresh, with torch's global generator."""

    def __init__(self, sentences: Bags, window: int, negatives: int, subsample: float | None) -> None:
        self.window, self.negatives, self.device = window, negatives, sentences.indices.device
        cuts = torch.arange(0, len(sentences.indices), LONGEST_RUN, device=self.device)
        self.runs = Bags(torch.cat([sentences.offsets, cuts]).unique(), sentences.indices, sentences.weights)
        counts = sentences.indices.bincount().double()
        # In a tiny vocabulary every word is common, so none is skipped until it is commoner than the average.
        excess = counts / counts.sum() / max(subsample or 1, 1 / len(counts))
        self.chances = ((excess.sqrt() + 1) / excess).clamp(max=1).float()  # of being kept
        kept = float((self.chances * counts).sum())
        batch = min(LARGEST_BATCH, max(SMALLEST_BATCH, kept / FEWEST_STEPS))
        self.span = int(batch * len(sentences.indices) / kept)
        shares, size = (counts**0.75).cumsum(0), max(2**16, 32 * len(counts))
        points = (torch.arange(size, dtype=torch.float64, device=self.device) + 0.5) / size
        self.noise = torch.searchsorted(shares / shares[-1], points)

    def __iter__(self) -> Iterator[Window]:
        distances = torch.arange(-self.window, self.window + 1, device=self.device).abs()
        distances[self.window] = self.window + 1  # a word is not its own context
        order = torch.randperm(len(self.runs), device=self.device)
        _, sizes = (self.runs.lengths[order].cumsum(0) // self.span).unique_consecutive(return_counts=True)
        for chosen in order.split(sizes.tolist()):
            runs = self.runs.take(chosen)
            keep = torch.rand_like(runs.weights) < self.chances[runs.indices]
            runs = runs.where(keep) if keep.any() else runs
            words, owners = runs.indices, runs.owners + 1
            reach = torch.randint_like(words, 1, self.window + 1)  # so that near words count more
            near = (around(owners, self.window) == owners[:, None]) & (distances <= reach[:, None])
            draws = torch.randint(len(self.noise), (len(words) + self.negatives - 1,), device=self.device)
            yield Window(words, near, self.noise[draws])


def around(values: Tensor, window: int) -> Tensor:
    """For each place, the values from `window` before it to `window` after it; 0 beyond the ends."""
    return functional.pad(values, (window, window)).unfold(0, 2 * window + 1, 1)


@dataclass(frozen=True)
class Options:
    method: str
    dim: int
    window: int
    negatives: int
    subsample: float | None
    min_count: int | None
    epochs: int | None
    seed: int

    @classmethod
    def checked(
        cls, method: Any, dim: Any, window: Any, negatives: Any, subsample: Any, min_count: Any, epochs: Any, seed: Any
    ) -> Self:
        return cls(
            checks.one_of("method", method, ("skip-gram", "cbow")),
            checks.whole_number("dim", dim, most=checks.LARGEST_DIM),
            checks.whole_number("window", window, most=100),
            checks.whole_number("negatives", negatives, most=100),
            None if subsample is None else checks.fraction("subsample", subsample) or None,
            None if min_count is None else checks.whole_number("min_count", min_count),
            None if epochs is None else checks.whole_number("epochs", epochs),
            checks.seed_number(seed),
        )


def learn(
    tokens: Tokens, options: Options, device: torch.device, progress: bool | None
) -> tuple[pd.DataFrame, History]:
    """Vectors indexed by word, commonest first, and each epoch's loss."""
    min_count = options.min_count or min(5, 1 + len(tokens.values) // TOKENS_PER_COUNT)
    encoder = CategoryEncoder(min_count, by_frequency=True)
    sentences = tokens.as_bags(encoder.fit_transform(tokens.values))
    sentences = sentences.where(sentences.indices >= RESERVED)
    if not (sentences.lengths > 1).any():
        raise DataError(
            f"There is nothing to learn from: no sentence has two words that occur at least min_count={min_count} "
            "times. Pass whole sentences, each a string or a list of tokens."
        )
    epochs = options.epochs or int(np.clip(FEWEST_TOKENS_READ // len(sentences.indices), 5, 50))
    model = build_for_training(lambda: _Word2Vec(len(encoder), options), device)
    rate = LEARNING_RATE * (100 / options.dim) ** 0.5
    windows = Windows(sentences.to(device), options.window, options.negatives, options.subsample)
    trainer = Trainer(model, learning_rate=rate, seed=options.seed, device=device, progress=progress, distributed=False)
    trainer.fit(windows if options.method == "skip-gram" else lambda: map(Window.with_contexts, windows), epochs=epochs)
    return pd.DataFrame(model.inputs.weight.detach()[RESERVED:].cpu().numpy(), encoder.categories), trainer.history


class _Word2Vec(nn.Module):
    """Skip-gram picks each word's context out from noise, and CBOW the word from the mean of its context.

    All the contexts of a word share its negatives, which count once for each. That saves most of skip-gram's work.
    """

    def __init__(self, row_count: int, options: Options) -> None:
        super().__init__()
        kind, generator = Embedding if options.method == "skip-gram" else EmbeddingBag, torch.Generator()
        self.inputs = kind(row_count, options.dim, init="uniform", generator=generator.manual_seed(options.seed))
        self.outputs = Embedding(row_count, options.dim, init="zeros")
        self.window, self.negatives = options.window, options.negatives

    def forward(self, batch: Window) -> Tensor:
        words, near, noise, contexts = batch
        rows, places = unique_with_inverse(torch.cat([words, noise]))
        own, counts = places[: len(words)], near.sum(1, keepdim=True)
        if isinstance(self.inputs, Embedding):
            queries, wanted, signs = self.inputs(words), around(own, self.window), near.float()
        else:
            queries = self.inputs(contexts, (counts.cumsum(0) - counts)[:, 0])
            counts = counts.clamp(max=1)
            wanted, signs = own[:, None], counts.float()
        unwanted = places[len(words) :].unfold(0, self.negatives, 1)
        against = (unwanted != own[:, None]) * -counts.float()
        pairs = torch.cat([wanted, unwanted], 1), torch.cat([signs, against], 1)
        return pair_loss(queries, self.outputs(rows), *pairs) / len(words)
