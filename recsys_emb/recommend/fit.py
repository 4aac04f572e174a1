"""From interactions and side tables to a model: encode, screen the features, search, and fit the winner on all rows."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from recsys_emb import checks, memory
from recsys_emb.core.devices import require_memory
from recsys_emb.core.encoder import RESERVED, CategoryEncoder
from recsys_emb.core.pretrained import KeyedVectors, PretrainedTable
from recsys_emb.display import warn
from recsys_emb.errors import DataError, SettingError, option
from recsys_emb.events.log import EventLog
from recsys_emb.events.sessions import sessions_as_users
from recsys_emb.io.interactions import Interactions, as_interactions, check_keywords
from recsys_emb.io.sources import Source
from recsys_emb.recommend.blend import Blend
from recsys_emb.recommend.config import METHODS_WITH_FEATURES, METHODS_WITH_VECTORS, Config
from recsys_emb.recommend.dataset import Dataset, EntityTable
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.item_table import ItemTable
from recsys_emb.recommend.merging import build_histories, scales_and_histories
from recsys_emb.recommend.model import BasketModel, Model, SearchRecord
from recsys_emb.recommend.ranker import recount
from recsys_emb.recommend.rules import check_saved_rules
from recsys_emb.recommend.scorers.als import ALS
from recsys_emb.recommend.scorers.context import FitContext, TrainContext
from recsys_emb.recommend.scorers.tables import VectorScorer
from recsys_emb.recommend.search.sampling import draw_users, sample_share
from recsys_emb.recommend.search.search import SearchResult
from recsys_emb.recommend.search.tasks import run_search
from recsys_emb.recommend.side_features import FeatureBags, SideFeatures, StoredFeatures, merge_names
from recsys_emb.recommend.statistics import Statistics
from recsys_emb.recommend.strengths import Feedback, Scales
from recsys_emb.recommend.vectors.items import default_width
from recsys_emb.recommend.vectors.space import alignable_width, fit_space

logger = logging.getLogger(__name__)

# For the least memory that a fit takes, which is a little under the measured peak.
BYTES_PER_EVENT, USUAL_DIM = 64, 128


SETTLING_ROWS, SETTLING_USERS = 1_000_000, 1000  # of a sharded log: enough to tell which ratings are likes


class _Input(NamedTuple):
    """The log as the first process has it. Of one that `is_sharded`, the dataset has only a sample's events."""

    dataset: Dataset
    item_names: pd.Series | None
    rows: int
    search_share: float  # of the users
    is_sharded: bool


def fit_model(
    data: Source | Interactions,
    keywords: Mapping[str, Any],
    tables: Mapping[str, Source],
    item_vectors: KeyedVectors | None,
    freeze: bool | int | str,
    earlier: Model | None,
    config: Config,
    device_for: Callable[[int], torch.device],
    progress: bool | None,
    training: TrainContext,
) -> Model:
    """`tables` are the side tables of `item` and of `user`, where they are given. The space is any `earlier` one's.

    `device_for` chooses the device by the number of rows.
    """
    dataset, item_names, rows, search_share, is_sharded = _read(data, keywords, bool(tables), config, training)
    log, device = dataset.events, device_for(rows)
    encoders = {role: table.encoder for role, table in dataset.tables.items()}
    sides = {role: _read_side(source, role, dataset, config) for role, source in tables.items()}
    _require_tables(config, sides)
    if config.text_models:
        sides["item"] = sides["item"].with_text_models(config.text_models, config.dim)
    context = new_context(log, config, device, progress, training)
    context = add_pretrained(context, item_vectors, freeze, encoders["item"], config)
    pretrained = context.pretrained.get(config.main_scorer.name)
    dim = pretrained.weight.shape[1] if pretrained else config.dim
    if earlier is not None:
        dim = _aligned_width(earlier, encoders["item"], dim, config)
        if not _has_own_vectors(config, context):
            config, context = replace(config, dim=dim), replace(context, dim=dim)
    check_memory(log, rows, config, dim, context)
    encoders |= {role: side.encoder for role, side in sides.items()}
    items = sides["item"].table if "item" in sides else None
    names = merge_names(encoders["item"], item_names, None if items is None else items.names())
    entities = {"user": EntityTable(encoders["user"]), "item": EntityTable(encoders["item"], names=names)}
    dataset = replace(dataset, tables=entities, item_table=None if items is None else ItemTable.read(items))
    check_saved_rules(dataset, config.rules, are_new=True)

    features = _screen(sides, dataset.log, context) if sides and config.main_scorer.takes_features else {}
    cold = torch.arange(len(encoders["item"]), device=device) >= log.item_count if "item" in features else None
    context = replace(context, item_features=features.get("item"), user_features=features.get("user"), cold=cold)
    for role, side in sides.items():
        stored = StoredFeatures.from_table(side, features[role].scales if features else None)
        entities = entities | {role: replace(entities[role], features=stored)}

    logger.info(
        "Fitting %s on %d rows and %d items, on %s", config.label, rows, len(encoders["item"].categories), device
    )
    result = run_search(dataset.log, search_share, config, context)
    dataset, merged = replace(dataset, tables=entities), None
    if is_sharded:
        assert training.workers is not None
        log = log.where(np.zeros(len(log), bool))  # the sample has done its work
        dataset = replace(dataset, events=log)
        scorers, log, merged = training.workers.fit_shards(result.scorers, log, result.feedback, context)
        dataset, result = replace(dataset, events=log), replace(result, scorers=scorers)
    return fit_result(dataset, result, SearchRecord.today(log), config, context, earlier, merged)


