"""A model's items and vectors, as DataFrames indexed by raw ID."""

import pandas as pd
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.model import Model


def catalogue(model: Model) -> pd.DataFrame:
    users = model.histories.indices.bincount(minlength=len(model.items))[RESERVED:].cpu().numpy()
    names = {} if model.names is None else {"name": model.names[RESERVED:]}
    items = pd.DataFrame({"users": users, **names}, model.items.categories.rename("item_id"))
    return items.sort_values("users", ascending=False, kind="stable")


def user_vectors(model: Model) -> pd.DataFrame:
    assert model.vector_member is not None
    return _as_frame(model.vector_member.queries(model.histories), model.users.categories.rename("user_id"))


def item_vectors(model: Model) -> pd.DataFrame:
    member = model.vector_member
    assert member is not None
    factors = member.factors() if member.weight is None else member.emphasis.targets
    return _as_frame(member.rows() * factors[:, None], model.items.categories.rename("item_id"))


def _as_frame(table: Tensor, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(table[RESERVED:].cpu().numpy(), index, copy=True)
