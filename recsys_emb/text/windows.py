"""What word vectors are trained on: running text, each word's context in it, and sampled noise."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from recsys_emb.core.ops.bags import Bags

LONGEST_RUN = 1000  # tokens; text is also cut this often, so that one long sentence can fill many batches
FEWEST_STEPS, SMALLEST_BATCH, LARGEST_BATCH = 12, 64, 16_384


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
