"""The public face of text classification: a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin

from recsys_emb import checks
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.pretrained import Coverage
from recsys_emb.estimators import (
    class_weights,
    encode_labels,
    label_column,
    pack_classes,
    pack_parameters,
    seed_from,
    unpack_classes,
    unpack_parameters,
)
from recsys_emb.features.tokenizers import Tokenizer, as_texts
from recsys_emb.io.model_file import open_model, write_model
from recsys_emb.io.paths import PathLike
from recsys_emb.text.model import Options, TextModel
from recsys_emb.text.word_vectors import WordVectors

_KIND = "TextClassifier"


class TextClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies strings, in English, Japanese or another language.

    `tower` is `bag` (word and character n-grams), `mean`, `lstm`, `gru` or `transformer`. `vectors`, a path or
    `WordVectors`, starts the word table, and `freeze` holds it still for good, never, or for a number of epochs.
    `tokenizer` is `words`, `characters`, `ja` or a function. All but `bag` read a text's first `max_length` tokens.
    Held-out texts choose the number of `epochs`. `class_weight` leans a little to rare classes unless it is None.

    >>> texts = ["とても良い", "良い品です", "とても悪い", "悪い品です"]
    >>> model = TextClassifier(random_state=0).fit(texts, [1, 1, 0, 0])
    >>> model.predict(["良い本", "悪い本"]).tolist()
    [1, 0]
    """

    def __init__(
        self,
        tower: str = "bag",
        *,
        dim: int | str = "auto",
        vectors: PathLike | WordVectors | None = None,
        freeze: bool | int | str = "auto",
        tokenizer: Tokenizer = "auto",
        max_length: int = 256,
        epochs: int | str = "auto",
        class_weight: str | Mapping[Any, float] | None = "auto",
        random_state: Any = None,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        self.tower = tower
        self.dim = dim
        self.vectors = vectors
        self.freeze = freeze
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.epochs = epochs
        self.class_weight = class_weight
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """`X` is strings, in a list or one column. A missing one counts as empty."""
        texts = as_texts(X)
        options, device = Options.checked(self.get_params(deep=False), len(texts)), resolve_device(self.device)
        classes, codes = encode_labels(label_column(y, len(texts), "text"))
        weights = class_weights(self.class_weight, classes, codes)
        seed = seed_from(self.random_state)
        model = TextModel.fit(texts, torch.from_numpy(codes), options, seed, device, self.progress)
        # Weighing a class in the loss comes to the same as this, but would overfit its few texts.
        model.network.head.bias.detach().add_(torch.from_numpy(np.log(weights)).float().to(device))
        return self._adopt(model, classes)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`."""
        return self._model.logits(as_texts(X)).double().softmax(1).numpy()

    def transform(self, X: Any) -> np.ndarray:
        """The vector of each text, from which it is classified. An empty text gives zeros."""
        return self._model.vectors(as_texts(X)).numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"text_{column}" for column in range(self._model.network.head.in_features)], object)

    def save(self, path: PathLike) -> None:
        """Write one file that holds everything, the words of the training texts included."""
        state = self._model.state()
        parameters, classes = pack_parameters(self.get_params(deep=False)), pack_classes(self.classes_)
        write_model(path, _KIND, {"parameters": parameters, "classes": classes, **state})

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        place = resolve_device(device)
        with open_model(path, _KIND) as state:
            estimator = cls(**unpack_parameters(state["parameters"]), device=device)
            return estimator._adopt(TextModel.from_state(state, place), unpack_classes(state["classes"]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _model(self) -> TextModel:
        return checks.fitted(self, vars(self).get("_fitted"))

    def _adopt(self, model: TextModel, classes: np.ndarray) -> Self:
        self._fitted, self.classes_, self.history_ = model, classes, model.history
        self.tokenizer_, self.dim_, self.epochs_ = model.tokenizer, model.network.dim, model.epochs
        self.coverage_: Coverage | None = model.coverage
        return self
