"""Where the rows of a trained part start: at the matrix's strongest patterns, which are worth several epochs."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.layers import Embedding
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import WarmStart, item_singular_vectors, procrustes_rotation
from recsys_emb.recommend.given_vectors import GivenVectors
from recsys_emb.recommend.parts.job import Job

NOISE = 0.1
FOR_GOOD = 10**9  # epochs


def random_rows(dim: int, job: Job) -> Tensor:
    rows = torch.randn(job.item_count, dim, generator=torch.Generator().manual_seed(job.seed))
    return normalize(rows).to(job.device)


def given_rows(vectors: GivenVectors, job: Job) -> Tensor:
    rows = normalize(vectors.table).to(job.device)
    rows[rows.norm(dim=1) == 0] = rows.mean(0)  # a row of zeros has no direction to turn from
    return rows


def held(rows: Tensor, given: Tensor, freeze: bool | int) -> Embedding:
    """A table in which `freeze` binds only the `given` rows."""
    return Embedding.from_pretrained(rows).set_freeze(FOR_GOOD if freeze is True else freeze, given)


def first_rows(histories: Bags, dim: int, job: Job) -> tuple[Tensor, Tensor]:
    """The rows, and the patterns that they came from."""
    patterns = item_singular_vectors(histories, job.item_count, dim, job.seed)
    return normalize(NOISE * random_rows(dim, job) + normalize(patterns, eps=1e-3)), patterns


def moved_rows(rows: Tensor, earlier: WarmStart, histories: Bags, job: Job) -> tuple[Tensor, Tensor]:
    """Each row moves as its item has among the patterns, and keeps what training added. A new row is of zeros."""
    patterns = item_singular_vectors(histories, job.item_count, rows.shape[1], job.seed, earlier)
    # Patterns are found up to a rotation, so they are turned to where the earlier ones lay.
    before = normalize(earlier.patterns, eps=1e-3)
    patterns = patterns @ procrustes_rotation(normalize(patterns, eps=1e-3), before)
    rows = torch.where(rows.any(1, keepdim=True), rows, NOISE * random_rows(rows.shape[1], job))
    moved = rows + normalize(patterns, eps=1e-3) - before
    return normalize(moved) * rows.norm(dim=1, keepdim=True).clamp(min=1), patterns
