"""SASRec (Kang and McAuley, 2018): a causal Transformer over the history predicts the next item."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from recsys_emb import checks
from recsys_emb.core.devices import build_for_weights, load_weights, seeded
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import Padded, batch_by_length, pad_bags
from recsys_emb.core.sequence_towers import Dropout, TransformerTower
from recsys_emb.core.towers import l2_normalize
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, Tensors, size_setting
from recsys_emb.recommend.scorers.context import FitContext
from recsys_emb.recommend.scorers.custom import OwnSequenceTower
from recsys_emb.recommend.scorers.markov import transitions
from recsys_emb.recommend.scorers.tables import Shapes
from recsys_emb.recommend.scorers.training import (
    PATIENCE,
    STATE_BY_ITEM,
    Batches,
    Negatives,
    Subsample,
    TrainedScorer,
    TrainingRun,
    corrected_loss,
    item_embedding,
)

ITEM_TABLE = "tower.table.weight"
MIN_EPOCHS, MAX_EPOCHS = 3, 20
NEARLY_BEST = 0.985  # of the best validation score. A plateau hides small gains, so its last epoch is taken
WEAKEST_EVENT = 0.1  # of the strongest event of a history
CHUNK_EVENTS = 4096
MAX_LAYERS = 64


class SASRec(TrainedScorer):
    """Each position of a history must find the next item, by cosine. One table serves as input and output."""

    name = "sequence"
    description = "what comes next, learned by a Transformer over the latest items"
    setting_checks: ClassVar = {
        **TrainedScorer.setting_checks,
        "dropout": checks.fraction,
        "layers": partial(checks.whole_number, most=MAX_LAYERS),
        "window": size_setting,
        "batch_events": checks.whole_number,
    }
    is_shardable = True
    vector_copies = (0, 6)
    needs_order = True
    ignored_reweighting = frozenset({"fade_visits", "fade_days", "rarity"})  # it learns what each position counts for
    item_tables = (ITEM_TABLE,)
    item_tensors = (*item_tables, *STATE_BY_ITEM)
    quantized = (ITEM_TABLE, "patterns")

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return False  # it costs as much as all the others, so it waits until they show that order matters

    @classmethod
    def is_affordable(cls, histories: Histories, context: FitContext) -> bool:
        return _affordable_epochs(histories, cls.defaults(histories, {}, context), context) >= MIN_EPOCHS

    @classmethod
    def _fit(cls, histories: Histories, given: Settings, context: FitContext, start: Self | None) -> Self:
        """In a search it stops early, and its `epochs` are then as many as did well on the held-out rows."""
        if "epochs" in given or context.validate is None:
            return super()._fit(histories, given, context, None)
        positives = histories.positives()
        settings = {**cls.defaults(positives, given, context), **given}
        tensors, scores = cls._train(positives, settings, context, stops_early=True)
        good_epochs = [epoch for epoch, score in enumerate(scores, 1) if score >= NEARLY_BEST * max(scores)]
        return cls({**settings, "epochs": max(good_epochs, default=1)}, tensors)

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        settings = {
            **cls.shared_defaults(given, context, int(128 * context.effort.size)),
            "temperature": 0.1,
            **({} if cls.own_tower else {"dropout": 0.3, "layers": 1}),
            "window": 50,
            "negatives": 512,
            "batch_events": min(1024, max(128, int(context.group.total(histories.counts.sum())) // 32)),
        }
        epochs = _affordable_epochs(histories, {**settings, **given}, context)
        return {"epochs": min(int(context.effort.size * MAX_EPOCHS), max(MIN_EPOCHS, epochs)), **settings}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        """There is no warm start: going on from a fit that lacked the latest events would leave those half learned."""
        return cls._train(histories, settings, context, stops_early=False)[0]

    @classmethod
    def svd_matrix(cls, histories: Histories, context: FitContext) -> Bags:
        return transitions(_sequences(histories), context.item_count, window=8, reverse=1, group=context.group)

    def fine_tune(
        self, histories: Histories, tensors: Tensors, epochs: int, subsample: Subsample, context: FitContext
    ) -> dict[str, Tensor]:
        table = item_embedding(tensors[ITEM_TABLE], tensors.get("given"), self.is_frozen)
        network = self._load_network(tensors, table)
        batches = SequenceBatches(_sequences(histories), self.settings, context, subsample)
        trained, _ = TrainingRun(network, ITEM_TABLE, batches, epochs, context.seed, tensors["sums"]).start(context)
        return network.weights() | trained

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        own = {"temperature": (0.07, 0.1, 0.14, 0.2), "layers": (1, 2), "dropout": (0.5, 0.3, 0.1)}
        return self.with_shared_search_space({name: own[name] for name in own if name in self.settings}, context)

    def refit_cost(self, histories: Histories, change: Settings) -> float:
        settings = {**self.settings, **change}
        return (settings["epochs"] + PATIENCE) * _epoch_work(histories, settings, self.item_count)

    @cached_property
    def table(self) -> Tensor:
        table = normalize(self.tensors[ITEM_TABLE])
        table[:RESERVED] = 0
        return table

    @torch.no_grad()
    def queries(self, histories: Histories) -> Tensor:
        """The direction of each history's last state, over its latest `window` events."""
        recent, tower = self._recent(histories), self._network.tower
        queries = recent.weights.new_zeros(len(recent), tower.output_dim)
        for rows in batch_by_length(recent.lengths.cpu(), CHUNK_EVENTS):
            rows = rows.to(queries.device)
            queries[rows] = normalize(tower(*pad_bags(recent.take(rows)))).float()
        return queries

    @torch.no_grad()
    def query_terms(self, histories: Histories) -> Tensor:
        """How far each event moved the direction of the state. Later ones undo that, so the nth latest counts 1 / n."""
        recent, tower = self._recent(histories), self._network.tower
        entries = Bags(recent.offsets, histories.find(recent), 1 / (recent.distance_from_end + 1))
        terms = recent.weights.new_zeros(len(histories.indices), tower.output_dim)
        for rows in batch_by_length(recent.lengths.cpu(), CHUNK_EVENTS):
            rows = rows.to(terms.device)
            indices, mask = pad_bags(recent.take(rows))
            states = pad(normalize(tower.states(indices, mask), dim=2).float(), (0, 0, 1, 0))
            own = entries.take(rows)
            terms.index_add_(0, own.indices, states.diff(dim=1)[mask] * own.weights[:, None])
        return terms

    def _recent(self, histories: Histories) -> Bags:
        sequences = _sequences(histories)
        return sequences.where(sequences.distance_from_end < self.settings["window"])

    def tensor_shapes(self) -> Shapes:
        # The network's shapes are checked as it is loaded.
        network = {name: (None,) * tensor.ndim for name, tensor in self.tensors.items() if name.startswith("tower.")}
        return super().tensor_shapes() | network

    @cached_property
    def _network(self) -> "_Network":
        """Torch's rounding depends on the shape of a batch. In double precision, that does not reach a query.

        Most GPUs are slow at that, and their scores differ in the last digits anyway.
        """
        network = self._load_network(self.tensors, Embedding.from_pretrained(self.tensors[ITEM_TABLE])).eval()
        if isinstance(network.tower, OwnSequenceTower):
            network.tower.verified(self.tensors)
            return network
        return network.double() if network.tower.table.weight.is_cpu else network

    def _load_network(self, tensors: Tensors, table: Embedding) -> "_Network":
        """A network with this `table`, and a copy of the other weights among `tensors`."""
        if (make := type(self).own_tower) is not None:
            return _Network(OwnSequenceTower(make, table, tensors, seed=0), type(self), self.settings)
        tower = build_for_weights(lambda: _transformer(table, self.settings), tensors)
        for name, module in tower.named_children():
            if module is not table:
                weights = {key: tensors[f"tower.{name}.{key}"].clone() for key in module.state_dict()}
                load_weights(module, weights, assign=True)
        return _Network(tower, type(self), self.settings)

    @classmethod
    def _train(
        cls, histories: Histories, settings: Settings, context: FitContext, stops_early: bool
    ) -> tuple[Tensors, list[float]]:
        """The tensors, and each epoch's validation score."""
        rows, tensors = cls.initial_rows(histories, settings["dim"], context)
        table = item_embedding(rows, tensors.get("given"), settings.get("freeze", False))
        if cls.own_tower is None:
            with seeded([context.seed], context.device):
                network = _Network(_transformer(table, settings), cls, settings)
        else:
            tower = OwnSequenceTower(cls.own_tower, table, {}, context.seed)
            tower.require_causal()
            network = _Network(tower, cls, settings)

        def validate(network: _Network) -> float:
            assert context.validate is not None
            return context.validate(cls(settings, network.weights()))

        batches = SequenceBatches(_sequences(histories), settings, context)
        run = TrainingRun(network, ITEM_TABLE, batches, settings["epochs"], context.seed)
        trained, scores = run.start(context, validate if stops_early else None)
        return tensors | network.weights() | trained, scores


