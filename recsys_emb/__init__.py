"""From a ratings file to top-k recommendations, on embeddings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recsys_emb.errors import (
    DataError,
    FileError,
    MissingFileError,
    ModelFileError,
    RecsysError,
    SettingError,
    TrainingError,
    UnknownIdError,
)

if TYPE_CHECKING:
    from recsys_emb.core import CategoryEncoder, Trainer
    from recsys_emb.evaluation.evaluate import evaluate
    from recsys_emb.evaluation.judging import ranking_metrics
    from recsys_emb.evaluation.result import Evaluation
    from recsys_emb.files.interactions import Interactions, read_interactions
    from recsys_emb.recommend.recommender import Recommender
    from recsys_emb.unfitted import NotFittedError

# Imported on first use, so that `recsys-emb --help` does not wait for torch.
_HOMES = {
    "CategoryEncoder": "core",
    "Evaluation": "evaluation.result",
    "Interactions": "files.interactions",
    "NotFittedError": "unfitted",
    "Recommender": "recommend.recommender",
    "Trainer": "core",
    "evaluate": "evaluation.evaluate",
    "ranking_metrics": "evaluation.judging",
    "read_interactions": "files.interactions",
}

__all__ = [
    "CategoryEncoder",
    "DataError",
    "Evaluation",
    "FileError",
    "Interactions",
    "MissingFileError",
    "ModelFileError",
    "NotFittedError",
    "Recommender",
    "RecsysError",
    "SettingError",
    "Trainer",
    "TrainingError",
    "UnknownIdError",
    "evaluate",
    "ranking_metrics",
    "read_interactions",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
