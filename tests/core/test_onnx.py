import numpy as np
import onnxruntime
import pytest
import torch
from torch import tensor
from torch.export import Dim

from recsys_emb import core
from recsys_emb.core import Embedding, EmbeddingBag

# Torch's exporter warns of its own internals.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning")

# Each kind of input: one to export with, and one of other sizes, with padding at either side and an empty row.
PADDED = (tensor([[2, 3, 0], [4, 5, 6]]),), (tensor([[0, 0, 7, 2, 2], [0] * 5, [3, 0, 8, 1, 0], [1, 2, 3, 4, 5]]),)
BAGS = (
    (tensor([2, 3, 4]), tensor([0, 2]), tensor([1.0, 2.0, 3.0])),
    (tensor([5, 0, 5, 1, 8, 0]), tensor([0, 0, 3, 5, 6]), tensor([1.0, 2.0, 0.5, 4.0, 1.0, 1.0])),
)
UNWEIGHTED = tuple(arguments[:2] for arguments in BAGS)


def table(kind=Embedding, **options):
    return kind(9, 8, padding_idx=0, init="normal", **options)


MODELS = {
    "EmbeddingTower": (lambda: core.EmbeddingTower(table(max_norm=1.0)), PADDED),
    "FeatureTower": (lambda: core.FeatureTower(table()), UNWEIGHTED),
    "BagTower": (lambda: core.BagTower(table(EmbeddingBag, max_norm=1.0)), BAGS),
    "max of a bag": (lambda: table(EmbeddingBag, mode="max"), PADDED),
    "PoolingTower": (lambda: core.PoolingTower(table(), pooling="last"), PADDED),
    "LSTMTower": (lambda: core.LSTMTower(table(), 4), PADDED),
    "GRUTower": (lambda: core.GRUTower(table(), 4, pooling="last"), PADDED),
    "TransformerTower": (lambda: core.TransformerTower(table(), layers=1), PADDED),
    "causal": (lambda: core.TransformerTower(table(), layers=1, causal=True, positions="learned"), PADDED),
}


def dynamic(arguments):
    return tuple(dict.fromkeys(range(argument.ndim), Dim.DYNAMIC) for argument in arguments)


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_gives_what_torch_does_at_other_sizes(name):
    build, (example, other) = MODELS[name]
    model = build().eval()
    if torch.__version__ < "2.13" and any(isinstance(part, torch.nn.RNNBase) for part in model.modules()):
        pytest.skip("an older exporter may fix the length of a recurrent layer")
    program = torch.onnx.export(model, example, dynamic_shapes=dynamic(example), dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    feeds = {each.name: argument.numpy() for each, argument in zip(session.get_inputs(), other, strict=True)}
    np.testing.assert_allclose(session.run(None, feeds)[0], model(*other).detach(), atol=1e-5)


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_layer_with_max_norm_passes_torch_export_and_its_table_stays_as_it_was(kind):
    layer, (example, other) = table(kind, max_norm=0.5, norm_type=1), PADDED
    before = layer.weight.detach().clone()
    exported = torch.export.export(layer, example, dynamic_shapes=dynamic(example)).module()(*other)
    assert torch.equal(layer.weight, before)
    torch.testing.assert_close(exported, layer(*other))
