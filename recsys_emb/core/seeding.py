"""Repeatable use of torch's global generators."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(entropy: Sequence[int], device: torch.device) -> Iterator[None]:
    """Dropout, shuffling and torch's own layers draw on the global generators: seed them, then restore."""
    with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
        reseed(entropy, device)
        yield


def reseed(entropy: Sequence[int], device: torch.device) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
