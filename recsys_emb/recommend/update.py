"""From a model to a new one at the same settings: with later rows, or without some users."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from recsys_emb.core.encoder import RESERVED, CategoryEncoder, IdEncoder
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.sources import Source
from recsys_emb.io.summary import DataSummary
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.config import METHODS_WITH_FEATURES, Config
from recsys_emb.recommend.data import EventLog
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.side_features import SideFeatures, StoredFeatures, extend_encoder, merge_names


def update_model(
    model: Model, rows: Interactions | None, tables: Mapping[str, Source], config: Config, progress: bool | None
) -> Model:
    """`tables` are the side tables of `item` and of `user`, where they are given."""
    encoders = {"user": model.users, "item": model.items}
    events, summary = model.log.where(np.arange(0)), DataSummary({}, 0, 0, {})
    if rows is not None:
        codes = {}
        for role, encoder in encoders.items():
            values = rows.frame[f"{role}_id"]
            encoders[role] = extend_encoder(encoder, values, role, "The update")
            codes[role] = encoders[role].transform(values)
        events = EventLog.from_frame(rows.frame, codes["user"], codes["item"], model.log.liked)
        events, summary = _drop_known_rows(events, rows.summary(), model.log)
    sides = {role: _read_side(source, role, encoders[role], model) for role, source in tables.items()}
    encoders |= {role: side.encoder for role, side in sides.items()}

    new_users, new_items = len(encoders["user"]) - len(model.users), len(encoders["item"]) - len(model.items)
    stats = replace(
        model.update_stats,
        updates=model.update_stats.updates + 1,
        rows_added=model.update_stats.rows_added + len(events),
        last_update=summary.to_dict() | {"new_users": new_users, "new_items": new_items},
    )
    if not len(events) and not sides:
        return replace(model, update_stats=stats)

    features = {role: StoredFeatures(np.zeros(0, bool)) for role in sides} | dict(model.features)
    features = {role: stored.pad(len(encoders[role])) for role, stored in features.items()}
    features |= {role: features[role].merge(side) for role, side in sides.items()}
    # The log names only the items that have no name yet, in a model that has names.
    stored = None if model.names is None else pd.Series(model.names[RESERVED:], model.items.categories)
    in_log = None if rows is None or stored is None else rows.item_names
    names = merge_names(encoders["item"], in_log, stored, sides["item"].table.names() if "item" in sides else None)
    model = replace(
        model, users=encoders["user"], items=encoders["item"], names=names, features=features, update_stats=stats
    )
    return _update_scorers(model, events, config, progress)


def forget_users(model: Model, rows: np.ndarray) -> Model:
    """Their IDs, events and features go, and so do their rows in any scorer. Tables by item stay as they are."""
    kept = ~np.isin(np.arange(len(model.users)), rows)
    kept_rows = torch.from_numpy(np.flatnonzero(kept)).to(model.device)
    components = [
        replace(component, scorer=component.scorer.keep_users(kept_rows)) for component in model.blend.components
    ]
    stats = replace(model.update_stats, forgotten_users=model.update_stats.forgotten_users + len(rows))
    return replace(
        model,
        # The first or the last time in a summary may be theirs.
        data=replace(model.data, ranges={}),
        users=IdEncoder.from_categories(model.users.categories[kept[RESERVED:]]),
        features={role: stored.take(kept) if role == "user" else stored for role, stored in model.features.items()},
        log=model.log.keep_users(kept),
        histories=model.histories.take(kept_rows),
        blend=Blend(components),
        update_stats=replace(stats, last_update=stats.last_update and stats.last_update | {"ranges": {}}),
    )


def _drop_known_rows(events: EventLog, summary: DataSummary, log: EventLog) -> tuple[EventLog, DataSummary]:
    """Only timed rows can be told to be in the `log` already. Rows that lack the log's times get its latest."""
    if log.times is None:
        return events, summary
    if events.times is None:
        return replace(events, times=np.full(len(events), log.times.max() if len(log) else 0)), summary
    is_known = log.contains(events)
    if not is_known.any():
        return events, summary
    return events.where(~is_known), summary.with_dropped(int(is_known.sum()), "already in the model")


def _read_side(source: Source, role: str, encoder: CategoryEncoder, model: Model) -> SideFeatures:
    as_features = role in model.features and model.features[role].scales is not None
    if role == "user" and not as_features:
        raise SettingError(f"The model was fitted without a users table. Fit it again, with {option('users')}.")
    side = SideFeatures.read(source, role, model.data, encoder, as_features, may_be_new=True)
    if not as_features and side.table.names() is None:
        raise DataError(
            "The items table has no column of item names, which is all that a model fitted without features can use. "
            f"Call one 'name' or 'title', or fit {METHODS_WITH_FEATURES} with {option('items')}."
        )
    return side


def _update_scorers(model: Model, events: EventLog, config: Config, progress: bool | None) -> Model:
    """`model` has its new IDs and features already."""
    log, device = model.log.append(events), model.device
    features = {role: stored.bags(device) for role, stored in model.features.items()}
    cold = np.bincount(log.items, minlength=len(model.items)) == 0
    cold[:RESERVED] = False
    context = FitContext(
        log.item_count,
        config.dim,
        config.search_effort,
        config.seed ^ len(log),
        device,
        progress,
        item_features=features.get("item"),
        user_features=features.get("user"),
        cold=None if features.get("item") is None else torch.from_numpy(cold).to(device),
    )
    histories = log.histories(model.feedback).to(device)
    had_positives = model.histories.positives().indices.bincount(minlength=log.item_count) > 0
    new_items = (histories.positives().indices.bincount(minlength=log.item_count) > 0) & ~had_positives
    new_items[model.log.item_count :] = True
    info = UpdateInfo(torch.from_numpy(np.unique(events.users)).to(device), new_items, len(events) / max(1, len(log)))
    model = replace(
        model,
        log=log,
        histories=context.add_user_features(histories),
        blend=Blend([component.update(histories, info, context) for component in model.blend.components]),
        fallback=Blend([component.update(histories, info, context) for component in model.fallback.components]),
    )
    model.check_finite()
    return model
