"""Which rows to hold out. Each function gives a mask over the rows, and every user keeps at least one."""

import numpy as np


def hold_out_latest(users: np.ndarray, times: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Each user's latest rows; of equal times, the later in the file.

    A user's count is rounded up or down by chance, so that short histories have their part in the result.
    """
    counts = np.bincount(users)
    chance = np.random.default_rng(seed).random(len(counts))
    held = np.minimum((counts * share + chance).astype(np.int64), counts - 1)
    order = np.lexsort((times, users))
    later_rows = np.cumsum(counts)[users[order]] - 1 - np.arange(len(users))
    mask = np.empty(len(users), bool)
    mask[order] = later_rows < held[users[order]]
    return mask


def hold_out_random(users: np.ndarray, share: float, seed: int) -> np.ndarray:
    return hold_out_latest(users, np.random.default_rng([seed, 1]).random(len(users)), share, seed)
