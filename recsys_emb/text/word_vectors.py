"""`WordVectors`: words with their vectors, to read, train, search and save."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import checks, ids
from recsys_emb.core.devices import reports_full_gpu, resolve_device
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.pretrained import KeyedVectors, keys_and_matrix
from recsys_emb.core.ranking import nearest_to, unit_rows
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, UnknownIdError
from recsys_emb.estimators import History
from recsys_emb.features.tokenizers import Tokenizer, as_tokens, check_tokenizer, normalize_text
from recsys_emb.ids import Id, Ids
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.io.word_vectors import read_vectors, write_vectors
from recsys_emb.pickling import SavedStateMixin
from recsys_emb.text.word2vec import Word2VecConfig, train_word2vec

GPU_TOKENS = 1_000_000  # from which `auto` trains on a GPU


@reports_full_gpu
class WordVectors(SavedStateMixin):
    """Words with their vectors, from a table, from `load` or from `train`. Words are matched exactly.

    `vectors[word]` is a copy of one vector, and `vectors[words]` a matrix; an unknown word raises `UnknownIdError`.
    `in`, `len` and `iter` go by word.

    Args:
        vectors: A dict from word to vector, or a DataFrame indexed by word.
        device: Where to search: `cpu` or `cuda`. One search is small work, so `auto` is the CPU.

    Attributes:
        dim: The width of the vectors.
        history: The loss of each epoch of `train`.

    >>> vectors = WordVectors({"犬": [1, 0], "猫": [1, 1]})
    >>> vectors["犬"].tolist(), "鳥" in vectors, len(vectors)
    ([1.0, 0.0], False, 2)
    """

    _state_attributes = ("_words", "_matrix", "_directions")

    def __init__(self, vectors: KeyedVectors, *, device: str | torch.device = "auto") -> None:
        self._device = resolve_device(device, is_large=False)
        self._words, matrix = keys_and_matrix(vectors)
        self._matrix = matrix.numpy()
        self.history: History = []

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        only: Ids | None = None,
        limit: int | None = None,
        encoding: str = "utf-8",
        device: str | torch.device = "auto",
    ) -> Self:
        """Read GloVe, word2vec text or binary, or fastText's `.vec`, gzipped or not.

        Args:
            path, encoding: The file, and the encoding of its words.
            only: The words to keep. By default, all.
            limit: The number of rows to read from the top.
            device: As for `WordVectors`.

        Returns:
            The vectors, in the file's order.

        Raises:
            DataError: If the file is malformed, or has none of the words.
            FileError: If it cannot be opened.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     WordVectors({"cat": [1, 0], "dog": [1, 1]}).save(f"{folder}/words.vec")
        ...     list(WordVectors.load(f"{folder}/words.vec", only=["dog"]))
        ['dog']
        """
        wanted = None if only is None else set(ids.factorize(only)[1].astype(str))
        limit = None if limit is None else checks.whole_number("limit", limit)
        words, matrix = read_vectors(path, only=wanted, limit=limit, encoding=encoding)
        if words.empty:
            raise DataError(f"{path} has no vectors{'' if wanted is None else ' for any of the words in only'}.")
        vectors = cls({"": matrix[0]}, device=device)
        vectors._restore({"words": words, "matrix": matrix})  # which, unlike the constructor, makes no copy
        return vectors

    @classmethod
    def train(
        cls,
        sentences: Iterable[str | Iterable[Id]],
        *,
        method: str = "skip-gram",
        dim: int = 100,
        window: int = 5,
        negatives: int = 5,
        subsample: float | None = 1e-3,
        min_count: int | None = None,
        epochs: int | None = None,
        tokenizer: Tokenizer = "auto",
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> Self:
        """Learn vectors with word2vec.

        Args:
            sentences: Strings, or lists of tokens. They are read once, so a generator will do.
            method: `skip-gram` or `cbow`.
            dim: The width of the vectors.
            window: The most words on each side that count as context.
            negatives: The number of noise words for each word.
            subsample: Words commoner than this share are often skipped. None keeps all.
            min_count: Rarer words are left out. By default 5, and less for a small text.
            epochs: The number of passes. By default 5, and more for a small text.
            seed: The same seed gives the same vectors.
            tokenizer, device, progress: As for `TextClassifier`.

        Returns:
            The vectors, commonest word first.

        Raises:
            DataError: If no sentence has two words that are common enough.

        >>> WordVectors.train(["a cat runs", "a dog runs"], dim=8, epochs=2)
        <WordVectors, 4 words, 8 dimensions>
        """
        config = Word2VecConfig(
            checks.one_of("method", method, ("skip-gram", "cbow")),
            checks.vector_width("dim", dim),
            checks.whole_number("window", window, most=100),
            checks.whole_number("negatives", negatives, most=100),
            None if subsample is None else checks.fraction("subsample", subsample),
            None if min_count is None else checks.whole_number("min_count", min_count),
            None if epochs is None else checks.whole_number("epochs", epochs),
            checks.seed_number(seed),
        )
        tokens = as_tokens(sentences, check_tokenizer(tokenizer))
        resolved = resolve_device(device, is_large=len(tokens.values) >= GPU_TOKENS)
        frame, history = train_word2vec(tokens, config, resolved, progress)
        vectors = cls(frame, device=device)
        vectors.history = history
        return vectors

    def save(self, path: PathLike, *, binary: bool | None = None) -> None:
        """Write the vectors in word2vec's format, which gensim reads.

        Args:
            path: The file. It is compressed if the name ends in `.gz`.
            binary: Whether to write binary rather than text. By default, if the name ends in `.bin`.

        Raises:
            FileError: If the file cannot be written.
            SettingError: If it exists, and does not hold word vectors.
            DataError: If the format cannot hold a word, such as one with a line break.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     WordVectors({"cat": [1, 0]}).save(f"{folder}/words.bin")
        """
        write_vectors(path, [str(word) for word in self], self._matrix, binary)

    @property
    def dim(self) -> int:
        return self._matrix.shape[1]

    def similar(self, word: Id, k: int = 10) -> pd.DataFrame:
        """Find the other words that are nearest by cosine.

        Args:
            word, k: The word, and how many others to give.

        Returns:
            A table of `word, rank, score`, nearest first.

        Raises:
            UnknownIdError: If the word has no vector.

        >>> WordVectors({"cat": [1, 0], "dog": [1, 1], "tax": [-1, 0]}).similar("cat").word.tolist()
        ['dog', 'tax']
        """
        return self._nearest([word], [1.0], k)

    def analogy(self, a: Id, b: Id, c: Id, k: int = 10) -> pd.DataFrame:
        """Find the words that are to `c` as `b` is to `a`, by cosine with b - a + c, each at unit length.

        Args:
            a, b, c, k: The three words, and how many others to give.

        Returns:
            A table of `word, rank, score`, nearest first.

        Raises:
            UnknownIdError: If a word has no vector.

        >>> table = {"王": [1, 1, 0], "女王": [1, 0, 1], "男": [0, 1, 0], "女": [0, 0, 1], "犬": [-1, 0, 0]}
        >>> WordVectors(table).analogy("男", "王", "女", k=1).word.tolist()
        ['女王']
        """
        return self._nearest([a, b, c], [-1.0, 1.0, 1.0], k)

    def cosines(self, words: Ids, others: Ids | None = None) -> pd.DataFrame:
        """Compare words with one another.

        Args:
            words, others: The words of the rows and of the columns. By default they are the same.

        Returns:
            A labelled matrix of cosines.

        Raises:
            UnknownIdError: If a word has no vector.

        >>> WordVectors({"cat": [1, 0], "tax": [-1, 0]}).cosines("cat", ["cat", "tax"]).to_numpy().tolist()
        [[1.0, -1.0]]
        """
        index = ids.as_column(words).tolist()
        columns = index if others is None else ids.as_column(others).tolist()
        cosines = self._unit_vectors(index) @ self._unit_vectors(columns).T
        return pd.DataFrame(cosines.clamp(-1, 1).numpy(), index, columns)

    def to_frame(self) -> pd.DataFrame:
        """Copy the vectors into a table.

        Returns:
            A DataFrame indexed by word.

        >>> WordVectors({"cat": [1, 0]}).to_frame().loc["cat"].tolist()
        [1.0, 0.0]
        """
        return pd.DataFrame(self._matrix, self._words.categories.rename("word"), copy=True)

    def __getitem__(self, word: Ids) -> np.ndarray:
        if pd.api.types.is_list_like(word):
            return self._matrix[[self._row(one) for one in cast(Iterable[Id], word)]]
        return self._matrix[self._row(cast(Id, word))].copy()

    def __contains__(self, word: Id | None) -> bool:
        return self._words.row(word) != UNKNOWN

    def __iter__(self) -> Iterator[Id]:
        return iter(self._words.categories.tolist())

    def __len__(self) -> int:
        return len(self._matrix)

    def __repr__(self) -> str:
        return f"<WordVectors, {format_count(len(self), 'word')}, {self.dim} dimensions>"

    def _state(self) -> State:
        return {"words": self._words.categories, "matrix": self._matrix}

    def _restore(self, state: State) -> None:
        self._words, self._matrix = CategoryEncoder.from_categories(state["words"]), state["matrix"]

    @cached_property
    def _directions(self) -> Tensor:
        return unit_rows(torch.from_numpy(self._matrix).to(self._device))

    def _row(self, word: Id) -> int:
        row = self._words.row(word)
        if row == UNKNOWN:
            plain = normalize_text(str(word))
            remedy = f"There is one for {plain!r}." if plain in self else "Test for it with `word in vectors`."
            raise UnknownIdError(f"There is no vector for {word!r}. {remedy}")
        return row - RESERVED

    def _unit_vectors(self, words: list[Id]) -> Tensor:
        return normalize(torch.from_numpy(self[words]), eps=1e-30)

    def _nearest(self, words: list[Id], signs: list[float], k: int) -> pd.DataFrame:
        """The other words, by cosine with the signed sum of these words' unit vectors."""
        k = checks.list_length(k)
        rows = torch.tensor([self._row(word) for word in words])
        inputs = Bags(torch.tensor([0, len(rows)]), rows, torch.tensor(signs))
        query = normalize(inputs.weights[None] @ self._unit_vectors(words), eps=1e-30).to(self._device)
        everything = torch.ones(len(self), dtype=torch.bool, device=self._device)
        lists = nearest_to(self._directions, query, k, everything, inputs.to(self._device))
        found, scores = (column[lists.items >= 0].cpu().numpy() for column in lists)
        return pd.DataFrame(
            {"word": self._words.categories[found], "rank": np.arange(1, len(found) + 1), "score": scores}
        )
