"""`RatingModel`: reading ratings and side tables, fitting BPMF to them, predicting, and saving."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recsys_emb import checks, memory
from recsys_emb.core.devices import free_memory, resolve_device
from recsys_emb.core.encoder import CategoryEncoder, IdEncoder
from recsys_emb.display import escape_controls, format_count
from recsys_emb.errors import DataError, TrainingError, option
from recsys_emb.ids import ID_ROLES
from recsys_emb.io.id_lists import read_pairs_at_times
from recsys_emb.io.interactions import Interactions, ReadOptions, as_interactions, latest_of_pairs
from recsys_emb.io.model_file import State, open_model, write_model
from recsys_emb.io.paths import PathLike
from recsys_emb.io.sources import Source
from recsys_emb.io.summary import DataSummary
from recsys_emb.markup import Displayed, for_a_notebook
from recsys_emb.pickling import SavedStateMixin
from recsys_emb.recommend.ratings.bpmf import BPMFSampler, Entities, PeriodBiases, predict_pairs
from recsys_emb.recommend.side_features import SideFeatures, StoredFeatures, column_scales, describe_tables

SMALL_DIM, LARGE_DIM = 15, 31  # with its bias, such a row fills whole vector registers
LARGE_FROM = 500_000  # pairs
MAX_DIM = 256
TABLE_COPIES = 3  # a fit holds a draw, its conditional mean, and the average of those
_KIND = "RatingModel"  # in the model file


class RatingModel(SavedStateMixin):
    """Predicts ratings from biases, vectors, what each user chose to rate, times and features. It needs no tuning.

    Before a fit, `predict`, `summary` and `save` raise `NotFittedError`.

    Args:
        dim: The width of the vectors, at most 256. By default it is 15, or 31 from 500,000 pairs.
        seed: Makes a fit repeatable.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Whether to show a progress bar; by default, only on a terminal or in a notebook.

    Raises:
        SettingError: An argument cannot be used.

    >>> RatingModel(dim=8, seed=1)
    <RatingModel, not fitted>
    """

    _state_attributes = ("_fitted",)

    def __init__(
        self,
        *,
        dim: int | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        progress: bool | None = None,
    ) -> None:
        self._dim = None if dim is None else checks.whole_number("dim", dim, most=MAX_DIM)
        self._seed = checks.seed_number(seed)
        self._device = resolve_device(device)
        self._progress = progress
        self._fitted: FittedBPMF | None = None
        self._time_format: str | None = None
        self._time_style: str | None = None

    def fit(
        self,
        data: Source | Interactions,
        *,
        items: Source | None = None,
        users: Source | None = None,
        **columns: Unpack[ReadOptions],
    ) -> Self:
        """Learn from ratings, on any scale. Of a repeated pair, the latest rating stands.

        Args:
            data: A path, a DataFrame or `Interactions`.
            items, users: Tables of features, with a row for each ID.
            **columns: The keywords of `read_interactions`.

        Returns:
            This model.

        Raises:
            DataError: The data has no ratings, or a table matches none of its IDs.
            FileError: A file cannot be opened.

        >>> import pandas as pd
        >>> stars = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": list("ababa"), "rating": [5, 1, 5, 2, 4]})
        >>> RatingModel().fit(stars)
        <RatingModel, 3 users, 2 items>
        """
        interactions = as_interactions(data, columns)
        sources = {"item": items, "user": users}
        self._fitted = FittedBPMF.fit(interactions, sources, self._dim, self._seed, self._device, self._progress)
        self._time_format = columns.get("time_format")
        self._time_style = interactions.file_schema.time_style
        return self

    def predict(self, pairs: Source, *, time_format: str | None = None) -> np.ndarray:
        """Predict ratings. An unknown user or item is taken for a typical new one, which leaves the other's bias.

        Args:
            pairs: A table of users, items and perhaps times.
            time_format: The format of its times, if not that of the fit.

        Returns:
            A rating for each row, within the range of the fitted ratings.

        Raises:
            DataError: The table does not hold (user, item) pairs.
            FileError: A file cannot be opened.

        >>> import pandas as pd
        >>> stars = pd.DataFrame({"user": [1, 1, 2, 2, 3], "item": list("ababa"), "rating": [5, 1, 5, 2, 4]})
        >>> liked, disliked = RatingModel().fit(stars).predict(pd.DataFrame({"user": 3, "item": ["a", "b"]}))
        >>> bool(1 <= disliked < liked <= 5)
        True
        """
        columns = self._model.facts["data"]["columns"]
        known = {role: encoder.categories for role, encoder in self._model.encoders.items()}
        frame = read_pairs_at_times(pairs, columns, known, time_format or self._time_format, self._time_style)
        return self._model.predict(frame)

    def summary(self) -> RatingSummary:
        """Describe the data that was read, and what became of the side tables.

        Returns:
            A summary to print, or to take as plain data with `to_dict()`.

        >>> import pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> model.summary().to_dict()["ratings"]["mean"]
        4.0
        """
        return RatingSummary(self._model.facts)

    def save(self, path: PathLike) -> None:
        """Write the model to one file.

        Args:
            path: The file to write or replace.

        Raises:
            FileError: It cannot be written.
            SettingError: It exists, and is not a model.

        >>> import tempfile, pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/stars.model")
        """
        checks.fitted(self, self._fitted)
        write_model(path, _KIND, self._state())

    @classmethod
    def load(cls, path: PathLike, *, device: str | torch.device = "auto") -> Self:
        """Read a model that `save` wrote.

        Args:
            path: The model file.
            device: Where the model is to run.

        Returns:
            The fitted model.

        Raises:
            ModelFileError: The file is damaged, or holds another kind of model.
            FileError: It cannot be opened.

        >>> import tempfile, pandas as pd
        >>> model = RatingModel().fit(pd.DataFrame({"user": [1, 2], "item": "tea", "rating": [5, 3]}))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/stars.model")
        ...     RatingModel.load(f"{folder}/stars.model")
        <RatingModel, 2 users, 1 item>
        """
        device = resolve_device(device)
        with open_model(path, _KIND) as state:
            model = cls(dim=state["dim"], seed=state["facts"]["seed"], device=device)
            model._restore(state)
            repr(model.summary())  # so that damaged facts fail here, as a ModelFileError
        return model

    def __repr__(self) -> str:
        if self._fitted is None:
            return "<RatingModel, not fitted>"
        facts = self._fitted.facts
        return f"<RatingModel, {format_count(facts['users'], 'user')}, {format_count(facts['items'], 'item')}>"

    def _repr_html_(self) -> str | None:
        return None if self._fitted is None else for_a_notebook(self.summary(), repr(self).strip("<>"))

    def _state(self) -> State:
        settings = {"dim": self._dim, "time_format": self._time_format, "time_style": self._time_style}
        return settings if self._fitted is None else settings | self._fitted.state()

    def _restore(self, state: State) -> None:
        self._time_format, self._time_style = state["time_format"], state["time_style"]
        self._fitted = FittedBPMF.from_state(state, self._device) if "facts" in state else None

    @property
    def _model(self) -> FittedBPMF:
        return checks.fitted(self, self._fitted)


class RatingSummary(Displayed):
    """What a `RatingModel` was fitted on. Print it, or take the same facts from `to_dict()`."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._facts)

    def __repr__(self) -> str:
        facts = self._facts
        scale = facts["ratings"]
        lines = [
            str(DataSummary(**facts["data"])),
            f"Fitted on: {format_count(facts['pairs'], 'distinct pair')}, at {facts['dim']} dimensions",
            f"Ratings: {scale['lowest']:g} to {scale['highest']:g}, with a mean of {scale['mean']:.4g}",
        ]
        return escape_controls("\n".join([*lines, *describe_tables(facts["tables"])]))


