"""Files of word vectors: GloVe, word2vec text and binary, and fastText's .vec, packed or not.

They are read as a stream of bytes, so that only the wanted words take memory and one broken token spoils no other.
"""

import codecs
import gzip
import re
import statistics
from array import array
from collections.abc import Collection, Iterable, Iterator
from io import BufferedIOBase
from itertools import chain, islice, takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.display import warn
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.files import open_unpacked
from recsys_emb.io.limits import MAX_LINE_BYTES
from recsys_emb.io.paths import PathLike, atomic_write, readable, replaceable

Record = tuple[int, bytes, bytes | None]  # a line's or vector's number, its token, and its float32 values if wanted
CHUNK_VECTORS = 4096  # that are moved, or formatted for writing, at once
# By their first bytes, the files that are published beside word vectors, and what to do with them.
_OTHER_FORMATS = {
    rb"\xba\x16\x4f\x2f": "a fastText model. Load the .vec file that is published with it",
    rb"\x80[\x02-\x05]|\x93NUMPY": "one of gensim's own files, which can run code as they open. Load the text edition "
    "or, if you trust it, convert it: gensim.models.KeyedVectors.load(path).save_word2vec_format('words.vec')",
}
_SPACES = " \t\n\r\v\f"


def read_vectors(
    path: PathLike,
    *,
    only: Collection[str] | None = None,
    spare: int = 0,
    limit: int | None = None,
    encoding: str = "utf-8",
) -> tuple[pd.Index, np.ndarray]:
    """Read words and their vectors. Of the first `limit` rows, keep those in `only` and the first `spare`."""
    file = readable(path)
    try:
        wanted = None if only is None else {word.encode(encoding, "backslashreplace") for word in only}
        b" ".decode(encoding, "replace")
    except LookupError:
        raise SettingError(f"Unknown encoding {encoding!r}. Name one such as 'utf-8' or 'cp932'.") from None
    with open_unpacked(file, _OTHER_FORMATS) as (_, stream):
        return _collect(_Reader(file, stream, wanted, spare), limit, encoding)


