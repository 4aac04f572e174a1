"""Texts and their tokens. A saved model names its tokeniser, so what each one does must never change."""

import re
import threading
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, count, islice
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import torch

from recsys_emb import checks, ids
from recsys_emb.core.ops.bags import Bags
from recsys_emb.display import warn
from recsys_emb.environment import has_extra, install_command, require_extra
from recsys_emb.errors import DataError, SettingError

Tokenizer: TypeAlias = str | Callable[[str], Iterable[object]]
TOKENIZERS = ("words", "characters", "ja")
_KANA = "\u3040-\u30ff"
# The scripts that are written without spaces: kana, Thai and Lao, Myanmar, Khmer, and Han.
_UNSPACED = f"{_KANA}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3400-\u9fff\U00020000-\U0003ffff"
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f\ufeff\ud800-\udfff]+")
_MECAB_PIECE = re.compile(r".{1,2000}(?:[。 ]|$)|.{2000}")  # MeCab crashes on a very long text
_LEMMA_FIELD = 7  # among the features of a word in UniDic
_MECAB_LOCK = threading.Lock()  # a tagger's results live in its own memory until its next call


@dataclass(frozen=True)
class Tokens:
    """Lists of tokens. List n is `values[offsets[n]:offsets[n + 1]]`."""

    offsets: np.ndarray
    values: pd.Series  # categorical, so that each distinct token is held once

    @classmethod
    def from_lists(cls, lists: Iterable[Iterable[Hashable]], max_length: int | None = None) -> Self:
        """Read the lists once, keeping the first `max_length` tokens of each."""
        vocabulary: dict[Hashable, int] = defaultdict(count().__next__)
        codes, offsets = array("i"), [0]
        for tokens in lists:
            try:
                codes.extend(map(vocabulary.__getitem__, islice(tokens, max_length)))
            except TypeError as error:
                raise DataError(f"Text {len(offsets) - 1} is not a string or a list of tokens ({error}).") from None
            offsets.append(len(codes))
        merged, distinct = ids.factorize(list(vocabulary))
        values = pd.Categorical.from_codes(merged[np.asarray(codes)], distinct)
        return cls(np.array(offsets), pd.Series(values))

    def as_bags(self, indices: np.ndarray) -> Bags:
        """One bag for each list, given one index for each token."""
        return Bags(torch.from_numpy(self.offsets), torch.from_numpy(indices), torch.ones(len(indices)))


def tokenize(texts: Iterable[str], tokenizer: Tokenizer, max_length: int | None = None) -> Tokens:
    return Tokens.from_lists(map(get_tokenizer(tokenizer), texts), max_length)


def as_texts(texts: object) -> list[str]:
    """A user's texts as a list of strings."""
    column = list(_iterate_texts(texts))
    for row, text in enumerate(column):
        if not isinstance(text, str):
            raise DataError(f"Text {row} is a {type(text).__name__}, not a string: {text!r:.60}. Convert it first.")
    return column


def as_tokens(sentences: object, tokenizer: Tokenizer) -> Tokens:
    """A user's strings, tokenised, or lists of tokens, as they are. A stream is read once and never held."""
    column = _iterate_texts(sentences)
    head = list(islice(column, 100_000))
    strings = [text for text in head if isinstance(text, str)]
    split = get_tokenizer(resolve_tokenizer(tokenizer, strings, needs_words=True))
    return Tokens.from_lists(split(text) if isinstance(text, str) else text for text in chain(head, column))


def normalize_text(text: str) -> str:
    """The text without differences of width, case or spacing.

    >>> normalize_text(" ＰＣの  ｷｰﾎﾞｰﾄﾞ\\n")
    'pcの キーボード'
    """
    return _BLANKS.sub(" ", unicodedata.normalize("NFKC", text).lower().replace("’", "'")).strip()


def check_tokenizer(tokenizer: object) -> Tokenizer:
    return tokenizer if callable(tokenizer) else checks.one_of("tokenizer", tokenizer, ("auto", *TOKENIZERS))


def resolve_tokenizer(tokenizer: Tokenizer, texts: Sequence[str], *, needs_words: bool = False) -> Tokenizer:
    """`auto` becomes `words`, unless the texts are in a script that has no spaces and none have been put in."""
    if tokenizer != "auto":
        return tokenizer
    sample = _sample_text(texts)
    unspaced = _count_matches(f"[{_UNSPACED}]", sample)
    inserted_spaces = _count_matches(f"[{_UNSPACED}] (?=[{_UNSPACED}])", sample)
    if unspaced <= 0.01 * len(sample) or inserted_spaces > 0.2 * unspaced:
        return "words"
    is_japanese = _count_matches(f"[{_KANA}]", sample) > 0.05 * unspaced
    if is_japanese and has_extra("ja"):
        return "ja"
    if is_japanese and needs_words:
        remedy = install_command("ja")
        warn(f"Japanese is cut into characters, not words. For words, run: {remedy}.")
    return "characters"


