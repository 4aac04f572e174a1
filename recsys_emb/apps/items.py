"""A recommender's items as people see them."""

import pandas as pd

from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.recommender import Recommender


def labelled_items(model: Recommender) -> pd.DataFrame:
    """Its `catalogue`, with a `label`: the item's name, or else its ID."""
    items = model.catalogue()
    ids = items.index.astype(str)
    return items.assign(label=items["name"].mask(items["name"] == "", ids) if "name" in items else ids)


def item_directions(model: Recommender) -> pd.DataFrame:
    """Unit vectors by item ID, which every method has."""
    fitted = model._model
    return pd.DataFrame(fitted.likeness[RESERVED:].cpu().numpy(), fitted.items.categories, copy=False)
