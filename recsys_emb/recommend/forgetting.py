"""A model without some of its users."""

from dataclasses import replace

import numpy as np
import torch

from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.model import Model


def without_users(model: Model, rows: np.ndarray) -> Model:
    """Their IDs, events and features go, and so do their rows in any part. Tables by item stay as they are."""
    kept = ~np.isin(np.arange(len(model.users)), rows)
    places = torch.from_numpy(np.flatnonzero(kept)).to(model.device)
    descriptions = {role: each.take(kept) if role == "user" else each for role, each in model.descriptions.items()}
    return replace(
        model,
        users=CategoryEncoder.from_categories(model.users.categories[kept[RESERVED:]]),
        descriptions=descriptions,
        log=model.log.of_users(kept),
        histories=model.histories.take(places),
        blend=Blend([replace(member, part=member.part.of_users(places)) for member in model.blend.members]),
        upkeep=replace(model.upkeep, forgotten_users=model.upkeep.forgotten_users + len(rows)),
    )
