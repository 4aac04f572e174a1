"""A model's vectors, by raw ID."""

import pandas as pd
from torch import Tensor

from recsys_emb.core.encoder import RESERVED
from recsys_emb.recommend.model import Model


def of_users(model: Model) -> pd.DataFrame:
    assert model.vector_member is not None
    return _as_frame(model.vector_member.queries(model.histories), model.users.categories.rename("user_id"))


def of_items(model: Model) -> pd.DataFrame:
    member = model.vector_member
    assert member is not None
    factors = member.factors() if member.weight is None else member.emphasis.targets
    return _as_frame(member.rows() * factors[:, None], model.items.categories.rename("item_id"))


def _as_frame(table: Tensor, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(table[RESERVED:].cpu().numpy(), index, copy=True)