class _Batch(NamedTuple):
    inputs: Padded
    positions: Tensor  # the real ones among those, in flat order
    targets: Bags  # for each of those, the next item
    negatives: Negatives


class SequenceBatches(Batches):
    """A history is cut into windows from its end, and a batch has windows of about one length."""

    def __init__(
        self, sequences: Bags, settings: Settings, context: FitContext, subsample: Subsample | None = None
    ) -> None:
        super().__init__(sequences, settings["batch_events"], settings, context)
        inputs = sequences.where(sequences.distance_from_end > 0)  # the last item has no successor
        targets = sequences.where(sequences.distance_from_end < sequences.lengths[sequences.owners] - 1)
        ends_window = inputs.distance_from_end % settings["window"] == 0
        offsets = pad(ends_window.nonzero()[:, 0] + 1, (1, 0))
        self.inputs, self.targets = replace(inputs, offsets=offsets), replace(targets, offsets=offsets)
        self.is_full_softmax = context.item_count <= settings["negatives"]
        self.share, self.has_priority = 1.0, torch.zeros(len(self.inputs), dtype=torch.bool, device=context.device)
        if subsample is not None:
            is_latest = torch.isin(inputs.owners, subsample.users) & (inputs.distance_from_end == 0)
            self.share, self.has_priority = subsample.share, is_latest[ends_window]

    def shuffle(self) -> Iterable[Tensor]:
        if not len(self.inputs):
            return []
        windows = (torch.rand(len(self.inputs)) - self.has_priority.float().cpu()).argsort()
        windows = windows[: math.ceil(self.share * len(windows))]
        windows = windows[torch.randperm(len(windows))]
        groups = batch_by_length(self.inputs.lengths.cpu()[windows], self.size)
        batches = windows[torch.cat(groups)].to(self.has_priority.device).split([len(group) for group in groups])
        return [batches[number] for number in torch.randperm(len(groups)).tolist()]

    def make(self, examples: Tensor, seed: int) -> _Batch:
        inputs, targets = pad_bags(self.inputs.take(examples)), self.targets.take(examples)
        own = Bags.singles(targets.indices)
        if self.is_full_softmax:
            negatives = self.sampler.every_item(own)
        else:
            negatives = self.sampler.sample(self.settings["negatives"], seed, targets.indices, own)
        return _Batch(inputs, inputs.mask.flatten().nonzero()[:, 0], targets, negatives)


