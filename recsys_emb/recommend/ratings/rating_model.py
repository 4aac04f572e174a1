"""The public face of star prediction."""

from typing import Any, Self

import numpy as np
import torch

from recsys_emb import checks
from recsys_emb.core.devices import resolve_device
from recsys_emb.display import format_count
from recsys_emb.io.id_lists import read_pairs_at_times
from recsys_emb.io.interactions import Interactions, as_interactions
from recsys_emb.io.model_file import open_model, write_model
from recsys_emb.io.paths import PathLike
from recsys_emb.io.table import Source
from recsys_emb.markup import for_a_notebook
from recsys_emb.recommend.ratings.fitted import Fitted
from recsys_emb.recommend.ratings.summary import RatingSummary

_KIND = "RatingModel"
LARGEST_DIM = 256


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
