"""From a model to a new one at the same settings, once its dataset has gained or lost rows."""

import logging
from dataclasses import replace

import numpy as np
import torch

from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.ranking import unreserved_rows
from recsys_emb.events.sessions import sessions_as_users
from recsys_emb.recommend.config import Config
from recsys_emb.recommend.dataset import Dataset
from recsys_emb.recommend.forget import Erasure
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.merging import build_histories, scales_and_histories
from recsys_emb.recommend.model import BasketModel, Model
from recsys_emb.recommend.ranker import recount
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.recommend.update import Addition
from recsys_emb.recommend.vectors.space import update_space

logger = logging.getLogger(__name__)

RESET_SHARE = 0.2  # of an item's users. If so many are forgotten, its vector tells of them, and so starts again


def learn_addition(model: Model, addition: Addition, config: Config, progress: bool | None) -> Model:
    logger.info("Updating with %d rows", len(addition.events))
    if addition.is_empty:
        return replace(model, dataset=addition.dataset)
    events, device = addition.dataset.log, model.device
    scales, histories = scales_and_histories(events, model.feedback)
    model, histories = replace(model, scales=scales), histories.to(device)
    had_positives = model.histories.positives().indices.bincount(minlength=events.item_count) > 0
    new_items = (histories.positives().indices.bincount(minlength=events.item_count) > 0) & ~had_positives
    new_items[model.dataset.events.item_count :] = True
    users = torch.from_numpy(np.unique(events.users[len(model.dataset.events) :])).to(device)
    info = UpdateInfo(users, new_items, len(addition.events) / max(1, len(events)))
    return _relearn(model, addition.dataset, histories, info, config, progress)


def learn_erasure(model: Model, erasure: Erasure, config: Config, progress: bool | None) -> Model:
    logger.info("Forgetting %d rows", (~erasure.kept_events).sum())
    if erasure.is_empty:
        return replace(model, dataset=erasure.dataset)
    events, device = erasure.dataset.log, model.device
    scales, histories = scales_and_histories(events, model.feedback)
    chosen = replace(model.chosen, last_row=None)  # which may have been theirs
    model, histories = replace(model, scales=scales, chosen=chosen), histories.to(device)
    kept_items = torch.from_numpy(np.flatnonzero(erasure.kept["item"])[: events.item_count]).to(device)
    before = model.histories.indices.bincount(minlength=len(model.items))[kept_items]
    lost = before - histories.indices.bincount(minlength=events.item_count)
    new_items = (lost >= RESET_SHARE * before) & (unreserved_rows(len(lost), device))
    share = (~erasure.kept_events).sum() / max(1, len(erasure.kept_events))
    info = UpdateInfo(kept_items[:0], new_items, float(share), kept_items)
    if model.pretrained_count is not None and model.vector_component is not None:
        model = replace(model, pretrained_count=int(model.vector_component.scorer.tensors["given"][kept_items].sum()))
    return _relearn(model, erasure.dataset, histories, info, config, progress)


def with_stored_features(context: FitContext, dataset: Dataset) -> FitContext:
    features = {role: table.features.bags(context.device) for role, table in dataset.tables.items() if table.features}
    cold = ~dataset.has_events("item")
    cold[:RESERVED] = False
    return replace(
        context,
        item_features=features.get("item"),
        user_features=features.get("user"),
        cold=None if features.get("item") is None else torch.from_numpy(cold).to(context.device),
    )


def _relearn(
    model: Model, dataset: Dataset, histories: Histories, info: UpdateInfo, config: Config, progress: bool | None
) -> Model:
    seed = config.seed ^ len(dataset.events)
    context = FitContext(dataset.events.item_count, config.dim, config.search_effort, seed, model.device, progress)
    context = with_stored_features(context, dataset)
    statistics = Statistics(histories, context)
    later = replace(
        model,
        dataset=dataset,
        histories=context.add_user_features(histories),
        blend=model.blend.update(histories, info, context, statistics),
        fallback=model.fallback.update(histories, info, context, statistics),
        baskets=_relearn_baskets(model, dataset, info, context, statistics),
        has_stored_strengths=False,
    )
    later.check_finite()
    return replace(later, space=update_space(later, model, context, info.new_items))


def _relearn_baskets(
    model: Model, dataset: Dataset, info: UpdateInfo, context: FitContext, of_users: Statistics
) -> BasketModel | None:
    if model.baskets is None:
        return None
    log = sessions_as_users(dataset.log)
    is_new = log.batches >= len(model.dataset.events.batch_starts)
    info = replace(info, users=torch.from_numpy(np.unique(log.users[is_new])).to(model.device))
    sessions, context = build_histories(log, model.feedback).to(model.device), context.for_sessions()
    blend = model.baskets.blend.update(sessions, info, context, Statistics(sessions, context))
    return replace(model.baskets, blend=blend, rankers=[recount(each, of_users) for each in model.baskets.rankers])
