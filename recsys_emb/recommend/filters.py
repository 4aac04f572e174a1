"""`only` and `exclude`, as masks."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.errors import SettingError
from recsys_emb.io.id_lists import read_ids, read_items_or_pairs
from recsys_emb.io.table import is_table
from recsys_emb.recommend.asking import Asked
from recsys_emb.recommend.model import Model


def filters(model: Model, only: Any, exclude: Any, users: Asked | None = None) -> tuple[Tensor, Bags | None]:
    """A mask of the items allowed to all and, if `exclude` is a table of pairs, those banned for each user."""
    allowed, banned = np.full(len(model.items), only is None), None
    if is_table(only):
        only = read_ids(only, "item", model.data.columns, model.items.categories)
    if only is not None:
        allowed[model.items.transform(only)] = True
    if is_table(exclude):
        exclude = read_items_or_pairs(exclude, model.data.columns, model.known)
    if isinstance(exclude, pd.DataFrame):
        if users is None:
            raise SettingError("No user is being asked about, so exclude must be a list of items, not of pairs.")
        # By the IDs asked rather than the model's, so that an unknown user's exclusions hold too.
        places = CategoryEncoder.from_categories(users.labels).transform(exclude["user_id"]) - RESERVED
        pairs = torch.from_numpy(np.stack([places, model.items.transform(exclude["item_id"])])[:, places >= 0])
        banned = Bags.from_pairs(pairs[0].contiguous(), pairs[1], len(users.rows)).to(model.device)
    elif exclude is not None:
        allowed[model.items.transform(exclude)] = False
    allowed[:RESERVED] = False
    return torch.from_numpy(allowed).to(model.device), banned
