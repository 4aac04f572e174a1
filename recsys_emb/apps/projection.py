"""What the plots and the report share: a recommender's item labels and vectors, and their projection to a plane."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED
from recsys_emb.display import shorten
from recsys_emb.recommend.recommender import Recommender

MAP_POINTS = 1000  # drawn unless more are asked for by key; t-SNE takes seconds for so many
MAX_PCA_POINTS = 50  # for more, `auto` is t-SNE


def item_labels(model: Recommender) -> pd.Series:
    """Each item's name, or else its ID as text. They are indexed by ID, most popular first."""
    items = model.catalogue()
    ids = pd.Series(items.index.astype(str), items.index)
    return items["name"].mask(items["name"] == "", ids) if "name" in items else ids


def distinct_labels(model: Recommender, width: int) -> pd.Series:
    """The `item_labels`, shortened to this width. Those that then read alike get their IDs too."""
    labels = item_labels(model).map(lambda label: shorten(label, width))
    alike = labels.duplicated(keep=False)
    labels[alike] = [f"{label} (ID {shorten(str(item), width)})" for item, label in labels[alike].items()]
    return labels


def unit_item_vectors(model: Recommender) -> pd.DataFrame:
    """Unit vectors indexed by item ID. Unlike `item_vectors`, every method has them."""
    fitted = model._model
    return pd.DataFrame(fitted.similarity_vectors[RESERVED:].cpu().numpy(), fitted.items.categories, copy=False)


def project_2d(vectors: np.ndarray, method: str = "auto") -> np.ndarray:
    """Two coordinates for each vector. `pca` keeps the long distances, and `tsne` the near neighbours."""
    if checks.one_of("method", method, ("auto", "pca", "tsne")) == "auto":
        method = "pca" if len(vectors) <= MAX_PCA_POINTS else "tsne"
    vectors = vectors.astype(np.float64)
    if (vectors == vectors[0]).all():
        return np.zeros((len(vectors), 2))
    vectors = np.pad(vectors / np.abs(vectors).max(), ((0, 0), (0, 1)))  # there may have been only one dimension
    if method == "pca":
        return PCA(2, random_state=0).fit_transform(vectors)
    return TSNE(perplexity=min(30, len(vectors) / 4), max_iter=500, random_state=0).fit_transform(vectors)
