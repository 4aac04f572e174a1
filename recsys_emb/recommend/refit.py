"""A fresh fit with no search: the scorers, settings, weights, feature columns and vector space of an earlier model."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from recsys_emb.core.encoder import RESERVED, UNKNOWN, CategoryEncoder
from recsys_emb.core.pretrained import KeyedVectors
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.features.vectors import TextModels
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.interactions import Interactions
from recsys_emb.io.sources import Source
from recsys_emb.io.updates import FittedRows, read_update
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.dataset import Dataset, EntityTable
from recsys_emb.recommend.fit import add_pretrained, check_memory, encode, fit_result, new_context
from recsys_emb.recommend.item_table import ItemTable
from recsys_emb.recommend.methods import ScorerConfig
from recsys_emb.recommend.model import Model
from recsys_emb.recommend.relearn import with_stored_features
from recsys_emb.recommend.rules import check_saved_rules
from recsys_emb.recommend.scorers.context import TrainContext
from recsys_emb.recommend.search.search import SearchResult
from recsys_emb.recommend.side_features import SideFeatures, StoredFeatures, extend_encoder, merge_names
from recsys_emb.recommend.update import FORGOTTEN, read_side


def refit_model(
    model: Model,
    data: Source | Interactions,
    keywords: Mapping[str, Any],
    sources: Mapping[str, Source],
    item_vectors: KeyedVectors | None,
    config: Config,
    progress: bool | None,
    training: TrainContext,
) -> Model:
    """`sources` are the side tables of `item` and of `user`, where they are given. The model's stand for the others."""
    if (item_vectors is None) != (model.pretrained_count is None):
        raise SettingError(
            "The model was fitted with item_vectors, and does not keep them. Give them to refit too."
            if item_vectors is None
            else "The model was fitted without item_vectors, so its settings are not for them. Fit it again with them."
        )
    rows = _read(model.dataset, data, keywords)
    dataset = encode(rows, config)
    if model.space is not None and (model.items.transform(dataset.known_ids["item"]) == UNKNOWN).all():
        raise DataError(
            f"No item in the data (such as {dataset.known_ids['item'][:3].tolist()}) is one of the model's (such as "
            f"{model.items.categories[:3].tolist()}). A refit is for later rows of the same catalogue: fit these."
        )
    context = new_context(dataset.events, config, model.device, progress, training)
    context = add_pretrained(context, item_vectors, "auto", dataset.tables["item"].encoder, config)
    width = None if model.space is None else model.vector_width
    check_memory(dataset.events, len(dataset.events), config, width, context)
    dataset = replace(dataset, events=replace(dataset.events, liked=model.dataset.events.liked))
    dataset = replace(dataset, forgotten=model.dataset.forgotten)
    dataset = _with_tables(dataset, model.dataset, rows, sources, config.text_models)
    check_saved_rules(dataset, config.rules, are_new=False)
    context = with_stored_features(context, dataset)
    chosen = replace(model.chosen, refits=model.chosen.refits + 1)
    return fit_result(dataset, _search_result(model), chosen, config, context, None if model.space is None else model)


def _read(earlier: Dataset, data: Source | Interactions, keywords: Mapping[str, Any]) -> Interactions:
    """As an update's rows are, less those of anyone who was forgotten."""
    rows = read_update(data, keywords, FittedRows(earlier.schema, earlier.known_ids, earlier.events), optional=False)
    if rows is None:
        raise SettingError("A refit takes all the rows to learn from, and data is None.")
    events, forgotten = rows.events, earlier.forgotten
    for role, column, fitted in (("time", "timestamp", "times"), ("session", "session", "sessions")):
        if getattr(earlier.events, fitted) is not None and column not in events:
            raise DataError(
                f"The model's settings were chosen for rows with {role}s, and these have none. Name their column with "
                f"{option(role)}, or fit them anew."
            )
    times = events["timestamp"].to_numpy("datetime64[us]").view(np.int64) if "timestamp" in events else None
    entries = forgotten.find_users(events["user_id"]), forgotten.find_pairs(events["user_id"], events["item_id"])
    rows = rows.without(np.any([forgotten.is_earlier(each, times, is_old_file=True) for each in entries], 0), FORGOTTEN)
    if not len(rows):
        raise DataError("Every row is of a user who was forgotten, so there is nothing to learn from.")
    return rows


def _with_tables(
    dataset: Dataset, earlier: Dataset, rows: Interactions, sources: Mapping[str, Source], text_models: TextModels
) -> Dataset:
    """A table that is given renews cells, as in an update. An ID that is neither in it nor in the rows goes."""
    tables, item_table, names = {}, earlier.item_table, [rows.item_names]
    if (old_names := earlier.tables["item"].names) is not None:
        names.append(pd.Series(old_names[RESERVED:], earlier.known_ids["item"]))
    for role in ID_ROLES:
        old, encoder, side = earlier.tables[role], dataset.tables[role].encoder, None
        if role in sources:
            side, _ = read_side(sources[role], role, encoder, replace(earlier, summary=dataset.summary))
            encoder = side.encoder
        elif old.features is not None and old.has_features:
            listed = old.encoder.categories[old.features.listed[RESERVED:]]
            encoder = extend_encoder(encoder, listed, role, "The model")
        tables[role] = EntityTable(encoder, _features(old, encoder, side, text_models))
        if role == "item" and side is not None:
            names.append(side.table.names())
            if item_table is None:
                item_table = ItemTable.read(side.table)
            else:
                kept = copy.copy(encoder).extend(side.table.ids).categories
                item_table = item_table.among(kept).merge(side.table)
    tables["item"] = replace(tables["item"], names=merge_names(tables["item"].encoder, *names))
    return replace(dataset, tables=tables, item_table=item_table)


def _features(
    old: EntityTable, encoder: CategoryEncoder, side: SideFeatures | None, text_models: TextModels
) -> StoredFeatures | None:
    if old.features is None:
        return None if side is None else StoredFeatures.from_table(side, None)
    rows = np.pad(old.encoder.transform(encoder.categories), (RESERVED, 0), constant_values=UNKNOWN)
    return old.features.take(rows) if side is None else old.features.take(rows).merge(side, text_models)


def _search_result(model: Model) -> SearchResult:
    """What its search decided."""
    as_config = partial(ScorerConfig.from_component, warm_start=False)
    result = SearchResult(
        list(map(as_config, model.blend.components)),
        as_config(model.fallback.components[0]),
        model.feedback,
        model.validation,
        model.fallback_weight,
        ranker=model.blend.ranker,
    )
    if (baskets := model.baskets) is None:
        return result
    return replace(
        result,
        baskets=SearchResult(list(map(as_config, baskets.blend.components)), validation=baskets.validation),
        history_weights=baskets.history_weights,
        basket_rankers=(baskets.rankers[0], baskets.rankers[1]),
    )
