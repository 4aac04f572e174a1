import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from recsys_emb import SettingError
from recsys_emb.core import Embedding, EmbeddingBag, bpr_loss, sampled_softmax_loss
from recsys_emb.core.towers import EmbeddingTower

MODES = ["sum", "mean", "max"]


def bag(values, mode, **options):
    return EmbeddingBag.from_pretrained(tensor(values)[:, None], mode=mode, sparse=False, **options)


@pytest.mark.parametrize(("mode", "expected"), [("sum", 6), ("mean", 3), ("max", 4)])
def test_a_bag_ends_where_the_next_begins(mode, expected):
    assert bag([2.0, 4.0, 9.0], mode)(tensor([0, 1, 2]), tensor([0, 2])).tolist() == [[expected], [9]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("offsets", "expected"), [([0, 0, 1], [0, 2, 4]), ([0, 1, 1], [2, 0, 4]), ([0, 1, 2], [2, 4, 0])]
)
def test_an_empty_bag_pools_to_zeros_anywhere(mode, offsets, expected):
    assert bag([2.0, 4.0], mode)(tensor([0, 1]), tensor(offsets))[:, 0].tolist() == expected


@pytest.mark.parametrize("mode", MODES)
def test_padding_changes_no_result(mode):
    layer = bag([7.0, -2.0, -4.0], mode, padding_idx=0)
    assert torch.equal(layer(tensor([[1, 2]])), layer(tensor([[0, 1, 2, 0]])))
    assert layer(tensor([[0, 0]])).item() == 0


def test_weighted_mean():
    weights = tensor([[3.0, 1.0], [0.0, 0.0]])
    assert bag([1.0, 5.0], "mean")(tensor([[0, 1], [0, 1]]), None, weights).tolist() == [[2], [0]]


def test_loading_zeroes_the_padding_row_but_not_the_callers_array():
    vectors = torch.ones(3, 2)
    assert Embedding.from_pretrained(vectors, padding_idx=0).weight.tolist() == [[0, 0], [1, 1], [1, 1]]
    assert vectors.sum() == 6


def test_what_torch_would_reject_in_the_backward_pass_is_refused_at_once():
    with pytest.raises(SettingError, match="sparse=False"):
        EmbeddingBag(3, 2, mode="max")


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_the_layers_work_with_torchs_own_optimiser(kind):
    layer = kind(5, 2)
    before, optimiser = layer.weight.detach().clone(), torch.optim.SparseAdam(layer.parameters())
    layer(tensor([[1, 3]])).sum().backward()
    optimiser.step()
    assert (layer.weight != before).any(1).tolist() == [False, True, False, True, False]


def test_a_tower_gives_the_directions_and_gradients_of_torchs_normalize():
    layer, rows, upstream = Embedding(5, 3, padding_idx=0, sparse=False), torch.tensor([4, 0, 2, 4]), torch.randn(4, 3)
    ours, theirs = EmbeddingTower(layer)(rows), torch.nn.functional.normalize(layer(rows))
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(each, layer.weight, upstream) for each in (ours, theirs)))


def test_sampled_softmax_is_cross_entropy_with_shared_negatives():
    positives, negatives, owners = torch.randn(5), torch.randn(2, 7), tensor([0, 0, 1, 1, 1])
    logits = torch.cat([positives[:, None], negatives[owners]], 1)
    expected = torch.nn.functional.cross_entropy(logits, torch.zeros(5, dtype=torch.long))
    assert_close(sampled_softmax_loss(positives, negatives, owners=owners), expected)


@pytest.mark.parametrize("loss", [sampled_softmax_loss, bpr_loss])
def test_losses_ignore_what_is_masked(loss):
    positives, negatives = tensor([2.0, 9.0]), tensor([[1.0, -math.inf], [0.0, 0.0]])
    assert loss(positives, negatives, weights=tensor([True, False])).item() == pytest.approx(math.log1p(math.exp(-1)))
    assert loss(positives, negatives, weights=torch.zeros(2)).item() == 0


@pytest.mark.parametrize("loss", [sampled_softmax_loss, bpr_loss])
def test_a_query_with_no_negatives_has_no_gradient(loss):
    positives, negatives = torch.ones(1, requires_grad=True), torch.full((1, 2), -math.inf, requires_grad=True)
    loss(positives, negatives).backward()
    assert positives.grad.tolist() == [0] and negatives.grad.tolist() == [[0, 0]]
