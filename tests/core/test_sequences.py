import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, tensor
from torch.testing import assert_close

from recsys_emb import DataError, SettingError, Trainer
from recsys_emb.core import (
    Embedding,
    GRUTower,
    LearnedPositions,
    LSTMTower,
    PoolingTower,
    SinusoidalPositions,
    TransformerTower,
    masked_pool,
    pad,
)
from recsys_emb.core.devices import seeded
from recsys_emb.core.sequence_towers import Dropout

SEQUENCES = [[], [2, 3, 4, 5], [], [6], [7, 2], []]
TOWERS = {
    "mean": PoolingTower,
    "lstm": partial(LSTMTower, layers=2),
    "one-way lstm": partial(LSTMTower, bidirectional=False, pooling="last"),
    "gru": partial(GRUTower, pooling="last"),
    "transformer": partial(TransformerTower, max_length=4),
    "causal": partial(TransformerTower, causal=True, positions="learned", layer_norm=True, pooling="last"),
}


@pytest.fixture(params=TOWERS)
def tower(request):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return TOWERS[request.param](Embedding(8, 12, padding_idx=0))


def test_pad_takes_any_kind_of_list_and_either_side():
    indices, mask = pad([np.array([0, 2, 3]), tensor([4]), ()], 2, padding_idx=9, side="left", keep="last")
    assert indices.tolist() == [[2, 3], [9, 4], [9, 9]]
    assert mask.tolist() == [[True, True], [False, True], [False, False]]
    assert pad([[0]]).mask.item() and pad([[]]).indices.shape == (1, 1) and len(pad([]).indices) == 0


@pytest.mark.parametrize("bad", ["猫", [1.5], 3, [[1]], ["a"], None])
def test_pad_names_a_sequence_that_is_not_indices(bad):
    with pytest.raises(DataError, match="Sequence 1"):
        pad([[1], bad])


@pytest.mark.parametrize(("mode", "expected"), [("sum", -6), ("mean", -3), ("max", -2), ("first", -2), ("last", -4)])
def test_pooling_ignores_whatever_lies_under_the_mask(mode, expected):
    vectors = tensor([[math.nan, -2, 9, -4, math.inf], [1, 1, 1, 1, 1]])[..., None].requires_grad_()
    pooled = masked_pool(vectors, tensor([[0, 1, 0, 1, 0], [0, 0, 0, 0, 0]]), mode)
    pooled.sum().backward()
    assert pooled.tolist() == [[expected], [0]]
    assert vectors.grad.isfinite().all() and not vectors.grad[0, ::2].any() and not vectors.grad[1].any()


def test_a_weighted_masked_mean():
    vectors, weights = tensor([[1.0, 5, 7]] * 2)[..., None], tensor([[3.0, 1, 9], [0, 0, 0]])
    assert masked_pool(vectors, tensor([[1, 1, 0]] * 2), weights=weights).tolist() == [[2], [0]]


