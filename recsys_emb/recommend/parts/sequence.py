"""What comes next, by a causal Transformer over the history, as in SASRec (Kang and McAuley, 2018)."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recsys_emb.core.devices import seeded
from recsys_emb.core.encoder import RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.ops.svd import WarmStart
from recsys_emb.recommend.histories import Histories
from recsys_emb.recommend.parts.base import Ladders, Part, Settings, padded
from recsys_emb.recommend.parts.job import Change, Job
from recsys_emb.recommend.parts.sequence_batches import SequenceBatches
from recsys_emb.recommend.parts.sequence_towers import ROWS, SequenceTowers
from recsys_emb.recommend.parts.tower_rows import first_rows, given_rows, held, moved_rows, random_rows
from recsys_emb.recommend.parts.trained import TrainedPart
from recsys_emb.recommend.parts.training import PATIENCE, Training
from recsys_emb.recommend.parts.transitions import transitions

FEWEST_EPOCHS, MOST_EPOCHS = 3, 20
AS_GOOD = 0.985  # of the best validation score. A level run hides small gains, so its last epoch is taken
FAINT = 0.1  # of the strongest event of a history


class Sequence(TrainedPart):
    """Each place of a history must find the next item, by cosine."""

    name = "sequence"
    ignores = frozenset({"fade_visits", "fade_days", "rarity"})  # it learns what each place counts for

    @staticmethod
    def affordable(histories: Histories, job: Job) -> bool:
        return _affordable_epochs(histories, Sequence.defaults(histories, {}, job), job) >= FEWEST_EPOCHS

    @classmethod
    def fit(cls, histories: Histories, given: Settings, job: Job, start: Self | None = None) -> Self:
        """In a search it stops early, and its `epochs` are then as many as did well on the held-out rows."""
        if "epochs" in given or job.validate is None:
            return super().fit(histories, given, job)
        interests = histories.interests()
        settings = {**cls.defaults(interests, given, job), **given}
        tensors, epochs = _learned(_steps(interests), settings, job, stops_early=True)
        return cls({**settings, "epochs": epochs}, tensors)

    @staticmethod
    def defaults(histories: Histories, given: Settings, job: Job) -> Settings:
        settings = {
            **Sequence.usual_settings(given, job, int(128 * job.effort.size)),
            "temperature": 0.1,
            "dropout": 0.3,
            "layers": 1,
            "window": 50,
            "negatives": 512,
            "batch_events": min(1024, max(128, int(histories.counts.sum()) // 32)),
        }
        epochs = _affordable_epochs(histories, {**settings, **given}, job)
        return {"epochs": min(int(job.effort.size * MOST_EPOCHS), max(FEWEST_EPOCHS, epochs)), **settings}

    @staticmethod
    def learn(histories: Histories, settings: Settings, job: Job, start: Part | None) -> Mapping[str, Tensor]:
        """Always afresh: going on from a fit that lacked the latest events would leave those half learned."""
        return _learned(_steps(histories), settings, job, stops_early=False)[0]

    def relearn(self, histories: Histories, change: Change, job: Job) -> Mapping[str, Tensor]:
        steps, by_item = _steps(histories), self.tensors.keys() & {ROWS, "sums", "patterns", "given"}
        kept = {**self.tensors, **{name: padded(self.tensors[name], job.item_count) for name in by_item}}
        fresh = (change.unlearned & ~kept["given"] if self.is_pretrained else change.unlearned)[:, None]
        if self.is_pretrained:
            rows = torch.where(fresh, random_rows(self.settings["dim"], job), kept[ROWS])
            table = held(rows, kept["given"], self.is_frozen)
        else:
            earlier = WarmStart(kept["patterns"] * ~fresh, change.work)
            rows, kept["patterns"] = moved_rows(kept[ROWS] * ~fresh, earlier, _near(steps, job), job)
            table = Embedding.from_pretrained(rows, freeze=False)
        towers = SequenceTowers.of(kept, table, self.settings)
        epochs = math.ceil(passes := change.work * self.settings["epochs"])
        batches = SequenceBatches(steps, self.settings, job, change, passes / epochs)
        run, _ = Training(towers, ROWS, batches, epochs, job.seed, kept["sums"] * ~fresh[:, 0]).lead(job)
        return kept | towers.state_dict() | run

    def ladders(self, histories: Histories, job: Job) -> Ladders:
        own = {"temperature": (0.07, 0.1, 0.14, 0.2), "layers": (1, 2), "dropout": (0.5, 0.3, 0.1)}
        return self.ladders_around(own, job)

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


def _learned(steps: Bags, settings: Settings, job: Job, stops_early: bool) -> tuple[dict[str, Tensor], int]:
    """The tensors, and the number of epochs that is worth running."""
    if vectors := job.vectors_for(Sequence.name):
        kept = {"given": vectors.found.to(job.device)}
        table = held(given_rows(vectors, job), kept["given"], settings["freeze"])
    else:
        rows, patterns = first_rows(_near(steps, job), settings["dim"], job)
        table, kept = Embedding.from_pretrained(rows, freeze=False), {"patterns": patterns}
    with seeded([job.seed], job.device):
        towers = SequenceTowers(table, settings)
    training = Training(towers, ROWS, SequenceBatches(steps, settings, job), settings["epochs"], job.seed)

    def validate(towers: SequenceTowers) -> float:
        assert job.validate is not None
        return job.validate(Sequence(settings, towers.state_dict()))

    run, scores = training.lead(job, validate if stops_early else None)
    epochs = max((epoch for epoch, score in enumerate(scores, 1) if score >= AS_GOOD * max(scores)), default=1)
    return kept | towers.state_dict() | run, epochs


def _steps(histories: Histories) -> Bags:
    """The Transformer takes every event alike, so it is not shown a faint one, such as a very low rating."""
    return histories.where(histories.weights >= FAINT * histories.largest(histories.weights)).in_order()


def _near(steps: Bags, job: Job) -> Bags:
    """The matrix whose patterns the rows start at."""
    return transitions(steps, job.item_count, window=8, reverse=1)


def _affordable_epochs(histories: Histories, settings: Settings, job: Job) -> int:
    return int(job.effort.longest_training / _epoch_work(histories, settings, job.item_count))


def _epoch_work(histories: Histories, settings: Settings, item_count: int) -> float:
    events, dim = float(histories.counts.sum()), settings["dim"]
    rivals = min(settings["negatives"], item_count) * (3 * dim + 200)
    steps = events / settings["batch_events"] + 1
    return 5e8 * steps + events * (rivals + settings["layers"] * dim * (18 * dim + 2000))