def get_tokenizer(tokenizer: Tokenizer) -> Callable[[str], Iterable[str]]:
    """The function that splits a text. A named tokeniser works on normalised text; a callable gets it as it is.

    >>> get_tokenizer("words")("Don't re-read it!"), get_tokenizer("characters")("PC用の本")
    (['do', "n't", 're-read', 'it', '!'], ['pc', '用', 'の', '本'])
    """
    if callable(tokenizer):
        return lambda text: _check_tokens(tokenizer(text))
    if tokenizer == "ja":
        require_extra("ja", "The tokenizer 'ja'")
        _mecab()  # so that a broken dictionary shows at once
    split = _split_japanese if tokenizer == "ja" else _token_pattern(tokenizer == "characters").findall
    return lambda text: split(normalize_text(text))


def japanese_lemmas(text: str) -> list[str]:
    """The tokens of `ja` in UniDic's dictionary forms, which are nearly always Sudachi's normalised ones.

    >>> japanese_lemmas("林檎を食べました")
    ['林檎', 'を', '食べる', 'ます', 'た']
    """
    with _MECAB_LOCK:
        pieces = _MECAB_PIECE.findall(normalize_text(text))
        words = [(word.surface, word.feature) for piece in pieces for word in _mecab().parseToNodeList(piece)]
    # A word that the dictionary lacks has no lemma, and that of a loanword ends in its origin, as in カメラ-camera.
    lemmas = [fields[_LEMMA_FIELD].partition("-")[0] if len(fields) > _LEMMA_FIELD else "" for _, fields in words]
    return [normalize_text(lemma) or surface for lemma, (surface, _) in zip(lemmas, words, strict=True)]


def has_large_alphabet(texts: Sequence[str]) -> bool:
    """Whether they are much in Japanese, Chinese or Korean, where one character says as much as three of English."""
    sample = _sample_text(texts)
    return _count_matches("[\u3040-\u9fff\uac00-\ud7af]", sample) > 0.15 * len(sample)


def _iterate_texts(texts: Any) -> Iterator[Any]:
    """The cells of a list, Series, generator, or table of one column. A missing text becomes an empty one."""
    if isinstance(texts, str | bytes | PathLike | Mapping) or not isinstance(texts, Iterable):
        raise DataError(f"Expected a list of texts, not a {type(texts).__name__}. For one text, pass [text].")
    shape = getattr(texts, "shape", ())
    if len(shape) > 1:
        if tuple(shape[1:]) != (1,):
            raise DataError(f"Expected one column of texts, but got a table of shape {shape}. Pass that column.")
        texts = np.asarray(texts, object)[:, 0]
    if hasattr(texts, "to_pylist"):
        texts = texts.to_pylist()
    return ("" if _is_missing(text) else text for text in texts)


def _is_missing(text: object) -> bool:
    return not isinstance(text, str | list) and pd.api.types.is_scalar(text) and pd.isna(text)


def _sample_text(texts: Sequence[str]) -> str:
    return "\n".join(normalize_text(text[:500]) for text in texts[:: len(texts) // 2000 + 1])


def _count_matches(pattern: str, text: str) -> int:
    return len(re.findall(pattern, text))


def _check_tokens(result: object) -> Iterable[str]:
    if isinstance(result, str | bytes) or not isinstance(result, Iterable):
        raise SettingError(f"The tokenizer must give a list of tokens, not {type(result).__name__}.")
    return map(str, result)  # at once: a tagger's tokens may not outlive its next call


@cache
def _token_pattern(by_character: bool) -> re.Pattern[str]:
    """The pattern of one token. English endings are split off as in GloVe's files."""
    marks = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark)[0] == "M")
    letter = f"[\\w{marks}]"  # \w alone would cut an Indian word at each vowel sign
    if by_character:
        letter = f"(?:(?![{_UNSPACED}]){letter})"
    return re.compile(rf"n't\b|'(?:s|re|ve|ll|d|m)\b|{letter}(?:(?!n't\b)-?{letter})*|\.\.\.|--|\S")


def _split_japanese(text: str) -> list[str]:
    with _MECAB_LOCK:
        return [word for piece in _MECAB_PIECE.findall(text) for word in _mecab().parse(piece).split()]


@cache
def _mecab() -> Any:
    import fugashi
    import unidic_lite

    folder = Path(unidic_lite.DICDIR)  # named outright, or another installed dictionary would be preferred
    return fugashi.GenericTagger(f'-Owakati -r "{folder / "mecabrc"}" -d "{folder}"')
