"""Dense vectors as features: a column of arrays, or those that a language model gives for a column of text."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from recsys_emb.environment import require_extra
from recsys_emb.errors import DataError, SettingError
from recsys_emb.io.model_file import State

MAX_COMPONENTS = 128  # of a column of vectors
TOTAL_VARIANCE = 16.0  # at most, of a vector as a network sees it

TextFunction: TypeAlias = Callable[[list[str]], ArrayLike]
TextModel: TypeAlias = str | os.PathLike[str] | TextFunction
TextModels: TypeAlias = Mapping[str, str | TextFunction]  # checked, by column


@dataclass(frozen=True)
class Projection:
    """Principal component analysis: a vector less the `centre`, times the `axes`."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, dim: int) -> Self:
        centred = vectors - vectors.mean(0, dtype=np.float64)
        return cls(vectors.mean(0, dtype=np.float64), np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :dim].copy())

    def transform(self, vectors: np.ndarray) -> np.ndarray:
        if vectors.shape[1] != len(self.centre):
            raise DataError(
                f"Its vectors have {vectors.shape[1]} numbers, but the fitted ones have {len(self.centre)}. "
                "Make them all with one model."
            )
        return (vectors - self.centre) @ self.axes

    def state(self) -> State:
        return dict(vars(self))


@dataclass(frozen=True)
class VectorField:
    """A column of arrays. A missing one is a row of NaN."""

    projection: Projection  # to what a network sees
    is_reduced: bool  # whether that, and not the array itself, is what an embedder gives

    @classmethod
    def fit(cls, vectors: np.ndarray, dim: int | None) -> Self:
        known, width = vectors[~np.isnan(vectors).any(1)], vectors.shape[1]
        if dim is not None and dim > width:
            raise SettingError(f"dim is {dim} for a column whose vectors are only {width} wide. Lower it.")
        known = known if len(known) else np.zeros((1, width))
        spreads = np.where(known.std(0) > 0, known.std(0), np.inf)
        standardized, count = (known - known.mean(0)) / spreads, dim or min(width, MAX_COMPONENTS)
        axes = np.eye(width) if count == width else Projection.fit(standardized, count).axes
        variance = (standardized @ axes).var(0).sum()
        axes = axes / spreads[:, None] * (min(count, TOTAL_VARIANCE) / (variance or 1)) ** 0.5
        return cls(Projection(known.mean(0), axes), is_reduced=dim is not None and dim < width)

    @property
    def components(self) -> int:
        return self.projection.axes.shape[1]

    @property
    def width(self) -> int:
        """Of what an embedder gives."""
        return self.components if self.is_reduced else len(self.projection.centre)

    def state(self) -> State:
        return {**self.projection.state(), "is_reduced": self.is_reduced}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(Projection(state["centre"], state["axes"]), state["is_reduced"])


@dataclass(frozen=True)
class TextEncoder:
    """A language model, with the projection that narrows its vectors."""

    model: str | TextFunction
    projection: Projection

    @classmethod
    def fit(cls, model: str | TextFunction, texts: Iterable[str], dim: int) -> tuple[Self, np.ndarray]:
        """The encoder, and the vectors of these texts. They are `dim` wide, unless the model's are narrower."""
        codes, distinct = _factorize(texts)
        if not distinct:
            raise DataError("It is blank in every row, so its text model has nothing to read.")
        vectors = _encode(model, distinct)
        projection = Projection.fit(vectors, dim)
        return cls(model, projection), _take(projection.transform(vectors), codes)

    def transform(self, texts: Iterable[str]) -> np.ndarray:
        """An empty text gives a row of NaN."""
        codes, distinct = _factorize(texts)
        if not distinct:
            return np.full((len(codes), self.projection.axes.shape[1]), np.nan)
        return _take(self.projection.transform(_encode(self.model, distinct)), codes)

    def state(self) -> State:
        """A function is left out, and whoever restores the state must supply it."""
        return {"model": self.model if isinstance(self.model, str) else None, **self.projection.state()}

    @classmethod
    def from_state(cls, state: State, function: TextFunction | None) -> Self:
        model = state["model"] or function
        if not (isinstance(model, str) or callable(model)):
            raise ValueError("a text model has no name")
        return cls(model, Projection(state["centre"], state["axes"]))


def check_text_models(given: object) -> dict[Any, str | TextFunction]:
    """By column, the name or folder of a sentence-transformers model, or a function from texts to vectors."""
    if not isinstance(given, Mapping | None):
        raise SettingError("text_models must map a column to a model, as in text_models={'name': 'all-MiniLM-L6-v2'}.")
    models: dict[Any, str | TextFunction] = {}
    for column, model in (given or {}).items():
        if isinstance(model, str | os.PathLike) and os.fspath(model):
            models[column] = os.fspath(model)
        elif callable(model):
            models[column] = model
        else:
            raise SettingError(f"text_models takes the name of a model or a function, not {model!r:.60}.")
    return models


def _factorize(texts: Iterable[str]) -> tuple[np.ndarray, list[str]]:
    """The distinct texts, so that a model reads each once, and the position of each text among them or -1 if empty."""
    codes, distinct = pd.factorize(np.array([text or None for text in texts], object))
    return codes, distinct.tolist()


def _take(vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.where(codes[:, None] < 0, np.nan, vectors[codes])


def _encode(model: str | TextFunction, texts: Sequence[str]) -> np.ndarray:
    encoder = _load(model) if isinstance(model, str) else model
    found: Any = getattr(encoder, "encode", encoder)(list(texts))  # a loaded model itself is called with tensors
    try:
        vectors = np.asarray(found.detach().cpu().float() if hasattr(found, "detach") else found, np.float32)
    except (TypeError, ValueError):
        vectors = np.zeros(0, np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or not np.isfinite(vectors).all():
        raise SettingError("A text model must take a list of texts and give a row of finite numbers for each.")
    return vectors


@lru_cache(maxsize=2)
def _load(name: str) -> Any:
    require_extra("text", "A text model")
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise SettingError(f"Cannot load the text model {name!r}. Check its name or folder. ({cause:.200})") from None
