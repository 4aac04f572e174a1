"""The public face of star prediction."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks
from recsys_emb.core.devices import resolve_device
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.errors import DataError, option
from recsys_emb.files.interactions import Interactions, as_interactions
from recsys_emb.files.item_tables import read_pairs_at_times
from recsys_emb.files.model_file import State, read_model, write_model
from recsys_emb.files.paths import PathLike
from recsys_emb.files.tables import Source
from recsys_emb.recommend.ratings.chance import Chance
from recsys_emb.recommend.ratings.periods import Periods
from recsys_emb.recommend.ratings.sampler import Role, predictions, sample
from recsys_emb.recommend.ratings.summary import RatingSummary
from recsys_emb.recommend.side import Side

_KIND = "RatingModel"
DIM, LARGEST_DIM = 31, 256  # with its bias, a row of the default fills whole vector registers
ROLES = ("user", "item")


@dataclass(frozen=True)
class _Fitted:
    encoders: dict[str, CategoryEncoder]
    tables: dict[str, Tensor]
    periods: list[Periods]
    facts: State  # the summary's, which hold the scale of the ratings
    time_format: str | None


class RatingModel:
    """Predicts ratings from biases, vectors, what each user chose to rate, times and features. It needs no tuning.

    >>> stars = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": list("ababa"), "rating": [5, 1, 5, 2, 4]})
    >>> liked, disliked = RatingModel().fit(stars).predict(pd.DataFrame({"user": 3, "item": ["a", "b"]}))
    >>> bool(1 <= disliked < liked <= 5)
    True
    """

    def __init__(
        self,
        *,
        dim: int | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        self._dim = DIM if dim is None else checks.whole_number("dim", dim, most=LARGEST_DIM)
        self._seed, self._device, self._progress = checks.seed_number(seed), resolve_device(device), progress
        self._fitted: _Fitted | None = None

    def fit(
        self, data: Source | Interactions, *, items: Source | None = None, users: Source | None = None, **columns: Any
    ) -> Self:
        """Learn from a path, a DataFrame or `Interactions`. The arguments are as for `Recommender.fit`."""
        interactions = as_interactions(data, columns)
        frame, read = latest_ratings(interactions.frame), interactions.summary()
        encoders, roles, sides = {}, {}, {}
        for role, source in zip(ROLES, (users, items), strict=True):
            encoder, features = CategoryEncoder(), []
            rows = encoder.fit_transform(frame[f"{role}_id"])
            if source is not None:
                side = Side.read(source, role, read.columns, encoder, as_features=True)
                encoder, features = side.encoder, side.columns
                sides[f"{role}s"] = {**side.facts(), "columns": {each.label: 1.0 for each in features}}
            encoders[role], roles[role] = encoder, Role(rows, len(encoder), features)
        ratings, times = frame["rating"].to_numpy("float64"), _times(frame)
        mean, spread = float(ratings.mean()), float(ratings.std()) or 1.0
        scaled = torch.from_numpy((ratings - mean) / spread).float().to(self._device)
        tables, periods = sample(scaled, roles, times, self._dim, Chance(self._seed, self._device), self._progress)
        facts = {
            "dim": self._dim,
            "seed": self._seed,
            "data": read.to_dict(),
            **{f"{role}s": len(encoder.categories) for role, encoder in encoders.items()},
            "pairs": len(frame),
            "ratings": {
                "lowest": float(ratings.min()),
                "highest": float(ratings.max()),
                "mean": mean,
                "spread": spread,
            },
            "tables": sides,
        }
        self._fitted = _Fitted(encoders, tables, periods, facts, columns.get("time_format"))
        return self

    def predict(self, pairs: Source, *, time_format: str | None = None) -> np.ndarray:
        """A rating, within the scale, for each row of a table of users, items and perhaps times.

        An unknown user or item is taken for a typical new one, which leaves the other's bias.
        """
        model = self._model
        table = read_pairs_at_times(pairs, model.facts["data"]["columns"], time_format or model.time_format)
        rows = {role: model.encoders[role].transform(table[f"{role}_id"]) for role in ROLES}
        placed = (torch.from_numpy(rows[role]).to(self._device) for role in ROLES)
        found = predictions(model.tables["user"], model.tables["item"], *placed).cpu().numpy().astype(np.float64)
        moments = table.get("timestamp", pd.Series(pd.NaT, table.index)).to_numpy("datetime64[us]")
        for periods in model.periods:
            found += periods.at(rows[periods.role], moments.view(np.int64), ~np.isnat(moments))
        scale = model.facts["ratings"]
        return (scale["mean"] + scale["spread"] * found).clip(scale["lowest"], scale["highest"])

    def summary(self) -> RatingSummary:
        """The data that was read, and how much of it the side tables matched."""
        return RatingSummary(self._model.facts)

    def save(self, path: PathLike) -> None:
        model = self._model
        state = {
            "ids": {role: encoder.categories for role, encoder in model.encoders.items()},
            "tables": {role: table.cpu() for role, table in model.tables.items()},
            "periods": {str(place): vars(periods) for place, periods in enumerate(model.periods)},
            "facts": model.facts,
            "time_format": model.time_format,
        }
        write_model(path, _KIND, state)

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        state = read_model(path, _KIND)
        model = cls(dim=state["facts"]["dim"], seed=state["facts"]["seed"], device=device)
        model._fitted = _Fitted(
            {role: CategoryEncoder.from_categories(known) for role, known in state["ids"].items()},
            {role: torch.from_numpy(table).to(model._device) for role, table in state["tables"].items()},
            [Periods(**periods) for periods in state["periods"].values()],
            state["facts"],
            state["time_format"],
        )
        return model

    def __repr__(self) -> str:
        if self._fitted is None:
            return "<RatingModel, not fitted>"
        return f"<RatingModel, {self._fitted.facts['users']:,} users, {self._fitted.facts['items']:,} items>"

    @property
    def _model(self) -> _Fitted:
        return checks.fitted(self, self._fitted)


def latest_ratings(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each pair, since its latest rating stands."""
    if "rating" not in frame:
        raise DataError(f"There are no ratings to predict. Name their column with {option('rating')}.")
    if "timestamp" in frame:
        frame = frame.sort_values("timestamp", kind="stable")
    return frame.drop_duplicates(["user_id", "item_id"], keep="last")


def _times(frame: pd.DataFrame) -> np.ndarray | None:
    return frame["timestamp"].to_numpy("datetime64[us]").view(np.int64) if "timestamp" in frame else None
