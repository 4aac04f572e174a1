"""What a TextClassifier was asked to be, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

from recsys_emb import checks
from recsys_emb.errors import SettingError
from recsys_emb.features import tokenizers
from recsys_emb.features.tokenizers import Tokenizer
from recsys_emb.text.fitting import RECIPES
from recsys_emb.text.word_vectors import WordVectors

TOWERS = tuple(RECIPES)
FEW_TEXTS = 2000  # with fewer, pretrained vectors are frozen for an epoch; with more, that only slowed the learning


@dataclass(frozen=True)
class Options:
    """None stands for an `auto` that only fitting can settle."""

    tower: str
    dim: int | None
    vectors: str | PathLike[str] | WordVectors | None
    freeze: bool | int
    tokenizer: Tokenizer
    max_length: int
    epochs: int | None

    @classmethod
    def checked(cls, given: Mapping[str, Any], text_count: int) -> Self:
        auto = {name for name, value in given.items() if isinstance(value, str) and value == "auto"}
        if not isinstance(given["vectors"], str | PathLike | WordVectors | None):
            raise SettingError(
                f"vectors must be a path or WordVectors, not a {type(given['vectors']).__name__}. "
                "WordVectors(...) takes a DataFrame or a dict."
            )
        return cls(
            checks.one_of("tower", given["tower"], TOWERS),
            None if "dim" in auto else checks.whole_number("dim", given["dim"], most=checks.LARGEST_DIM),
            given["vectors"],
            checks.freeze_setting(int(text_count < FEW_TEXTS) if "freeze" in auto else given["freeze"]),
            tokenizers.check_tokenizer(given["tokenizer"]),
            checks.whole_number("max_length", given["max_length"], most=10_000),
            None if "epochs" in auto else checks.whole_number("epochs", given["epochs"]),
        )
