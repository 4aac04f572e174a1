"""The best k columns of each row of scores."""

import numpy as np
import torch
from torch import Tensor

from recsys_emb.core.ops import jit
from recsys_emb.core.ops.bags import Bags

STRIDE = 64


def top_k(scores: Tensor, k: int, allowed: Tensor, banned: Bags, floor: float = -np.inf) -> tuple[Tensor, Tensor]:
    """The columns and scores of the best k, best first; of equal scores, the lower column comes first.

    A candidate is `allowed` (a mask of columns), not `banned` for its row, and scores above `floor`.
    Where candidates run out, the column is -1. `scores` is overwritten.
    """
    if jit.fused(scores):
        columns = torch.from_numpy(np.full((len(scores), k), -1))
        best = torch.from_numpy(np.full((len(scores), k), floor, np.float32))
        jit.run(_scan, len(scores), 16, scores, allowed, banned.offsets, banned.indices, columns, best)
        return columns, best
    scores[banned.owners, banned.indices] = -np.inf
    scores.masked_fill_(~allowed, -np.inf)
    # torch.topk orders ties as it likes, so rank integers that hold the score's bits above the column.
    bits = (scores + 0.0).view(torch.int32)
    keys = torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).long() << 32
    columns = keys.sub_(torch.arange(scores.shape[1], device=scores.device)).topk(k).indices
    best = scores.gather(1, columns)
    return columns.masked_fill(best <= floor, -1), best.clamp(min=floor)


@jit.kernel
def _scan(
    start: int,
    stop: int,
    scores: np.ndarray,
    allowed: np.ndarray,
    banned_offsets: np.ndarray,
    banned: np.ndarray,
    columns: np.ndarray,
    best: np.ndarray,
) -> None:
    k, width = best.shape[1], scores.shape[1]
    for row in range(start, stop):
        line, heap, names = scores[row], best[row], columns[row]
        for entry in range(banned_offsets[row], banned_offsets[row + 1]):
            line[banned[entry]] = -np.inf
        bar = heap[0]
        for first in range(0, width, STRIDE):
            if first + STRIDE <= width:
                # Most runs hold nothing above the k-th score, and this test is a few vector instructions.
                above = np.int32(0)
                for step in range(STRIDE):
                    above = np.int32(above + (line[np.uint64(first + step)] > bar))
                if above == 0:
                    continue
            for column in range(np.uint64(first), np.uint64(min(first + STRIDE, width))):
                if line[column] > bar and allowed[column]:
                    _replace_worst(heap, names, k, line[column], np.int64(column))
                    bar = heap[0]
        for size in range(k - 1, 0, -1):
            score, name = heap[size], names[size]
            heap[size], names[size] = heap[0], names[0]
            _replace_worst(heap, names, size, score, name)


@jit.kernel
def _replace_worst(heap: np.ndarray, names: np.ndarray, size: int, score: float, name: int) -> None:
    """Put an entry in place of the root of a heap that keeps its worst entry there."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _worse(heap[child + 1], names[child + 1], heap[child], names[child])
        if not _worse(heap[child], names[child], score, name):
            break
        heap[place], names[place] = heap[child], names[child]
        place = child
    heap[place], names[place] = score, name


@jit.kernel
def _worse(score: float, name: int, other_score: float, other_name: int) -> bool:
    return (score < other_score) | ((score == other_score) & (name > other_name))
