"""Text search of the items. A query's words become regular expressions, which Arrow runs over all the names at once.

There is no inverted index: a scan also finds parts of words, which Japanese needs, and the texts are short.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.lookup import find_rows

MAX_QUERY_LENGTH = 200
MAX_CELL_LENGTH = 1000  # characters of a column other than the name that are searched
MIN_STEM = 3  # letters of a word that has a plural, or is sought inside others. Shorter ones would match too much
MAX_SLIP_LENGTH = 24  # letters of a word that may have a slip, since its pattern grows with their square
MIN_JOINED_PREFIX = 5  # letters of a prefix that may span words: "spiderm", but not "her" for "He Ran"
PUNCTUATION_BONUS = 0.001  # for a name that has the query's punctuation too. It is small, so as only to break ties

_BRACKETS = r"\([^()]*\)|\[[^\[\]]*\]|【[^【】]*】"  # years, other titles and a shop's slogans
_ARTICLE = r"^\s*(the|an?)\s+|,\s*(the|an?)\s*$"  # catalogues write "Matrix, The"
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and kanji
_SCRIPT_RUN = re.compile("[\u30a1-\u30ff\u3099\u309a]{2,}|[\u3400-\u9fff々]+")  # of katakana, or of kanji
_ROMAN = {"1": "i", "2": "ii", "3": "iii", "4": "iv", "5": "v", "6": "vi", "7": "vii", "8": "viii"}  # of sequels
_PLURAL_ENDINGS = [("", "s"), ("y", "ies"), ("f", "ves"), ("fe", "ves"), ("man", "men")]
_PLURAL_ENDINGS += [(ending, f"{ending}es") for ending in ("s", "x", "ch", "sh", "o")]
_PUNCTUATION = re.compile(r"[^\w\s]")
_HIRAGANA, _KATAKANA = ("".join(map(chr, range(first, first + 86))) for first in (ord("ぁ"), ord("ァ")))
_EITHER_KANA = {letter: f"[{''.join(pair)}]" for pair in zip(_HIRAGANA, _KATAKANA, strict=True) for letter in pair}


class Match(IntEnum):
    """How an item matches, closest first. With several words, the worst decides."""

    NAME = 0
    ID = 1
    WORD = 2
    FEATURE = 3  # a whole word of another column, or in the name's brackets
    PREFIX = 4
    PART = 5
    SLIP = 6
    PART_OF_ID = 7
    NONE = 8


class TextIndex:
    """The items' names and text columns, as `_as_words` writes them. An item with no name goes by its ID."""

    def __init__(self, dataset: Dataset) -> None:
        items, columns = dataset.tables["item"], dataset.item_columns
        self._encoder = items.encoder
        ids = items.encoder.categories.astype(str)
        names = ids if items.names is None else items.names[RESERVED:].where(items.names[RESERVED:] != "", ids)
        self._ids, self._folded_names = _fold(ids), _fold(names)
        self._names, self._titles = _as_words(self._folded_names), _as_titles(self._folded_names)
        features = pd.Series("", range(len(ids)))
        for column in columns.text_columns():
            cells = columns.cells(column).iloc[RESERVED:].reset_index(drop=True)
            features += " " + cells.fillna("").str[:MAX_CELL_LENGTH]
        self._features = _as_words(_fold(features))

    def find(self, query: str, in_features: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the matching items, and how far each is from the query: the lower, the closer."""
        query = query.encode(errors="replace").decode().strip()
        if not query:
            return np.arange(RESERVED, len(self._encoder)), np.zeros(len(self._ids))
        folded = _fold([query])
        words = _as_words(pc.replace_substring_regex(folded, _ARTICLE, " "))[0].as_py().split()
        distances = np.full(len(self._ids), float(Match.NONE))
        distances[_to_mask(pc.match_substring(self._ids, folded[0].as_py()))] = Match.PART_OF_ID
        if words:
            found, by_words = self._match_words(words, in_features, is_lenient=False)
            if not len(found) and len(words) > 1 and words[-1] == "1":  # the first of a series seldom has a number
                words = words[:-1]
                found, by_words = self._match_words(words, in_features, is_lenient=False)
            if not len(found):
                found, by_words = self._match_words(_split_scripts(words), in_features, is_lenient=True)
            distances[found] = by_words
        else:  # it is all punctuation
            distances[_to_mask(pc.match_substring(self._folded_names, folded[0].as_py()))] = Match.PART
        if (row := find_rows([query], self._encoder)[0]) != UNKNOWN:
            distances[row - RESERVED] = Match.ID
        if words:
            self._mark_whole_names(distances, "".join(words), _as_words(folded)[0].as_py().replace(" ", ""))
        found = np.flatnonzero(distances < Match.NONE)
        if _PUNCTUATION.search(query):  # which may be all that tells "C#" from "C++"
            distances[_to_mask(pc.match_substring(self._folded_names, folded[0].as_py()))] -= PUNCTUATION_BONUS
        return found + RESERVED, distances[found]

    def _match_words(self, words: list[str], in_features: bool, is_lenient: bool) -> tuple[np.ndarray, np.ndarray]:
        """The items that have every word. A distance is the worst word's `Match`, and a fraction for the mean."""
        found, words = np.arange(len(self._ids)), list(dict.fromkeys(words))
        worst, total = np.zeros((2, len(found)))
        for word in sorted(words, key=len, reverse=True):  # long words leave the fewest items for the others
            matches = self._match_word(word, found, in_features, is_lenient)
            kept = matches < Match.NONE
            found, worst, total = found[kept], np.maximum(worst, matches)[kept], (total + matches)[kept]
            if not len(found):
                break
        return found, worst + total / (len(words) * Match.NONE)

    def _match_word(self, word: str, among: np.ndarray, in_features: bool, is_lenient: bool) -> np.ndarray:
        titles, names, features = (_take(texts, among) for texts in (self._titles, self._names, self._features))
        whole, prefix = f" {_word_forms(word)} ", _prefix(word)
        tests = [(Match.WORD, titles, whole), (Match.FEATURE, names, whole), (Match.FEATURE, features, whole)]
        if is_lenient or not word.isdigit():  # or a sequel's 2 would match every year from 2000
            tests += [(Match.PREFIX, names, prefix), (Match.PART, features, prefix)]
        if len(word) >= MIN_STEM and word.isalpha():
            tests.append((Match.PART, names, _letters(word)))
        matches = np.full(len(among), Match.NONE)

        def apply(match: Match, texts: pa.Array, pattern: str) -> None:
            if in_features or texts is not features:
                matches[_to_mask(pc.match_substring_regex(texts, pattern)) & (matches > match)] = match

        for test in tests:
            apply(*test)
        # A word that begins some name's is taken as meant, unless the query as a whole has found nothing.
        is_doubted = is_lenient or (len(word) > MIN_STEM and (matches > Match.PREFIX).all())
        if is_doubted and MIN_STEM <= len(word) <= MAX_SLIP_LENGTH and not word.isdigit():
            edge = "" if _UNSPACED.match(word) else " "
            for texts in (names, features):
                apply(Match.SLIP, texts, f"{edge}({'|'.join(_slips(word))})s?{edge}")
        return matches

    def _mark_whole_names(self, distances: np.ndarray, title: str, name: str) -> None:
        """Those that are the whole query, whatever the spaces. `title` is the query without its article."""
        for distance, texts, pattern in (
            (Match.NAME + 0.5, self._titles, _word_forms(title)),
            (Match.NAME, self._titles, _letters(title, " ?")),
            (Match.NAME, self._names, _letters(name, " ?")),
        ):
            distances[_to_mask(pc.match_substring_regex(texts, f"^ {pattern} $"))] = distance


def _fold(texts: Iterable[str]) -> pa.Array:
    """Without differences of case, width or accents."""
    decomposed = pc.utf8_normalize(pa.array(texts, pa.large_string()), "NFKD")
    return pc.replace_substring_regex(pc.utf8_lower(decomposed), "[\u0300-\u036f'’]", "")


def _as_words(folded: pa.Array) -> pa.Array:
    """With one space before and after each word. Numbers and runs of Latin letters are words of their own.

    >>> _as_words(_fold(["Léon's WH-1000XM4用"])).to_pylist()
    [' leons wh 1000 xm 4 用 ']
    """
    texts = pc.replace_substring_regex(pc.replace_substring(folded, "&", " and "), r"(\p{Latin}+|[0-9]+)", r" \1 ")
    space, nothing = pa.scalar(" ", texts.type), pa.scalar("", texts.type)
    padded = pc.binary_join_element_wise(nothing, texts, nothing, space)
    return pc.replace_substring_regex(padded, r"[^\pL\pN\pM]+", " ")


def _as_titles(folded: pa.Array) -> pa.Array:
    """Names as people type them.

    >>> _as_titles(_fold(["Matrix, The (1999)", "【送料無料】緑茶"])).to_pylist()
    [' matrix ', ' 緑茶 ']
    """
    return _as_words(pc.replace_substring_regex(pc.replace_substring_regex(folded, _BRACKETS, " "), _ARTICLE, " "))


def _split_scripts(words: list[str]) -> list[str]:
    """Japanese has no spaces, but its nouns mostly end where the script changes.

    >>> _split_scripts(["北海道のワイン", "red"])
    ['北海道', 'ワイン', 'red']
    """
    return [part for word in words for part in _SCRIPT_RUN.findall(word) or [word]]


def _letters(word: str, between: str = "") -> str:
    """A pattern for the word in either kana. Words hold no punctuation, so nothing needs escaping."""
    return between.join(_EITHER_KANA.get(letter, letter) for letter in word)


def _word_forms(word: str) -> str:
    """A pattern for the word's English singular and plural, or a numeral's two forms, whatever spaces lie within."""
    forms = {word}.union(*(pair for pair in _ROMAN.items() if word in pair))
    if word[-1].isascii() and word[-1].isalpha() and len(word) >= MIN_STEM:
        for singular, plural in _PLURAL_ENDINGS:
            if word.endswith(singular):
                forms.add(word.removesuffix(singular) + plural)
            if word.endswith(plural) and len(word) - len(plural) + len(singular) >= MIN_STEM:
                forms.add(word.removesuffix(plural) + singular)
    between = "" if word.isdigit() else " ?"
    return f"({'|'.join(_letters(form, between) for form in sorted(forms))})"


def _prefix(word: str) -> str:
    if _UNSPACED.match(word):  # where a word begins cannot be seen
        return _letters(word, " ?")
    return " " + _letters(word, " ?" if len(word) >= MIN_JOINED_PREFIX else "")


def _slips(word: str) -> Iterator[str]:
    """Patterns for the word with one letter added, dropped or changed, or with two swapped."""
    for place in range(len(word)):
        before, after = _letters(word[:place]), word[place + 1 :]
        yield f"{before}[^ ]?{_letters(after)}"
        yield f"{before}[^ ]{_letters(word[place:])}"
        yield before + _letters(after[:1] + word[place] + after[1:])
    yield f"{_letters(word)}[^ ]"


def _take(texts: pa.Array, positions: np.ndarray) -> pa.Array:
    return texts if len(positions) == len(texts) else texts.take(positions)


def _to_mask(matches: pa.Array) -> np.ndarray:
    return matches.to_numpy(zero_copy_only=False)
