"""What comes next, by a causal Transformer over the history, as in SASRec (Kang and McAuley, 2018)."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from recsys_emb.core.devices import build_for_weights, seeded
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.losses import LOSSES
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import WarmStart
from recsys_emb.core.padding import Padded, by_length, pad_bags
from recsys_emb.core.towers import Dropout, TransformerTower, l2_normalize
from recsys_emb.recommend.data import Histories
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, pad_rows
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.markov import transitions
from recsys_emb.recommend.scorers.training import (
    PATIENCE,
    NegativeSampler,
    TrainedScorer,
    TrainingRun,
    first_rows,
    given_rows,
    held,
    moved_rows,
    random_rows,
)

ROWS = "tower.table.weight"
EVENTS_AT_ONCE = 4096
FEWEST_EPOCHS, MOST_EPOCHS = 3, 20
AS_GOOD = 0.985  # of the best validation score. A level run hides small gains, so its last epoch is taken
FAINT = 0.1  # of the strongest event of a history


class SequenceBatch(NamedTuple):
    shown: Padded
    places: Tensor  # its real ones, in flat order
    following: Bags  # for each of those, the next item
    following_corrections: Tensor
    negatives: Tensor
    negative_corrections: Tensor


class SequenceBatches:
    """A history is cut into windows from its end, and a batch has windows of about one length.

    After a `change`, an epoch takes only a `share` of the windows, and first the latest of those whom it concerns.
    """

    def __init__(
        self, steps: Bags, settings: Settings, context: FitContext, change: UpdateInfo | None = None, share: float = 1
    ) -> None:
        places = steps.where(steps.distance_from_end > 0)  # the last item has no successor
        following = steps.where(steps.distance_from_end < steps.lengths[steps.owners] - 1)
        ends = places.distance_from_end % settings["window"] == 0
        self.shown = replace(places, offsets=pad(ends.nonzero()[:, 0] + 1, (1, 0)))
        self.following = replace(following, offsets=self.shown.offsets)
        self.settings, self.share = settings, share
        self.urgent = torch.zeros(len(self.shown), dtype=torch.bool, device=context.device)
        if change is not None:
            self.urgent = (torch.isin(places.owners, change.users) & (places.distance_from_end == 0))[ends]
        self.size = context.training.share_of(settings["batch_events"])
        self.rivals = NegativeSampler(steps.indices, context)
        self.warm_items = self.rivals.corrections[RESERVED:].isfinite().nonzero()[:, 0] + RESERVED

    @property
    def is_empty(self) -> bool:
        return not len(self.shown)

    @property
    def contents(self) -> Iterable[Tensor]:
        return *vars(self.shown).values(), self.following.indices, self.following.weights

    def __iter__(self) -> Iterator[Callable[[], SequenceBatch]]:
        """It draws on torch's global generator, which the Trainer seeds."""
        chosen = (torch.rand(len(self.shown)) - self.urgent.float().cpu()).argsort()
        chosen = chosen[: math.ceil(self.share * len(chosen))]
        chosen = chosen[torch.randperm(len(chosen))]
        groups = by_length(self.shown.lengths.cpu()[chosen], self.size)
        batches = chosen[torch.cat(groups)].to(self.urgent.device).split([len(group) for group in groups])
        order = zip(torch.randperm(len(groups)).tolist(), self.rivals.seeds(), strict=False)
        return (partial(self._batch, batches[place], seed) for place, seed in order)

    def _batch(self, windows: Tensor, seed: int) -> SequenceBatch:
        shown, following = pad_bags(self.shown.take(windows)), self.following.take(windows)
        known = shown, shown.mask.flatten().nonzero()[:, 0], following
        corrections, count = self.rivals.corrections, self.settings["negatives"]
        if len(corrections) > count:
            return SequenceBatch(*known, corrections[following.indices], *self.rivals.drawn(count, seed))
        none = corrections.new_zeros(1)  # a full softmax needs no corrections
        return SequenceBatch(*known, none, self.warm_items, none)


