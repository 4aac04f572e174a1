"""Items, categories and words, all as vectors with labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from recsys_emb.apps.items import item_directions, labelled_items
from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.pretrained import keys_and_matrix
from recsys_emb.errors import SettingError, UnknownIdError
from recsys_emb.recommend.asking import Asked
from recsys_emb.recommend.recommender import Recommender
from recsys_emb.text.word_vectors import WordVectors


class Points(NamedTuple):
    vectors: np.ndarray
    labels: list[Any]
    total: int  # of which they are the first, unless they were named


def points_of(source: Any, keys: Any, usual: int, most: int) -> Points:
    """Those with these `keys`, or else the first `usual` ones. Of items and words, only the direction counts."""
    names = None
    if isinstance(source, Recommender):
        names = labelled_items(source)["label"]
        source = item_directions(source).loc[names.index]
    elif not isinstance(source, WordVectors | pd.DataFrame | dict):
        raise SettingError(
            "Expected a Recommender, WordVectors, or a DataFrame or dict of vectors, such as "
            f"embedder.column_vectors(column), not a {type(source).__name__}."
        )
    encoder, matrix = keys_and_matrix(source)
    rows = np.arange(min(usual, len(matrix)))
    if keys is not None:
        asked = Asked.about(keys, encoder)
        if unknown := asked.labels[asked.rows == UNKNOWN].tolist():
            remedy = "Check the spelling." if names is None else "Give items by ID, not by name."
            raise UnknownIdError(f"There is no vector for {unknown[0]!r}. {remedy}")
        if not 0 < len(rows := asked.rows - RESERVED) <= most:
            raise SettingError(f"This plot takes from 1 to {most:,} keys, not {len(rows):,}.")
    vectors, labels = matrix.numpy()[rows], (encoder.categories if names is None else names).take(rows).tolist()
    total = len(matrix if keys is None else rows)
    return Points(normalize(vectors) if isinstance(source, WordVectors) else vectors, labels, total)


def title_for(subject: str, points: Points) -> str:
    count = len(points.labels)
    return subject if count == points.total else f"{subject} of the first {count:,} of {points.total:,}"
