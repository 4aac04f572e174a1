"""A `state_dict` that release 0.1.0 wrote still loads, and gives what it gave then."""

import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

SCRIPT = runpy.run_path(str(Path(__file__).parent / "state_dicts_0.1.0/make_state_dicts.py"))
LAYERS = SCRIPT["layers"]()


@pytest.fixture(scope="module")
def saved():
    return torch.load(SCRIPT["FILE"], weights_only=True)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_loads_strictly_and_gives_the_recorded_output(name, saved):
    layer, inputs = LAYERS[name]
    layer.load_state_dict(saved[name]["state"], strict=True)
    assert_close(layer.eval()(inputs), saved[name]["output"])


@pytest.mark.parametrize("optimizer", SCRIPT["OPTIMIZERS"])
def test_a_trainer_goes_on_as_it_did(optimizer, saved):
    trainer = SCRIPT["trainer"](optimizer)
    trainer.load_state_dict(saved[optimizer]["state"])
    assert_close(SCRIPT["after_another_epoch"](trainer), saved[optimizer]["output"])
    assert len(trainer.history) == 3