class SequenceTowers(nn.Module):
    def __init__(self, table: Embedding, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.tower = TransformerTower(
            table,
            layers=settings["layers"],
            heads=2 - table.embedding_dim % 2,
            hidden_dim=table.embedding_dim,
            positions="learned",
            max_length=settings["window"],
            causal=True,
            pooling="last",
            dropout=settings["dropout"],
        )
        self.tower.dropout = Dropout(settings["dropout"])
        for layer in cast(list[nn.TransformerEncoderLayer], self.tower.layers):
            layer.dropout = layer.dropout1 = layer.dropout2 = self.tower.dropout
            # So it starts as the latest item plus the mean of the history, which is a fair guess already.
            nn.init.eye_(layer.self_attn.in_proj_weight[-table.embedding_dim :])
            nn.init.eye_(layer.self_attn.out_proj.weight)
            nn.init.zeros_(layer.linear2.weight)

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], table: Embedding, settings: Settings) -> Self:
        """With this `table`, and a copy of the other weights among `tensors`."""
        towers = build_for_weights(lambda: cls(table, settings), tensors)
        for name, module in towers.tower.named_children():
            weights = {key: tensors[f"tower.{name}.{key}"] for key in module.state_dict() if module is not table}
            module.load_state_dict({key: each.clone() for key, each in weights.items()}, strict=False, assign=True)
        return towers

    def forward(self, batch: SequenceBatch) -> Tensor:
        states, wanted = self.tower.states(*batch.shown).flatten(0, 1), batch.following.indices
        queries = l2_normalize(states.index_select(0, batch.places)) / self.settings["temperature"]
        positives = (queries * l2_normalize(self.tower.table(wanted))).sum(1) + batch.following_corrections
        negatives = torch.addmm(batch.negative_corrections, queries, l2_normalize(self.tower.table(batch.negatives)).T)
        nearest = torch.searchsorted(batch.negatives[:-1], wanted)[:, None]
        # An item is not its own rival. It would get no gradient anyway, so autograd need not know.
        own = torch.where(batch.negatives[nearest] == wanted[:, None], -torch.inf, 0)
        negatives.detach().scatter_add_(1, nearest, own)
        return LOSSES[self.settings["loss"]](positives, negatives, weights=batch.following.weights)

    @torch.no_grad()
    def queries(self, steps: Bags) -> Tensor:
        """The direction of each history's last state, over its latest `window` events."""
        recent = steps.where(steps.distance_from_end < self.settings["window"])
        queries = steps.weights.new_zeros(len(recent), self.tower.output_dim)
        for rows in by_length(recent.lengths.cpu(), EVENTS_AT_ONCE):
            rows = rows.to(queries.device)
            queries[rows] = normalize(self.tower(*pad_bags(recent.take(rows)))).float()
        return queries