@dataclass(frozen=True)
class FittedBPMF:
    """All that a fit learns. The dictionaries are by role."""

    encoders: dict[str, CategoryEncoder]
    tables: dict[str, Tensor]
    periods: list[PeriodBiases]
    facts: State  # the summary's, among which is the scale of the ratings

    @classmethod
    def fit(
        cls,
        data: Interactions,
        sources: dict[str, Source | None],
        dim: int | None,
        seed: int,
        device: torch.device,
        progress: bool | None,
    ) -> Self:
        frame = latest_ratings(data.frame)
        encoders: dict[str, CategoryEncoder] = {role: IdEncoder() for role in ID_ROLES}
        rows = {role: encoders[role].fit_transform(frame[f"{role}_id"]) for role in ID_ROLES}
        sides = {
            role: SideFeatures.read(source, role, data.summary(), encoders[role], as_features=True)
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
        size = TABLE_COPIES * 4 * dim * sum(map(len, encoders.values()))
        memory.require(size, f"A fit at {dim} dimensions", f"Lower {option('dim')}.", free_memory(device))
        sampler = BPMFSampler(scaled, _microseconds(frame) if "timestamp" in frame else None, dim, seed, progress)
        entities = {role: Entities(rows[role], len(encoders[role])) for role in ID_ROLES}
        table_facts = {}
        # A feature column is used only if it predicts the table of a short fit without features.
        featureless = sampler.sample(entities, blocks=1)[0] if any(side.columns for side in sides.values()) else {}
        for role, side in sides.items():
            counts = torch.from_numpy(np.bincount(rows[role])).to(device)
            scales = column_scales(side.columns, featureless[role], counts, seed) if side.columns else []
            entities[role] = entities[role]._replace(columns=list(compress(side.columns, scales)))
            table_facts[f"{role}s"] = StoredFeatures.from_table(side, scales).summary(rows[role])
        facts = {
            "dim": dim,
            "seed": seed,
            "data": data.summary().to_dict(),
            **{f"{role}s": len(encoder.categories) for role, encoder in encoders.items()},
            "pairs": len(frame),
            "ratings": {name: float(value) for name, value in scale.items()},
            "tables": table_facts,
        }
        tables, periods = sampler.sample(entities)
        return cls(encoders, tables, periods, facts)._check_finite()

    def predict(self, pairs: pd.DataFrame) -> np.ndarray:
        users, items = (self.tables[role] for role in ID_ROLES)
        rows = {role: self.encoders[role].transform(pairs[f"{role}_id"]) for role in ID_ROLES}
        predicted = predict_pairs(users, items, *(torch.from_numpy(rows[role]).to(users.device) for role in ID_ROLES))
        if "timestamp" not in pairs:
            pairs = pairs.assign(timestamp=pd.NaT)
        times, has_time = _microseconds(pairs), pairs["timestamp"].notna().to_numpy()
        total = predicted.double().cpu().numpy()
        for period in self.periods:
            total = total + period.at(rows[period.role], times, has_time)
        scale = self.facts["ratings"]
        return (scale["mean"] + scale["spread"] * total).clip(scale["lowest"], scale["highest"])

    def state(self) -> State:
        return {
            "ids": {role: encoder.categories for role, encoder in self.encoders.items()},
            "tables": {role: table.cpu() for role, table in self.tables.items()},
            "periods": {str(number): vars(periods) for number, periods in enumerate(self.periods)},
            "facts": self.facts,
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        return cls(
            {role: IdEncoder.from_categories(known) for role, known in state["ids"].items()},
            {role: torch.from_numpy(table).to(device) for role, table in state["tables"].items()},
            [PeriodBiases(**periods) for periods in state["periods"].values()],
            state["facts"],
        )._check_finite()

    def _check_finite(self) -> Self:
        """Return this model, after checking that its weights and one prediction are finite."""
        last = pd.DataFrame({f"{role}_id": self.encoders[role].categories[-1:] for role in ID_ROLES})
        sums = [table.sum().item() for table in self.tables.values()]
        sums += [period.biases.sum() + period.usual.sum() for period in self.periods]
        if not np.isfinite([*sums, *self.predict(last)]).all():
            raise TrainingError("Training diverged: a weight is no longer a finite number. Check the ratings.")
        return self


def latest_ratings(frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each pair, since its latest rating stands. Rows that were not rated have nothing to teach."""
    if "rating" not in frame:
        raise DataError(f"There are no ratings to predict. Name their column with {option('rating')}.")
    return latest_of_pairs(frame.dropna(subset="rating"))


def _microseconds(frame: pd.DataFrame) -> np.ndarray:
    return frame["timestamp"].to_numpy("datetime64[us]").view(np.int64)
