"""Pickling a model through its saved state, and opening the pickles of release 0.1.0.

A pickle holds what the model file would, plus the model's plain attributes, such as its parameters. The only name of
ours in it is `recsys_emb.pickling.unpickle`, so it depends neither on where classes live nor on a GPU. To use this,
inherit from `SavedStateMixin` before any scikit-learn base, and:

- keep the model's device in `_device`;
- list in `_state_attributes` every attribute that holds a tensor or an object of a private class;
- define `_state`, which gives those as a saved state, and `_restore`, which sets them again from it.

`import recsys_emb` imports this module, so torch and NumPy are imported only inside its functions.
"""

import json
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

from recsys_emb.errors import ModelFileError, SettingError

if TYPE_CHECKING:
    import numpy as np
    import torch

    from recsys_emb.io.model_file import State


class SavedStateMixin:
    """Makes `pickle`, `joblib` and `copy.deepcopy` go through the saved state. `copy.copy` stays shallow."""

    _state_attributes: ClassVar[tuple[str, ...]]
    _device: "torch.device"
    _supplied: Sequence[Any] = ()

    def _state(self) -> "State":
        """The state that `write_model` takes. If it is empty, as it may be before `fit`, `_restore` is not called."""
        raise NotImplementedError

    def _restore(self, state: "State") -> None:
        """Set the `_state_attributes` on `_device`, which is the only attribute that is sure to be there."""
        raise NotImplementedError

    def _code(self) -> list[Any]:
        """Any classes and functions of the user's that the state names. `_restore` finds them in `_supplied`."""
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        from recsys_emb.io.model_file import FORMAT_VERSION, pack

        cls = type(self)
        is_ours = getattr(import_module("recsys_emb"), cls.__name__, None) is cls
        tensors: dict[str, np.ndarray] = {}
        header = json.dumps(pack(self._state(), "", tensors))
        device = str(getattr(self, "_device", "cpu"))
        attributes: Any = self.__getstate__()
        plain = {name: value for name, value in attributes.items() if name not in (*self._state_attributes, "_device")}
        return (
            unpickle,
            (cls.__name__ if is_ours else cls, FORMAT_VERSION, header, tensors, device, *self._code()),
            plain,
        )

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "_fitted" in attributes or "_device" in attributes:  # only release 0.1.0 pickled these
            attributes = _upgrade(self, dict(attributes))
        vars(self).update(attributes)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate


def unpickle(
    cls: str | type, version: int, header: str, tensors: "dict[str, np.ndarray]", device: str, *code: Any
) -> Any:
    """Build a model from a pickle's contents. Pickles name this function, so it never moves or loses an argument.

    `cls` is the name of one of our public classes, or a user's subclass. `code` is what the model's `_code` gave.
    """
    model = object.__new__(getattr(import_module("recsys_emb"), cls) if isinstance(cls, str) else cls)
    model._supplied = code
    _load_state(model, version, header, tensors, device)
    del model._supplied
    return model


def _load_state(model: SavedStateMixin, version: int, header: str, tensors: dict[str, Any], device: str) -> None:
    import numpy as np

    from recsys_emb.core.devices import resolve_device
    from recsys_emb.io.model_file import FORMAT_VERSION, unpack

    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"The pickle has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade recsys_emb."
        )
    # joblib may map arrays into memory read-only, and torch takes only writable ones.
    arrays = {name: np.require(array, requirements=["WRITEABLE", "ENSUREARRAY"]) for name, array in tensors.items()}
    try:
        model._device = resolve_device(device)
    except SettingError:
        model._device = resolve_device("cpu")
    if state := unpack(json.loads(header), arrays):
        model._restore(state)


# Release 0.1.0 pickled its objects as they were. All that follows describes those pickles, and so never changes.

# The classes that they name, by their module at that time.
OLD_CLASSES = {
    "recsys_emb.core.encoder": ("CategoryEncoder",),
    "recsys_emb.core.layers": ("Embedding", "EmbeddingBag"),
    "recsys_emb.core.ops.product": ("DotTable",),
    "recsys_emb.core.positions": ("LearnedPositions",),
    "recsys_emb.core.pretrained": ("Coverage",),
    "recsys_emb.core.sequences": ("GRUTower", "LSTMTower", "PoolingTower", "TransformerTower"),
    "recsys_emb.features.category_field": ("CategoryField",),
    "recsys_emb.features.gates": ("Gates",),
    "recsys_emb.features.given_values": ("GivenValues",),
    "recsys_emb.features.ngram_field": ("NgramField",),
    "recsys_emb.features.number_field": ("NumberField",),
    "recsys_emb.features.spelling": ("Spelling",),
    "recsys_emb.features.value_tower": ("MemberTable", "ValueTower"),
    "recsys_emb.tabular.embedder": ("CategoryEmbedder",),
    "recsys_emb.tabular.estimator": ("TableModel",),
    "recsys_emb.tabular.head": ("Head", "Layer", "Products"),
    "recsys_emb.tabular.network": ("Network",),
    "recsys_emb.tabular.pairs": ("Pairs",),
    "recsys_emb.tabular.predictors": ("TableClassifier", "TableRegressor"),
    "recsys_emb.tabular.schema": ("Schema",),
    "recsys_emb.tabular.targets": ("Classes", "Number"),
    "recsys_emb.tabular.towers": ("Towers",),
    "recsys_emb.text.classifier": ("TextClassifier",),
    "recsys_emb.text.fields": ("TokenField",),
    "recsys_emb.text.model": ("TextModel",),
    "recsys_emb.text.network": ("Network", "NgramTower", "TokenTower"),
    "recsys_emb.text.word_vectors": ("WordVectors",),
}

