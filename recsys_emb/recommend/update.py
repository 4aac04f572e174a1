"""From a model to a new one at the same settings: with later rows, or without some users."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from recsys_emb import ids
from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.interactions import DataSummary, Interactions, read_update
from recsys_emb.io.table import Source
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.config import Options
from recsys_emb.recommend.data import EventLog
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.scorers import FitContext
from recsys_emb.recommend.scorers.context import UpdateInfo
from recsys_emb.recommend.side_features import SideFeatures, StoredFeatures, extended

ALREADY_HELD = "already in the model"


def updated(
    model: Model,
    data: Source | Interactions | None,
    tables: Mapping[str, Source],
    columns: Mapping[str, Any],
    options: Options,
    progress: bool | None,
) -> Model:
    """`tables` are those of `item` and of `user`, where they are given."""
    if data is None and not tables:
        raise SettingError(f"There is nothing to update with. Give new rows, {option('items')} or {option('users')}.")
    rows = read_update(data, columns, model.form, optional=bool(tables))
    encoders = {"user": model.users, "item": model.items}
    later, read = model.log.where(np.arange(0)), DataSummary({}, 0, 0, {})
    if rows is not None:
        named = {role: _as_known(rows.frame[f"{role}_id"], each, role) for role, each in encoders.items()}
        encoders = {role: extended(each, named[role], role, "The update") for role, each in encoders.items()}
        users, items = (each.transform(named[role]) for role, each in encoders.items())
        later, read = _unheld(EventLog.of_rows(rows.frame, users, items, model.log.liked), rows.summary(), model.log)
    sides = {role: _side(source, role, encoders[role], model) for role, source in tables.items()}
    encoders |= {role: side.encoder for role, side in sides.items()}
    news = {f"new_{role}s": len(each) - len(getattr(model, f"{role}s")) for role, each in encoders.items()}
    upkeep = replace(
        model.upkeep,
        updates=model.upkeep.updates + 1,
        rows_added=model.upkeep.rows_added + len(later),
        last_update=read.to_dict() | news,
    )
    if not len(later) and not sides:
        return replace(model, upkeep=upkeep)
    described = {role: StoredFeatures(np.zeros(0, bool)) for role in sides} | dict(model.descriptions)
    described = {role: each.padded(len(encoders[role])) for role, each in described.items()}
    described |= {role: described[role].merged(side) for role, side in sides.items()}
    names = model.names
    if names is not None:
        names = names.append(pd.Index([""] * news["new_items"], dtype=str))
    grown = replace(
        model,
        users=encoders["user"],
        items=encoders["item"],
        names=sides["item"].names(names) if "item" in sides else names,
        descriptions=described,
        upkeep=upkeep,
    )
    return _taught(grown, later, options, progress)


def _as_known(values: pd.Series, encoder: CategoryEncoder, role: str) -> pd.Series:
    """A day's file may be saved otherwise than the fit's, and that must not make everyone new."""
    known, values = encoder.categories, ids.in_form_of(values, encoder.categories)
    if ids.is_integer(known) or (padded := known[known.str.fullmatch(r"0\d+")]).empty:
        return values
    bare = padded.str.lstrip("0")
    is_given, is_known = (each.transform(bare) != UNKNOWN for each in (CategoryEncoder().fit(values), encoder))
    if (lost := is_given & ~is_known).any():
        warnings.warn(
            f"The {role} {bare[lost][0]!r} is taken as new, though {padded[lost][0]!r} is known. If the file has "
            "lost its leading zeros, go back to the model as it was, and save that column as text.",
            stacklevel=2,
        )
    return values


def _unheld(later: EventLog, read: DataSummary, log: EventLog) -> tuple[EventLog, DataSummary]:
    """Without the rows that the `log` has, which count as dropped."""
    if log.times is None:
        return later, read
    if later.times is None:
        return replace(later, times=np.full(len(later), log.times.max() if len(log) else 0)), read
    if not (held := log.holds(later)).any():
        return later, read
    return later.where(~held), read.less(int(held.sum()), ALREADY_HELD)


def _side(source: Source, role: str, encoder: CategoryEncoder, model: Model) -> SideFeatures:
    as_features = role in model.descriptions and model.descriptions[role].verdicts is not None
    if role == "user" and not as_features:
        raise SettingError(f"The model was fitted without a users table. Fit it again, with {option('users')}.")
    side = SideFeatures.read(source, role, model.data.columns, encoder, as_features, may_be_new=True)
    if not as_features and side.table.names() is None:
        raise DataError(
            "The items table has no column of item names, which is all that a model fitted without features can use. "
            f"Call one 'name' or 'title', or fit auto, two-tower or sequence with {option('items')}."
        )
    return side


def _taught(model: Model, later: EventLog, options: Options, progress: bool | None) -> Model:
    """`model` has its new IDs and descriptions already."""
    log, device = model.log.joined(later), model.device
    features = {role: each.features(device) for role, each in model.descriptions.items()}
    cold = np.bincount(log.items, minlength=len(model.items)) == 0
    cold[:RESERVED] = False
    context = FitContext(
        log.item_count,
        options.dim,
        options.budget,
        options.seed ^ len(log),
        device,
        progress,
        item_features=features.get("item"),
        user_features=features.get("user"),
        cold=None if features.get("item") is None else torch.from_numpy(cold).to(device),
    )
    histories = log.histories(model.feedback).to(device)
    then, now = (
        each.interests().indices.bincount(minlength=log.item_count) > 0 for each in (model.histories, histories)
    )
    unlearned = now & ~then
    unlearned[model.log.item_count :] = True
    users = torch.from_numpy(np.unique(later.users)).to(device)
    change = UpdateInfo(users, unlearned, len(later) / max(1, len(log)))
    blend, fallback = (
        Blend([component.updated(histories, change, context) for component in each.components])
        for each in (model.blend, model.fallback)
    )
    return replace(model, log=log, histories=context.described(histories), blend=blend, fallback=fallback).converged()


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
        blend=Blend(
            [replace(component, scorer=component.scorer.of_users(places)) for component in model.blend.components]
        ),
        upkeep=replace(model.upkeep, forgotten_users=model.upkeep.forgotten_users + len(rows)),
    )
