"""From a ratings file to top-k recommendations, on embeddings."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from recsys_emb.errors import (
    DataError,
    FileError,
    MissingExtraError,
    MissingFileError,
    ModelFileError,
    RecsysError,
    SettingError,
    TooLargeError,
    TrainingError,
    UnknownIdError,
)
from recsys_emb.pickling import OldClassImporter

if TYPE_CHECKING:
    from recsys_emb.apps.plots import plot_cosines, plot_map, plot_training
    from recsys_emb.apps.report import write_report
    from recsys_emb.core import CategoryEncoder, Trainer, suggest_dim
    from recsys_emb.evaluation.compare import compare
    from recsys_emb.evaluation.comparison import Comparison
    from recsys_emb.evaluation.evaluate import evaluate
    from recsys_emb.evaluation.metrics import ranking_metrics
    from recsys_emb.evaluation.ratings import RatingEvaluation
    from recsys_emb.evaluation.top_k import Evaluation
    from recsys_emb.io.checkpoints import Checkpoint
    from recsys_emb.io.datasets import load_movielens
    from recsys_emb.io.interactions import Interactions, read_interactions
    from recsys_emb.not_fitted import NotFittedError
    from recsys_emb.recommend.ratings.model import RatingModel
    from recsys_emb.recommend.recommender import Recommender
    from recsys_emb.recommend.scorers.base import Scorer
    from recsys_emb.tabular.embedder import CategoryEmbedder
    from recsys_emb.tabular.predictors import TableClassifier, TableRegressor
    from recsys_emb.text.classifier import TextClassifier
    from recsys_emb.text.word_vectors import WordVectors

__version__ = "0.1.0"

sys.meta_path.insert(0, OldClassImporter())

# Imported on first use, so that `recsys-emb --help` does not wait for torch.
_HOMES = {
    "CategoryEmbedder": "tabular.embedder",
    "CategoryEncoder": "core",
    "Checkpoint": "io.checkpoints",
    "Comparison": "evaluation.comparison",
    "Evaluation": "evaluation.top_k",
    "Interactions": "io.interactions",
    "NotFittedError": "not_fitted",
    "RatingEvaluation": "evaluation.ratings",
    "RatingModel": "recommend.ratings.model",
    "Recommender": "recommend.recommender",
    "Scorer": "recommend.scorers.base",
    "TableClassifier": "tabular.predictors",
    "TableRegressor": "tabular.predictors",
    "TextClassifier": "text.classifier",
    "Trainer": "core",
    "WordVectors": "text.word_vectors",
    "compare": "evaluation.compare",
    "evaluate": "evaluation.evaluate",
    "load_movielens": "io.datasets",
    "plot_cosines": "apps.plots",
    "plot_map": "apps.plots",
    "plot_training": "apps.plots",
    "ranking_metrics": "evaluation.metrics",
    "read_interactions": "io.interactions",
    "suggest_dim": "core",
    "write_report": "apps.report",
}

__all__ = [
    "CategoryEmbedder",
    "CategoryEncoder",
    "Checkpoint",
    "Comparison",
    "DataError",
    "Evaluation",
    "FileError",
    "Interactions",
    "MissingExtraError",
    "MissingFileError",
    "ModelFileError",
    "NotFittedError",
    "RatingEvaluation",
    "RatingModel",
    "Recommender",
    "RecsysError",
    "Scorer",
    "SettingError",
    "TableClassifier",
    "TableRegressor",
    "TextClassifier",
    "TooLargeError",
    "Trainer",
    "TrainingError",
    "UnknownIdError",
    "WordVectors",
    "compare",
    "evaluate",
    "load_movielens",
    "plot_cosines",
    "plot_map",
    "plot_training",
    "ranking_metrics",
    "read_interactions",
    "suggest_dim",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
