"""The user's own items: how likely they are to come back to each, be it in a cart, a visit or a weekly shop."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsys_emb import checks
from recsys_emb.core.devices import seeded
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.trainer import Trainer
from recsys_emb.recommend.histories import Histories, Sequences, relative_rates
from recsys_emb.recommend.scorers.base import Scorer, SearchSpace, Settings, Tensors
from recsys_emb.recommend.scorers.context import FitContext, UpdateInfo
from recsys_emb.recommend.scorers.repeat_features import (
    ALL_FEATURES,
    ITEM_FEATURES,
    Pairs,
    item_features,
    pair_features,
)
from recsys_emb.recommend.scorers.tables import ItemToItemScorer, Shapes
from recsys_emb.validation.baskets import ORDERS, VISITS

ROUNDS, FUTURE_SHARE = 8, 0.05  # each round of examples hides such a share of the rows
MIN_COMEBACKS = 200  # among the examples
MAX_ROUND_ROWS, MAX_ROUND_EXAMPLES = 2**21, 2**17
CUT_VISITS = 0.5  # the share that a round cuts
HIDDEN, BATCH_SIZE, MAX_STEPS, MAX_EPOCHS, LEARNING_RATE = 32, 1024, 5000, 6, 0.005
CHUNK_ROWS = 2**18
CALIBRATION = {"sharpness", "evenness"}  # the settings that need no new network


class RepeatModel(ItemToItemScorer):
    """An item's only neighbour is itself, and a query holds the chance that the user comes back to each of theirs.

    A small network tells that from `pair_features`. It learns from the log's own past: rows are hidden as the `split`
    hides them, and it must foresee them from the rest. A user's chances are divided by their length to the power
    `evenness`, so at 0 a keen repeater's items outrank more new ones, and are then raised to the power `sharpness`.

    Where too few come back to learn from, an item scores its number of rows to the `count_power`, times its relative
    repeat rate over all users to the `habit_power`: coffee is bought again, and a kettle is not.
    """

    name = "again"
    description = "the user's own past items"
    setting_checks: ClassVar = {
        "count_power": checks.finite_number,
        "habit_power": checks.finite_number,
        "split": partial(checks.one_of, choices=("date", "random", "latest", VISITS, ORDERS)),
        "period_days": checks.positive_number,
        "sharpness": checks.positive_number,
        "evenness": checks.finite_number,
    }
    discovers = False

    @classmethod
    def is_candidate(cls, histories: Histories, context: FitContext) -> bool:
        return context.repeats or not bool(histories.is_seen.all())

    @classmethod
    def defaults(cls, histories: Histories, given: Settings, context: FitContext) -> Settings:
        period = histories.default_half_life()
        learned = {"split": context.split, "period_days": period, "sharpness": 1.0, "evenness": 0.5}
        return {"count_power": 1.0, "habit_power": 0.25, **(learned if context.split or "split" in given else {})}

    @classmethod
    def learn(cls, histories: Histories, settings: Settings, context: FitContext, start: Scorer | None) -> Tensors:
        if start is not None and (changed := start.changed_settings(settings)) and changed <= CALIBRATION:
            return start.tensors
        network = (
            _train(histories.rows(), settings, context) if "split" in settings and len(histories.indices) else None
        )
        return _tensors(histories, network, settings, context)

    def relearn(self, histories: Histories, info: UpdateInfo, context: FitContext) -> Tensors:
        """How people come back changes slowly, so the network stays. What it is told of each item is counted again."""
        return _tensors(histories, self.tensors if self.is_calibrated else None, self.settings, context)

    @property
    def is_calibrated(self) -> bool:
        return "hidden.weight" in self.tensors

    @property
    def ignored_reweighting(self) -> frozenset[str]:
        return frozenset(("fade_visits", "fade_days", "rarity", "browsing") if self.is_calibrated else ())

    @property
    def reweighting_power(self) -> float:
        return 0 if self.is_calibrated else 1  # the network has the items' counts already

    def queries(self, histories: Histories) -> Bags:
        if not self.is_calibrated or not len(histories.indices):
            return replace(histories, weights=histories.weights * histories.counts ** self.settings["count_power"])
        chances = torch.zeros_like(histories.weights)
        for start, stop in histories.chunk_bounds(CHUNK_ROWS):
            chunk = histories.span(start, stop)
            found = self._chances(chunk.rows())
            chances[histories.offsets[start] + chunk.find(found)] = found.weights
        lengths, evenness = replace(histories, weights=chances).norms()[histories.owners], self.settings["evenness"]
        scale = lengths.clamp(min=1e-20) ** evenness * self.tensors["usual_length"] ** (1 - evenness)
        return replace(histories, weights=(chances / scale) ** self.settings["sharpness"])

    def search_space(self, histories: Histories, context: FitContext) -> SearchSpace:
        if self.is_calibrated:
            return {"evenness": (1.0, 0.5, 0.0), "sharpness": (0.5, 0.75, 1.0, 1.5)}
        return {"count_power": (0.0, 0.25, 0.5, 1.0, 1.5), "habit_power": (0.0, 0.25, 0.5, 1.0, 2.0)}

    def tensor_shapes(self) -> Shapes:
        network = {
            "hidden.weight": (HIDDEN, ALL_FEATURES),
            "hidden.bias": (HIDDEN,),
            "output.weight": (1, HIDDEN),
            "output.bias": (1,),
        }
        others = {"item_features": (self.item_count, ITEM_FEATURES), "usual_length": (1,), "now": (1,)}
        return super().tensor_shapes() | network | others

    def _chances(self, rows: Sequences) -> Bags:
        pairs, tensors = Pairs.of(rows), self.tensors
        features = pair_features(
            rows, pairs, tensors["item_features"], tensors.get("now"), self.settings["period_days"]
        )
        return pairs.as_bags(_logits(features, tensors).sigmoid(), len(rows))


def standardization(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean, and the scale that standardises it. One that never varied here must not count if it does."""
    deviation = features.std(0)
    return features.mean(0), torch.where(deviation > 1e-3, 1 / deviation.clamp(min=0.1), 0)


