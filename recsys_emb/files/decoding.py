"""A file's bytes as text."""

import lzma
import tempfile
import zlib
from pathlib import Path

import charset_normalizer

from recsys_emb.errors import DataError, option
from recsys_emb.files.limits import FREELY_PACKED, LONGEST_LINE, check_room, check_size
from recsys_emb.files.packing import PACKINGS, Unpacking

_GUESSES = {"cp1252": "Windows-1252", "cp932": "Shift-JIS", "euc_jp": "EUC-JP"}
_ENCODINGS = ["ascii", "utf_8", "utf_16", *_GUESSES]
_COPIES = 3  # of the text, that reading holds at once


def read_text(path: Path, encoding: str | None) -> tuple[str, str | None]:
    """Every line ends in LF, the last one too. With it comes the name of its encoding, if that is only a guess."""
    raw, guess = _read_bytes(path), None
    try:
        if encoding is not None:
            text = raw.decode(encoding)
        # Left to judge the language, it takes a table's English words as a sign against Shift-JIS.
        elif matches := charset_normalizer.from_bytes(
            raw, cp_isolation=_ENCODINGS, threshold=99, language_threshold=1, preemptive_behaviour=False
        ):
            # Bytes are not valid UTF-8 by chance, however odd the accents. The rest come best first.
            match = min(matches, key=lambda match: match.encoding in _GUESSES)
            text, guess = str(match), _GUESSES.get(match.encoding)
        else:
            raise UnicodeError("it is not UTF-8, UTF-16, Windows-1252, Shift-JIS or EUC-JP")
        if "\0" in text:
            raise UnicodeError("it holds zero bytes, as does binary data, or utf-16-le with no byte-order mark")
    except (UnicodeError, LookupError, TypeError) as error:
        raise DataError(
            f"Cannot read {path} as text: {error}. Pass the right {option('encoding')}. If it is not text, unzip "
            "it or give it its proper extension, such as .gz, .xlsx or .parquet."
        ) from None
    text = text.removeprefix("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n") + "\n", guess  # files that were joined keep their marks


def _read_bytes(path: Path) -> bytes:
    """By way of a temporary file, so that one which is past a limit takes little memory."""
    unpack = PACKINGS.get(path.suffix.lower())
    check_size(path, path.stat().st_size)
    try:
        with path.open("rb") as file, tempfile.SpooledTemporaryFile(FREELY_PACKED) as copy:
            stream, line, run = Unpacking(path, file, unpack) if unpack else file, 1, 0
            while block := stream.read(LONGEST_LINE):
                ends = [end for end in (*map(block.find, b"\r\n"), *map(block.rfind, b"\r\n")) if end >= 0]
                if run + min(ends, default=len(block)) > LONGEST_LINE:
                    raise DataError(
                        f"{path}, line {line}: it is longer than the limit of {LONGEST_LINE:,} bytes. Put each row "
                        "on a line of its own."
                    )
                line, run = line + block.count(b"\n"), len(block) - max(ends, default=-1 - run) - 1
                copy.write(block)
                check_size(path, copy.tell())
            check_room(path, _COPIES * copy.tell())
            copy.seek(0)
            return copy.read()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"Cannot {'unpack' if unpack else 'read'} {path}: {error}.") from None