class _Network(nn.Module):
    def __init__(self, tower: TransformerTower | OwnSequenceTower, scorer: type[SASRec], settings: Settings) -> None:
        super().__init__()
        self.tower = tower
        self.loss, self.temperature = scorer.loss_function(settings), settings["temperature"]

    def weights(self) -> dict[str, Tensor]:
        if isinstance(self.tower, OwnSequenceTower):
            return {ITEM_TABLE: self.tower.table.weight.detach(), **self.tower.weights()}
        return self.state_dict()

    def forward(self, batch: _Batch) -> Tensor:
        inputs, positions, targets, negatives = batch
        queries = l2_normalize(self.tower.states(*inputs).flatten(0, 1).index_select(0, positions))
        return corrected_loss(
            queries, self._item_vectors, targets.indices, negatives, self.loss, self.temperature, targets.weights
        )

    def _item_vectors(self, items: Tensor) -> Tensor:
        return l2_normalize(self.tower.table(items))


def _transformer(table: Embedding, settings: Settings) -> TransformerTower:
    tower = TransformerTower(
        table,
        layers=settings["layers"],
        heads=1 if table.embedding_dim % 2 else 2,
        hidden_dim=table.embedding_dim,
        positions="learned",
        max_length=settings["window"],
        causal=True,
        pooling="last",
        dropout=settings["dropout"],
    )
    tower.dropout = Dropout(settings["dropout"])
    for layer in cast(list[nn.TransformerEncoderLayer], tower.layers):
        layer.dropout = layer.dropout1 = layer.dropout2 = tower.dropout
        # So it starts as the latest item plus the mean of the history, which is a fair guess already.
        nn.init.eye_(layer.self_attn.in_proj_weight[-table.embedding_dim :])
        nn.init.eye_(layer.self_attn.out_proj.weight)
        nn.init.zeros_(layer.linear2.weight)
    return tower


def _sequences(histories: Histories) -> Bags:
    """The Transformer takes every event alike, so it is not shown a weak one, such as a very low rating."""
    return histories.where(histories.weights >= WEAKEST_EVENT * histories.largest(histories.weights)).in_order()


def _affordable_epochs(histories: Histories, settings: Settings, context: FitContext) -> int:
    work = context.group.total(_epoch_work(histories, settings, context.item_count))
    return int(context.effort.longest_training / work)


def _epoch_work(histories: Histories, settings: Settings, item_count: int) -> float:
    events, dim = float(histories.counts.sum()), settings["dim"]
    softmax = min(settings["negatives"], item_count) * (3 * dim + 200)
    steps = events / settings["batch_events"] + 1
    return 5e8 * steps + events * (softmax + settings.get("layers", 1) * dim * (18 * dim + 2000))