def _tensors(histories: Histories, network: Tensors | None, settings: Settings, context: FitContext) -> Tensors:
    diagonal = Bags.singles(torch.arange(context.item_count, device=context.device))
    if network is None:
        return vars(replace(diagonal, weights=_repeat_rates(histories, context.item_count) ** settings["habit_power"]))
    rows = histories.rows()
    tensors = {**network, **vars(diagonal)}
    tensors["item_features"] = item_features(rows, context.item_count, settings["period_days"])
    if settings["split"] == "date":  # in a running log, an item falls due while its user stays away
        tensors["now"] = histories.latest_time().view(1)
    return tensors


def _repeat_rates(histories: Histories, item_count: int) -> Tensor:
    """By item, the share of its users who have it more than once, relative to that of all items."""
    items, is_repeated = histories.indices, (histories.counts > 1).double()
    return relative_rates(items.bincount(is_repeated, item_count), items.bincount(minlength=item_count)).float()


def _train(rows: Sequences, settings: Settings, context: FitContext) -> Tensors | None:
    """The network's weights and the usual length of a user's chances, or None if too few came back."""
    with seeded([context.seed], context.device):
        hidden = _hide_rows(rows, settings["split"], int(ROUNDS * min(1, context.effort.size)))
        rounds = [_examples(shown, future, settings, context) for shown, future in hidden]
        by_round, labels_by_round, users = zip(*rounds, strict=True)
        features, labels = torch.cat(by_round), torch.cat(labels_by_round)
        if min(labels.sum(), (1 - labels).sum()) < MIN_COMEBACKS:
            return None
        mean, scale = standardization(features)
        network = nn.ModuleDict({"hidden": nn.Linear(ALL_FEATURES, HIDDEN), "output": nn.Linear(HIDDEN, 1)})
        nn.init.constant_(network.get_parameter("output.bias"), float(labels.mean().logit()))

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        logits = _logits((features[batch] - mean) * scale, dict(model.named_parameters()))
        return functional.binary_cross_entropy_with_logits(logits, labels[batch])

    size = max(1, min(BATCH_SIZE, len(labels) // 32))
    epochs = min(MAX_EPOCHS, MAX_STEPS * size // len(labels) + 1)
    Trainer(
        network,
        loss,
        dense_learning_rate=LEARNING_RATE,
        average=True,
        seed=context.seed,
        device=context.device,
        progress=False,
        distributed=False,
    ).fit(lambda: torch.randperm(len(labels)).to(labels.device).split(size), epochs=epochs)
    weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    weights["hidden.weight"] *= scale  # so that it takes the features as they are
    weights["hidden.bias"] -= weights["hidden.weight"] @ mean
    return weights | {"usual_length": (_logits(features, weights).sigmoid().square().sum() / sum(users)).sqrt().view(1)}


def _hide_rows(rows: Sequences, split: str, rounds: int) -> Iterator[tuple[Sequences, Sequences]]:
    """For each round: the rows that are shown, and the goals that are to be foreseen."""
    owners, from_end, is_goal = rows.owners, rows.distance_from_end, rows.weights > 0
    lengths, times = rows.lengths[owners], rows.times.sort().values
    by_row = torch.rand(len(times)).to(times.device)
    for number in range(rounds):
        near, far = number * FUTURE_SHARE, (number + 1) * FUTURE_SHARE
        draws, cuts = torch.rand(2, len(rows)).to(times.device)[:, owners]
        if split == "date":
            start, end = (times[int((1 - share) * (len(times) - 1))] for share in (far, near))
            is_hidden, is_next = rows.times > start, rows.times <= end
        elif split == "random":
            is_hidden = is_next = is_goal & (near <= by_row) & (by_row < far)
        elif split == "latest":
            is_hidden, is_next = from_end < (far * lengths + cuts).floor(), from_end >= (near * lengths + cuts).floor()
        else:  # some visits are cut anywhere, and the others stay whole to tell of the items
            is_hidden = (draws < CUT_VISITS) & (from_end <= (cuts * (lengths - 1)).floor())
            is_next = from_end == rows.largest(from_end * (is_hidden & is_goal))
        yield rows.where(~is_hidden), rows.where(is_hidden & is_next & is_goal)


def _examples(
    shown: Sequences, future: Sequences, settings: Settings, context: FitContext
) -> tuple[Tensor, Tensor, int]:
    """The features of the shown pairs, whether each has a goal in the future, and the number of their users."""
    by_item = item_features(shown, context.item_count, settings["period_days"])
    users = ((future.lengths > 0) & (shown.lengths > 0)).nonzero()[:, 0]
    users = users[torch.randperm(len(users)).to(users.device)]
    users = users[shown.lengths[users].cumsum(0) <= MAX_ROUND_ROWS]
    if not len(users):
        return by_item.new_zeros(0, ALL_FEATURES), by_item.new_zeros(0), 0
    now = shown.times.max() if settings["split"] == "date" else None
    shown, future = shown.take(users), future.take(users)
    pairs = Pairs.of(shown)
    labels = torch.isin((pairs.owners << 32) + pairs.items, future.pairs)
    features = pair_features(shown, pairs, by_item, now, settings["period_days"])
    if len(labels) > MAX_ROUND_EXAMPLES:  # items that were had once are the most, and seldom reach a list
        kept = (torch.rand(len(labels)).to(labels.device) / pairs.counts.square()).argsort()[:MAX_ROUND_EXAMPLES]
        features, labels = features[kept], labels[kept]
    return features, labels.float(), len(users)


def _logits(features: Tensor, weights: Tensors) -> Tensor:
    hidden = functional.linear(features, weights["hidden.weight"], weights["hidden.bias"])
    return functional.linear(functional.silu(hidden), weights["output.weight"], weights["output.bias"])[:, 0]
