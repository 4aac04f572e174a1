"""Texts as people hold them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb.errors import DataError
from recsys_emb.features import tokenizers
from recsys_emb.features.tokenizers import Tokenizer
from recsys_emb.features.tokens import Tokens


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
    split = tokenizers.splitter(tokenizers.resolved(tokenizer, strings, needs_words=True))
    return Tokens.of(split(each) if isinstance(each, str) else each for each in chain(head, column))


def _is_missing(text: Any) -> bool:
    return not isinstance(text, str | list) and pd.api.types.is_scalar(text) and pd.isna(text)
