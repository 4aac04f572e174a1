"""The public face of star prediction."""

import copy
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks, memory
from recsys_emb.core.devices import free_memory, resolve_device
from recsys_emb.core.encoder import CategoryEncoder
from recsys_emb.display import escape_controls, format_count
from recsys_emb.errors import DataError, TrainingError, option
from recsys_emb.io.id_lists import read_pairs_at_times
from recsys_emb.io.interactions import DataSummary, Interactions, as_interactions, latest_of_pairs
from recsys_emb.io.model_file import State, open_model, write_model
from recsys_emb.io.paths import PathLike
from recsys_emb.io.table import Source
from recsys_emb.markup import Displayed, for_a_notebook
from recsys_emb.recommend.ratings.bpmf import BPMFSampler, Periods, Role, predictions
from recsys_emb.recommend.side_features import SideFeatures, column_scales, tables_in_words

SMALL_DIM, LARGE_DIM = 15, 31  # with its bias, such a row fills whole vector registers
LARGE_FROM = 500_000  # pairs
COPIES = 3  # of the tables: a draw, its mean, and their average
ROLES = ("user", "item")
_KIND = "RatingModel"
LARGEST_DIM = 256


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
            role: SideFeatures.read(source, role, data.summary().columns, encoders[role], as_features=True)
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
        sampler = BPMFSampler(scaled, _times(frame) if "timestamp" in frame else None, dim, seed, progress)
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


class RatingSummary(Displayed):
    """Print it, or take the same facts from `to_dict()`."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        facts, scale = self._facts, self._facts["ratings"]
        lines = [
            str(DataSummary(**facts["data"])),
            f"Fitted on: {format_count(facts['pairs'], 'distinct pair')}, at {facts['dim']} dimensions",
            f"Ratings: {scale['lowest']:g} to {scale['highest']:g}, with a mean of {scale['mean']:.4g}",
        ]
        return escape_controls("\n".join([*lines, *tables_in_words(facts["tables"])]))


class RatingModel:
    """Predicts ratings from biases, vectors, what each user chose to rate, times and features. It needs no tuning.

    >>> import pandas as pd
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
        self._dim = None if dim is None else checks.whole_number("dim", dim, most=LARGEST_DIM)
        self._seed, self._device, self._progress = checks.seed_number(seed), resolve_device(device), progress
        self._fitted: Fitted | None = None
        self._time_format: str | None = None
        self._time_style: str | None = None

    def fit(
        self, data: Source | Interactions, *, items: Source | None = None, users: Source | None = None, **columns: Any
    ) -> Self:
        """Learn from a path, a DataFrame or `Interactions`. The arguments are as for `Recommender.fit`."""
        interactions, sources = as_interactions(data, columns), {"item": items, "user": users}
        self._fitted = Fitted.of(interactions, sources, self._dim, self._seed, self._device, self._progress)
        self._time_format, self._time_style = columns.get("time_format"), interactions.form.time_style
        return self

    def predict(self, pairs: Source, *, time_format: str | None = None) -> np.ndarray:
        """A rating, within the scale, for each row of a table of users, items and perhaps times.

        An unknown user or item is taken for a typical new one, which leaves the other's bias.
        """
        columns = self._model.facts["data"]["columns"]
        known = {role: encoder.categories for role, encoder in self._model.encoders.items()}
        asked = read_pairs_at_times(pairs, columns, known, time_format or self._time_format, self._time_style)
        return self._model.predict(asked)

    def summary(self) -> RatingSummary:
        """The data that was read, and what became of the side tables."""
        return RatingSummary(self._model.facts)

    def save(self, path: PathLike) -> None:
        times = {"time_format": self._time_format, "time_style": self._time_style}
        write_model(path, _KIND, {"dim": self._dim, **times, **self._model.state()})

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        place = resolve_device(device)
        with open_model(path, _KIND) as state:
            model = cls(dim=state["dim"], seed=state["facts"]["seed"], device=place)
            model._fitted = Fitted.from_state(state, place)
            model._time_format, model._time_style = state["time_format"], state["time_style"]
            repr(model.summary())
        return model

    def __repr__(self) -> str:
        if self._fitted is None:
            return "<RatingModel, not fitted>"
        facts = self._fitted.facts
        return f"<RatingModel, {format_count(facts['users'], 'user')}, {format_count(facts['items'], 'item')}>"

    def _repr_html_(self) -> str | None:
        return None if self._fitted is None else for_a_notebook(self.summary(), repr(self).strip("<>"))

    @property
    def _model(self) -> Fitted:
        return checks.fitted(self, self._fitted)