def _read(
    data: Source | Interactions, keywords: Mapping[str, Any], has_tables: bool, config: Config, training: TrainContext
) -> _Input:
    check_keywords(data, keywords)
    workers = training.workers
    if workers is None or (outline := workers.read_shards(data, keywords)) is None:
        interactions = as_interactions(data, keywords)
        dataset = encode(interactions, config)
        rows, users = len(dataset.log), int(np.count_nonzero(np.bincount(dataset.log.users)))
        return _Input(dataset, interactions.item_names, rows, sample_share(rows, users, config.search_effort), False)
    dataset, item_names, rows = outline
    users = len(dataset.known_ids["user"])
    share = sample_share(rows, users, config.search_effort)
    if not config.searches and not has_tables:
        share = max(SETTLING_ROWS / rows, SETTLING_USERS / users)
    sample = workers.gather_sample(draw_users(users + RESERVED, share, config.seed))
    return _Input(_settled(replace(dataset, events=sample), config), item_names, rows, share, True)


def new_context(
    log: EventLog, config: Config, device: torch.device, progress: bool | None, training: TrainContext
) -> FitContext:
    return FitContext(
        log.item_count,
        config.dim,
        config.search_effort,
        config.seed,
        device,
        progress,
        config.repeats,
        user_settings={name: list(part.settings) for name, part in config.parts.items()},
        training=training,
    )


def fit_result(
    dataset: Dataset,
    result: SearchResult,
    chosen: SearchRecord,
    config: Config,
    context: FitContext,
    earlier: Model | None,
    merged: tuple[Scales, Histories] | None = None,
) -> Model:
    """Fit what a search decided on all the rows. Shards have `merged` theirs into histories already."""
    log, pretrained = dataset.log, context.pretrained.get(config.main_scorer.name)
    scales, histories = merged or scales_and_histories(log, result.feedback)
    histories = histories.to(context.device)
    statistics = Statistics(histories, context)
    components = [scorer.fit(histories, context, statistics) for scorer in result.scorers]
    model = Model(
        dataset=dataset,
        pretrained_count=pretrained.coverage.found if pretrained else None,
        scales=scales,
        histories=context.add_user_features(histories),
        blend=Blend(components, recount(result.ranker, statistics)),
        fallback=Blend([result.fallback.fit(histories, context, statistics)]),
        fallback_weight=result.fallback_weight,
        validation=result.validation,
        chosen=chosen,
        baskets=_fit_baskets(result, log, context, statistics),
    )
    model.check_finite()
    logger.info("Fitted %s on all the rows", ", ".join(component.scorer.name for component in components))
    return replace(model, space=fit_space(model, _has_own_vectors(config, context), context, earlier))


def _has_own_vectors(config: Config, context: FitContext) -> bool:
    return config.has_own_vectors and not context.pretrained


def _fit_baskets(result: SearchResult, log: EventLog, context: FitContext, of_users: Statistics) -> BasketModel | None:
    if result.baskets is None:
        return None
    sessions = build_histories(sessions_as_users(log), result.feedback).to(context.device)
    context = context.for_sessions()
    statistics = Statistics(sessions, context)
    blend = Blend([scorer.fit(sessions, context, statistics) for scorer in result.baskets.scorers])
    rankers = [recount(ranker, of_users) for ranker in result.basket_rankers]
    return BasketModel(blend, result.history_weights, rankers, result.baskets.validation)


def encode(data: Interactions, config: Config) -> Dataset:
    # Items go commonest first, so that a tie, which the lower row wins, goes to the more popular.
    return _settled(Dataset.from_interactions(data, by_frequency=True), config)


def _settled(dataset: Dataset, config: Config) -> Dataset:
    settled = config.settle(dataset.log)
    log = replace(dataset.events, liked=settled.liked, event_types=settled.event_types)
    if config.needs_order and not log.is_timed:
        warn(
            "There are no times to go by, so file order is used: each user's rows are taken to run from oldest to "
            f"newest. If a column has the times, name it with {option('time')}."
        )
    return replace(dataset, events=log)


