"""A user's own tower or loss, in the place of that of `two-tower` or `sequence`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from recsys_emb.core.devices import seeded
from recsys_emb.core.encoder import PADDING, RESERVED
from recsys_emb.core.layers import Embedding
from recsys_emb.core.losses import for_each_positive, weighted_mean
from recsys_emb.core.ops.bags import Bags
from recsys_emb.core.padding import masked_pool, pad_bags
from recsys_emb.core.towers import FeatureTower, l2_normalize
from recsys_emb.errors import ModelFileError, SettingError
from recsys_emb.recommend.scorers.base import Tensors
from recsys_emb.recommend.scorers.tables import OWN_TOWER

TowerFactory = Callable[[Embedding], nn.Module]
Loss = Callable[..., Tensor]

PROBE = f"{OWN_TOWER}$probe"  # what the tower gave for a made-up history, when its weights were saved
MAX_PADDED_HISTORY = 200  # the latest items that a tower of `two-tower` is given, unless it takes bags


def code_name(code: object) -> str:
    """What a summary and a model file call a user's class or function."""
    while isinstance(code, partial):
        code = code.func
    return getattr(code, "__name__", type(code).__name__)


class OwnTower(nn.Module):
    """A user's module on an item table. Its other weights are taken from `tensors`, if those have them."""

    def __init__(self, make: TowerFactory, table: Embedding, tensors: Tensors, seed: int) -> None:
        super().__init__()
        self.name, self.table, self.output_dim = code_name(make), table, table.embedding_dim
        device = table.weight.device
        with seeded([seed], device):
            module = make(table)
        if not isinstance(module, nn.Module):
            raise SettingError(f"tower must make an nn.Module, and {self.name} gave a {type(module).__name__}.")
        self.module = module.to(device)
        if PROBE in tensors:
            for name, weight in self._weights().items():
                if name not in tensors or tensors[name].shape != weight.shape:
                    raise self._mismatch()
                weight.copy_(tensors[name])

    def weights(self) -> dict[str, Tensor]:
        """What a scorer keeps of it. The tensors are not copies."""
        return self._weights() | {PROBE: self._probe()}

    def verified(self, tensors: Tensors) -> Self:
        """Itself, ready to answer. Arguments that no weight shows, such as a number of heads, must be the fit's too."""
        if not torch.allclose(self._probe(), tensors[PROBE], atol=1e-3):
            raise self._mismatch()
        return self.eval()

    def _weights(self) -> dict[str, Tensor]:
        weights = self.module.state_dict(prefix=OWN_TOWER, keep_vars=True)
        return {name: weight.detach() for name, weight in weights.items() if weight is not self.table.weight}

    @torch.no_grad()
    def _probe(self) -> Tensor:
        items = torch.arange(RESERVED, RESERVED + 6, device=self.table.weight.device) % self.table.num_embeddings
        was_training = self.training
        vector = l2_normalize(self.eval()._of_history(Bags.from_matrix(items[None])))
        self.train(was_training)
        return vector

    def _of_history(self, history: Bags) -> Tensor:
        raise NotImplementedError

    def _mismatch(self) -> ModelFileError:
        return ModelFileError(
            f"The saved weights do not fit the tower {self.name}. Give it as the fit had it, with the same arguments."
        )

    def _checked(self, vectors: object, *shape: int) -> Tensor:
        shape = (*shape, self.output_dim)
        if not isinstance(vectors, Tensor) or vectors.shape != shape:
            found = tuple(vectors.shape) if isinstance(vectors, Tensor) else type(vectors).__name__
            what = "history" if len(shape) == 2 else "position"
            raise SettingError(
                f"The tower {self.name} must give a vector as wide as its table for each {what}, in the shape {shape}, "
                f"and gave {found}."
            )
        return vectors


class OwnBagTower(OwnTower):
    """For `two-tower`: from a history to one unit vector."""

    @property
    def is_padded(self) -> bool:
        return not isinstance(self.module, FeatureTower)

    def forward(self, indices: Tensor, mask_or_offsets: Tensor, weights: Tensor) -> Tensor:
        """It takes what `tower_inputs` gives."""
        if not self.is_padded:
            return l2_normalize(self._checked(self.module(indices, mask_or_offsets, weights), len(mask_or_offsets)))
        mask = mask_or_offsets
        options = {"weights": weights} if "weights" in inspect.signature(self.module.forward).parameters else {}
        vectors = self._checked(self.module(indices, _never_empty(mask), **options), len(mask))
        return l2_normalize(vectors) * mask.any(1, keepdim=True)

    def _of_history(self, history: Bags) -> Tensor:
        return self.forward(*tower_inputs(history, self.is_padded))


def tower_inputs(histories: Bags, is_padded: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The indices, the offsets or else the mask, and the weights. Padding has a weight of 1, whose log is finite."""
    if not is_padded:
        return histories.arguments
    latest = Bags(histories.offsets, histories.indices, histories.weights)
    latest = latest.where(latest.distance_from_end < MAX_PADDED_HISTORY)
    indices, mask = pad_bags(latest)
    return indices, mask, torch.ones_like(mask, dtype=torch.float32).masked_scatter(mask, latest.weights)


class OwnSequenceTower(OwnTower):
    """For `sequence`: from a padded batch to a vector at each position."""

    def states(self, indices: Tensor, mask: Tensor) -> Tensor:
        states = getattr(self.module, "states", self.module)
        return self._checked(states(indices, _never_empty(mask)), *indices.shape)

    def forward(self, indices: Tensor, mask: Tensor) -> Tensor:
        return masked_pool(self.states(indices, mask), mask, "last")

    def _of_history(self, history: Bags) -> Tensor:
        return self.states(*pad_bags(history))[0]

    @torch.no_grad()
    def require_causal(self) -> None:
        """A tower that sees the item it must predict would seem perfect in training, and learn nothing."""
        indices = torch.tensor([[RESERVED, RESERVED], [RESERVED, PADDING]], device=self.table.weight.device)
        first, second = self.eval().states(indices, torch.ones_like(indices, dtype=torch.bool))[:, 0]
        if not torch.allclose(first, second, rtol=1e-3, atol=1e-5):
            raise SettingError(
                f"The tower {self.name} lets a position see later items, which it must predict. Make it causal, as "
                "with bidirectional=False or causal=True."
            )


def weights_by_item(make: TowerFactory, dim: int) -> list[str]:
    """The names of the tower's own weights that have a row for each item, and so must follow the catalogue."""
    tables = (Embedding(rows, dim, init="zeros") for rows in (RESERVED + 1, RESERVED + 2))
    fewer, more = (OwnTower(make, table, {}, seed=0)._weights() for table in tables)
    return [name for name in fewer if fewer[name].shape[:1] != more[name].shape[:1]]


def own_loss(loss: Loss, positives: Tensor, negatives: Tensor, *, owners: Tensor | None, weights: Tensor) -> Tensor:
    """Call a loss that is written like ours, or else one that takes a row of negatives for each positive."""
    if "owners" in inspect.signature(loss).parameters:
        return loss(positives, negatives, owners=owners, weights=weights)
    losses = loss(positives, for_each_positive(negatives, owners))
    if not isinstance(losses, Tensor) or losses.shape not in ((), positives.shape):
        raise SettingError(f"The loss {code_name(loss)} must give a tensor: one number, or one for each positive.")
    return weighted_mean(losses, weights)


def _never_empty(mask: Tensor) -> Tensor:
    """An empty history gets one position, since a mean or a softmax over none is NaN. Its vector is not used."""
    return mask | (torch.arange(mask.shape[1], device=mask.device) == 0)
