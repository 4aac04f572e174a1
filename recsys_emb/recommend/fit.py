"""From interactions and side tables to a model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch

from recsys_emb import memory
from recsys_emb.core.devices import free_memory
from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.table import Source
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.data import EventLog, Feedback
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.scorers import FitContext
from recsys_emb.recommend.scorers.context import GivenVectors, TrainContext
from recsys_emb.recommend.search.search import run_search
from recsys_emb.recommend.side_features import FeatureBags, SideFeatures, StoredFeatures

BYTES_PER_EVENT = 64
USUAL_DIM = 128
_COPIES = {"als": (2, 3), "two-tower": (3, 6), "sequence": (0, 6)}  # of a vector, for each user and for each item


@dataclass(frozen=True)
class Extras:
    """What `fit` takes beside the interactions."""

    items: Source | None
    users: Source | None
    item_vectors: Any
    freeze: Any


def fit_model(
    data: Interactions,
    extras: Extras,
    options: Options,
    device: torch.device,
    progress: bool | None,
    training: TrainContext,
) -> Model:
    if extras.users is not None and not options.takes_features:
        raise SettingError(
            f"The method {options.method!r} cannot use {option('users')}. Fit auto, two-tower or sequence."
        )
    # Items go commonest first, so that a tie, which the lower row wins, goes to the more popular.
    encoders = {"user": CategoryEncoder(), "item": CategoryEncoder(by_frequency=True)}
    log = EventLog.of(data.frame, encoders["user"], encoders["item"], options.liked_in(data.frame))
    if options.needs_order and not log.is_timed:
        warnings.warn(
            "There are no times to go by, so file order is used: each user's rows are taken to run from oldest to "
            f"newest. If a column has the times, name it with {option('time')}.",
            stacklevel=3,
        )
    sides = {
        role: SideFeatures.read(source, role, data.summary().columns, encoders[role], options.takes_features)
        for role, source in (("item", extras.items), ("user", extras.users))
        if source is not None
    }
    names = sides["item"].names() if "item" in sides else None
    if "item" in sides and names is None and not options.takes_features:
        raise DataError(
            f"The items table has no column of item names, which is all that {options.method!r} can use. "
            "Call one 'name' or 'title', or fit auto, two-tower or sequence."
        )
    vectors = GivenVectors.checked(
        extras.item_vectors, extras.freeze, encoders["item"], options.method, options.dim, options.seed
    )
    dim = options.dim if vectors is None else vectors.table.shape[1]
    check_room(options, dim, log.user_count - RESERVED, log.item_count - RESERVED, len(log), device)
    context = FitContext(
        log.item_count, options.dim, options.budget, options.seed, device, progress, vectors, training=training
    )
    features = _screened(sides, log, context) if options.takes_features and sides else {}
    encoders |= {role: side.encoder for role, side in sides.items()}
    cold = torch.arange(len(encoders["item"]), device=device) >= log.item_count if "item" in features else None
    context = replace(context, item_features=features.get("item"), user_features=features.get("user"), cold=cold)
    plan = run_search(log, options, context)
    histories = log.histories(plan.feedback).to(device)
    return Model(
        users=encoders["user"],
        items=encoders["item"],
        names=names,
        given_vectors=None if vectors is None else int(vectors.found.sum()),
        descriptions={
            role: StoredFeatures.of(side, features[role].scales if features else None) for role, side in sides.items()
        },
        log=log,
        feedback=plan.feedback,
        histories=context.described(histories),
        blend=Blend([recipe.fit(histories, context) for recipe in plan.recipes]),
        fallback=Blend([plan.fallback.fit(histories, context)]),
        fallback_weight=plan.fallback_weight,
        data=data.summary(),
        form=data.form,
        validation=plan.validation,
    ).converged()


def _screened(sides: dict[str, SideFeatures], log: EventLog, context: FitContext) -> dict[str, FeatureBags]:
    by_user = log.histories(Feedback()).interests().to(context.device)
    events = {"user": (by_user, log.item_count), "item": (by_user.transpose(log.item_count), log.user_count)}
    return {
        role: FeatureBags.screened(side.columns, len(side.encoder), *events[role], context.seed)
        for role, side in sides.items()
    }


def check_room(options: Options, dim: int | None, users: int, items: int, events: int, device: torch.device) -> None:
    work, free = f"A fit of {events:,} rows, {users:,} users and {items:,} items", free_memory(device)
    memory.require(BYTES_PER_EVENT * events, work, "Fit on fewer rows, such as the latest.", free)
    costliest = "als" if options.effort == "quick" else "two-tower"
    per_user, per_item = _COPIES.get(costliest if options.method == "auto" else options.method, (0, 0))
    dim = dim or int(USUAL_DIM * min(1, options.budget.size))
    size = BYTES_PER_EVENT * events + 4 * dim * (per_user * users + per_item * items)
    memory.require(size, f"{work} at {dim} dimensions", f"Lower {option('dim')}.", free)