def _read_side(source: Source, role: str, dataset: Dataset, config: Config) -> SideFeatures:
    as_features = config.main_scorer.takes_features
    if role == "user" and not as_features:
        raise SettingError(f"The method {config.label!r} cannot use {option('users')}. Fit {METHODS_WITH_FEATURES}.")
    return SideFeatures.read(source, role, dataset.summary, dataset.tables[role].encoder, as_features)


def _require_tables(config: Config, sides: Mapping[str, SideFeatures]) -> None:
    """Refuse a part or a setting that is about features which are not given."""
    if config.text_models and not config.main_scorer.takes_features:
        raise SettingError(f"The method {config.label!r} cannot use a text model. Fit {METHODS_WITH_FEATURES}.")
    if config.text_models and "item" not in sides:
        raise SettingError(f"A text model embeds a column of the items table. Give that with {option('items')}.")
    for name, part in config.parts.items():
        needs = [(setting, setting.partition("_")[0]) for setting in part.towers or ()]
        if part.towers and part.scorer is not config.main_scorer:
            raise SettingError(f"Features go to {config.main_scorer.name!r}, so {name!r} has no {needs[0][0]}.")
        for what, role in [(f"The part {name!r}", "item")] if part.scorer.knows_cold else needs:
            if role not in sides:
                raise SettingError(f"{what} is about the features of {role}s. Give those with {option(role + 's')}.")


def add_pretrained(
    context: FitContext, vectors: KeyedVectors | None, freeze: bool | int | str, items: CategoryEncoder, config: Config
) -> FitContext:
    frozen = config.freeze if isinstance(freeze, str) and freeze == "auto" else checks.freeze_setting(freeze)
    if vectors is None:
        if frozen:
            raise SettingError("There is nothing to freeze. Pass item_vectors= too.")
        return context
    if not issubclass(config.main_scorer, VectorScorer):
        raise SettingError(f"The method {config.label!r} has no vectors to start. Fit {METHODS_WITH_VECTORS}.")
    table = PretrainedTable.align(vectors, items, torch.Generator().manual_seed(config.seed))
    width = checks.vector_width("The width of item_vectors", table.weight.shape[1])
    if config.dim not in (None, width):
        raise SettingError(f"dim is {config.dim}, but item_vectors are {width} wide. Leave dim out: it follows them.")
    if not table.weight.any():
        raise DataError("item_vectors are all zeros, which gives nothing to start from.")
    return replace(context, pretrained={config.main_scorer.name: table}, freeze=frozen)


def _aligned_width(earlier: Model, items: CategoryEncoder, dim: int | None, config: Config) -> int:
    if not config.has_own_vectors and not issubclass(config.main_scorer, VectorScorer):
        raise SettingError(f"The method {config.label!r} has no vectors to align. Fit {METHODS_WITH_VECTORS}.")
    width = alignable_width(earlier, items)
    if not config.is_blend:
        dim = config.part(config.main_scorer.name).settings.get("dim", dim)
    if dim not in (None, width):
        raise SettingError(
            f"The vectors are to be {dim} wide, but those of {option('align_to')} are {width}. "
            "Leave dim out, as it follows them; any item_vectors must have that width."
        )
    return width


def check_memory(log: EventLog, rows: int, config: Config, dim: int | None, context: FitContext) -> None:
    """The `log` may be a sample of the `rows`. The first process ends with all rows, but not all users' vectors."""
    users, items, workers = log.user_count - RESERVED, log.item_count - RESERVED, context.training.workers
    task = f"A fit of {rows:,} rows, {users:,} users and {items:,} items"
    memory.require(BYTES_PER_EVENT * rows, task, "Fit on fewer rows, such as the latest.")
    processes = 1 if workers is None else workers.group.size
    costliest = ALS if config.is_auto and config.effort == "quick" else config.main_scorer
    needs = [(dim or int(USUAL_DIM * min(1, config.search_effort.size)), costliest)]
    if config.has_own_vectors:
        needs.append((dim or default_width(users, items), ALS))
    for width, scorer in needs:
        per_user, per_item = scorer.vector_copies
        size = (BYTES_PER_EVENT * rows + 4 * width * per_user * users) / processes + 4 * width * per_item * items
        require_memory(size, f"{task} at {width} dimensions", f"Lower {option('dim')}.", context.device)


def _screen(sides: Mapping[str, SideFeatures], log: EventLog, context: FitContext) -> dict[str, FeatureBags]:
    by_user = build_histories(log, Feedback()).positives().to(context.device)
    of_users = by_user.span(0, len(sides["user"].encoder)) if "user" in sides else by_user  # not anonymous ones
    events = {"user": (of_users, log.item_count), "item": (by_user.transpose(log.item_count), log.user_count)}
    return {role: FeatureBags.screen(side, *events[role], context.seed) for role, side in sides.items()}
