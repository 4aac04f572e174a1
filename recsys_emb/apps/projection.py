"""A recommender's items with their labels and vectors, and vectors projected onto a plane."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from recsys_emb import checks
from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.recommender import Recommender

MOST_POINTS = 1000  # that are drawn unless more are asked for by name; t-SNE takes seconds for so many
FEW_POINTS = 50


def labelled_items(model: Recommender) -> pd.DataFrame:
    """Its `catalogue`, with a `label`: the item's name, or else its ID."""
    items = model.catalogue()
    ids = items.index.astype(str)
    return items.assign(label=items["name"].mask(items["name"] == "", ids) if "name" in items else ids)


def item_directions(model: Recommender) -> pd.DataFrame:
    """Unit vectors by item ID, which every method has."""
    fitted = model._model
    return pd.DataFrame(fitted.similarity_vectors[RESERVED:].cpu().numpy(), fitted.items.categories, copy=False)


def on_a_plane(vectors: np.ndarray, method: str = "auto") -> np.ndarray:
    """`pca` keeps the long distances, and `tsne` who is near whom. `auto` is the first for a few points."""
    count, vectors = len(vectors), vectors.astype(np.float64)
    if checks.one_of("method", method, ("auto", "pca", "tsne")) == "auto":
        method = "pca" if count <= FEW_POINTS else "tsne"
    if (vectors == vectors[0]).all():
        return np.zeros((count, 2))
    vectors = np.pad(vectors / np.abs(vectors).max(), ((0, 0), (0, 1)))  # there may have been only one dimension
    if method == "pca":
        return PCA(2, random_state=0).fit_transform(vectors)
    return TSNE(perplexity=min(30, count / 4), max_iter=500, random_state=0).fit_transform(vectors)
