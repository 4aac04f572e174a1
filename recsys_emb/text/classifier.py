"""`TextClassifier`, the scikit-learn estimator of texts."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils import Tags

from recsys_emb.core.devices import reports_full_gpu
from recsys_emb.core.pretrained import Coverage
from recsys_emb.errors import SettingError
from recsys_emb.estimators import Estimator, RandomState, is_auto, seed_from
from recsys_emb.features.tokenizers import Tokenizer, as_texts, check_tokenizer, get_tokenizer
from recsys_emb.io.model_file import State
from recsys_emb.io.paths import PathLike
from recsys_emb.supervision import (
    ClassWeight,
    Splitter,
    Supervision,
    check_labels,
    check_sample_weight,
    check_validation_set,
    class_weights,
    encode_labels,
    find_classes,
    pack_classes,
    unpack_classes,
)
from recsys_emb.text.model import TextConfig, TextModel, hash_texts
from recsys_emb.text.word_vectors import WordVectors

logger = logging.getLogger(__name__)

TextColumn: TypeAlias = Iterable[str | None] | pd.DataFrame
# Under `auto`, a class is favoured by its rarity to this power. On held-out texts, that had the best macro-F1.
RARE_CLASS_POWER = 1 / 3


@reports_full_gpu
class TextClassifier(ClassifierMixin, TransformerMixin, Estimator[TextModel]):  # type: ignore[misc]
    """Classifies strings, in English, Japanese or another language.

    Args:
        tower: `bag` (word and character n-grams), `mean`, `lstm`, `gru` or `transformer`.
        dim: The width of the tables. `auto` follows `vectors`, or else the vocabulary and the number of classes.
        vectors: A path or `WordVectors`, to start the word table.
        freeze: True, False, or the epochs for which `vectors` stand still. `auto` is 1 with under 2,000 texts.
        tokenizer: `words`, `characters`, `ja` or a function. `auto` goes by the script.
        max_length: How many of a text's tokens are read in order. N-grams come from the whole text.
        epochs: The number of passes. Under `auto`, held-out texts choose it.
        cv: The inner folds: their number, a scikit-learn splitter, or a list of splits. By default there are 2 to 5.
        class_weight: Under `auto`, `predict` leans a little to rare classes, and under None it does not; either way the
            probabilities are true. `balanced` or a dict tilts them too, as in scikit-learn.
        random_state: A seed or `RandomState`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one and the texts are many.
        progress: Whether to show a progress bar. By default, only on a terminal or in a notebook.

    Attributes:
        classes_: The sorted classes.
        tokenizer_, dim_, epochs_: What `auto` came to.
        history_: The losses of each epoch.
        coverage_: Which of the training texts' words had a pretrained vector, or None.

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
        cv: Splitter = None,
        class_weight: ClassWeight = "auto",
        random_state: RandomState = None,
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
        self.cv = cv
        self.class_weight = class_weight
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def fit(
        self,
        X: TextColumn,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: TextColumn | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Learn to classify texts.

        Args:
            X: Strings, in a list or one column. A missing one counts as empty.
            y: The class of each.
            sample_weight: How much each text counts in the loss.
            groups: Each text's author or the like, whose texts are held out together. By default, copies are.
            X_val, y_val: A validation set. It chooses the epochs and calibrates, and is not learned from.

        Returns:
            The classifier itself.

        Raises:
            DataError, SettingError: If the data, or a parameter, cannot be used.
            FileError: If the file of `vectors` cannot be opened.

        >>> TextClassifier(epochs=1).fit(["good", "bad"], ["yes", "no"]).classes_.tolist()
        ['no', 'yes']
        """
        texts = as_texts(X)
        config = TextConfig.from_parameters(self.get_params(deep=False), len(texts))
        classes, codes = encode_labels(check_labels(y, len(texts), "text"))
        weights, leans = check_sample_weight(sample_weight, len(texts)), is_auto(self.class_weight)
        factors = class_weights(None if leans else self.class_weight, classes, codes, weights)
        validation = None
        if check_validation_set(X_val, y_val):
            asked = as_texts(X_val)
            validation = asked, find_classes(check_labels(y_val, len(asked), "validation text"), classes)
        seed, tokenizer = seed_from(self.random_state), config.tokenizer_for(texts)
        supervision = Supervision.of(texts, codes, weights, groups, self.cv, hash_texts(texts)[:, None], seed)
        model = TextModel.fit(texts, supervision, validation, tokenizer, config, seed)
        # Weighting a class in the loss comes to the same as this, but would overfit its few texts.
        model.network.head.bias.add_(torch.from_numpy(np.log(factors)).float().to(config.device))
        leaning = class_weights("balanced" if leans else None, classes, codes, weights) ** RARE_CLASS_POWER
        return self._set_model(model, classes, leaning, tokenizer, config.device)

    def fit_transform(
        self,
        X: TextColumn,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: TextColumn | None = None,
        y_val: ArrayLike | None = None,
    ) -> np.ndarray:
        """Fit, and give each training text the vector that was learned without it.

        Args:
            X, y, sample_weight, groups, X_val, y_val: As for `fit`.

        Returns:
            A matrix like that of `transform`.

        Raises:
            DataError, SettingError, FileError: As for `fit`.

        >>> TextClassifier(dim=8, epochs=1).fit_transform(["good", "bad"], [1, 0]).shape
        (2, 8)
        """
        out_of_fold = self.fit(X, y, sample_weight, groups, X_val=X_val, y_val=y_val)._model.out_of_fold
        assert out_of_fold is not None
        return out_of_fold.numpy().copy()

    def predict(self, X: TextColumn) -> np.ndarray:
        """Predict the class of each text.

        Args:
            X: Strings, as for `fit`.

        Returns:
            For each text, the likeliest of `classes_`, with a lean to rare ones under `class_weight="auto"`.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If `X` is not one column of strings.

        >>> TextClassifier(epochs=5, random_state=0).fit(["good", "bad"], ["yes", "no"]).predict(["very good"]).tolist()
        ['yes']
        """
        best = (self.predict_proba(X) * self._leaning).argmax(1)  # first, since it raises NotFittedError
        return self.classes_[best]

    def predict_proba(self, X: TextColumn) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: Strings, as for `fit`.

        Returns:
            A matrix with one column for each of `classes_`.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If `X` is not one column of strings.

        >>> TextClassifier(epochs=1).fit(["good", "bad"], [1, 0]).predict_proba(["fine"]).shape
        (1, 2)
        """
        return self._model.logits(as_texts(X), self.tokenizer_).double().softmax(1).numpy()

    def transform(self, X: TextColumn) -> np.ndarray:
        """Give the vector from which each text is classified or, for a training text, one learned without it.

        Args:
            X: Strings, as for `fit`.

        Returns:
            A matrix with one row for each text. An empty text gives zeros.

        Raises:
            NotFittedError: Before `fit`.
            DataError: If `X` is not one column of strings.

        >>> TextClassifier(dim=8, epochs=1).fit(["good", "bad"], [1, 0]).transform(["fine"]).shape
        (1, 8)
        """
        return self._model.vectors(as_texts(X), self.tokenizer_).numpy()

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Name the columns of `transform`.

        Args:
            input_features: Ignored; scikit-learn passes it.

        Returns:
            An array of strings.

        >>> TextClassifier(dim=2, epochs=1).fit(["good", "bad"], [1, 0]).get_feature_names_out().tolist()
        ['text_0', 'text_1']
        """
        return np.array([f"text_{column}" for column in range(self._model.network.head.in_features)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _set_model(
        self, model: TextModel, classes: np.ndarray, leaning: np.ndarray, tokenizer: Tokenizer, device: torch.device
    ) -> Self:
        logger.info("TextClassifier has %d classes, trained for %s epochs", len(classes), model.epochs)
        self._fitted, self._device = model, device
        self.classes_, self._leaning, self.tokenizer_ = classes, leaning, tokenizer
        self.dim_, self.epochs_, self.history_ = model.network.dim, model.epochs, model.history
        self.coverage_: Coverage | None = model.coverage
        return self

    def _model_state(self) -> State:
        tokenizer = None if callable(self.tokenizer_) else self.tokenizer_  # a pickle keeps it as an attribute
        return {
            "classes": pack_classes(self.classes_),
            "leaning": self._leaning,
            "tokenizer": tokenizer,
            **self._model.state(),
        }

    def _restore(self, state: State) -> None:
        model = TextModel.from_state(state, self._device)
        classes = unpack_classes(state["classes"])
        leaning = state.get("leaning", np.ones(len(classes))).reshape(len(classes))  # version 1 had it in the weights
        self._set_model(model, classes, leaning, state["tokenizer"], self._device)

    def _check_savable(self) -> None:
        if callable(self.tokenizer_):
            raise SettingError(
                "A model file holds no code, so it cannot hold a callable tokenizer. Join your tokens with spaces "
                "and fit with tokenizer='words', or keep the model with joblib."
            )

    def _check_loaded(self) -> None:
        get_tokenizer(check_tokenizer(self.tokenizer_))  # it may need an extra
