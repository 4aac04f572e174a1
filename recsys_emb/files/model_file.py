"""The one model file: safetensors, with a JSON header and a checksum, and no pickle."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from recsys_emb import checks, memory
from recsys_emb.errors import MissingExtraError, ModelFileError, TooLargeError
from recsys_emb.files.paths import PathLike, model_path, readable, replacing
from recsys_emb.files.states import State, pack, unpack

FORMAT_VERSION = 1
_KEY = "recsys_emb"
_REMEDY = "Copy it again, or fit the model again."


def write_model(path: PathLike, kind: str, state: State) -> None:
    tensors: dict[str, np.ndarray] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "state": pack(state, "", tensors)}
    metadata = {_KEY: json.dumps({**header, "checksum": _checksum(header, tensors)})}
    with replacing(model_path(path)) as temporary:
        temporary.write_bytes(safetensors.numpy.save(tensors, metadata))


@contextmanager
def reading_model(path: PathLike, kind: str) -> Iterator[State]:
    """Gives the state. Whatever goes wrong as a model is built from it is the fault of the file."""
    file = readable(path)
    memory.require(file.stat().st_size, f"Loading {file}", "Use a larger machine, or fit with a lower dim.")
    with _blamed(f"{file} is not a recsys_emb model, or is damaged"):
        header, tensors = _contents(file)
    if header["kind"] != kind:
        raise ModelFileError(f"{file} holds a {header['kind']!s:.40}, not a {kind}.")
    with _blamed(f"{file} is damaged: its contents do not fit together"):
        yield unpack(header["state"], tensors)


def _contents(file: Path) -> tuple[State, dict[str, np.ndarray]]:
    # Not mapped into memory, or a file that is written over meanwhile would end the process.
    with safetensors.safe_open(file, "numpy", backend="pread") as opened:
        saved = json.loads((opened.metadata() or {})[_KEY])
        if checks.whole_number("version", saved["version"]) > FORMAT_VERSION:
            raise ModelFileError(
                f"{file} has format version {saved['version']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade recsys_emb."
            )
        tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    header = {field: saved[field] for field in ("version", "kind", "state")}
    if saved["checksum"] != _checksum(header, tensors):
        raise ModelFileError(f"{file} is damaged: its checksum is wrong. {_REMEDY}")
    return header, tensors


@contextmanager
def _blamed(fault: str) -> Iterator[None]:
    try:
        yield
    except (ModelFileError, MissingExtraError, TooLargeError):
        raise
    except Exception as error:
        raise ModelFileError(f"{fault} ({error!s:.200}). {_REMEDY}") from error


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
