"""A fitted RatingModel: how it is made from ratings, and its saved state."""

from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import memory
from recsys_emb.core.devices import free_memory
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.errors import DataError, TrainingError, option
from recsys_emb.io.interactions import Interactions, latest_of_pairs
from recsys_emb.io.model_file import State
from recsys_emb.io.table import Source
from recsys_emb.recommend.ratings.periods import Periods
from recsys_emb.recommend.ratings.sampler import Role, Sampler, predictions
from recsys_emb.recommend.screening import column_scales
from recsys_emb.recommend.side import Side

SMALL_DIM, LARGE_DIM = 15, 31  # with its bias, such a row fills whole vector registers
LARGE_FROM = 500_000  # pairs
COPIES = 3  # of the tables: a draw, its mean, and their average
ROLES = ("user", "item")


@dataclass(frozen=True)
class Fitted:
    encoders: dict[str, CategoryEncoder]
    tables: dict[str, Tensor]
    periods: list[Periods]
    facts: State  # the summary's, among which is the scale of the ratings

    @classmethod
    def of(
        cls,
        data: Interactions,
        sources: dict[str, Source | None],
        dim: int | None,
        seed: int,
        device: torch.device,
        progress: bool | None,
    ) -> Self:
        frame, encoders = latest_ratings(data.frame), {role: CategoryEncoder() for role in ROLES}
        rows = {role: encoders[role].fit_transform(frame[f"{role}_id"]) for role in ROLES}
        sides = {
            role: Side.read(source, role, data.summary().columns, encoders[role], as_features=True)
            for role, source in sources.items()
            if source is not None
        }
        encoders |= {role: side.encoder for role, side in sides.items()}
        ratings = frame["rating"].to_numpy("float64")
        scale = {
            "lowest": ratings.min(),
            "highest": ratings.max(),
            "mean": ratings.mean(),
            "spread": ratings.std() or 1,
        }
        scaled = torch.from_numpy((ratings - scale["mean"]) / scale["spread"]).float().to(device)
        dim = dim or (SMALL_DIM if len(frame) < LARGE_FROM else LARGE_DIM)
        size = COPIES * 4 * dim * sum(map(len, encoders.values()))
        memory.require(size, f"A fit at {dim} dimensions", f"Lower {option('dim')}.", free_memory(device))
        sampler = Sampler(scaled, _times(frame) if "timestamp" in frame else None, dim, seed, progress)
        roles, matched = {role: Role(rows[role], len(encoders[role])) for role in ROLES}, {}
        # A column must predict what a short fit without it has found.
        draft = sampler.sample(roles, runs=1)[0] if any(side.columns for side in sides.values()) else {}
        for role, side in sides.items():
            counts = torch.from_numpy(np.bincount(rows[role])).to(device)
            scales = column_scales(side.columns, draft[role], counts, seed) if side.columns else []
            roles[role] = roles[role]._replace(columns=list(compress(side.columns, scales)))
            matched[f"{role}s"] = side.facts(scales)
        facts = {
            "dim": dim,
            "seed": seed,
            "data": data.summary().to_dict(),
            **{f"{role}s": len(encoder.categories) for role, encoder in encoders.items()},
            "pairs": len(frame),
            "ratings": {name: float(value) for name, value in scale.items()},
            "tables": matched,
        }
        return cls(encoders, *sampler.sample(roles), facts)._tried()

    def predict(self, pairs: pd.DataFrame) -> np.ndarray:
        users, items = (self.tables[role] for role in ROLES)
        rows = {role: self.encoders[role].transform(pairs[f"{role}_id"]) for role in ROLES}
        found = predictions(users, items, *(torch.from_numpy(rows[role]).to(users.device) for role in ROLES))
        pairs = pairs if "timestamp" in pairs else pairs.assign(timestamp=pd.NaT)
        times, timed, scale = _times(pairs), pairs["timestamp"].notna().to_numpy(), self.facts["ratings"]
        total = sum((each.at(rows[each.role], times, timed) for each in self.periods), found.double().cpu().numpy())
        return (scale["mean"] + scale["spread"] * total).clip(scale["lowest"], scale["highest"])

    def state(self) -> State:
        return {
            "ids": {role: encoder.categories for role, encoder in self.encoders.items()},
            "tables": {role: table.cpu() for role, table in self.tables.items()},
            "periods": {str(place): vars(periods) for place, periods in enumerate(self.periods)},
            "facts": self.facts,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        return cls(
            {role: CategoryEncoder.from_categories(known) for role, known in state["ids"].items()},
            {role: torch.from_numpy(table).to(device) for role, table in state["tables"].items()},
            [Periods(**periods) for periods in state["periods"].values()],
            state["facts"],
        )._tried()

    def _tried(self) -> Self:
        """Itself, once it is plain that its answers are finite."""
        last = pd.DataFrame({f"{role}_id": self.encoders[role].categories[-1:] for role in ROLES})
        sums = [table.sum().item() for table in self.tables.values()]
        sums += [each.biases.sum() + each.usual.sum() for each in self.periods]
        if not np.isfinite([*sums, *self.predict(last)]).all():
            raise TrainingError("Training diverged: a weight is no longer a finite number. Check the ratings.")
        return self


def latest_ratings(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each pair, since its latest rating stands."""
    if "rating" not in frame:
        raise DataError(f"There are no ratings to predict. Name their column with {option('rating')}.")
    return latest_of_pairs(frame)


def _times(frame: pd.DataFrame) -> np.ndarray:
    return frame["timestamp"].to_numpy("datetime64[us]").view(np.int64)
