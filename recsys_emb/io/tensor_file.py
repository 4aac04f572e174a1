"""Arrays in a safetensors file. The large ones are compressed a chunk at a time, so that no second copy is held.

A chunk is laid out by byte: every number's first, then every second, and so on. Bytes that are zero in all the numbers
are left out, which narrows indices and rounded weights, and Zstandard takes the rest.
"""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

MIN_COMPRESSED_BYTES = 2**14
CHUNK_NUMBERS = 2**20
_TYPE_LETTERS = {"b": "BOOL", "i": "I", "u": "U", "f": "F"}
_LONGEST_NUMBER = 10**15


class Layout(NamedTuple):
    """Of a compressed array. Its chunks are the file's tensors `name#0`, `name#1` and so on."""

    dtype: str
    shape: list[int]
    planes: list[int]  # which of a number's bytes are stored

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def layouts(arrays: Mapping[str, np.ndarray]) -> dict[str, Layout]:
    """For those that are worth compressing."""
    found = {}
    for name, array in arrays.items():
        if array.nbytes >= MIN_COMPRESSED_BYTES:
            used = np.bitwise_or.reduce(array.reshape(-1).view(f"u{array.itemsize}"), keepdims=True).view(np.uint8)
            found[name] = Layout(array.dtype.name, list(array.shape), np.flatnonzero(used).tolist())
    return found


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], compressed: Mapping[str, Layout], metadata: Any) -> None:
    """safetensors' own writer would need all the chunks at once. Here the header is filled in last."""
    # The widest numbers go first, so that each lies at a multiple of its size.
    plain = sorted((name for name in arrays if name not in compressed), key=lambda name: -arrays[name].itemsize)
    chunks = [(name, number) for name in compressed for number in range(math.ceil(arrays[name].size / CHUNK_NUMBERS))]
    header = {"__metadata__": metadata}
    header |= {name: _entry(arrays[name], _LONGEST_NUMBER) for name in plain}
    room = _entry(np.broadcast_to(np.uint8(0), _LONGEST_NUMBER), _LONGEST_NUMBER)
    header |= {f"{name}#{number}": room for name, number in chunks}

    def tensors() -> Iterator[tuple[str, np.ndarray]]:
        yield from ((name, arrays[name]) for name in plain)
        for name, number in chunks:
            planes = _chunk(arrays[name], number).T[compressed[name].planes]
            yield f"{name}#{number}", np.frombuffer(pa.compress(np.ascontiguousarray(planes), "zstd"), np.uint8)

    size = 8 * math.ceil(len(_as_json(header)) / 8)
    with path.open("wb") as file:
        file.write(size.to_bytes(8, "little") + _as_json(header).ljust(size))
        for name, tensor in tensors():
            header[name] = _entry(tensor, file.tell() - 8 - size)
            file.write(tensor.reshape(-1).view(np.uint8).data)
        file.seek(8)
        file.write(_as_json(header).ljust(size))


def read_arrays(opened: Any, compressed: Mapping[str, Layout]) -> Iterator[tuple[str, np.ndarray]]:
    """Those of a file that safetensors has `opened`, in order of name."""
    for name in sorted({*compressed, *(name for name in opened.keys() if name.rpartition("#")[0] not in compressed)}):  # noqa: SIM118
        yield name, _expand(opened, name, compressed[name]) if name in compressed else opened.get_tensor(name)


def _expand(opened: Any, name: str, layout: Layout) -> np.ndarray:
    array = np.zeros(layout.shape, layout.dtype)
    if array.dtype.kind not in _TYPE_LETTERS or len(layout.planes) > array.itemsize:
        raise ValueError(f"{name} is not of numbers")
    for number in range(math.ceil(array.size / CHUNK_NUMBERS)):
        chunk, stored = _chunk(array, number), opened.get_tensor(f"{name}#{number}")
        try:
            planes = pa.decompress(stored, len(chunk) * len(layout.planes), "zstd")
        except OSError as error:  # which is not the disk's
            raise ValueError(f"{name} cannot be decompressed") from error
        for byte, plane in zip(layout.planes, np.frombuffer(planes, np.uint8).reshape(-1, len(chunk)), strict=True):
            chunk[:, byte] = plane
    return array


def _chunk(array: np.ndarray, number: int) -> np.ndarray:
    """A view by (number, byte)."""
    numbers = array.reshape(-1)[number * CHUNK_NUMBERS :][:CHUNK_NUMBERS]
    return numbers.view(np.uint8).reshape(len(numbers), array.itemsize)


def _entry(array: np.ndarray, start: int) -> dict[str, Any]:
    dtype = _TYPE_LETTERS[array.dtype.kind] + ("" if array.dtype == bool else str(8 * array.itemsize))
    return {"dtype": dtype, "shape": array.shape, "data_offsets": [start, start + array.nbytes]}


def _as_json(header: Mapping[str, Any]) -> bytes:
    return json.dumps(header, separators=(",", ":")).encode()
