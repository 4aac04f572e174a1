"""From interactions and side tables to a model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch

from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.table import Source
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.descriptions import Descriptions
from recsys_emb.recommend.events import EventLog
from recsys_emb.recommend.feedback import Feedback
from recsys_emb.recommend.footprint import check_room
from recsys_emb.recommend.given_vectors import GivenVectors
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.options import Options
from recsys_emb.recommend.parts import Job
from recsys_emb.recommend.parts.training import Crew
from recsys_emb.recommend.screening import Features
from recsys_emb.recommend.search.choosing import choose
from recsys_emb.recommend.side import Side


@dataclass(frozen=True)
class Extras:
    """What `fit` takes beside the interactions."""

    items: Source | None
    users: Source | None
    item_vectors: Any
    freeze: Any


def fit_model(
    data: Interactions, extras: Extras, options: Options, device: torch.device, progress: bool | None, crew: Crew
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
        role: Side.read(source, role, data.summary().columns, encoders[role], options.takes_features)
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
    job = Job(log.item_count, options.dim, options.budget, options.seed, device, progress, vectors, crew=crew)
    features = _screened(sides, log, job) if options.takes_features and sides else {}
    encoders |= {role: side.encoder for role, side in sides.items()}
    cold = torch.arange(len(encoders["item"]), device=device) >= log.item_count if "item" in features else None
    job = replace(job, item_features=features.get("item"), user_features=features.get("user"), cold=cold)
    plan = choose(log, options, job)
    histories = log.histories(plan.feedback).to(device)
    return Model(
        users=encoders["user"],
        items=encoders["item"],
        names=names,
        given_vectors=None if vectors is None else int(vectors.found.sum()),
        descriptions={
            role: Descriptions.of(side, features[role].scales if features else None) for role, side in sides.items()
        },
        log=log,
        feedback=plan.feedback,
        histories=job.described(histories),
        blend=Blend([recipe.fit(histories, job) for recipe in plan.recipes]),
        fallback=Blend([plan.fallback.fit(histories, job)]),
        fallback_weight=plan.fallback_weight,
        data=data.summary(),
        form=data.form,
        validation=plan.validation,
    ).converged()


def _screened(sides: dict[str, Side], log: EventLog, job: Job) -> dict[str, Features]:
    by_user = log.histories(Feedback()).interests().to(job.device)
    events = {"user": (by_user, log.item_count), "item": (by_user.transpose(log.item_count), log.user_count)}
    return {
        role: Features.screened(side.columns, len(side.encoder), *events[role], job.seed)
        for role, side in sides.items()
    }
