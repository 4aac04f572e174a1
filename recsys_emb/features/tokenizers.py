"""Texts and their tokens. A saved model names its tokeniser, so what each one does must never change."""

import re
import threading
import unicodedata
import warnings
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, count, islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from recsys_emb import checks, ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.environment import has_extra, install_command, require_extra
from recsys_emb.errors import DataError, SettingError
from recsys_emb.features import tokenizers

Tokenizer = str | Callable[[str], Iterable[Any]]
NAMES = ("words", "characters", "ja")
_KANA = "\u3040-\u30ff"
# With kana: Thai and Lao, Myanmar, Khmer, and Han.
_UNSPACED = f"{_KANA}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3400-\u9fff\U00020000-\U0003ffff"
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f\ufeff\ud800-\udfff]+")
_TAGGING = threading.Lock()  # a tagger's results live in its own memory until its next call


def normalize_text(text: str) -> str:
    """Without differences of width, case or spacing.

    >>> normalize_text(" ＰＣの  ｷｰﾎﾞｰﾄﾞ\\n")
    'pcの キーボード'
    """
    return _BLANKS.sub(" ", unicodedata.normalize("NFKC", text).lower().replace("’", "'")).strip()


def check_tokenizer(tokenizer: Any) -> Tokenizer:
    return tokenizer if callable(tokenizer) else checks.one_of("tokenizer", tokenizer, ("auto", *NAMES))


def resolve_tokenizer(tokenizer: Tokenizer, texts: Sequence[str], *, needs_words: bool = False) -> Tokenizer:
    """`auto` becomes `words`, unless the texts are in a script that has no spaces and none have been put in."""
    if tokenizer != "auto":
        return tokenizer
    sample = _sample(texts)
    unspaced, breaks = _count(f"[{_UNSPACED}]", sample), _count(f"[{_UNSPACED}] (?=[{_UNSPACED}])", sample)
    if unspaced <= 0.01 * len(sample) or breaks > 0.2 * unspaced:
        return "words"
    japanese = _count(f"[{_KANA}]", sample) > 0.05 * unspaced
    if japanese and has_extra("ja"):
        return "ja"
    if japanese and needs_words:
        remedy = install_command("ja")
        warnings.warn(f"Japanese is cut into characters, not words. For words, run: {remedy}.", stacklevel=4)
    return "characters"


def has_large_alphabet(texts: Sequence[str]) -> bool:
    """Whether they are much in Japanese, Chinese or Korean, where one character says as much as three of English."""
    sample = _sample(texts)
    return _count("[\u3040-\u9fff\uac00-\ud7af]", sample) > 0.15 * len(sample)


def splitter(tokenizer: Tokenizer) -> Callable[[str], Iterable[Any]]:
    """A named tokeniser works on normalised text; a callable gets the text as it is.

    >>> splitter("words")("Don't re-read it!"), splitter("characters")("PC用の本")
    (['do', "n't", 're-read', 'it', '!'], ['pc', '用', 'の', '本'])
    """
    if callable(tokenizer):
        return lambda text: _tokens_from(tokenizer(text))
    split = _japanese_splitter() if tokenizer == "ja" else _pattern(tokenizer == "characters").findall
    return lambda text: split(normalize_text(text))


def _sample(texts: Sequence[str]) -> str:
    return "\n".join(normalize_text(text[:500]) for text in texts[:: len(texts) // 2000 + 1])


def _count(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text))


def _tokens_from(result: Any) -> Iterable[Any]:
    if isinstance(result, str | bytes) or not isinstance(result, Iterable):
        raise SettingError(f"The tokenizer must give a list of tokens, not {type(result).__name__}.")
    return map(str, result)  # at once: a tagger's tokens may not outlive its next call


@cache
def _pattern(by_character: bool) -> re.Pattern[str]:
    """English endings are split off as in GloVe's files."""
    marks = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark)[0] == "M")
    letter = f"[\\w{marks}]"  # \w alone would cut an Indian word at each vowel sign
    letter = f"(?:(?![{_UNSPACED}]){letter})" if by_character else letter
    return re.compile(rf"n't\b|'(?:s|re|ve|ll|d|m)\b|{letter}(?:(?!n't\b)-?{letter})*|\.\.\.|--|\S")


