"""The space of a model's vectors. Updates and aligned fits stay in it, so what was built on the vectors still works."""

import hashlib
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from recsys_emb.core.encoder import RESERVED, UNKNOWN
from recsys_emb.core.ops.svd import procrustes_rotation
from recsys_emb.core.ranking import unit_rows
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.model_file import State, require_valid
from recsys_emb.recommend.scorers.compression import quantize
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.tables import pad_rows
from recsys_emb.recommend.vectors.items import add_noise, default_width, learn_directions

if TYPE_CHECKING:
    from recsys_emb.core.encoder import CategoryEncoder
    from recsys_emb.recommend.model import Model

NAMING_ITEMS = 1000  # about so many, with their vectors, give a space its ID
MOST_KEPT = 0.5  # of an item's earlier vector


@dataclass
class UserTable:
    """The user vectors. They are made when first asked for, by one thread."""

    vectors: Tensor | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def unit_vectors(self) -> Tensor:
        assert self.vectors is not None
        return unit_rows(self.vectors)


@dataclass(frozen=True)
class VectorSpace:
    """Its items are its own, or else those of the model's `vector_component`, turned by any `rotation`."""

    id: str
    items: Tensor | None = None
    rotation: Tensor | None = None
    users: UserTable = field(default_factory=UserTable)

    @cached_property
    def unit_items(self) -> Tensor | None:
        """Its own `items` are rounded, and so only nearly of unit length."""
        return None if self.items is None else unit_rows(self.items)

    def rotate(self, vectors: Tensor) -> Tensor:
        return vectors if self.rotation is None else vectors @ self.rotation

    def state(self, with_users: bool) -> State:
        tensors = {"items": self.items, "rotation": self.rotation, "users": self.users.vectors if with_users else None}
        return {"id": self.id, **{name: None if each is None else each.cpu() for name, each in tensors.items()}}

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        items, rotation, users = (
            None if state[name] is None else torch.from_numpy(state[name]).to(device)
            for name in ("items", "rotation", "users")
        )
        return cls(state["id"], items, rotation, UserTable(users))

    def validate_state(self, user_count: int, item_count: int, width: int) -> None:
        require_valid(isinstance(self.id, str) and self.id.isalnum(), "the vectors")
        for table, rows in ((self.items, item_count), (self.rotation, width), (self.users.vectors, user_count)):
            if table is not None:
                require_valid(table.shape == (rows, width) and table.dtype == torch.float32, "the vectors")
                require_valid(table.sum().isfinite(), "the vectors")


def space_id(*contents: np.ndarray) -> str:
    """It follows from what the space was made of, so that the same fit gives the same file."""
    digest = hashlib.sha256()
    for array in contents:
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()[:16]


def alignable_width(earlier: "Model", items: "CategoryEncoder") -> int:
    """The width of the space that a fit of these `items` is to lie in."""
    if earlier.space is None:
        raise SettingError(f"The model in {option('align_to')} has no vectors, and so no space to keep.")
    known = earlier.items.categories
    if (items.transform(known) == UNKNOWN).all():
        raise DataError(
            f"No item of the model in {option('align_to')} (such as {known[:3].tolist()}) is in the data "
            f"(such as {items.categories[:3].tolist()}), so nothing ties the two spaces together."
        )
    return earlier.vector_width


def fit_space(model: "Model", has_own_items: bool, context: FitContext, earlier: "Model | None") -> VectorSpace | None:
    """The space of a model that has just been fitted: a new one, or that of an `earlier` model."""
    if not has_own_items and model.vector_component is None:
        return None
    if earlier is None or earlier.space is None:
        items = None
        if has_own_items:
            width = context.dim or default_width(len(model.histories) - RESERVED, len(model.items) - RESERVED)
            directions = learn_directions(model.histories, width, context, None)
            items = quantize(add_noise(directions, _user_counts(model)))
        component, step = model.vector_component, len(model.items) // NAMING_ITEMS + 1
        vectors = component.item_table() if items is None and component is not None else items
        assert vectors is not None
        names = pd.util.hash_array(model.items.categories[::step].astype(str).to_numpy(object))
        return VectorSpace(space_id(names, vectors[::step].cpu().contiguous().numpy()), items)
    if has_own_items:
        return VectorSpace(earlier.space.id, _follow(model, earlier, context))
    before, _ = _earlier_items(model, earlier)
    return VectorSpace(earlier.space.id, rotation=procrustes_rotation(model.unit_item_vectors, before))


def update_space(model: "Model", earlier: "Model", context: FitContext, is_reset: Tensor) -> VectorSpace | None:
    """After an update or a `forget`. A scorer keeps its own space. The items in `is_reset` keep nothing they had."""
    if earlier.space is None:
        return None
    items = None if earlier.space.items is None else _follow(model, earlier, context, is_reset)
    return VectorSpace(earlier.space.id, items, earlier.space.rotation)


def _follow(model: "Model", earlier: "Model", context: FitContext, is_reset: Tensor | None = None) -> Tensor:
    """Learn the items' vectors again, turn them to lie on the earlier ones, and take the mean of the two.

    A rotation alone would leave the weakest dimensions, which differ from fit to fit, to chance.
    """
    before, counts_before = _earlier_items(model, earlier)
    if is_reset is not None:
        is_kept = ~pad_rows(is_reset, len(before))
        before, counts_before = before * is_kept[:, None], counts_before * is_kept
    directions = learn_directions(model.histories, before.shape[1], context, before)
    counts = _user_counts(model)
    vectors = add_noise(directions @ procrustes_rotation(directions, before), counts)
    kept = (counts_before / (counts_before + counts).clamp(min=1)).clamp(max=MOST_KEPT) * (counts > 0)
    return quantize(unit_rows(vectors.lerp(before, kept[:, None])))


def _earlier_items(model: "Model", earlier: "Model") -> tuple[Tensor, Tensor]:
    """By row of the `model`: each item's unit vector in the `earlier` one, and its users there. A new one has zeros."""
    rows = pad(torch.from_numpy(earlier.items.transform(model.items.categories)), (RESERVED, 0)).to(earlier.device)
    vectors = unit_rows(earlier.item_vectors()[rows]) * (rows >= RESERVED)[:, None]
    return vectors.to(model.device), _user_counts(earlier)[rows].to(model.device)


def _user_counts(model: "Model") -> Tensor:
    return model.histories.indices.bincount(minlength=len(model.items))