class _Reader:
    """The records of an open file, in the format that its first lines show."""

    def __init__(self, file: Path, stream: BufferedIOBase, wanted: set[bytes] | None, spare: int) -> None:
        self.file, self._stream, self._wanted, self._spare = file, stream, wanted, spare
        self._head = list(islice(self._lines(), 20))
        if self._head and self._head[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise DataError(f"{file} is in UTF-16, and files of word vectors are UTF-8. Save it as that.")
        self._head[:1] = [line.removeprefix(codecs.BOM_UTF8) for line in self._head[:1]]
        rows = [fields for line in self._head if (fields := line.split())]
        self.count: int | None = None  # of vectors, if the file has a header
        self.dim = 0
        self.binary = False
        self._start = 0  # the first line after any header
        if rows and len(rows[0]) == 2 and all(field.isdigit() and len(field) < 19 for field in rows[0]):
            self.count, self.dim = map(int, rows[0])
            self._start = 1 + [bool(line.split()) for line in self._head].index(True)
            self.binary = len(rows) > 1 and _is_binary(self._head[self._start :], rows[1], self.dim)
        elif rows:  # with no header, the usual count of numbers at the end of a line
            self.dim = min(statistics.multimode(len(list(takewhile(_is_number, row[:0:-1]))) for row in rows))
        if not 0 < self.dim <= MAX_LINE_BYTES // 16:
            raise DataError(
                f"{file} is not in a format of word vectors: GloVe, word2vec text or binary, or fastText's .vec. "
                "A row must be a word and then numbers, with spaces between."
            )

    def records(self) -> Iterator[Record]:
        seen = 0
        records = self._binary_records() if self.binary else self._text_records()
        for record in records:
            seen += 1
            yield record
        if self.count not in (None, seen):
            raise DataError(
                f"{self.file} has {seen:,} vectors, but its header says {self.count:,}. "
                "If it was cut on purpose, mend the header or pass limit=."
            )

    def location(self, number: int) -> str:
        return f"{self.file}, {'vector' if self.binary else 'line'} {number}"

    def _wants(self, number: int, token: bytes) -> bool:
        return self._wanted is None or number <= self._spare or token in self._wanted

    def _lines(self) -> Iterator[bytes]:
        return iter(lambda: self._stream.readline(MAX_LINE_BYTES), b"")

    def _text_records(self) -> Iterator[Record]:
        # Splitting a whole line is most of the cost, so its first piece is looked at before that.
        heads = {piece for word in self._wanted or () for piece in word.split()[:1]}
        for number, line in islice(enumerate(chain(self._head, self._lines()), 1), self._start, None):
            if not line.strip():
                continue
            may_skip = self._wanted is not None and number > self._spare and line[:1] != b" "
            if may_skip and line.split(None, 1)[0] not in heads:
                yield number, b"", None
                continue
            token, values = self._split(number, line)
            yield number, token, values if self._wants(number, token) else None

    def _split(self, number: int, line: bytes) -> tuple[bytes, bytes]:
        """Split a line into its token and values. It goes from the right, as a token may hold spaces, or be one."""
        token, *fields = line.rsplit(None, self.dim)
        if len(fields) == self.dim - 1 and line[:1].isspace() and _is_number(token):
            token, fields = b" ", [token.strip(), *fields]
        try:
            if len(fields) < self.dim or any(_is_stray_value(piece, fields) for piece in token.split()[1:]):
                raise ValueError
            with np.errstate(over="ignore"):
                return token.strip() or token, np.array(fields, "<f4").tobytes()
        except ValueError:
            shown = line.decode(errors="replace").strip()
            remedy = "End its lines with LF or CRLF, not CR." if "\r" in shown else "Mend that line."
            raise DataError(
                f"{self.location(number)}: expected a word and then {self.dim} numbers, but found "
                f"{len(line.split())} fields: {shown[:60]!r}. {remedy}"
            ) from None

    def _binary_records(self) -> Iterator[Record]:
        """Yield records of a token, a space and the values. Some writers put a newline between them."""
        buffer = b"".join(self._head[self._start :])
        size = 4 * self.dim
        start = number = 0
        while True:
            space = buffer.find(b" ", start)
            if 0 <= space < len(buffer) - size:
                token = buffer[start:space].lstrip(b"\n")
                start = space + 1 + size
                number += 1
                yield number, token, buffer[space + 1 : start] if self._wants(number, token) else None
            elif len(buffer) - start < MAX_LINE_BYTES and (more := self._stream.read(MAX_LINE_BYTES)):
                buffer = buffer[start:] + more
                start = 0
            elif buffer[start:].strip():
                raise DataError(f"{self.location(number + 1)}: the file is cut short, or is not in word2vec's format.")
            else:
                return


def _collect(reader: _Reader, limit: int | None, encoding: str) -> tuple[pd.Index, np.ndarray]:
    # In plain buffers: as Python's objects, the words would take more memory than narrow vectors do.
    text, ends, numbers, values, broken = bytearray(), array("q", [0]), array("q"), bytearray(), []
    for number, token, vector in islice(reader.records(), limit):
        if vector is None:
            continue
        word = token.decode(encoding, "backslashreplace")
        if word != token.decode(encoding, "ignore"):
            broken.append((number, word))
        text += word.encode()
        values += vector
        ends.append(len(text))
        numbers.append(number)
    cells = pa.LargeStringArray.from_buffers(len(numbers), pa.py_buffer(ends), pa.py_buffer(text))
    words, matrix = pd.Index(cells.to_pandas(), dtype=str), np.frombuffer(values, "<f4").reshape(-1, reader.dim)
    is_repeat = np.diff(np.maximum.accumulate(cells.dictionary_encode().indices.to_numpy()), prepend=-1) == 0
    is_wrong = ~(np.isfinite(matrix.min(1)) & np.isfinite(matrix.max(1))) & ~is_repeat
    if is_wrong.any():
        place = reader.location(numbers[is_wrong.argmax()])
        raise DataError(f"{place}: a value is NaN or infinite. Mend it, or remove that word.")
    repeated = [(numbers[row], words[row]) for row in np.flatnonzero(is_repeat)]
    if repeated:
        kept = np.flatnonzero(~is_repeat)
        for start in range(0, len(kept), CHUNK_VECTORS):  # in place
            rows = kept[start : start + CHUNK_VECTORS]
            matrix[start : start + len(rows)] = matrix[rows]
        words, matrix = words[kept], matrix[: len(kept)]
    escaped = f"is not valid {encoding}, so its bad bytes are escaped. If you know the right encoding=, pass it"
    for found, fault in ((broken, escaped), (repeated, "is there twice, and its first vector is kept")):
        if found:
            number, word = found[0]
            others = f" So it is for {len(found) - 1:,} more." if len(found) > 1 else ""
            warn(f"{reader.location(number)}: the token {word!r} {fault}.{others}")
    return words, matrix


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _is_binary(lines: list[bytes], first_row: list[bytes], dim: int) -> bool:
    """Whether the lines after a header hold raw floats. A row of text that is merely malformed does not."""
    if len(first_row) >= max(2, dim) and all(map(_is_number, first_row[-dim:])):
        return False
    return not first_row[-1].isascii() or bool(re.search(rb"[\x00-\x08\x0e-\x1f]", b"".join(lines)))


def _is_stray_value(piece: bytes, fields: Iterable[bytes]) -> bool:
    """Whether a later piece of a token is really a stray value: `0.25` may be, but hardly the 66 of `route 66`."""
    decimals = [len(field.partition(b".")[2]) for field in fields]
    return _is_number(piece) and len(piece.partition(b".")[2]) >= min(2, statistics.median_low(decimals))


def write_vectors(path: PathLike, words: list[str], vectors: np.ndarray, binary: bool | None) -> None:
    """Write word2vec's format. By default it is `binary` if the name ends in `.bin` or `.bin.gz`."""
    with atomic_write(replaceable(path, "word vectors", _starts_as_vectors)) as temporary, temporary.open("wb") as raw:
        name = Path(path).name.lower()
        binary = name.removesuffix(".gz").endswith(".bin") if binary is None else binary
        _check_writable(words, binary)
        with gzip.GzipFile("", "wb", 6, raw, mtime=0) if name.endswith(".gz") else raw as stream:
            stream.write(b"%d %d\n" % vectors.shape)
            for start in range(0, len(words), CHUNK_VECTORS):
                block = vectors[start : start + CHUNK_VECTORS].astype("<f4")
                encoded = map(bytes, block) if binary else format_vectors(block, " ")
                rows = zip(words[start : start + CHUNK_VECTORS], encoded, strict=True)
                stream.write(b"".join(b"%b %b\n" % (word.encode(), values) for word, values in rows))


def _starts_as_vectors(file: Path) -> bool:
    try:
        read_vectors(file, limit=0)
    except DataError:
        return False
    return True


def _check_writable(words: list[str], binary: bool) -> None:
    spaced = [word for word in words if len(word.encode().split()) != 1 or word != word.strip(_SPACES)]
    for word in spaced:
        if binary or "\n" in word or not word or (word != " " and word != word.strip(_SPACES)):
            raise DataError(f"word2vec's format cannot hold the token {word!r}. Put _ in place of its spaces.")
    if spaced:
        warn(f"The file keeps the spaces in tokens such as {spaced[0]!r}, so gensim cannot read it.")


def format_vectors(block: np.ndarray, sep: str) -> list[bytes]:
    """Each vector as a line of text, with its values in the fewest digits that give them back exactly."""
    values = pa.array(block.ravel()).cast(pa.string())
    rows = pa.ListArray.from_arrays(np.arange(0, block.size + 1, block.shape[1], dtype=np.int32), values)
    return pc.binary_join(rows, sep).cast(pa.binary()).to_pylist()
