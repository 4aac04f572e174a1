"""A fitted model, and its saved state."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.dense import DotTable
from recsys_emb.core.ops.svd import item_singular_vectors
from recsys_emb.core.ranking import directions_of
from recsys_emb.errors import TrainingError
from recsys_emb.io.interactions import DataSummary, FileLayout
from recsys_emb.io.model_file import State
from recsys_emb.recommend.blend import Blend, BlendComponent, for_vectors
from recsys_emb.recommend.data import EventLog, Feedback, Histories
from recsys_emb.recommend.scorers import SparseScorer, VectorScorer
from recsys_emb.recommend.search.validation import ValidationSummary
from recsys_emb.recommend.side_features import StoredFeatures

_BAGS = ("offsets", "indices", "weights")
SPARE_FEATURES = 2**20  # that may be numbered, beyond those that occur
_SIZES = ("nearest", "strongest", "neighbours", "rank", "negatives", "window")
LARGEST_SIZE = 2**16
COLD_FOR_COLD = 0.5  # the level of cold items for a cold user, which nothing can validate
PATTERNS = 64


def check_log(log: EventLog, user_count: int, item_count: int) -> None:
    _need(log.user_count <= user_count and log.item_count <= item_count, "the counts of users and items")
    for rows, count in ((log.users, log.user_count), (log.items, log.item_count)):
        _need(rows.dtype == np.int64 and ((rows >= RESERVED) & (rows < count)).all(), "the events")
    for column in (log.users, log.items, log.ratings, log.amounts, log.times):
        _need(column is None or (column.shape == (len(log),) and np.isfinite(column).all()), "the events")


def check_bags(bags: Bags, width: int | None = None) -> None:
    """With no `width`, the indices are of features."""
    offsets, indices, weights = bags.offsets, bags.indices, bags.weights
    _need(offsets.dtype == torch.int64 and indices.dtype in (torch.int32, torch.int64), "the types of indices")
    _need(weights.dtype == torch.float32 and bool(weights.isfinite().all()), "the weights")
    _need(offsets.ndim == 1 and indices.shape == weights.shape == (int(offsets[-1]),), "the lengths of rows")
    _need(bool(offsets[0] == 0 and (offsets >= 0).all() and (offsets.diff() >= 0).all()), "the lengths of rows")
    width = len(indices) + SPARE_FEATURES if width is None else width
    _need(not len(indices) or 0 <= int(indices.min()) <= int(indices.max()) < width, "the indices")


def check_member(component: BlendComponent, warm_count: int, item_count: int) -> None:
    """Items from `warm_count` on are cold."""
    scorer, reweighting, what = component.scorer, component.reweighting, f"the tables of {component.scorer.name}"
    by_item = (reweighting.sources, reweighting.targets, reweighting.cold)
    _need(all(each.shape == (item_count,) for each in by_item) and bool(reweighting.cold[warm_count:].all()), what)
    _need((item_count if scorer.knows_cold else warm_count) <= scorer.item_count <= item_count, what)
    _need(component.is_finite and all(each.dtype in _types(name) for name, each in component.tensors().items()), what)
    sizes = [value for name, value in scorer.settings.items() if name in _SIZES]
    _need(all(isinstance(size, int) and 0 <= size <= LARGEST_SIZE for size in sizes), what)
    if isinstance(scorer, SparseScorer):
        check_bags(Bags(*(scorer.tensors[name] for name in _BAGS)), None if scorer.knows_cold else scorer.item_count)
    for name, tensor in scorer.tensors.items():
        _need(name in _BAGS or name.startswith("tower.") or _fits(name, tensor, component), what)


def _fits(name: str, tensor: Tensor, component: BlendComponent) -> bool:
    rows, dim = component.scorer.item_count, component.scorer.settings.get("dim", 1)
    if name == "losses":
        return tensor.ndim == 1
    if name == "patterns":
        return tensor.ndim == 2 and len(tensor) == rows
    shapes = {"table": (rows, dim), "history_table": (rows, dim), "whitener": (dim, dim)}
    return tensor.shape == shapes.get(name, (rows,))


def _types(name: str) -> tuple[torch.dtype, ...]:
    if name in ("offsets", "indices", "counts"):
        return torch.int32, torch.int64
    return (torch.bool,) if name in ("cold", "given") else (torch.float32,)


def _need(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} are out of order")


@dataclass(frozen=True)
class Upkeep:
    """What has been done since the fit. `last_update` is its `DataSummary`, with `new_users` and `new_items`."""

    updates: int = 0
    rows_added: int = 0
    last_update: State | None = None
    forgotten_users: int = 0


@dataclass(frozen=True)
class Model:
    """All that answering needs. It never changes, so threads can share it and a failed fit spoils nothing.

    The encoders' rows past the counts of the `log` are cold: only a table has them. After an update, so may
    be some that come before.
    """

    users: CategoryEncoder
    items: CategoryEncoder
    names: pd.Index | None  # by item row; "" where there is none
    given_vectors: int | None  # the number of items that had one
    descriptions: Mapping[str, StoredFeatures]  # of `item` and of `user`, where there was a table
    log: EventLog
    feedback: Feedback
    histories: Histories
    blend: Blend
    fallback: Blend  # for those of whom nothing is known
    fallback_weight: float  # in `by_features`
    data: DataSummary
    form: FileLayout
    validation: ValidationSummary | None
    upkeep: Upkeep = field(default_factory=Upkeep)

    @property
    def device(self) -> torch.device:
        return self.histories.offsets.device

    @property
    def known(self) -> dict[str, pd.Index]:
        return {"user": self.users.categories, "item": self.items.categories}

    @property
    def cold(self) -> Tensor:
        """By item: whether features alone speak for it."""
        return self.blend.components[0].reweighting.cold

    @property
    def vector_component(self) -> BlendComponent[VectorScorer] | None:
        return for_vectors(self.blend.components)

    @cached_property
    def by_features(self) -> Blend | None:
        """For those of whom only features are known: their own, or those of the cold items in a basket."""
        component = self.vector_component
        if component is None or component.towers is None:
            return None
        if component.weight is None:
            return self.blend
        weight = 1 - self.fallback_weight
        towers = replace(component, weight=weight, cold_weight=weight * COLD_FOR_COLD)
        return Blend([towers, replace(self.fallback.components[0], weight=self.fallback_weight)])

    @cached_property
    def item_directions(self) -> DotTable:
        assert self.vector_component is not None
        return directions_of(self.vector_component.rows())

    @cached_property
    def similarity_vectors(self) -> Tensor:
        """Unit vectors by which to tell near-duplicates. A method that has none uses the patterns of the histories."""
        if self.vector_component is not None:
            return self.item_directions.table
        return normalize(item_singular_vectors(self.histories.interests(), len(self.items), PATTERNS, seed=0), eps=1e-3)

    @cached_property
    def user_directions(self) -> DotTable:
        assert self.vector_component is not None
        return directions_of(self.vector_component.queries(self.histories))

    def converged(self) -> Self:
        """Itself, unless training has left a part with numbers that are not finite."""
        for component in self.blend.components:
            if not component.is_finite:
                raise TrainingError(
                    f"{component.scorer.name} diverged. Leave its settings out, so that they are searched."
                )
        return self

    def state(self) -> State:
        features = self.histories.features
        return {
            "users": self.users.categories,
            "items": self.items.categories,
            "names": self.names,
            "given_vectors": self.given_vectors,
            "descriptions": {role: each.state() for role, each in self.descriptions.items()},
            "user_features": None if features is None else vars(features.to(torch.device("cpu"))),
            "log": vars(self.log),
            "strengths": self.histories.weights.cpu(),
            "data": self.data.to_dict(),
            "form": asdict(self.form),
            "upkeep": asdict(self.upkeep),
            "validation": self.validation and asdict(self.validation),
            "feedback": asdict(self.feedback),
            "parts": self.blend.state(),
            "fallback": self.fallback.state(),
            "fallback_weight": self.fallback_weight,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        log, feedback = EventLog(**state["log"]), Feedback(**state["feedback"])
        users, items = (CategoryEncoder.from_categories(state[role]) for role in ("users", "items"))
        check_log(log, len(users), len(items))
        features = state["user_features"] and Bags(*map(torch.from_numpy, state["user_features"].values()))
        # Strengths go by the percentiles of all rows, so worked out afresh they would shift when someone is forgotten.
        histories = replace(log.histories(feedback), weights=torch.from_numpy(state["strengths"]))
        blend, fallback = (Blend.from_state(state[key], device) for key in ("parts", "fallback"))
        check_bags(histories, len(items))
        if features is not None:
            check_bags(features)
        for component in (*blend.components, *fallback.components):
            check_member(component, log.item_count, len(items))
        return cls(
            users,
            items,
            state["names"],
            state["given_vectors"],
            {role: StoredFeatures.from_state(each) for role, each in state["descriptions"].items()},
            log,
            feedback,
            histories.described(features).to(device),
            blend,
            fallback,
            state["fallback_weight"],
            DataSummary(**state["data"]),
            FileLayout(**state["form"]),
            state["validation"] and ValidationSummary(**state["validation"]),
            Upkeep(**state["upkeep"]),
        )


def catalogue(model: Model) -> pd.DataFrame:
    users = model.histories.indices.bincount(minlength=len(model.items))[RESERVED:].cpu().numpy()
    names = {} if model.names is None else {"name": model.names[RESERVED:]}
    items = pd.DataFrame({"users": users, **names}, model.items.categories.rename("item_id"))
    return items.sort_values("users", ascending=False, kind="stable")


def user_vectors(model: Model) -> pd.DataFrame:
    assert model.vector_component is not None
    return _as_frame(model.vector_component.queries(model.histories), model.users.categories.rename("user_id"))


def item_vectors(model: Model) -> pd.DataFrame:
    component = model.vector_component
    assert component is not None
    factors = component.factors() if component.weight is None else component.reweighting.targets
    return _as_frame(component.rows() * factors[:, None], model.items.categories.rename("item_id"))


def _as_frame(table: Tensor, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(table[RESERVED:].cpu().numpy(), index, copy=True)
