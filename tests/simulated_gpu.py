"""A device that computes on the CPU but, as CUDA does, refuses to mix its tensors with the CPU's.

It finds a forgotten `device=` or `.cpu()` on a machine with no GPU, and anything in a Trainer's step that would make
the host wait for one. Registering a device cannot be undone, so this file runs as a process of its own.
"""

import gc
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from device_jobs import JOBS, shorten
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from recsys_emb.core import LSTMTower, devices, trainer
from recsys_emb.recommend import updatable
from recsys_emb.tabular import config
from recsys_emb.text import model as text_model
from recsys_emb.text import word_vectors

_setup_privateuseone_for_python_backend("simulated")
DEVICE = torch.device("simulated", 0)
aten = torch.ops.aten
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=DEVICE
        )
        wrapper.inner = inner
        return wrapper

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnDevice(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return dispatch(function, arguments, keywords or {})

    def tolist(self):
        return self.cpu().tolist()


class Simulation(TorchDispatchMode):
    in_step = False

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and torch's guard against that slows every operation

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        return dispatch(function, arguments, keywords or {})


def dispatch(function, arguments, keywords):
    tensors = []
    inner_arguments = unwrap(arguments, tensors)
    inner_keywords = {name: unwrap(value, tensors) for name, value in keywords.items()}
    waits = Simulation.in_step and OnDevice in map(type, tensors) and reads_values(function, arguments, keywords)
    if function in INDEXING and type(arguments[0]) is OnDevice:  # the indices may be anywhere
        tensors = [arguments[0], *arguments[2:3]]
    sides = {type(tensor) is OnDevice for tensor in tensors if type(tensor) is OnDevice or tensor.ndim}
    assert len(sides) < 2 or function is aten.copy_.default, f"{function} mixes devices"
    target = keywords.get("device")
    lands_on_device = target.type == DEVICE.type if target else True in sides
    crosses = target and sides == {not lands_on_device}
    assert not (waits or (Simulation.in_step and crosses)), f"{function} waits"
    if target and lands_on_device:
        inner_keywords["device"] = torch.device("cpu")
    result = function(*inner_arguments, **inner_keywords)
    if is_in_place(function):
        return arguments[0]
    return keywords.get("out", wrap(result) if lands_on_device else result)


def unwrap(node, tensors):
    """`node` with the CPU's tensors in place of the device's. Every tensor in it is appended to `tensors`."""
    kind = type(node)
    if kind is tuple or kind is list:
        return [unwrap(child, tensors) for child in node]
    if issubclass(kind, torch.Tensor):
        tensors.append(node)
    return node.inner if kind is OnDevice else node


def wrap(node):
    if isinstance(node, tuple | list):
        return type(node)([wrap(child) for child in node])
    return OnDevice(node) if isinstance(node, torch.Tensor) else node


@cache
def is_in_place(function):
    return function._schema.is_mutable and function._schema.name.endswith("_")


def reads_values(function, arguments, keywords):
    """Whether its result is a number, or has a shape that depends on what a tensor on the device holds."""
    if keywords.get("output_size") is not None:
        return False
    if function in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return not {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}.isdisjoint(function.tags)


class Generator(torch.Generator):
    """Draws the CPU's numbers wherever it claims to be, so that both devices fit the same model."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


def eigh(matrix, solve=torch.linalg.eigh):
    """With signs that do not hang on rounding, so that both devices start from the same singular vectors."""
    values, vectors = solve(matrix)
    return values, vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


class Cell(torch.nn.Linear):
    """Stands in for `nn.LSTM`, which torch runs only on real devices."""

    def __init__(self, width, hidden, batch_first):
        super().__init__(width, hidden)

    def forward(self, vectors):
        return super().forward(vectors).cumsum(1).tanh(), None


def with_no_wait(step):
    def watched(*arguments):
        with mock.patch.object(Simulation, "in_step", True):
            return step(*arguments)

    return watched


if __name__ == "__main__":
    torch.Generator, torch.linalg.eigh, LSTMTower.cell = Generator, eigh, Cell
    trainer.Trainer.step = with_no_wait(trainer.Trainer.step)
    shorten(pytest.MonkeyPatch())
    for module in (updatable, devices, trainer, text_model, word_vectors, config):
        module.resolve_device = lambda name, is_large=True: torch.device("cpu" if name == "auto" else name)
    gc.freeze()  # or each collection would walk all that was imported
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or JOBS:
            with Simulation():
                on_device = JOBS[name](DEVICE, Path(folder))
            for found, expected in zip(on_device, JOBS[name]("cpu", Path(folder)), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-3, err_msg=name)