@pytest.mark.parametrize("dim", [5, 6])
def test_sinusoids_follow_the_formula_and_are_a_buffer(dim):
    layer = SinusoidalPositions(9, dim)
    expected = [(math.sin, math.cos)[i % 2](7 / 10_000 ** (i // 2 * 2 / dim)) for i in range(dim)]
    assert_close(layer(torch.ones(1, 8, dim))[0, 7], 1 + tensor(expected))
    assert not list(layer.parameters()) and layer.double().weight.dtype == torch.float64


@pytest.mark.parametrize("kind", [SinusoidalPositions, LearnedPositions])
def test_positions_count_real_tokens_only(kind):
    layer, vectors = kind(2, 4, layer_norm=True), torch.randn(1, 4, 4)
    placed = layer(vectors, tensor([[0, 1, 0, 1]]))
    assert_close(placed[:, 1::2], nn.functional.layer_norm(vectors[:, 1::2] + layer.weight, [4]))
    assert not placed[:, ::2].any()
    with pytest.raises(DataError, match="4 tokens, and there are 2 positions"):
        layer(vectors)


@pytest.mark.parametrize("training", [True, False])
def test_neither_the_amount_nor_the_place_of_padding_changes_a_result(tower, training, device):
    tower.to(device).train(training)
    with torch.set_grad_enabled(training):  # torch's Transformer has another path for inference
        alone = torch.cat([tower(tensor([each], dtype=torch.long, device=device)) for each in SEQUENCES])
        right, left = (pad(SEQUENCES, side=side).indices.to(device) for side in ("right", "left"))
        holes = torch.stack([right, 0 * right], 2).flatten(1)
        for batch in (right, left, holes, nn.functional.pad(right, (3, 30))):
            assert_close(tower(batch), alone, atol=1e-4, rtol=1e-4)
        assert_close(tower(right.masked_fill(right == 0, -100), (right != 0).long()), alone, atol=1e-4, rtol=1e-4)
        assert_close(tower.states(left)[left != 0], tower.states(right)[right != 0], atol=1e-4, rtol=1e-4)
        assert not tower.states(left)[left == 0].any()
    assert alone.shape == (6, tower.output_dim) and alone.any(1).tolist() == [bool(each) for each in SEQUENCES]


def test_added_vectors_count_as_if_they_were_in_the_table(tower):
    indices, extra = pad(SEQUENCES, side="left").indices, torch.randn(8, 12)
    found = tower(indices, added=extra[indices])
    tower.table.weight.data[1:] += extra[1:]
    assert_close(found, tower(indices), atol=1e-4, rtol=1e-4)


def test_a_step_on_nothing_but_padding_leaves_the_table_alone(tower, device):
    before = tower.table.weight.detach().clone()
    Trainer(tower, lambda model, batch: (model(*batch) - 1).square().sum(), device=device).step(pad([[], []]))
    assert torch.equal(tower.table.weight.cpu(), before)
    assert all(weight.isfinite().all() for weight in tower.parameters())


def test_all_but_the_mean_can_learn_word_order(tower):
    model = nn.Sequential(tower, nn.Linear(tower.output_dim, 2))
    batch = pad([[2, 3], [3, 2], [4, 2, 3], [3, 2, 4]]).indices, tensor([0, 1, 0, 1])
    trainer = Trainer(
        model, lambda model, each: nn.functional.cross_entropy(model(each[0]), each[1]), dense_learning_rate=0.01
    )
    assert (trainer.fit([batch], epochs=60).history[-1]["loss"] < 0.1) == (type(tower) is not PoolingTower)


@pytest.mark.parametrize(("kind", "torchs"), [(LSTMTower, nn.LSTM), (GRUTower, nn.GRU)])
def test_a_recurrent_tower_is_torchs_network_on_packed_sequences(kind, torchs):
    tower = kind(Embedding(8, 3, padding_idx=0), 5, layers=2, pooling="last")
    twin = torchs(3, 5, 2, batch_first=True, bidirectional=True)
    twin.load_state_dict(
        {
            name.replace("l0", f"l{depth}{suffix}"): weight
            for cells, suffix in ((tower.onward, ""), (tower.reverse, "_reverse"))
            for depth, cell in enumerate(cells)
            for name, weight in cell.state_dict().items()
        }
    )
    indices, mask = pad([[2, 3, 4], [5]])
    states, final = twin(nn.utils.rnn.pack_padded_sequence(tower.table(indices), mask.sum(1), batch_first=True))
    assert_close(tower.states(indices), nn.utils.rnn.pad_packed_sequence(states, batch_first=True)[0])
    assert_close(tower(indices), torch.cat(list((final[0] if kind is LSTMTower else final)[-2:]), 1))


@pytest.mark.parametrize("causal", [True, False])
def test_a_causal_transformer_does_not_look_ahead(causal):
    first, second = TransformerTower(Embedding(8, 8), causal=causal).states(tensor([[2, 3, 4], [2, 3, 5]]))
    assert torch.allclose(first[:2], second[:2], atol=1e-5) == causal


@pytest.mark.parametrize("options", [{"heads": 3}, {"positions": "rotary"}, {"dropout": 1}, {"pooling": "cls"}])
def test_bad_options_are_named(options):
    with pytest.raises(SettingError, match=next(iter(options))):
        TransformerTower(Embedding(8, 8), **options)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    layer, ones = Dropout(share), torch.ones(333, 601)
    with seeded([0], ones.device):
        dropped = layer(ones)
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.03) and torch.equal(layer.eval()(ones), ones)
