"""Words with their vectors: read, trained, searched and saved."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb import checks, ids
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.pretrained import keys_and_matrix
from recsys_emb.core.ranking import directions_of, nearest_to
from recsys_emb.display import format_count
from recsys_emb.errors import DataError, UnknownIdError
from recsys_emb.estimators import History
from recsys_emb.features import tokenizers
from recsys_emb.features.tokenizers import Tokenizer, as_tokens
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.io.word_vectors import read_vectors, write_vectors
from recsys_emb.pickling import SavedStateMixin
from recsys_emb.text import word2vec


class WordVectors(SavedStateMixin):
    """Made by `load`, by `train`, or from a dict or a DataFrame indexed by word. Words are matched exactly.

    >>> vectors = WordVectors({"王": [1, 1, 0], "女王": [1, 0, 1], "男": [0, 1, 0], "女": [0, 0, 1], "犬": [-1, 0, 0]})
    >>> vectors.analogy("男", "王", "女", k=1).word.tolist()
    ['女王']
    >>> vectors["犬"].tolist(), "猫" in vectors, len(vectors)
    ([-1.0, 0.0, 0.0], False, 5)
    """

    _state_attributes = ("_words", "_matrix", "_directions")

    def __init__(self, vectors: Any, *, device: str | torch.device = "auto") -> None:
        self._device = resolve_device(device)
        self._words, matrix = keys_and_matrix(vectors)
        self._matrix = matrix.numpy()
        self.history: History = []  # of `train`

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        only: Iterable[Any] | None = None,
        limit: int | None = None,
        encoding: str = "utf-8",
        device: str | torch.device = "auto",
    ) -> Self:
        """Read GloVe, word2vec text or binary, or fastText's `.vec`, gzipped or not.

        `only` is the words to keep, and `limit` the number of rows to read from the top.
        """
        wanted = None if only is None else set(ids.factorize(only)[1].astype(str))
        limit = None if limit is None else checks.whole_number("limit", limit)
        frame = read_vectors(path, only=wanted, limit=limit, encoding=encoding)
        if frame.empty:
            raise DataError(f"{path} has no vectors{'' if wanted is None else ' for any of the words in only'}.")
        return cls(frame, device=device)

    @classmethod
    def train(
        cls,
        sentences: Iterable[str | Iterable[Any]],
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
        """Learn from strings, which `tokenizer` cuts up, or from lists of tokens. They are read once.

        `method` is `skip-gram` or `cbow`. Words commoner than the share `subsample` are often skipped. Left out,
        `min_count` and `epochs` are 5, but a small text keeps rarer words and is read more often.
        """
        options = word2vec.Options.checked(method, dim, window, negatives, subsample, min_count, epochs, seed)
        tokenizer, place = tokenizers.check_tokenizer(tokenizer), resolve_device(device)
        frame, history = word2vec.learn(as_tokens(sentences, tokenizer), options, place, progress)
        vectors = cls(frame, device=device)
        vectors.history = history
        return vectors

    def save(self, path: PathLike, *, binary: bool | None = None) -> None:
        """In word2vec's format: binary if the name ends in `.bin`, otherwise text. Add `.gz` to compress it."""
        write_vectors(path, [str(word) for word in self], self._matrix, binary)

    @property
    def dim(self) -> int:
        return self._matrix.shape[1]

    def similar(self, word: Any, k: int = 10) -> pd.DataFrame:
        """`word, rank, score`: the other words, by cosine."""
        return self._nearest([word], [1.0], k)

    def analogy(self, a: Any, b: Any, c: Any, k: int = 10) -> pd.DataFrame:
        """`word, rank, score`: a is to b as c is to these, by cosine with b - a + c, each at unit length."""
        return self._nearest([a, b, c], [-1.0, 1.0, 1.0], k)

    def cosines(self, words: Iterable[Any], others: Iterable[Any] | None = None) -> pd.DataFrame:
        """The cosine of each of `words` (the rows) with each of `others`, by default the same words."""
        index = ids.as_column(words).tolist()
        columns = index if others is None else ids.as_column(others).tolist()
        left, right = (self._unit(each) for each in (index, columns))
        return pd.DataFrame((left @ right.T).clamp(-1, 1).numpy(), index, columns)

    def to_frame(self) -> pd.DataFrame:
        """Indexed by word."""
        return pd.DataFrame(self._matrix, self._words.categories.rename("word"), copy=True)

    def __getitem__(self, word: Any) -> np.ndarray:
        """A copy of one word's vector or, for a list of words, a matrix."""
        if pd.api.types.is_list_like(word):
            return self._matrix[[self._row(each) for each in word]]
        return self._matrix[self._row(word)].copy()

    def __contains__(self, word: Any) -> bool:
        return self._words.row(word) != UNKNOWN

    def __iter__(self) -> Iterator[Any]:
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
    def _directions(self) -> DotTable:
        return directions_of(torch.from_numpy(self._matrix).to(self._device))

    def _row(self, word: Any) -> int:
        row = self._words.row(word)
        if row == UNKNOWN:
            plain = tokenizers.normalize_text(str(word))
            remedy = f"There is one for {plain!r}." if plain in self else "Test for it with `word in vectors`."
            raise UnknownIdError(f"There is no vector for {word!r}. {remedy}")
        return row - RESERVED

    def _unit(self, words: list[Any]) -> Tensor:
        return normalize(torch.from_numpy(self[words]), eps=1e-30)

    def _nearest(self, words: list[Any], signs: list[float], k: int) -> pd.DataFrame:
        k, rows = checks.list_length(k), torch.tensor([self._row(word) for word in words])
        inputs = Bags(torch.tensor([0, len(rows)]), rows, torch.tensor(signs))
        query = normalize(inputs.weights[None] @ self._unit(words), eps=1e-30).to(self._device)
        everything = torch.ones(len(self), dtype=torch.bool, device=self._device)
        lists = nearest_to(self._directions, query, k, everything, inputs.to(self._device))
        found, scores = (each[lists.items >= 0].cpu().numpy() for each in lists)
        return pd.DataFrame(
            {"word": self._words.categories[found], "rank": np.arange(1, len(found) + 1), "score": scores}
        )
