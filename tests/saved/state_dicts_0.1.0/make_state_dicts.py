"""Writes state_dicts.pt: the `state_dict` of each public layer and of a Trainer, with the outputs that go with it.

Release 0.1.0 wrote the file beside this script. A later release only reads it.
"""

from copy import deepcopy
from pathlib import Path

import torch
from torch import nn

from recsys_emb import core

FILE = Path(__file__).with_name("state_dicts.pt")
INDICES = torch.tensor([[2, 5, 3], [4, 1, 0]])
VECTORS = torch.linspace(-1, 1, 24).view(2, 3, 4)
OPTIMIZERS = ("adagrad", "sparse-adam", "sgd")


def table():
    return core.Embedding(6, 4, padding_idx=0)


def layers():
    """Each with new random weights, and its input."""
    small = {"layers": 1, "hidden_dim": 4, "max_length": 3}
    return {
        "Embedding": (table(), INDICES),
        "pretrained Embedding": (core.Embedding.from_pretrained(torch.randn(6, 4), freeze=2), INDICES),
        "EmbeddingBag": (core.EmbeddingBag(6, 4, padding_idx=0), INDICES),
        "SinusoidalPositions": (core.SinusoidalPositions(3, 4, layer_norm=True), VECTORS),
        "LearnedPositions": (core.LearnedPositions(3, 4, layer_norm=True), VECTORS),
        "PoolingTower": (core.PoolingTower(table()), INDICES),
        "LSTMTower": (core.LSTMTower(table(), 2, layers=2), INDICES),
        "GRUTower": (core.GRUTower(table(), 2, bidirectional=False), INDICES),
        "TransformerTower": (core.TransformerTower(table(), positions="learned", layer_norm=True, **small), INDICES),
    }


def trainer(optimizer):
    def loss(model, indices):
        return (model(indices) - 1).square().sum()

    return core.Trainer(nn.Sequential(table(), nn.Linear(4, 1)), loss, optimizer=optimizer, device="cpu")


def after_another_epoch(trainer):
    """The model's output, which also depends on the state of both optimisers."""
    return trainer.fit([INDICES], epochs=1).model(INDICES).detach()


if __name__ == "__main__":
    torch.manual_seed(0)
    saved = {}
    for name, (layer, inputs) in layers().items():
        for weight in layer.parameters():  # so that none, not even a LayerNorm's, is what a new layer has
            weight.detach().add_(0.1 * torch.randn_like(weight))
        saved[name] = {"state": layer.state_dict(), "output": layer.eval()(inputs).detach()}
    for optimizer in OPTIMIZERS:
        fitted = trainer(optimizer).fit([INDICES], epochs=2)
        saved[optimizer] = {"state": deepcopy(fitted.state_dict()), "output": after_another_epoch(fitted)}
    with FILE.open("xb") as file:
        torch.save(saved, file)
