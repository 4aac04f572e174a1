"""Writing word vectors in word2vec's text or binary format."""

import gzip
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.errors import DataError
from recsys_emb.files.paths import PathLike, replacing


def write_vectors(path: PathLike, words: list[str], vectors: np.ndarray, binary: bool | None) -> None:
    """Left out, `binary` follows the name: `.bin` or `.bin.gz`."""
    with replacing(path) as temporary, temporary.open("wb") as raw:
        name = Path(path).name.lower()
        binary = name.removesuffix(".gz").endswith(".bin") if binary is None else binary
        _check_writable(words, binary)
        with gzip.GzipFile("", "wb", 6, raw, mtime=0) if name.endswith(".gz") else raw as stream:
            stream.write(b"%d %d\n" % vectors.shape)
            for start in range(0, len(words), 4096):
                block = vectors[start : start + 4096].astype("<f4")
                rows = zip(
                    words[start : start + 4096], map(bytes, block) if binary else printed(block, " "), strict=True
                )
                stream.write(b"".join(b"%b %b\n" % (word.encode(), values) for word, values in rows))


def _check_writable(words: list[str], binary: bool) -> None:
    spaced = [word for word in words if len(word.encode().split()) != 1 or word != word.strip(" \t\n\r\v\f")]
    for word in spaced:
        if binary or "\n" in word or not word or (word != " " and word != word.strip(" \t\r\v\f")):
            raise DataError(f"word2vec's format cannot hold the token {word!r}. Put _ in place of its spaces.")
    if spaced:
        warnings.warn(
            f"The file keeps the spaces in tokens such as {spaced[0]!r}, so gensim cannot read it.", stacklevel=4
        )


def printed(block: np.ndarray, sep: str) -> list[bytes]:
    """Each value in the fewest digits that give it back exactly."""
    values = pa.array(block.ravel()).cast(pa.string())
    rows = pa.ListArray.from_arrays(np.arange(0, block.size + 1, block.shape[1], dtype=np.int32), values)
    return pc.binary_join(rows, sep).cast(pa.binary()).to_pylist()
