import inspect
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from recsys_emb import DataError, SettingError, Trainer
from recsys_emb.core import Embedding, EmbeddingBag, bpr_loss, masked_pool, sampled_softmax_loss, suggest_dim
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


@pytest.mark.parametrize(("mode", "expected"), [("sum", 6), ("mean", 3), ("max", 4)])
def test_a_last_offset_closes_the_last_bag_in_every_mode(mode, expected):
    layer = bag([2.0, 4.0, 9.0], mode, include_last_offset=True)
    assert layer(tensor([0, 1, 2]), tensor([0, 2])).tolist() == [[expected]]


@pytest.mark.parametrize("mode", MODES)
def test_batches_with_no_tokens_or_no_bags(mode):
    layer, nothing = EmbeddingBag(3, 2, padding_idx=0, mode=mode), torch.zeros(2, 0, dtype=torch.long)
    assert layer(nothing).tolist() == [[0, 0], [0, 0]]
    assert layer(nothing.T).shape == (0, 2)


def gradient_of(layer, loss, by_trainer):
    if not by_trainer:
        loss(layer).backward()
        return layer.weight.grad.to_dense()
    with torch.no_grad():
        loss(layer)  # caps the norms
    before = layer.weight.detach().clone()
    Trainer(layer, lambda model, _: loss(model), optimizer="sgd", learning_rate=1, device="cpu").step(None)
    return before - layer.weight.detach() if layer.sparse else layer.weight.grad


@pytest.mark.parametrize("by_trainer", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("by_frequency", [False, True])
@pytest.mark.parametrize("max_norm", [None, 0.5])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_every_combination_of_options_gives_the_gradient_of_torchs_dense_lookup(
    mode, max_norm, by_frequency, sparse, by_trainer
):
    batch, upstream = tensor([[2, 2, 5, 0], [1, 2, 0, 0]]), torch.randn(2, 3)
    options = {"padding_idx": 0, "max_norm": max_norm, "norm_type": 1.0, "scale_grad_by_freq": by_frequency}
    twin = torch.nn.Embedding(6, 3, **options)
    kind = partial(EmbeddingBag.from_pretrained, mode=mode) if mode else Embedding.from_pretrained
    layer = kind(twin.weight, freeze=False, sparse=sparse, **options)
    expected = (masked_pool(twin(batch), batch != 0, mode or "sum") * upstream).sum()
    expected.backward()

    def loss(layer):
        return ((layer(batch) if mode else layer(batch).sum(1)) * upstream).sum()

    assert_close(loss(layer), expected)
    assert_close(layer.weight, twin.weight)
    assert_close(gradient_of(layer, loss, by_trainer), twin.weight.grad)
    assert by_trainer or layer.weight.grad.is_sparse == sparse


@pytest.mark.parametrize("sparse", [False, True])
def test_frequency_scaling_gives_each_row_of_a_bag_a_gradient_of_one(sparse):
    layer = EmbeddingBag(6, 1, mode="sum", scale_grad_by_freq=True, sparse=sparse)
    layer(tensor([[2, 2, 5]])).sum().backward()
    assert layer.weight.grad.to_dense()[:, 0].tolist() == [0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_norm_cap_spares_an_earlier_use_of_the_whole_table_and_the_callers_array(kind):
    vectors = np.array([[3, 4], [6, 8]], np.float32)
    layer = kind.from_pretrained(vectors, freeze=False, max_norm=1)
    (layer.weight.square().sum() + layer(tensor([[0]])).sum()).backward()
    assert_close(layer.weight.detach(), tensor([[0.6, 0.8], [6, 8]]))
    assert_close(layer.weight.grad, tensor([[2.2, 2.6], [12, 16]]))
    assert vectors.tolist() == [[3, 4], [6, 8]]


@pytest.mark.parametrize("by_trainer", [False, True])
def test_weights_that_are_learned_get_their_gradient(by_trainer):
    layer = EmbeddingBag.from_pretrained([[1.0], [5.0]], freeze=False, mode="sum")
    weights = torch.ones(1, 2, requires_grad=True)
    gradient_of(layer, lambda layer: layer(tensor([[0, 1]]), None, weights).sum(), by_trainer)
    assert weights.grad.tolist() == [[1, 5]]


@pytest.mark.parametrize(
    ("init", "spread"),
    [("unit", 0.1), ("normal", 1), ("uniform", 12**-0.5 / 100), ("xavier", (2 / 500) ** 0.5), ("zeros", 0)],
)
def test_each_initialisation_has_its_spread_and_can_be_made_again(init, spread):
    layer = Embedding(400, 100, padding_idx=-1, init=init)
    for _ in range(2):
        assert layer.weight.std().item() == pytest.approx(spread, rel=0.03) and not layer.weight[-1].any()
        layer.weight.data += 1
        layer.reset_parameters()


def test_a_function_may_initialise():
    assert EmbeddingBag(2, 1, padding_idx=0, init=torch.nn.init.ones_).weight.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    "options", [{"max_norm": 0}, {"norm_type": -1}, {"init": "he"}, {"padding_idx": 3}, {"mode": "min"}, {"sparse": 2}]
)
def test_bad_options_are_refused_when_the_layer_is_built(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        EmbeddingBag(3, 2, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((tensor([[1.0]]),), "int64"),
        ((tensor([1]),), "offsets"),
        ((tensor([[1]]), tensor([0])), "offsets"),
        ((tensor([[1]]), None, torch.ones(2)), "shape"),
    ],
)
def test_a_malformed_batch_is_named(arguments, message):
    with pytest.raises(DataError, match=message):
        EmbeddingBag(3, 2)(*arguments)


@pytest.mark.parametrize(("count", "dim"), [(1, 2), (47, 3), (81, 3), (82, 4), (10**4, 10), (10**6, 32)])
def test_categories_get_about_their_fourth_root(count, dim):
    assert suggest_dim(count) == dim


def test_words_get_the_customary_widths():
    assert [suggest_dim(10**power, words=True) for power in range(2, 8)] == [50, 50, 64, 200, 512, 512]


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


@pytest.mark.parametrize(("ours", "torchs"), [(Embedding, torch.nn.Embedding), (EmbeddingBag, torch.nn.EmbeddingBag)])
def test_the_arguments_are_torchs_in_torchs_order(ours, torchs):
    expected = list(inspect.signature(torchs).parameters)
    assert list(inspect.signature(ours).parameters)[: len(expected)] == expected
    values = {"padding_idx": 1, "max_norm": 3.0, "norm_type": 1.0, "scale_grad_by_freq": True, "sparse": False}
    values |= {"mode": "sum", "include_last_offset": True}
    names = list(inspect.signature(torchs.from_pretrained).parameters)[2:]
    layer = ours.from_pretrained(torch.ones(3, 2), False, *map(values.get, names), dtype=torch.float64)
    assert all(getattr(layer, name) == values[name] for name in names) and layer.weight.dtype == torch.float64
    assert ours(3, 2, device="meta").weight.is_meta and torch.nn.utils.skip_init(ours, 3, 2).weight.is_cpu


def test_a_padding_row_in_the_place_of_a_bags_max_norm_is_pointed_out():
    with pytest.raises(SettingError, match="padding_idx=0"):
        EmbeddingBag(3, 2, 0)
