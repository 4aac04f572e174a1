import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from recsys_emb import CategoryEncoder, DataError, SettingError, Trainer
from recsys_emb.core import Embedding, EmbeddingBag

TABLE = pd.DataFrame([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], ["猫", "犬", "魚"])
ENCODER = CategoryEncoder.from_categories(["犬", "鳥", "猫"])
EVERY_ROW = torch.arange(5)[None]


def lower(layer, rows):
    return layer(rows).sum()


@pytest.mark.parametrize("convert", [np.array, tensor, list, lambda rows: np.asfortranarray(rows, np.float16)])
def test_vectors_by_row_set_the_width_and_are_copied(convert):
    vectors = convert([[1.0, 2.0], [3.0, 4.0]])
    layer = Embedding.from_pretrained(vectors, freeze=False)
    Trainer(layer, lower, optimizer="sgd", learning_rate=1).step(tensor([1]))
    assert layer.weight.tolist() == [[1, 2], [2, 3]] and layer.weight.dtype == torch.float32
    assert np.asarray(vectors).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("vectors", [TABLE, TABLE.T.to_dict("list"), pd.Series(list(TABLE.to_numpy()), TABLE.index)])
def test_vectors_by_key_land_on_their_rows_and_spare_the_padding(vectors):
    layer = Embedding.from_pretrained(vectors, encoder=ENCODER)
    assert layer.weight[[0, 2, 4]].tolist() == [[0, 0], [3, 4], [1, 2]] and layer.padding_idx == 0
    assert layer.weight[3].all()
    assert layer.coverage.to_dict() == {"found": 2, "total": 3, "share": 2 / 3, "missing": ["鳥"]}
    assert str(layer.coverage) == "2 of 3 (66.7%) have a pretrained vector. Missing: '鳥'"


def test_keys_are_matched_as_text():
    layer = Embedding.from_pretrained({"7": [1.0], "007": [2.0]}, encoder=CategoryEncoder().fit([7]))
    assert layer.weight[2].item() == 1


def test_rows_without_a_vector_are_spread_as_those_with_one():
    vectors = pd.DataFrame(np.random.default_rng(0).normal([5, -5], [0.1, 3], (2000, 2)))
    drawn = Embedding.from_pretrained(vectors, encoder=CategoryEncoder().fit(range(4000))).weight[2002:]
    assert_close(drawn.mean(0), tensor([5.0, -5]), rtol=0.1, atol=0)
    assert_close(drawn.std(0), tensor([0.1, 3]), rtol=0.1, atol=0)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (TABLE.reset_index(drop=True), "No key of the vectors"),
        (TABLE.reset_index(), "belong in its index"),
        (TABLE.set_axis(["猫", "犬", "猫"]), "'猫' is there twice"),
        (TABLE.replace(4.0, np.nan), "of '犬' holds a NaN"),
        ({"猫": [1.0], "犬": [1.0, 2.0]}, "one length"),
        (TABLE.to_numpy(), "matched by key"),
        (TABLE[:0], "shape"),
    ],
)
def test_unusable_vectors_are_refused_with_the_cause(vectors, message):
    with pytest.raises(DataError, match=message):
        Embedding.from_pretrained(vectors, encoder=ENCODER)


@pytest.mark.parametrize("freeze", [-1, 0.5, "yes", None])
def test_a_bad_freeze_is_named(freeze):
    with pytest.raises(SettingError, match="freeze"):
        Embedding.from_pretrained(TABLE, freeze)


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
@pytest.mark.parametrize("optimizer", ["adagrad", "sparse-adam", "sgd", "dense"])
def test_given_rows_wait_and_then_move_slowly_while_the_others_learn_throughout(device, kind, optimizer):
    layer = kind.from_pretrained(TABLE, 2, encoder=ENCODER, sparse=optimizer != "dense")
    options = {"dense_learning_rate": 0.1, "weight_decay": 0} if optimizer == "dense" else {"optimizer": optimizer}
    trainer = Trainer(layer, lower, fine_tune_factor=0.25, device=device, **options)
    for factor in (0, 0, 0.25, 0.25):
        before = layer.weight.detach().clone()
        trainer.fit([EVERY_ROW], epochs=1)
        padding, _, given, missing, _ = (before - layer.weight.detach())[:, 0].tolist()
        assert padding == 0 and missing > 0 and given == pytest.approx(factor * missing, rel=1e-2, abs=0)


def test_a_frozen_table_never_moves():
    model = torch.nn.Sequential(Embedding.from_pretrained(TABLE, encoder=ENCODER), torch.nn.Linear(2, 1))
    before = model[0].weight.clone()
    Trainer(model, lower).fit([EVERY_ROW], epochs=3)
    assert torch.equal(model[0].weight.cpu(), before)


@pytest.mark.parametrize(("freeze", "epochs_run"), [(4, 6), (20, 3)])
def test_early_stopping_waits_for_a_thaw_that_is_to_come(freeze, epochs_run):
    trainer = Trainer(Embedding.from_pretrained(TABLE, freeze, encoder=ENCODER), lower)
    assert len(trainer.fit([EVERY_ROW], epochs=20, validate=lambda _: 0, patience=2).history) == epochs_run


def test_the_schedule_goes_on_from_a_saved_state():
    first, second = (Trainer(Embedding.from_pretrained(TABLE, 2), lower) for _ in range(2))
    second.load_state_dict(copy.deepcopy(first.fit([tensor([1])], epochs=2).state_dict()))
    assert second.fit([tensor([1])], epochs=1).model.weight[1, 0] < 3