class SASRec(TrainedScorer):
    """Each place of a history must find the next item, by cosine."""

    name = "sequence"
    ignores = frozenset({"fade_visits", "fade_days", "rarity"})  # it learns what each place counts for

    @staticmethod
    def affordable(histories: Histories, context: FitContext) -> bool:
        return _affordable_epochs(histories, SASRec.defaults(histories, {}, context), context) >= FEWEST_EPOCHS

    @classmethod
    def fit(cls, histories: Histories, given: Settings, context: FitContext, start: Self | None = None) -> Self:
        """In a search it stops early, and its `epochs` are then as many as did well on the held-out rows."""
        if "epochs" in given or context.validate is None:
            return super().fit(histories, given, context)
        interests = histories.interests()
        settings = {**cls.defaults(interests, given, context), **given}
        tensors, epochs = _learned(_steps(interests), settings, context, stops_early=True)
        return cls({**settings, "epochs": epochs}, tensors)

    @staticmethod
    def defaults(histories: Histories, given: Settings, context: FitContext) -> Settings:
        settings = {
            **SASRec.usual_settings(given, context, int(128 * context.effort.size)),
            "temperature": 0.1,
            "dropout": 0.3,
            "layers": 1,
            "window": 50,
            "negatives": 512,
            "batch_events": min(1024, max(128, int(histories.counts.sum()) // 32)),
        }
        epochs = _affordable_epochs(histories, {**settings, **given}, context)
        return {"epochs": min(int(context.effort.size * MOST_EPOCHS), max(FEWEST_EPOCHS, epochs)), **settings}

    @staticmethod
    def learn(
        histories: Histories, settings: Settings, context: FitContext, start: Scorer | None
    ) -> Mapping[str, Tensor]:
        """Always afresh: going on from a fit that lacked the latest events would leave those half learned."""
        return _learned(_steps(histories), settings, context, stops_early=False)[0]

    def relearn(self, histories: Histories, change: UpdateInfo, context: FitContext) -> Mapping[str, Tensor]:
        steps, by_item = _steps(histories), self.tensors.keys() & {ROWS, "sums", "patterns", "given"}
        kept = {**self.tensors, **{name: pad_rows(self.tensors[name], context.item_count) for name in by_item}}
        fresh = (change.unlearned & ~kept["given"] if self.is_pretrained else change.unlearned)[:, None]
        if self.is_pretrained:
            rows = torch.where(fresh, random_rows(self.settings["dim"], context), kept[ROWS])
            table = held(rows, kept["given"], self.is_frozen)
        else:
            earlier = WarmStart(kept["patterns"] * ~fresh, change.work)
            rows, kept["patterns"] = moved_rows(kept[ROWS] * ~fresh, earlier, _near(steps, context), context)
            table = Embedding.from_pretrained(rows, freeze=False)
        towers = SequenceTowers.of(kept, table, self.settings)
        epochs = math.ceil(passes := change.work * self.settings["epochs"])
        batches = SequenceBatches(steps, self.settings, context, change, passes / epochs)
        run, _ = TrainingRun(towers, ROWS, batches, epochs, context.seed, kept["sums"] * ~fresh[:, 0]).lead(context)
        return kept | towers.state_dict() | run

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        own = {"temperature": (0.07, 0.1, 0.14, 0.2), "layers": (1, 2), "dropout": (0.5, 0.3, 0.1)}
        return self.ladders_around(own, context)

    def work(self, histories: Histories, change: Settings) -> float:
        settings = {**self.settings, **change}
        return (settings["epochs"] + PATIENCE) * _epoch_work(histories, settings, self.item_count)

    @cached_property
    def table(self) -> Tensor:
        table = normalize(self.tensors[ROWS])
        table[:RESERVED] = 0
        return table

    def queries(self, histories: Histories) -> Tensor:
        return self._towers.queries(_steps(histories))

    @cached_property
    def _towers(self) -> SequenceTowers:
        """Torch's rounding depends on the shape of a batch. In double precision, that does not reach a score."""
        table = Embedding.from_pretrained(self.tensors[ROWS])
        return SequenceTowers.of(self.tensors, table, self.settings).double().eval()


def _learned(steps: Bags, settings: Settings, context: FitContext, stops_early: bool) -> tuple[dict[str, Tensor], int]:
    """The tensors, and the number of epochs that is worth running."""
    if vectors := context.vectors_for(SASRec.name):
        kept = {"given": vectors.found.to(context.device)}
        table = held(given_rows(vectors, context), kept["given"], settings["freeze"])
    else:
        rows, patterns = first_rows(_near(steps, context), settings["dim"], context)
        table, kept = Embedding.from_pretrained(rows, freeze=False), {"patterns": patterns}
    with seeded([context.seed], context.device):
        towers = SequenceTowers(table, settings)
    training = TrainingRun(towers, ROWS, SequenceBatches(steps, settings, context), settings["epochs"], context.seed)

    def validate(towers: SequenceTowers) -> float:
        assert context.validate is not None
        return context.validate(SASRec(settings, towers.state_dict()))

    run, scores = training.lead(context, validate if stops_early else None)
    epochs = max((epoch for epoch, score in enumerate(scores, 1) if score >= AS_GOOD * max(scores)), default=1)
    return kept | towers.state_dict() | run, epochs


def _steps(histories: Histories) -> Bags:
    """The Transformer takes every event alike, so it is not shown a faint one, such as a very low rating."""
    return histories.where(histories.weights >= FAINT * histories.largest(histories.weights)).in_order()


def _near(steps: Bags, context: FitContext) -> Bags:
    """The matrix whose patterns the rows start at."""
    return transitions(steps, context.item_count, window=8, reverse=1)


def _affordable_epochs(histories: Histories, settings: Settings, context: FitContext) -> int:
    return int(context.effort.longest_training / _epoch_work(histories, settings, context.item_count))


def _epoch_work(histories: Histories, settings: Settings, item_count: int) -> float:
    events, dim = float(histories.counts.sum()), settings["dim"]
    rivals = min(settings["negatives"], item_count) * (3 * dim + 200)
    steps = events / settings["batch_events"] + 1
    return 5e8 * steps + events * (rivals + settings["layers"] * dim * (18 * dim + 2000))
