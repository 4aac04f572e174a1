"""How far each rating can be trusted."""

from collections.abc import Mapping

import torch
from torch import Tensor

from recsys_emb.recommend.ratings.chance import Chance

STEADINESS = {"user": 15, "item": 40}  # ratings that each is taken to have with just the usual error
LEAST_ERROR = 1e-3  # squared, in the ratings' variance


class Noise:
    """Some users rate erratically and some items divide opinion, so each has a factor on its ratings' precision."""

    def __init__(self, rows: Mapping[str, Tensor], chance: Chance) -> None:
        self._rows, self._chance = rows, chance
        self._counts = {name: each.bincount().cpu().numpy() for name, each in rows.items()}
        self._factors = {name: torch.ones(len(each), device=chance.device) for name, each in self._counts.items()}
        self.precisions = torch.full((len(rows["user"]),), 2.0, device=chance.device)

    def draw(self, errors: Tensor) -> None:
        squares = errors.square() + LEAST_ERROR
        for name, rows in self._rows.items():
            before = self._factors[name]
            sums = torch.zeros_like(before).index_add_(0, rows, self.precisions * squares) / before
            self._factors[name] = self._chance.precision(STEADINESS[name] + self._counts[name], STEADINESS[name] + sums)
            self.precisions = self.precisions * (self._factors[name] / before)[rows]
        self.precisions = self.precisions * self._chance.precision(2 + len(errors), 1 + self.precisions @ squares)
