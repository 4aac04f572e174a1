"""Vectors laid out on a plane."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from recsys_emb import checks

MOST_POINTS = 1000  # that are drawn unless more are asked for by name; t-SNE takes seconds for so many
FEW_POINTS = 50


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
