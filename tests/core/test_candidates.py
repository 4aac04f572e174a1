"""A few candidates score as they do in the whole row, and at no more than their own cost."""

import pytest
import torch

from recsys_emb.core import ranking
from recsys_emb.core.ops import sparse
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ranking import DenseTerm, Scores, SparseTerm

WIDTH = 5000


@pytest.fixture
def scores(monkeypatch):
    monkeypatch.setattr(sparse, "MIN_SPARSE_WIDTH", 0)
    generator = torch.Generator().manual_seed(0)

    def bags(count, length, width):
        indices = torch.randint(width, (count, length), generator=generator)
        return Bags(
            torch.arange(count + 1) * length, indices.flatten(), torch.randn(count * length, generator=generator)
        )

    queries, table, (factors, norm_factors) = (
        torch.rand(shape, generator=generator) for shape in ((6, 8), (8, WIDTH), (2, WIDTH))
    )
    terms = [
        SparseTerm(bags(6, 9, 50), bags(50, 90, WIDTH), *given) for given in ((), (factors,), (factors, norm_factors))
    ]
    return Scores(WIDTH, DenseTerm(queries, table.T), terms)


def whole(scores):
    return torch.cat([block.clone() for _, _, block in scores.blocks()])


def test_cells_are_those_of_the_whole_matrix_and_no_row_is_made(scores, monkeypatch):
    owners, items = torch.tensor([0, 0, 0, 2, 5, 5]), torch.tensor([7, 4999, 7, 0, 1234, 8])
    expected = whole(scores)[owners, items]
    monkeypatch.setattr(Scores, "blocks", None)
    torch.testing.assert_close(scores.at(Bags.from_pairs(owners, items, 6)), expected)


def test_a_narrow_filter_gives_the_lists_of_the_whole_catalogue(scores, monkeypatch):
    allowed = torch.arange(WIDTH) % 400 == 3
    banned = Bags.from_pairs(torch.tensor([0, 0, 3]), torch.tensor([3, 403, 5]), 6)
    with monkeypatch.context() as patch:
        patch.setattr(ranking, "MIN_WIDTH_FOR_CELLS", 10**9)
        expected = scores.top(12, allowed, banned)
    monkeypatch.setattr(Scores, "blocks", None)
    found = scores.top(12, allowed, banned)
    assert torch.equal(found.items, expected.items) and found.items[0, -1] == -1
    torch.testing.assert_close(found.scores[found.items >= 0], expected.scores[found.items >= 0])