# The first missing module that a pickle of a `Recommender` or a `RatingModel` names.
_NOT_CONVERTED = ("recsys_emb.recommend.options", "recsys_emb.recommend.ratings.rating_model")


class OldClassImporter:
    """An import hook that lets pickle find each of `OLD_CLASSES`, whether or not its module still exists.

    Such a module gets a `__getattr__`, which Python calls only for the names that the module lacks.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _NOT_CONVERTED:
            raise ModelFileError("This pickle is from release 0.1.0. Open it there, call save, and load that file.")
        if name not in OLD_CLASSES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader_state, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary module."""

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = partial(_find_old_class, module.__name__)
        if (loader := module.__spec__.loader_state) is not None:
            module.__loader__ = module.__spec__.loader = loader
            loader.exec_module(module)


class _Record:
    """Stands in for a private class, and only holds an object's attributes."""


class _TupleRecord(tuple):
    """Stands in for a named tuple."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


def _find_old_class(module: str, name: str) -> type:
    """The public class of that name wherever it lives, or else a stand-in."""
    if name not in OLD_CLASSES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    for package in map(import_module, ("recsys_emb", "recsys_emb.core")):
        if name in package.__all__:
            return getattr(package, name)
    return _TupleRecord if name == "TableModel" else _Record


def _upgrade(model: SavedStateMixin, attributes: dict[str, Any]) -> dict[str, Any]:
    """Restore the model from an old pickle's attributes, by way of a version-1 state. Returns the plain ones.

    A private object may have been given a class that still exists and has changed, so only its `vars` are read.
    """
    from recsys_emb.io.model_file import pack

    state: State
    if "_fitted" not in attributes:  # WordVectors
        attributes.pop("_directions", None)
        state = {"words": attributes.pop("_words").categories, "matrix": attributes.pop("_matrix")}
        device = attributes.pop("_device")
    else:
        attributes.pop("coverage_")
        fitted = attributes.pop("_fitted")
        state = _table_state(*fitted) if isinstance(fitted, tuple) else _text_state(attributes["classes_"], fitted)
        device = next((tensor.device for tensor in state["weights"].values()), "cpu")
        state |= {"parameters": {}, "weights": {name: tensor.cpu() for name, tensor in state["weights"].items()}}
    tensors: dict[str, np.ndarray] = {}
    _load_state(model, 1, json.dumps(pack(state, "", tensors)), tensors, str(device))
    return attributes


def _table_state(schema: Any, labelled: bool, target: Any, module: Any, epochs: int, history: Any) -> "State":
    schema, columns = vars(schema), {}
    for position, name in enumerate(schema["names"]):
        column = columns[str(position)] = {"name": name}
        if name in schema["categories"]:
            column |= {"width": schema["widths"][name], "field": _category_state(vars(schema["categories"][name]))}
        elif name in schema["numbers"]:
            column |= {"measure": schema["measures"][name], "field": vars(schema["numbers"][name])}
    old_pairs = vars(schema["pairs"])
    keys = old_pairs["encoder"].categories.astype("int64")
    pairs = {"columns": old_pairs["columns"], "keys": keys, "counts": old_pairs["counts"]}
    if target is not None:
        target = {"classes": _classes_state(vars(target)["values"])} if "values" in vars(target) else vars(target)
    return {
        "schema": {"columns": columns, "pairs": pairs},
        "labelled": labelled,
        "target": target,
        "weights": _state_dict(module),
        "epochs": epochs,
        "history": history,
    }


def _category_state(field: dict[str, Any]) -> "State":
    state = {"values": field["encoder"].categories, "counts": field["counts"], "spelling": None, "given": None}
    if field["spelling"] is not None:
        state["spelling"] = _ngram_state(vars(field["spelling"])["ngrams"])
    if field["given"] is not None:
        given = vars(field["given"])
        state["given"] = given | {"keys": given["keys"].categories, "coverage": vars(given["coverage"])}
    return state


def _text_state(classes: "np.ndarray", model: Any) -> "State":
    model = vars(model)
    fields = {name: (_token_state if name == "tokens" else _ngram_state)(old) for name, old in model["fields"].items()}
    return {
        "classes": _classes_state(classes),
        "tokenizer": None if callable(model["tokenizer"]) else model["tokenizer"],
        "fields": fields,
        "tower": vars(model["network"])["kind"],
        "dim": vars(model["network"])["dim"],
        "weights": _state_dict(model["network"]),
        "epochs": model["epochs"],
        "history": model["history"],
        "coverage": None if model["coverage"] is None else vars(model["coverage"]),
    }


def _token_state(field: Any) -> "State":
    old = vars(field)
    return {
        "max_length": old["max_length"],
        "tokens": old["encoder"].categories,
        "spelling": _ngram_state(old["spelling"]),
    }


def _ngram_state(field: Any) -> "State":
    old = vars(field)
    return {"unit": old["unit"], "sizes": old["sizes"], "hashes": old["encoder"].categories.astype("int64")}


def _classes_state(classes: "np.ndarray") -> "State":
    return {"values": classes.tolist(), "dtype": classes.dtype.str}


def _state_dict(module: Any, prefix: str = "") -> "dict[str, torch.Tensor]":
    """What `nn.Module.state_dict` would have given."""
    old, weights = vars(module), {}
    for name, tensor in (old["_parameters"] | old["_buffers"]).items():
        if tensor is not None and name not in old["_non_persistent_buffers_set"]:
            weights[prefix + name] = tensor.detach()
    for name, child in old["_modules"].items():
        if child is not None:
            weights |= _state_dict(child, f"{prefix}{name}.")
    return weights
