"""The public face of text classification: a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin, TransformerMixin

from recsys_emb.core.devices import resolve_device
from recsys_emb.core.pretrained import Coverage
from recsys_emb.errors import SettingError
from recsys_emb.estimators import (
    Estimator,
    check_labels,
    class_weights,
    encode_labels,
    pack_classes,
    seed_from,
    unpack_classes,
)
from recsys_emb.features.tokenizers import Tokenizer, as_texts, check_tokenizer, splitter
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.text.model import Options, TextModel
from recsys_emb.text.word_vectors import WordVectors


class TextClassifier(ClassifierMixin, TransformerMixin, Estimator[TextModel]):  # type: ignore[misc]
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

    _kind = "TextClassifier"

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
        classes, codes = encode_labels(check_labels(y, len(texts), "text"))
        weights = class_weights(self.class_weight, classes, codes)
        seed = seed_from(self.random_state)
        tokenizer = options.tokenizer_for(texts)
        model = TextModel.fit(texts, torch.from_numpy(codes), tokenizer, options, seed, device, self.progress)
        # Weighing a class in the loss comes to the same as this, but would overfit its few texts.
        model.network.head.bias.detach().add_(torch.from_numpy(np.log(weights)).float().to(device))
        return self._set_model(model, classes, tokenizer, device)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`."""
        return self._model.logits(as_texts(X), self.tokenizer_).double().softmax(1).numpy()

    def transform(self, X: Any) -> np.ndarray:
        """The vector of each text, from which it is classified. An empty text gives zeros."""
        return self._model.vectors(as_texts(X), self.tokenizer_).numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"text_{column}" for column in range(self._model.network.head.in_features)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _model_state(self) -> State:
        tokenizer = None if callable(self.tokenizer_) else self.tokenizer_  # a pickle keeps it as an attribute
        return {"classes": pack_classes(self.classes_), "tokenizer": tokenizer, **self._model.state()}

    def _restore(self, state: State) -> None:
        model = TextModel.from_state(state, self._device)
        self._set_model(model, unpack_classes(state["classes"]), state["tokenizer"], self._device)

    def _check_savable(self) -> None:
        if callable(self.tokenizer_):
            raise SettingError(
                "A model file holds no code, so it cannot hold a callable tokenizer. Join your tokens with spaces "
                "and fit with tokenizer='words', or keep the model with joblib."
            )

    def _check_loaded(self) -> None:
        splitter(check_tokenizer(self.tokenizer_))  # it may need an extra

    def _set_model(self, model: TextModel, classes: np.ndarray, tokenizer: Tokenizer, device: torch.device) -> Self:
        self._fitted, self._device = model, device
        self.classes_, self.tokenizer_ = classes, tokenizer
        self.dim_, self.epochs_, self.history_ = model.network.dim, model.epochs, model.history
        self.coverage_: Coverage | None = model.coverage
        return self
