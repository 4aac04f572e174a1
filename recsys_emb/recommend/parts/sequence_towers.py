"""A causal Transformer over a history against an item embedding, with one table for both."""

from collections.abc import Mapping
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from recsys_emb.core.devices import build_for_weights
from recsys_emb.core.layers import Embedding
from recsys_emb.core.losses import LOSSES
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import by_length, pad_bags
from recsys_emb.core.towers import Dropout, TransformerTower, l2_normalize
from recsys_emb.recommend.parts.base import Settings
from recsys_emb.recommend.parts.sequence_batches import SequenceBatch

ROWS = "tower.table.weight"
EVENTS_AT_ONCE = 4096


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