def _japanese_splitter() -> Callable[[str], list[str]]:
    require_extra("ja", "The tokenizer 'ja'")
    tagger = _tagger()

    def pieces(text: str) -> Iterator[str]:
        """MeCab crashes on a very long text."""
        return (piece.group() for piece in re.finditer(r".{1,2000}(?:[。 ]|$)|.{2000}", text))

    def split(text: str) -> list[str]:
        with _TAGGING:
            return [word for piece in pieces(text) for word in tagger.parse(piece).split()]

    return split


@cache
def _tagger() -> Any:
    import fugashi
    import unidic_lite

    folder = Path(unidic_lite.DICDIR)  # named outright, or another installed dictionary would be preferred
    return fugashi.GenericTagger(f'-Owakati -r "{folder / "mecabrc"}" -d "{folder}"')


@dataclass(frozen=True)
class Tokens:
    """List n is `values[offsets[n]:offsets[n + 1]]`. The values are categorical, so each spelling is held once."""

    offsets: np.ndarray
    values: pd.Series

    @classmethod
    def of(cls, lists: Iterable[Iterable[Any]], most: int | None = None) -> Self:
        """One pass, keeping the first `most` tokens of each list."""
        spellings: dict[Any, int] = defaultdict(count().__next__)
        codes, offsets = array("i"), [0]
        for tokens in lists:
            try:
                codes.extend(map(spellings.__getitem__, islice(tokens, most)))
            except TypeError as error:
                raise DataError(f"Text {len(offsets) - 1} is not a string or a list of tokens ({error}).") from None
            offsets.append(len(codes))
        merged, distinct = ids.factorize(list(spellings))
        values = pd.Categorical.from_codes(merged[np.asarray(codes)], distinct)
        return cls(np.array(offsets), pd.Series(values))

    def as_bags(self, rows: np.ndarray) -> Bags:
        """`rows` has one entry for each token."""
        return Bags(torch.from_numpy(self.offsets), torch.from_numpy(rows), torch.ones(len(rows)))


def _column(texts: Any) -> Iterator[Any]:
    """From a list, Series, generator, or table of one column. A missing text becomes an empty one."""
    if isinstance(texts, str | bytes | PathLike | Mapping) or not isinstance(texts, Iterable):
        raise DataError(f"Expected a list of texts, not a {type(texts).__name__}. For one text, pass [text].")
    shape = getattr(texts, "shape", ())
    if len(shape) > 1:
        if tuple(shape[1:]) != (1,):
            raise DataError(f"Expected one column of texts, but got a table of shape {shape}. Pass that column.")
        texts = np.asarray(texts, object)[:, 0]
    return ("" if _is_missing(text) else text for text in (texts.to_pylist() if hasattr(texts, "to_pylist") else texts))


def as_texts(texts: Any) -> list[str]:
    column = list(_column(texts))
    for place, text in enumerate(column):
        if not isinstance(text, str):
            raise DataError(f"Text {place} is a {type(text).__name__}, not a string: {text!r:.60}. Convert it first.")
    return column


def as_tokens(sentences: Any, tokenizer: Tokenizer) -> Tokens:
    """Strings are cut up, and lists of tokens are taken as they are. A stream is read once and never held."""
    column = _column(sentences)
    head = list(islice(column, 100_000))
    strings = [text for text in head if isinstance(text, str)]
    split = tokenizers.splitter(tokenizers.resolve_tokenizer(tokenizer, strings, needs_words=True))
    return Tokens.of(split(each) if isinstance(each, str) else each for each in chain(head, column))


def _is_missing(text: Any) -> bool:
    return not isinstance(text, str | list) and pd.api.types.is_scalar(text) and pd.isna(text)
